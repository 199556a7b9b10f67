"""discord.py's client, bound to one adapter's URL and making one attempt at each call."""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Final, Literal

import aiohttp
import discord
from discord.http import HTTPClient, Ratelimit, Route

from trunkline.adapters.discord.errors import LIMITED, from_network, from_refusal, raise_if_passing
from trunkline.adapters.errors import TryLater
from trunkline.adapters.http import proxy_for

CALL_SECONDS = 30.0
LONGEST_PAUSE = 5.0

READY: Final = "READY"
"""Starts a new session, which is told nothing of what came before it."""


@dataclass(frozen=True, slots=True)
class Deleted:
    """All that Discord says of a message that is gone."""

    id: int
    channel_id: int
    guild_id: int | None


Event = (
    discord.Message
    | discord.RawMessageUpdateEvent
    | Deleted
    | discord.Interaction[Any]
    | Literal["READY"]
)


class _Bucket(Ratelimit):
    """The SDK's count of the calls left on one route."""

    async def _refresh(self) -> None:
        if self.reset_after:
            return await super()._refresh()
        # The SDK would sleep for no time, and if cancelled there, block the route for 30 s.
        self.reset()  # type: ignore[no-untyped-call]
        self._wake(self.remaining)


class Api(HTTPClient):
    """The REST client. Every call fails with a `PlatformError`.

    Left alone, the SDK sleeps through a 429 and repeats a call after a 5xx or a reset connection,
    which can post twice. It has no switch for either, so trace hooks raise before it sees them.
    """

    def __init__(self, adapter: str, url: str) -> None:
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(self._on_response)
        trace.on_request_exception.append(_on_failure)
        # The SDK reads no variable. The API's proxy serves the gateway and downloads too.
        super().__init__(asyncio.get_running_loop(), http_trace=trace, proxy=proxy_for(url))
        # The SDK still waits for a bucket that the headers call empty. Its constructor would
        # raise this bound to 30 s.
        self.max_ratelimit_timeout = LONGEST_PAUSE
        self._adapter = adapter
        self._url = url
        self._barred_until = 0.0
        self.socket: aiohttp.ClientWebSocketResponse | None = None
        """The last one dialled, which the SDK abandons if it is interrupted before the greeting."""

    async def ws_connect(self, url: str, *, compress: int = 0) -> aiohttp.ClientWebSocketResponse:
        self.socket = await super().ws_connect(url, compress=compress)
        return self.socket

    def get_ratelimit(self, key: str) -> Ratelimit:
        if key not in self._buckets:
            self._try_clear_expired_ratelimits()
            self._buckets[key] = _Bucket(self.max_ratelimit_timeout)
        return self._buckets[key]

    async def request(self, route: Route, **options: Any) -> Any:
        # Setting Route.BASE instead would redirect every other client in the process.
        route.url = self._url + route.url.removeprefix(Route.BASE)
        wait = self._barred_until - time.monotonic()
        if wait > 0 and not route.webhook_token:  # interactions are exempt
            raise TryLater(LIMITED, wait)
        try:
            async with asyncio.timeout(CALL_SECONDS):
                return await super().request(route, **options)
        except discord.RateLimited as error:
            raise TryLater(LIMITED, error.retry_after) from None
        except discord.HTTPException as error:
            raise from_refusal(error, self._adapter) from None
        except TimeoutError as error:
            raise from_network(error) from None

    async def _on_response(
        self, _: object, __: object, call: aiohttp.TraceRequestEndParams
    ) -> None:
        if call.response.status != 101:
            await call.response.read()  # here, so that a cut in the body also reaches _on_failure
        try:
            await raise_if_passing(call.response)
        except TryLater as limit:
            # Every call would now get a 429, and Discord bans an address that collects 10,000.
            if "X-RateLimit-Global" in call.response.headers:
                self._barred_until = time.monotonic() + (limit.retry_after or 0)
            raise


async def _on_failure(_: object, __: object, call: aiohttp.TraceRequestExceptionParams) -> None:
    if isinstance(call.exception, aiohttp.ClientError | OSError):
        raise from_network(call.exception) from None


class Client(discord.Client):
    """Collects events in order, where the SDK would start a task for each."""

    http: Api

    def __init__(self, adapter: str, api_url: str) -> None:
        _quieten_sdk()
        self.asked = discord.Intents(guilds=True, messages=True, message_content=True)
        """What the next session asks for. The SDK reads this very object."""
        super().__init__(intents=self.asked, max_messages=None, guild_ready_timeout=0)
        self.http = self._connection.http = Api(adapter, api_url)
        self.events: deque[Event] = deque()

    @property
    def me(self) -> discord.ClientUser:
        assert self.user, "the client has not logged in"
        return self.user

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        if event in ("message", "raw_message_edit", "interaction"):
            self.events.append(args[0])
        elif event in ("raw_message_delete", "raw_bulk_message_delete"):
            gone = args[0]
            ids = sorted(gone.message_ids) if "bulk" in event else [gone.message_id]
            self.events.extend(Deleted(each, gone.channel_id, gone.guild_id) for each in ids)
        elif event == "socket_event_type" and args[0] == READY:
            self.events.append(READY)


def may_read_content(application: discord.AppInfo) -> bool:
    """Whether Message Content Intent is on in the Developer Portal."""
    flags = application.flags
    return flags.gateway_message_content or flags.gateway_message_content_limited


def _quieten_sdk() -> None:
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    for name in ("discord.http", "discord.gateway"):
        logging.getLogger(name).addFilter(_above_debug)


def _above_debug(record: logging.LogRecord) -> bool:
    """The SDK's debug lines quote whole URLs and events, with their interaction tokens."""
    return record.levelno > logging.DEBUG
