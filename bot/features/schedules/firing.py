"""What a schedule stores in the inbox."""

from dataclasses import dataclass
from typing import Literal

Step = Literal["due", "announced", "completed", "failed"]
"""What has happened to one run: its time came, its heading was queued, or its turn ended."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Firing:
    kind: Literal["firing"] = "firing"
    schedule: str
    step: Step = "due"
    run: str = ""
    """Tells one run from the others."""
