"""Sending each turn's trace once it is stored. A turn only leaves a note of where it ended."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from trunkline.agents.result import Result
from trunkline.bindings.backoff import pause_after
from trunkline.bot.engine.logs import QUIET_SECONDS
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import StoreError
from trunkline.bot.features.monitoring.otlp import Batch, Collector, NotTaken, collector_of
from trunkline.bot.features.monitoring.settings import TracingSettings
from trunkline.bot.operations.tracing import trace_turn
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""Turns, each as a session ID and an index."""
_GATHER_SECONDS = 0.2
_LONGEST_PAUSE = 30
_FAREWELL_SECONDS = 2


@asynccontextmanager
async def exporting(parts: Services, settings: TracingSettings) -> AsyncIterator[None]:
    async with collector_of(settings) as collector:
        exporter = _Exporter(parts, collector)
        parts.turn_watchers.append(exporter.note)
        parts.compact_watchers.append(exporter.note)
        try:
            async with alongside(exporter.run()):
                yield
        finally:
            parts.turn_watchers.remove(exporter.note)
            parts.compact_watchers.remove(exporter.note)
            await exporter.finish()


class _Exporter:
    def __init__(self, parts: Services, collector: Collector) -> None:
        self._parts = parts
        self._collector = collector
        self._turns: deque[tuple[str, int]] = deque()
        self._batch = Batch()
        self._noted = asyncio.Event()
        self._is_down = False
        self._warned: dict[str, float] = {}

    def note(self, session: str, end: int, _: Result | None = None) -> None:
        if len(self._turns) < MAX_WAITING:
            self._turns.append((session, end))
            self._noted.set()
        else:
            self._warn("full", f"{MAX_WAITING:,} turns wait to be traced. New ones are left out.")

    async def run(self) -> None:
        attempt = 1
        while await self._noted.wait():
            await asyncio.sleep(pause_after(attempt, first=_GATHER_SECONDS, longest=_LONGEST_PAUSE))
            await self._send_all()
            attempt = attempt + 1 if self._is_down else 1

    async def finish(self) -> None:
        """A collector that is known to be down is not waited for."""
        if not self._is_down:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._send_all()
        if self._turns or self._batch.spans:
            logger.warning("Some traces were not sent. `session export ID --otlp` can send them.")

    async def _send_all(self) -> None:
        while self._turns or self._batch.spans:
            try:
                await self._fill()
                if self._batch.spans:
                    await self._collector.send(self._batch)
            except (NotTaken, StoreError) as error:
                if isinstance(error, StoreError) or error.retryable:
                    self._is_down = True
                    return self._warn("down", f"{error} Traces wait for it.")
                self._warn("dropped", f"{error} Those traces are dropped.")
            self._batch, self._is_down = Batch(), False
        self._noted.clear()

    async def _fill(self) -> None:
        """A turn leaves the queue only with all of its spans, so stopping midway loses none."""
        content = self._collector.settings.content
        while self._turns and not self._batch.is_full:
            session, end = self._turns[0]
            try:
                spans = [s async for s in trace_turn(self._parts, session, end, content=content)]
            except StoreError:
                raise
            except Exception:  # no fault of tracing may stop the bot
                logger.exception("%s: its trace could not be made.", session)
                spans = []
            self._turns.popleft()
            for span in spans:
                self._batch.add(span)

    def _warn(self, kind: str, text: str) -> None:
        if time.monotonic() > self._warned.get(kind, -math.inf) + QUIET_SECONDS:
            self._warned[kind] = time.monotonic()
            logger.warning("%s", text)
