"""Queueing an operator's script, stopping it, and collecting what came of it."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from trunkline.agents.mcp.servers import McpServers
from trunkline.bot.chat.inbound.admission import queue_up
from trunkline.bot.engine.heartbeat import is_served
from trunkline.bot.engine.work import WEEK, Origin, Work
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.features.shell import hints
from trunkline.bot.features.shell.ending import NOT_RUN, STOPPED, Ending
from trunkline.bot.features.shell.script import STOPPING, Script
from trunkline.bot.operations.invoking import look_up
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED, keep, result_key
from trunkline.bot.store.writes import Drop, Put, Withdraw

MAX_SCRIPT = 100_000
TOO_LONG = f"The command did not run: it has more than {MAX_SCRIPT:,} characters."

_POLL_SECONDS = 0.02
_HINT_SECONDS = 15
_HINT_KEPT_SECONDS = 60


def collecting(who: Origin, seconds: float = WEEK) -> Origin:
    """A script has one key: in its lane, for its result, and for stopping it."""
    return replace(who, collect=(who.key, seconds))


async def submit(parts: Services, origin: Origin, what: Script) -> None:
    _check(what)
    work = Work(origin, what)
    arrival = replace(queue_up(work), cap=None)  # a full queue must not keep a repair out
    if await parts.store.get([PAUSED + origin.conversation]):
        arrival = work.enqueue("turn", f"{what.session}/shell", origin.key)
    row = audited(origin, "shell", f"{what.tool} {origin.key} in {what.session}")
    await parts.store.commit([*keep(origin, what.session, None), arrival, row])


def _check(what: Script) -> None:
    if len(what.command) > MAX_SCRIPT:
        raise BadCommand(TOO_LONG)
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in what.command + what.directory):
        raise BadCommand("The command did not run: it holds a NUL, or bytes that are not UTF-8.")


async def stop(parts: Services, origin: Origin) -> bool:
    """Returns whether it had not begun, and so never will."""
    stopped = Ending(STOPPED, "Stopped before it ran.").as_result()
    for each in await parts.store.queued(origin.conversation):
        if (item := each.item).key == origin.key:
            with suppress(Conflict):
                withdraw = Withdraw(item.queue, item.lane, item.key, must=True)
                await parts.store.commit([withdraw, *keep(origin, "", stopped)])
                return True
    await parts.store.commit([Put(STOPPING + origin.key, b"", WEEK)])
    return False


async def ending_of(parts: Services, origin: Origin) -> Ending:
    """Wait for it."""
    while kept := await look_up(parts, origin.conversation, origin.key):
        if kept.result:
            return Ending.of(kept.result)
        await asyncio.sleep(_POLL_SECONDS)
    raise BadCommand(
        f"{origin.conversation} has no result under the key {origin.key}. One is kept for a week, "
        "unless it was shown when its command ended."
    )


async def forget(parts: Services, origin: Origin) -> None:
    """Output that has been shown need not fill the store. The log has its start and its end."""
    result = result_key(origin.conversation, origin.key)
    await parts.store.commit([Drop(result), Drop(STOPPING + origin.key)])


async def ask(parts: Services, who: Origin, what: Script) -> Ending:
    """A hint waits for no turn. It comes from `serve` if one is alive, since that has the files."""
    origin = collecting(who, _HINT_KEPT_SECONDS)
    try:
        async with asyncio.timeout(_HINT_SECONDS):
            if not await is_served(parts.store):
                servers = parts.config.tables.mcp if what.hint == "tools" else {}
                async with McpServers(servers, parts.config.folder) as mcp:
                    return await hints.hint(replace(parts, mcp=mcp), origin, what)
            arrival = Work(origin, what).enqueue("control", f"hint/{origin.key}", origin.key)
            await parts.store.commit([*keep(origin, what.session, None), arrival])
            return await ending_of(parts, origin)
    except TimeoutError:
        return Ending(NOT_RUN, "There was no answer in time.")
