"""Hands spans to OpenTelemetry's OTLP exporter, and says why a collector did not take them."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import requests
from google.protobuf.message import DecodeError
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from trunkline.agents.threads import detached
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.features.monitoring import TracingSettings
from trunkline.bot.operations.spans import Span, nanos

_RETRYABLE = (429, 502, 503, 504)
"""OTLP allows a retry after these and no others."""

_is_ours = ContextVar("is_ours", default=False)
# The exporter logs every attempt, and we say what failed once. A program's own is left alone.
logging.getLogger(OTLPSpanExporter.__module__).addFilter(lambda _: not _is_ours.get())


class NotTaken(TrunklineError):
    """The collector did not take some spans."""

    def __init__(self, reason: str, *, retryable: bool) -> None:
        super().__init__(reason)
        self.retryable = retryable


class Collector:
    def __init__(self, settings: TracingSettings, seconds: float = 10) -> None:
        """The exporter gets `seconds` for each batch, and tries again within them."""
        self._it = f"The collector at {settings.url}"
        self._http, self._ids = _Session(), _StoredIds()
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._exporter = OTLPSpanExporter(
            settings.url, headers=headers, timeout=seconds, session=self._http
        )
        resource = Resource.create({"service.name": settings.service_name})
        provider = TracerProvider(ALWAYS_ON, resource, False, id_generator=self._ids)
        self._tracer = provider.get_tracer("trunkline")

    async def send(self, spans: Sequence[Span]) -> None:
        """Send the spans from a thread, as the exporter blocks. Raises `NotTaken`."""
        await detached(partial(self._send, spans), name="traces")

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _send(self, spans: Sequence[Span]) -> None:
        _is_ours.set(True)
        self._http.outcome = None
        self._exporter.export([self._replayed(span) for span in spans])
        self._judge(self._http.outcome)

    def _judge(self, outcome: requests.Response | Exception | None) -> None:
        """Go by the answer itself: the exporter counts a redirect, or a part, as a success."""
        it = self._it
        if isinstance(outcome, requests.ConnectionError | requests.Timeout):
            cause = "it does not answer" if isinstance(outcome, requests.Timeout) else outcome
            raise NotTaken(f"{it} cannot be reached: {cause}.", retryable=True)
        if not isinstance(outcome, requests.Response):  # its text may quote a header
            cause = type(outcome).__name__ if outcome else "the spans are too large"
            raise NotTaken(f"{it} cannot be called: {cause}.", retryable=False)
        if (status := outcome.status_code) // 100 != 2:
            key = "tracing.headers" if status in (401, 403) else "tracing.url"
            hint = "" if status in _RETRYABLE else f" Check {key}."
            raise NotTaken(f"{it} answered {status}.{hint}", retryable=status in _RETRYABLE)
        with suppress(DecodeError):  # some answer in JSON
            answer = ExportTraceServiceResponse.FromString(outcome.content)
            if rejected := answer.partial_success.rejected_spans:
                raise NotTaken(f"{it} rejected {rejected} spans.", retryable=False)

    def _replayed(self, span: Span) -> ReadableSpan:
        """Start and end one of the SDK's spans, with the IDs and the times of ours."""
        self._ids.trace, self._ids.span = int(span.trace, 16), int(span.id, 16)
        context = Context()
        if span.parent:
            parent = trace.SpanContext(self._ids.trace, int(span.parent, 16), is_remote=False)
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        kind = trace.SpanKind.CLIENT if span.remote else trace.SpanKind.INTERNAL
        made = self._tracer.start_span(
            span.name, context, kind, span.attributes, start_time=nanos(span.start)
        )
        if not isinstance(made, ReadableSpan):
            raise NotTaken("OTEL_SDK_DISABLED is set, so nothing is sent.", retryable=False)
        if span.error is not None:
            made.set_status(trace.StatusCode.ERROR, span.error)
        made.end(nanos(max(span.start, span.end)))  # replicas' clocks differ
        return made


class _StoredIds(IdGenerator):
    """Gives the next span the IDs that it is told to."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class _Session(requests.Session):
    """Keeps what came of its last request, which the exporter does not tell."""

    outcome: requests.Response | Exception | None = None

    def __init__(self) -> None:
        super().__init__()
        self.auth = lambda request: request  # or a .netrc would replace the configured header

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        try:
            self.outcome = response = super().request(*arguments, **options)
        except Exception as error:
            self.outcome = error
            raise
        return response
