"""Reads what was said while nobody was listening, from a platform's history."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from heapq import nlargest

from trunkline.adapters.errors import PlatformError, Rejected, TryLater
from trunkline.adapters.messages import Incoming, Place
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.values import value_class
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.pacing import reserve_read
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import KeyedLocks
from trunkline.bot.store.protocol import Store, all_records
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Put

logger = logging.getLogger(__name__)

ACTIVE_SECONDS = 3 * 86400
"""A channel or thread is read if the bot was addressed there this recently."""
OLDEST_SECONDS = 86400
"""An older message is not answered."""
MAX_PLACES = 1000
MAX_MESSAGES = 5000
"""For one channel or thread, chatter included."""
_RETRY_SECONDS = 4
"""How long a live message waits for a history that fails."""


@value_class
class _Cursor:
    """Points at the newest stored message of one channel or thread."""

    place: Place
    after: str
    at: float = field(default_factory=time.time)


_CURSORS = Record("cursor/", _Cursor, ttl=ACTIVE_SECONDS, erase=KEEP)


@dataclass
class Backfill:
    """Reads one platform's active places after a gap, one at a time and behind live traffic.

    A place with a new live message is read at once, so that its conversation stays in order.
    """

    _platform: Platform
    _store: Store
    _take: Callable[[Incoming], Awaitable[None]]
    _outages: OutageLog
    _read: set[str] | None = None
    """The places that have been read since the gap. None if there is no gap."""
    _gap: asyncio.Event = field(default_factory=asyncio.Event)
    _places: KeyedLocks = field(default_factory=KeyedLocks)

    def mind_gap(self) -> None:
        if self._platform.adapter.traits.has_history:
            self._read = set()
            self._gap.set()

    def cursors(self, place: Place) -> list[Put]:
        """Give the writes that note a message as stored, unless earlier ones may be unread."""
        if not (self._platform.adapter.traits.has_history and place.message) or place.ticket:
            return []
        # A message that opens a thread was said in the channel, and is followed in the thread.
        opened = place.thread == place.message
        places = [replace(place, thread=None), place] if opened else [place]
        unread = self._read is not None and self._key(places[0]) not in self._read
        return [
            _CURSORS.put(self._key(each), _Cursor(each, place.message)) for each in places[unread:]
        ]

    async def before(self, message: Incoming) -> None:
        """Store what was missed where a live message has just arrived."""
        if self._read is not None:
            # A platform that deals its events out among replicas wants its answer in 3 seconds.
            seconds = 60 if self._platform.adapter.traits.one_listener else 2
            try:
                async with asyncio.timeout(seconds):
                    await self._insist(self._key(message.place), self._read)
            except (TimeoutError, PlatformError):  # `run` will try again, and report it
                logger.warning(
                    "The history of %s was not read in time, so a new message may be answered "
                    "before missed ones.",
                    message.place.channel,
                )

    async def run(self) -> None:
        while True:
            await self._gap.wait()
            self._gap.clear()
            read = self._read
            assert read is not None
            try:
                async with asyncio.timeout(OLDEST_SECONDS):
                    await self._read_all(read)
            except TimeoutError:
                logger.warning("%s: some missed messages could not be read.", self._platform.name)
            if self._read is read:
                self._read = None

    async def _read_all(self, read: set[str]) -> None:
        """Read every active place, through any outage. One that fails goes last."""
        backoff, failures = Backoff(longest=30), Counter[str]()
        passes = 2  # a missed message may open a thread with more in it
        while passes and read is self._read:
            key = ""
            try:
                for key in sorted(await self._active_places(), key=failures.__getitem__):
                    if key not in read and read is self._read:
                        await reserve_read(self._store, self._platform)
                        await self._catch_up(key, read)
                        backoff.reset()
                passes -= 1
            except (PlatformError, Unavailable) as error:
                failures[key] += 1
                if not (isinstance(error, TryLater) and error.retry_after):
                    self._outages(error)
                await backoff.wait(error)

    async def _active_places(self) -> list[str]:
        """List the cursors' names, newest first."""
        ages, prefix = {}, f"{self._platform.name}/"
        async for key, stored in all_records(self._store, _CURSORS.key(prefix)):
            ages[prefix + key] = 0.0
            with suppress(ValueError):  # `_catch_up` reports it
                ages[prefix + key] = _CURSORS.decode(stored).at
        return nlargest(MAX_PLACES, ages, key=ages.__getitem__)

    async def _insist(self, key: str, read: set[str]) -> None:
        backoff, until = Backoff(longest=1), time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                return await self._catch_up(key, read)
            except PlatformError as error:
                asked = error.retry_after if isinstance(error, TryLater) else None
                if time.monotonic() + (asked or 0) > until:
                    raise
                await backoff.wait(error)

    async def _catch_up(self, key: str, read: set[str]) -> None:
        async with self._places(key):
            if key in read:
                return
            try:
                if cursor := await _CURSORS.get(self._store, key):
                    await self._take_history(cursor)
            except Rejected as error:
                logger.warning("Missed messages cannot be read: %s", error)
            except (PlatformError, Unavailable):
                raise
            except Exception:  # such as a cursor that a newer release wrote
                logger.exception("Missed messages cannot be read from %s.", _CURSORS.key(key))
            read.add(key)

    async def _take_history(self, cursor: _Cursor) -> None:
        taken = 0
        async for message in self._platform.adapter.history(cursor.place, cursor.after):
            if (message.sent_at or time.time()) > time.time() - OLDEST_SECONDS:
                try:
                    await self._take(message)
                except (PlatformError, Unavailable):
                    raise
                except Exception:  # it must not hide those that follow it
                    logger.exception("Skipped the missed message %s.", message.key)
            if (taken := taken + 1) == MAX_MESSAGES:
                logger.warning(
                    "Only %d missed messages of %s are read.", taken, cursor.place.channel
                )
                return

    def _key(self, place: Place) -> str:
        return f"{self._platform.name}/{place.channel}/{place.thread or ''}"
