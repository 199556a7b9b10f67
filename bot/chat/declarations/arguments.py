"""Reads a function's typed arguments from what a person types after a command."""

import inspect
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from trunkline.adapters.options import CLOSE, OPEN, Kind, Option
from trunkline.bindings.errors import ConfigError, nearest
from trunkline.bindings.values import value_class
from trunkline.bot.errors import BadCommand

# Phones curl quotes, and make a dash of two hyphens. An apostrophe inside a word quotes nothing.
_QUOTED = (
    r'["\u201c\u201d\u201e\u00ab]([^"\u201c\u201d\u00bb]*)["\u201c\u201d\u00bb](?!\S)'
    r"|['\u2018\u2019]([^'\u2018\u2019]*)['\u2018\u2019](?!\S)"
    r"|`([^`]*)`(?!\S)"
    rf"|{OPEN}([^{CLOSE}]*){CLOSE}(?!\S)"
)
_WORD = re.compile(rf"(?:--|[\u2013\u2014])([A-Za-z][\w-]*)(=|(?!\S))|{_QUOTED}|(\S+)")
_LONGEST = 10_000
_KINDS: dict[object, Kind] = {int: "integer", float: "number", bool: "boolean"}


@value_class
class _Word:
    text: str
    is_option: bool
    start: int
    end: int


class Parameter:
    """Reads one parameter. A keyword-only one is an option, `--name VALUE`, or a `bool` switch."""

    def __init__(self, declared: inspect.Parameter, hint: Any, command: str) -> None:
        self.name, self.default = declared.name, declared.default
        self.is_option = declared.kind is declared.KEYWORD_ONLY
        self.is_required = declared.default is declared.empty
        self.field = declared.default if isinstance(declared.default, FieldInfo) else None
        """Its default, if that is pydantic's `Field(…)`, which the function must not get."""
        is_several = _is_collection(hint)
        if self.field:
            hint, self.is_required = Annotated[hint, self.field], self.field.is_required()
            self.default = self.field.get_default(call_default_factory=True)
        self.flag = f"--{self.name.lower().strip('_').replace('_', '-')}"
        self.label = self.flag if self.is_option else self.name.upper()
        self._hint, bare = hint, bare_type(hint)
        self.is_switch = self.is_option and bare is bool
        self.is_list = not self.is_option and (is_several or list in (bare, get_origin(bare)))
        self.is_repeated = self.is_option and is_several
        self.is_text = bare is str
        items = [each for each in get_args(bare) if each is not ...]
        is_uniform = (self.is_list or self.is_repeated) and len(items) == 1
        self.choices = _choices(bare_type(items[0]) if is_uniform else bare)
        try:
            self._type: TypeAdapter[object] = TypeAdapter(hint)
        except PydanticUserError:
            fix = "Give it a type that can be typed, such as str, int or a Literal."
            raise ConfigError(f"/{command} cannot read its {self.name}. {fix}") from None

    @property
    def usage(self) -> str:
        value = "|".join(self.choices) or self.name.upper()
        shown = f"{value}..." if self.is_list else value
        if self.is_option:
            shown = self.flag if self.is_switch else f"{self.flag} {value}"
        return shown if self.is_required else f"[{shown}]"

    @property
    def option(self) -> Option:
        """Describe it for a menu with typed fields. A list is one field, of several words."""
        return Option(
            self.flag.removeprefix("--"),
            FieldInfo.from_annotation(self._hint).description or self.usage.strip("[]"),
            kind=next((kind for t, kind in _KINDS.items() if bare_type(self._hint) is t), "text"),
            required=self.is_required,
            choices=() if self.is_list else tuple((each, each) for each in self.choices),
            flag=self.flag if self.is_option else "",
            verbatim=self.is_list,
        )

    def read(self, typed: str | list[str]) -> object:
        value = [*map(self._chosen, typed)] if isinstance(typed, list) else self._chosen(typed)
        try:
            return self._type.validate_python(value)
        except ValidationError as error:
            mistake = error.errors()[0]["msg"].partition(", unable to")[0]
            fix = re.sub(r"^(\w+ (?=should)|Value error, )", "", mistake)
            joint = " " if fix.startswith("should") else ": "
            raise BadCommand(f"{self.label}{joint}{fix.rstrip('.')}.") from None

    def _chosen(self, typed: str) -> object:
        if not self.choices:
            return typed
        folded = {name.lower(): value for name, value in self.choices.items()}
        if typed.lower() not in folded:
            raise BadCommand(f"{self.label} cannot be {typed[:50]}. {nearest(typed, self.choices)}")
        return self.choices.get(typed, folded[typed.lower()])


