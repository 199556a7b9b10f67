"""Serves health probes and Prometheus metrics, and sends traces to a collector."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from trunkline.bindings.settings import PLAIN_NAMES, Secret, Settings
from trunkline.bot.config.tables import Table
from trunkline.bot.services.feature import Feature, WebApp
from trunkline.bot.services.services import Services

if TYPE_CHECKING:
    from trunkline.bot.features.monitoring.exporter import TraceExporter

_TRACES = "/v1/traces"


class TracingSettings(Settings):
    url: str
    """A collector's OTLP/HTTP address, with or without `/v1/traces`."""
    headers: Annotated[Mapping[str, Secret], PLAIN_NAMES] = {}
    """Sent with every request."""
    content: bool = False
    """Whether spans carry what was said, and tools' arguments and results."""
    service_name: str = Field(default="trunkline", min_length=1)
    """The name that the collector files the traces under."""

    @field_validator("url")
    @classmethod
    def _the_address_for_traces(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^/\s?#]+[^\s?#]*", url, re.IGNORECASE):
            raise ValueError("it should be an address such as http://127.0.0.1:4318, with no query")
        address = urlsplit(url)
        if "@" in address.netloc:
            raise ValueError("a name and password go in headers, which are kept out of the logs")
        if not address.hostname or address.port == 0:  # reading the port checks it
            raise ValueError("it should name a host and a port that can be reached")
        return url.rstrip("/").removesuffix(_TRACES) + _TRACES

    @field_validator("headers", mode="before")
    @classmethod
    def _a_number_is_text(cls, headers: object) -> object:
        if not isinstance(headers, dict):
            return headers
        return {name: str(v) if type(v) is int else v for name, v in headers.items()}


TRACING = Table.optional("tracing", TracingSettings)
TABLES = (TRACING,)


def feature(services: Services) -> Feature:
    tracing = TRACING.of(services.config)

    def add_routes(app: WebApp) -> None:
        from trunkline.bot.features.monitoring.probes import Probes

        Probes(services).add_to(app)

    def exporter() -> "TraceExporter":
        if not tracing:
            fix = 'there is no collector. Add [tracing] with url = "http://127.0.0.1:4318".'
            raise services.config.error("tracing", fix)
        from trunkline.bot.features.monitoring.exporter import TraceExporter

        return TraceExporter(services, tracing)

    return Feature(
        worker_routes=add_routes,
        running=lambda: exporter().running() if tracing else nullcontext(),
        check_ups={TRACING.key: lambda: exporter().check_up()} if tracing else {},
        send_trace=lambda session, content: exporter().send_session(session, content=content),
    )
