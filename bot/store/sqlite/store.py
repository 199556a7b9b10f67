"""Implements the store protocol with the SQL beside it."""

import asyncio
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Self

from trunkline.bot.store import writes as w
from trunkline.bot.store.protocol import (
    Backlog,
    Claimed,
    Clock,
    Fence,
    Queued,
    StoredItem,
    StoredRecord,
    real_clock,
)
from trunkline.bot.store.sqlite import queues
from trunkline.bot.store.sqlite.commit import LIVE, commit, get, is_held
from trunkline.bot.store.sqlite.database import Database
from trunkline.bot.store.writes import Queue, Write

_WAKING = frozenset({w.Enqueue, w.Finish, w.Hasten, w.Postpone, w.Signal, w.Withdraw})
_PAGE = 500
_SWEEP = 20_000
"""Expired records removed at each heartbeat: more than a busy bot makes between two."""


class SqliteStore:
    """Keeps everything in one SQLite file. Open it with `async with`."""

    risk = ""

    def __init__(self, path: Path, clock: Clock = real_clock) -> None:
        self._changed = asyncio.Event()
        self._database = Database(path, self._changed.set)
        self._presence = queues.Presence(Path(f"{os.path.realpath(path)}-holders"))
        self.name = str(path)
        self.clock = clock

    async def __aenter__(self) -> Self:
        await self._database.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._database.close()
        self._presence.close()

    def stop_waiting(self) -> None:
        self._database.stop_waiting()

    def commit(
        self, writes: Sequence[Write], fence: Fence | None = None
    ) -> asyncio.Future[dict[str, int]]:
        if not _WAKING.isdisjoint(map(type, writes)):
            self._changed.set()  # now, so that the claim follows it in the same transaction
        return self._database.step(lambda db: commit(db, writes, fence, self.clock()), writes=True)

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return await self._database.step(lambda db: get(db, keys, self.clock()), writes=False)

    async def scan(self, prefix: str, after: str = "", limit: int = 500) -> dict[str, bytes]:
        query = (
            "SELECT key, value FROM records WHERE key >= ? AND key < ? AND key != ? "
            f"AND {LIVE} ORDER BY key LIMIT ?"
        )
        bounds = (max(prefix, after), f"{prefix}\U0010ffff", after)
        return dict(await self._select(query, *bounds, self.clock(), limit))

    async def read(self, log: str, start: int = 1, limit: int = 1000) -> list[bytes]:
        query = "SELECT body FROM entries WHERE log = ? AND position >= ? ORDER BY position LIMIT ?"
        return [body for (body,) in await self._select(query, log, start, limit)]

    async def length(self, log: str) -> int:
        query = "SELECT coalesce(max(position), 0) FROM entries WHERE log = ?"
        [(length,)] = await self._select(query, log)
        return int(length)

    async def blob(self, log: str, name: str) -> bytes | None:
        query = "SELECT data FROM blobs WHERE log = ? AND name = ?"
        return next((data for (data,) in await self._select(query, log, name)), None)

    async def scrub(self) -> None:
        await self._database.empty_journal(self.clock())

    async def join(self, seconds: float) -> str:
        holder = secrets.token_hex(8)

        def step(db: Connection) -> None:
            queues.reap(db, self._presence)
            self._presence.enter(holder)
            queues.join(db, holder, seconds)

        await self._database.step(step, writes=True)
        return holder

    async def heartbeat(self, holder: str, seconds: float) -> None:
        def step(db: Connection) -> None:
            queues.renew(db, holder, seconds)
            queues.reap(db, self._presence)
            db.execute(
                "DELETE FROM records WHERE key IN "
                "(SELECT key FROM records WHERE expires <= ? LIMIT ?)",
                (self.clock(), _SWEEP),
            )

        await self._database.step(step, writes=True)
        self._changed.set()

    async def leave(self, holder: str) -> None:
        def step(db: Connection) -> None:
            queues.release(db, holder, attempted=False)
            self._presence.leave(holder)

        await self._database.step(step, writes=True)

    async def claim(
        self, holder: str, pool: str, room: Mapping[Queue, int], only: str = ""
    ) -> Claimed:
        self._changed.clear()
        return await self._database.step(
            lambda db: queues.claim(db, holder, pool, room, only, self.clock()), writes=True
        )

    async def changed(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()

    def wake(self) -> None:
        self._changed.set()

    async def queued(self, conversation: str | None) -> list[Queued]:
        return await self._database.step(lambda db: queues.queued(db, conversation), writes=False)

    async def backlog(self, pool: str) -> dict[Queue, Backlog]:
        return await self._database.step(
            lambda db: queues.backlog(db, pool, self.clock()), writes=False
        )

    async def is_answering(self, pool: str) -> bool:
        query = (
            "SELECT 1 FROM items WHERE queue IN ('turn', 'outbox') AND holder IS NOT NULL "
            "AND pool = ? LIMIT 1"
        )
        return bool(await self._select(query, pool))

    async def is_held(self, number: int, token: int) -> bool:
        return await self._database.step(lambda db: is_held(db, number, token), writes=False)

    async def reserve_send(self, key: str, calls: int, seconds: float) -> float:
        return await self._database.step(
            lambda db: queues.reserve_send(db, key, calls, seconds), writes=True, durable=False
        )

    async def recent_sends(self, windows: Mapping[str, float]) -> dict[str, int]:
        return await self._database.step(lambda db: queues.recent_sends(db, windows), writes=False)

    async def is_served(self) -> bool:
        return await self._database.step(
            lambda db: queues.is_served(db, self._presence.running()), writes=True
        )

    async def list_records(self, after: str) -> list[StoredRecord]:
        query = (
            f"SELECT key, value, expires FROM records WHERE key > ? AND {LIVE} ORDER BY key LIMIT ?"
        )
        return [StoredRecord(*row) for row in await self._select(query, after, self.clock(), _PAGE)]

    async def list_logs(self, after: str) -> list[str]:
        query = (
            "SELECT log FROM entries WHERE log > ?1 AND position = 1 "
            "UNION SELECT log FROM blobs WHERE log > ?1 ORDER BY log LIMIT ?2"
        )
        return [log for (log,) in await self._select(query, after, _PAGE)]

    async def list_blobs(self, log: str) -> list[str]:
        query = "SELECT name FROM blobs WHERE log = ? ORDER BY name"
        return [name for (name,) in await self._select(query, log)]

    async def list_items(self, after: int) -> list[StoredItem]:
        return await self._database.step(lambda db: queues.items(db, after, _PAGE), writes=False)

    async def last_number(self) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'items'"
        [(number,)] = await self._select(query)
        return int(number)

    async def restore(self, items: Sequence[StoredItem], last_number: int) -> None:
        await self._database.step(lambda db: queues.restore(db, items, last_number), writes=True)

    async def back_up(self, file: Path) -> bool:
        await self._database.back_up(file)
        return True

    async def _select(self, query: str, *values: object) -> list[Any]:
        return await self._database.step(
            lambda db: db.execute(query, values).fetchall(), writes=False
        )