def read_arguments(parameters: Sequence[Parameter], line: str) -> dict[str, object]:
    """Give each parameter its value. A last `str` or `list` takes the rest of the line."""
    if len(line) > _LONGEST:
        raise BadCommand(f"That is too long: the limit is {_LONGEST:,} characters.")
    options = {each.flag: each for each in parameters if each.is_option}
    waiting = [each for each in parameters if not each.is_option]
    values: dict[str, object] = {}
    repeated: dict[Parameter, list[str]] = {}
    plain: list[_Word] = []
    words = _words(line)
    for word in words:
        if not (word.is_option and options):
            plain.append(word)
            continue
        flag = "--" + word.text.lstrip("-\u2013\u2014").rstrip("=")
        if not (option := options.get(flag.lower().replace("_", "-"))):
            raise BadCommand(f"There is no option {flag[:50]}. {nearest(flag, options)}")
        if option.is_switch and not word.text.endswith("="):
            values[option.name] = True
        elif not (value := next(words, None)) or value.is_option:
            raise BadCommand(f"{option.flag} needs a value.")
        elif option.is_repeated:
            repeated.setdefault(option, []).append(value.text)
        else:
            values[option.name] = option.read(value.text)
    values |= {option.name: option.read(texts) for option, texts in repeated.items()}
    while plain and waiting:
        parameter = waiting.pop(0)
        if line[plain[0].start : plain[0].end] == OPEN + CLOSE:
            del plain[0]
        elif parameter.is_list:
            values[parameter.name], plain = parameter.read([word.text for word in plain]), []
        elif parameter.is_text and not waiting and len(plain) > 1:
            values[parameter.name], plain = parameter.read(_rest(line, plain)), []
        else:
            values[parameter.name] = parameter.read(plain.pop(0).text)
    if plain:
        raise BadCommand(f"I did not expect {plain[0].text[:50]}.")
    if missing := [p.label for p in parameters if p.is_required and p.name not in values]:
        raise BadCommand(f"{missing[0]} is missing.")
    defaults = {
        p.name: p.field.get_default(call_default_factory=True) for p in parameters if p.field
    }
    return defaults | values


def _words(line: str) -> Iterator[_Word]:
    for found in _WORD.finditer(line):
        text = found[0] if found[1] else found[found.lastindex or 0]
        yield _Word(text, bool(found[1]), *found.span())


def _rest(line: str, words: Sequence[_Word]) -> str:
    """Join these words as they were typed, without any options among them."""
    text, end = "", words[0].start
    for word in words:
        gap = line[end : word.start]
        text += (" " if gap.strip() else gap) + line[word.start : word.end]
        end = word.end
    return text


def bare_type(hint: Any) -> Any:
    """Strip a type of its `Annotated` and its `| None`."""
    if get_origin(hint) is Annotated:
        return bare_type(get_args(hint)[0])
    kinds = [each for each in get_args(hint) if each is not NoneType]
    return (
        bare_type(kinds[0]) if get_origin(hint) in (Union, UnionType) and len(kinds) == 1 else hint
    )


def _is_collection(hint: Any) -> bool:
    """Say whether it holds several values. One that is `Annotated` may split a text by itself."""
    bare = bare_type(hint)
    is_one = (get_origin(bare) or bare) in (list, tuple, set, frozenset, Sequence)
    return is_one and hint in (bare, bare | None)


def _choices(hint: Any) -> dict[str, object]:
    if get_origin(hint) is Literal:
        return {str(each): each for each in get_args(hint)}
    if isinstance(hint, type) and issubclass(hint, Enum):
        return {e.value if isinstance(e.value, str) else e.name.lower(): e for e in hint}
    return {}
