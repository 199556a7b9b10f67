"""How a script ended, and how that is kept for whoever waits for it."""

from dataclasses import dataclass, field

from trunkline.agents.executors.scripts import Executed
from trunkline.agents.log.codec import Codec
from trunkline.agents.result import Result

TIMED_OUT = 124
INCOMPLETE = 125
"""It ran, or may have, and its outcome or a part of its output is lost."""
STOPPED = 130
NOT_RUN = 255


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
        """A result with no output is from before the script: a refusal, or a cancellation."""
        if isinstance(result.output, str):
            return _ENDING.decode(result.output.encode())
        return cls(NOT_RUN, result.reason)


_ENDING = Codec[Ending](Ending)
