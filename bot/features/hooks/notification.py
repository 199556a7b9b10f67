"""What a webhook stores in the inbox."""

from dataclasses import dataclass
from typing import Literal

Occasion = Literal["news", "resolution", "test"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Notification:
    kind: Literal["notification"] = "notification"
    hook: str
    to: str
    title: str
    """One plain line, which names the thread and the session."""
    summary: str
    """Markdown, for people."""
    payload: str
    """JSON, for the agent."""
    occasion: Occasion
    group: str | None
    """A digest, the same for notifications that share a thread."""
    identity: str
    """A digest, the same for a repeat."""
    repeats_for: float

    @property
    def group_seen(self) -> str:
        """What `seen` starts with for all of its group."""
        return f"seen/hook:{self.hook}/{self.group}/"

    @property
    def seen(self) -> str:
        """The record that has a repeat dropped."""
        return self.group_seen + self.identity
