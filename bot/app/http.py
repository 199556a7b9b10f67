"""The one port that `[http]` opens. Nothing imports this file without that table."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web

from trunkline.adapters.protocol import Route
from trunkline.bot.config.tables import split_address
from trunkline.bot.features.api.routes import api
from trunkline.bot.features.dashboard import routes as dashboard
from trunkline.bot.features.hooks import routes as hooks
from trunkline.bot.features.monitoring.probes import Probes
from trunkline.bot.services.services import Services

_CLOSING_SECONDS = 2
"""For the requests that are under way."""


def application(
    parts: Services, probes: Probes, events: Mapping[str, Route] | None
) -> web.Application:
    """`events` are the paths to which platforms post. A worker has None, and only its probes."""
    app = web.Application()
    app.add_routes(probes.routes())
    if events is not None:
        app.add_routes([web.post(path, route) for path, route in events.items()])
        app.add_routes([*hooks.routes(parts), *dashboard.routes(parts)])
        app.add_subapp("/api", api(parts))
    return app


@asynccontextmanager
async def serving_http(
    parts: Services, address: str, probes: Probes, events: Mapping[str, Route] | None
) -> AsyncIterator[None]:
    app = application(parts, probes, events)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSING_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address)).start()
        except OSError as error:
            key = "http.worker_listen" if events is None else "http.listen"
            fix = f"{address} cannot be used: {error.strerror}. Choose another."
            raise parts.config.error(key, fix) from None
        with probes.metrics.watching(parts):
            yield
    finally:
        await runner.cleanup()
