"""Keeps one person, one channel or a few crashing turns from taking a process's slots."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from itertools import islice

from trunkline.bot.engine.job import Job
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import Writer
from trunkline.bot.store.writes import Hasten

logger = logging.getLogger(__name__)

LOOK_AGAIN_SECONDS = 15
"""How long a turn is postponed when it expects a `Hasten`. That is lost if its sender dies."""
_SEVERAL = 8


class Shares:
    """Counts the running turns of each group. Those past a group's limit wait in the store."""

    def __init__(self, store: Writer) -> None:
        self._store = store
        self._running: Counter[str] = Counter()
        self._waiting: dict[str, dict[str, None]] = {}
        """For each group, the conversations that wait for it, the longest first."""

    @asynccontextmanager
    async def admit(self, job: Job, limits: Mapping[str, int]) -> AsyncIterator[bool]:
        """Take a place in each of these groups for the block, or postpone the job and say False."""
        if full := next((group for group in limits if self._running[group] >= limits[group]), None):
            await job.postpone(LOOK_AGAIN_SECONDS, attempted=False)
            self._waiting.setdefault(full, {})[job.lease.item.conversation] = None
            await self._call_next(limits)  # a place may have come free meanwhile
            yield False
            return
        self._running.update(list(limits))
        try:
            yield True
        finally:
            for group in limits:
                self._running[group] -= 1
                if not self._running[group]:
                    del self._running[group]
            await self._call_next(limits)

    async def _call_next(self, limits: Mapping[str, int]) -> None:
        """Make as many waiting turns due as have room.

        The last turn of a group calls several, since another replica may take the first.
        """
        called: list[str] = []
        for group in limits.keys() & self._waiting.keys():
            waiting, running = self._waiting[group], self._running[group]
            room = max(limits[group] - running, 0) if running else max(limits[group], _SEVERAL)
            for conversation in list(islice(waiting, room)):
                called.append(conversation)
                del waiting[conversation]
            if not waiting:
                del self._waiting[group]
        try:
            if called:
                await self._store.commit([Hasten(conversation) for conversation in called])
        except StoreError as error:
            logger.warning(
                "%d turns may start %d s late. %s", len(called), LOOK_AGAIN_SECONDS, error
            )
