"""Serves HTTP and WebSockets on 127.0.0.1, for the stand-in platforms and the scripted model."""

import asyncio
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from aiohttp import WSMsgType, web

T = TypeVar("T")
Json = dict[str, Any]

PATIENCE = 20.0


async def until(condition: Callable[[], T | None], timeout: float = PATIENCE) -> T:
    """Wait until `condition()` is true, and return its value."""
    async with asyncio.timeout(timeout):
        while not (value := condition()):  # noqa: ASYNC110 (it may be about another process)
            await asyncio.sleep(0.01)
    return value


class LoopbackServer(ABC):
    """Listens on a free port of 127.0.0.1 inside `async with`."""

    url: str

    @abstractmethod
    def route(self, app: web.Application) -> None:
        """Add the server's routes."""

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=64 * 2**20)
        self.route(app)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.cleanup()


class Link:
    """Holds a bot's WebSocket. Writes are queued, so a bot that stops reading holds up nobody."""

    def __init__(self, idle_seconds: float) -> None:
        self.socket = web.WebSocketResponse(
            autoping=False, compress=False, timeout=1, receive_timeout=idle_seconds
        )
        self.silent = False
        """Whether to send nothing more, not even a pong."""
        self._writes: asyncio.Queue[Callable[[], Awaitable[object]]] = asyncio.Queue()
        self._pings: dict[bytes, bool] = {}

    def send(self, text: str) -> None:
        self._writes.put_nowait(partial(self.socket.send_str, text))

    def close(self, code: int = 1000, reason: str = "") -> None:
        self._writes.put_nowait(partial(self.socket.close, code=code, message=reason.encode()))

    def has_answered(self, ping: bytes) -> bool:
        """Send this ping unless it was sent already, and say whether its pong has come."""
        if ping not in self._pings:
            self._pings[ping] = False
            self._writes.put_nowait(partial(self.socket.ping, ping))
        return self._pings[ping]

    async def serve(self, handle: Callable[[Any], None]) -> None:
        """Pass on each frame's JSON, until the bot leaves or has been idle for too long."""
        writer = asyncio.create_task(self._write())
        try:
            with suppress(TimeoutError):
                async for frame in self.socket:
                    if frame.type is WSMsgType.TEXT:
                        handle(json.loads(frame.data))
                    elif frame.type is WSMsgType.PING:
                        self._writes.put_nowait(partial(self.socket.pong, frame.data))
                    elif frame.type is WSMsgType.PONG:
                        self._pings[bytes(frame.data)] = True
        finally:
            writer.cancel()

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while True:
                write = await self._writes.get()
                if not self.silent:
                    await write()


async def until_one_answers(links: Callable[[], Iterable[Link]]) -> None:
    """Wait for a pong. An open socket proves nothing: its process may be frozen or just killed."""
    ping = secrets.token_bytes(8)
    await until(lambda: any(link.has_answered(ping) for link in links()))
