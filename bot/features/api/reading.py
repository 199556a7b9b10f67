"""Sessions, their logs, bindings and usage."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict, replace
from typing import TypeVar

from aiohttp import web

from trunkline.bot.features.api.exchange import accept, answer, number, session_in
from trunkline.bot.operations.bindings import all_bindings, explained, in_force
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.listing import Row, get_session, list_sessions
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.oplog import read_oplog
from trunkline.bot.operations.since import read_since
from trunkline.bot.operations.usage import sum_usage
from trunkline.bot.operations.views import details_view, record_view
from trunkline.bot.operations.web_access import is_hidden
from trunkline.bot.services.services import Services

T = TypeVar("T")

MAX_PAGE = 1000
MAX_INDEX = 10**9


async def sessions(parts: Services, request: web.Request) -> web.Response:
    accept(request, "filter", "after", "limit")
    zone = parts.config.tables.bot.zone
    filters = [read_filter(each, zone) for each in request.query.getall("filter", ())]

    def shown(row: Row) -> Row:
        return replace(row, title="") if is_hidden(parts.config, row.id) else row

    def passes(row: Row) -> bool:
        return all(test(shown(row)) for test in filters)  # or a filter could spell a title out

    pages = list_sessions(parts, [passes], after=request.query.get("after", ""))
    rows, more = await _page(request, pages)
    views = [record_view(shown(row)) for row in rows]
    return answer({"sessions": views, "next": rows[-1].id if more else None})


async def session(parts: Services, request: web.Request) -> web.Response:
    accept(request)
    found = await session_in(parts, request, must_exist=True)
    return answer(details_view(await get_session(parts, found)))


async def log(parts: Services, request: web.Request) -> web.Response:
    accept(request, "query", "after", "limit")
    query = Query(request.query["query"]) if "query" in request.query else None
    after = number("after", request.query.get("after", "0"), 0, MAX_INDEX)
    found = await session_in(parts, request, must_exist=True)
    lines, more = await _page(request, read_oplog(parts, found, start=after + 1, query=query))
    entries = [line.as_json() for line in lines]
    return answer({"entries": entries, "next": lines[-1].index if more else None})


async def bindings(parts: Services, request: web.Request) -> web.Response:
    accept(request)
    return answer({"bindings": await all_bindings(parts)})


async def bindings_at(parts: Services, request: web.Request) -> web.Response:
    accept(request)
    return answer(explained(parts, await in_force(parts, request.match_info["at"])))


async def usage(parts: Services, request: web.Request) -> web.Response:
    accept(request, "by", "since")
    by = request.query.get("by", "day").strip().lower()
    since = read_since(request.query.get("since"), parts.config.tables.bot.zone, "since")
    rows, total = await sum_usage(parts, by, since)
    sums = [{by: name, **asdict(each)} for name, each in rows]
    return answer({"usage": sums, "total": asdict(total)})


async def _page(request: web.Request, pages: AsyncGenerator[list[T]]) -> tuple[list[T], bool]:
    """The first `limit`, and whether more follow."""
    limit = number("limit", request.query.get("limit", "100"), 1, MAX_PAGE)
    found: list[T] = []
    async with aclosing(pages):
        async for page in pages:
            found += page
            if len(found) > limit:
                return found[:limit], True
    return found, False
