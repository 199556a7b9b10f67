"""Taking a session back to an earlier entry, by appending one that refers to it."""

import logging
from collections.abc import Iterator, Sequence
from typing import TypeVar

from pydantic import ValidationError

from trunkline.agents.log import entries as e
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import TurnEnded
from trunkline.agents.log.fold import State, standing
from trunkline.agents.log.journal import Journal, Log
from trunkline.bindings.kinds import KINDS
from trunkline.bot.engine.job import STOP, Job
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.approvals import void
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import (
    KEPT,
    LAST_TURNS,
    SETUPS,
    SUMMARIES,
    TITLES,
    StoredLog,
    result_key,
)
from trunkline.bot.store.protocol import Records, all_records
from trunkline.bot.store.writes import Drop, DropLog, Signal, Write

logger = logging.getLogger(__name__)

T = TypeVar("T")


def readable(codec: Codec[T], stored: bytes, name: str) -> T | None:
    """The value, or None and a warning if it is damaged or a newer version wrote it."""
    try:
        return codec.decode(stored)
    except ValidationError:  # its text would quote what is stored
        logger.warning("%s cannot be read by this version, so it is not deleted.", name)
        return None


async def traces_of(records: Records, session: str) -> list[Write]:
    """The writes that remove one session, without its subagents'."""
    writes: list[Write] = [DropLog(session)]
    writes += [Drop(prefix + session) for prefix in (SUMMARIES, TITLES, SETUPS, LAST_TURNS)]
    writes += [Drop(f"{BINDINGS}{session} {kind}") for kind in KINDS]
    if "/" not in session:
        results = result_key(session.partition("@")[0])
        async for key, stored in all_records(records, results):
            kept = readable(KEPT, stored, results + key)
            if kept and kept.session == session and kept.result:
                writes.append(Drop(results + key))
    return writes


async def delete(parts: Services, job: Job, origin: Origin, session: str) -> int:
    """Add the writes that delete a session and its subagents'. Returns how many that is."""
    children = all_records(parts.store, f"{SUMMARIES}{session}/")
    sessions = [session, *[f"{session}/{path}" async for path, _ in children]]
    writes = [write for each in sessions for write in await traces_of(parts.store, each)]
    for request in await parts.approvals.waiting():
        if request.ask.session in sessions:
            writes += void(request, origin)
    job.add(*writes, audited(origin, "delete", session))
    return len(sessions)


def awaited_subagents(state: State) -> set[int]:
    """The foreground subagents whose results a session still waits for."""
    # A parked call has a result too, which only says that it waits.
    calls = [*state.parked, *(call for call in state.step if not call.result)]
    return {call.child for call in calls if call.child} - state.background


async def cancel_subagent(log: Log) -> None:
    """End it and its own subagents. Nothing else in this job may have its log open."""
    journal = Journal(log, await log.load())
    for child in sorted(awaited_subagents(journal.state)):
        await cancel_subagent(log.child(child))
    if journal.state.running or journal.state.step:
        journal.add(TurnEnded(status="cancelled", reason="Stopped."))


NOT_UNDONE = "What tools did, and what was spent, is not undone."


def nth_last_message(entries: Sequence[e.Entry], back: int) -> tuple[int, e.Prompted]:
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


def people_affected(entries: Sequence[e.Entry], to: int) -> set[str]:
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

    children = {f"{session}/{child}" for child in awaited_subagents(now)}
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
