"""Reverts and deletes sessions: the changes to a session that are not a turn."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import State, standing
from trunkline.agents.log.journal import Journal, Log
from trunkline.agents.log.turns import Follower
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.kinds import KINDS
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import STOP, Job
from trunkline.bot.engine.posts import CONTESTED_POSTS, UNDELIVERED_POSTS
from trunkline.bot.engine.unreadable import read_body
from trunkline.bot.engine.work import Origin, WorkKind, workflow_of
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.services.approvals import WAITING, Approvals, cancel_without_resuming
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.budgets.accounts import SUMS, session_account
from trunkline.bot.services.sessions import RESULTS, SUMMARIES, Sessions, StoredLog, result_name
from trunkline.bot.services.workflows import WORKFLOWS
from trunkline.bot.store.protocol import Queued, Store, all_records
from trunkline.bot.store.record import Record, Stored
from trunkline.bot.store.writes import SHARED, DropLog, Signal, Withdraw, Write

logger = logging.getLogger(__name__)

T = TypeVar("T")

NOT_UNDONE = "What tools did, and what was spent, is not undone."
_UNREADABLE = "%s cannot be read by this version, so it is not deleted."


@value_class
class SessionEditor:
    store: Store
    sessions: Sessions
    approvals: Approvals
    records: Sequence[Record[Any]]
    """All that this bot declares. Those that are `per_session` go with one."""
    kinds: Sequence[WorkKind[Any]]
    """The features' kinds of work, which tell what this bot can read."""

    async def revert(
        self, job: Job, origin: Origin, session: str, entries: Sequence[e.Entry], to: int
    ) -> None:
        """Add the writes after which the session is idle, with the history that it had at `to`.

        Nothing leaves the log: one entry is appended that refers back.
        """
        if not 1 <= to <= len(entries):
            raise BadCommand(f"The log of {session} has the entries 1 to {len(entries)}.")
        log = StoredLog(session, self.sessions, job)
        now, waiting = await log.load(), await self.approvals.waiting()
        of_turns = (each for each in waiting if not each.held)  # held work is in no log yet
        requests = [each for each in of_turns if str(SessionId.parse(each.session).root) == session]

        children = {log.child(number).id for number in awaited_subagents(now)}
        children |= {each.session for each in requests if each.task and each.session != session}
        for child in sorted(children):
            await cancel_subagent(StoredLog(child, self.sessions, job))

        if now.background:
            job.add(Signal(origin.conversation, STOP, before=0))
        entry = e.Reverted(to=to, children=now.children, outcomes=tuple(_outcomes(entries, to)))
        log.add(entry, _fold([*entries, entry]))
        for request in requests:
            job.add(*cancel_without_resuming(request, origin))
        job.add(audited(origin, "revert", session, f"entry {len(entries)}", f"entry {to}"))

    async def delete(self, job: Job, origin: Origin, session: str) -> int:
        """Add the writes that delete a session and its subagents', and return how many that is.

        What they spent stays in the ledger, and their rows in the audit trail.
        """
        children = all_records(self.store, SUMMARIES.key(f"{session}/"))
        sessions = [session, *[f"{session}/{path}" async for path, _ in children]]
        writes = [write for each in sessions for write in await self._removal(each)]
        if workflow := await WORKFLOWS.get(self.store, session):
            writes.append(workflow.unlist())
        for request in await self.approvals.waiting():
            if request.ask.session in sessions:
                writes += cancel_without_resuming(request, origin)
        for record in (UNDELIVERED_POSTS, CONTESTED_POSTS):
            async for kept in record.scan(self.store, naming=[session]):
                if (post := kept.value and kept.value.post) and post.answers:
                    is_its = post.answers.session == session
                    writes += [record.drop(kept.name), *post.drop_blobs()] if is_its else ()
        job.add(*writes, audited(origin, "delete", session))
        return len(sessions)

    async def delete_old(self, days: float) -> None:
        """Delete each session in which nothing has happened for that long."""
        cutoff = time.time() - days * 86400
        async for session, data in all_records(self.store, SUMMARIES.prefix):
            summary = _readable(SUMMARIES, session, data)
            if not summary or summary.updated > cutoff:
                continue
            if (own := workflow_of(session)) and await self.store.get([WORKFLOWS.key(own)]):
                continue  # it still waits
            queued = await queued_work(self.store, SessionId.parse(session).conversation)
            if any(self._is_in_use(each, cutoff) for each in queued):
                continue
            unchanged = Stored(SUMMARIES, session, summary, data).unchanged()
            writes = [unchanged, *await self._removal(session)]
            writes += [record.drop(session_account(session).key) for record in SUMS]
            # What is left was queued by a `run` or a `chat` that never came back.
            for item in (each.item for each in queued):
                writes += [Withdraw(item.queue, item.lane, item.key), WAITING.drop(item.key)]
            try:
                await self.store.commit(writes)
            except Conflict:
                logger.debug("%s has just been used, so it stays.", session)

    def _is_in_use(self, queued: Queued, cutoff: float) -> bool:
        """Say whether somebody may still want an item. One that cannot be read may be new."""
        item = queued.item
        if queued.held or item.pool == SHARED:
            return True
        if not (body := read_body(item, self.kinds)):
            logger.warning(_UNREADABLE, f"An item queued in {item.conversation}")
        return not body or body.at > cutoff

    async def _removal(self, session: str) -> list[Write]:
        """Make the writes that remove one session, without its subagents'."""
        writes: list[Write] = [DropLog(session)]
        writes += [record.drop(session) for record in self.records if record.per_session]
        writes += [BINDINGS.drop(f"{session} {kind}") for kind in KINDS]
        if not (id := SessionId.parse(session)).path:
            within = result_name(id.conversation)
            async for key, data in all_records(self.store, RESULTS.key(within)):
                stored = _readable(RESULTS, within + key, data)
                if stored and stored.session == session and stored.result:
                    writes.append(RESULTS.drop(within + key))
        return writes


