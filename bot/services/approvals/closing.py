"""Makes the writes that close a request, update its cards, and wake whatever waited for it.

They conflict if the request has changed since it was read, so it closes once.
"""

from dataclasses import replace

from trunkline.agents.log.entries import Decided
from trunkline.bot.engine.posts import reply
from trunkline.bot.engine.work import (
    Approved,
    CommandLine,
    Origin,
    Refusal,
    Resume,
    Task,
    Work,
    workflow_of,
)
from trunkline.bot.services.approvals.cards import closed_card
from trunkline.bot.services.approvals.requests import (
    ASKED,
    CLOSERS,
    EXPIRY_LANE,
    SETTLED,
    ApprovalRequest,
    Held,
    Nudge,
    closer_name,
    without_ticket,
)
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets import asking
from trunkline.bot.store.writes import Append, Enqueue, Withdraw, Write

_EXPIRED = "It expired before anyone decided, so it did not go ahead."


def close(
    request: ApprovalRequest,
    decided: Decided,
    who: Origin,
    verb: str,
    outcome: str,
    shown: str = "",
) -> list[Write]:
    """Close a request. The `outcome` is kept for latecomers, and the cards say it or `shown`."""
    ask, shown, decided = request.ask, shown or outcome, replace(decided, outcome=verb)
    writes: list[Write] = [
        *request.as_stored().drop(),
        SETTLED.put(ask.id, outcome),
        Withdraw("control", EXPIRY_LANE + ask.id, ask.id),
        Nudge(ask=ask.id).withdraw(),
        Nudge(ask=ask.id, reminder=request.reminders + 1).withdraw(),
        _wake(request, decided, shown, stop=verb == "cancelled"),
    ]
    if ask.type == "question":
        writes.append(ASKED.drop(request.index_name))
    if ask.type == "budget":
        writes += asking.closing(ask, who, allowed=decided.approved)
    for place in request.places:
        writes.append(CLOSERS.put(closer_name(ask, place), who.person))
        writes += reply(place, request.card_keys[-1], closed_card(request, shown, who.person))
    return [*writes, audit(request, who, verb)]


def audit(request: ApprovalRequest, who: Origin, verb: str) -> Append:
    ask = request.ask
    return audited(who, ask.type, f"{ask.tool} {ask.id} for {ask.person}", "waiting", verb)


def expire(request: ApprovalRequest) -> list[Write]:
    decided = Decided(ask=request.ask.id, approved=False, text="Nobody decided in time.")
    is_no_approval = request.ask.type == "action" or (
        request.ask.type == "question" and request.is_by_code
    )
    outcome = "It expired." if is_no_approval else _EXPIRED
    return close(request, decided, the_bot(request.origin), "expired", outcome)


def give_up(request: ApprovalRequest) -> list[Write]:
    """Close a question whose card the platform has refused, without trying to post it again."""
    decided = Decided(ask=request.ask.id, approved=False, text="They could not be reached.")
    writes = close(request, decided, the_bot(request.origin), "undelivered", decided.text)
    return [w for w in writes if not (isinstance(w, Enqueue) and w.item.queue == "outbox")]


def complete(request: ApprovalRequest, outcome: str) -> list[Write]:
    """Close an `action` that its person has carried out. The card then says the `outcome`."""
    decided = Decided(ask=request.ask.id, approved=True, person=request.origin.person)
    return close(request, decided, request.origin, "done", outcome)


def cancel(request: ApprovalRequest, who: Origin) -> list[Write]:
    decided = Decided(ask=request.ask.id, approved=False, text="It was stopped.", person=who.person)
    return close(request, decided, who, "cancelled", f"Stopped by {who.person}.")


def call_off(request: ApprovalRequest, outcome: str) -> list[Write]:
    """Close a request that its workflow no longer waits for. The card then says the `outcome`."""
    decided = Decided(ask=request.ask.id, approved=False, text="It was stopped.")
    return close(request, decided, the_bot(request.origin), "cancelled", outcome)


def cancel_without_resuming(request: ApprovalRequest, who: Origin) -> list[Write]:
    """Cancel a request whose turn has been reverted or deleted."""
    writes = cancel(request, who)
    return [w for w in writes if not (isinstance(w, Enqueue) and w.item.queue == "turn")]


def the_bot(origin: Origin) -> Origin:
    """Stand for the bot in the audit trail, where time and not a person has acted."""
    return replace(origin, person="trunkline")


def _wake(request: ApprovalRequest, decided: Decided, outcome: str, *, stop: bool) -> Enqueue:
    """Queue what follows from a decision: a turn's next step, the held work, or its refusal."""
    origin, key = request.origin, f"resume/{request.ask.id}"
    if not request.held:
        resume = Resume(session=request.session, decision=decided, task=request.task, stop=stop)
        lane = (
            request.session if request.task or workflow_of(request.session) else origin.conversation
        )
        return Work(origin, resume).enqueue("turn", lane, key)
    if decided.approved:
        return _let_in(request, request.held, decided, key)
    text = f"Your request for {request.ask.tool} did not go ahead. {outcome}"
    if isinstance(task := request.held.payload, Task):
        return task.wake_parent(origin, task.finished("failed", text, refused=True))
    return Work(without_ticket(origin), Refusal(text=text)).enqueue("control", key, key)


def _let_in(request: ApprovalRequest, held: Held, decided: Decided, key: str) -> Enqueue:
    """Put held work back in line. Under its message's own key, an edit could still change it."""
    origin = request.origin
    approved = Approved(
        key=origin.key, what=held.what, needs=request.ask.needs, by=decided.approvers
    )
    # Without its ticket, a private reply could go out in public.
    if not (isinstance(held.payload, CommandLine) and held.payload.private):
        origin = without_ticket(origin)
    work = Work(replace(origin, approved=approved), held.payload)
    return work.enqueue(held.queue, held.lane, key)
