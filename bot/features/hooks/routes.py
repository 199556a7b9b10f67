"""Receiving webhooks: a request is authenticated, read and stored before it is answered."""

import asyncio
import hmac
import logging
import secrets
import time
from dataclasses import dataclass, field

from aiohttp import web
from pydantic import SecretStr

from trunkline.bot.engine.logs import QUIET_SECONDS
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import Conflict, StoreError
from trunkline.bot.features.hooks import reading
from trunkline.bot.features.hooks.formats.report import BadPayload
from trunkline.bot.features.hooks.notification import Notification
from trunkline.bot.features.hooks.settings import HOOK, HookSettings
from trunkline.bot.operations.web_access import bearer, is_secret
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Expect, Put

logger = logging.getLogger(__name__)

MAX_BODY = 1024 * 1024
MAX_WAITING = 1000
"""Notifications of one hook that may wait for their summary to be posted."""
BODY_SECONDS = 30
ECHO_SECONDS = 60
"""How long after its resolution a group's notifications still count as repeats. An alert that
fires again may keep its start time, and must not be taken for one."""


_SIGNATURE = "X-Hub-Signature-256"


class _Declined(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def routes(parts: Services) -> list[web.AbstractRouteDef]:
    receive = _Receiver(parts).receive
    return [web.post("/hooks/{name}", receive), web.post("/hooks/{name}/", receive)]


@dataclass(frozen=True, slots=True)
class _Receiver:
    parts: Services
    _quiet_until: dict[tuple[str, int], float] = field(default_factory=dict)
    """By hook and status, since anyone who can reach the port could fill the log."""

    async def receive(self, request: web.Request) -> web.Response:
        name = request.match_info["name"].lower()
        hook = self.parts.config.tables.hooks.get(name)
        if not hook:
            return web.json_response({"error": "There is no such hook."}, status=404)
        try:
            body = await _authentic_body(request, hook)
            asked = reading.Request(
                hook=name, settings=hook, body=body, headers=request.headers, query=request.query
            )
            what = await asyncio.to_thread(reading.read, asked, self.parts.kit.redact)
            is_new = await self._store(what)
        except BadPayload as error:
            return self._decline(name, 400, str(error))
        except _Declined as declined:
            return self._decline(name, declined.status, str(declined))
        except StoreError as error:
            return self._decline(name, 503, "It could not be stored. Send it again.", error)
        return web.json_response({"status": "accepted" if is_new else "repeat"}, status=202)

    def _decline(self, name: str, status: int, reason: str, cause: object = "") -> web.Response:
        if time.monotonic() >= self._quiet_until.get((name, status), 0):
            self._quiet_until[name, status] = time.monotonic() + QUIET_SECONDS
            logger.warning("hooks.%s: a request got %d. %s", name, status, cause or reason)
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "10"}}.get(status)
        return web.json_response({"error": reason}, status=status, headers=headers)

    async def _store(self, what: Notification) -> bool:
        """Returns whether it is new."""
        store, person = self.parts.store, HOOK + what.hook
        unseen, seen = Expect(what.seen, None), [Put(what.seen, b"", what.repeats_for)]
        if what.occasion == "resolution":
            seen += [Put(key, b"", ECHO_SECONDS) for key in await store.scan(what.group_seen)]
        origin = Origin(conversation=person, person=person, key=f"{person}:{secrets.token_hex(8)}")
        queued = Work(origin, what).enqueue("control", person, origin.key, cap=MAX_WAITING)
        try:
            await store.commit([unseen, *seen, queued])
        except Conflict as conflict:
            if conflict.write == unseen:
                return False
            # Not 429, since Alertmanager sends again only after a 5xx.
            full = f"{MAX_WAITING:,} notifications are waiting to be posted. Send it again later."
            raise _Declined(503, full) from None
        return True


async def _authentic_body(request: web.Request, hook: HookSettings) -> bytes:
    if hook.format != "github":
        if not is_secret(hook.secret, bearer(request)):
            raise _Declined(401, "Send the hook's secret as Authorization: Bearer SECRET.")
        return await _body(request)
    body = await _body(request)
    signature = hmac.digest(hook.secret.get_secret_value().encode(), body, "sha256").hex()
    if not is_secret(SecretStr(f"sha256={signature}"), request.headers.get(_SIGNATURE, "")):
        raise _Declined(401, f"{_SIGNATURE} is missing, or was not made with the hook's secret.")
    return body


async def _body(request: web.Request) -> bytes:
    try:
        if (request.content_length or 0) <= MAX_BODY:
            async with asyncio.timeout(BODY_SECONDS):
                await request.content.readexactly(MAX_BODY + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    except TimeoutError:
        raise _Declined(408, f"The body took longer than {BODY_SECONDS} seconds.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise _Declined(400, "The body broke off, or is not encoded as it says.") from None
    raise _Declined(413, "The body is larger than 1 MiB.")
