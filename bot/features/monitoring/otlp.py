"""Sending spans to a collector, as OTLP over HTTP in JSON."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp

from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.features.monitoring.settings import TracingSettings
from trunkline.bot.operations.spans import Span
from trunkline.bot.operations.tracing import trace
from trunkline.bot.services.services import Services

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
        """One attempt. A redirect is not followed, since it would get the headers too."""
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
async def collector_of(settings: TracingSettings) -> AsyncIterator[Collector]:
    headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
    async with aiohttp.ClientSession(
        headers={**headers, "Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=True,
    ) as client:
        yield Collector(settings, client)


async def send_session(parts: Services, session: SessionId, *, content: bool) -> int:
    """Returns how many spans were sent. `content` can only take away what the config allows."""
    settings = parts.config.tables.tracing
    if not settings:
        fix = 'there is no collector. Add [tracing] with url = "http://127.0.0.1:4318".'
        raise parts.config.error("tracing", fix)
    batch, sent = Batch(), 0
    async with collector_of(settings) as collector:
        async for span in trace(parts, session, content=content and settings.content):
            if batch.is_full:
                await collector.send(batch)
                batch = Batch()
            batch.add(span)
            sent += 1
        if sent:
            await collector.send(batch)
    return sent


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _rejected(answer: bytes) -> int:
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # most say nothing of it
        return int(json.loads(answer)["partialSuccess"]["rejectedSpans"])
    return 0
