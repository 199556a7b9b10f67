"""Runs a bot's tasks.

A `Runtime` works through the queues. A `Server` is `trunkline serve`: a runtime that also receives
the platforms' messages, opens the port and does the chores.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from functools import cache, partial
from itertools import count
from typing import TYPE_CHECKING

from trunkline.adapters.errors import OutcomeUnknown, TryLater
from trunkline.adapters.protocol import Route
from trunkline.agents.models.catalog import STARTER, ready
from trunkline.agents.models.pricing import rates_for
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import ConfigError
from trunkline.bot.app.assembly import Extensions
from trunkline.bot.app.process import is_structured, log_turn
from trunkline.bot.app.restart import Port, Running
from trunkline.bot.chat.inbound.intake import Listeners, PlatformInbox
from trunkline.bot.chat.runner import Runner
from trunkline.bot.chat.turns.turn import Turns
from trunkline.bot.config.tables import split_address
from trunkline.bot.engine.heartbeat import Heartbeat
from trunkline.bot.engine.outbox import Outbox
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.unreadable import requeue_readable
from trunkline.bot.engine.worker import Handler, Worker
from trunkline.bot.errors import Conflict, StoreError
from trunkline.bot.services.approvals import EXPIRY_LANE
from trunkline.bot.services.budgets.accounts import has_limit_from_chat
from trunkline.bot.services.budgets.meter import no_price, reports_cost
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import SHARED, Queue

if TYPE_CHECKING:
    from trunkline.bot.chat.workflows.service import Workflows

logger = logging.getLogger(__name__)

_OTHER_SLOTS = 5000
"""How many commands, or posts, run at once. Each spends most of its time waiting."""
_TICK_SECONDS = 15
_LOG_IN_SECONDS = 20
_TICKS_AN_HOUR = 3600 // _TICK_SECONDS
_STARTER_NOTE = (
    f"No model is configured, so this is {STARTER.rpartition('/')[2]}, a tiny starter: for a real "
    "one, set ANTHROPIC_API_KEY or OPENAI_API_KEY, or bot.model in config.toml."
)


class Runtime:
    """Serves the queues of one pool: the shared one, or the conversation of `run` or `chat`."""

    def __init__(self, services: Services, extensions: Extensions, pool: str = SHARED) -> None:
        tables, store = services.config.tables, services.store
        self._store = store
        self._platforms = services.platforms
        self._mcp = services.mcp
        self._events = services.events
        self._features = features = extensions.features.values()
        self._pool = pool
        self._shutdown_seconds = tables.limits.shutdown_seconds

        self.inboxes = {
            name: PlatformInbox(services, platform, extensions.handlers.arrivals, pool)
            for name, platform in services.platforms.items()
        }
        self.listeners = Listeners(self.inboxes, store)
        turns = Turns(services, extensions.plugins, features)
        self._drafts = turns.drafts
        self._names = services.names

        @cache
        def workflows() -> "Workflows":
            from trunkline.bot.chat.workflows.service import Workflows

            return Workflows(services, extensions.plugins)

        self.workflows = workflows
        if services.approvals.has_workflows:  # if not, only one whose handler is gone may wake
            self.workflows()
        runner = Runner(
            services, turns, lambda *wake: self.workflows().serve(*wake), extensions.work
        )
        self.can_pause = runner.can_pause
        outbox = Outbox(services.platforms, store, services.redact, services.outages)
        queues: dict[Queue, tuple[Handler, int]] = {
            "outbox": (outbox.serve, _OTHER_SLOTS),
            "control": (runner.serve_control, _OTHER_SLOTS),
            "turn": (runner.serve_turn, tables.limits.concurrent_turns),
            "listen": (self.listeners.serve, _OTHER_SLOTS),
        }
        self._new_worker = partial(
            Worker,
            store,
            queues,
            kinds=extensions.work,
            lease_seconds=tables.store.lease_seconds,
            log_outage=services.outages,
        )
        self.worker = self._new_worker(pool=pool, only="")

    async def work(self, worker: Worker | None = None) -> None:
        """Serve the inbox and the outbox until cancelled, by default with this pool's worker."""
        async with self._mcp, AsyncExitStack() as stack:
            for feature in self._features:
                if feature.listener:
                    stack.enter_context(self._events.listening(feature.listener))
                await stack.enter_async_context(feature.running())
            async with alongside(self._drafts.run(), self._names.run()):
                await (worker or self.worker).run()

    def connected(self) -> AbstractAsyncContextManager[object]:
        """Stay connected to every platform, so that posts can be sent, while the block runs."""
        return alongside(*(platform.stay_connected() for platform in self._platforms.values()))

    @asynccontextmanager
    async def standing_in(self, pool: str, conversation: str) -> AsyncIterator[None]:
        """Do one conversation's work in a pool while the block runs, but receive no messages."""
        worker = self._new_worker(pool=pool, only=conversation)
        async with self.connected(), alongside(self.work(worker)):
            yield
            worker.close("turn", "control")
            await worker.drain(self._shutdown_seconds)

    async def settled(self) -> None:
        """Wait until this pool's conversation has nothing left to do but wait for people."""
        while True:
            queued = await self._store.queued(self._pool)
            waiting = any(not each.item.lane.startswith(EXPIRY_LANE) for each in queued)
            if not (waiting or self.worker.busy):
                return
            await asyncio.sleep(0.02)


