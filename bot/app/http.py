"""Serves the one port of `[http]`. Without that table, nothing imports this file."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web

from trunkline.adapters.protocol import Route
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import split_address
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
async def serving_http(
    app: web.Application, address: str, config: Config, key: str
) -> AsyncIterator[None]:
    """Answer at the address while the block runs. `key` is where the config gives it."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSING_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address)).start()
        except OSError as error:
            fix = f"{address} cannot be used: {error.strerror}. Choose another."
            raise config.error(key, fix) from None
        yield
    finally:
        await runner.cleanup()
