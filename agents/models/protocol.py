"""Defines what the loop asks of a model."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal, Protocol

from pydantic import Field, JsonValue

from trunkline.agents.messages import AssistantMessage, Message, Usage
from trunkline.bindings.settings import Settings

JsonObject = Mapping[str, JsonValue]

Thinking = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Price(Settings):
    """US dollars for a million tokens. Cached tokens cost as input unless given."""

    input: Decimal = Field(ge=0)
    output: Decimal = Field(ge=0)
    cache_read: Decimal | None = Field(default=None, ge=0)
    cache_write: Decimal | None = Field(default=None, ge=0)


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What a model can do."""

    name: str
    """PROVIDER/NAME."""
    _: KW_ONLY
    context: int = 128_000
    max_output: int = 8192
    tools: bool = True
    vision: bool = False
    """Whether it accepts images and PDFs."""
    price: Price | None = None
    """The configured price. None leaves it to the gateway or the price table."""
    pdfs: bool = True
    """False where the provider takes only images."""

    def sees(self, media_type: str) -> bool:
        return self.vision and (self.pdfs or media_type != "application/pdf")


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: JsonObject

    @cached_property
    def weight(self) -> int:
        """The bytes that it adds to a request."""
        return len(json.dumps([self.name, self.description, self.parameters])) + 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """One call. Every tool call in `messages` has its result, and the last is not the model's."""

    system: str
    messages: Sequence[Message]
    max_output: int
    tools: Sequence[ToolSpec] = ()
    may_call: bool = True
    """False asks for words only. The tools stay listed, since history and caches refer to them."""
    thinking: Thinking | None = None
    schema: JsonObject | None = None
    """A JSON schema for the answer's text. The caller validates the answer."""
    cache_key: str | None = None
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    """The bytes of the media in `messages`. Media that is not here is only named to the model."""


@dataclass(slots=True)
class Delta:
    """The next piece of an answer."""

    text: str
    thinking: bool = False


@dataclass(frozen=True, slots=True)
class Response:
    """A whole answer. One that was cut off or refused holds no calls."""

    message: AssistantMessage
    usage: Usage | None = None
    """None if the provider told us nothing. Its `cost` is the reported one, or None."""
    stop: Literal["done", "cut_off", "refused"] = "done"


class Model(Protocol):
    """One model of one provider."""

    @property
    def info(self) -> ModelInfo: ...

    async def respond(self, request: Request, on_delta: Callable[[Delta], None]) -> Response:
        """Make one attempt, within its deadlines, or raise `ModelError`. The caller retries."""
