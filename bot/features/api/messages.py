"""Takes messages for the API, and gives what came of them: at once, or as a stream of events."""

import asyncio
import codecs
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext

from aiohttp import web
from pydantic_core import from_json

from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log.entries import Prompted
from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.settings import Settings, read_settings
from trunkline.bindings.values import value_class
from trunkline.bot.config.tables import API_PERSON
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.features.api.wire import (
    MAX_INDEX,
    UNCACHED,
    HttpFailure,
    accept,
    answer,
    number,
    to_json,
)
from trunkline.bot.operations.live import LiveFeed, event_json, of_message
from trunkline.bot.operations.logs import LogReader, entries_backwards
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.submitting import (
    Submitter,
    collect_key,
    collecting,
    result_json,
    unfinished,
)
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.services import Services

MAX_OPEN = 100
MAX_WAIT = 600

_STREAMED = {**UNCACHED, "Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
_NO_SUCH_KEY = "Nothing has been sent to {} with that key."
_KEEP_ALIVE_SECONDS = 15
_AT_ONCE = nullcontext(lambda: True)
"""Stands in for `_keep_open` when a request does not wait."""


@value_class
class VisibleSessions:
    """Refuses direct chats, so that no token reads here what the dashboard hides from it."""

    sessions: SessionReader
    direct_chats: DirectChats

    async def named_in(self, request: web.Request, *, must_exist: bool) -> SessionId:
        session = await self.sessions.find(request.match_info["id"], must_exist=must_exist)
        if await self.direct_chats.sight(str(session)) != "words":
            raise Refused(f"{session} is a direct chat. Those need dashboard.show_direct_chats.")
        return session

    async def check_writable(self, to: DeliveryId) -> None:
        """Refuse a channel in which a direct chat has been held.

        On some platforms its ID looks like any other, and a turn there reads its person's notes.
        """
        ones_own = f"{to.channel_id}:u:"
        may_be_direct = to.adapter and self.direct_chats.hides(
            DeliveryId.parse(f"{ones_own}anyone")
        )
        if may_be_direct and await self.sessions.ids(ones_own, limit=1):
            raise Refused(f"{to} may be a direct chat. Those need dashboard.show_direct_chats.")


class _Body(Settings):
    text: str
    post: bool = False
    """Whether the answer goes to the conversation's platform too."""


class Messages:
    """Sends a message as the person `api`, and gives what came of it: at once, or as a stream."""

    def __init__(self, services: Services, sessions: VisibleSessions) -> None:
        self._open = 0
        self._closing = False
        self._store = services.store
        self._redact = services.redact
        self._sessions = sessions
        self._logs = LogReader(services)
        self._submitter = Submitter(services)

    async def send(self, request: web.Request) -> web.Response:
        seconds, body = _seconds_to_wait(request), await _body(request)
        session = await self._sessions.named_in(request, must_exist=False)
        await self._sessions.check_writable(session.delivery)
        caller = Origin(conversation="", person=API_PERSON, key="")
        origin = collecting(caller, session, request.headers.get("Idempotency-Key"))
        # The place to wait is taken first, so that a request that is turned away has sent nothing.
        with self._keep_open(request) if seconds else _AT_ONCE as must_stop:
            if not await self._submitter.look_up(origin.conversation, collect_key(origin)):
                origin = self._submitter.posting(origin, "post") if body.post else origin
                payload = await self._submitter.read(session, body.text)
                await self._submitter.submit(origin, session, payload, rate_limited=True)
            return await self._outcome(session, collect_key(origin), seconds, must_stop)

    async def fetch(self, request: web.Request) -> web.Response:
        seconds = _seconds_to_wait(request)
        session = await self._sessions.named_in(request, must_exist=False)
        with self._keep_open(request) if seconds else _AT_ONCE as must_stop:
            return await self._outcome(session, request.match_info["key"], seconds, must_stop)

    async def stream_session(self, request: web.Request) -> web.StreamResponse:
        seen = _last_seen(request)
        session = str(await self._sessions.named_in(request, must_exist=False))
        with self._keep_open(request) as must_stop:
            feed = await self._logs.follow(session, seen)
            stream = _EventStream(session, feed, self._redact)
            async with stream.open(request):
                await stream.write(f"id: {feed.index}")  # to resume from, even with no event
                async for name, event in feed.events(must_stop):
                    await stream.send(name, event)
        return stream.response

    async def stream_message(self, request: web.Request) -> web.StreamResponse:
        seen, key = _last_seen(request) or 0, request.match_info["key"]
        named = await self._sessions.named_in(request, must_exist=False)
        conversation = named.conversation
        if not (sent := await self._submitter.look_up(conversation, key)):
            raise HttpFailure(404, _NO_SUCH_KEY.format(conversation))
        session = sent.session or str(named)
        with self._keep_open(request) as must_stop:
            start = await self._index_before(conversation, session, sent.key)
            feed = await self._logs.follow(session, start)
            stream = _EventStream(session, feed, self._redact)
            async with stream.open(request), asyncio.TaskGroup() as tasks:
                waiting = tasks.create_task(self._submitter.wait(conversation, key, must_stop))
                async for name, event in of_message(sent.key, session, feed.events(waiting.done)):
                    await stream.send(name, event, seen)
                stored, over = waiting.result()
                if stored and over:
                    result = result_json(session, key, stored.result, self._redact)
                    data = {"kind": "result", **result}
                    await stream.write("event: result", f"data: {to_json(data)}")
        return stream.response

    async def close(self, _: web.Application) -> None:
        self._closing = True

    @contextmanager
    def _keep_open(self, request: web.Request) -> Iterator[Callable[[], bool]]:
        """Limit the requests that wait or stream, since each keeps reading the store.

        It yields a test of whether to stop: the client has left, or the server is closing.
        """
        if self._open >= MAX_OPEN:
            raise HttpFailure(503, f"{MAX_OPEN} requests are already waiting or streaming.")
        self._open += 1
        try:
            yield lambda: self._closing or not request.transport or request.transport.is_closing()
        finally:
            self._open -= 1

    async def _outcome(
        self, session: SessionId, key: str, seconds: int, must_stop: Callable[[], bool]
    ) -> web.Response:
        deadline = time.monotonic() + seconds
        stored, over = await self._submitter.wait(
            session.conversation, key, lambda: time.monotonic() >= deadline or must_stop()
        )
        if not stored:
            raise HttpFailure(404, _NO_SUCH_KEY.format(session.delivery))
        result = stored.result if over else None
        outcome = result_json(stored.session or str(session), key, result, self._redact)
        return answer(outcome, 200 if result else 202)

    async def _index_before(self, conversation: str, session: str, key: str) -> int:
        """Find the index after which the message with this key is, or will be."""
        length = await self._store.length(session)
        waiting = await unfinished(self._store, conversation)
        if any(queued.item.key == key and not queued.begun for queued, _ in waiting):
            return length
        async with aclosing(entries_backwards(self._store, session, length)) as entries:
            async for index, entry in entries:
                if isinstance(entry, Prompted) and entry.key == key:
                    return index - 1
        return length


class _EventStream:
    """Writes a session's events as server-sent events."""

    def __init__(self, session: str, feed: LiveFeed, redact: Redact) -> None:
        self.response = web.StreamResponse(headers=_STREAMED)
        self._session = session
        self._feed = feed
        self._redact = redact

    @asynccontextmanager
    async def open(self, request: web.Request) -> AsyncIterator[None]:
        """Start the response. If the store fails it just ends, and the next try is told why."""
        try:
            await self.response.prepare(request)
            async with alongside(self._keep_alive()):
                yield
        except (ConnectionError, Unavailable):
            return

    async def send(self, name: str, event: Event, seen: int = 0) -> None:
        """Send it unless it was `seen`. Only the session's own entries have an ID: their index."""
        index, data = self._feed.index, event_json(name, event, self._redact)
        lines = [f"event: {event.kind}", f"data: {to_json(data)}"]
        if name != self._session or isinstance(event, TextDelta | Retrying):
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


def _seconds_to_wait(request: web.Request) -> int:
    accept(request, "wait")
    return number("wait", request.query.get("wait", "0"), 0, MAX_WAIT)


async def _body(request: web.Request) -> _Body:
    try:
        written = from_json((await request.read()).removeprefix(codecs.BOM_UTF8))
    except (ValueError, web.RequestPayloadError, ConnectionError) as error:
        raise BadCommand(f'The body should be JSON, such as {{"text": "Hi"}}: {error}') from None
    return read_settings(_Body, written, "The body")
