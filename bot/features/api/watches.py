"""Requests that stay open. Each keeps reading the store, so their number has a limit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from trunkline.bot.features.api.exchange import Declined

MAX_WATCHES = 100


class Watches:
    def __init__(self) -> None:
        self._open = 0
        self._closing = False

    @contextmanager
    def watch(self, request: web.Request) -> Iterator[Callable[[], bool]]:
        """Gives a test of whether to stop: the client has left, or the server is closing."""
        if self._open >= MAX_WATCHES:
            raise Declined(503, f"{MAX_WATCHES} requests are already waiting or streaming.")
        self._open += 1
        try:
            yield lambda: self._closing or not request.transport or request.transport.is_closing()
        finally:
            self._open -= 1

    async def close(self, _: web.Application) -> None:
        self._closing = True
