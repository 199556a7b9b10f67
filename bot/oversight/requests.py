"""A request that waits for a person, and the writes that end it once."""

import time
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import Ask, Decided
from trunkline.bot.outbound.posts import reply
from trunkline.bot.oversight.audit import audited
from trunkline.bot.oversight.cards import closed_card
from trunkline.bot.store.writes import Drop, Enqueue, Expect, Put, Withdraw, Write
from trunkline.bot.work import WEEK, Origin, Resume, Task, Work

WAITING = "waiting/"
SETTLED = "settled/"
EXPIRY_LANE = "expiry/"
_CLOSERS = "closer/"
"""Who ended the last request of each type in each conversation."""
_DAY = 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """An `Ask`, with all that it takes to resume its turn after a restart."""

    ask: Ask
    origin: Origin
    asked_in: Origin
    """`origin` with the card's place, if that is another."""
    session: str
    """The session to resume: the conversation's own, or a background task's."""
    task: Task | None
    expires: float
    at: float = field(default_factory=time.time)
    stored: Annotated[bytes, Field(exclude=True)] = b""
    """The bytes that it was read from. Another version may encode the same request differently."""

    @property
    def requester(self) -> str:
        return named(self.origin.name, self.origin.person)

    def is_asked_in(self, there: Origin) -> bool:
        """Whether its card is in that channel. One that was sent to a person is in their chat."""
        theirs = there.person if there.place and there.place.direct else None
        return self.asked_in.channel_id in (there.channel_id, theirs)


REQUEST = Codec[Request](Request)


def read_request(stored: bytes) -> Request:
    return replace(REQUEST.decode(stored), stored=stored)


def close(
    request: Request, decided: Decided, who: Origin, verb: str, outcome: str, shown: str = ""
) -> list[Write]:
    """Settle a request, if nobody else has: update its card, and hand the decision to its turn."""
    ask = request.ask
    resume = Resume(
        session=request.session, decision=decided, task=request.task, stop=verb == "cancelled"
    )
    lane = request.session if request.task else request.origin.conversation
    return [
        Expect(WAITING + ask.id, request.stored),
        Drop(WAITING + ask.id),
        Put(SETTLED + ask.id, outcome.encode(errors="replace"), WEEK),
        Put(closer_key(request), who.person.encode(), _DAY),
        Withdraw("control", EXPIRY_LANE + ask.id, ask.id),
        Work(request.origin, resume).enqueue("turn", lane, f"resume/{ask.id}"),
        *reply(request.asked_in, ask.id, closed_card(ask, request.requester, shown or outcome)),
        audited(who, ask.type, f"{ask.tool} {ask.id} for {ask.person}", "waiting", verb),
    ]


def expire(request: Request) -> list[Write]:
    decided = Decided(ask=request.ask.id, approved=False, text="Nobody decided in time.")
    nobody = replace(request.origin, person="trunkline")
    return close(request, decided, nobody, "expired", "It expired, which counts as a denial.")


def cancel(request: Request, who: Origin) -> list[Write]:
    decided = Decided(ask=request.ask.id, approved=False, text="It was stopped.", person=who.person)
    return close(request, decided, who, "cancelled", f"Stopped by {named(who.name, who.person)}.")


def void(request: Request, who: Origin) -> list[Write]:
    """As `cancel`, for a turn that is gone and so is not to be told."""
    writes = cancel(request, who)
    return [w for w in writes if not (isinstance(w, Enqueue) and w.item.queue == "turn")]


def closer_key(request: Request) -> str:
    return f"{_CLOSERS}{request.ask.type}/{request.asked_in.conversation}"


def named(name: str, person: str) -> str:
    """People choose their own names, so the ID is always given."""
    return person if name in ("", person) else f"{name} ({person})"
