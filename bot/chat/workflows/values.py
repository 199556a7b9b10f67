"""Stores a step's result as JSON that keeps its types, and words its arguments for comparing.

What JSON lacks is written `{"$": TYPE, "of": …}`. Nothing is pickled: only a class of data is ever
built, from its fields or by pydantic.
"""

import dataclasses
import inspect
import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints
from zoneinfo import ZoneInfo

from pydantic import BaseModel, JsonValue, TypeAdapter
from pydantic_core import to_jsonable_python

from trunkline.bot.engine.redaction import Redact, conceal

MAX_RESULT = 4_000_000
"""The most characters of JSON that one call's result may take."""
TOO_LARGE = f"it takes more than {MAX_RESULT // 10**6} MB"

_MAX_PARTS = 500_000
_DEEPEST_ARGUMENT = 20
_COLLECTIONS: dict[str, type[Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_NO_DEFAULT = object()


class Unstorable(Exception):
    """A value cannot be stored, or built again. The text says why, and quotes none of it."""


def to_text(value: JsonValue, *, sort_keys: bool = False) -> str:
    """Write JSON in which only half of a surrogate pair is escaped, which UTF-8 cannot hold."""
    text = json.dumps(value, ensure_ascii=False, sort_keys=sort_keys)
    return text.encode(errors="backslashreplace").decode()


class Results:
    """Stores and restores what one function returns."""

    def __init__(self, function: object, redact: Redact) -> None:
        self._function = function
        self._redact = redact
        self._classes: dict[str, type[Any]] = {}
        self._parts = 0

    def store(self, value: object) -> str:
        """Give the JSON, without secrets, having made sure that `restore` can read it."""
        try:
            text = to_text(self._encode(value))
        except RecursionError:
            raise Unstorable("it holds itself, or nests too deeply") from None
        except ValueError:
            raise Unstorable("it holds a number with too many digits") from None
        if len(text) > MAX_RESULT:
            raise Unstorable(TOO_LARGE)
        self.restore(text)
        return text

    def restore(self, text: str) -> Any:
        try:
            return self._decode(json.loads(text))
        except Unstorable:
            raise
        except Exception as error:  # a class's own code may raise anything
            raise Unstorable(f"building it failed with {type(error).__name__}") from error

    def _encode(self, value: Any) -> JsonValue:
        self._parts += 1
        if self._parts > _MAX_PARTS:
            raise Unstorable(f"it has more than {_MAX_PARTS:,} parts")
        kind = type(value)
        if value is None or kind in (bool, int, float):
            return value  # type: ignore[no-any-return]
        if kind is str:
            return conceal(value, self._redact)
        if kind is list:
            return [self._encode(each) for each in value]
        if kind is dict and "$" not in value and all(type(key) is str for key in value):
            return {self._redact(key): self._encode(each) for key, each in value.items()}
        name, parts = self._take_apart(value)
        return {"$": name, "of": self._encode(parts)}

    def _take_apart(self, value: Any) -> tuple[str, object]:
        """Give the name of a value's type, and the simpler values that it is made of."""
        kind = type(value)
        if kind is dict:
            return "dict", [list(pair) for pair in value.items()]
        if kind in _COLLECTIONS.values():
            return kind.__name__, list(value)
        if kind is bytes:
            concealed = self._redact(value.decode("latin-1")).encode("latin-1")
            return "bytes", b64encode(concealed).decode()
        if kind is datetime:
            zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
            return "datetime", [value.isoformat(), zone]
        if isinstance(value, Path):
            return "path", str(value)
        if isinstance(value, Enum):
            parts: object = value.value
        elif (parts := _fields_of(value)) is None:
            parts = _by_pydantic(value)
        elif isinstance(value, BaseModel):
            parts = [parts, sorted(value.model_fields_set)]
        if self._find(name := _name_of(kind)) is not kind:
            raise Unstorable(_not_found(name))
        return name, parts

    def _decode(self, stored: Any) -> Any:
        match stored:
            case list():
                return [self._decode(each) for each in stored]
            case {"$": name, "of": parts}:
                return self._put_together(name, self._decode(parts))
            case dict():
                return {key: self._decode(each) for key, each in stored.items()}
        return stored

    def _put_together(self, name: str, parts: Any) -> Any:
        match name:
            case "dict":
                return dict(parts)
            case "bytes":
                return b64decode(parts)
            case "datetime":
                moment, zone = datetime.fromisoformat(parts[0]), parts[1]
                return moment.astimezone(ZoneInfo(zone)) if zone else moment
            case "path":
                return Path(parts)
        return (
            _COLLECTIONS[name](parts) if name in _COLLECTIONS else _build(self._find(name), parts)
        )

    def _find(self, name: str) -> type[Any]:
        """Find a class in its module, or else among those that the function names."""
        if name not in self._classes:
            module, _, path = name.partition(":")
            found: Any = None
            with suppress(ImportError, AttributeError):
                found = import_module(module)
                for part in path.split("."):
                    found = getattr(found, part, None)
            if not isinstance(found, type):  # it is local to a function, or it has moved
                near = (each for each in _classes_near(self._function) if each.__qualname__ == path)
                if not (found := next(near, None)):
                    raise Unstorable(_not_found(name))
            self._classes[name] = found
        return self._classes[name]


def comparable(value: object) -> JsonValue:
    """Word an argument so that equal ones read alike in any process.

    An object that is no data, such as a client, is known only by the name of its type.
    """
    return _plain(value, ())


def _plain(value: Any, within: tuple[int, ...]) -> JsonValue:
    opaque, inside = f"<{type(value).__name__}>", (*within, id(value))
    if id(value) in within or len(within) == _DEEPEST_ARGUMENT or isinstance(value, Iterator):
        return opaque
    if (fields := _fields_of(value)) is not None:
        # Without its defaults, so that a deploy may add a field.
        usual = _defaults_of(type(value))
        given = {k: v for k, v in fields.items() if not _is_same(v, usual.get(k, _NO_DEFAULT))}
        return _plain(given, inside)
    match value:
        case None | bool() | int() | float() | str() if not isinstance(value, Enum):
            return value
        case Mapping():
            return {_as_key(_plain(k, inside)): _plain(v, inside) for k, v in value.items()}
        case Set():
            return sorted((_plain(each, inside) for each in value), key=_as_key)
        case Sequence() if not isinstance(value, str | bytes | bytearray | range):
            return [_plain(each, inside) for each in value]
        case bytes() | bytearray():
            return value.decode(errors="backslashreplace")
        case range():
            return repr(value)
    try:
        plain: JsonValue = to_jsonable_python(value)
    except (ValueError, TypeError):
        return f"<{value.__name__}>" if inspect.isroutine(value) else opaque
    return plain


def _as_key(plain: JsonValue) -> str:
    return plain if isinstance(plain, str) else to_text(plain, sort_keys=True)


def _is_same(value: object, default: object) -> bool:
    is_simple = default is None or isinstance(default, str | int | float | Enum)
    return is_simple and type(value) is type(default) and value == default


def _fields_of(value: Any) -> dict[str, object] | None:
    """Give the fields of a model, a dataclass or a named tuple. None for anything else."""
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields} | (
            value.model_extra or {}
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in dataclasses.fields(value))
        own = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return own | {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:2] != "__"}
    return value._asdict() if _is_named_tuple(type(value)) else None


