"""Searches sessions by their words, channel and people, in the order of IDs or newest first."""

import asyncio
import math
import re
import time
import zlib
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.redaction import conceal
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.naming import Directory, folded, tidy, within
from trunkline.bot.operations.sessions import Row, SessionReader
from trunkline.bot.operations.web_access import Sees, sees_all
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES, top_of
from trunkline.bot.store.protocol import Records, all_records

_Test = Callable[[str], bool]
_Place = tuple[str, str]
"""A session's ID, and the cursor that goes on after it."""

_CHUNK = 500
_FEW = 2000
"""Up to this many sessions are put in order anew for each search."""
_REST = 30
"""More keep their order for this many times as long as it took to find."""
_NO_INDEX = "This bot runs without its search feature, so"


@value_class(kw_only=True)
class Search:
    """Says what to look for, as it was typed. A session must meet all that is given."""

    words: str = ""
    """Words of its title, or of one message and its answer. Or the start of its ID."""
    channel: str = ""
    person: str = ""
    filters: Sequence[Callable[[Row], bool]] = ()
    newest_first: bool = False
    subagents: bool = True


@value_class
class Found:
    row: Row
    name: str | None
    """What its channel is called."""
    hidden: bool
    """Whether the reader may not see its words. Its row then has no title."""
    cursor: str

    def as_json(self) -> dict[str, object]:
        return {**self.row.as_json(), "name": self.name}


class SessionSearch:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._sessions = services.sessions
        self._names = services.names
        self._redact = services.redact
        self._directory = Directory(services)
        self._reader = SessionReader(services)
        self._recency = _Recency(services.store)

    def caveats(self, search: Search) -> list[str]:
        """Say what a search that has just been made could not cover."""
        said = []
        if tidy(search.words) and not self._sessions.finder:
            said.append(f"{_NO_INDEX} only titles and IDs were searched.")
        if search.newest_first and (age := self._recency.age):
            said.append(f"Sessions were put in order {age} s ago, so any newer one is missing.")
        return said

    async def page(
        self, search: Search, sees: Sees, after: str, limit: int, seconds: float = math.inf
    ) -> tuple[list[Found], str]:
        """Give the next sessions, with a cursor if more may follow. After `seconds`, give fewer."""
        found: list[Found] = []
        deadline = None
        async with aclosing(self.batches(search, sees, after, max(limit + 1, 50))) as batches:
            async for batch, cursor in batches:
                found += batch
                if len(found) > limit:
                    return found[:limit], found[limit - 1].cursor
                deadline = deadline or time.monotonic() + seconds
                if time.monotonic() > deadline:
                    return found, cursor
        return found, ""

    async def batches(
        self, search: Search, sees: Sees = sees_all, after: str = "", size: int = _CHUNK
    ) -> AsyncGenerator[tuple[list[Found], str]]:
        """Yield what is found among each `size` candidates, and the cursor that goes on."""
        tests = await self._tests(search)
        words, start = tidy(search.words), self._directory.as_id(search.words)
        said = await self._that_say(words) if words else set()

        def by_id(id: str) -> bool:
            return id.startswith(start) and (":" in start or ":" not in id or not start)

        def is_candidate(id: str) -> bool:
            return (id in said or by_id(id)) and all(test(id) for test in tests)

        walk = self._recency.walk if search.newest_first else self._walk_by_id
        async for places in _batched(walk(after, is_candidate), size):
            cursors, sights = dict(places), {id: await sees(id) for id, _ in places}
            # A hit among words that the reader may not see is no hit.
            ids = [i for i, s in sights.items() if s == "words" or (s == "outline" and by_id(i))]
            rows = [
                row if sights[row.id] == "words" else replace(row, title="")
                for row in await self._reader.rows(ids)
            ]
            rows = [row for row in rows if all(passes(row) for passes in search.filters)]
            names = await self._names.of(row.id for row in rows)
            found = [
                Found(r, names.get(r.id), sights[r.id] != "words", cursors[r.id]) for r in rows
            ]
            yield found, places[-1][1]

    async def _tests(self, search: Search) -> list[_Test]:
        """List the conditions that a session's outline decides."""
        tests: list[_Test] = []
        if places := await self._directory.places(search.channel):
            tests.append(within(places))
        if people := await self._directory.people(search.person):
            if not self._sessions.finder:
                raise BadCommand(f"{_NO_INDEX} it cannot find sessions by person.")
            tests.append((await self._sessions.finder("", people)).__contains__)
        if not search.subagents:
            tests.append(lambda id: "/" not in id or str(top_of(SessionId.parse(id))) == id)
        return tests

    async def _that_say(self, words: str) -> set[str]:
        finder, titles = self._sessions.finder, self._sessions.titles
        found, wanted = await finder(words, ()) if finder else set(), folded(words).split()

        def has_all(title: str) -> bool:
            return all(word in folded(title) for word in wanted)

        if titles:
            async for id, data in all_records(self._store, titles.prefix):
                if has_all(title := titles.decode(data)) and has_all(conceal(title, self._redact)):
                    found.add(id)
        return found

    async def _walk_by_id(self, after: str, keeps: _Test) -> AsyncIterator[_Place]:
        while ids := await self._reader.ids("", after, _CHUNK):
            after = ids[-1]
            for id in filter(keeps, ids):
                yield id, id


class _Recency:
    """Puts sessions in order of time. The store has them by ID, so this reads every summary."""

    def __init__(self, store: Records) -> None:
        self._store = store
        self._reading = asyncio.Lock()
        self._order: list[tuple[float, int, str]] = []
        """Each session's time, negated, a checksum that breaks ties, and its ID."""
        self._read_at = self._good_until = 0.0

    @property
    def age(self) -> int:
        """The seconds since the order was found, if it is one that is kept."""
        return int(time.monotonic() - self._read_at) if len(self._order) > _FEW else 0

    async def walk(self, after: str, keeps: _Test) -> AsyncIterator[_Place]:
        """A cursor holds no ID, since it may stop at a session that its reader may not know of."""
        cursor = re.fullmatch(r"([0-9]{1,12}\.[0-9]{1,20})_([0-9]{1,10})", after)
        if after and not cursor:
            raise BadCommand("`after` should be the `next` of a page in the same order.")
        order, first = await self._current(), 0
        if cursor:
            first = bisect_right(order, (-float(cursor[1]), int(cursor[2])), key=lambda it: it[:2])
        for start in range(first, len(order), _CHUNK):
            for at, checksum, id in order[start : start + _CHUNK]:
                if keeps(id):
                    yield id, f"{-at!r}_{checksum}"
            await asyncio.sleep(0)

    async def _current(self) -> list[tuple[float, int, str]]:
        async with self._reading:
            if len(self._order) <= _FEW or time.monotonic() > self._good_until:
                began, order = time.monotonic(), []
                async for stored in SUMMARIES.scan(self._store):
                    id, at = stored.name, stored.value.updated if stored.value else 0
                    order.append((-float(at), zlib.crc32(id.encode()), id))
                    if len(order) % 10_000 == 0:  # one sort of them all would hold up the loop
                        order.sort()
                order.sort()
                self._order, self._read_at = order, time.monotonic()
                self._good_until = self._read_at + min((self._read_at - began) * _REST, 60)
            return self._order


async def _batched(places: AsyncIterator[_Place], size: int) -> AsyncIterator[list[_Place]]:
    batch: list[_Place] = []
    async for place in places:
        batch.append(place)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
