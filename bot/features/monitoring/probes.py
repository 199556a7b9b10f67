"""Answers `/healthz`, `/readyz` and `/metrics`. None of them names a person or a chat."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Literal, TypeVar

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from trunkline.bot.engine.platforms import Platform
from trunkline.bot.errors import StoreError
from trunkline.bot.features.monitoring.metrics import Metrics
from trunkline.bot.operations.web_access import bearer, is_secret
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import SHARED

T = TypeVar("T")

AdapterState = Literal["listening", "standby", "silent", "disconnected"]

_STORE_SECONDS = 2
_READY = ("listening", "standby")


class Probes:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._platforms = services.platforms
        self._health = services.health
        self._http = services.config.tables.http
        self._metrics = Metrics(services)

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/healthz", self._liveness)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._scrape)
        app.cleanup_ctx.append(self._counting)

    async def _counting(self, _: web.Application) -> AsyncIterator[None]:
        with self._metrics.counting():
            yield

    async def _liveness(self, _: web.Request) -> web.Response:
        """Always say yes, since a restart cures no outage of the store or a platform."""
        return web.json_response({"status": "ok"})

    async def _readiness(self, _: web.Request) -> web.Response:
        can_read = await _in_time(self._store.get(["ready"])) is not None
        store = "down" if not can_read else "ok" if self._health.can_write() else "read-only"
        adapters, serving = self._adapters(), self._health.is_serving
        ready = serving and store == "ok" and all(each in _READY for each in adapters.values())
        report = {"ready": ready, "serving": serving, "store": store, "adapters": adapters}
        return web.json_response(report, status=200 if ready else 503)

    async def _scrape(self, request: web.Request) -> web.Response:
        http = self._http
        if http and http.metrics_token and not is_secret(http.metrics_token, bearer(request)):
            raise web.HTTPUnauthorized(
                text="Send http.metrics_token as Authorization: Bearer TOKEN.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        backlog = await _in_time(self._store.backlog(SHARED))
        adapters = {name: state in _READY for name, state in self._adapters().items()}
        body = self._metrics.render(backlog, adapters)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _adapters(self) -> dict[str, AdapterState]:
        return {name: self._state(each) for name, each in self._platforms.items()}

    def _state(self, platform: Platform) -> AdapterState:
        if not platform.connected.is_set():
            return "disconnected"
        if not self._health.listens(platform.name):
            return "standby"
        return "listening" if platform.adapter.hearing else "silent"


async def _in_time(reading: Awaitable[T]) -> T | None:
    """Read the store, or give None if it fails or hangs. The worker logs why."""
    try:
        return await asyncio.wait_for(reading, _STORE_SECONDS)
    except (StoreError, TimeoutError):
        return None
