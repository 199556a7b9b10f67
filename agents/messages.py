"""Defines a conversation's history in our own types, so that any provider can continue it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from decimal import Decimal
from typing import Literal


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a PDF. Its bytes are a blob beside the log."""

    name: str
    media_type: str
    """image/png, image/jpeg, image/gif, image/webp or application/pdf."""
    blob: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    """As the provider gave it. Providers repeat IDs across responses, and some give none."""
    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be broken."""


@dataclass(frozen=True, slots=True)
class Raw:
    """A provider's own form of an answer, such as signed thinking. Only its author gets it back."""

    api: str
    model: str
    json: str


@dataclass(frozen=True, slots=True)
class UserMessage:
    """What a person, or the program on their behalf, told the model."""

    text: str
    media: tuple[Media, ...] = ()
    _: KW_ONLY
    role: Literal["user"] = "user"


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """One answer of a model. The results of its calls follow it at once, in the calls' order."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    thinking: str = ""
    """Readable reasoning, for people. What a provider needs back is in `raw`."""
    _: KW_ONLY
    raw: Raw | None = None
    role: Literal["assistant"] = "assistant"


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What came of one call."""

    call_id: str
    text: str
    is_error: bool = False
    media: tuple[Media, ...] = ()
    _: KW_ONLY
    role: Literal["tool"] = "tool"


Message = UserMessage | AssistantMessage | ToolResult


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and money, for one call or summed over many."""

    input_tokens: int = 0
    """Cached ones included."""
    output_tokens: int = 0
    """Reasoning included."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: Decimal | None = None
    """US dollars, or None if unknown. A model leaves it out unless its provider reports one."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


NO_USAGE = Usage(cost=Decimal(0))
"""What a sum starts from, and what a call that was never made comes to."""


def without_raw(messages: Sequence[Message]) -> list[Message]:
    """Drop signed reasoning, which is only valid while all that came before is unchanged."""
    return [replace(m, raw=None) if isinstance(m, AssistantMessage) else m for m in messages]


def without_refused_media(messages: Sequence[Message]) -> list[Message]:
    """Drop the files not yet answered, or else all. Providers seldom say which they refused."""
    told = [
        (at, m) for at, m in enumerate(messages) if not isinstance(m, AssistantMessage) and m.media
    ]
    answers = (at for at, m in enumerate(messages) if isinstance(m, AssistantMessage))
    answered = max(answers, default=-1)
    kept = list(messages)
    for at, message in [(at, m) for at, m in told if at > answered] or told:
        names = ", ".join(media.name for media in message.media)
        note = (
            f"[You cannot see {names}: your provider refused a file as damaged, locked with a "
            "password or too large. Say so.]"
        )
        kept[at] = replace(message, text=f"{message.text}\n{note}".lstrip(), media=())
    return kept if any(at > answered for at, _ in told) else without_raw(kept)
