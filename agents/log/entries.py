"""Defines a session log's entries. They are stored, so a field may be added but never changed."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from trunkline.agents.log.codec import Codec
from trunkline.agents.messages import AssistantMessage, Media, Message, Usage

Status = Literal["completed", "exited", "suspended", "failed", "cancelled"]


@dataclass(frozen=True, slots=True)
class Need:
    """Says whose approval something needs. Where there are several needs, each must be met."""

    by: str
    """A group's name, or `admin`, `owner`, `requester` or `second_admin`. If it is empty, the
    bot's `[approvals]` says."""
    count: int = 1
    """Above 1, they are different people, and the person who asked is not one of them."""
    rule: str = ""
    """What to call the rule that asks for it."""


def covers(met: Sequence[Need], wanted: Iterable[Need]) -> bool:
    """Say whether an approval that met some needs also meets those that are wanted now."""
    return all(any(m.by == need.by and m.count >= need.count for m in met) for need in wanted)


AskType = Literal["approval", "question", "budget", "action"]
"""An owner may allow more of a `budget`. An `action` is something to be done elsewhere."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ask:
    """Something that only a person can settle: whether a call may run, or a question."""

    id: str
    type: AskType
    session: str
    call: str
    """The call's `ref` in that session, which may be a subagent's."""
    tool: str
    arguments: str
    agent: str
    cwd: str
    person: str
    """Whose turn made the call."""
    target: str = ""
    """A digest of the paths or the address that the arguments came to."""
    question: str = ""
    options: tuple[str, ...] = ()
    form: str = ""
    """For a question of several fields, the JSON schema of its answer."""
    needs: tuple[Need, ...] = ()
    """What the rules asked for. Without any, the bot's `[approvals]` alone says who decides."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Entry:
    at: float = field(default_factory=time.time)


@dataclass(frozen=True, slots=True, kw_only=True)
class Created(_Entry):
    """The first entry."""

    kind: Literal["create"] = "create"
    history: tuple[Message, ...] = ()
    """Messages that a program started the session with."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Where:
    """Says where a bot took a turn, as far as rules can ask and its session's ID does not tell."""

    cwd: str
    channel: str = ""
    """Empty if the answer went to no chat."""
    thread: str | None = None
    direct: bool = False
    group: str | None = None
    conversation: str = ""
    """Empty if it is the one in the session's ID."""
    message: str | None = None
    """The platform's ID of the message that it answered."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompted(_Entry):
    """A message, which starts a turn."""

    kind: Literal["message"] = "message"
    text: str
    person: str
    agent: str
    media: tuple[Media, ...] = ()
    speaker: str = ""
    """The person's name, in a conversation that several people share."""
    read_only: bool = False
    """Whether the agent could only read."""
    revision: int | None = None
    """Of the agent's file."""
    key: str = ""
    """The message's own, in a bot's inbox."""
    context: str = ""
    """Quoted material, which the model reads before the text."""
    where: Where | None = None
    """None for a subagent, and in what the first release stored."""
    local_time: str = ""
    """The date and time, as the model reads them."""
    people: tuple[str, ...] = ()
    """Who else it brings into the conversation: those whom it mentions or quotes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Nudged(_Entry):
    """A message from the loop to the model, within a turn."""

    kind: Literal["nudge"] = "nudge"
    text: str
    limit: str = ""
    """The limit that makes the next step the last, as a sentence."""
    continues: bool = False
    """Whether the next response is the rest of the last one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Responded(_Entry):
    """One step: a model's answer."""

    kind: Literal["response"] = "response"
    message: AssistantMessage
    model: str
    usage: Usage | None = None
    """None if the provider did not say."""
    stop: Literal["done", "cut_off", "refused", "stopped"] = "done"


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolStarted(_Entry):
    """A tool is about to run. If no result follows this entry, the outcome is unknown."""

    kind: Literal["tool-start"] = "tool-start"
    call: str
    """The response's index and the call's place in it, such as `12.0`."""
    tool: str
    arguments: str
    verdict: str = ""
    """`allow` or `ask`, even if asking was waived. The first release did not store it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolFinished(_Entry):
    """What a call gave, or why it did not run."""

    kind: Literal["tool-result"] = "tool-result"
    call: str
    tool: str
    text: str
    is_error: bool = False
    media: tuple[Media, ...] = ()
    denied: bool = False
    """Whether the verdict on it was `deny`. The first release said so only in `text`."""
    unseen: tuple[Media, ...] = ()
    """Files that the model cannot see, but may show to the people."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Asked(_Entry):
    """A call waits for people. A `task` call waits for whatever its subagent asked."""

    kind: Literal["ask"] = "ask"
    call: str
    """Empty if it is the turn itself that waits, before its next step."""
    asks: tuple[Ask, ...]
    refusal: str = ""
    """The reason with which that turn then ends, if its ask is denied."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Decided(_Entry):
    """The answer to an `Ask`, which takes the turn up again."""

    kind: Literal["decision"] = "decision"
    ask: str
    approved: bool
    """For a question, whether it was answered."""
    text: str = ""
    """The answer to a question, or the reason for a denial."""
    person: str | None = None
    """None if nobody decided in time."""
    approvers: tuple[str, ...] = ()
    """All who agreed, in order. The first release stored only `person`."""
    outcome: str = ""
    """What became of the request, where a bot closed it. Read it as `verb`."""

    @property
    def verb(self) -> str:
        """Say what became of the request, such as `denied`, `cancelled` or `expired`.

        Without an `outcome`, as in an older log, the words that the bot stored have to tell.
        """
        if self.outcome or self.approved:
            return self.outcome or ("answered" if self.text else "approved")
        if self.text == "It was stopped.":
            return "cancelled"
        if self.person is not None:
            return "denied"
        return "undelivered" if self.text == "They could not be reached." else "expired"

    @property
    def deciders(self) -> tuple[str, ...]:
        return self.approvers or ((self.person,) if self.person else ())


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskStarted(_Entry):
    """A `task` call got its child session."""

    kind: Literal["task-start"] = "task-start"
    call: str
    child: int
    agent: str
    background: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskFinished(_Entry):
    """A background task's result, which starts a turn."""

    kind: Literal["task-finished"] = "task-finished"
    child: int
    agent: str
    status: Status
    text: str
    refused: bool = False
    """Whether it failed because its person lacks the right or the money."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Exited(_Entry):
    """The agent called `exit`."""

    kind: Literal["exit"] = "exit"
    status: Literal["success", "error"]
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Warned(_Entry):
    """Something that the person should know, and the model need not."""

    kind: Literal["warning"] = "warning"
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SummaryCall:
    """One of the model calls that a summary took."""

    model: str
    usage: Usage | None
    person: str
    began: float
    ended: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Compacted(_Entry):
    """From here on the history is a summary and the newest messages."""

    kind: Literal["compaction"] = "compaction"
    summary: str
    kept: tuple[Message, ...]
    freed_tokens: int
    children: int
    background: tuple[int, ...]
    read_only: bool = False
    """These three are carried over, so that a fold need not start at the first entry."""
    calls: tuple[SummaryCall, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Reverted(_Entry):
    """The entries between the index `to` and this one no longer count."""

    kind: Literal["revert"] = "revert"
    to: int
    kept: tuple[Message, ...] | None = None
    """A copy of the history, which only the first release stored."""
    children: int
    outcomes: tuple[int, ...] = ()
    """Those of them that still count: what came of the calls and tasks that were open at `to`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ShellRan(_Entry):
    """An operator's own command. The model is not told of it."""

    kind: Literal["shell"] = "shell"
    person: str
    command: str
    cwd: str
    tool: str = "bash"
    status: int | None = None
    """None in the entry that is stored before it runs."""
    text: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReasoningDropped(_Entry):
    """A provider refused its own earlier reasoning, so none of it is sent again."""

    kind: Literal["reasoning-dropped"] = "reasoning-dropped"