class Server:
    """Runs the shared pool's runtime, with all else that `trunkline serve` does."""

    def __init__(
        self, services: Services, extensions: Extensions, port: Port, *, listen: bool = True
    ) -> None:
        """If it does not `listen`, it is a worker, and receives nothing from the platforms."""
        self._config = services.config
        self._store = services.store
        self._catalog = services.catalog
        self._definitions = services.definitions
        self._budgets = services.budgets
        self._session_editor = services.session_editor
        self._events = services.events
        self._health = services.health
        self._outages = services.outages
        self._default_model = services.bindings.default_model
        self._extensions = extensions
        self._listen = listen
        self._port = port
        self._commands = services.commands
        self._runtime = Runtime(services, extensions)
        self._model_check = ModelCheck(services)
        lease_seconds = services.config.tables.store.lease_seconds
        self._heartbeat = Heartbeat(services.store, lease_seconds, services.outages)
        self._health.can_write = lambda: self._heartbeat.can_write
        self._health.listens = self._runtime.listeners.holds

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Serve every platform while the block runs, and then let turns finish."""
        runtime, worker, listeners = self._runtime, self._runtime.worker, self._runtime.listeners
        await self._model_check.announce(self._default_model)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(alongside(self._catalog.warm_up(self._default_model)))
            await self._extensions.prepare()
            if is_structured():
                stack.enter_context(self._events.listening(log_turn))
            await stack.enter_async_context(runtime.connected())
            await self._listen_at(self._address())
            await stack.enter_async_context(self._answering_http())
            if self._listen:
                await listeners.offer_roles()
                await stack.enter_async_context(alongside(listeners.run()))
            else:
                worker.close("listen")
            await stack.enter_async_context(
                alongside(runtime.work(), self._do_chores(), self._restore())
            )
            try:
                await stack.enter_async_context(self._heartbeat.beating())
            finally:  # the worker must be able to leave, even if the start is cut short here
                stack.callback(self._store.stop_waiting)
            self._health.is_serving = True
            yield
            self._health.is_serving, self._health.is_stopping = False, True
            worker.close("listen", "turn")
            listeners.close()
            await worker.drain(self._config.tables.limits.shutdown_seconds)

    async def finish_current(self) -> None:
        """Wait for the turns and commands that run now, and meanwhile go on taking others."""
        await self._runtime.worker.finish_current("turn", "control")

    async def wind_down(self) -> None:
        """Take nothing new, and wait for all that runs. Commands, such as /stop, go on longest."""
        self._health.is_serving, self._health.is_stopping = False, True
        worker = self._runtime.worker
        for queue in ("turn", "control"):
            worker.close(queue)
            await worker.finish_current(queue)

    def carry_on(self) -> None:
        """Take work again after `wind_down`."""
        self._health.is_serving, self._health.is_stopping = True, False
        self._runtime.worker.reopen("turn", "control")

    async def check(self, running: Running) -> None:
        """Raise what would end `serving` at its start, if this were to replace a running bot."""
        await self._model_check.announce(self._default_model)
        self._extensions.check_to_serve()
        address, in_use = self._address(), running.address
        if address and not (in_use and split_address(in_use)[1] == split_address(address)[1]):
            await self._listen_at(address)
        for name, settings in Running.of(self._config, address).adapters.items():
            platform = self._runtime.inboxes[name].platform
            await self._log_in(platform, is_changed=running.adapters.get(name) != settings)

    async def _log_in(self, platform: Platform, *, is_changed: bool) -> None:
        with suppress(TryLater, OutcomeUnknown, TimeoutError):  # a start waits these out
            async with asyncio.timeout(_LOG_IN_SECONDS), platform.adapter.connect():
                found = await platform.adapter.check_up(self._commands.menu) if is_changed else []
                if failed := [each.detail for each in found if each.outcome == "failed"]:
                    raise self._config.error(f"adapters.{platform.name}", " ".join(failed))

    def _address(self) -> str:
        """Give the address of `[http]`, if any. A worker shares the config, so it has its own."""
        http = self._config.tables.http
        if self._listen and (webhooks := self._webhooks()) and not http:
            fix = 'needs a port. Add [http] with listen = "127.0.0.1:8080".'
            raise self._config.error("http", f"{', '.join(webhooks)} {fix}")
        return (http and (http.listen if self._listen else http.worker_listen)) or ""

    async def _listen_at(self, address: str) -> None:
        try:
            await self._port.move_to(address)
        except OSError as error:
            key = "http.listen" if self._listen else "http.worker_listen"
            fix = f"{address} cannot be used: {error.strerror}. Choose another."
            raise self._config.error(key, fix) from None

    def _answering_http(self) -> AbstractAsyncContextManager[None]:
        if not self._port.sockets:
            return nullcontext()
        from trunkline.bot.app.http import application, serving_http

        webhooks = self._webhooks() if self._listen else None
        app = application(self._extensions.features.values(), webhooks)
        return serving_http(app, self._port.sockets)

    def _webhooks(self) -> dict[str, Route]:
        """Gather the paths to which platforms post.

        If adapters offer the same path, the first gets it. Each needs at least one of its own.
        """
        routes: dict[str, Route] = {}
        for name, inbox in self._runtime.inboxes.items():
            offered = inbox.platform.adapter.routes(inbox)
            if offered and offered.keys() <= routes.keys():
                raise self._config.error(f"adapters.{name}", f"another one has {min(offered)}.")
            routes = {**offered, **routes}
        return routes

    async def _restore(self) -> None:
        """Store again what the start stored, whenever the store may have come back without it."""
        rejoined, backoff = self._runtime.worker.rejoined, Backoff(longest=5)
        while True:
            await rejoined.wait()
            rejoined.clear()
            try:
                if self._listen:
                    await self._runtime.listeners.offer_roles()
                await self._extensions.prepare()
                await self._definitions.store_again()
            except (StoreError, Conflict) as error:
                self._outages(error)
                rejoined.set()
                await backoff.wait()

    async def _do_chores(self) -> None:
        """Tidy the store: old sessions, abandoned reservations, and items that were set aside."""
        hourly = [chore for each in self._extensions.features.values() for chore in each.chores]
        for tick in count():
            if tick % _TICKS_AN_HOUR == 0:
                if days := self._config.tables.store.retention_days:
                    await _attempt(self._session_editor.delete_old(days))
                for chore in hourly:
                    await _attempt(chore())
            await asyncio.sleep(_TICK_SECONDS if tick else 1)  # the worker first frees dead leases
            await _attempt(self._budgets.settle_abandoned())
            await _attempt(requeue_readable(self._store, self._extensions.work))


async def _attempt(chore: Awaitable[object]) -> None:
    """Do a chore. If it fails, log that: the others go on, and it is tried again next time."""
    try:
        await chore
    except Exception as error:
        logger.error("A chore failed. %s", error, exc_info=not isinstance(error, StoreError))


class ModelCheck:
    """Tells the operator, before the first turn, if a model is unusable or a poor choice."""

    def __init__(self, services: Services) -> None:
        self._tables = services.config.tables
        self._catalog = services.catalog
        self._store = services.store

    async def announce(self, name: str) -> None:
        """Fail if its key is missing. Warn if it is the starter, or if a budget needs its price."""
        if name == STARTER and not self._tables.bot.model:
            logger.warning(_STARTER_NOTE)
        if variable := self._catalog.missing_key(name):
            raise ConfigError(f"The model {name} needs a key. Set {variable}, or choose another.")
        model = (await ready(self._catalog.get(name))).info
        limited = self._tables.budgets.has_limit or await has_limit_from_chat(self._store)
        if limited and not reports_cost(self._tables, model) and not await rates_for(model):
            logger.warning("%s Until then its turns are refused.", no_price(name))