def _defaults_of(kind: type[Any]) -> Mapping[str, object]:
    if issubclass(kind, BaseModel):
        return {name: each.default for name, each in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {each.name: each.default for each in dataclasses.fields(kind)}
    return dict(kind._field_defaults)


def _is_named_tuple(kind: type[Any]) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _by_pydantic(value: object) -> object:
    """Give the JSON of any other type, such as a `Decimal`, if pydantic gets it back unchanged."""
    if not isinstance(value, Iterator):
        with suppress(Exception):  # whatever the type's own schema or comparison raises
            adapter = TypeAdapter(type(value))
            back = adapter.validate_json(text := adapter.dump_json(value))
            if type(back) is type(value) and back == value:
                return json.loads(text)
    raise Unstorable(f"it holds a {type(value).__name__}, which is not plain data")


def _build(kind: type[Any], parts: Any) -> Any:
    """Build a value as it was, without its validators. A field that is new has its default."""
    built: Any
    if issubclass(kind, Enum):
        return kind(parts)
    if _is_named_tuple(kind):
        return kind(**parts)
    if issubclass(kind, BaseModel):
        fields, given = parts
        built, names = kind.model_construct(_fields_set=set(given), **fields), [*kind.model_fields]
    elif dataclasses.is_dataclass(kind):
        built, names = object.__new__(kind), [each.name for each in dataclasses.fields(kind)]
        for each in dataclasses.fields(kind):
            if each.name not in parts and each.default_factory is not dataclasses.MISSING:
                parts[each.name] = each.default_factory()
            elif each.name not in parts and each.default is not dataclasses.MISSING:
                parts[each.name] = each.default
        for name, value in parts.items():
            with suppress(AttributeError):  # a class with slots has lost the field
                object.__setattr__(built, name, value)
    else:
        return TypeAdapter(kind).validate_json(json.dumps(parts))
    if lacking := next((name for name in names if not hasattr(built, name)), None):
        raise Unstorable(f"its {kind.__name__} has no value for the field {lacking}")
    return built


def _name_of(kind: type[Any]) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _not_found(name: str) -> str:
    return (
        f"the class {name.rpartition(':')[2]} cannot be found by its name. Define it at the top "
        "of a module, or name it in the function's return annotation"
    )


def _classes_near(function: Any) -> Iterator[type[Any]]:
    """Yield the classes that a function's annotations or code name, and those of their fields."""
    found: list[Any] = [function]  # which is a class itself, for a form
    sources: list[Callable[[], Mapping[str, Any]]] = [
        lambda: get_type_hints(function),
        lambda: inspect.getclosurevars(function).nonlocals,
        lambda: inspect.getclosurevars(function).globals,
    ]
    for source in sources:
        with suppress(Exception):  # an annotation may not resolve, and a builtin has no closure
            found += source().values()
    seen = set[type]()
    for each in found:
        found += [*get_args(each), get_origin(each)] if get_origin(each) else []
        if isinstance(each, type) and each not in seen:
            seen.add(each)
            yield each
            with suppress(Exception):
                found += get_type_hints(each).values()
