"""Keeps the ledger's sums by day, so that a page need not read every call.

A *head* says how far the ledger has been summed, and moves in one commit with the days that it
changes. A reader takes both in one step, and adds the calls that came after. No turn writes here.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo

from trunkline.bindings.values import value_class
from trunkline.bot.errors import Conflict
from trunkline.bot.services.budgets import ledger
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.budgets.money import to_nanos
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import KEEP, Record

KEPT_DAYS = 400
_LONGEST_TAIL = 500
_CALLS_A_COMMIT = 2000

Cell = tuple[int, int, int, int]
"""Nanodollars, calls, tokens, and calls that have no price."""
NOTHING: Cell = (0, 0, 0, 0)

_NAMES: dict[str, Callable[[Call], str]] = {
    "model": lambda call: call.model,
    "agent": lambda call: call.agent,
    "channel": lambda call: call.channel,
    "user": lambda call: call.person,
    "user-model": lambda call: f"{call.person} {call.model}",
    "payer": lambda call: call.payer,
}


@dataclass(slots=True)
class Cells:
    """Holds a `Cell` for each name. It keeps columns, which load far faster than so many tuples."""

    names: list[str] = field(default_factory=list)
    nanos: list[int] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    unpriced: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, named: Iterable[tuple[str, Cell]]) -> "Cells":
        (cells := cls()).add(named)
        return cells

    @property
    def total(self) -> Cell:
        return sum(self.nanos), sum(self.calls), sum(self.tokens), sum(self.unpriced)

    def get(self, name: str) -> Cell:
        if name not in self.names:
            return NOTHING
        row = self.names.index(name)
        return self.nanos[row], self.calls[row], self.tokens[row], self.unpriced[row]

    def items(self) -> Iterator[tuple[str, Cell]]:
        cells = zip(self.nanos, self.calls, self.tokens, self.unpriced, strict=True)
        return zip(self.names, cells, strict=True)

    def add(self, named: Iterable[tuple[str, Cell]]) -> None:
        rows = {name: row for row, name in enumerate(self.names)}
        for name, (nanos, calls, tokens, unpriced) in named:
            if (row := rows.setdefault(name, len(rows))) == len(self.names):
                self.names.append(name)
                for column in (self.nanos, self.calls, self.tokens, self.unpriced):
                    column.append(0)
            self.nanos[row] += nanos
            self.calls[row] += calls
            self.tokens[row] += tokens
            self.unpriced[row] += unpriced


@dataclass(slots=True)
class _Head:
    next_call: int
    months: Cells = field(default_factory=Cells)
    """By a name such as `2026-12`."""


_HEADS = Record("rollup/", _Head, erase=KEEP)
"""By time zone, so that a change of zone starts afresh."""
_DAYS = Record("rollup-day/", Cells, ttl=KEPT_DAYS * 86400, erase=KEEP)
"""By time zone, day and what is summed by. Like the ledger, it holds only IDs and numbers."""


@value_class
class Sums:
    days: dict[tuple[date, str], Cells]
    """By day and what is summed by."""
    months: Cells


def added(cells: Iterable[Cell]) -> Cell:
    nanos, calls, tokens, unpriced = map(sum, zip(NOTHING, *cells, strict=True))
    return nanos, calls, tokens, unpriced


class Rollup:
    def __init__(self, store: Store, zone: tzinfo) -> None:
        self._store = store
        self._zone = zone
        self._advancing = asyncio.Lock()

    async def advance(self) -> None:
        """Store the sums of the newest calls, unless they are few."""
        async with self._advancing:
            while await self._advance_once():
                pass

    async def read(self, wanted: Sequence[tuple[date, str]]) -> Sums:
        """Sum some days, each by one of `_NAMES`, and every month."""
        await self.advance()
        names = {each: self._name(*each) for each in wanted}
        found = await self._store.get(
            [_HEADS.key(str(self._zone)), *map(_DAYS.key, names.values())]
        )
        head = _HEADS.find(found, str(self._zone)).value or await self._first_head()
        days = await asyncio.to_thread(
            lambda: {each: _DAYS.find(found, name).value or Cells() for each, name in names.items()}
        )
        tail = [call async for call in ledger.calls_from(self._store, head.next_call)]
        for day, calls in self._by_day(tail).items():
            _add(head.months, day, calls, {by: days[day, by] for by in _NAMES if (day, by) in days})
        return Sums(days, head.months)

    async def _advance_once(self) -> bool:
        stored = await _HEADS.read(self._store, str(self._zone))
        head, calls = stored.value or await self._first_head(), list[Call]()
        if await ledger.length(self._store) - head.next_call < _LONGEST_TAIL:
            return False
        async with aclosing(ledger.calls_from(self._store, head.next_call)) as reading:
            async for call in reading:
                calls.append(call)
                if len(calls) == _CALLS_A_COMMIT:
                    break
        head.next_call += len(calls)
        writes = []
        for day, some in self._by_day(calls).items():
            names = {by: self._name(day, by) for by in _NAMES}
            found = await self._store.get([*map(_DAYS.key, names.values())])
            sums = {by: _DAYS.find(found, name).value or Cells() for by, name in names.items()}
            _add(head.months, day, some, sums)
            writes += [_DAYS.put(names[by], cells) for by, cells in sums.items()]
        with suppress(Conflict):  # another replica has moved the head
            await self._store.commit([*stored.put(head), *writes])
        return True

    async def _first_head(self) -> _Head:
        return _Head(await ledger.start_of(self._store, self._store.clock() - KEPT_DAYS * 86400))

    def _name(self, day: date, by: str) -> str:
        return f"{self._zone}/{day}/{by}"

    def _by_day(self, calls: Iterable[Call]) -> dict[date, list[Call]]:
        days = defaultdict(list)
        for call in calls:
            days[datetime.fromtimestamp(call.at, self._zone).date()].append(call)
        return days


def _add(months: Cells, day: date, calls: Sequence[Call], sums: dict[str, Cells]) -> None:
    """Add one day's calls to their month, and to each of that day's sums."""
    cells = [
        (
            to_nanos(it.cost) if it.cost else 0,
            1,
            it.input_tokens + it.output_tokens,
            it.cost is None,
        )
        for it in (call.usage for call in calls)
    ]
    months.add([(f"{day:%Y-%m}", added(cells))])
    for by, named in sums.items():
        named.add(zip(map(_NAMES[by], calls), cells, strict=True))
