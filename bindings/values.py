"""Declares the classes whose objects are plain values, at a third of a frozen dataclass's cost."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def value_class(cls: type[T], /) -> type[T]: ...
@overload
def value_class(*, kw_only: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    """Make a dataclass with slots that compares and hashes by its fields, and that mypy freezes.

    `dataclass(frozen=True)` compiles six methods for each class, which adds up to a tenth of the
    launch, and checks each field as an object is made. This compiles one, and checks nothing as
    it runs. So a class that users' code can get hold of is a frozen dataclass instead.
    """

    def declare(cls: Any) -> Any:
        made: Any = dataclass(slots=True, kw_only=kw_only, eq=False, repr=False)(cls)
        key = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
        made.__eq__ = lambda self, other: type(other) is type(self) and key(self) == key(other)
        made.__hash__ = lambda self: hash(key(self))
        made.__repr__ = _describe
        return made

    return declare(cls) if cls else declare


def _describe(value: Any) -> str:
    shown = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(shown)})"
