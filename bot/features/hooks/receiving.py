"""Receives a webhook: authenticates it, reads its body and stores it, and only then answers."""

import asyncio
import hmac
import json
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import cast
from urllib.parse import parse_qs

from aiohttp import web
from pydantic import JsonValue, SecretStr

from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.logs import QUIET_SECONDS
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.engine.work import WEEK, Options, Origin, Work, place_of
from trunkline.bot.errors import BadCommand, Conflict, StoreError
from trunkline.bot.features.hooks import alertmanager, github
from trunkline.bot.features.hooks.notification import (
    SEEN,
    BadPayload,
    Notification,
    Report,
    text_at,
)
from trunkline.bot.features.hooks.settings import HOOK, HookSettings
from trunkline.bot.operations.web_access import bearer, is_secret
from trunkline.bot.services.handlers import EventHandler
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Enqueue

logger = logging.getLogger(__name__)

MAX_BODY = 1024 * 1024
MAX_DEPTH = 100
MAX_WAITING = 1000
"""Notifications of one hook that may wait for their summary to be posted."""
BODY_SECONDS = 30
ECHO_SECONDS = 60
"""How long after its resolution a group's notifications still count as repeats. An alert that
fires again may keep its start time, and must not be taken for one."""
RETRY_SECONDS = 600
"""With no key, an equal body is a retry only for so long. Tomorrow's "backup failed" is news."""

_SIGNATURE = "X-Hub-Signature-256"
_TITLES = ("title", "summary", "subject", "message", "text")
_FITS_A_TITLE = 150


class _Declined(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@value_class
class Receiver:
    hooks: Mapping[str, HookSettings]
    handlers: Sequence[EventHandler]
    store: Store
    redact: Redact
    _quiet_until: dict[tuple[str, int], float] = field(default_factory=dict)
    """When to log a refusal again, by hook and status. Anyone could otherwise fill the log."""

    async def receive(self, request: web.Request) -> web.Response:
        name = request.match_info["name"].lower()
        hook = self.hooks.get(name)
        if not hook:
            return web.json_response({"error": "There is no such hook."}, status=404)
        try:
            body = await _authentic_body(request, hook)
            notification, writes = await asyncio.to_thread(self._plan, name, body, request)
            is_new = await self._enqueue(notification, writes)
        except (BadPayload, BadCommand) as error:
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

    def _plan(
        self, name: str, body: bytes, request: web.BaseRequest
    ) -> tuple[Notification, list[Enqueue]]:
        """Read a body, and make the writes that start the hook's handlers or else post it."""
        hook, payload, person = self.hooks[name], payload_of(body, self.redact), HOOK + name
        notification = read(name, hook, payload, request)
        origin = Origin(conversation=person, person=person, key=f"{person}:{secrets.token_hex(8)}")
        to = DeliveryId.parse(hook.to)
        there = replace(
            origin,
            conversation=hook.to,
            adapter=to.adapter,
            place=place_of(to),
            trigger=person,
            options=Options(agent=hook.agent, tools=hook.tools),
        )
        takers = {each.name: each for each in self.handlers if each.hook == name}.values()
        writes = [each.start(there, cast("JsonValue", payload)) for each in takers]
        writes = writes or [Work(origin, notification).enqueue("control", person, origin.key)]
        return notification, [replace(each, cap=MAX_WAITING) for each in writes]

    async def _enqueue(self, notification: Notification, writes: Sequence[Enqueue]) -> bool:
        """Put it in the inbox and return True, unless it is a repeat."""
        unseen = SEEN.absent(notification.seen)
        seen = [SEEN.put(notification.seen, b"", notification.repeats_for)]
        if notification.occasion == "resolution":
            group = SEEN.scan(self.store, notification.group_seen)
            seen += [SEEN.put(each.name, b"", ECHO_SECONDS) async for each in group]
        try:
            await self.store.commit([unseen, *seen, *writes])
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


def payload_of(body: bytes, redact: Redact) -> object:
    """Parse a body, without secrets or anything that could not be stored."""
    return _clean(_parse(body), redact)


def read(name: str, hook: HookSettings, payload: object, request: web.BaseRequest) -> Notification:
    """Read an authentic request's payload in its hook's format, or raise `BadPayload`."""
    header = request.headers.get
    match hook.format:
        case "alertmanager":
            report = alertmanager.read(payload)
        case "github":
            event = _storable(header("X-GitHub-Event", ""))
            report = github.read(payload, event, header("X-GitHub-Delivery", ""))
        case "json":
            key, group = header("Idempotency-Key", ""), request.query.get("group", "")
            report = _read_any_json(payload, name, key, group)
    return report.notification(name, hook.to)


def _read_any_json(payload: object, hook: str, key: str, group: str) -> Report:
    fields = payload if isinstance(payload, dict) else {"": payload}
    named = next((k for k in _TITLES if 0 < len(text_at(fields, k).strip()) <= _FITS_A_TITLE), None)
    return Report(
        title=text_at(fields, named) if named else f"A notification for {hook}",
        lines=[_line(name, value) for name, value in fields.items() if name != named],
        payload=payload,
        identity=("key", key) if key else ("body", payload),
        repeats_for=WEEK if key else RETRY_SECONDS,
        group=group or None,
    )


def _line(name: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{name}: {text}" if name else text


def _parse(body: bytes) -> object:
    text = body.decode("utf-8-sig", "replace")
    if text.startswith("payload="):  # a form, which is what GitHub sends unless told otherwise
        text = parse_qs(text, keep_blank_values=True)["payload"][0]
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise BadPayload(f"The body is not JSON. {error}.") from None
    except (RecursionError, ValueError):
        raise BadPayload("The body is nested too deeply, or has a far too long number.") from None


def _clean(value: object, redact: Redact, depth: int = 0) -> object:
    """Redact every text now. Once it is escaped or cut short, a secret can no longer be found."""
    if depth > MAX_DEPTH:
        raise BadPayload(f"The body is nested too deeply: the limit is {MAX_DEPTH} levels.")
    match value:
        case str():
            return redact(_storable(value))
        case list():
            return [_clean(each, redact, depth + 1) for each in value]
        case dict():
            return {_clean(k, redact): _clean(v, redact, depth + 1) for k, v in value.items()}
    return value


def _storable(text: str) -> str:
    """Replace halves of surrogate pairs, which JSON can spell and UTF-8 cannot."""
    return text.encode(errors="replace").decode()
