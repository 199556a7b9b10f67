"""Serves `Workflow.ask`: puts a question to a person, and reads their answer."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from typing import TypeVar, cast

from pydantic import BaseModel, JsonValue, ValidationError

from trunkline.agents.log.entries import Ask, Decided
from trunkline.bindings.delivery import adapter_of
from trunkline.bindings.errors import nearest
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.calls import Call
from trunkline.bot.chat.context.scene import Scene
from trunkline.bot.chat.workflows.calls import WorkflowCalls
from trunkline.bot.chat.workflows.run import Broken
from trunkline.bot.chat.workflows.values import Results, Unstorable
from trunkline.bot.errors import ContextError
from trunkline.bot.services.forms.fields import CannotAsk
from trunkline.bot.services.forms.filling import Filling, Sheet
from trunkline.bot.services.forms.models import address_of, problems_in, schema_of, validated
from trunkline.bot.store.writes import Write

M = TypeVar("M", bound=BaseModel)

MAX_CHOICES = 100


@value_class
class _Verdict:
    """Records what a model made of a form's values, since a validator may not say so again."""

    stored: str = ""
    problems: dict[str, str] = field(default_factory=dict)


class Question:
    """Asks one person, for as many rounds as it takes to get a right answer."""

    def __init__(
        self, scene: Scene, calls: WorkflowCalls, text: str, to: str | None, timeout: float
    ) -> None:
        self._scene = scene
        self._calls = calls
        self._timeout = timeout
        self._post = scene.post_of(str(text))
        if not self._post.text.strip():
            raise ContextError("A question needs a text.")
        origin = calls.origin
        if to is None and (origin.trigger or origin.from_bot):
            raise ContextError(f"{origin.person} cannot answer. Say whom to ask, with to=.")
        self._directly = to is not None and not (origin.operator and to == origin.person)
        self._person = self._addressee(to) if to is not None and self._directly else origin.person

    async def for_words(self, choices: Iterable[str]) -> str | None:
        listed = [] if isinstance(choices, str) else list(choices)
        if isinstance(choices, str) or not all(isinstance(c, str) and c.strip() for c in listed):
            raise ContextError('Give the choices as a list of texts, such as ["yes", "no"].')
        if len(listed) > MAX_CHOICES:
            raise ContextError(f"A question has at most {MAX_CHOICES} choices.")
        by_label = {self._scene.redact(" ".join(each.split())): each for each in listed}
        answer = await self._put({"options": list(by_label)} if listed else {}, tuple(by_label))
        return answer and by_label.get(answer, answer)

    async def for_form(self, model: type[M]) -> M | None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise ContextError("A form is a class that derives from pydantic's BaseModel.")
        try:
            schema = schema_of(model)
        except CannotAsk as error:
            raise ContextError(f"{model.__name__} cannot be a form: {error}") from None
        results = Results(model, self._scene.redact)
        sheet = Sheet(schema, replace(Sheet(schema).filling, model=address_of(model)))
        filling = sheet.filling
        # The form checks each answer, but can run the validators only of a model that it can find.
        while (
            answer := await self._put({"form": model.__name__}, (), schema, filling)
        ) is not None:
            values = json.loads(answer)
            if not (verdict := await self._check(model, values, results)).problems:
                try:
                    return cast("M", results.restore(verdict.stored))
                except Unstorable as error:
                    raise Broken(f"Its form's answer cannot be read now: {error}.") from error
            filling = sheet.refused(values, verdict.problems)
        return None

    def _addressee(self, to: str) -> str:
        scene, id = self._scene, self._scene.identify(to)
        if id.thread or id.user:
            raise ContextError(f"{id} is a conversation. Write a person like slack:U01.")
        if id.adapter not in (known := {*scene.adapters, *scene.platforms}):
            raise ContextError(f"There is no adapter {id.adapter}. {nearest(id.adapter, known)}")
        return str(id)

    async def _put(
        self,
        kind: dict[str, JsonValue],
        options: tuple[str, ...],
        form: str = "",
        filling: Filling | None = None,
    ) -> str | None:
        """Ask once. `kind` has what a replay compares, besides the person and the text."""
        calls, post = self._calls, self._post
        platform = self._scene.platforms.get(adapter_of(self._person))
        if self._directly and platform and not platform.adapter.traits.reaches_people:
            return None

        async def begin(key: str) -> Sequence[Write]:
            ask = Ask(
                id=key,
                type="question",
                session=calls.session,
                call="",
                tool=calls.title,
                arguments="{}",
                agent="",
                cwd="",
                person=self._person,
                question=post.text,
                options=options,
                form=form,
            )
            return await calls.approvals.put_question(
                calls.origin,
                ask,
                self._timeout,
                post.mentions,
                directly=self._directly,
                filling=filling,
            )

        asked = {"text": post.with_ids(post.text), **kind}
        decided = await calls.wait("ask", self._person, asked, begin, Decided)
        return decided.text if decided.approved else None

    async def _check(self, model: type[M], values: dict[str, JsonValue], into: Results) -> _Verdict:
        async def do(_: str) -> tuple[_Verdict, Sequence[Write]]:
            try:
                return _Verdict(stored=into.store(validated(model, values))), ()
            except ValidationError as error:
                return _Verdict(problems=problems_in(error, model)), ()
            except Unstorable as error:
                raise ContextError(
                    f"The answer to {model.__name__} cannot be kept: {error}."
                ) from None
            except Exception as error:  # a workflow can record only its own kinds of failure
                raise ContextError(f"A validator of {model.__name__} raised {error!r}.") from error

        return await self._calls.make(Call("form", self._person, None, _Verdict, do))
