"""Keeps track of a form while a person fills it in: what they gave, and what is still wanted."""

import logging
import math
from collections.abc import Mapping
from dataclasses import field, replace

from pydantic import JsonValue, ValidationError

from trunkline.adapters.forms import FieldKind, Form, FormField
from trunkline.bindings.values import value_class
from trunkline.bot.engine.redaction import read_arguments
from trunkline.bot.services.forms.fields import Field, Typed, as_typed, fields_of, title_of
from trunkline.bot.services.forms.models import WHOLE, model_at, problems_in, validated
from trunkline.bot.services.forms.reading import Wrong, read

logger = logging.getLogger(__name__)

_LONGEST_LINE = 200
"""A text that may be longer gets a box of several lines."""


@value_class(kw_only=True)
class Filling:
    """Says how far a form has got. It is stored in its request, whose ask has the schema."""

    wanted: tuple[str, ...]
    """The fields that are yet to be asked, or to be asked again. With none, it is complete."""
    answers: dict[str, Typed] = field(default_factory=dict)
    """The wrong ones too, so that they can be corrected."""
    problems: dict[str, str] = field(default_factory=dict)
    model: str = ""
    """Where to find the pydantic model whose validators apply, if there is one."""
    in_modal: bool = False
    """If not, it is asked field by field."""


class Sheet:
    """Joins a form's fields with its progress. Each change gives a new `Filling`."""

    def __init__(self, schema: str, filling: Filling | None = None) -> None:
        self.fields = {each.name: each for each in fields_of(schema)}
        self.filling = filling or Filling(wanted=tuple(self.fields))
        self._schema = schema

    @property
    def current(self) -> Field:
        """Give the field that is being asked for."""
        return self.fields[self.filling.wanted[0]]

    def number_of(self, field: Field) -> int:
        return list(self.fields).index(field.name) + 1

    def can_keep(self, field: Field) -> bool:
        """Say whether it has a good answer, and is asked again only because of the whole."""
        return bool(self.filling.answers.get(field.name)) and not self.problem_of(field)

    def problem_of(self, field: Field) -> str:
        return self.filling.problems.get(field.name, "")

    def submitted(self, text: str) -> dict[str, Typed] | None:
        """Read a JSON object of values. A field that it lacks keeps its answer, or is skipped."""
        given = read_arguments(text) if text.lstrip().startswith("{") else None
        if not isinstance(given, dict) or not given.keys() <= self.fields.keys():
            return None
        new = {name: as_typed(value, self.fields[name].choices) for name, value in given.items()}
        return dict.fromkeys(self.fields, "") | self.filling.answers | new

    def given(self, answers: Mapping[str, Typed]) -> Filling:
        """Take some answers, and work out what is wrong and what is still wanted."""
        before = self.filling
        wanted = [name for name in before.wanted if name not in answers]
        now = replace(before, answers=before.answers | dict(answers), wanted=tuple(wanted))
        unmended = {name: text for name, text in before.problems.items() if name in wanted}
        return self._with_problems(now, unmended | self._problems(now))

    def refused(self, values: Mapping[str, JsonValue], problems: Mapping[str, str]) -> Filling:
        """Open a complete form again, whose values its model has refused."""
        answers = {n: as_typed(values.get(n), each.choices) for n, each in self.fields.items()}
        return self._with_problems(replace(self.filling, answers=answers, wanted=()), problems)

    def _with_problems(self, filling: Filling, problems: Mapping[str, str]) -> Filling:
        """Ask again for the fields that are wrong or, if it is the whole that is, for them all."""
        if not problems.keys() <= self.fields.keys():
            problems, again = {WHOLE: " ".join(problems.values())}, {*self.fields}
        else:
            again = {*filling.wanted, *problems}
        wanted = tuple(name for name in self.fields if name in again)
        return replace(filling, wanted=wanted, problems=dict(problems))

    def values(self, answers: Mapping[str, Typed]) -> tuple[dict[str, JsonValue], dict[str, str]]:
        """Read the answers that can be read, and say what is wrong with each of the others."""
        values: dict[str, JsonValue] = {}
        problems: dict[str, str] = {}
        for name, each in self.fields.items():
            if name not in answers:
                continue
            if "".join(answers[name]).strip(" \t\r\n,"):
                try:
                    values[name] = read(each, answers[name])
                except Wrong as wrong:
                    problems[name] = str(wrong)
            elif each.required:
                problems[name] = "It needs an answer."
            elif each.null_if_skipped:
                values[name] = None
        return values, problems

    def as_form(self, ask: str) -> Form:
        """Describe it for a modal, as the answer to the request with this ID."""
        fields = tuple(map(self._shown, self.fields.values()))
        return Form(command=f"/answer {ask}", title=title_of(self._schema), fields=fields)

    def _problems(self, filling: Filling) -> dict[str, str]:
        values, problems = self.values(filling.answers)
        if not (model := filling.model and model_at(filling.model, self._schema)):
            return problems
        try:
            validated(model, values)
        except ValidationError as error:
            is_whole = not (filling.wanted or problems)
            found = problems_in(error, model).items()
            return {n: text for n, text in found if is_whole or n in filling.answers} | problems
        except Exception as error:  # the workflow validates it again, and then fails with this
            logger.debug("A validator of %s raised %s.", filling.model, type(error).__name__)
        return problems

    def _shown(self, field: Field) -> FormField:
        typed = self.filling.answers.get(field.name, field.default)
        most = field.bounds.get("max_length") if field.type and not field.several else None
        hint = field.hint
        if field.several and not field.choices:
            hint = f"{hint} One on each line.".lstrip()
        return FormField(
            name=field.name,
            label=field.label,
            hint=hint,
            kind=_kind(field),
            choices=tuple(field.choices),
            required=field.required,
            max_length=most,
            initial=_initial(field, typed, most),
            problem=self.problem_of(field),
        )


def _kind(field: Field) -> FieldKind:
    if field.choices:
        return "choices" if field.several else "choice"
    is_long = field.type == "string" and field.bounds.get("max_length", math.inf) > _LONGEST_LINE
    if field.several or is_long:
        return "text"
    return "date" if field.type == "date" else "line"


def _initial(field: Field, typed: Typed, most: int | None) -> tuple[str, ...]:
    """Give what a field holds at first. A menu or a date picker can hold only a right value."""
    if _kind(field) in ("line", "text"):
        text = typed if isinstance(typed, str) else "\n".join(typed)
        return (text,) if text and len(text) <= (most or len(text)) else ()
    try:
        right = as_typed(read(field, typed), field.choices)
    except Wrong:
        return ()
    return tuple(dict.fromkeys(right)) if isinstance(right, list) else (right,)
