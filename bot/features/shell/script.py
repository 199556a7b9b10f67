"""What `trunkline shell` stores in the inbox."""

from dataclasses import dataclass
from typing import Literal

STOPPING = "stop-script/"
"""A record for each script that is to stop. A signal would stop background tasks too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Script:
    kind: Literal["script"] = "script"
    session: str
    command: str
    directory: str = "."
    """Where it starts: relative to the session's own directory, or absolute."""
    previous: str = ""
    """Where `cd -` leads."""
    timeout: float | None = None
    tool: str = "bash"
    is_followed: bool = False
    """Whether it is one of several, at a prompt or from a pipe."""
    hint: Literal["place", "commands", "paths", "tools"] | None = None
    """Makes it the prompt's own question about `command`: nothing of the operator's is run."""
