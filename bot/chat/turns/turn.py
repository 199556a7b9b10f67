"""One inbox item through one turn: open its session, run the loop, and store the answer."""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

from trunkline.agents.attempts import Outage
from trunkline.agents.log import entries as e
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.fold import State
from trunkline.agents.log.journal import Journal
from trunkline.agents.loop import advance, stop
from trunkline.agents.messages import NO_USAGE
from trunkline.agents.models.errors import ModelError
from trunkline.agents.result import Result, result_of
from trunkline.agents.tools.task import report
from trunkline.agents.turn import Turn
from trunkline.bindings.backoff import pause_after
from trunkline.bindings.delivery import SessionId
from trunkline.bot.chat.inbound import albums
from trunkline.bot.chat.turns.answer import Answer, final_text
from trunkline.bot.chat.turns.guarding import guard_message
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.chat.turns.prompt import open_turn, weigh
from trunkline.bot.engine import logs
from trunkline.bot.engine.job import Job, Stopped
from trunkline.bot.engine.posts import Post, plain, reply
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import WORK, Message, Origin, Resume, Task, Wake, Work
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.meter import BudgetMeter
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import awaited_subagents, cancel_subagent
from trunkline.bot.services.sessions import StoredLog, keep
from trunkline.bot.store.writes import Finish, Mark, Put

MAX_WAKES = 5
OUTAGE_SECONDS = 300
"""How long a turn in a chat waits for a provider that is overloaded or down."""
_TOO_LATE = "That call had been cancelled before the decision came, so it did not run."

Cause = Message | Resume | Task | Wake


@dataclass(slots=True)
class _Wait:
    """An item's wait for a provider. It is stored, as any process may make the next attempt."""

    since: float = field(default_factory=time.time)
    failures: int = 0


_WAIT = Codec[_Wait](_Wait)


