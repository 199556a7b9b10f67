"""The `[tracing]` table."""

import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from trunkline.bindings.settings import PLAIN_NAMES, Secret, Settings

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
