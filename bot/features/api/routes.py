"""Serves the API's addresses: what is only read, and messages with their streams of events."""

import asyncio
import codecs
import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import from_json

from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log.entries import Prompted
from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.errors import TrunklineError, Unavailable, nearest
from trunkline.bindings.settings import Settings, read_settings
from trunkline.bot.chat.inbound.admission import QueueFull, TooFast
from trunkline.bot.config.tables import API_PERSON
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.operations.bindings import BindingReport
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.live import LiveFeed, event_json, of_message
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.logs import LogReader, entries_backwards
from trunkline.bot.operations.sessions import NoSuchSession, Row, SessionReader
from trunkline.bot.operations.submitting import (
    Submitter,
    collect_key,
    collecting,
    result_json,
    unfinished,
)
from trunkline.bot.operations.usage import UsageReport, read_since, read_until
from trunkline.bot.operations.web_access import DirectChats, bearer, right_of
from trunkline.bot.services.services import Services

T = TypeVar("T")

MAX_PAGE = 1000
MAX_INDEX = 10**9
MAX_OPEN = 100
MAX_WAIT = 600

_SESSION = "/sessions/{id:[^/]+(?:/[0-9]+)*}"
_STATUSES = {NoSuchSession: 404, Refused: 403, QueueFull: 429, TooFast: 429}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "5"},
}
_UNCACHED = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_STREAMED = {**_UNCACHED, "Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
_NO_SUCH_KEY = "Nothing has been sent to {} with that key."
_KEEP_ALIVE_SECONDS = 15
_AT_ONCE = nullcontext(lambda: True)
"""Stands in for `_keep_open` when a request does not wait."""


class _HttpFailure(Exception):
    """The request is to be answered with this status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Api:
    """Lists the addresses, checks tokens, and answers with sessions, logs, bindings and usage."""

    def __init__(self, services: Services) -> None:
        self._http = services.config.tables.http
        self._zone = services.config.tables.bot.zone
        self._redact = services.redact
        self._outages = OutageLog()
        self._direct_chats = DirectChats(services.config)
        self._sessions = SessionReader(services)
        self._visible = _VisibleSessions(self._sessions, self._direct_chats)
        self._logs = LogReader(services)
        self._bindings = BindingReport(services)
        self._usage = UsageReport(services)
        self._messages = _Messages(services, self._visible)

    def application(self) -> web.Application:
        messages = self._messages
        reads: dict[str, Handler] = {
            "/sessions": self.sessions,
            _SESSION: self.session,
            _SESSION + "/log": self.log,
            _SESSION + "/events": messages.stream_session,
            _SESSION + "/messages/{key}": messages.fetch,
            _SESSION + "/messages/{key}/events": messages.stream_message,
            "/bindings": self.bindings,
            "/bindings/{at}": self.bindings_at,
            "/usage": self.usage,
        }
        app = web.Application(middlewares=[self._guard])
        app.add_routes([web.get(path, read, allow_head=False) for path, read in reads.items()])
        app.add_routes([web.post(_SESSION + "/messages", messages.send)])
        app.on_shutdown.append(messages.close)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        right = right_of(self._http, bearer(request))
        if not right:
            fix = "Send http.token or http.write_token as Authorization: Bearer TOKEN."
            return _failure(401, fix)
        if request.method != "GET" and right != "write":
            return _failure(403, "That token can only read. Sending needs http.write_token.")
        try:
            return await handler(request)
        except _HttpFailure as failure:
            return _failure(failure.status, str(failure))
        except Unavailable as error:
            self._outages(error)
            return _failure(503, "The store is not answering. Try again, with the same key.")
        except TrunklineError as error:
            return _failure(_STATUSES.get(type(error), 400), self._redact(str(error)))
        except web.HTTPClientError as error:
            response = _failure(error.status, f"{error.reason}.")
            response.headers.extend((k, v) for k, v in error.headers.items() if k == "Allow")
            return response

    async def sessions(self, request: web.Request) -> web.Response:
        _accept(request, "filter", "after", "limit")
        filters = [read_filter(each, self._zone) for each in request.query.getall("filter", ())]
        shown = self._direct_chats.without_title

        def passes(row: Row) -> bool:
            return all(test(shown(row)) for test in filters)  # or a filter could spell a title out

        pages = self._sessions.pages([passes], after=request.query.get("after", ""))
        rows, more = await _page(request, pages)
        views = [shown(row).as_json() for row in rows]
        return _answer({"sessions": views, "next": rows[-1].id if more else None})

    async def session(self, request: web.Request) -> web.Response:
        _accept(request)
        found = await self._visible.named_in(request, must_exist=True)
        return _answer((await self._sessions.details(found)).as_json())

    async def log(self, request: web.Request) -> web.Response:
        _accept(request, "query", "after", "limit")
        query = Query(request.query["query"]) if "query" in request.query else None
        after = _number("after", request.query.get("after", "0"), 0, MAX_INDEX)
        found = await self._visible.named_in(request, must_exist=True)
        lines, more = await _page(request, self._logs.pages(found, start=after + 1, query=query))
        entries = [line.as_json() for line in lines]
        return _answer({"entries": entries, "next": lines[-1].index if more else None})

    async def bindings(self, request: web.Request) -> web.Response:
        _accept(request)
        return _answer({"bindings": await self._bindings.rows()})

    async def bindings_at(self, request: web.Request) -> web.Response:
        _accept(request)
        now = await self._bindings.in_force(request.match_info["at"])
        return _answer(self._bindings.explained(now))

    async def usage(self, request: web.Request) -> web.Response:
        _accept(request, "by", "since", "until")
        by = request.query.get("by", "day").strip().lower()
        since = read_since(request.query.get("since"), self._zone, "since")
        until = read_until(request.query.get("until"), self._zone, "until")
        rows, total = await self._usage.rows(by, since, until)
        return _answer({"usage": [row.as_json(by) for row in rows], "total": asdict(total)})


@dataclass(frozen=True, slots=True)
class _VisibleSessions:
    """Refuses direct chats, so that no token reads here what the dashboard hides from it."""

    sessions: SessionReader
    direct_chats: DirectChats

    async def named_in(self, request: web.Request, *, must_exist: bool) -> SessionId:
        session = await self.sessions.find(request.match_info["id"], must_exist=must_exist)
        if self.direct_chats.hides(str(session)):
            raise Refused(f"{session} is a direct chat. Those need dashboard.show_direct_chats.")
        return session

    async def check_writable(self, to: DeliveryId) -> None:
        """Refuse a channel in which a direct chat has been held.

        On some platforms its ID looks like any other, and a turn there reads its person's notes.
        """
        ones_own = f"{to.channel_id}:u:"
        may_be_direct = to.adapter and self.direct_chats.hides(f"{ones_own}anyone")
        if may_be_direct and await self.sessions.ids(ones_own, limit=1):
            raise Refused(f"{to} may be a direct chat. Those need dashboard.show_direct_chats.")


class _Body(Settings):
    text: str
    post: bool = False
    """Whether the answer goes to the conversation's platform too."""


class _Messages:
    """Sends a message as the person `api`, and gives what came of it: at once, or as a stream."""

    def __init__(self, services: Services, sessions: _VisibleSessions) -> None:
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
            raise _HttpFailure(404, _NO_SUCH_KEY.format(conversation))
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
                    await stream.write("event: result", f"data: {_to_json(data)}")
        return stream.response

    async def close(self, _: web.Application) -> None:
        self._closing = True

    @contextmanager
    def _keep_open(self, request: web.Request) -> Iterator[Callable[[], bool]]:
        """Limit the requests that wait or stream, since each keeps reading the store.

        It yields a test of whether to stop: the client has left, or the server is closing.
        """
        if self._open >= MAX_OPEN:
            raise _HttpFailure(503, f"{MAX_OPEN} requests are already waiting or streaming.")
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
            raise _HttpFailure(404, _NO_SUCH_KEY.format(session.delivery))
        result = stored.result if over else None
        outcome = result_json(stored.session or str(session), key, result, self._redact)
        return _answer(outcome, 200 if result else 202)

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
        lines = [f"event: {event.kind}", f"data: {_to_json(data)}"]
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


# Reading requests and writing answers


def _last_seen(request: web.Request) -> int | None:
    _accept(request, "after")
    if resumed := request.headers.get("Last-Event-ID"):
        return _number("Last-Event-ID", resumed, 0, MAX_INDEX)
    after = request.query.get("after")
    return None if after is None else _number("after", after, 0, MAX_INDEX)


def _seconds_to_wait(request: web.Request) -> int:
    _accept(request, "wait")
    return _number("wait", request.query.get("wait", "0"), 0, MAX_WAIT)


async def _body(request: web.Request) -> _Body:
    try:
        written = from_json((await request.read()).removeprefix(codecs.BOM_UTF8))
    except (ValueError, web.RequestPayloadError, ConnectionError) as error:
        raise BadCommand(f'The body should be JSON, such as {{"text": "Hi"}}: {error}') from None
    return read_settings(_Body, written, "The body")


def _answer(value: object, status: int = 200) -> web.Response:
    headers = _UNCACHED | _HEADERS.get(status, {})
    return web.json_response(text=_to_json(value), status=status, headers=headers)


def _to_json(value: object) -> str:
    """Write it on one line, with money as numbers."""
    return json.dumps(value, default=Decimal.__float__)


def _accept(request: web.Request, *names: str) -> None:
    """Refuse any other parameter, since a misspelt filter would quietly select everything."""
    for name in request.query.keys() - names:
        raise BadCommand(f"There is no parameter {name[:100]!r}. {nearest(name, names)}")


def _number(name: str, typed: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", typed.strip()) or not least <= int(typed) <= most:
        raise BadCommand(f"{name} should be a whole number from {least} to {most:,}.")
    return int(typed)


async def _page(request: web.Request, pages: AsyncGenerator[list[T]]) -> tuple[list[T], bool]:
    """Take the first `limit`, and say whether more follow."""
    limit = _number("limit", request.query.get("limit", "100"), 1, MAX_PAGE)
    found: list[T] = []
    async with aclosing(pages):
        async for page in pages:
            found += page
            if len(found) > limit:
                return found[:limit], True
    return found, False


def _failure(status: int, reason: str) -> web.Response:
    return _answer({"error": reason}, status)
