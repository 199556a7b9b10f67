"""Answers `/healthz`, `/readyz` and `/metrics`. None of them names a person or a chat."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from typing import Literal, TypeVar

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from trunkline.agents.events import Retrying, TextDelta
from trunkline.agents.log.entries import ToolFinished
from trunkline.agents.messages import Usage
from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Message
from trunkline.bot.errors import StoreError
from trunkline.bot.operations.web_access import bearer, is_secret
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.events import (
    BotEvent,
    CallSettled,
    InSession,
    LogStored,
    Rated,
    TurnTaken,
)
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Backlog
from trunkline.bot.store.writes import SHARED, Queue

T = TypeVar("T")

AdapterState = Literal["listening", "standby", "silent", "disconnected"]

MAX_MODELS = 50
"""Owners can name any model or agent, so those past this number are counted as `other`."""

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_QUEUES: tuple[Queue, ...] = ("turn", "control", "outbox")
_STATUSES = ("completed", "exited", "suspended", "failed", "cancelled")
_ERRORS = ("model_retry", "tool", "refusal", "logged", "failed_item")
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
        app.cleanup_ctx.append(self._metrics.counting)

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
        async with asyncio.timeout(_STORE_SECONDS):
            return await reading
    except (StoreError, TimeoutError):
        return None


def _bounded(seen: set[str], label: str) -> str:
    if len(seen) < MAX_MODELS:
        seen.add(label)
    return label if label in seen else "other"


class Metrics:
    """Turns events into metrics. No label holds anything that a user or a model chooses."""

    def __init__(self, services: Services) -> None:
        self._events = services.events
        self._mcp = services.mcp
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"trunkline_{name}", help, labels, registry=registry)

        def seconds(name: str, help: str) -> Histogram:
            return Histogram(f"trunkline_{name}_seconds", help, registry=registry, buckets=_SECONDS)

        self._turns = counter("turns", "Turns, by how they ended.", "status")
        self._errors = counter("errors", "Things that went wrong.", "kind")
        self._tool_calls = counter("tool_calls", "Tool calls that have ended.")
        self._calls = counter("model_calls", "Attempts at model calls.", "model", "purpose")
        self._tokens = counter("tokens", "Tokens. Input includes cached ones.", "model", "type")
        self._cost = counter("cost_usd", "US dollars, where the price is known.", "model")
        self._unpriced = counter("unpriced_calls", "Model calls of unknown cost.", "model")
        self._ratings = counter("ratings", "Ratings given or changed.", "agent", "model", "rating")
        self._first_text = seconds("time_to_first_text", "From storing a message to model text.")
        self._duration = seconds("turn_duration", "From taking a turn up to storing its end.")
        self._models: set[str] = set()
        self._agents: set[str] = set()
        self._arrivals: dict[str, float] = {}
        """By lane, when the message that has no text yet was stored."""
        self._starts: dict[object, float] = {}
        """By task, when it took its turn."""
        for status in _STATUSES:  # a rate needs a zero to start from
            self._turns.labels(status)
        for kind in _ERRORS:
            self._errors.labels(kind)

    async def counting(self, _: web.Application) -> AsyncIterator[None]:
        """Count events, and the errors that are logged, for as long as the server runs."""
        logged, failed = self._errors.labels("logged"), self._errors.labels("failed_item")

        class Counting(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                logged.inc()
                failed.inc(getattr(record, "failed_item", False))

        handler = Counting(logging.ERROR)
        logging.getLogger("trunkline").addHandler(handler)
        try:
            with self._events.listening(self._count):
                yield
        finally:
            logging.getLogger("trunkline").removeHandler(handler)

    def render(
        self, backlog: Mapping[Queue, Backlog] | None, adapters: Mapping[str, bool]
    ) -> bytes:
        """Write every metric. With no `backlog` the store is down, and the queues are left out."""
        now = CollectorRegistry()

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"trunkline_{name}", help, labels, registry=now)

        gauge("store_up", "Whether the store answered.").set(backlog is not None)
        up = gauge("adapter_up", "Whether an adapter is ready.", "adapter")
        for name, is_up in adapters.items():
            up.labels(name).set(is_up)
        up = gauge("mcp_server_up", "Whether an MCP server is connected.", "server")
        for name, trouble in self._mcp.status().items():
            up.labels(name).set(trouble is None)
        depth = gauge("queue_depth", "Items in the store's queues.", "queue", "state")
        age = gauge("queue_age_seconds", "The longest wait of an item that is due.", "queue")
        if backlog is not None:
            for queue in _QUEUES:
                found = backlog.get(queue, Backlog())
                depth.labels(queue, "running").set(found.held)
                depth.labels(queue, "waiting").set(found.waiting)
                depth.labels(queue, "delayed").set(found.delayed)
                age.labels(queue).set(found.longest_wait)
        return generate_latest(self._registry) + generate_latest(now)

    def _count(self, event: BotEvent) -> None:
        match event:
            case TurnTaken():
                self._start_clocks(event)
            case InSession(session, TextDelta()) if self._arrivals:
                id = SessionId.parse(session)
                if not id.path and (arrival := self._arrivals.pop(id.conversation, None)):
                    self._first_text.observe(max(time.time() - arrival, 0))
            case InSession(_, Retrying()):
                self._errors.labels("model_retry").inc()
            case InSession(_, ToolFinished(is_error=is_error)):
                self._tool_calls.inc()
                self._errors.labels("tool").inc(is_error)
            case InSession(session, Result()) if "@" not in session:  # it never became a turn
                self._errors.labels("refusal").inc()
            case CallSettled(call, usage):
                self._count_call(call, usage)
            case Rated(rating):
                agent = _bounded(self._agents, rating.agent)
                model = _bounded(self._models, rating.model)
                self._ratings.labels(agent, model, rating.verdict).inc()
            case LogStored(result=Result(status=status)):
                self._turns.labels(status).inc()
                if started := self._starts.get(asyncio.current_task()):
                    self._duration.observe(time.monotonic() - started)

    def _start_clocks(self, taken: TurnTaken) -> None:
        task, lane, stored_at = asyncio.current_task(), taken.lane, taken.work.at
        assert task

        def stop_clocks(_: object) -> None:
            self._starts.pop(task, None)
            if self._arrivals.get(lane) == stored_at:  # the lane's next turn may have started
                del self._arrivals[lane]

        self._starts[task] = time.monotonic()
        if isinstance(taken.work.payload, Message) and not taken.begun:
            self._arrivals[lane] = stored_at
        task.add_done_callback(stop_clocks)

    def _count_call(self, call: Call, usage: Usage) -> None:
        model = _bounded(self._models, call.model)
        self._calls.labels(model, call.purpose).inc()
        self._cost.labels(model).inc(max(float(usage.cost or 0), 0))
        self._unpriced.labels(model).inc(usage.cost is None)
        for type, count in (
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
            ("cache_read", usage.cache_read_tokens),
            ("cache_write", usage.cache_write_tokens),
        ):
            self._tokens.labels(model, type).inc(max(count, 0))