class TurnJob:
    """Runs one turn for an inbox item.

    The lease's mark records that the item has entered the log, so a retry does not add it twice.
    """

    def __init__(self, parts: Services, job: Job, origin: Origin, cause: Cause) -> None:
        self._parts = parts
        self._job = job
        self._origin = origin
        self._cause = cause
        self._task = cause.task if isinstance(cause, Resume) else None
        if isinstance(cause, Task):
            self._task = cause
        self._platform = parts.platforms.get(origin.adapter)
        self._begun = bool(job.lease.mark)
        self._is_answer = False
        self._album_taken: list[Put] = []
        self._wait_key = f"outage/{job.lease.number}"

    async def serve(self) -> None:
        parts, job, origin, cause = self._parts, self._job, self._origin, self._cause
        if isinstance(cause, Message) and cause.album and not self._begun:
            if not (joined := await albums.join(parts.store, origin, cause)):
                return await job.finish()
            cause, self._album_taken = joined
            self._cause = cause
        if parts.plugins.before_message and isinstance(cause, Message) and not self._begun:
            await guard_message(parts, origin, cause)
        session = job.lease.mark or cause.session
        if not session:
            number = await parts.sessions.current(origin.conversation)
            session = f"{origin.conversation}@{number}"
        logs.session.set(session)
        log = StoredLog(session, parts.sessions, job)
        journal = await Journal.open(log)
        if isinstance(cause, Resume) and self._is_void(journal.state, cause):
            notice = reply(origin, job.lease.item.key, Post(text=_TOO_LATE))
            return await job.finish(*(notice if cause.decision.approved else ()))
        if isinstance(cause, Wake) and not (
            self._begun or cause.result.child in journal.state.background
        ):
            job.discard()  # the session was reverted or deleted since the task began
            return await job.finish()
        if isinstance(cause, Message):
            self._is_answer = await self._answer_question(journal.state, cause)
            if self._is_answer and not cause.attachments:
                return await job.finish(*keep(origin, session, Result(status="completed")))
        children = awaited_subagents(journal.state)
        host = TurnHost(parts, job, origin, BudgetMeter(parts.budgets, job, origin, session))
        try:
            await self._admit()
            turn = await host.turn(journal, self._task)
        except (Refused, ModelError) as refusal:
            if isinstance(cause, Message) and not self._begun:
                raise
            await self._abandon(journal, f"I cannot carry on for {origin.person}. {refusal}")
            post, usage = Post(text=final_text(journal.state)), NO_USAGE
        else:
            wait = await self._earlier_wait()
            turn.patience = self._patience(wait or _Wait())
            try:
                post, usage = await self._run(turn, host), turn.usage
            except Outage as outage:
                return await self._wait_out(outage, None if host.was_answered else wait)
            children -= {SessionId.parse(each.journal.log.id).path[-1] for each in turn.children}
        for child in sorted(children - awaited_subagents(journal.state)):
            await cancel_subagent(log.child(child))
        result = result_of(journal.state, usage)
        await self._deliver(journal, post, result)
        parts.tell(session, result)
        for hear in parts.turn_watchers:
            hear(session, journal.state.length, result)
        log.close()

    def _is_void(self, state: State, resume: Resume) -> bool:
        """Whether it is a decision for a call that has been cancelled since."""
        return not self._begun and resume.decision.ask not in (ask.id for ask in state.asks)

    async def _answer_question(self, state: State, message: Message) -> bool:
        """The next message of the person who was asked a question is its answer."""
        origin, approvals = self._origin, self._parts.approvals
        may_wait = state.background or any(ask.type == "question" for ask in state.asks)
        if self._begun or not may_wait or not (message.text or message.attachments):
            return False
        if origin.trigger:  # a schedule's prompt is its creator's, but answers nothing
            return False
        written = WORK.decode(self._job.lease.item.body).at
        for request in await approvals.waiting():
            asked = (request.origin.conversation, request.origin.person)
            theirs = asked == (origin.conversation, origin.person)
            if theirs and request.ask.type == "question" and request.at < written:
                text = message.text or "They answered with a file."
                with suppress(BadCommand):  # it has just expired
                    writes = await approvals.decide(origin, request, approved=True, text=text)
                    self._job.add(*writes)
                    return True
        return False

    async def _admit(self) -> None:
        is_new = isinstance(self._cause, Message) and not self._begun  # the runner has admitted it
        if not is_new and not await self._parts.access.has(self._origin, "member"):
            raise Refused("They no longer have access to this bot.")
        is_later = not isinstance(self._cause, Message) and not self._begun
        if is_later and not await self._parts.access.is_present(self._origin):
            raise Refused("They are no longer in this chat.")

    async def _run(self, turn: Turn, host: TurnHost) -> Post:
        job, cause = self._job, self._cause
        answer = None
        if self._platform and not self._task:
            answer = Answer(turn, job, self._origin, self._platform)
            host.on_event = answer.hear
        async with alongside(answer.grow(self._parts.store)) if answer else nullcontext():
            if not self._begun:
                files = cause.attachments if isinstance(cause, Message) else ()
                async with turn.kit.room.hold(weigh(files)):
                    await self._begin(turn, host, answer)
                    if files and not self._is_answer:  # an answer is one commit with its decision
                        await turn.journal.log.flush()  # which takes the files out of memory
            try:
                if ending := self._ending():
                    stop(turn, *ending)
                else:
                    with self._parts.drafts.sharing(turn):
                        async with job.until_stopped():
                            await advance(turn)
            except Stopped:
                if turn.state.running or turn.state.step:
                    stop(turn)
        if not self._task:  # nobody reads a task's log, so the turn that it wakes gives these
            for warning in await host.meter.warnings():
                turn.record(e.Warned(text=warning))
        post = answer.final() if answer else Post(text="")
        host.on_event = None  # a cycle, which would leave the whole turn to the collector
        quiet = isinstance(cause, Wake) and cause.result.status == "cancelled"
        return Post(text="") if quiet else post

    async def _earlier_wait(self) -> _Wait | None:
        found = await self._parts.store.get([self._wait_key]) if self._begun else None
        return _WAIT.decode(found[self._wait_key]) if found else None

    def _patience(self, wait: _Wait) -> float:
        """The seconds that are left of a wait. A program that waits for the result gets none."""
        most = min(OUTAGE_SECONDS, self._parts.config.tables.limits.turn_seconds)
        return max(wait.since + most - time.time(), 0) if self._origin.place else 0

    async def _wait_out(self, outage: Outage, wait: _Wait | None) -> None:
        """Give the slot back. The turn carries on from its log when the item is next claimed."""
        if not wait:
            wait = _Wait()
            notice = plain(f"{outage} I will keep trying for a few minutes. Say /stop to cancel.")
            # Under one key for the message, however many of its background tasks have to wait.
            self._job.add(*reply(self._origin, f"{self._origin.key}/outage", notice))
        wait.failures += 1
        pause = max(pause_after(wait.failures, first=2, longest=20), outage.retry_after)
        self._job.add(Put(self._wait_key, _WAIT.encode(wait), 2 * OUTAGE_SECONDS))
        await self._job.postpone(min(pause, self._patience(wait)), attempted=False)

    async def _begin(self, turn: Turn, host: TurnHost, answer: Answer | None) -> None:
        match self._cause:
            case Message() as message:
                title = await open_turn(turn, host, message)
                if answer:
                    answer.title = title
            case Task(prompt=prompt):
                turn.begin(prompt)
            case Resume(decision=entry) | Wake(result=entry):
                turn.record(entry)
        self._job.add(Mark(turn.journal.log.id), *self._album_taken)

    def _ending(self) -> tuple[e.Status, str] | None:
        """Why no model is to be called for this item, if none is."""
        if self._job.doomed:
            return "failed", self._job.doomed
        match self._cause:
            case Resume(stop=True) | Wake(result=e.TaskFinished(status="cancelled")):
                return "cancelled", "Stopped."
            case Message() if self._is_answer:  # its files are in the log before the answer is
                return "suspended", ""
            case Wake() if self._origin.wakes > MAX_WAKES:
                return "failed", (
                    f"Background tasks have woken me {MAX_WAKES} times in a row, which is the "
                    "limit. Write to me to go on."
                )
        return None

    async def _abandon(self, journal: Journal, reason: str) -> None:
        """The turn may not go on, but its session must not be left waiting."""
        if not self._begun:
            match self._cause:
                case Resume(decision=entry) | Wake(result=entry):
                    journal.add(entry)
        journal.add(e.TurnEnded(status="failed", reason=reason))
        self._job.add(audited(self._origin, "refuse", reason))

    async def _deliver(self, journal: Journal, post: Post, outcome: Result) -> None:
        """The end of the turn, its answer and all that follows from it are one commit."""
        origin, state, task, job = self._origin, journal.state, self._task, self._job
        cards = []
        if state.asks:
            cards = await self._parts.approvals.open(origin, state.asks, journal.log.id, task)
        assert state.ended
        if not task:
            job.add(
                *reply(origin, job.lease.item.key, post), *keep(origin, journal.log.id, outcome)
            )
        elif state.ended.status != "suspended":
            child = SessionId.parse(task.session)
            result = e.TaskFinished(
                child=child.path[-1],
                agent=task.agent,
                status=state.ended.status,
                text=report(state)[:30_000],
            )
            wake = Wake(session=str(replace(child, path=())), result=result)
            work = Work(replace(origin, wakes=origin.wakes + 1), wake)
            job.add(work.enqueue("turn", origin.conversation, f"wake/{task.session}"))
        # A card must not follow a stop. The item is then served again, and ends as stopped.
        await (job.end_unless_stopped(*cards, Finish()) if cards else job.finish())
