"""The dashboard's addresses, and what every answer from them has in common."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiohttp import web
from jinja2 import Environment

from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.features.dashboard import login_cookie
from trunkline.bot.features.dashboard.bindings import bindings_page
from trunkline.bot.features.dashboard.oversight import audit_page, waiting_page
from trunkline.bot.features.dashboard.query import Query
from trunkline.bot.features.dashboard.rendering import environment
from trunkline.bot.features.dashboard.sessions import session_page, sessions_page
from trunkline.bot.features.dashboard.spend import spend_page
from trunkline.bot.features.dashboard.tally import Tally
from trunkline.bot.operations.targets import NoSuchSession
from trunkline.bot.operations.web_access import bearer, right_of
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

Page = Callable[[Services, Query], Awaitable[Mapping[str, object]]]
"""Reads what its template shows."""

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


def routes(parts: Services) -> list[web.AbstractRouteDef]:
    """The pages lie side by side and link relatively, so a proxy may put them under any path."""
    site = _Site(parts, environment(parts))
    pages: dict[str, tuple[str, Page]] = {
        "/": ("spend", partial(spend_page, Tally())),
        "/sessions": ("sessions", sessions_page),
        "/session": ("session", session_page),
        "/bindings": ("bindings", bindings_page),
        "/waiting": ("waiting", waiting_page),
        "/audit": ("audit", audit_page),
    }
    return [
        *(web.get(path, partial(site.show, *page)) for path, page in pages.items()),
        *(web.post(path, site.sign_in) for path in pages),
        web.post("/sign-out", _sign_out),
        *(web.get(f"/static/{file.name}", partial(_send, file)) for file in _STATIC.glob("*.*")),
    ]


@dataclass(frozen=True, slots=True)
class _Site:
    parts: Services
    templates: Environment

    async def show(self, name: str, page: Page, request: web.Request) -> web.Response:
        http = self.parts.config.tables.http
        if not (right_of(http, bearer(request)) or login_cookie.is_valid(http, request)):
            return await self._ask_for_token(wrong=False)
        try:
            return await self._render(name, await page(self.parts, Query(request.query)))
        except Unavailable as error:
            logger.warning("The dashboard cannot be shown. %s", error)
            status, problem = 503, str(error)
        except TrunklineError as error:
            status, problem = 404 if isinstance(error, NoSuchSession) else 400, str(error)
        return await self._render("problem", {"problem": problem, "status": status}, status)

    async def sign_in(self, request: web.Request) -> web.Response:
        """The form posts to the page that was asked for, so there is no return address to forge."""
        form = Query.of_form(await request.read())
        token = form.text("token")
        if not right_of(self.parts.config.tables.http, token):
            return await self._ask_for_token(wrong=True)
        response = _redirect(f".{request.rel_url}")
        login_cookie.issue(token, request, response)
        return response

    async def _ask_for_token(self, *, wrong: bool) -> web.Response:
        has_token = bool(login_cookie.tokens(self.parts.config.tables.http))
        response = await self._render("sign-in", {"wrong": wrong, "has_token": has_token}, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _render(
        self, name: str, values: Mapping[str, object], status: int = 200
    ) -> web.Response:
        def render() -> bytes:
            page = self.templates.get_template(f"{name}.html").render(values, page=name)
            return page.encode(errors="replace")

        return web.Response(
            body=await asyncio.to_thread(render),
            status=status,
            headers=_HEADERS,
            content_type="text/html",
            charset="utf-8",
        )


async def _sign_out(_: web.Request) -> web.Response:
    response = _redirect("./")
    login_cookie.withdraw(response)
    return response


async def _send(file: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers={**_HEADERS, "Cache-Control": "no-cache"})


def _redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={**_HEADERS, "Location": to})
