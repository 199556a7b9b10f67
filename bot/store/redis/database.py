"""Sends steps over one connection until they are answered, many to a round trip."""

import asyncio
import hashlib
import itertools
import logging
import secrets
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio.connection import Connection

from trunkline.bindings.backoff import Backoff
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import FORMAT, check_format
from trunkline.bot.store.redis.server import FAILURES, Server, read_info

logger = logging.getLogger(__name__)

Argument = str | bytes | int

BATCH = 256
_LUA = ("schema", "records", "queues", "commit", "paces", "contents", "database")
_SLOWEST_LINK = 1_000_000
"""Bytes a second. A large batch is given that much longer to arrive."""
_CURED_BY_RECONNECTING = ("NOSCRIPT", "READONLY", "MASTERDOWN", "BUSY")
_PATIENCE_SECONDS = 600
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


class Access(Enum):
    """Tells Redis what a script may do, so that it judges memory first and never half way."""

    READ = "no-writes"
    GROW = ""
    UPKEEP = "allow-oom"
    """It needs little or no memory, and must go on when Redis is full."""


@dataclass(slots=True)
class _Step:
    head: tuple[Argument, ...]
    """For a script, what comes before the serials. Empty for a plain command."""
    arguments: list[bytes | int]
    serial: int
    give_up_at: float
    future: asyncio.Future[Any]


class Database:
    """Runs steps, each atomically and at most once, in the order in which they were given."""

    def __init__(self, server: Server, prefix: str) -> None:
        self.sender = secrets.token_hex(8)
        self._server = server
        self._prefix = prefix
        lua = "\n".join(files(__package__).joinpath(f"{name}.lua").read_text() for name in _LUA)
        self._scripts = {access: f"#!lua flags={access.value}\n{lua}" for access in Access}
        self._digests = {
            access: hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
            for access, script in self._scripts.items()
        }
        self._steps: deque[_Step] = deque()
        self._arrived = asyncio.Event()
        self._serials = itertools.count(1)
        self._answered = 0
        self._connection: Connection | None = None
        self._closed = True

    async def open(self) -> None:
        self._closed = False
        self._task = asyncio.create_task(self._work())
        await self.command("PING")

    async def close(self) -> None:
        """Close, after sending the steps that were already given if Redis answers."""
        self._closed = True
        self.stop_waiting()
        self._arrived.set()
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()

    def stop_waiting(self, oldest: _Step | None = None) -> None:
        """Close as soon as one step has stayed first in line for a second."""
        first = self._steps[0] if self._steps else None
        if first and first is oldest:
            self._task.cancel()
        elif not self._task.done():
            asyncio.get_running_loop().call_later(1, self.stop_waiting, first)

    def command(self, *arguments: Argument) -> asyncio.Future[Any]:
        """Send a plain command, which must be harmless to repeat."""
        return self._give((), arguments, 0)

    def step(
        self, name: str, *arguments: Argument, access: Access, once: bool = False
    ) -> asyncio.Future[Any]:
        """Run a Lua step. With `once`, Redis keeps its result and answers a repeat with that."""
        head = ("EVALSHA", self._digests[access], 0, self._prefix, name, self.sender)
        return self._give(head, arguments, next(self._serials) if once else 0)

    def _give(
        self, head: tuple[Argument, ...], arguments: Sequence[Argument], serial: int
    ) -> asyncio.Future[Any]:
        if self._closed:
            raise StoreError("The store is closed.")
        # Text that cannot be encoded must fail here, and not in the batch that it shares.
        encoded = [each.encode() if isinstance(each, str) else each for each in arguments]
        future = asyncio.get_running_loop().create_future()
        give_up_at = time.monotonic() + 2 * self._server.url.timeout
        self._steps.append(_Step(head, encoded, serial, give_up_at, future))
        self._arrived.set()
        return future

    async def _work(self) -> None:
        backoff = Backoff(longest=0.25, first=0.01)
        try:
            while self._steps or not self._closed:
                if not self._steps:
                    self._arrived.clear()
                    await self._arrived.wait()
                    continue
                try:
                    await self._exchange(await self._connected())
                    backoff.reset()
                except (StoreError, *FAILURES) as error:
                    await self._disconnect()
                    self._give_up(error)
                    await backoff.wait()
        finally:
            self._closed = True
            self._give_up(StoreError("The store is closed."))
            await self._disconnect()

    async def _exchange(self, connection: Connection) -> None:
        """Send a batch. A step leaves the line only with its answer, so the rest is resent."""
        batch = [
            (*step.head, step.serial, self._answered, *step.arguments)
            if step.head
            else step.arguments
            for step in itertools.islice(self._steps, BATCH)
        ]
        packed = connection.pack_commands(batch)
        timeout, loop = self._server.url.timeout, asyncio.get_running_loop()
        async with asyncio.timeout(timeout + sum(map(len, packed)) / _SLOWEST_LINK) as deadline:
            await connection.send_packed_command(packed)
            for _ in batch:
                try:
                    result = await connection.read_response()
                except exceptions.ResponseError as error:
                    if error.status_code in _CURED_BY_RECONNECTING:
                        raise
                    _deliver(self._steps.popleft(), self._server.explain(error))
                else:
                    step = self._steps.popleft()
                    self._answered = step.serial or self._answered
                    _deliver(step, result)
                if (at_least := loop.time() + timeout / 2) > (deadline.when() or 0):
                    deadline.reschedule(at_least + timeout / 2)

    def _give_up(self, error: Exception) -> None:
        """Fail the steps that have waited long enough, or all if waiting cannot help."""
        hopeless = isinstance(
            error, StoreError | exceptions.AuthenticationError | exceptions.NoPermissionError
        )
        while self._steps and (hopeless or self._steps[0].give_up_at <= time.monotonic()):
            _deliver(self._steps.popleft(), StoreError(str(self._server.explain(error))))

    async def _connected(self) -> Connection:
        if self._connection and self._server.is_current(self._connection):
            return self._connection
        await self._disconnect()
        self._connection = await self._server.connect()
        async with asyncio.timeout(self._server.url.timeout):
            await self._prepare(self._connection)
        return self._connection

    async def _prepare(self, connection: Connection) -> None:
        """Check the server and load the scripts, since it may be new or newly configured."""

        async def ask(*command: Argument) -> Any:
            await connection.send_command(*command)
            return await connection.read_response()

        self._server.vet(read_info(await ask("INFO")))
        if found := await ask("HGET", f"{self._prefix}store", "format"):
            check_format(self._server.url.name, int(found))
        else:
            await ask("HSETNX", f"{self._prefix}store", "format", FORMAT)
        known = await ask("SCRIPT", "EXISTS", *self._digests.values())
        for script, is_known in zip(self._scripts.values(), known, strict=True):
            if not is_known:
                await ask("SCRIPT", "LOAD", script)

    async def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.disconnect(nowait=True)


