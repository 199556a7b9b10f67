"""Sending a message as the person `api`, and fetching what came of it."""

import asyncio
import codecs
import itertools
import time
from collections.abc import Callable
from contextlib import nullcontext

from aiohttp import web
from pydantic_core import from_json

from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.settings import Settings, read_settings
from trunkline.bot.chat.inbound.admission import count_arrival
from trunkline.bot.config.tables import API_PERSON
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.features.api.exchange import Declined, accept, answer, number, session_in
from trunkline.bot.features.api.watches import Watches
from trunkline.bot.operations import invoking
from trunkline.bot.operations.views import result_view
from trunkline.bot.operations.web_access import is_hidden
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES, StoredResult

MAX_WAIT = 600
_POLL_SECONDS = 0.05


class _Body(Settings):
    text: str
    post: bool = False
    """Whether the answer goes to the conversation's platform too."""


async def send(parts: Services, watches: Watches, request: web.Request) -> web.Response:
    seconds, body = _patience(request), await _body(request)
    session = await session_in(parts, request, must_exist=False)
    await _keep_out_of_direct_chats(parts, session.delivery)
    caller = Origin(conversation="", person=API_PERSON, key="")
    origin = invoking.collecting(caller, session, request.headers.get("Idempotency-Key"))
    assert origin.collect
    key = origin.collect[0]
    # The place to wait is taken first, so that a request that is turned away has sent nothing.
    with watches.watch(request) if seconds else nullcontext(bool) as must_stop:
        if not await invoking.look_up(parts, origin.conversation, key):
            origin = invoking.posting(parts, origin, "post") if body.post else origin
            await _submit(parts, origin, session, body.text)
        return await _outcome(parts, session, key, seconds, must_stop)


async def fetch(parts: Services, watches: Watches, request: web.Request) -> web.Response:
    seconds, session = _patience(request), await session_in(parts, request, must_exist=False)
    with watches.watch(request) if seconds else nullcontext(bool) as must_stop:
        return await _outcome(parts, session, request.match_info["key"], seconds, must_stop)


async def kept_under(parts: Services, session: SessionId, key: str) -> StoredResult:
    kept = await invoking.look_up(parts, str(session.delivery), key)
    if not kept:
        raise Declined(404, f"Nothing has been sent to {session.delivery} with that key.")
    return kept


async def settle(
    parts: Services, session: SessionId, key: str, must_stop: Callable[[], bool]
) -> tuple[StoredResult, bool]:
    """Wait for all that comes of a message, on any replica. Returns too whether that is over."""
    for tick in itertools.count():
        kept, last_look = await kept_under(parts, session, key), must_stop()
        # Reading the conversation's queue costs more, and there is seldom an end with no result.
        worth_a_look = kept.result or tick % 20 == 19
        if worth_a_look and await invoking.is_over(parts, str(session.delivery), kept.key):
            return await kept_under(parts, session, key), True
        if last_look:
            break
        await asyncio.sleep(_POLL_SECONDS)
    return kept, False


async def _keep_out_of_direct_chats(parts: Services, to: DeliveryId) -> None:
    """On Discord a direct chat's channel looks like any other, and a turn there reads its notes."""
    ones_own = f"{to.channel_id}:u:"
    may_be_direct = to.adapter and is_hidden(parts.config, f"{ones_own}anyone")
    if may_be_direct and await parts.store.scan(SUMMARIES + ones_own, limit=1):
        raise Refused(f"{to} may be a direct chat. Those need dashboard.show_direct_chats.")


async def _submit(parts: Services, origin: Origin, session: SessionId, text: str) -> None:
    what = await invoking.read_message(parts, session, text)
    limit = parts.config.tables.limits.messages_per_minute
    try:
        await invoking.submit(
            parts, origin, session, what, [count_arrival(Work(origin, what), limit)]
        )
    except Conflict:
        raise Declined(429, f"limits.messages_per_minute is {limit}. Send it later.") from None


async def _outcome(
    parts: Services, session: SessionId, key: str, seconds: int, must_stop: Callable[[], bool]
) -> web.Response:
    deadline = time.monotonic() + seconds
    kept, over = await settle(
        parts, session, key, lambda: time.monotonic() >= deadline or must_stop()
    )
    result = kept.result if over else None
    view = result_view(kept.session or str(session), key, result, parts.kit.redact)
    return answer(view, 200 if result else 202)


def _patience(request: web.Request) -> int:
    accept(request, "wait")
    return number("wait", request.query.get("wait", "0"), 0, MAX_WAIT)


async def _body(request: web.Request) -> _Body:
    try:
        written = from_json((await request.read()).removeprefix(codecs.BOM_UTF8))
    except (ValueError, web.RequestPayloadError, ConnectionError) as error:
        raise BadCommand(f'The body should be JSON, such as {{"text": "Hi"}}: {error}') from None
    return read_settings(_Body, written, "The body")
