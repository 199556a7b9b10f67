"""The tasks of a running bot: its worker, and under `serve` its adapters and housekeeping."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext

from trunkline.adapters.protocol import Route
from trunkline.bindings.backoff import Backoff
from trunkline.bot.commands.declared import all_commands
from trunkline.bot.errors import Conflict, StoreError
from trunkline.bot.inbound.intake import PlatformInbox
from trunkline.bot.inbound.listening import Listeners
from trunkline.bot.outbound.outbox import Outbox
from trunkline.bot.oversight.requests import EXPIRY_LANE
from trunkline.bot.runner import Runner
from trunkline.bot.runtime.announcing import announce_model
from trunkline.bot.runtime.heartbeat import Heartbeat
from trunkline.bot.runtime.housekeeping import keep_house
from trunkline.bot.runtime.logs import is_structured, log_turn
from trunkline.bot.runtime.parts import Parts
from trunkline.bot.runtime.tasks import alongside
from trunkline.bot.store.writes import SHARED, Queue
from trunkline.bot.triggers.schedules.configured import start_configured
from trunkline.bot.worker import Handler, Worker

_OTHER_SLOTS = 5000
"""Commands and sends at once. Each waits on something else for most of its time."""


class Service:
    """Serves one pool: everything that is shared, or the conversation of `run` or `chat`."""

    def __init__(self, parts: Parts, pool: str = SHARED, *, only: str = "") -> None:
        tables, registry = parts.config.tables, all_commands(parts.plugins)
        self._parts = parts
        self._pool = pool
        self.inboxes = {
            name: PlatformInbox(platform=platform, parts=parts, registry=registry, pool=pool)
            for name, platform in parts.platforms.items()
        }
        self._listeners = Listeners(self.inboxes, parts.store)
        runner = Runner(parts, registry)
        self._serve_turn: Handler = runner.serve_turn
        self._is_serving = False
        outbox = Outbox(parts.platforms, parts.store, parts.kit.redact, parts.outages)
        queues: dict[Queue, tuple[Handler, int]] = {
            "outbox": (outbox.serve, _OTHER_SLOTS),
            "control": (runner.serve_control, _OTHER_SLOTS),
            "turn": (lambda job: self._serve_turn(job), tables.limits.concurrent_turns),
            "listen": (self._listeners.serve, _OTHER_SLOTS),
        }
        self._worker = Worker(
            parts.store,
            queues,
            pool=pool,
            only=only,
            lease_seconds=tables.store.lease_seconds,
            complain=parts.outages,
        )
        self._heartbeat = Heartbeat(parts.store, tables.store.lease_seconds, parts.outages)

    async def work(self) -> None:
        """Serve the inbox and the outbox until cancelled."""
        async with self._parts.mcp, self._tracing(), alongside(self._parts.drafts.run()):
            await self._worker.run()

    @asynccontextmanager
    async def serving(self, *, listen: bool) -> AsyncIterator[None]:
        """Serve every platform while the block runs, and then let turns finish."""
        parts = self._parts
        await announce_model(parts, parts.choices.default_model)
        await start_configured(parts)
        if is_structured():
            parts.turn_watchers.append(log_turn)
        async with AsyncExitStack() as stack:
            connections = (platform.stay_connected() for platform in parts.platforms.values())
            await stack.enter_async_context(alongside(*connections))
            await stack.enter_async_context(self._http(listen=listen))
            if listen:
                await self._listeners.offer_roles()
                await stack.enter_async_context(alongside(self._listeners.run()))
            else:
                self._worker.close("listen")
            await stack.enter_async_context(
                alongside(self.work(), keep_house(parts), self._restore(listen=listen))
            )
            try:
                await stack.enter_async_context(self._heartbeat.beating())
            finally:  # the worker must be able to leave, even if the start is cut short here
                stack.callback(parts.store.stop_waiting)
            self._is_serving = True
            yield
            self._is_serving = False
            self._worker.close("listen", "turn")
            self._listeners.close()
            await self._worker.drain(parts.config.tables.limits.shutdown_seconds)

    @asynccontextmanager
    async def standing_in(self) -> AsyncIterator[None]:
        """Serve while the block runs, and listen to nothing."""
        connections = (platform.stay_connected() for platform in self._parts.platforms.values())
        async with alongside(*connections), alongside(self.work()):
            yield
            self._worker.close("turn", "control")
            await self._worker.drain(self._parts.config.tables.limits.shutdown_seconds)

    async def _restore(self, *, listen: bool) -> None:
        """Store again what the start stored, whenever the store may have come back without it."""
        backoff = Backoff(longest=5)
        while True:
            await self._worker.rejoined.wait()
            self._worker.rejoined.clear()
            try:
                if listen:
                    await self._listeners.offer_roles()
                await start_configured(self._parts)
                await self._parts.definitions.store_again()
            except (StoreError, Conflict) as error:
                self._parts.outages(error)
                self._worker.rejoined.set()
                await backoff.wait()

    def _http(self, *, listen: bool) -> AbstractAsyncContextManager[None]:
        """A worker has the same config as the others, so it must keep off their address."""
        parts, routes = self._parts, self._routes() if listen else None
        http = parts.config.tables.http
        if routes and not http:
            fix = 'needs a port. Add [http] with listen = "127.0.0.1:8080".'
            raise parts.config.error("http", f"{', '.join(routes)} {fix}")
        if not http or not (address := http.listen if listen else http.worker_listen):
            return nullcontext()
        from trunkline.bot.monitoring.metrics import Metrics
        from trunkline.bot.web.probes import Probes
        from trunkline.bot.web.server import serving_http

        probes = Probes(
            parts=parts,
            metrics=Metrics(),
            listens=self._listeners.holds,
            can_write=lambda: self._heartbeat.can_write,
            is_serving=lambda: self._is_serving,
        )
        self._serve_turn = probes.metrics.timing(self._serve_turn)
        return serving_http(parts, address, probes, routes)

    def _tracing(self) -> AbstractAsyncContextManager[None]:
        if not (settings := self._parts.config.tables.tracing):
            return nullcontext()
        from trunkline.bot.monitoring.traces import exporting

        return exporting(self._parts, settings)

    def _routes(self) -> dict[str, Route]:
        """Of adapters that offer the same path, the first gets it. Each needs one of its own."""
        routes: dict[str, Route] = {}
        for name, inbox in self.inboxes.items():
            offered = inbox.platform.adapter.routes(inbox)
            if offered and offered.keys() <= routes.keys():
                taken = f"another one has {min(offered)}."
                raise self._parts.config.error(f"adapters.{name}", taken)
            routes = {**offered, **routes}
        return routes

    async def settled(self) -> None:
        """Wait until this pool's conversation has nothing left to do but wait for people."""
        while True:
            queued = await self._parts.store.queued(self._pool)
            waiting = any(not each.item.lane.startswith(EXPIRY_LANE) for each in queued)
            if not (waiting or self._worker.busy):
                return
            await asyncio.sleep(0.02)
