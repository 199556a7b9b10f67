"""A record that lives as long as a `serve` does, so that the command line can tell."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import Records, Writer
from trunkline.bot.store.writes import Drop, Put

SERVING = "serving/"


async def is_served(records: Records) -> bool:
    return bool(await records.scan(SERVING, limit=1))


class Heartbeat:
    def __init__(self, store: Writer, lease_seconds: float, complain: OutageLog) -> None:
        self.can_write = True
        """Whether the store took the last beat."""
        self._store = store
        self._seconds = min(lease_seconds, 15)
        self._key = SERVING + secrets.token_hex(8)
        self._complain = complain

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        await self._commit(Put(self._key, b"", self._seconds))
        async with alongside(self._renew()):
            yield
        await self._commit(Drop(self._key))

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            await self._commit(Put(self._key, b"", self._seconds))

    async def _commit(self, write: Put | Drop) -> None:
        try:
            await self._store.commit([write])
            self.can_write = True
        except StoreError as error:
            self.can_write = False
            self._complain(error)
