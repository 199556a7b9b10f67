"""Serves the one port of `[http]`. Without that table, nothing imports this file."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from socket import socket

from aiohttp import web

from trunkline.adapters.protocol import Route
from trunkline.bot.services.feature import Feature

_CLOSING_SECONDS = 2
"""How long the requests that are under way get to finish."""


def application(
    features: Iterable[Feature], webhooks: Mapping[str, Route] | None
) -> web.Application:
    """Gather the routes. `webhooks` are the paths to which platforms post, or None in a worker."""
    app = web.Application()
    app.add_routes(web.post(path, route) for path, route in (webhooks or {}).items())
    for feature in features:
        feature.worker_routes(app)
        if webhooks is not None:
            feature.routes(app)
    return app


@asynccontextmanager
async def serving_http(app: web.Application, sockets: Iterable[socket]) -> AsyncIterator[None]:
    """Answer on the sockets while the block runs, and leave them open."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSING_SECONDS)
    await runner.setup()
    try:
        for each in sockets:
            await web.SockSite(runner, each.dup()).start()
        yield
    finally:
        await runner.cleanup()
