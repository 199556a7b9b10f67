"""Implements the store protocol with the Lua steps beside it."""

import asyncio
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, get_args

from trunkline.bot.errors import Conflict, LeaseLost
from trunkline.bot.store.protocol import (
    Backlog,
    Claimed,
    Clock,
    Fence,
    Lease,
    Queued,
    StoredItem,
    StoredRecord,
    real_clock,
)
from trunkline.bot.store.redis import commit
from trunkline.bot.store.redis.commit import span
from trunkline.bot.store.redis.database import Access, Argument, Database, scrub
from trunkline.bot.store.redis.server import Server, listen, read_url
from trunkline.bot.store.writes import STOP, Enqueue, Item, Queue, Write

_QUEUES = get_args(Queue)
_PAGE = 500
_SWEEP = 1000
_SWEEPS = 20
"""Pages of expired keys dropped from the index at each heartbeat: more than a busy bot makes."""
_LOST = "This process was silent for longer than store.lease_seconds, or Redis lost recent writes."


def stored_item(fields: Sequence[Any]) -> StoredItem:
    queue, lane, key, conversation, pool, gate, mark, signal = (f.decode() for f in fields[:8])
    holder, token, attempts, due, body, number = fields[8:]
    item = Item(
        queue=queue, lane=lane, key=key, conversation=conversation, body=body, pool=pool, gate=gate
    )
    return StoredItem(
        item=item,
        number=int(number),
        token=int(token),
        attempts=int(attempts),
        mark=mark,
        signal=signal,
        due=int(due) / 1e6,
        held=bool(holder),
    )


def claimed(leases: Sequence[Any], signals: Sequence[bytes], next_due: int | None) -> Claimed:
    items = map(stored_item, leases)
    words = zip(signals[::2], signals[1::2], strict=True)
    return Claimed(
        [Lease(i.item, i.number, i.token, i.attempts, i.mark, i.signal) for i in items],
        {int(number): word.decode() for number, word in words},
        None if next_due is None else next_due / 1e6,
    )


def added(to: Backlog, held: int, waiting: int, delayed: int, longest_wait: int) -> Backlog:
    longest = max(to.longest_wait, longest_wait / 1e6)
    return Backlog(to.held + held, to.waiting + waiting, to.delayed + delayed, longest)


