"""Lists the dashboard's addresses, checks who asks for each, and renders its template."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path

from aiohttp import web

from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.chat.inbound.admission import TooFast
from trunkline.bot.errors import Refused
from trunkline.bot.features.dashboard.actions import Actions, Gone
from trunkline.bot.features.dashboard.audit import Audit
from trunkline.bot.features.dashboard.bindings import BindingTree
from trunkline.bot.features.dashboard.opening import Opener
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.places import Places
from trunkline.bot.features.dashboard.rendering import environment
from trunkline.bot.features.dashboard.sessions import SessionList
from trunkline.bot.features.dashboard.signing_in import DeadLink, SigningIn
from trunkline.bot.features.dashboard.spend import Spend
from trunkline.bot.features.dashboard.timeline import SessionPage
from trunkline.bot.features.dashboard.viewer import Viewer, Viewers
from trunkline.bot.features.dashboard.waiting import Waiting
from trunkline.bot.operations.sessions import NoSuchSession
from trunkline.bot.operations.tokens import Tokens, TooManyGuesses
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

Page = Callable[[Parameters], Awaitable[Mapping[str, object]]]
"""Reads what its template shows."""
Handler = Callable[[web.Request], Awaitable[web.Response]]

_STATUSES = {
    Refused: 403,
    NoSuchSession: 404,
    Gone: 410,
    DeadLink: 410,
    TooFast: 429,
    TooManyGuesses: 429,
    Unavailable: 503,
}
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
    def __init__(self, services: Services, tokens: Tokens) -> None:
        places = Places(services)
        self._actions = Actions(services, places)
        self._signing_in = SigningIn(services, tokens, Viewers(services, places))
        self._names = services.names
        self._templates = environment(services.config.tables.bot, services.redact)
        self._pages: dict[str, tuple[str, Page]] = {
            "/": ("spend", Spend(services).page),
            "/sessions": ("sessions", SessionList(services).page),
            "/session": ("session", SessionPage(services).page),
            "/open": ("problem", Opener(services).page),
            "/bindings": ("bindings", BindingTree(services).page),
            "/waiting": ("waiting", Waiting(services).page),
            "/audit": ("audit", Audit(services).page),
            "/outcome": ("outcome", self._actions.page),
        }

    def routes(self) -> list[web.AbstractRouteDef]:
        """List the pages side by side. They link relatively, so a proxy may serve them anywhere."""
        pages = {path: partial(self._show, *page) for path, page in self._pages.items()}
        gets: dict[str, Handler] = {**pages, "/sign-in": self._offer_link}
        posts: dict[str, Handler] = {
            **dict.fromkeys(pages, self._take_token),
            "/sign-in": self._take_link,
            "/sign-out": self._sign_out,
            "/act": self._act,
        }
        return [
            *(web.get(path, partial(self._answer, each)) for path, each in gets.items()),
            *(web.post(path, partial(self._answer, each)) for path, each in posts.items()),
            *(web.get(f"/static/{f.name}", partial(_send, f)) for f in _STATIC.glob("*.*")),
        ]

    async def _answer(self, handler: Handler, request: web.Request) -> web.Response:
        try:
            return await handler(request)
        except TrunklineError as error:
            return await self._problem(request, error, None)

    async def _show(self, name: str, page: Page, request: web.Request) -> web.Response:
        if not (viewer := await self._signing_in.viewer(request)):
            return await self._ask_to_sign_in(wrong=False)
        if name == "spend" and name in viewer.closed:
            return _redirect("./sessions")
        asked = Parameters(request.query, viewer)
        try:
            if name in viewer.closed:
                raise Refused("Your role, or a rule of this bot, keeps this page from you.")
            # This is read first, so that Stop never names a later turn than the page shows.
            stoppable = await self._actions.stoppable(asked) if name == "session" else None
            values = {**await page(asked), "viewer": viewer, "stoppable": stoppable}
        except TrunklineError as error:
            return await self._problem(request, error, viewer)
        forms = {"seal": self._signing_in.seal(request), "press": secrets.token_hex(8)}
        return await self._render(name, {**values, **forms})

    async def _act(self, request: web.Request) -> web.Response:
        form = await self._signing_in.form(request)
        if not (viewer := await self._signing_in.viewer(request)):
            raise Refused("You are not signed in, so nothing was done.")
        try:
            self._signing_in.check_seal(request, form)
            return _redirect(f"./outcome?key={await self._actions.press(viewer, form)}")
        except TrunklineError as error:
            return await self._problem(request, error, viewer)

    async def _take_token(self, request: web.Request) -> web.Response:
        """Take the form, which posts to the page asked for: there is no return address to forge."""
        token = (await self._signing_in.form(request)).get("token", "")
        response = _redirect(f".{request.rel_url}")
        is_right = await self._signing_in.by_token(request, token, response)
        return response if is_right else await self._ask_to_sign_in(wrong=True)

    async def _offer_link(self, request: web.Request) -> web.Response:
        """Show a link's button. Platforms fetch a link for its preview, and press nothing."""
        _, origin = await self._signing_in.look_at(request.query.get("key", ""))
        return await self._render("sign-in", {"invited": origin, "viewer": None})

    async def _take_link(self, request: web.Request) -> web.Response:
        await self._signing_in.form(request)
        response = _redirect("./")
        await self._signing_in.by_link(request, request.query.get("key", ""), response)
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        await self._signing_in.form(request)
        response = _redirect("./")
        await self._signing_in.sign_out(request, response)
        return response

    async def _ask_to_sign_in(self, *, wrong: bool) -> web.Response:
        values = {**self._signing_in.ways, "wrong": wrong, "viewer": None}
        response = await self._render("sign-in", values, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _problem(
        self, request: web.Request, error: TrunklineError, viewer: Viewer | None
    ) -> web.Response:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
        problem = str(error)
        if status == 503:
            logger.warning("The dashboard cannot be shown. %s", error)
            problem = problem if viewer else "Its store, or your chat platform, does not answer."
        values = {"problem": problem, "status": status, "posted": request.method == "POST"}
        response = await self._render("problem", {**values, "viewer": viewer}, status)
        if status == 429:
            response.headers["Retry-After"] = "60"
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


async def _send(file: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers={**_HEADERS, "Cache-Control": "no-cache"})


def _redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={**_HEADERS, "Location": to})
