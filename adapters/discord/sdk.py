"""Holds all that relies on parts of discord.py that are not public, each with its reason.

pyproject.toml pins discord.py to one minor version for this file's sake.
tests/adapters/test_borrowed_insides.py checks the overrides, and the adapter's tests run the rest.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Final, Literal

import aiohttp
import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from discord.http import (
    HTTPClient,
    MultipartParameters,
    Ratelimit,
    Route,
    handle_message_parameters,
)
from discord.utils import MISSING
from yarl import URL

from trunkline.adapters.discord.errors import LIMITED, from_network, from_refusal, raise_if_passing
from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.adapters.errors import TryLater
from trunkline.adapters.http import proxy_for
from trunkline.bindings.values import value_class

logger = logging.getLogger(__name__)

CALL_SECONDS = 30.0
LONGEST_PAUSE = 5.0
PAGE = 100
MEMBERS_PAGE = 1000
QUEUED = frozenset({
    "message", "raw_message_edit", "interaction", "member_join",
    "raw_reaction_add", "raw_reaction_remove", "raw_reaction_clear", "raw_reaction_clear_emoji",
})  # fmt: skip
"""The SDK's events that are queued as they come."""

READY: Final = "READY"
"""The event that starts a new session, which is told nothing of what came before it."""

Reconnect = ReconnectWebSocket
"""Raised by `Socket` when its connection has ended and another should be opened."""


@value_class
class Deleted:
    """Names a deleted message, which is all that Discord says of it."""

    id: int
    channel_id: int
    guild_id: int | None


ReactionChange = (
    discord.RawReactionActionEvent
    | discord.RawReactionClearEvent
    | discord.RawReactionClearEmojiEvent
)

Event = (
    discord.Message
    | discord.RawMessageUpdateEvent
    | Deleted
    | discord.Interaction[Any]
    | ReactionChange
    | discord.Member
    | Literal["READY"]
)


class Client(discord.Client):
    """Extends discord.py's client with an API URL of its own, and a queue of events."""

    def __init__(self, adapter: str, settings: DiscordSettings) -> None:
        _quieten_sdk()
        self.adapter = adapter
        self.opens_threads = settings.open_threads
        self.wanted_intents = discord.Intents(guilds=True, messages=True, message_content=True)
        """What the next gateway session asks for. The SDK reads this very object."""
        super().__init__(intents=self.wanted_intents, max_messages=None, guild_ready_timeout=0)
        self.proxy = proxy_for(settings.api_url)
        """The proxy for the API, the gateway and downloads. The SDK does not read HTTPS_PROXY."""
        self._http = self.http = self._connection.http = _Http(
            adapter, settings.api_url, self.proxy
        )
        self.rest = Rest(self, settings.gateway_url)
        self.events: deque[Event] = deque()

    @property
    def me(self) -> discord.ClientUser:
        assert self.user, "the client has not logged in"
        return self.user

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        """Queue events in order, where the SDK would start a task for each."""
        if event in QUEUED:
            self.events.append(args[0])
        elif event in ("raw_message_delete", "raw_bulk_message_delete"):
            gone = args[0]
            ids = sorted(gone.message_ids) if "bulk" in event else [gone.message_id]
            self.events.extend(Deleted(each, gone.channel_id, gone.guild_id) for each in ids)
        elif event == "socket_event_type" and args[0] == READY:
            self.events.append(READY)

    def parse_message(self, channel: Any, posted: Any) -> discord.Message | None:
        """Read a message of `Rest.messages`. Return None for one that the SDK cannot read."""
        try:
            return discord.Message(state=self._connection, channel=channel, data=posted)
        except Exception:
            logger.exception("Skipped the Discord message %s as unreadable", posted["id"])
            return None

    async def members_of(self, guild: discord.Guild) -> AsyncIterator[discord.Member]:
        """Yield a guild's members. `fetch_members` demands an intent that only joins need."""
        after = None
        while True:
            page = await self._http.get_members(guild.id, MEMBERS_PAGE, after)
            for member in page:
                yield discord.Member(data=member, guild=guild, state=self._connection)
            if len(page) < MEMBERS_PAGE:
                return
            after = page[-1]["user"]["id"]


