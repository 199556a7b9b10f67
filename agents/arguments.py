"""Reads a call's arguments by its tool's schema, and finds the values that rules look at."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError
from trunkline.bindings.values import value_class

_COMBINERS = ("anyOf", "oneOf", "allOf")
_CONTAINERS: Mapping[type, str] = {list: "array", dict: "object"}


def read_call(text: str, schema: JsonObject) -> tuple[JsonObject, str]:
    """Parse the arguments that a model wrote. Their JSON is `text`, unless it was mended.

    Models often send a list or an object as a string of JSON. It is decoded wherever the schema
    takes that, and takes no string.
    """
    try:
        written = json.loads(text.strip() or "{}")
        arguments = _decoded(written, _Shape.of(schema, [schema]))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Send them again.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return arguments, text if arguments == written else json.dumps(arguments, ensure_ascii=False)


def values_of(arguments: JsonObject, schema: JsonObject) -> Iterator[str]:
    """List a call's values as text, however deep they lie, with the defaults that it uses."""
    return _values(arguments, _Shape.of(schema, [schema]))


def values_at(arguments: JsonObject, schema: JsonObject, path: Sequence[str]) -> Iterator[object]:
    """List the texts, numbers and booleans in one argument, or in its default.

    `path` is its name and then its fields' names, in any letter case, since some servers ignore
    that. None stands for each place where a value is missing, null or an empty list.
    """
    return _values_at(arguments, _Shape.of(schema, [schema]), path)


def unknown_name(schema: JsonObject, path: Sequence[str]) -> tuple[str, set[str]] | None:
    """Find the first name in a path that the schema does not have, and the names that it has."""
    shape = _Shape.of(schema, [schema])
    for depth, name in enumerate(path):
        shape = shape.of(schema, [*shape.forms, *shape.item(0).forms])
        is_free = depth and not shape.names and shape.takes("object")  # such as a map of labels
        if not is_free and name.casefold() not in map(str.casefold, shape.names):
            return name, shape.names
        shape = shape.field(shape.spelt(name))
    return None


@value_class
class _Shape:
    """The schemas that one value may follow, with references and unions opened up."""

    root: JsonObject
    forms: list[Mapping[str, Any]]

    @classmethod
    def of(cls, root: JsonObject, schemas: list[Any]) -> "_Shape":
        forms: dict[int, Mapping[str, Any]] = {}
        while schemas:
            form = schemas.pop()
            if isinstance(form, Mapping) and id(form) not in forms:  # references can go in circles
                forms[id(form)] = form
                schemas.append(_follow(root, form.get("$ref")))
                schemas += [each for key in _COMBINERS for each in _listed(form.get(key))]
        return cls(root, list(forms.values()))

    def takes(self, kind: str) -> bool:
        return any(kind in _listed(form.get("type")) for form in self.forms)

    @property
    def names(self) -> set[str]:
        return {name for form in self.forms for name in _table(form.get("properties"))}

    @property
    def default(self) -> object:
        return next((form["default"] for form in self.forms if "default" in form), None)

    def spelt(self, name: str) -> str:
        """Give a field's name in the letter case that the schema has."""
        alike = (each for each in sorted(self.names) if each.casefold() == name.casefold())
        return name if name in self.names else next(alike, name)

    def field(self, name: str) -> "_Shape":
        found = [
            _table(form.get("properties")).get(name, form.get("additionalProperties"))
            for form in self.forms
        ]
        return self.of(self.root, found)

    def item(self, index: int) -> "_Shape":
        found = []
        for form in self.forms:
            items = form.get("items")
            by_place = items if isinstance(items, list) else _listed(form.get("prefixItems"))
            found.append(by_place[index] if index < len(by_place) else items)
        return self.of(self.root, found)


def _decoded(value: object, shape: _Shape) -> object:
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") and not shape.takes("string"):
        with suppress(ValueError):  # the tool will say what it wanted instead
            inner = json.loads(value)
            value = inner if shape.takes(_CONTAINERS[type(inner)]) else value
    match value:
        case dict() if shape.forms:
            return {name: _decoded(each, shape.field(name)) for name, each in value.items()}
        case list() if shape.forms:
            return [_decoded(each, shape.item(index)) for index, each in enumerate(value)]
    return value


def _values(value: object, shape: _Shape) -> Iterator[str]:
    match value:
        case dict():
            names = shape.names
            for name, each in value.items():
                if name not in names:  # the model chose it, so it is a value too
                    yield name
                yield from _values(each, shape.field(name))
            for name in names - value.keys():
                for form in shape.field(name).forms:
                    yield from _values(form.get("default"), shape.field(name))
        case list():
            for index, each in enumerate(value):
                yield from _values(each, shape.item(index))
        case str():
            yield value
        case float() if value.is_integer():
            yield from (json.dumps(value), str(int(value)))
        case int() | float():
            yield json.dumps(value)


def _values_at(value: object, shape: _Shape, path: Sequence[str]) -> Iterator[object]:
    match value:
        case list() if value:
            for index, each in enumerate(value):
                yield from _values_at(each, shape.item(index), path)
        case dict() if path:
            name = shape.spelt(path[0])
            field = shape.field(name)
            given = [each for key, each in value.items() if key.casefold() == name.casefold()]
            if name not in value or (value[name] is None and not field.takes("null")):
                given.append(field.default)
            for each in given:
                yield from _values_at(each, field, path[1:])
        case dict() if value:
            yield from value.keys() - shape.names  # the model chose them, so they are values too
            for name in shape.names | value.keys():
                field = shape.field(name)
                found = _values_at(value.get(name, field.default), field, ())
                yield from (each for each in found if each is not None)
        case _:
            yield None if path or isinstance(value, list | dict) else value


def _follow(root: JsonObject, reference: object) -> object:
    """Return what a reference such as `#/$defs/Host` points to."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    found: object = root
    for step in unquote(reference).split("/")[1:]:
        steps = {str(n): each for n, each in enumerate(found)} if isinstance(found, list) else found
        found = _table(steps).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
