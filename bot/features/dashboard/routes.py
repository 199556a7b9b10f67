"""Lists the dashboard's addresses, signs a browser in, and renders each page from its template."""

import asyncio
import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from aiohttp import web

from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.config.tables import HttpSettings
from trunkline.bot.features.dashboard.audit import Audit
from trunkline.bot.features.dashboard.bindings import BindingTree
from trunkline.bot.features.dashboard.opening import Opener
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.rendering import environment
from trunkline.bot.features.dashboard.sessions import SessionList
from trunkline.bot.features.dashboard.spend import Spend
from trunkline.bot.features.dashboard.timeline import SessionPage
from trunkline.bot.features.dashboard.viewer import Viewer
from trunkline.bot.features.dashboard.waiting import Waiting
from trunkline.bot.operations.sessions import NoSuchSession
from trunkline.bot.operations.web_access import DirectChats, bearer, right_of
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

Page = Callable[[Parameters], Awaitable[Mapping[str, object]]]
"""Reads what its template shows."""

_MAX_FORM = 16_384
_COOKIE = "trunkline_pass"
_COOKIE_SECONDS = 12 * 3600
_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Dashboard:
    def __init__(self, services: Services) -> None:
        self._http = http = services.config.tables.http
        self._cookie = _LoginCookie(http)
        self._names = services.names
        self._templates = environment(services.config.tables.bot, services.redact)
        self._direct_chats = DirectChats(services.config)
        self._pages: dict[str, tuple[str, Page]] = {
            "/": ("spend", Spend(services).page),
            "/sessions": ("sessions", SessionList(services).page),
            "/session": ("session", SessionPage(services).page),
            "/open": ("problem", Opener(services).page),
            "/bindings": ("bindings", BindingTree(services).page),
            "/waiting": ("waiting", Waiting(services).page),
            "/audit": ("audit", Audit(services).page),
        }

    def routes(self) -> list[web.AbstractRouteDef]:
        """List the pages side by side. They link relatively, so a proxy may serve them anywhere."""
        return [
            *(web.get(path, partial(self._show, *page)) for path, page in self._pages.items()),
            *(web.post(path, self._sign_in) for path in self._pages),
            web.post("/sign-out", _sign_out),
            *(web.get(f"/static/{f.name}", partial(_send, f)) for f in _STATIC.glob("*.*")),
        ]

    async def _show(self, name: str, page: Page, request: web.Request) -> web.Response:
        if not (right_of(self._http, bearer(request)) or self._cookie.is_valid(request)):
            return await self._ask_for_token(wrong=False)
        try:
            viewer = Viewer(self._direct_chats)
            values = await page(Parameters(request.query, viewer))
            return await self._render(name, {**values, "viewer": viewer})
        except Unavailable as error:
            logger.warning("The dashboard cannot be shown. %s", error)
            status, problem = 503, str(error)
        except TrunklineError as error:
            status, problem = 404 if isinstance(error, NoSuchSession) else 400, str(error)
        return await self._render("problem", {"problem": problem, "status": status}, status)

    async def _sign_in(self, request: web.Request) -> web.Response:
        """Take the form, which posts to the page asked for: there is no return address to forge."""
        form = (await request.read())[:_MAX_FORM].decode(errors="replace")
        token = dict(parse_qsl(form)).get("token", "").strip()
        if not right_of(self._http, token):
            return await self._ask_for_token(wrong=True)
        response = _redirect(f".{request.rel_url}")
        self._cookie.issue(token, request, response)
        return response

    async def _ask_for_token(self, *, wrong: bool) -> web.Response:
        has_token = bool(self._cookie.tokens)
        response = await self._render("sign-in", {"wrong": wrong, "has_token": has_token}, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _render(
        self, name: str, values: Mapping[str, object], status: int = 200
    ) -> web.Response:
        names, ids = dict[str, str](), set[str]()

        def called(id: str) -> str:
            ids.add(id)
            return names.get(id, id)

        def render() -> bytes:
            template = self._templates.get_template(f"{name}.html")
            return template.render(values, page=name, called=called).encode(errors="replace")

        body = await asyncio.to_thread(render)
        if names := await self._names.of(ids):  # only a first rendering shows which it needs
            body = await asyncio.to_thread(render)
        return web.Response(
            body=body,
            status=status,
            headers=_HEADERS,
            content_type="text/html",
            charset="utf-8",
        )


class _LoginCookie:
    """Gives a browser an expiry signed with its token, which any replica can check.

    The token itself is never in the cookie, so a cookie that leaks opens no API.
    """

    def __init__(self, http: HttpSettings | None) -> None:
        configured = (http.token, http.write_token) if http else ()
        self.tokens = [each.get_secret_value() for each in configured if each]

    def issue(self, token: str, request: web.Request, response: web.Response) -> None:
        response.set_cookie(
            _COOKIE,
            _signed(token, str(int(time.time()) + _COOKIE_SECONDS)),
            max_age=_COOKIE_SECONDS,
            httponly=True,
            samesite="Lax",  # so that a link in a chat works; no page changes anything
            secure=request.headers.get("Origin", "").startswith("https:"),  # behind a proxy too
        )

    def is_valid(self, request: web.Request) -> bool:
        cookie = request.cookies.get(_COOKIE, "")
        expiry = cookie.partition(".")[0]
        return (
            cookie.isascii()
            and any(hmac.compare_digest(cookie, _signed(token, expiry)) for token in self.tokens)
            and time.time() < int(expiry)
        )


def _signed(token: str, expiry: str) -> str:
    signature = hmac.digest(token.encode(), f"dashboard until {expiry}".encode(), "sha256")
    return f"{expiry}.{signature.hex()}"


async def _sign_out(_: web.Request) -> web.Response:
    response = _redirect("./")
    response.del_cookie(_COOKIE)
    return response


async def _send(file: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers={**_HEADERS, "Cache-Control": "no-cache"})


def _redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={**_HEADERS, "Location": to})
