"""Signs a browser in and out, says who sent a request, and refuses forms from other sites."""

import hmac
import secrets
import time
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web

from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.features.dashboard.passes import LINKS, PASS_SECONDS, PASSES, Pass
from trunkline.bot.features.dashboard.viewer import Viewer, Viewers
from trunkline.bot.operations.tokens import Tokens
from trunkline.bot.operations.web_access import bearer, hashed, is_same
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import Stored
from trunkline.bot.store.writes import Write

_COOKIE = "trunkline_pass"
_MAX_FORM = 16_384
_FORGED = "That form did not come from this dashboard, so nothing was done. Load its page again."


class DeadLink(BadCommand):
    def __init__(self) -> None:
        super().__init__("That link has been used, or has expired. Ask the bot for a new one.")


class SigningIn:
    def __init__(self, services: Services, tokens: Tokens, viewers: Viewers) -> None:
        http = services.config.tables.http
        configured = (http.token, http.write_token) if http else ()
        self._secrets = [each.get_secret_value() for each in configured if each]
        self._public_url = (http and http.public_url) or ""
        self._store = services.store
        self._tokens = tokens
        self._viewers = viewers
        self.ways = {"has_token": bool(self._secrets), "has_links": bool(self._public_url)}
        """What the page that asks for a sign-in can offer."""

    async def viewer(self, request: web.Request) -> Viewer | None:
        """Find who sent a request. A cookie comes first, so no guesser holds its browser up."""
        cookie = request.cookies.get(_COOKIE, "")
        held = await PASSES.get(self._store, hashed(cookie)) if cookie else None
        if held and time.time() < held.expires:
            if held.origin:
                return await self._viewers.of_person(held.origin)
            if any(is_same(held.proof, _signed(each, cookie)) for each in self._secrets):
                return self._viewers.of_token()
        has_token = await self._tokens.right_of(request, bearer(request))
        return self._viewers.of_token() if has_token else None

    async def form(self, request: web.Request) -> dict[str, str]:
        """Read a form, unless a page of another site sent it. Every browser says where it was."""
        site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
        if site is not None:  # it is sent only over HTTPS, and to this machine
            is_ours = site in ("same-origin", "none")
        else:
            hosts = {request.host.lower(), urlsplit(self._public_url).netloc} - {""}
            is_ours = origin is None or origin.lower().partition("://")[2] in hosts
        if not is_ours:
            raise Refused(_FORGED)
        if len(body := await request.read()) > _MAX_FORM:
            raise BadCommand("That form holds too much text, so nothing was done.")
        return {name: text.strip() for name, text in parse_qsl(body.decode(errors="replace"))}

    def seal(self, request: web.Request) -> str:
        """Give what a form that acts must carry. Only a page served to this cookie has it."""
        return _signed(request.cookies.get(_COOKIE, ""), "form")

    def check_seal(self, request: web.Request, form: dict[str, str]) -> None:
        if not is_same(form.get("seal", ""), self.seal(request)):
            raise Refused(_FORGED)

    async def by_token(self, request: web.Request, token: str, response: web.Response) -> bool:
        """Give the response a cookie, if the token is right. The cookie opens no API."""
        if not await self._tokens.right_of(request, token):
            return False
        cookie = secrets.token_hex(24)
        held = Pass(proof=_signed(token, cookie), expires=time.time() + PASS_SECONDS)
        await self._issue(request, response, cookie, held)
        return True

    async def look_at(self, key: str) -> tuple[Stored[Pass], Origin]:
        """Say whose link this is, without using it up."""
        stored = await LINKS.read(self._store, hashed(key))
        link = stored.value
        if not (link and link.origin and self._store.clock() < link.expires):
            raise DeadLink
        if not await self._viewers.of_person(link.origin):
            raise Refused("You no longer have access to this bot.")
        return stored, link.origin

    async def by_link(self, request: web.Request, key: str, response: web.Response) -> None:
        """Use a link up, and give the response a cookie that makes its browser that person."""
        stored, origin = await self.look_at(key)
        held = Pass(origin=origin, expires=time.time() + PASS_SECONDS)
        writes = [*stored.drop(), audited(origin, "dashboard", "signed in")]
        try:
            await self._issue(request, response, secrets.token_hex(24), held, writes)
        except Conflict:
            raise DeadLink from None

    async def sign_out(self, request: web.Request, response: web.Response) -> None:
        if writes := _end_cookie(request):
            await self._store.commit(writes)
        response.del_cookie(_COOKIE)

    async def _issue(
        self,
        request: web.Request,
        response: web.Response,
        cookie: str,
        held: Pass,
        also: Sequence[Write] = (),
    ) -> None:
        await self._store.commit([*also, *_end_cookie(request), PASSES.put(hashed(cookie), held)])
        response.set_cookie(
            _COOKIE,
            cookie,
            max_age=PASS_SECONDS,
            httponly=True,
            samesite="Lax",  # so that a link in a chat works; no GET changes anything
            secure=request.headers.get("Origin", "").startswith("https:"),  # behind a proxy too
        )


def _end_cookie(request: web.Request) -> list[Write]:
    cookie = request.cookies.get(_COOKIE)
    return [PASSES.drop(hashed(cookie))] if cookie else []


def _signed(secret: str, text: str) -> str:
    key, message = (each.encode(errors="replace") for each in (secret, text))
    return hmac.digest(key, message, "sha256").hex()
