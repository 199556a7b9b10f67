"""Reads the parts of a request and writes an answer, for every route of the API."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal

from aiohttp import web

from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.services import Services

MAX_INDEX = 10**9
MAX_OPEN = 100
UNCACHED = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class HttpFailure(Exception):
    """The request is to be answered with this status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def answer(value: object, status: int = 200) -> web.Response:
    return web.json_response(text=to_json(value), status=status, headers=UNCACHED)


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


class VisibleSessions:
    """Refuses direct chats, so that no token reads here what the dashboard hides from it."""

    def __init__(self, services: Services) -> None:
        self._sessions = SessionReader(services)
        self._direct_chats = DirectChats(services.config)

    async def named_in(self, request: web.Request, *, must_exist: bool) -> SessionId:
        session = await self._sessions.find(request.match_info["id"], must_exist=must_exist)
        if self._direct_chats.hides(str(session)):
            raise Refused(f"{session} is a direct chat. Those need dashboard.show_direct_chats.")
        return session

    async def check_writable(self, to: DeliveryId) -> None:
        """Refuse a channel in which a direct chat has been held.

        On some platforms its ID looks like any other, and a turn there reads its person's notes.
        """
        ones_own = f"{to.channel_id}:u:"
        may_be_direct = to.adapter and self._direct_chats.hides(f"{ones_own}anyone")
        if may_be_direct and await self._sessions.ids(ones_own, limit=1):
            raise Refused(f"{to} may be a direct chat. Those need dashboard.show_direct_chats.")


class OpenRequests:
    """Limits the requests that wait or stream, since each keeps reading the store."""

    def __init__(self) -> None:
        self._open = 0
        self._closing = False

    @contextmanager
    def keep_open(self, request: web.Request) -> Iterator[Callable[[], bool]]:
        """Yield a test of whether to stop: the client has left, or the server is closing."""
        if self._open >= MAX_OPEN:
            raise HttpFailure(503, f"{MAX_OPEN} requests are already waiting or streaming.")
        self._open += 1
        try:
            yield lambda: self._closing or not request.transport or request.transport.is_closing()
        finally:
            self._open -= 1

    async def close(self, _: web.Application) -> None:
        self._closing = True
