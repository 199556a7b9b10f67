"""Makes values of a stored type, with every field filled in, from the type alone."""

import json
import re
from dataclasses import is_dataclass
from importlib import import_module
from pkgutil import walk_packages
from typing import get_args

from pydantic import TypeAdapter

from trunkline import bot
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import Entry
from trunkline.bot.engine.work import Origin
from trunkline.bot.store.record import Record

PLAIN = {"string": "1", "integer": 1, "number": 1.5, "boolean": True, "null": None}
TYPES = {str: "string", int: "number", float: "number", bool: "boolean"}
FORMATS = {"date": "2031-05-06", "date-time": "2031-05-06T09:00:00Z"}


def specimens(kind):
    """Give enough values that each side of each union, and each literal, is in one of them."""
    adapter = TypeAdapter(kind)
    schema = adapter.json_schema()
    made = _values(schema, schema.get("$defs", {}), ())
    return [adapter.validate_json(json.dumps(each)) for each in made]


def entry_specimens():
    return [each for kind in get_args(Entry) for each in specimens(kind)]


def stored_kinds():
    """Give the type of each kind of record, queued work and log entry, by a name that is stored."""
    modules = walk_packages(bot.__path__, "trunkline.bot.")
    names = [each.name for each in modules if not re.search("__main__|testing|voice", each.name)]
    declared = [each for name in names for each in vars(import_module(name)).values()]
    records = [each for each in declared if isinstance(each, Record)]
    # Bytes have no fields, so they give way where two records share a prefix.
    records.sort(key=lambda each: each.kind is not bytes)
    payloads = [
        each
        for each in declared
        if isinstance(each, type) and each.__module__.startswith("trunkline.bot.")
        if is_dataclass(each) and _kind(each)
    ]
    return {
        **{f"record {each.prefix}": each.kind for each in records},
        **{f"work {_kind(each)}": each for each in payloads},
        **{f"entry {_kind(each)}": each for each in get_args(Entry)},
        "origin": Origin,
    }


def _kind(kind):
    """Give the word under which a payload or an entry is stored, or None for any other class."""
    field = kind.__dataclass_fields__.get("kind")
    return field.default if field and get_args(field.type) == (field.default,) else None


def stored_specimens():
    """Give a specimen or more of each stored kind as JSON, by the name of its kind."""
    return {
        name: [json.loads(Codec(kind).encode(each)) for each in specimens(kind)]
        for name, kind in stored_kinds().items()
    }


def fields(value, path=""):
    """Yield the path and the type of each value in some JSON. A null has no type."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from fields(each, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        yield f"{path}[]", ""
        for each in value:
            yield from fields(each, f"{path}[]")
    else:
        yield path, TYPES.get(type(value), "")


def _values(schema, definitions, within):
    def values(inner):
        return _values(inner, definitions, within)

    def side_by_side(schemas):
        columns = [values(each) for each in schemas]
        rows = range(max(map(len, columns), default=1))
        return [[column[row % len(column)] for column in columns] for row in rows]

    match schema:
        case {"$ref": path} if path in within:
            return [None]
        case {"$ref": path}:
            return _values(definitions[path.split("/")[-1]], definitions, (*within, path))
        case {"const": value}:
            return [value]
        case {"enum": choices}:
            return choices
        case {"anyOf": sides} | {"oneOf": sides}:
            return [value for side in sides for value in values(side)]
        case {"properties": fields}:
            return [dict(zip(fields, row, strict=True)) for row in side_by_side(fields.values())]
        case {"prefixItems": items}:
            return side_by_side(items)
        case {"items": item}:
            return [[value] for value in values(item)]
        case {"additionalProperties": item}:
            (key,) = values(schema.get("propertyNames", {}))
            return [{key: value} for value in values(item)]
        case {"format": name} if name in FORMATS:
            return [FORMATS[name]]
        case {"type": name}:
            return [PLAIN[name]]
    return ["1"]  # any JSON
