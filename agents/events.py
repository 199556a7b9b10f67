"""Defines what a turn reports as it runs: its log's entries, and events that are not stored."""

from dataclasses import dataclass
from typing import Literal

from trunkline.agents.log.entries import Entry


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next piece of an answer."""

    text: str
    kind: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class ThinkingDelta:
    """The next piece of a model's readable reasoning."""

    text: str
    kind: Literal["thinking"] = "thinking"


@dataclass(frozen=True, slots=True)
class Retrying:
    """An attempt failed. Discard the deltas since the last response."""

    reason: str
    kind: Literal["retry"] = "retry"


@dataclass(frozen=True, slots=True)
class Idle:
    """A turn has ended, and these background tasks will wake the session."""

    tasks: tuple[int, ...]
    kind: Literal["idle"] = "idle"


Event = Entry | TextDelta | ThinkingDelta | Retrying | Idle
