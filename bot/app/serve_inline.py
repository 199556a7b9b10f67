"""Serves a conversation's work in the operator's own process, whenever no other process will."""

import asyncio
import fcntl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.app.assembly import Extensions, open_bot, platforms_of
from trunkline.bot.app.runtime import Runtime
from trunkline.bot.config.load import Config
from trunkline.bot.engine.heartbeat import is_served
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.operations.submitting import unfinished
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED
from trunkline.bot.store.writes import SHARED

_POLL_SECONDS = 0.03
_IDLE_SECONDS = 0.25
_POSTING_SECONDS = 10


class InlineServer:
    """Stands in for an absent `serve`, for one conversation at a time."""

    def __init__(self, services: Services, extensions: Extensions) -> None:
        self._config = services.config
        self._store = services.store
        self._platforms = services.platforms
        self._runtime = Runtime(services, extensions)

    @asynccontextmanager
    async def serving(self, delivery: DeliveryId) -> AsyncIterator[None]:
        """Keep a conversation served while the block runs: by `serve` if one is alive, or here.

        What this process has begun to serve, it serves until nothing is left.
        """
        leaving, left = asyncio.Event(), asyncio.Event()

        async def keep_serving() -> None:
            while True:
                last_look = leaving.is_set()
                if not await self._stand_in(delivery):
                    if last_look:
                        return left.set()
                    await asyncio.sleep(_POLL_SECONDS)

        async with alongside(keep_serving()):
            yield
            leaving.set()
            await left.wait()

    async def serve_backlog(self, delivery: DeliveryId) -> None:
        """Serve what was queued for an absent `serve`, ahead of a `run` or `chat`, until cancelled.

        It opens a second bot, because that work must be confined and charged as under `serve`.
        """
        config, conversation = self._config, str(delivery)
        if await PAUSED.get(self._store, conversation) is not None:
            note = f"{conversation} is interrupted, so this waits for `session resume`."
            print(note, file=sys.stderr)
        while True:
            if await self._unserved_pool(conversation) == SHARED:
                async with open_bot(config, sandbox=config.tables.shell.sandbox) as confined:
                    await InlineServer(*confined)._serve(delivery, SHARED)
            await asyncio.sleep(_IDLE_SECONDS)

    async def _stand_in(self, delivery: DeliveryId) -> bool:
        """Serve the pool with the oldest work, unless another process does. Say whether it did."""
        pool = await self._unserved_pool(str(delivery))
        if pool is None:
            return False
        # Any other pool holds what a `run` or a `chat` has left, or is still working on.
        with nullcontext(True) if pool == SHARED else try_lock(self._config, str(delivery)) as ours:
            if ours:
                await self._serve(delivery, pool)
        return ours

    async def _serve(self, delivery: DeliveryId, pool: str) -> None:
        conversation = str(delivery)

        async def is_done() -> bool:
            return await self._next_pool(conversation) != pool

        async def is_posted() -> bool:
            return all(q.item.queue != "outbox" for q in await self._store.queued(conversation))

        await self._add_platforms(delivery)
        async with self._runtime.standing_in(pool, conversation):
            await _until(is_done)
            try:
                async with asyncio.timeout(_POSTING_SECONDS):
                    await _until(is_posted)
            except TimeoutError:
                print("A reply is not posted yet. The next `serve` will post it.", file=sys.stderr)

    async def _unserved_pool(self, conversation: str) -> str | None:
        pool = await self._next_pool(conversation)
        return None if pool == SHARED and await is_served(self._store) else pool

    async def _next_pool(self, conversation: str) -> str | None:
        """Find the pool of the oldest work that an interruption does not hold up."""
        paused = await PAUSED.get(self._store, conversation) is not None
        held_up = set()
        for queued, work in await unfinished(self._store, conversation):
            item = queued.item
            if paused and item.queue == "turn" and self._runtime.can_pause(work):
                held_up.add(item.lane)
            if queued.held or item.queue != "turn" or item.lane not in held_up:
                return item.pool
        return None

    async def _add_platforms(self, delivery: DeliveryId) -> None:
        """Build only the platforms that this conversation can post to: SDKs are slow to import."""
        config = self._config
        if delivery.adapter in config.adapters and not self._platforms:
            cards = config.tables.approvals.places.values()
            needed = (delivery.adapter, *(to.partition(":")[0] for to in cards))
            adapters = {name: each for name, each in config.adapters.items() if name in needed}
            platforms = await asyncio.to_thread(platforms_of, replace(config, adapters=adapters))
            self._platforms.update({each.name: each for each in platforms})


@contextmanager
def try_lock(config: Config, conversation: str) -> Iterator[bool]:
    """Lock a conversation against any other `run` or `chat`. Yields whether it got the lock."""
    config.make_data_dir()
    # Each conversation locks one byte of the same empty file, so nothing is left to clear up.
    byte = int(digest(conversation)[:15], 16)
    with (config.data_dir / "conversations.lock").open("wb") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            ours = True
        except (BlockingIOError, PermissionError):
            ours = False
        yield ours


async def _until(condition: Callable[[], Awaitable[bool]]) -> None:
    while not await condition():  # noqa: ASYNC110 (another process may be doing the work)
        await asyncio.sleep(_POLL_SECONDS)
