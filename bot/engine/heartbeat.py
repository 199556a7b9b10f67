"""Keeps a record alive while a `serve` runs, so that other processes can tell."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import Records, Writer
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Drop, Put

_SERVING = Record("serving/", bytes, erase=KEEP)


async def count_serving(records: Records) -> int:
    """Count the `serve` processes that are running on a store."""
    return len([each async for each in _SERVING.scan(records)])


async def is_served(records: Records) -> bool:
    return bool(await count_serving(records))


class Heartbeat:
    def __init__(self, store: Writer, lease_seconds: float, log_outage: OutageLog) -> None:
        self.can_write = True
        """Whether the store took the last beat."""
        self._store = store
        self._seconds = min(lease_seconds, 15)
        self._name = secrets.token_hex(8)
        self._log_outage = log_outage

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        await self._commit(_SERVING.put(self._name, b"", self._seconds))
        async with alongside(self._renew()):
            yield
        await self._commit(_SERVING.drop(self._name))

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            await self._commit(_SERVING.put(self._name, b"", self._seconds))

    async def _commit(self, write: Put | Drop) -> None:
        try:
            await self._store.commit([write])
            self.can_write = True
        except StoreError as error:
            self.can_write = False
            self._log_outage(error)
