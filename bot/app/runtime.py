"""The tasks of a running bot: its worker, and under `serve` its adapters and housekeeping."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from importlib import import_module
from itertools import count

from trunkline.adapters.protocol import Route
from trunkline.bindings.backoff import Backoff
from trunkline.bot.app.assembly import Extensions
from trunkline.bot.app.process import is_structured, log_turn
from trunkline.bot.app.unmoved import unmoved_in_chat
from trunkline.bot.chat.inbound.intake import Listeners, PlatformInbox
from trunkline.bot.chat.runner import Runner
from trunkline.bot.chat.turns.turn import Turns
from trunkline.bot.engine.heartbeat import Heartbeat
from trunkline.bot.engine.outbox import Outbox
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.unreadable import requeue_readable
from trunkline.bot.engine.worker import Handler, Worker
from trunkline.bot.errors import Conflict, StoreError
from trunkline.bot.operations.model_check import ModelCheck
from trunkline.bot.services.approvals import EXPIRY_LANE
from trunkline.bot.services.events import BotEvent, InSession, LogStored
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import SHARED, Queue

logger = logging.getLogger(__name__)


async def keep_house(parts: Services, extensions: Extensions) -> None:
    days = parts.config.tables.store.retention_days
    for tick in count():
        if days and not tick % 240:
            await _attempt(parts.session_editor.delete_old(days))
            if "shell" not in extensions.features:
                history = import_module("trunkline.bot.features.shell.history")
                await _attempt(history.prune_histories(parts.config, parts.store))
        if not tick % 240:
            for feature in extensions.features.values():
                for chore in feature.chores:
                    await _attempt(chore())
        await asyncio.sleep(15 if tick else 1)  # first let the worker free dead leases
        await _attempt(parts.budgets.settle_abandoned())
        await _attempt(requeue_readable(parts.store))


async def _attempt(chore: Awaitable[object]) -> None:
    """Log a chore's failure. The others go on, and it has another try at its next time."""
    try:
        await chore
    except Exception as error:
        logger.error("A chore failed. %s", error, exc_info=not isinstance(error, StoreError))


async def announce_model(parts: Services, name: str) -> None:  # transitional
    await ModelCheck(parts).announce(name)


_OTHER_SLOTS = 5000
"""Commands and sends at once. Each waits on something else for most of its time."""


class Runtime:
    """Serves one pool: everything that is shared, or the conversation of `run` or `chat`."""

    def __init__(
        self, parts: Services, extensions: Extensions, pool: str = SHARED, *, only: str = ""
    ) -> None:
        self._extensions, self._features = extensions, extensions.features
        tables = parts.config.tables
        self._parts = parts
        self._pool = pool
        self.inboxes = {
            name: PlatformInbox(parts, platform, pool) for name, platform in parts.platforms.items()
        }
        self._listeners = Listeners(self.inboxes, parts.store)
        features = [*self._features.values(), *unmoved_in_chat(parts, self._features)]
        self._kinds = [kind for each in features for kind in each.work]
        turns = Turns(
            parts,
            extensions.plugins,
            context=[each.context for each in features if each.context],
            on_first_message=[each.on_first_message for each in features if each.on_first_message],
        )
        runner, self._drafts = Runner(parts, turns, self._kinds), turns.drafts
        self.can_pause = runner.can_pause
        self._serve_turn: Handler = runner.serve_turn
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
            kinds=self._kinds,
            lease_seconds=tables.store.lease_seconds,
            complain=parts.outages,
        )
        self._heartbeat = Heartbeat(parts.store, tables.store.lease_seconds, parts.outages)
        parts.health.can_write = lambda: self._heartbeat.can_write
        parts.health.listens = self._listeners.holds

    async def work(self) -> None:
        """Serve the inbox and the outbox until cancelled."""
        async with self._parts.mcp, AsyncExitStack() as stack:
            stack.enter_context(self._parts.events.listening(self._tell_watchers))
            for feature in self._features.values():
                if feature.listener:
                    stack.enter_context(self._parts.events.listening(feature.listener))
                if feature.running:
                    await stack.enter_async_context(feature.running())
            async with alongside(self._drafts.run()):
                await self._worker.run()

    def _tell_watchers(self, event: BotEvent) -> None:  # transitional
        match event:
            case InSession():
                self._parts.tell(event.session, event.event)
            case LogStored(result=None):
                for hear in self._parts.compact_watchers:
                    hear(event.session, event.length)
            case LogStored() if event.result:
                for watch in self._parts.turn_watchers:
                    watch(event.session, event.length, event.result)

    async def _prepare(self) -> None:
        if "schedules" not in self._features:
            old = import_module("trunkline.bot.features.schedules.configured")
            await old.start_configured(self._parts)
        for feature in self._features.values():
            if feature.prepare:
                await feature.prepare()

    @asynccontextmanager
    async def serving(self, *, listen: bool) -> AsyncIterator[None]:
        """Serve every platform while the block runs, and then let turns finish."""
        parts = self._parts
        await announce_model(parts, parts.choices.default_model)
        await self._prepare()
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
                alongside(
                    self.work(), keep_house(parts, self._extensions), self._restore(listen=listen)
                )
            )
            try:
                await stack.enter_async_context(self._heartbeat.beating())
            finally:  # the worker must be able to leave, even if the start is cut short here
                stack.callback(parts.store.stop_waiting)
            parts.health.is_serving = True
            yield
            parts.health.is_serving = False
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
                await self._prepare()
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
        from trunkline.bot.app.http import serving_http

        return serving_http(parts, address, None, routes)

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


class Service(Runtime):
    def __init__(self, parts: Services, pool: str = SHARED, *, only: str = "") -> None:
        super().__init__(parts, parts.extensions[0], pool, only=only)
