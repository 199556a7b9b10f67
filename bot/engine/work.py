"""Defines the work that waits in the inbox. It is stored, so fields may only be added."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar, cast

from pydantic import BaseModel, Field, JsonValue

from trunkline.adapters.messages import Attachment, Place, Quoted
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import Decided, Need, Status, TaskFinished, covers
from trunkline.agents.messages import Media
from trunkline.agents.models.protocol import Thinking
from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.store.writes import SHARED, Enqueue, Item, Queue

WEEK = 7 * 86400
NOTHING = "NOTHING"
"""What a model answers when it has nothing to report, since few can answer with no word at all."""

_WORKFLOW = re.compile(r"workflow:[0-9a-f]{8}@1(?=/|$)")


def workflow_of(session: str) -> str:
    """Give the session of the workflow that a session, or its lane, is or is within. Or else ""."""
    return found[0] if (found := _WORKFLOW.match(session)) else ""


@value_class(kw_only=True)
class Options:
    """Holds what a script or a program asks for beyond an answer."""

    agent: str | None = None
    """The agent when no level has one."""
    cwd: str | None = None
    """The directory when no level has one."""
    thinking: Thinking | None = None
    approve_all: bool = False
    schema: dict[str, JsonValue] | None = None
    until_exit: bool = False
    max_cost: Decimal | None = None
    tools: tuple[str, ...] | None = None
    """Narrows the agent's tools, and its subagents'."""
    may_be_empty: bool = False
    """Whether an empty answer goes without a remark."""
    quiet: str = ""
    """With this, nothing is shown but the last answer, unless that is empty or `NOTHING`. It is
    what a failure calls the work."""


@value_class(kw_only=True)
class Approved:
    """Says that people approved one piece of held work."""

    key: str
    """That of the work's origin. An origin that is copied for other work gets another."""
    what: str
    """Its kind and name, such as `command deploy`."""
    needs: tuple[Need, ...]
    by: tuple[str, ...]


@dataclass(slots=True, kw_only=True)
class Origin:
    """Says who started some work, and where. Approvals and background tasks carry it along."""

    conversation: str
    person: str
    key: str
    """The first message's. All the work that follows from it shares one `turn` budget."""
    adapter: str = ""
    place: Place | None = None
    """Where to answer. None if the caller collects the result."""
    name: str = ""
    operator: bool = False
    """Whether the person runs the CLI."""
    pool: str = SHARED
    options: Options = Options()  # noqa: RUF009 (it never changes)
    collect: tuple[str, float | None] | None = None
    """The key under which its caller fetches the result, and for how long that is kept."""
    wakes: int = 0
    """How many background results, one after another, led here."""
    trigger: str = ""
    """What a feature calls the thing that started it, if no person's message did."""
    topic: str = ""
    """Names what it is about, so that a feature can later put a note on its cards."""
    approved: Approved | None = None
    from_bot: bool = False
    """Whether the person is another bot, which has a role only if `allow` names it."""

    def approval_of(self, what: str) -> Approved | None:
        """Find the approval of this very work, as against work that only came of it."""
        approved = self.approved
        return approved if approved and (approved.key, approved.what) == (self.key, what) else None

    def is_approved(self, what: str, needs: Iterable[Need]) -> bool:
        """Say whether it was approved, and by no fewer people than `needs` now ask for."""
        approved = self.approval_of(what)
        return approved is not None and covers(approved.needs, needs)

    @property
    def delivery(self) -> DeliveryId:
        return DeliveryId.parse(self.conversation)

    @property
    def channel_id(self) -> str:
        return ":".join(self.conversation.split(":")[:2])


def place_of(to: DeliveryId) -> Place:
    """Make the place that a delivery ID names. One with a user is taken for their direct chat."""
    return Place(channel=to.channel, thread=to.thread, user=to.user, direct=bool(to.user))


@dataclass(slots=True, kw_only=True)
class Message:
    """Carries a person's words and files to the agent."""

    kind: Literal["message"] = "message"
    text: str
    attachments: tuple[Attachment, ...] = ()
    media: tuple[Media, ...] = ()
    """Files that the session already has."""
    session: str | None = None
    """None means the conversation's current one."""
    context: str = ""
    """Quoted material from others, which the model reads before the text."""
    title: str = ""
    """What to name a session that it opens after, if not after the text."""
    replied_to: Quoted | None = None
    missed_after: str | None = None
    """Its thread is to be read after this message or, if that is empty, from the start."""
    album: str = ""
    mentions: tuple[str, ...] = ()
    """The platform's IDs of the people whom it names."""


@value_class(kw_only=True)
class CommandLine:
    """Carries a typed command or a click."""

    kind: Literal["command"] = "command"
    name: str
    arguments: str = ""
    private: bool = False
    native: bool = False
    """Whether it came through the platform's menu or a button."""
    outside: bool = False
    """Whether it was typed in a channel where only threads are conversations."""
    away: bool = False
    """Whether its sender is not in the chat, and collects a refusal or a private reply."""
    turn: str = ""
    """The origin's key of the one turn that a `/stop` is for, if it is not for whatever runs."""


@value_class(kw_only=True)
class Refusal:
    """Tells a sender why their message was not let in."""

    kind: Literal["refusal"] = "refusal"
    text: str


@value_class(kw_only=True)
class Errand:
    """Says what an author's code wants of an agent, beyond the prompt."""

    schema: dict[str, JsonValue] | None = None
    """What the answer should fit."""
    awaited_as: int = 0
    """The child that its workflow waits for, if it carries on in an earlier one's session."""


