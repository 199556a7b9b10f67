"""Declares the shell's work and its record, which a bot knows even if nobody opens a shell."""

from typing import Literal

from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import WEEK
from trunkline.bot.store.record import KEEP, Record

STOPPING = Record("stop-script/", bytes, ttl=WEEK, erase=KEEP)
"""Marks each script that is to stop. A signal would stop background tasks too."""


@value_class(kw_only=True)
class Script:
    """Asks for a command to be run. It is the shell's work in the inbox."""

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
    """If set, it is the prompt's own question about `command`, and runs nothing that was typed."""