class Rest:
    """Makes the REST calls that the public methods cannot, in Discord's own JSON."""

    def __init__(self, client: Client, gateway_url: str | None) -> None:
        self._client = client
        self._http = client.http
        self._gateway_url = gateway_url

    # The public look-ups take only numbers, and an ID in the config can be any text.

    async def channel(self, channel: str) -> Any:
        return await self._http.get_channel(channel)

    async def user(self, user: str) -> Any:
        return await self._http.get_user(user)

    async def member(self, guild: str, user: str) -> Any:
        return await self._http.get_member(guild, user)

    async def roles(self, guild: str) -> list[Any]:
        return await self._http.get_roles(guild)

    async def open_direct(self, user: str) -> Any:
        return await self._http.start_private_message(user)

    # `history()` ends at the first message that it cannot parse, and would hide the rest.

    async def message(self, channel: str, message: str) -> Any:
        return await self._http.get_message(channel, message)

    async def messages(self, channel: str, limit: int, **bounds: Any) -> list[Any]:
        """Return one page, newest first. Discord takes only one of `before` and `after`."""
        return await self._http.logs_from(channel, limit, **bounds)

    async def messages_after(
        self, channel: str, after: int, most: int | None = None
    ) -> AsyncIterator[Any]:
        """Yield the messages that follow an ID, oldest first."""
        read = 0
        while most is None or read < most:
            page = await self.messages(channel, PAGE, after=after)
            for posted in reversed(page):
                yield posted
            if len(page) < PAGE:
                return
            after, read = int(page[0]["id"]), read + PAGE

    # The public methods take buttons as a `View`, which then lives in one process's memory, and
    # reach threads and forums only through a guild, which only the listening replica has cached.

    async def send(self, channel: str, content: dict[str, Any]) -> str:
        return str((await self._http.send_message(channel, params=_json(content)))["id"])

    async def edit(self, channel: str, message: str, content: dict[str, Any]) -> None:
        await self._http.edit_message(channel, message, params=_json(content))

    async def send_file(self, channel: str, file: discord.File, post: Any = None) -> None:
        """Send a file. In a forum, `post` describes the new post that holds it."""
        send = self._http.start_thread_in_forum if post else self._http.send_message
        with handle_message_parameters(file=file, channel_payload=post or MISSING) as parameters:
            await send(channel, params=parameters)

    async def start_post(self, forum: str, post: dict[str, Any]) -> Any:
        return await self._http.start_thread_in_forum(forum, params=_json(post))

    async def start_thread(self, channel: str, message: str, name: str) -> Any:
        path = "/channels/{channel_id}/messages/{message_id}/threads"
        route = Route("POST", path, channel_id=channel, message_id=message)
        return await self._http.request(route, json={"name": name})

    async def active_threads(self, guild: str) -> list[Any]:
        return (await self._http.get_active_threads(guild))["threads"]

    # Only the process that received an `Interaction` has it, and a `Webhook` retries by itself.

    async def answer_interaction(self, interaction: int, token: str, answer: object) -> None:
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        route = Route("POST", path, webhook_id=interaction, webhook_token=token)
        await self._http.request(route, json=answer)

    async def follow_up(self, method: str, token: str, message: str | None, **options: Any) -> Any:
        """Post a reply to an interaction or, given a `message`, read, edit or delete one."""
        path = "/webhooks/{webhook_id}/{webhook_token}"
        if message:
            path += "/messages/" + (message if message.startswith("@") else "{message_id}")
        application = self._client.application_id
        route = Route(method, path, webhook_id=application, webhook_token=token, message_id=message)
        return await self._http.request(route, **options)

    # A `CommandTree` would answer commands itself, in tasks of its own and before they are stored.

    async def commands(self) -> list[Any]:
        return await self._http.get_global_commands(self._client.application_id or 0)

    async def set_commands(self, commands: list[Any]) -> None:
        await self._http.bulk_upsert_global_commands(self._client.application_id or 0, commands)

    # No public method gives the bot's permissions in each guild, or its allowance of sessions.

    async def guilds(self, limit: int, after: str | None = None) -> list[Any]:
        return await self._http.get_guilds(limit, after=after, with_counts=False)

    async def gateway(self) -> Any:
        """Return the gateway's URL, the config's if it has one, and the allowance of sessions."""
        answer = await self._http.request(Route("GET", "/gateway/bot"))
        return answer | {"url": self._gateway_url or answer["url"]}

    async def await_greeting(self, gateway: str) -> None:
        """Dial the gateway and read its first frame, without starting a session."""
        url = URL(gateway).with_query(v=10, encoding="json")
        async with await self._http.ws_connect(str(url)) as socket:
            await socket.receive_json()


