"""Waiting for a conversation's work, and doing it here whenever no other process will."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace

from trunkline.agents.mcp.servers import McpServers
from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.app.assembly import assemble, platforms_of
from trunkline.bot.app.runtime import Service
from trunkline.bot.chat.runner import can_pause
from trunkline.bot.engine.heartbeat import is_served
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.operations.invoking import is_over, unfinished
from trunkline.bot.operations.operator import alone_in
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED
from trunkline.bot.store.writes import SHARED

_POLL_SECONDS = 0.03
_IDLE_SECONDS = 0.25
_POSTING_SECONDS = 10


@asynccontextmanager
async def attending(parts: Services, delivery: DeliveryId) -> AsyncIterator[None]:
    """While the block runs, the conversation is served: by `serve` if one is alive, else here.

    What this process has begun to serve, it serves until nothing is left.
    """
    leaving, left = asyncio.Event(), asyncio.Event()

    async def attend() -> None:
        while True:
            last_look = leaving.is_set()
            if not await _stand_in(parts, delivery):
                if last_look:
                    return left.set()
                await asyncio.sleep(_POLL_SECONDS)

    async with alongside(attend()):
        yield
        leaving.set()
        await left.wait()


async def finished(parts: Services, origin: Origin) -> None:
    """Wait until all that came of one message has run, its background tasks too."""
    await _until(lambda: is_over(parts, origin.conversation, origin.key))


async def clear_the_way(parts: Services, delivery: DeliveryId) -> None:
    """For `run` and `chat`, until cancelled: serve what was queued for a `serve` that is absent.

    It gets parts of its own, because it must be confined, and counted, as `serve` would do it.
    """
    config, conversation = parts.config, str(delivery)
    if await parts.store.get([PAUSED + conversation]):
        print(
            f"{conversation} is interrupted, so this waits for `session resume`.", file=sys.stderr
        )
    while True:
        if await _unserved_pool(parts, conversation) == SHARED:
            async with assemble(config, sandbox=config.tables.shell.sandbox) as own:
                await _serve(own, delivery, SHARED)
        await asyncio.sleep(_IDLE_SECONDS)


async def _stand_in(parts: Services, delivery: DeliveryId) -> bool:
    """Serve the pool that holds the oldest work, unless someone else does. Returns if it did."""
    pool = await _unserved_pool(parts, str(delivery))
    if pool is None:
        return False
    with ExitStack() as stack:
        # Any other pool holds what a `run` or a `chat` has left, or is still working on.
        if pool != SHARED and not stack.enter_context(alone_in(parts.config, str(delivery))):
            return False
        await _serve(parts, delivery, pool)
    return True


async def _serve(parts: Services, delivery: DeliveryId, pool: str) -> None:
    conversation, config = str(delivery), parts.config

    async def is_done() -> bool:
        return await _next_pool(parts, conversation) != pool

    async def is_posted() -> bool:
        return all(each.item.queue != "outbox" for each in await parts.store.queued(conversation))

    await _add_platforms(parts, delivery)
    parts = replace(parts, mcp=McpServers(config.tables.mcp, config.folder))  # they start only once
    async with Service(parts, pool, only=conversation).standing_in():
        await _until(is_done)
        try:
            await asyncio.wait_for(_until(is_posted), _POSTING_SECONDS)
        except TimeoutError:
            print("A reply is not posted yet. The next `serve` will post it.", file=sys.stderr)


async def _unserved_pool(parts: Services, conversation: str) -> str | None:
    pool = await _next_pool(parts, conversation)
    return None if pool == SHARED and await is_served(parts.store) else pool


async def _next_pool(parts: Services, conversation: str) -> str | None:
    paused = await parts.store.get([PAUSED + conversation])
    held_up = set()
    for queued, work in await unfinished(parts, conversation):
        item = queued.item
        if paused and item.queue == "turn" and can_pause(work):
            held_up.add(item.lane)
        if queued.held or item.queue != "turn" or item.lane not in held_up:
            return item.pool
    return None


async def _add_platforms(parts: Services, delivery: DeliveryId) -> None:
    """Only those that this conversation can post to, since each SDK is slow to import."""
    config = parts.config
    if delivery.adapter in config.adapters and not parts.platforms:
        needed = (delivery.adapter, (config.tables.approvals.to or "").partition(":")[0])
        adapters = {name: each for name, each in config.adapters.items() if name in needed}
        platforms = await asyncio.to_thread(platforms_of, replace(config, adapters=adapters))
        parts.platforms.update({each.name: each for each in platforms})


async def _until(condition: Callable[[], Awaitable[bool]]) -> None:
    while not await condition():  # noqa: ASYNC110 (another process may be doing the work)
        await asyncio.sleep(_POLL_SECONDS)
