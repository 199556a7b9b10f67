"""Taking a session back to an earlier entry, by appending one that refers to it."""

from collections.abc import Iterator, Sequence

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import State, standing
from trunkline.bot.engine.job import STOP, Job
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.approvals import void
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions.orphans import awaited, cancel_subagent
from trunkline.bot.services.sessions.stored import StoredLog
from trunkline.bot.store.writes import Signal

NOT_UNDONE = "What tools did, and what was spent, is not undone."


def invocation(entries: Sequence[e.Entry], back: int) -> tuple[int, e.Prompted]:
    """The message that many from the end and its index, not counting those that were reverted."""
    seen = 0
    for index in standing(entries):
        if isinstance(entry := entries[index - 1], e.Prompted) and (seen := seen + 1) == back:
            return index, entry
    if not seen:
        raise BadCommand("There is no message to take back.")
    raise BadCommand(f"There {'is' if seen == 1 else 'are'} only {seen} to take back.")


def whose_turns(entries: Sequence[e.Entry]) -> Iterator[str]:
    """For each entry, the person in whose turn it was made.

    A decision or a background task's result goes on with the turn that was waiting for it.
    """
    person = ""
    waiting: dict[str | int, str] = {}
    for entry in entries:
        match entry:
            case e.Prompted():
                person = entry.person
            case e.Asked():
                waiting |= {ask.id: ask.person for ask in entry.asks}
            case e.TaskStarted():
                waiting[entry.child] = person
            case e.Decided(ask=key) | e.TaskFinished(child=key):
                person = waiting.get(key, "")
        yield person


def losers(entries: Sequence[e.Entry], to: int) -> set[str]:
    """Everyone whose turn, summary, waiting call or background task a revert to `to` would end."""
    now, counted = _fold(entries), {index for index in standing(entries) if index > to}
    people = {ask.person for ask in now.asks}
    for index, (entry, person) in enumerate(zip(entries, whose_turns(entries), strict=True), 1):
        match entry:
            case e.TaskStarted() if entry.child in now.background:
                people.add(person)
            case e.Compacted() if index in counted:
                people |= {call.person for call in entry.calls}
            case e.Prompted() | e.Decided() | e.TaskFinished() if index in counted:
                people.add(person)
    return people


async def revert(
    parts: Services, job: Job, origin: Origin, session: str, entries: Sequence[e.Entry], to: int
) -> None:
    """Add the writes after which the session is idle, with the history that it had at `to`."""
    if not 1 <= to <= len(entries):
        raise BadCommand(f"The log of {session} has the entries 1 to {len(entries)}.")
    log = StoredLog(session, parts.sessions, job)
    now, requests = await log.load(), await parts.approvals.waiting()

    children = {f"{session}/{child}" for child in awaited(now)}
    children |= {r.session for r in requests if r.task and r.session.startswith(f"{session}/")}
    for child in sorted(children):
        await cancel_subagent(StoredLog(child, parts.sessions, job))

    if now.background:
        job.add(Signal(origin.conversation, STOP, before=0))
    entry = e.Reverted(to=to, children=now.children, outcomes=tuple(_outcomes(entries, to)))
    log.add(entry, _fold([*entries, entry]))
    for request in requests:
        if request.session.partition("/")[0] == session:
            job.add(*void(request, origin))
    job.add(audited(origin, "revert", session, f"entry {len(entries)}", f"entry {to}"))


def _outcomes(entries: Sequence[e.Entry], to: int) -> Iterator[int]:
    """What came of the work that was open at `to`. Without it, the history would deny it."""
    then = _fold(entries[:to])
    calls = {call.ref for call in (*then.parked, *then.step)}
    for index, entry in enumerate(entries[to:], to + 1):
        match entry:
            case e.ToolStarted() | e.ToolFinished() | e.TaskStarted() if entry.call in calls:
                if isinstance(entry, e.TaskStarted) and entry.background:
                    then.background.add(entry.child)
                yield index
            case e.Asked() if entry.call in calls:
                yield index
            case e.TaskFinished() if entry.child in then.background:
                yield index


def _fold(entries: Sequence[e.Entry]) -> State:
    state = State()
    state.catch_up(entries)
    return state
