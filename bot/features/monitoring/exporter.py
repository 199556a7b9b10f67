"""Sends traces to a collector: each turn's once it is stored, or a whole session's."""

import asyncio
import logging
import math
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

from trunkline.adapters.messages import Finding
from trunkline.bindings.backoff import pause_after
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.logs import QUIET_SECONDS
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import StoreError
from trunkline.bot.features.monitoring import TracingSettings
from trunkline.bot.features.monitoring.collector import Collector, NotTaken
from trunkline.bot.operations.spans import Span
from trunkline.bot.operations.traces import TraceReader
from trunkline.bot.services.events import BotEvent, CallSettled, LogStored
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""Turns, each as a session ID and an index, and calls that no log has."""
_GATHER_SECONDS = 0.2
_LONGEST_PAUSE = 30
_FAREWELL_SECONDS = 2
_CHECK_SECONDS = 5
_BATCH_SPANS = 512
_BATCH_CHARACTERS = 1024 * 1024


@dataclass(slots=True)
class Batch:
    spans: list[Span] = field(default_factory=list)
    size: int = 0

    def add(self, span: Span) -> None:
        self.spans.append(span)
        self.size += sum(len(each) for each in span.attributes.values() if isinstance(each, str))

    @property
    def is_full(self) -> bool:
        return len(self.spans) >= _BATCH_SPANS or self.size >= _BATCH_CHARACTERS


class TraceExporter:
    """Notes where each turn ended, and reads and sends its spans later, off the turn's path."""

    def __init__(self, services: Services, settings: TracingSettings) -> None:
        self._settings = settings
        self._events = services.events
        self._traces = TraceReader(services)
        self._turns: deque[LogStored | CallSettled] = deque()
        self._batch = Batch()
        self._noted = asyncio.Event()
        self._is_down = False
        self._warned: dict[str, float] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Send each turn's trace once the turn is stored, for as long as the block runs."""
        with closing(Collector(self._settings)) as collector:
            try:
                with self._events.listening(self._note):
                    async with alongside(self._run(collector)):
                        yield
            finally:
                await self._finish(collector)

    async def send_session(self, session: SessionId, *, content: bool) -> int:
        """Send a session's spans, and count them. Content goes only if the config allows it too."""
        batch, sent, content = Batch(), 0, content and self._settings.content
        with closing(Collector(self._settings)) as collector:
            async for span in self._traces.of_session(session, content=content):
                if batch.is_full:
                    await collector.send(batch.spans)
                    batch = Batch()
                batch.add(span)
                sent += 1
            if sent:
                await collector.send(batch.spans)
        return sent

    async def check_up(self) -> list[Finding]:
        """Send one span, as some collectors take an empty request that they could not read."""
        trace, now = secrets.token_hex(16), time.time()
        span = Span(
            session="", trace=trace, id=trace[:16], parent=None, name="doctor", start=now, end=now
        )
        with closing(Collector(self._settings, seconds=_CHECK_SECONDS)) as collector:
            await collector.send([span])
        return [Finding("", "ok", f"{self._settings.url} took a span named doctor.")]

    def _note(self, event: BotEvent) -> None:
        match event:
            case LogStored():
                event = LogStored(event.session, event.length, None)  # a result can be large
            case CallSettled() if event.failure or event.call.purpose == "title":
                pass
            case _:
                return
        if len(self._turns) < MAX_WAITING:
            self._turns.append(event)
            self._noted.set()
        else:
            self._warn("full", f"{MAX_WAITING:,} turns wait to be traced. New ones are left out.")

    async def _run(self, collector: Collector) -> None:
        attempt = 1
        while await self._noted.wait():
            await asyncio.sleep(pause_after(attempt, first=_GATHER_SECONDS, longest=_LONGEST_PAUSE))
            await self._send_all(collector)
            attempt = attempt + 1 if self._is_down else 1

    async def _finish(self, collector: Collector) -> None:
        """Send what is left, unless the collector is known to be down."""
        if not self._is_down:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._send_all(collector)
        if self._turns or self._batch.spans:
            logger.warning("Some traces were not sent. `session export ID --otlp` can send them.")

    async def _send_all(self, collector: Collector) -> None:
        while self._turns or self._batch.spans:
            try:
                await self._fill()
                if self._batch.spans:
                    await collector.send(self._batch.spans)
            except (NotTaken, StoreError) as error:
                if isinstance(error, StoreError) or error.retryable:
                    self._is_down = True
                    return self._warn("down", f"{error} Traces wait for it.")
                self._warn("dropped", f"{error} Those traces are dropped.")
            self._batch, self._is_down = Batch(), False
        self._noted.clear()

    async def _fill(self) -> None:
        """Move whole turns into the batch, so that stopping midway loses no span."""
        while self._turns and not self._batch.is_full:
            try:
                spans = await self._spans_of(self._turns[0])
            except StoreError:
                raise
            except Exception:  # no fault of tracing may stop the bot
                logger.exception("A trace could not be made.")
                spans = []
            self._turns.popleft()
            for span in spans:
                self._batch.add(span)

    async def _spans_of(self, event: LogStored | CallSettled) -> list[Span]:
        if isinstance(event, CallSettled):
            return [await self._traces.of_call(event)]
        spans = self._traces.of_turn(event.session, event.length, content=self._settings.content)
        return [span async for span in spans]

    def _warn(self, kind: str, text: str) -> None:
        if time.monotonic() > self._warned.get(kind, -math.inf) + QUIET_SECONDS:
            self._warned[kind] = time.monotonic()
            logger.warning("%s", text)
