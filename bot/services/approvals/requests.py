"""Defines a request that waits for people, and the records and delayed items that go with it."""

import re
import time
from dataclasses import field, replace
from typing import Annotated, Literal

from pydantic import Field

from trunkline.agents.log.entries import Ask
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import Mention
from trunkline.bot.engine.work import WEEK, AnyPayload, CommandLine, Origin, Task, Work, workflow_of
from trunkline.bot.services.forms.filling import Filling, Sheet
from trunkline.bot.store.record import KEEP, SWEEP, Record, Stored
from trunkline.bot.store.writes import Enqueue, Queue, Withdraw, Write

EXPIRY_LANE = "expiry/"
"""How the lanes of a request's delayed items start. They are not work that anyone waits for."""

_ID = re.compile(r"\W?([0-9a-f]{8})[^\w\s]{0,2}(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
"""An ID, with the quotes or the full stop that copying picks up, and what follows it."""


@value_class(kw_only=True)
class Held:
    """Holds work that has not begun, and says where it goes back in line once it is approved."""

    what: str
    """Its kind and name, such as `command deploy`."""
    payload: AnyPayload
    queue: Queue
    lane: str


@value_class
class Vote:
    """Records that one person agreed."""

    voter: Origin
    """With the place where they did, since a role depends on it."""
    counts_as: tuple[str, ...]
    """The `by` of each need that they could meet when they were last checked."""


@value_class(kw_only=True)
class ApprovalRequest:
    """Holds an `Ask`, with all that it takes to carry on after a restart."""

    ask: Ask
    origin: Origin
    asked_in: Origin
    """`origin` with the card's place and, for a question, its person, if those are others."""
    session: str
    """The session to resume: the conversation's own, or a background task's."""
    task: Task | None
    expires: float
    at: float = field(default_factory=time.time)
    held: Held | None = None
    """The work that an approval lets in. Without it, any decision resumes the session."""
    votes: tuple[Vote, ...] = ()
    escalated_to: Origin | None = None
    """`origin` with the place of the card's copy, once that is posted."""
    reminders: int = 0
    """How many have been posted."""
    note: str = ""
    """What a feature has since learnt that the deciders should know."""
    mentions: tuple[Mention, ...] = ()
    """Those in a workflow's own text."""
    filling: Filling | None = None
    """How far its form has got."""
    earlier_cards: int = 0
    """A form posts a new card each time that it asks again."""
    stored: Annotated[bytes, Field(exclude=True)] = b""
    """The bytes that it was read from. Another version may encode the same request differently."""

    @property
    def is_by_code(self) -> bool:
        """Whether a workflow's own code asks, and not an agent or a rule."""
        return self.session == workflow_of(self.session)

    @property
    def sheet(self) -> Sheet | None:
        return Sheet(self.ask.form, self.filling) if self.filling and self.ask.form else None

    @property
    def card_keys(self) -> list[str]:
        """List the keys of its posts. The last is that of the open card."""
        return [self.ask.id, *(f"{self.ask.id}/{n + 1}" for n in range(self.earlier_cards))]

    @property
    def index_name(self) -> str:
        return f"{self.asked_in.person}/{self.ask.id}"

    @property
    def places(self) -> tuple[Origin, ...]:
        """List where its cards are."""
        return (self.asked_in, self.escalated_to) if self.escalated_to else (self.asked_in,)

    @property
    def private_arguments(self) -> str:
        """Give a held command's arguments, if its card may not show them."""
        line = self.held and self.held.payload
        return line.arguments if isinstance(line, CommandLine) and line.private else ""

    def is_asked_in(self, there: Origin) -> bool:
        """Say whether it has a card in that channel. One sent to a person is in their chat."""
        theirs = there.person if there.place and there.place.direct else None
        return any(each.channel_id in (there.channel_id, theirs) for each in self.places)

    def is_asked_beside(self, there: Origin) -> bool:
        """Say whether it has a card in that very conversation or thread."""
        if any(each.conversation == there.conversation for each in self.places):
            return True
        place, card = there.place, self.asked_in.place
        if not (workflow_of(self.session) and place and card and self.is_asked_in(there)):
            return False
        return place.direct or place.thread == card.thread

    def is_asked_elsewhere(self) -> bool:
        return self.asked_in.conversation != self.origin.conversation

    def save(self) -> list[Write]:
        """Make the writes that store it. They conflict if it has changed since it was read."""
        return self.as_stored().put(self)

    def as_stored(self) -> "Stored[ApprovalRequest]":
        return Stored(WAITING, self.ask.id, self, self.stored or None)


WAITING = Record("waiting/", ApprovalRequest, erase=SWEEP)
"""By the ID of its ask. An erasure first cancels those that are the person's."""
ASKED = Record("asked/", bytes, erase=KEEP)
"""Marks each open question by its `index_name`, so that a person's are found without a search."""
SETTLED = Record("settled/", str, erase=SWEEP, ttl=WEEK)
"""A sentence that says how each request was closed."""
CLOSERS = Record("closer/", str, erase=KEEP, ttl=86400)
"""Who closed the last request of each type in each conversation."""
NOTES = Record("card-note/", str, erase=KEEP, ttl=WEEK)
"""A feature's own sentence for the cards of each topic."""


@value_class(kw_only=True)
class Nudge:
    """Reminds those who may decide a request, or posts its card in a second place."""

    kind: Literal["nudge"] = "nudge"
    ask: str
    reminder: int = 0
    """Which reminder it is, from 1. With 0 it is the escalation."""

    def enqueue(self, request: ApprovalRequest, delay: float) -> Enqueue:
        origin = replace(request.origin, pool=request.asked_in.pool)
        return Work(origin, self).enqueue("control", self._lane, self._lane, delay=delay)

    def withdraw(self) -> Withdraw:
        return Withdraw("control", self._lane, self._lane)

    @property
    def _lane(self) -> str:
        return f"{EXPIRY_LANE}{self.ask}/{self.reminder}"


@value_class(kw_only=True)
class Reach:
    """Closes a workflow's question if the platform refuses its card."""

    kind: Literal["reach"] = "reach"
    ask: str

    def enqueue(self, request: ApprovalRequest) -> Enqueue:
        origin, lane = (
            replace(request.origin, pool=request.asked_in.pool),
            f"{EXPIRY_LANE}{self.ask}/reach",
        )
        return Work(origin, self).enqueue("control", lane, lane)


def split_id(arguments: str) -> tuple[str, str]:
    """Split a command's arguments into the request's ID, if they start with one, and the rest."""
    named = _ID.fullmatch(arguments)
    return (named[1].lower(), named[2] or "") if named else ("", arguments)


def as_read(stored: Stored[ApprovalRequest]) -> ApprovalRequest:
    assert stored.value
    return replace(stored.value, stored=stored.data or b"")


def closer_name(ask: Ask, place: Origin) -> str:
    return f"{typed_as(ask)}/{place.conversation}"


def typed_as(ask: Ask) -> str:
    """Say which commands decide it: those of a question, or those of an approval."""
    return "question" if ask.type == "question" else "approval"


def is_confirmation(ask: Ask) -> bool:
    """Say whether this is a tool asking before it acts in a person's name."""
    is_by_code = ask.session == workflow_of(ask.session)
    return ask.type == "question" and ask.tool != "question" and not is_by_code


def topics_of(origin: Origin) -> list[str]:
    """List what a request from there may be about: its origin's topic, and its thread."""
    place = origin.place
    thread = place and place.thread and f"{origin.adapter}:{place.channel}:{place.thread}"
    return [topic for topic in (origin.topic, thread) if topic]


def without_ticket(origin: Origin) -> Origin:
    """Drop the handle of a native command or a click, which answers once and soon expires."""
    return replace(origin, place=origin.place and replace(origin.place, ticket=None))
