"""What a test tells the scripted model to say, and what it learns was asked."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call. Arguments given as text are sent as they are, so they can be broken."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    _: KW_ONLY
    id: str | None = field(default=None, compare=False)
    """By default, one that the server has not used before."""

    @property
    def json(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True, slots=True)
class Reply:
    """One streamed answer."""

    text: str = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    thinking: str = ""
    """Sent signed, and refused if it comes back to another model."""
    delay: float = 0
    """Seconds before the first byte."""
    pieces: int = 4
    """How many deltas the text comes in."""
    pause: float = 0
    """Seconds between them."""
    hold: asyncio.Event | None = None
    """Send the first half of the text, then wait for this."""
    cut_off: bool = False
    """End as an answer does that reached its output cap."""
    refused: bool = False
    """End as an answer does that the model or a content filter refused."""
    broken: bool = False
    """Just stop, without the closing events."""
    input_tokens: int | None = None
    """Cached ones included. By default, one for every 4 characters."""
    output_tokens: int | None = None
    """Never reported as more than the request's cap."""
    cached_tokens: int = 0
    cost: Decimal | float | str | None = None
    """Dollars, reported as a gateway does."""
    usage: bool = True


@dataclass(frozen=True, slots=True)
class Failure:
    """An error in the wire's own shape."""

    status: int
    message: str = ""
    _: KW_ONLY
    retry_after: float | str | None = None
    code: str | None = None
    in_stream: bool = False
    """Send it as an event, under status 200."""


@dataclass(frozen=True, slots=True)
class AskedMessage:
    """One message of a request's history."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    media: list[str] = field(default_factory=list)
    """Media types, such as image/png."""
    call_id: str | None = None
    """The call that a tool's message answers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Asked:
    """A request, read the same way whichever wire it came on."""

    api: str
    model: str
    system: str
    messages: list[AskedMessage]
    tools: list[str]
    may_call: bool
    max_output: int | None
    thinking: str | None
    """The effort asked for."""
    schema: Json | None
    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

    @property
    def last(self) -> str:
        """The last message's text."""
        return self.messages[-1].text
