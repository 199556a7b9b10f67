"""Lists the API's addresses, checks tokens, answers failures, and serves what is only read."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.chat.inbound.admission import QueueFull, TooFast
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.errors import Refused
from trunkline.bot.features.api.exchange import (
    MAX_INDEX,
    HttpFailure,
    VisibleSessions,
    accept,
    answer,
    number,
)
from trunkline.bot.features.api.messages import Messages
from trunkline.bot.operations.bindings import BindingReport
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.logs import LogReader
from trunkline.bot.operations.sessions import NoSuchSession, Row, SessionReader
from trunkline.bot.operations.usage import UsageReport, read_since
from trunkline.bot.operations.web_access import DirectChats, bearer, right_of
from trunkline.bot.services.services import Services

T = TypeVar("T")

MAX_PAGE = 1000

_SESSION = "/sessions/{id:[^/]+(?:/[0-9]+)*}"
_STATUSES = {NoSuchSession: 404, Refused: 403, QueueFull: 429, TooFast: 429}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "5"},
}


class Api:
    def __init__(self, services: Services) -> None:
        self._http = services.config.tables.http
        self._redact = services.redact
        self._outages = OutageLog()
        self._reports = _Reports(services)
        self._messages = Messages(services)

    def application(self) -> web.Application:
        reports, messages = self._reports, self._messages
        reads: dict[str, Handler] = {
            "/sessions": reports.sessions,
            _SESSION: reports.session,
            _SESSION + "/log": reports.log,
            _SESSION + "/events": messages.stream_session,
            _SESSION + "/messages/{key}": messages.fetch,
            _SESSION + "/messages/{key}/events": messages.stream_message,
            "/bindings": reports.bindings,
            "/bindings/{at}": reports.bindings_at,
            "/usage": reports.usage,
        }
        app = web.Application(middlewares=[self._guard])
        app.add_routes([web.get(path, read, allow_head=False) for path, read in reads.items()])
        app.add_routes([web.post(_SESSION + "/messages", messages.send)])
        app.on_shutdown.append(messages.open_requests.close)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._authorize(request)
            return await handler(request)
        except HttpFailure as failure:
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

    def _authorize(self, request: web.Request) -> None:
        right = right_of(self._http, bearer(request))
        if not right:
            raise HttpFailure(
                401, "Send http.token or http.write_token as Authorization: Bearer TOKEN."
            )
        if request.method != "GET" and right != "write":
            raise HttpFailure(403, "That token can only read. Sending needs http.write_token.")


class _Reports:
    """Answers with sessions, their logs, bindings and usage."""

    def __init__(self, services: Services) -> None:
        self._zone = services.config.tables.bot.zone
        self._direct_chats = DirectChats(services.config)
        self._visible = VisibleSessions(services)
        self._sessions = SessionReader(services)
        self._logs = LogReader(services)
        self._bindings = BindingReport(services)
        self._usage = UsageReport(services)

    async def sessions(self, request: web.Request) -> web.Response:
        accept(request, "filter", "after", "limit")
        filters = [read_filter(each, self._zone) for each in request.query.getall("filter", ())]
        shown = self._direct_chats.without_title

        def passes(row: Row) -> bool:
            return all(test(shown(row)) for test in filters)  # or a filter could spell a title out

        pages = self._sessions.pages([passes], after=request.query.get("after", ""))
        rows, more = await _page(request, pages)
        views = [shown(row).as_json() for row in rows]
        return answer({"sessions": views, "next": rows[-1].id if more else None})

    async def session(self, request: web.Request) -> web.Response:
        accept(request)
        found = await self._visible.named_in(request, must_exist=True)
        return answer((await self._sessions.details(found)).as_json())

    async def log(self, request: web.Request) -> web.Response:
        accept(request, "query", "after", "limit")
        query = Query(request.query["query"]) if "query" in request.query else None
        after = number("after", request.query.get("after", "0"), 0, MAX_INDEX)
        found = await self._visible.named_in(request, must_exist=True)
        lines, more = await _page(request, self._logs.pages(found, start=after + 1, query=query))
        entries = [line.as_json() for line in lines]
        return answer({"entries": entries, "next": lines[-1].index if more else None})

    async def bindings(self, request: web.Request) -> web.Response:
        accept(request)
        return answer({"bindings": await self._bindings.rows()})

    async def bindings_at(self, request: web.Request) -> web.Response:
        accept(request)
        now = await self._bindings.in_force(request.match_info["at"])
        return answer(self._bindings.explained(now))

    async def usage(self, request: web.Request) -> web.Response:
        accept(request, "by", "since")
        by = request.query.get("by", "day").strip().lower()
        since = read_since(request.query.get("since"), self._zone, "since")
        rows, total = await self._usage.sums(by, since)
        sums = [{by: name, **asdict(each)} for name, each in rows]
        return answer({"usage": sums, "total": asdict(total)})


async def _page(request: web.Request, pages: AsyncGenerator[list[T]]) -> tuple[list[T], bool]:
    """Take the first `limit`, and say whether more follow."""
    limit = number("limit", request.query.get("limit", "100"), 1, MAX_PAGE)
    found: list[T] = []
    async with aclosing(pages):
        async for page in pages:
            found += page
            if len(found) > limit:
                return found[:limit], True
    return found, False


def _failure(status: int, reason: str) -> web.Response:
    response = answer({"error": reason}, status)
    response.headers.extend(_HEADERS.get(status, {}))
    return response
