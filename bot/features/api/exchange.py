"""Reading a request's parts, and writing an answer."""

import json
import re
from decimal import Decimal

from aiohttp import web

from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.operations.targets import find_session
from trunkline.bot.operations.web_access import is_hidden
from trunkline.bot.services.services import Services

UNCACHED = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Declined(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def answer(value: object, status: int = 200) -> web.Response:
    return web.json_response(text=to_json(value), status=status, headers=UNCACHED)


def to_json(value: object) -> str:
    """On one line, with money as numbers."""
    return json.dumps(value, default=Decimal.__float__)


async def session_in(parts: Services, request: web.Request, *, must_exist: bool) -> SessionId:
    """The token that opens the dashboard must not read here what is hidden there."""
    session = await find_session(parts, request.match_info["id"], must_exist=must_exist)
    if is_hidden(parts.config, str(session)):
        raise Refused(f"{session} is a direct chat. Those need dashboard.show_direct_chats.")
    return session


def accept(request: web.Request, *names: str) -> None:
    """A misspelt filter would otherwise quietly select everything."""
    for name in request.query.keys() - names:
        raise BadCommand(f"There is no parameter {name[:100]!r}. {nearest(name, names)}")


def number(name: str, typed: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", typed.strip()) or not least <= int(typed) <= most:
        raise BadCommand(f"{name} should be a whole number from {least} to {most:,}.")
    return int(typed)
