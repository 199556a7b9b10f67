"""A session's events, or one message's, as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log.entries import Prompted
from trunkline.bindings.errors import Unavailable
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.features.api.exchange import (
    UNCACHED,
    Declined,
    accept,
    number,
    session_in,
    to_json,
)
from trunkline.bot.features.api.messages import kept_under, settle
from trunkline.bot.features.api.reading import MAX_INDEX
from trunkline.bot.features.api.watches import Watches
from trunkline.bot.operations import invoking
from trunkline.bot.operations.following import Follower, of_message
from trunkline.bot.operations.oplog import entries_backwards
from trunkline.bot.operations.views import event_view, result_view
from trunkline.bot.services.services import Services

_KEEP_ALIVE_SECONDS = 15
_HEADERS = {**UNCACHED, "Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


async def of_session(parts: Services, watches: Watches, request: web.Request) -> web.StreamResponse:
    seen = _last_seen(request)
    session = str(await session_in(parts, request, must_exist=False))
    with watches.watch(request) as must_stop:
        stream = _Stream(parts, session, Follower(parts, session))
        await stream.follower.start(seen)
        async with stream.open(request):
            await stream.write(f"id: {stream.follower.index}")  # to resume from, even with no event
            async for name, event in stream.follower.events(must_stop):
                await stream.tell(name, event)
    return stream.response


async def of_one_message(
    parts: Services, watches: Watches, request: web.Request
) -> web.StreamResponse:
    seen, key = _last_seen(request) or 0, request.match_info["key"]
    named = await session_in(parts, request, must_exist=False)
    kept = await kept_under(parts, named, key)
    session = kept.session or str(named)
    with watches.watch(request) as must_stop:
        stream = _Stream(parts, session, Follower(parts, session))
        await stream.follower.start(await _before(parts, session, kept.key))
        async with stream.open(request), asyncio.TaskGroup() as tasks:
            settling = tasks.create_task(settle(parts, named, key, must_stop))
            events = stream.follower.events(settling.done)
            async for name, event in of_message(kept.key, session, events):
                await stream.tell(name, event, seen)
            last, over = settling.result()
            if over:
                view = result_view(session, key, last.result, parts.kit.redact)
                await stream.write("event: result", f"data: {to_json({'kind': 'result', **view})}")
    return stream.response


@dataclass(frozen=True, slots=True)
class _Stream:
    parts: Services
    session: str
    follower: Follower
    response: web.StreamResponse = field(
        default_factory=lambda: web.StreamResponse(headers=_HEADERS)
    )

    @asynccontextmanager
    async def open(self, request: web.Request) -> AsyncIterator[None]:
        """It just ends if the store fails or the session is deleted. The next try is told why."""
        try:
            await self.response.prepare(request)
            async with alongside(self._keep_alive()):
                yield
        except (ConnectionError, Unavailable, Declined):
            return

    async def tell(self, name: str, event: Event, seen: int = 0) -> None:
        """The session's own entries have their index as an ID. All else lies between two."""
        index, data = self.follower.index, event_view(name, event, self.parts.kit.redact)
        lines = [f"event: {event.kind}", f"data: {to_json(data)}"]
        if name != self.session or isinstance(event, TextDelta | Retrying):
            if index >= seen:
                await self.write(*lines)
        elif index > seen:
            await self.write(f"id: {index}", *lines)

    async def write(self, *lines: str) -> None:
        await self.response.write("\n".join([*lines, "\n"]).encode())

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await self.write(":")


def _last_seen(request: web.Request) -> int | None:
    accept(request, "after")
    if resumed := request.headers.get("Last-Event-ID"):
        return number("Last-Event-ID", resumed, 0, MAX_INDEX)
    after = request.query.get("after")
    return None if after is None else number("after", after, 0, MAX_INDEX)


async def _before(parts: Services, session: str, key: str) -> int:
    """The index after which the message with this key is, or will be."""
    length = await parts.store.length(session)
    waiting = await invoking.unfinished(parts, session.partition("@")[0])
    if any(queued.item.key == key and not queued.begun for queued, _ in waiting):
        return length
    async with aclosing(entries_backwards(parts.store, session, length)) as entries:
        async for index, entry in entries:
            if isinstance(entry, Prompted) and entry.key == key:
                return index - 1
    return length
