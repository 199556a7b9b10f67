"""Shows the rules a declared command's arguments, as its function will get them."""

from collections.abc import Sequence
from enum import Enum

from pydantic_core import to_jsonable_python

from trunkline.agents.models.protocol import JsonObject
from trunkline.bot.chat.declarations.arguments import Parameter, read_arguments
from trunkline.bot.services.commands import Signature


def signature_of(parameters: Sequence[Parameter]) -> Signature:
    def with_defaults(given: dict[str, object]) -> tuple[JsonObject, JsonObject]:
        known = [each for each in parameters if each.name in given or not each.is_required]
        values = {each.name: given.get(each.name, each.default) for each in known}
        typed = {each.name: _as_typed(each, values[each.name]) for each in known}
        return _plain(typed), _plain(values)

    def read(line: str) -> tuple[JsonObject, JsonObject]:
        return with_defaults(read_arguments(parameters, line))

    def fill(named: JsonObject) -> tuple[JsonObject, JsonObject]:
        given = (each for each in parameters if named.get(each.name) is not None)
        return with_defaults({each.name: _read(each, named[each.name]) for each in given})

    return Signature(tuple(each.name for each in parameters), read, fill)


def _read(parameter: Parameter, value: object) -> object:
    """Read a JSON value as if it had been typed."""
    words = [str(each) for each in (value if isinstance(value, list) else [value])]
    return parameter.read(words if parameter.is_list or parameter.is_repeated else " ".join(words))


def _as_typed(parameter: Parameter, value: object) -> object:
    """Give a choice the name that people type, which an enum of numbers does not have as value."""
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_typed(parameter, each) for each in value]
    names = (name for name, choice in parameter.choices.items() if choice is value)
    return next(names, value) if isinstance(value, Enum) else value


def _plain(values: dict[str, object]) -> JsonObject:
    plain: JsonObject = to_jsonable_python(values, fallback=str)
    return plain
