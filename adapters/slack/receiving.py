"""The Bolt app that stores each request before Slack is acknowledged, and its HTTP route."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable

from aiohttp import web
from slack_bolt import BoltResponse
from slack_bolt.adapter.aiohttp import to_aiohttp_response
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest

from trunkline.adapters.messages import Incoming, Place
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import STORE_SECONDS, report
from trunkline.adapters.slack.incoming import Identity, read
from trunkline.adapters.slack.settings import SlackSettings
from trunkline.adapters.slack.setup import STOP_EVENT
from trunkline.adapters.slack.text import Payload

logger = logging.getLogger(__name__)


def sdk_logger() -> logging.Logger:
    """The SDK's logger. Below WARNING it would quote whole payloads, with their tickets."""
    logger = logging.getLogger("trunkline.adapters.slack.sdk")
    logger.setLevel(logging.WARNING)
    logger.addFilter(_hide_socket_url)
    return logger


def _hide_socket_url(record: logging.LogRecord) -> bool:
    record.msg = re.sub(r"ticket=[^&'\s]+", "ticket=...", record.getMessage())
    record.args = record.exc_info = None
    return True


def bolt_app(
    settings: SlackSettings,
    me: Identity,
    inbox: Inbox,
    receive: Callable[[Inbox, Incoming], Awaitable[None]],
    on_stop: Callable[[Place], None],
) -> AsyncApp:
    """An app with no listeners, since Bolt acknowledges an event before it runs them."""
    cause = None  # of the present outage, which is logged once

    async def store(body: Payload) -> BoltResponse:
        nonlocal cause
        if body.get("type") == "url_verification":
            return BoltResponse(status=200, body={"challenge": body.get("challenge")})
        try:
            if body.get("type") == "app_rate_limited":
                logger.warning("Slack is dropping events, of which it sends only 30,000 an hour")
                await inbox.mind_gap()
            elif message := read(body, me):
                async with asyncio.timeout(STORE_SECONDS):
                    await receive(inbox, message)
                cause = None
                if body.get("event", {}).get("type") == STOP_EVENT:
                    on_stop(message.place)
        except Exception as error:
            if cause != (cause := repr(error)):
                report("Slack's requests are not acknowledged until they can be stored.", error)
            return BoltResponse(status=500)
        return BoltResponse(status=200)

    secret = settings.signing_secret
    logger = sdk_logger()
    return AsyncApp(
        name=logger.name,  # Bolt overwrites the level of the logger that has the app's name
        logger=logger,
        token=settings.bot_token.get_secret_value(),
        signing_secret=secret.get_secret_value() if secret else "",
        before_authorize=store,  # the first step after the signature check
    )


async def answer_http(app: AsyncApp, request: web.Request, adapter: str) -> web.Response:
    """Handle an event, a slash command or a click that came as a signed request."""
    body = await request.read()
    try:
        parsed = AsyncBoltRequest(body=body.decode(), headers=dict(request.headers))
    except Exception as error:  # Bolt reads the body before the signature, trusting its shape
        logger.info("A request to the Slack route is malformed (%s)", type(error).__name__)
        return web.Response(status=400, text="This is not a request from Slack.")
    response = await app.async_dispatch(parsed)
    if response.status == 401:
        logger.warning(
            "A request to the Slack route has a wrong or stale signature. If Slack sent it, "
            "check adapters.%s.signing_secret and this machine's clock.",
            adapter,
        )
    return await to_aiohttp_response(response)