class Socket:
    """Drives the SDK's gateway connection by hand.

    `Client.connect` dials a process-wide URL, reconnects with no pause after a close, and fails
    with an AttributeError when its very first attempt does not get through.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._socket: DiscordWebSocket | None = None
        self._main_url = URL()

    @property
    def has_session(self) -> bool:
        return bool(self._socket and self._socket.session_id)

    @property
    def longest_silence(self) -> float:
        """The seconds without a frame after which the connection counts as dead."""
        return self._socket._max_heartbeat_timeout if self._socket else 0

    def drop_session(self) -> None:
        self._socket = None

    async def identify(self, url: str) -> None:
        self._main_url = URL(url)
        await self._open(gateway=self._main_url, initial=True)

    async def resume(self) -> None:
        last = self._socket
        assert last
        # The session's own host gets one try, since it may be gone for good.
        url, last.gateway = last.gateway, self._main_url
        await self._open(gateway=url, resume=True, session=last.session_id, sequence=last.sequence)

    async def poll(self) -> None:
        """Read one frame. An event that the SDK cannot parse is skipped, on the same connection."""
        assert self._socket
        before = self._socket.sequence
        try:
            await self._socket.poll_event()
        except Exception:
            if self._socket.sequence in (before, None):  # the SDK counts an event, then parses it
                raise
            logger.exception("%s: skipped an unreadable event of Discord's", self._client.adapter)

    async def close(self, code: int) -> None:
        with suppress(TimeoutError):  # aiohttp drops the connection when it is interrupted
            async with asyncio.timeout(1):
                if self._socket:
                    await self._socket.close(code)
                if dialled := self._client._http.socket:
                    await dialled.close(code=code)

    async def _open(self, **options: Any) -> None:
        async with asyncio.timeout(CALL_SECONDS):
            socket = self._socket = await DiscordWebSocket.from_client(self._client, **options)
        if socket._keep_alive and socket._keep_alive.interval:
            # Each heartbeat is answered, so a longer silence means a dead connection.
            socket._max_heartbeat_timeout = 1.5 * socket._keep_alive.interval


class _Http(HTTPClient):
    """Makes one attempt at each REST call, and fails only with a `PlatformError`.

    Left alone, the SDK sleeps through a 429 and repeats a call after a 5xx or a reset connection,
    which can post twice. It has no switch for either, so trace hooks raise before it sees them.
    """

    def __init__(self, adapter: str, url: str, proxy: str | None) -> None:
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(self._on_response)
        trace.on_request_exception.append(_on_failure)
        super().__init__(asyncio.get_running_loop(), http_trace=trace, proxy=proxy)
        # The SDK still waits for a bucket that the headers call empty. Its constructor would
        # raise this bound to 30 s.
        self.max_ratelimit_timeout = LONGEST_PAUSE
        self._adapter = adapter
        self._url = url
        self._barred_until = 0.0
        self.socket: aiohttp.ClientWebSocketResponse | None = None
        """The last socket dialled. The SDK leaves it open if interrupted before the greeting."""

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


class _Bucket(Ratelimit):
    """Counts the calls left on a route, as the SDK does, but is safe to cancel."""

    async def _refresh(self) -> None:
        if self.reset_after:
            return await super()._refresh()
        # The SDK would sleep for no time, and if cancelled there, block the route for 30 s.
        self.reset()  # type: ignore[no-untyped-call]
        self._wake(self.remaining)


async def _on_failure(_: object, __: object, call: aiohttp.TraceRequestExceptionParams) -> None:
    if isinstance(call.exception, aiohttp.ClientError | OSError):
        raise from_network(call.exception) from None


def _json(content: dict[str, Any]) -> MultipartParameters:
    return MultipartParameters(payload=content, multipart=None, files=None)


def _quieten_sdk() -> None:
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    for name in ("discord.http", "discord.gateway"):
        logging.getLogger(name).addFilter(_above_debug)


def _above_debug(record: logging.LogRecord) -> bool:
    """Drop the SDK's debug lines, which quote URLs and events with their interaction tokens."""
    return record.levelno > logging.DEBUG
