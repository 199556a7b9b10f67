"""Keeps a Socket Mode connection open, and hands its requests to the Bolt app."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from slack_bolt.adapter.socket_mode.async_internals import run_async_bolt_app
from slack_bolt.async_app import AsyncApp
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from trunkline.adapters.errors import Misconfigured, PlatformError, TryLater
from trunkline.adapters.protocol import Inbox
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable

logger = logging.getLogger(__name__)

LONGEST_PAUSE = 30.0
ACK_SECONDS = 3
MOST_WAITING = 1000
ROUTINE = ("warning", "refresh_requested")
"""The reasons with which Slack asks for a new socket every few hours."""


class _Connection(SocketModeClient):
    """The SDK's client, for a single connection.

    Left to reconnect by itself, it retries a spent URL or a revoked token for ever.
    """

    def __init__(
        self,
        app: AsyncApp,
        url: str,
        proxy: str | None,
        ping_seconds: float,
        on_hello: Callable[[int], Awaitable[None]],
    ) -> None:
        super().__init__(app_token="", logger=app.logger, ping_interval=ping_seconds)
        self.wss_uri = url
        self.proxy = proxy
        self.admitting = asyncio.Event()
        """Until it is set, requests wait in the SDK's queue."""
        self.ended = asyncio.Event()
        self.refreshing = False
        self._app = app
        self._on_hello = on_hello
        self._requests: set[asyncio.Task[object]] = set()
        self.socket_mode_request_listeners.append(self._answer)

    @property
    def hearing(self) -> bool:
        """aiohttp closes the socket when a ping goes unanswered for half the time between two."""
        socket = self.current_session
        return bool(socket is not None and self.admitting.is_set() and not socket.closed)

    async def open(self) -> None:
        try:
            async with asyncio.timeout(2 * self.ping_interval):
                await self.connect()  # type: ignore[no-untyped-call]
        except TimeoutError:
            raise TryLater("Slack's socket did not open.") from None

    async def finish(self) -> None:
        """Give the requests in hand the time that Slack allows them."""
        if self._requests:
            await asyncio.wait(self._requests, timeout=ACK_SECONDS)

    async def close(self) -> None:
        """Leave no task behind. What is cut short is not acknowledged, so Slack sends it again."""
        self.socket_mode_request_listeners.clear()
        for request in self._requests:
            request.cancel()
        await super().close()  # type: ignore[no-untyped-call]
        await asyncio.gather(*self._requests, return_exceptions=True)

    async def disconnect(self) -> None:
        with suppress(TimeoutError):  # aiohttp drops the connection when it is interrupted
            async with asyncio.timeout(1):
                await super().disconnect()  # type: ignore[no-untyped-call]

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        """The SDK calls this when the socket is closed or silent, or Slack asks for a new one."""
        self.ended.set()

    async def enqueue_message(self, message: str) -> None:
        if self.admitting.is_set() or self.message_queue.qsize() < MOST_WAITING:
            await super().enqueue_message(message)

    async def process_message(self) -> None:
        await self.admitting.wait()
        await super().process_message()  # type: ignore[no-untyped-call]

    async def run_message_listeners(self, message: dict[str, Any], raw_message: str) -> None:
        if message.get("type") == "disconnect":
            self.refreshing = message.get("reason") in ROUTINE
        elif message.get("type") == "hello":
            self._own_this_task()
            await self._on_hello(message.get("num_connections", 1))
        await super().run_message_listeners(message, raw_message)

    def _own_this_task(self) -> None:
        if task := asyncio.current_task():  # the SDK starts one for each message, and forgets it
            self._requests.add(task)
            task.add_done_callback(self._requests.discard)

    async def _answer(self, _client: object, request: SocketModeRequest) -> None:
        self._own_this_task()
        response = await run_async_bolt_app(self._app, request)
        if response.status == 200:
            await self.send_socket_mode_response({"envelope_id": request.envelope_id})


class SocketMode:
    """One socket, or two for the moment in which a new one relieves the old."""

    def __init__(
        self,
        app: AsyncApp,
        new_url: Callable[[], Awaitable[str]],
        mind_gap: Callable[[], Awaitable[None]],
        inbox: Inbox,
        proxy: str | None,
        ping_seconds: float,
    ) -> None:
        self._app = app
        self._new_url = new_url
        self._mind_gap = mind_gap
        self._inbox = inbox
        self._proxy = proxy
        self._ping_seconds = ping_seconds
        self._open: list[_Connection] = []
        self._connected_before = False
        self._most_reported = 1

    @property
    def hearing(self) -> bool:
        return any(connection.hearing for connection in self._open)

    async def run(self) -> NoReturn:
        """Receive until cancelled. Raises only `Misconfigured`."""
        backoff = Backoff(LONGEST_PAUSE)
        try:
            while True:
                started = time.monotonic()
                try:
                    await self._hold()
                except Misconfigured:
                    raise
                except PlatformError as error:
                    logger.warning("%s Connecting again.", error)
                    await backoff.wait(error)
                    continue
                if time.monotonic() - started > LONGEST_PAUSE:
                    backoff.reset()
                else:
                    await backoff.wait()
        finally:
            await asyncio.gather(*(connection.close() for connection in self._open))

    async def _hold(self) -> None:
        """Use a new connection until it ends, or until Slack asks for the next."""
        old = self._open[0] if self._open else None
        # Slack may still count the socket that this one replaces.
        greeted = partial(self._count_sockets, replaced=int(self._connected_before))
        url = await self._new_url()
        new = _Connection(self._app, url, self._proxy, self._ping_seconds, greeted)
        self._open.append(new)
        try:
            await new.open()
        except TryLater:
            await self._close(new)
            raise
        logger.info("Connected to Slack in Socket Mode")
        self._connected_before = True
        if not (old and await old.is_connected()):
            await self._mind_gap()
        new.admitting.set()
        if old:
            await old.finish()
            await self._close(old)
        await new.ended.wait()
        if not new.refreshing:
            logger.info("Slack's socket closed or fell silent. Connecting again.")
            await self._close(new)

    async def _count_sockets(self, total: int, *, replaced: int) -> None:
        """Warn if the app has more sockets than we have replicas: each event goes to only one."""
        sockets = total - replaced
        if sockets <= self._most_reported:
            return
        with suppress(Unavailable):  # it is only a hint, and the next socket gives another chance
            if sockets > (ours := await self._inbox.count_replicas()):
                self._most_reported = sockets
                logger.warning(
                    "The Slack app has %d open sockets, and this bot only %d. Unless a replica "
                    "has just died, another program uses the app and takes part of the messages. "
                    "Stop it, or give it an app of its own.",
                    sockets,
                    ours,
                )

    async def _close(self, connection: _Connection) -> None:
        await connection.close()
        self._open.remove(connection)  # only now, so that `run` completes a cancelled close
