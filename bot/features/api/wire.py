"""Reads the parameters of the API's requests, and writes its answers."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from decimal import Decimal
from typing import TypeVar

from aiohttp import web

from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand

T = TypeVar("T")

MAX_PAGE = 1000
MAX_INDEX = 10**9

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "5"},
}
UNCACHED = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class HttpFailure(Exception):
    """The request is to be answered with this status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def answer(value: object, status: int = 200) -> web.Response:
    headers = UNCACHED | _HEADERS.get(status, {})
    return web.json_response(text=to_json(value), status=status, headers=headers)


def to_json(value: object) -> str:
    """Write it on one line, with money as numbers."""
    return json.dumps(value, default=Decimal.__float__)


def accept(request: web.Request, *names: str) -> None:
    """Refuse any other parameter, since a misspelt filter would quietly select everything."""
    for name in request.query.keys() - names:
        raise BadCommand(f"There is no parameter {name[:100]!r}. {nearest(name, names)}")


def number(name: str, typed: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", typed.strip()) or not least <= int(typed) <= most:
        raise BadCommand(f"{name} should be a whole number from {least} to {most:,}.")
    return int(typed)


def limit_of(request: web.Request) -> int:
    return number("limit", request.query.get("limit", "100"), 1, MAX_PAGE)


async def page(request: web.Request, pages: AsyncGenerator[list[T]]) -> tuple[list[T], bool]:
    """Take the first `limit`, and say whether more follow."""
    limit = limit_of(request)
    found: list[T] = []
    async with aclosing(pages):
        async for each in pages:
            found += each
            if len(found) > limit:
                return found[:limit], True
    return found, False


def failure(status: int, reason: str) -> web.Response:
    return answer({"error": reason}, status)
