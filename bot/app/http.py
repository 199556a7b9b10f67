"""The one port that `[http]` opens. Nothing imports this file without that table."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from importlib import import_module
from typing import Any

from aiohttp import web

from trunkline.adapters.protocol import Route
from trunkline.bot.config.tables import split_address
from trunkline.bot.services.services import Services

_CLOSING_SECONDS = 2
"""For the requests that are under way."""


def application(
    parts: Services, probes: Any, events: Mapping[str, Route] | None
) -> web.Application:
    """`events` are the paths to which platforms post. A worker has None, and only its probes."""
    app = web.Application()
    features = parts.extensions[0].features
    if "monitoring" not in features:
        app.add_routes(probes.routes())
    if events is not None:
        app.add_routes([web.post(path, route) for path, route in events.items()])
        for name in ("hooks", "dashboard"):
            if name not in features:
                app.add_routes(import_module(f"trunkline.bot.features.{name}.routes").routes(parts))
        if "api" not in features:
            app.add_subapp("/api", import_module("trunkline.bot.features.api.routes").api(parts))
    for feature in features.values():
        if feature.worker_routes:
            feature.worker_routes(app)
        if feature.routes and events is not None:
            feature.routes(app)
    return app


@asynccontextmanager
async def serving_http(
    parts: Services, address: str, probes: Any, events: Mapping[str, Route] | None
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
        with probes.metrics.watching(parts) if probes else nullcontext():
            yield
    finally:
        await runner.cleanup()
