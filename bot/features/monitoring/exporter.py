"""Sends traces to a collector, as OTLP over HTTP in JSON: each turn's, or a whole session's."""

import asyncio
import json
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp

from trunkline.bindings.backoff import pause_after
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.engine.logs import QUIET_SECONDS
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import StoreError
from trunkline.bot.features.monitoring import TracingSettings
from trunkline.bot.operations.traces import Span, TraceReader
from trunkline.bot.services.events import BotEvent, LogStored
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""Turns, each as a session ID and an index."""
_GATHER_SECONDS = 0.2
_LONGEST_PAUSE = 30
_FAREWELL_SECONDS = 2
_BATCH_SPANS = 512
_BATCH_BYTES = 1024 * 1024
_TIMEOUT_SECONDS = 10
_RETRYABLE = (429, 502, 503, 504)
"""OTLP allows a retry after these and no others."""


class NotTaken(TrunklineError):
    """The collector did not take some spans."""

    def __init__(self, reason: str, *, retryable: bool) -> None:
        super().__init__(reason)
        self.retryable = retryable


@dataclass(slots=True)
class Batch:
    spans: list[bytes] = field(default_factory=list)
    size: int = 0

    def add(self, span: Span) -> None:
        self.spans.append(_encode(span.as_otlp()))
        self.size += len(self.spans[-1])

    @property
    def is_full(self) -> bool:
        return len(self.spans) >= _BATCH_SPANS or self.size >= _BATCH_BYTES


@dataclass(frozen=True, slots=True)
class Collector:
    settings: TracingSettings
    client: aiohttp.ClientSession

    async def send(self, batch: Batch) -> None:
        """Make one attempt. A redirect is not followed, since it would get the headers too."""
        it = f"The collector at {self.settings.url}"
        try:
            async with self.client.post(
                self.settings.url, data=self._body(batch), allow_redirects=False
            ) as response:
                said = await response.content.read(4096)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or f"no answer in {_TIMEOUT_SECONDS} seconds"
            raise NotTaken(f"{it} cannot be reached: {cause}.", retryable=True) from None
        except ValueError as error:  # such as a .netrc that contradicts the headers
            raise NotTaken(f"{it} cannot be called: {error}.", retryable=False) from None
        if (status := response.status) // 100 != 2:
            key = "tracing.headers" if status in (401, 403) else "tracing.url"
            hint = "" if status in _RETRYABLE else f" Check {key}."
            raise NotTaken(f"{it} answered {status}.{hint}", retryable=status in _RETRYABLE)
        if rejected := _rejected(said):
            raise NotTaken(f"{it} rejected {rejected} spans.", retryable=False)

    def _body(self, batch: Batch) -> bytes:
        name = {"key": "service.name", "value": {"stringValue": self.settings.service_name}}
        return (
            b'{"resourceSpans":[{"resource":{"attributes":[%b]},'
            b'"scopeSpans":[{"scope":{"name":"trunkline"},"spans":[%b]}]}]}'
        ) % (_encode(name), b",".join(batch.spans))


@asynccontextmanager
async def _connect(settings: TracingSettings) -> AsyncIterator[Collector]:
    headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
    async with aiohttp.ClientSession(
        headers={**headers, "Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=True,
    ) as client:
        yield Collector(settings, client)


class TraceExporter:
    """Notes where each turn ended, and reads and sends its spans later, off the turn's path."""

    def __init__(self, services: Services, settings: TracingSettings) -> None:
        self._settings = settings
        self._events = services.events
        self._traces = TraceReader(services)
        self._turns: deque[tuple[str, int]] = deque()
        self._batch = Batch()
        self._noted = asyncio.Event()
        self._is_down = False
        self._warned: dict[str, float] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Send each turn's trace once the turn is stored, for as long as the block runs."""
        async with _connect(self._settings) as collector:
            try:
                with self._events.listening(self._note):
                    async with alongside(self._run(collector)):
                        yield
            finally:
                await self._finish(collector)

    async def send_session(self, session: SessionId, *, content: bool) -> int:
        """Send a session's spans, and count them. Content goes only if the config allows it too."""
        batch, sent, content = Batch(), 0, content and self._settings.content
        async with _connect(self._settings) as collector:
            async for span in self._traces.of_session(session, content=content):
                if batch.is_full:
                    await collector.send(batch)
                    batch = Batch()
                batch.add(span)
                sent += 1
            if sent:
                await collector.send(batch)
        return sent

    def _note(self, event: BotEvent) -> None:
        if not isinstance(event, LogStored):
            return
        if len(self._turns) < MAX_WAITING:
            self._turns.append((event.session, event.length))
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
                    await collector.send(self._batch)
            except (NotTaken, StoreError) as error:
                if isinstance(error, StoreError) or error.retryable:
                    self._is_down = True
                    return self._warn("down", f"{error} Traces wait for it.")
                self._warn("dropped", f"{error} Those traces are dropped.")
            self._batch, self._is_down = Batch(), False
        self._noted.clear()

    async def _fill(self) -> None:
        """Move whole turns into the batch, so that stopping midway loses no span."""
        content = self._settings.content
        while self._turns and not self._batch.is_full:
            session, end = self._turns[0]
            try:
                spans = [s async for s in self._traces.of_turn(session, end, content=content)]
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


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _rejected(answer: bytes) -> int:
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # most say nothing of it
        return int(json.loads(answer)["partialSuccess"]["rejectedSpans"])
    return 0
