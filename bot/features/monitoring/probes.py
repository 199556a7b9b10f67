"""`/healthz`, `/readyz` and `/metrics`. None of them tells of a person, a chat or an address."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Probes:
    parts: Services
    metrics: Metrics
    listens: Callable[[str], bool]
    """Whether this replica should be hearing the adapter of that name."""
    can_write: Callable[[], bool]
    """Whether the store took this replica's last routine write."""
    is_serving: Callable[[], bool]

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._health),
            web.get("/readyz", self._readiness),
            web.get("/metrics", self._metrics),
        ]

    async def _health(self, _: web.Request) -> web.Response:
        """It asks nothing else, since a restart cures no outage of the store or a platform."""
        return web.json_response({"status": "ok"})

    async def _readiness(self, _: web.Request) -> web.Response:
        can_read = await _in_time(self.parts.store.get(["ready"])) is not None
        store = "down" if not can_read else "ok" if self.can_write() else "read-only"
        adapters, serving = self._adapters(), self.is_serving()
        ready = serving and store == "ok" and all(each in _READY for each in adapters.values())
        report = {"ready": ready, "serving": serving, "store": store, "adapters": adapters}
        return web.json_response(report, status=200 if ready else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        http = self.parts.config.tables.http
        if http and http.metrics_token and not is_secret(http.metrics_token, bearer(request)):
            raise web.HTTPUnauthorized(
                text="Send http.metrics_token as Authorization: Bearer TOKEN.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        backlog = await _in_time(self.parts.store.backlog(SHARED))
        adapters = {name: state in _READY for name, state in self._adapters().items()}
        body = self.metrics.render(backlog, adapters)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _adapters(self) -> dict[str, AdapterState]:
        return {name: self._state(each) for name, each in self.parts.platforms.items()}

    def _state(self, platform: Platform) -> AdapterState:
        if not platform.connected.is_set():
            return "disconnected"
        if not self.listens(platform.name):
            return "standby"
        return "listening" if platform.adapter.hearing else "silent"


async def _in_time(reading: Awaitable[T]) -> T | None:
    """None if the store fails or hangs. The worker logs why."""
    try:
        return await asyncio.wait_for(reading, _STORE_SECONDS)
    except (StoreError, TimeoutError):
        return None
