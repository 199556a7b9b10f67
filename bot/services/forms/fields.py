"""Reads the fields of a form from its JSON schema, which a pydantic model or a tool call gives."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from trunkline.bindings.errors import TrunklineError, capital
from trunkline.bindings.values import value_class

Schema = Mapping[str, Any]

Typed = str | list[str]
"""What a person gave for one field: a text, or the items of a list. Skipped, it is empty."""

LABELS = "x-labels"
"""The keyword that names the values of an `enum`, where they do not speak for themselves."""

_SCALARS = ("string", "number", "integer")  # each can hold the next
_BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
    "maxItems": "max_length",
}
_ASKABLE = "A field may be text, a number, a bool, a date, a Literal or an Enum, or a list of one."


class CannotAsk(TrunklineError):
    """A schema has a field that nobody could type."""


@value_class(kw_only=True)
class Field:
    """Describes one value that a form asks for."""

    name: str
    label: str
    hint: str
    type: str
    """`string`, `integer` or `number`, or a string's format, such as `date`. Empty for a choice."""
    choices: Mapping[str, JsonValue]
    """The values by their labels. A bool is a choice of Yes and No."""
    bounds: Mapping[str, Any]
    """The limits on a value, as arguments of pydantic's `Field`."""
    several: bool
    """Whether it is a list. All of the above then describes each item."""
    count: Mapping[str, Any]
    """The limits on that list."""
    required: bool
    null_if_skipped: bool
    """Whether it may be None, but has no default."""
    default: Typed


def fields_of(schema: str) -> tuple[Field, ...]:
    """List a form's fields, in order. It raises `CannotAsk`, naming the one at fault."""
    whole: Schema = json.loads(schema)
    if not whole.get("properties"):
        raise CannotAsk("it has no fields.")
    return tuple(_field(name, own, whole) for name, own in whole["properties"].items())


def title_of(schema: str) -> str:
    """Give a form's heading. A class's name is split into words."""
    title = json.loads(schema).get("title", "").strip() or "Question"
    return re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda found: f" {found[0].lower()}", title)


def _field(name: str, own: Schema, whole: Schema) -> Field:
    kinds, nullable = _alternatives(own, whole)
    listed = kinds[0] if [each.get("type") for each in kinds] == ["array"] else {}
    if listed:
        kinds, _ = _alternatives(listed.get("items", {}), whole)
    if any(each.get("format") == "password" for each in kinds):
        raise CannotAsk(f"its field {name} is a secret, and answers are stored as they are typed.")
    choices = _choices(kinds)
    type = "" if choices else _type(kinds)
    if not (choices or type):
        raise CannotAsk(f"its field {name} is of a type that cannot be typed. {_ASKABLE}")
    has_default = name not in whole.get("required", ())
    label = own.get("title", "").strip() or name.replace("_", " ").strip()
    return Field(
        name=name,
        label=" ".join(label.split()) if "title" in own else capital(label),
        hint=own.get("description", "").strip(),
        type=type,
        choices=choices,
        bounds=_bounds(kinds[0]) if len(kinds) == 1 else {},
        several=bool(listed),
        count=_bounds(listed),
        required=not (has_default or nullable),
        null_if_skipped=not has_default,
        default=as_typed(own.get("default"), choices),
    )


def as_typed(value: JsonValue, choices: Mapping[str, JsonValue]) -> Typed:
    """Spell a value as a person would give it."""
    if isinstance(value, list):
        return [str(as_typed(each, choices)) for each in value]
    same = (label for label, each in choices.items() if (type(each), each) == (type(value), value))
    return next(same, "" if value is None else str(value))


def _alternatives(schema: Schema, whole: Schema) -> tuple[list[Schema], bool]:
    """List the types that a schema allows other than null, and say whether it allows that."""
    if reference := schema.get("$ref"):
        schema = whole.get("$defs", {}).get(reference.rpartition("/")[2], {})
    if "anyOf" in schema:
        parts = [_alternatives(each, whole) for each in schema["anyOf"]]
        return [kind for kinds, _ in parts for kind in kinds], any(null for _, null in parts)
    if schema.get("type") == "null":
        return [], True
    return [schema], None in schema.get("enum", ())


def _choices(kinds: list[Schema]) -> dict[str, JsonValue]:
    """Give the values by label, if each of these types is a closed set."""
    choices: dict[str, JsonValue] = {}
    for kind in kinds:
        values = [kind["const"]] if "const" in kind else kind.get("enum")
        if not values and kind.get("type") != "boolean":
            return {}
        values = values or [True, False]
        for label, value in zip(kind.get(LABELS, values), values, strict=True):
            if value is not None:
                text = ("Yes" if label else "No") if isinstance(label, bool) else str(label)
                choices.setdefault(" ".join(text.split()) or "(empty)", value)
    return choices


def _type(kinds: list[Schema]) -> str:
    """Give the one type in which any of these can be typed, if there is one."""
    types = {str(each.get("type")) for each in kinds}
    formats = {each.get("format", "") for each in kinds}
    if not types or not types <= {*_SCALARS} or "binary" in formats:
        return ""
    if len(kinds) == 1 and (format := formats.pop()):
        return str(format)
    return next(each for each in _SCALARS if each in types)


def _bounds(schema: Schema) -> dict[str, Any]:
    return {ours: schema[theirs] for theirs, ours in _BOUNDS.items() if theirs in schema}
