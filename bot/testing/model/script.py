"""Describes what the scripted model is told to say and was asked, and readies an answer."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

from trunkline.bot.testing.server import Json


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


class Cue(Enum):
    """A place among a stream's events at which the server may wait or stop."""

    PAUSE = "between two pieces of text"
    HOLD = "after half of the text"
    END = "before the closing events"


Event = Json | Cue | str


@dataclass(frozen=True, slots=True)
class Answer:
    """Holds a scripted reply, made ready for a wire to write as events."""

    asked: Asked
    reply: Reply
    number: int
    """Counts the server's requests, to make IDs from."""
    input_tokens: int
    output_tokens: int

    @property
    def calls(self) -> list[Call]:
        """Give the calls, each with an ID and its arguments as text."""
        return [
            Call(call.name, call.json, id=f"call_{self.number}_{n}" if call.id is None else call.id)
            for n, call in enumerate(self.reply.calls, 1)
        ]

    @property
    def cost(self) -> Json:
        """Give the field that a gateway adds to the usage."""
        return {} if self.reply.cost is None else {"cost": float(self.reply.cost)}

    def pieces(self) -> list[str | Cue]:
        """Cut the text into deltas, with the cues between them."""
        text, count = self.reply.text, self.reply.pieces
        if self.reply.hold is None:
            return _paced(text, count)
        half, early = len(text) // 2, count // 2
        return [*_paced(text[:half], early), Cue.HOLD, *_paced(text[half:], count - early)]


def split(text: str, count: int = 2) -> list[str]:
    """Cut the text into at most `count` pieces, none of them empty."""
    count = min(max(count, 1), len(text))
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]


def _paced(text: str, count: int) -> list[str | Cue]:
    paced: list[str | Cue] = []
    for piece in split(text, count):
        paced += [Cue.PAUSE, piece]
    return paced[1:]