def nth_last_message(entries: Sequence[e.Entry], back: int) -> tuple[int, e.Prompted]:
    """Find the message that many from the end, and its index. Reverted ones do not count."""
    seen = 0
    for index in standing(entries):
        if isinstance(entry := entries[index - 1], e.Prompted) and (seen := seen + 1) == back:
            return index, entry
    if not seen:
        raise BadCommand("There is no message to take back.")
    raise BadCommand(f"There {'is' if seen == 1 else 'are'} only {seen} to take back.")


def people_affected(entries: Sequence[e.Entry], to: int) -> set[str]:
    """Find everyone whose turn, summary, waiting call or task a revert to `to` would end."""
    now, counted = _fold(entries), {index for index in standing(entries) if index > to}
    people, turns = {ask.person for ask in now.asks}, Follower()
    for index, entry in enumerate(entries, 1):
        person = turns.follow(index, entry).person
        match entry:
            case e.TaskStarted() if entry.child in now.background:
                people.add(person)
            case e.Compacted() if index in counted:
                people |= {call.person for call in entry.calls}
            case e.Prompted() | e.Decided() | e.TaskFinished() if index in counted:
                people.add(person)
    return people


def _outcomes(entries: Sequence[e.Entry], to: int) -> Iterator[int]:
    """Find the entries that say what came of work that was open at `to`.

    Without them, the reverted history would deny that it happened.
    """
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


def awaited_subagents(state: State) -> set[int]:
    """Find the foreground subagents whose results a session still waits for."""
    # A parked call has a result too, which only says that it waits.
    calls = [*state.parked, *(call for call in state.step if not call.result)]
    return {call.child for call in calls if call.child} - state.background


async def cancel_subagent(log: Log) -> None:
    """End a subagent's turn, and its own subagents'. The job must not have its log open."""
    journal = Journal(log, await log.load())
    for child in sorted(awaited_subagents(journal.state)):
        await cancel_subagent(log.child(child))
    if journal.state.running or journal.state.midway:
        journal.add(e.TurnEnded(status="cancelled", reason="Stopped."))


async def queued_work(store: Store, conversation: str | None) -> list[Queued]:
    """List the items of a conversation, or of all, that hold work or a post."""
    return [each for each in await store.queued(conversation) if each.item.queue != "listen"]


def _readable(record: Record[T], name: str, data: bytes) -> T | None:
    """Decode a record, or warn and return None if it is damaged or a newer version wrote it."""
    try:
        return record.decode(data)
    except ValueError:  # its text would quote what is stored
        logger.warning(_UNREADABLE, record.key(name))
        return None