class RedisStore:
    """Keeps everything in Redis, which replicas can share. Open it with `async with`."""

    def __init__(self, url: str, prefix: str) -> None:
        self._server = Server(read_url(url))
        self._prefix = prefix
        self._database = Database(self._server, prefix)
        self._changed = asyncio.Event()
        self._claims_heard: dict[str, int] = {}
        self._claiming = asyncio.Lock()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.name = self._server.url.name
        self.clock: Clock = real_clock

    @property
    def risk(self) -> str:
        if self._server.is_durable:
            return ""
        return f"The store {self.name} has no append-only file and no replica. Set appendonly yes."

    async def __aenter__(self) -> Self:
        self._tasks["follow"] = asyncio.create_task(self._server.follow())
        try:
            await self._database.open()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        for task in self._tasks.values():
            task.cancel()
        await self._database.close()
        await asyncio.wait(self._tasks.values())
        await self._server.close()

    def stop_waiting(self) -> None:
        self._database.stop_waiting()

    async def commit(self, writes: Sequence[Write], fence: Fence | None = None) -> dict[str, int]:
        arguments, access = commit.encode(writes, fence), commit.access_for(writes)
        changed = True  # unless Redis says otherwise
        if adds_work := any(isinstance(write, Enqueue) for write in writes):
            self._changed.set()  # now, so that the claim follows it in the same round trip
        try:
            outcome = await self._database.step("commit", *arguments, access=access, once=True)
            sums, changed = commit.decode(writes, outcome)
            changed = changed and not adds_work
        except Conflict:
            changed = False
            raise
        finally:
            if changed:
                self._changed.set()
        return sums

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        if not keys:
            return {}
        values = await self._database.command("MGET", *(f"{self._prefix}record:{k}" for k in keys))
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def scan(self, prefix: str, after: str = "", limit: int = 500) -> dict[str, bytes]:
        return {record.key: record.value for record in await self._scan(prefix, after, limit)}

    async def read(self, log: str, start: int = 1, limit: int = 1000) -> list[bytes]:
        key = f"{self._prefix}log:{log}"
        entries = await self._database.command("XRANGE", key, max(start, 1), "+", "COUNT", limit)
        return [entry for _, (_, entry) in entries or ()]

    async def length(self, log: str) -> int:
        return int(await self._database.command("XLEN", f"{self._prefix}log:{log}"))

    async def blob(self, log: str, name: str) -> bytes | None:
        data: bytes | None = await self._database.command(
            "HGET", f"{self._prefix}blobs:{log}", name
        )
        return data

    async def scrub(self) -> None:
        await scrub(self._database)

    async def join(self, seconds: float) -> str:
        holder = f"{self._database.sender}-{secrets.token_hex(4)}"  # database.lua goes by the start
        await self._database.step("join", holder, span(seconds), access=Access.UPKEEP, once=True)
        if "listen" not in self._tasks:
            self._tasks["listen"] = asyncio.create_task(
                listen(self._server, f"{self._prefix}changed", self._database.sender, self.wake)
            )
        return holder

    async def heartbeat(self, holder: str, seconds: float) -> None:
        step = self._database.step
        if not await step("heartbeat", holder, span(seconds), access=Access.UPKEEP, once=True):
            raise LeaseLost(_LOST)
        self._changed.set()
        for _ in range(_SWEEPS):
            if await step("sweep", _SWEEP, access=Access.UPKEEP) < _SWEEP:
                break

    async def leave(self, holder: str) -> None:
        self._claims_heard.pop(holder, None)
        await self._database.step("leave", holder, access=Access.UPKEEP, once=True)
        self._changed.set()

    async def claim(
        self, holder: str, pool: str, room: Mapping[Queue, int], only: str = ""
    ) -> Claimed:
        rooms = [each for queue in _QUEUES for each in (queue, max(room.get(queue, 0), 0))]
        async with self._claiming:
            self._changed.clear()
            heard = self._claims_heard.get(holder, 0)
            reply = await self._database.step(
                "claim", holder, pool, only, heard, *rooms, access=Access.UPKEEP
            )
            if not reply:
                raise LeaseLost(_LOST)
            leases, signals, next_due, repeated = reply
            if leases:
                self._claims_heard[holder] = heard + 1
        if repeated:  # it did not look for anything new
            self._changed.set()
        return claimed(leases, signals, next_due)

    async def changed(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()

    def wake(self) -> None:
        self._changed.set()

    async def queued(self, conversation: str | None) -> list[Queued]:
        index = f"conversation:{conversation}" if conversation else "items"
        found = page = await self._items(index, 0)
        while len(page) == _PAGE:
            page = await self._items(index, page[-1].number)
            found = found + page
        return [
            Queued(it.item, it.number, it.held, it.held or bool(it.mark), it.signal == STOP)
            for it in found
        ]

    async def backlog(self, pool: str) -> dict[Queue, Backlog]:
        sums: dict[Queue, Backlog] = {}
        after = 0
        while after is not None:
            after, rows = await self._database.step(
                "backlog", pool, after, _PAGE, access=Access.READ
            )
            for queue, *counts in rows:
                sums[queue.decode()] = added(sums.get(queue.decode(), Backlog()), *counts)
        return sums

    async def is_answering(self, pool: str) -> bool:
        return bool(await self._database.step("is_answering", pool, access=Access.READ))

    async def is_held(self, number: int, token: int) -> bool:
        return bool(await self._database.step("is_held", number, token, access=Access.READ))

    async def reserve_send(self, key: str, calls: int, seconds: float) -> float:
        wait = await self._database.step(
            "reserve_send", key, calls, span(seconds), access=Access.UPKEEP, once=True
        )
        return int(wait) / 1e6

    async def recent_sends(self, windows: Mapping[str, float]) -> dict[str, int]:
        pairs: list[Argument] = []
        for key, seconds in windows.items():
            pairs += key, span(seconds)
        counts = await self._database.step("recent_sends", *pairs, access=Access.READ)
        return dict(zip(windows, counts, strict=True))

    async def is_served(self) -> bool:
        return bool(await self._database.step("holders", access=Access.READ))

    async def list_records(self, after: str) -> list[StoredRecord]:
        return await self._scan("", after, _PAGE)

    async def list_logs(self, after: str) -> list[str]:
        names = await self._database.command(
            "ZRANGEBYLEX", f"{self._prefix}logs", f"({after}", "+", "LIMIT", 0, _PAGE
        )
        return [name.decode() for name in names]

    async def list_blobs(self, log: str) -> list[str]:
        names = await self._database.command("HKEYS", f"{self._prefix}blobs:{log}")
        return sorted(name.decode() for name in names)

    async def list_items(self, after: int) -> list[StoredItem]:
        return await self._items("items", after)

    async def last_number(self) -> int:
        return int(await self._database.command("HGET", f"{self._prefix}store", "number") or 0)

    async def restore(self, items: Sequence[StoredItem], last_number: int) -> None:
        fields: list[Argument] = [last_number]
        for each in items:
            fields += commit.item_fields(each.item)
            fields += each.number, each.token, each.attempts, each.mark, each.signal
            fields.append(round(each.due * 1e6))
        await self._database.step("restore", *fields, access=Access.GROW, once=True)

    async def back_up(self, file: Path) -> bool:
        """Copy the store page by page, since Redis has no snapshot that a client can read."""
        from trunkline.bot.store.copy import transfer
        from trunkline.bot.store.sqlite.store import SqliteStore

        commits = ("HGET", f"{self._prefix}store", "commits")
        before = await self._database.command(*commits)
        async with SqliteStore(file) as backup:
            await transfer(self, backup)
        return bool(await self._database.command(*commits) == before)

    async def _scan(self, prefix: str, after: str, limit: int) -> list[StoredRecord]:
        start = f"({after}".encode() if after >= prefix else f"[{prefix}".encode()
        end = f"({prefix}".encode() + b"\xff"
        found: list[StoredRecord] = []
        while len(found) < limit:
            page = await self._database.step("scan", start, end, _PAGE, access=Access.READ)
            now = time.time()
            found += [
                StoredRecord(key.decode(), value, None if left < 0 else now + left / 1000)
                for key, value, left in page
                if value is not None
            ]
            if len(page) < _PAGE:
                break
            start = b"(" + page[-1][0]
        return found[:limit]

    async def _items(self, index: str, after: int) -> list[StoredItem]:
        page = await self._database.step("items", index, after, _PAGE, access=Access.READ)
        return [stored_item(fields) for fields in page]