def _deliver(step: _Step, outcome: object) -> None:
    if step.future.cancelled():
        return
    if isinstance(outcome, StoreError):
        step.future.set_exception(outcome)
    else:
        step.future.set_result(outcome)


async def scrub(database: Database) -> None:
    """Have Redis write its files afresh, so that erased text leaves its disk."""
    info = await _when_idle(database)  # a rewrite that began earlier still holds the old text
    if info.get("aof_enabled") == "1":
        await _write_afresh(database, "BGREWRITEAOF", "aof_last_bgrewrite_status")
    # A server that keeps no snapshot must not be made to start.
    if info.get("rdb_saves") != "0" or any(
        (await _if_allowed(database, "CONFIG", "GET", "save") or ())[1:]
    ):
        await _write_afresh(database, "BGSAVE", "rdb_last_bgsave_status")


async def _write_afresh(database: Database, command: str, status: str) -> None:
    if await _if_allowed(database, command) and (await _when_idle(database)).get(status) != "ok":
        raise StoreError(f"Redis could not finish {command}. Its files hold old text. Try again.")


async def _if_allowed(database: Database, *command: str) -> Any:
    try:
        return await database.command(*command)
    except StoreError as error:  # hosted servers refuse these commands, and always will
        logger.warning("%s Its files may hold old text until Redis next rewrites them.", error)
        return None


async def _when_idle(database: Database) -> dict[str, str]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        info = read_info(await database.command("INFO", "persistence"))
        if not any(info.get(activity) == "1" for activity in _BUSY):
            return info
        await asyncio.sleep(0.05)
    raise StoreError("Redis is still writing its files, which may hold old text. Try again.")