@dataclass(frozen=True, slots=True, kw_only=True)
class MediaDropped(_Entry):
    """A provider refused an image or a PDF, which from now on is only named to the model."""

    kind: Literal["media-dropped"] = "media-dropped"


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkflowStarted(_Entry):
    """The session is a workflow's: an author's function makes its calls, and not a model."""

    kind: Literal["workflow"] = "workflow"
    handler: str
    person: str
    conversation: str
    text: str
    """What the person wrote, if that is what started it."""
    cause: JsonValue
    """What the function's arguments are built from."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallStarted(_Entry):
    """A workflow's step is about to run, or one of its waits has begun."""

    kind: Literal["call-start"] = "call-start"
    call: str
    """Names it among the workflow's calls, alike on every replay."""
    type: str
    """Such as `step`, `approve` or `sleep`."""
    name: str
    arguments: str
    """As JSON, cut short if they are long."""
    key: str
    """The ID of the request that it waits for, or its child's session, or else `call`."""
    code: str = ""
    """For an approval, a hash of the code that asks for it."""


CallStatus = Literal["done", "failed", "refused", "unknown", "dropped"]
"""`unknown` is for a step that a crash cut short, and `dropped` for a call that was cancelled."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFinished(_Entry):
    """What a workflow's call gave. One that is made in a single commit has only this entry."""

    kind: Literal["call-result"] = "call-result"
    call: str
    type: str
    name: str
    arguments: str = ""
    status: CallStatus
    text: str = ""
    """The result as JSON, or the words of the error."""
    error: str = ""
    """The class of what a step raised."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnEnded(_Entry):
    """The loop has nothing more to do for now."""

    kind: Literal["turn-end"] = "turn-end"
    status: Status
    reason: str = ""
    """Why it did not simply complete, in a sentence for the person."""


Entry = (
    Created
    | Prompted
    | Nudged
    | Responded
    | ToolStarted
    | ToolFinished
    | Asked
    | Decided
    | TaskStarted
    | TaskFinished
    | Exited
    | Warned
    | Compacted
    | Reverted
    | ShellRan
    | ReasoningDropped
    | MediaDropped
    | WorkflowStarted
    | CallStarted
    | CallFinished
    | TurnEnded
)

ENTRY = Codec[Entry](Annotated[Entry, Field(discriminator="kind")])
