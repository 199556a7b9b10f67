"""Lists the API's addresses, checks tokens, and serves what is only read."""

from dataclasses import asdict, fields

from aiohttp import web
from aiohttp.typedefs import Handler

from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.chat.inbound.admission import QueueFull, TooFast
from trunkline.bot.config.timing import read_since, read_until
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.features.api.messages import Messages, VisibleSessions
from trunkline.bot.features.api.wire import (
    MAX_INDEX,
    HttpFailure,
    accept,
    answer,
    failure,
    limit_of,
    number,
    page,
)
from trunkline.bot.operations.audit import AuditFilter, AuditSearch
from trunkline.bot.operations.bindings import BindingReport
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.logs import LogReader
from trunkline.bot.operations.session_search import Search, SessionSearch
from trunkline.bot.operations.sessions import NoSuchSession, SessionReader
from trunkline.bot.operations.tokens import Tokens, TooManyGuesses
from trunkline.bot.operations.usage import UsageReport
from trunkline.bot.operations.web_access import DirectChats, bearer
from trunkline.bot.services.services import Services

_SESSION = "/sessions/{id:[^/]+(?:/[0-9]+)*}"
_STATUSES = {NoSuchSession: 404, Refused: 403, QueueFull: 429, TooFast: 429}


class Api:
    """Lists the addresses, checks tokens, and answers with sessions, logs, bindings and usage."""

    def __init__(self, services: Services, tokens: Tokens) -> None:
        self._tokens = tokens
        self._zone = services.config.tables.bot.zone
        self._redact = services.redact
        self._outages = OutageLog()
        self._direct_chats = DirectChats(services.config, services.store)
        self._sight = self._direct_chats.sight
        self._sessions = SessionReader(services)
        self._visible = VisibleSessions(self._sessions, self._direct_chats)
        self._search = SessionSearch(services)
        self._audit = AuditSearch(services)
        self._logs = LogReader(services)
        self._bindings = BindingReport(services)
        self._usage = UsageReport(services)
        self._messages = Messages(services, self._visible)

    def application(self) -> web.Application:
        messages = self._messages
        reads: dict[str, Handler] = {
            "/sessions": self.sessions,
            _SESSION: self.session,
            _SESSION + "/log": self.log,
            _SESSION + "/events": messages.stream_session,
            _SESSION + "/messages/{key}": messages.fetch,
            _SESSION + "/messages/{key}/events": messages.stream_message,
            "/audit": self.audit,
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
        try:
            right = await self._tokens.right_of(request, bearer(request))
        except TooManyGuesses as error:
            return failure(429, str(error))
        if not right:
            fix = "Send http.token or http.write_token as Authorization: Bearer TOKEN."
            return failure(401, fix)
        if request.method != "GET" and right != "write":
            return failure(403, "That token can only read. Sending needs http.write_token.")
        try:
            return await handler(request)
        except HttpFailure as error:
            return failure(error.status, str(error))
        except Unavailable as error:
            self._outages(error)
            return failure(503, "The store is not answering. Try again, with the same key.")
        except TrunklineError as error:
            return failure(_STATUSES.get(type(error), 400), self._redact(str(error)))
        except web.HTTPClientError as error:
            response = failure(error.status, f"{error.reason}.")
            response.headers.extend((k, v) for k, v in error.headers.items() if k == "Allow")
            return response

    async def sessions(self, request: web.Request) -> web.Response:
        accept(request, "filter", "search", "channel", "person", "order", "after", "limit")
        query = request.query
        if (order := query.get("order", "id").strip().lower()) not in ("id", "newest"):
            raise BadCommand("order should be id or newest.")
        search = Search(
            words=query.get("search", ""),
            channel=query.get("channel", ""),
            person=query.get("person", ""),
            filters=[read_filter(each, self._zone) for each in query.getall("filter", ())],
            newest_first=order == "newest",
        )
        after = query.get("after", "")
        found, more = await self._search.page(search, self._sight, after, limit_of(request))
        views, caveats = [each.as_json() for each in found], self._search.caveats(search)
        said = {"caveats": caveats} if caveats else {}
        return answer({"sessions": views, "next": more or None, **said})

    async def session(self, request: web.Request) -> web.Response:
        accept(request)
        found = await self._visible.named_in(request, must_exist=True)
        return answer((await self._sessions.details(found)).as_json())

    async def log(self, request: web.Request) -> web.Response:
        accept(request, "query", "after", "limit")
        query = Query(request.query["query"]) if "query" in request.query else None
        after = number("after", request.query.get("after", "0"), 0, MAX_INDEX)
        found = await self._visible.named_in(request, must_exist=True)
        lines, more = await page(request, self._logs.pages(found, start=after + 1, query=query))
        entries = [line.as_json() for line in lines]
        return answer({"entries": entries, "next": lines[-1].index if more else None})

    async def audit(self, request: web.Request) -> web.Response:
        names = [each.name for each in fields(AuditFilter)]
        accept(request, *names, "after", "limit")
        wanted = AuditFilter(**{name: request.query.get(name, "") for name in names})
        after = number("after", request.query.get("after", "0"), 0, MAX_INDEX)
        rows, more = await self._audit.page(wanted, self._sight, after, limit_of(request))
        return answer({"audit": [each.as_json() for each in rows], "next": more or None})

    async def bindings(self, request: web.Request) -> web.Response:
        accept(request, "channel")
        return answer({"bindings": await self._bindings.rows(request.query.get("channel", ""))})

    async def bindings_at(self, request: web.Request) -> web.Response:
        accept(request)
        now = await self._bindings.in_force(request.match_info["at"])
        return answer(await self._bindings.explained(now))

    async def usage(self, request: web.Request) -> web.Response:
        accept(request, "by", "since", "until")
        by = request.query.get("by", "day").strip().lower()
        since = read_since(request.query.get("since"), self._zone, "since")
        until = read_until(request.query.get("until"), self._zone, "until")
        rows, total = await self._usage.rows(by, since, until)
        return answer({"usage": [row.as_json(by) for row in rows], "total": asdict(total)})