@value_class(kw_only=True)
class Task:
    """Starts a subagent in the background, or an agent on an errand."""

    kind: Literal["task"] = "task"
    session: str
    agent: str
    """For an errand, empty means the one that is bound at the origin."""
    parent: str = ""
    cwd: str = ""
    prompt: str = ""
    errand: Errand | None = None
    """With this, code waits for the answer, and there is no parent agent."""

    @property
    def child(self) -> int:
        """The number under which its parent waits for it."""
        return (self.errand and self.errand.awaited_as) or SessionId.parse(self.session).path[-1]

    def finished(self, status: Status, text: str, *, refused: bool = False) -> TaskFinished:
        return TaskFinished(
            child=self.child, agent=self.agent, status=status, text=text, refused=refused
        )

    def wake_parent(self, origin: Origin, result: TaskFinished) -> Enqueue:
        """Queue its result for the conversation or the workflow that started it."""
        root = str(SessionId.parse(self.session).root)
        wake, key = Wake(session=root, result=result), f"wake/{root}/{result.child}"
        if self.errand:
            return Work(origin, wake).enqueue("turn", root, key)
        work = Work(replace(origin, wakes=origin.wakes + 1), wake)
        return work.enqueue("turn", origin.conversation, key)


@value_class(kw_only=True)
class Standby:
    """Stands among the turns for an errand that a plain handler runs in its own job.

    It takes any stop, and is gated by the handler's item. So it is served only if the handler has
    ended without withdrawing it, and then it closes the errand's session.
    """

    kind: Literal["standby"] = "standby"
    session: str


@value_class(kw_only=True)
class Resume:
    """Brings a decision to the session that waits for it."""

    kind: Literal["resume"] = "resume"
    session: str
    decision: Decided
    task: Task | None = None
    stop: bool = False
    """Whether to end the turn instead of carrying it on."""


@value_class(kw_only=True)
class Wake:
    """Brings a background task's result to its parent."""

    kind: Literal["wake"] = "wake"
    session: str
    result: TaskFinished


@value_class(kw_only=True)
class Proceed:
    """Runs a workflow. A `Resume` or a `Wake` for its session does so too."""

    kind: Literal["proceed"] = "proceed"
    session: str
    first: bool = False
    slept: str = ""
    """The call whose sleep is over."""


@value_class(kw_only=True)
class Expiry:
    """Closes a request that nobody has decided in time."""

    kind: Literal["expiry"] = "expiry"
    ask: str


@value_class(kw_only=True)
class Revert:
    """Takes a session back for an operator: to an index, or else by so many messages."""

    kind: Literal["revert"] = "revert"
    session: str
    to: int | None = None
    invocations: int = 1


@value_class(kw_only=True)
class Delete:
    """Deletes a session for an operator."""

    kind: Literal["delete"] = "delete"
    session: str


class FeaturePayload(BaseModel, extra="allow"):
    """Stands for a payload of any other kind, which only its feature's `WorkKind` can read."""

    kind: str
    session: str | None = None


class Payload(Protocol):
    @property
    def kind(self) -> str: ...


_Core = (
    (Message | CommandLine | Refusal)
    | (Task | Standby | Resume | Wake | Proceed)
    | (Expiry | Revert | Delete)
)
AnyPayload = Annotated[
    Annotated[_Core, Field(discriminator="kind")] | FeaturePayload,
    Field(union_mode="left_to_right"),
]
P = TypeVar("P")


@dataclass(slots=True)
class _Stored(Generic[P]):
    origin: Origin
    what: P
    at: float = field(default_factory=time.time)


@cache
def _codec(payload: Any) -> Codec[_Stored[Any]]:
    return Codec(_Stored[payload])


_READER = _codec(AnyPayload)


@dataclass(slots=True)
class Work:
    """Says who wants what done. It is the body of an inbox item."""

    origin: Origin
    payload: Payload
    at: float = field(default_factory=time.time)

    @classmethod
    def decode(cls, body: bytes) -> "Work":
        stored = _READER.decode(body)
        return cls(stored.origin, stored.what, stored.at)

    def encode(self) -> bytes:
        return _codec(type(self.payload)).encode(_Stored(self.origin, self.payload, self.at))

    def enqueue(
        self,
        queue: Queue,
        lane: str,
        key: str,
        *,
        gate: str = "",
        delay: float = 0,
        cap: int | None = None,
    ) -> Enqueue:
        """Make the write that queues it. A workflow's lanes are in a conversation of its own."""
        item = Item(
            queue=queue,
            lane=lane,
            key=key,
            conversation=workflow_of(lane).removesuffix("@1") or self.origin.conversation,
            body=self.encode(),
            pool=self.origin.pool,
            gate=gate,
            delay=delay,
        )
        return Enqueue(item, cap)


@value_class
class WorkKind(Generic[P]):
    """Pairs a feature's kind of payload with the function that serves it."""

    payload: type[P]
    """A dataclass whose field `kind` has a default, under which it is stored."""
    serve: Callable[[Job, Origin, P], Awaitable[None]]
    """It ends by finishing or postponing the job."""
    pauses: bool = True
    """Whether it waits while an operator has interrupted its conversation."""

    @property
    def kind(self) -> str:
        payload: Any = self.payload
        return next(str(each.default) for each in fields(payload) if each.name == "kind")

    def decode(self, body: bytes) -> P:
        """Read the payload from an item's body."""
        stored: _Stored[P] = _codec(cast("type", self.payload)).decode(body)
        return stored.what
