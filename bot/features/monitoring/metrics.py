"""What this process has done, and how the queues stand, for Prometheus."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log.entries import ToolFinished
from trunkline.agents.messages import Usage
from trunkline.agents.result import Result
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WORK, Message
from trunkline.bot.engine.worker import Handler
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Backlog
from trunkline.bot.store.writes import Queue

MAX_MODELS = 50
"""Owners can name any model, so those past this number are counted as `other`."""

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_QUEUES: tuple[Queue, ...] = ("turn", "control", "outbox")
_STATUSES = ("completed", "exited", "suspended", "failed", "cancelled")
_ERRORS = ("model_retry", "tool", "refusal", "logged", "failed_item")


class Metrics:
    """No label holds a person, a channel or anything else that a user or a model chooses."""

    def __init__(self) -> None:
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
        self._first_text = seconds("time_to_first_text", "From storing a message to model text.")
        self._duration = seconds("turn_duration", "From taking a turn up to storing its end.")
        self._mcp_status: Callable[[], Mapping[str, str | None]] = dict
        self._models: set[str] = set()
        self._arrivals: dict[str, float] = {}
        self._starts: dict[object, float] = {}
        for status in _STATUSES:  # a rate needs a zero to start from
            self._turns.labels(status)
        for kind in _ERRORS:
            self._errors.labels(kind)

    @contextmanager
    def watching(self, parts: Services) -> Iterator[None]:
        self._mcp_status = parts.mcp.status
        parts.watchers.append(self._hear)
        parts.turn_watchers.append(self._hear_turn)
        parts.budgets.watchers.append(self._hear_call)
        logged, failed = self._errors.labels("logged"), self._errors.labels("failed_item")

        class Counting(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                logged.inc()
                failed.inc(getattr(record, "failed_item", False))

        handler = Counting(logging.ERROR)
        logging.getLogger("trunkline").addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger("trunkline").removeHandler(handler)

    def timing(self, serve_turn: Handler) -> Handler:
        """A lane's next turn may start before the last one's task has quite ended."""

        async def timed(job: Job) -> None:
            lane, work = job.lease.item.lane, WORK.decode(job.lease.item.body)
            self._starts[asyncio.current_task()] = time.monotonic()
            if isinstance(work.what, Message) and not job.lease.mark:
                self._arrivals[lane] = work.at
            try:
                await serve_turn(job)
            finally:
                del self._starts[asyncio.current_task()]
                if self._arrivals.get(lane) == work.at:
                    del self._arrivals[lane]

        return timed

    def render(
        self, backlog: Mapping[Queue, Backlog] | None, adapters: Mapping[str, bool]
    ) -> bytes:
        """With no `backlog` the store is down, and the queues are left out and not shown empty."""
        now = CollectorRegistry()

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"trunkline_{name}", help, labels, registry=now)

        gauge("store_up", "Whether the store answered.").set(backlog is not None)
        up = gauge("adapter_up", "Whether an adapter is ready.", "adapter")
        for name, is_up in adapters.items():
            up.labels(name).set(is_up)
        up = gauge("mcp_server_up", "Whether an MCP server is connected.", "server")
        for name, trouble in self._mcp_status().items():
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

    def _hear(self, session: str, news: Event | Result) -> None:
        match news:
            case TextDelta() if "/" not in session:
                if arrival := self._arrivals.pop(session.partition("@")[0], None):
                    self._first_text.observe(max(time.time() - arrival, 0))
            case Retrying():
                self._errors.labels("model_retry").inc()
            case ToolFinished():
                self._tool_calls.inc()
                self._errors.labels("tool").inc(news.is_error)
            case Result() if "@" not in session:  # it never became a turn
                self._errors.labels("refusal").inc()

    def _hear_turn(self, session: str, _: int, result: Result) -> None:
        self._turns.labels(result.status).inc()
        if started := self._starts.get(asyncio.current_task()):
            self._duration.observe(time.monotonic() - started)

    def _hear_call(self, call: Call, usage: Usage) -> None:
        if len(self._models) < MAX_MODELS:
            self._models.add(call.model)
        model = call.model if call.model in self._models else "other"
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
