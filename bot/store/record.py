"""Gives each kind of stored record its keys, its codec, its compare-and-set and its erasure."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Never, TypeVar, cast

from pydantic_core import to_json

from trunkline.agents.log.codec import Codec
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.values import value_class
from trunkline.bot.errors import Conflict
from trunkline.bot.store.protocol import Lookup, Records, all_records
from trunkline.bot.store.writes import Add, Drop, Expect, Put, Write

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PAGE = 500


@value_class(kw_only=True)
class Erase(Generic[T]):
    """Says what happens to a kind of record when a person is erased."""

    remove: "Callable[[Stored[T], str], tuple[Sequence[Write], int]] | None" = None
    """Takes a record and a person's ID. It returns the writes that remove what is theirs, and how
    many things that is."""
    counted_as: str = ""
    """What the report of an erasure calls those things, such as `notes`."""
    sweep: bool = True
    """Whether the person's messages and name are then cut out of whatever is left."""


def drop_if_theirs(stored: "Stored[Any]", person: str) -> tuple[Sequence[Write], int]:
    """Remove a record whose value has that `person`. It is a `remove` for `Erase`."""
    return (stored.drop(), 1) if stored.value and stored.value.person == person else ([], 0)


SWEEP: Erase[Never] = Erase()
"""For a record that can quote anybody."""
KEEP: Erase[Never] = Erase(sweep=False)
"""For a record that holds only IDs, numbers or an operator's text."""


@dataclass(slots=True)
class Stored(Generic[T]):
    """Holds one record as it was read. Its writes conflict if that has changed since."""

    record: "Record[T]"
    name: str
    value: T | None
    """None if it does not exist."""
    data: bytes | None
    """Another version may encode the same value differently, so these bytes are compared."""

    def unchanged(self) -> Expect:
        return Expect(self.record.key(self.name), self.data)

    def put(self, value: T) -> list[Write]:
        return [self.unchanged(), self.record.put(self.name, value)]

    def drop(self) -> list[Write]:
        return [self.unchanged(), self.record.drop(self.name)]


class Record(Generic[T]):
    """Declares one kind of record: those whose keys start with `prefix`, each holding a `kind`.

    Bytes, text and numbers are stored as they are, and any other type as JSON. A value that this
    version cannot decode raises `ValueError`.
    """

    def __init__(
        self,
        prefix: str,
        kind: type[T],
        *,
        erase: Erase[T] | Erase[Never],
        ttl: float | None = None,
        per_session: bool = False,
    ) -> None:
        """Each lasts `ttl` seconds. If `per_session`, a session names it and takes it along."""
        self.prefix = prefix
        self.kind = kind
        self.erase = cast("Erase[T]", erase)
        self.ttl = ttl
        self.per_session = per_session
        self.encode: Callable[[T], bytes]
        self.decode: Callable[[bytes], T]
        json = Codec[T](kind)
        self.encode, self.decode = _PLAIN.get(kind, (json.encode, json.decode))

    def key(self, name: str = "") -> str:
        return self.prefix + name

    def find(self, found: Mapping[str, bytes], name: str = "") -> Stored[T]:
        """Pick one out of what a single read of several keys returned."""
        data = found.get(self.key(name))
        return Stored(self, name, None if data is None else self.decode(data), data)

    def value_in(self, found: Mapping[str, bytes], name: str = "") -> T | None:
        """Pick out only the value, where no write depends on it."""
        data = found.get(self.prefix + name)
        return None if data is None else self.decode(data)

    async def read(self, store: Lookup, name: str = "") -> Stored[T]:
        return self.find(await store.get([self.key(name)]), name)

    async def get(self, store: Lookup, name: str = "") -> T | None:
        return self.value_in(await store.get([self.key(name)]), name)

    async def read_each(self, store: Lookup, names: Sequence[str]) -> AsyncIterator[Stored[T]]:
        """Read those of these names that exist, and that this version can decode."""
        for first in range(0, len(names), _PAGE):
            some = names[first : first + _PAGE]
            found = await store.get([self.key(name) for name in some])
            for name in some:
                data = found.get(self.key(name))
                if data is not None and (stored := self._readable(name, data)):
                    yield stored

    async def scan(
        self, store: Records, within: str = "", naming: Sequence[str] = ()
    ) -> AsyncIterator[Stored[T]]:
        """Read all whose names start with `within`. One that cannot be decoded is left out.

        With `naming`, only those are decoded whose JSON has a text that starts with one of these.
        """
        starts = [to_json(each)[:-1] for each in naming]
        async for rest, data in all_records(store, self.key(within)):
            is_wanted = not starts or any(start in data for start in starts)
            if is_wanted and (stored := self._readable(within + rest, data)):
                yield stored

    def _readable(self, name: str, data: bytes) -> Stored[T] | None:
        try:
            return Stored(self, name, self.decode(data), data)
        except ValueError:  # its text would quote what is stored
            logger.warning("This version cannot read the record %s.", self.key(name))
            return None

    def put(self, name: str, value: T, ttl: float | None = None) -> Put:
        return Put(self.key(name), self.encode(value), self.ttl if ttl is None else ttl)

    def drop(self, name: str = "") -> Drop:
        return Drop(self.key(name))

    def absent(self, name: str = "") -> Expect:
        """Make the write that conflicts if the record exists."""
        return Expect(self.key(name), None)

    def add(self: "Record[int]", name: str, amount: int, limit: int | None = None) -> Add:
        """Make the write that adds to a count, and conflicts if that would pass `limit`."""
        return Add(self.key(name), amount, limit, self.ttl)


async def retry_conflicts(change: Callable[[], Awaitable[T]]) -> T:
    """Run a change that reads and then commits, again while another process gets in between."""
    backoff = Backoff(1, first=0.02)
    while backoff.failures < 10:
        with suppress(Conflict):
            return await change()
        await backoff.wait()
    return await change()


_PLAIN: dict[type, tuple[Callable[[Any], bytes], Callable[[bytes], Any]]] = {
    bytes: (bytes, bytes),
    str: (lambda text: text.encode(errors="replace"), bytes.decode),
    int: (lambda number: b"%d" % number, int),
    float: (lambda number: repr(number).encode(), float),
}
