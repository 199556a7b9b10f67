"""Holds the gateway connection, resuming where it can and rationing new sessions.

`Client.connect` is not used: it dials a process-wide URL, reconnects with no pause after a close,
and fails with an AttributeError when its very first attempt does not get through.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from yarl import URL

from trunkline.adapters.discord.errors import wrong_token
from trunkline.adapters.discord.sdk import CALL_SECONDS, Client, Event
from trunkline.adapters.errors import Misconfigured
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

IDENTIFY_SECONDS = 5.0
SCARCE_IDENTIFIES = 100
LONGEST_PAUSE = 60.0
DISALLOWED_INTENT = 4014
WITHOUT_CONTENT = (
    "Message Content Intent is off, so the bot reads only direct messages and those that mention "
    "it. It cannot follow a thread, or read earlier messages and alerts. For those, turn the "
    "intent on, on the Bot page of the Discord Developer Portal, and restart the bot."
)


async def allowance(client: Client) -> Any:
    """The gateway's URL, and how many more sessions may be started."""
    return await client.http.request(discord.http.Route("GET", "/gateway/bot"))


class Gateway:
    """One shard's connection, which passes each event to `deliver` and waits for it."""

    def __init__(
        self,
        adapter: str,
        client: Client,
        url: str | None,
        deliver: Callable[[Event], Awaitable[None]],
    ) -> None:
        self._adapter = adapter
        self._client = client
        self._url = url
        self._deliver = deliver
        self._socket: DiscordWebSocket | None = None
        self._front_door = URL()
        self._next_identify = 0.0
        self._alive_until = 0.0

    @property
    def hearing(self) -> bool:
        """Whether a session is open, and its last frame is more recent than a heartbeat allows."""
        return time.monotonic() < self._alive_until

    async def run(self) -> None:
        """Receive until cancelled. Raises only `Misconfigured`."""
        # What an earlier run left unread would arrive ahead of the gap that it belongs in.
        self._client.events.clear()
        if not self._client.asked.message_content:
            self._do_without_content()
        backoff = Backoff(LONGEST_PAUSE)
        try:
            while True:
                started = time.monotonic()
                failure = await self._hold()
                if time.monotonic() - started > LONGEST_PAUSE:
                    backoff.reset()
                await backoff.wait(failure)
        finally:
            await self._close(1000)  # this code ends the session, so the bot shows as offline

    async def _hold(self) -> Exception | None:
        """Use one connection until it ends, and return the failure that ended it, if one did."""
        try:
            self._socket = await self._open()
            while True:
                await self._poll(self._socket)
                if self._socket.session_id:
                    self._alive_until = time.monotonic() + self._socket._max_heartbeat_timeout
                while self._client.events:
                    await self._deliver(self._client.events.popleft())
        except Misconfigured:
            raise
        except ReconnectWebSocket:
            logger.info("%s: Discord's gateway closed or fell silent; reconnecting", self._adapter)
        except discord.ConnectionClosed as closed:
            if closed.code == DISALLOWED_INTENT and self._client.asked.message_content:
                self._do_without_content()
            elif closed.code != 1000:
                raise self._mistake(closed.code) from None
        except Exception as error:
            logger.warning("%s: Discord's gateway failed; reconnecting: %r", self._adapter, error)
            await self._close(4000)  # this code leaves the session open to be resumed
            return error
        finally:
            self._alive_until = 0.0
        return None

    async def _poll(self, socket: DiscordWebSocket) -> None:
        """Read one frame. An event that the SDK cannot parse is skipped, on the same connection."""
        before = socket.sequence
        try:
            await socket.poll_event()
        except Exception:
            if socket.sequence in (before, None):  # the SDK counts an event before it parses it
                raise
            logger.exception("%s: skipped an unreadable event of Discord's", self._adapter)

    def _do_without_content(self) -> None:
        logger.warning("%s: %s", self._adapter, WITHOUT_CONTENT)
        self._client.asked.message_content = False
        self._socket = None  # a session keeps its intents, so it cannot be resumed

    async def _open(self) -> DiscordWebSocket:
        last = self._socket
        if last and last.session_id:
            # The session's own host gets one try, since it may be gone for good.
            url, last.gateway = last.gateway, self._front_door
            opening = DiscordWebSocket.from_client(
                self._client,
                gateway=url,
                resume=True,
                session=last.session_id,
                sequence=last.sequence,
            )
        else:
            url = self._front_door = await self._wait_to_identify()
            opening = DiscordWebSocket.from_client(self._client, gateway=url, initial=True)
        async with asyncio.timeout(CALL_SECONDS):
            socket = await opening
        if socket._keep_alive and socket._keep_alive.interval:
            # Each heartbeat is answered, so a longer silence means a dead connection.
            socket._max_heartbeat_timeout = 1.5 * socket._keep_alive.interval
        return socket

    async def _wait_to_identify(self) -> URL:
        """Discord resets the token of a bot that starts over 1,000 sessions in a day.

        Its own count is used, because a process in a crash loop remembers nothing.
        """
        await asyncio.sleep(self._next_identify - time.monotonic())
        answer = await allowance(self._client)
        limit = answer["session_start_limit"]
        if limit["remaining"] < SCARCE_IDENTIFIES:
            wait = limit["reset_after"] / 1000 / max(limit["remaining"], 1)
            logger.warning(
                "%s: Discord allows only %d more sessions today; waiting %.0f s to start one",
                self._adapter,
                limit["remaining"],
                wait,
            )
            await asyncio.sleep(wait)
        self._next_identify = time.monotonic() + IDENTIFY_SECONDS
        return URL(self._url or answer["url"])

    async def _close(self, code: int) -> None:
        with suppress(TimeoutError):  # aiohttp drops the connection when it is interrupted
            async with asyncio.timeout(1):
                if self._socket:
                    await self._socket.close(code)
                if dialled := self._client.http.socket:
                    await dialled.close(code=code)

    def _mistake(self, code: int) -> Misconfigured:
        if code == 4004:
            return wrong_token(self._adapter)
        fix = f"Check adapters.{self._adapter}.gateway_url."
        if code == 4011:
            fix = "The bot is in too many servers for one shard, which is all that it uses."
        return Misconfigured(
            f"Discord's gateway refused the adapter {self._adapter!r} with code {code}. {fix}"
        )
