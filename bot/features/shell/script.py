"""Defines a script, which is the shell's work in the inbox, and how one ended."""

from dataclasses import dataclass, field
from typing import Literal

from trunkline.agents.executors.protocol import Executed
from trunkline.agents.log.codec import Codec
from trunkline.agents.result import Result

TIMED_OUT = 124
INCOMPLETE = 125
"""It ran, or may have, and its outcome or a part of its output is lost."""
STOPPED = 130
NOT_RUN = 255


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
    """If set, it is the prompt's own question about `command`, and runs nothing that was typed."""


@dataclass(frozen=True, slots=True)
class Ending:
    status: int
    note: str = ""
    """What the operator should know beyond the script's own output."""
    executed: Executed = field(default_factory=Executed)
    is_stranded: bool = False
    """Whether it was refused because its directory is gone."""

    def as_result(self) -> Result:
        return Result(status="completed", reason=self.note, output=_ENDING.encode(self).decode())

    @classmethod
    def of(cls, result: Result) -> "Ending":
        """Read a stored result. One with no output was refused or cancelled before it ran."""
        if isinstance(result.output, str):
            return _ENDING.decode(result.output.encode())
        return cls(NOT_RUN, result.reason)


_ENDING = Codec[Ending](Ending)
