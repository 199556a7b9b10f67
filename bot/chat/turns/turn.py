"""Runs one turn for an inbox item: a short opening for each cause, and then one common path.

The lease's mark records that the item has entered the log, so a retry does not add it twice.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from trunkline.agents.attempts import Outage
from trunkline.agents.log import entries as e
from trunkline.agents.log.journal import Journal
from trunkline.agents.loop import advance, stop
from trunkline.agents.messages import NO_USAGE
from trunkline.agents.models.errors import ModelError
from trunkline.agents.result import Result, result_of
from trunkline.agents.turn import Turn
from trunkline.bindings.backoff import pause_after
from trunkline.bindings.delivery import SessionId
from trunkline.bot.chat.declarations.plugins import Plugins
from trunkline.bot.chat.inbound.albums import join_album
from trunkline.bot.chat.inbound.answers import Answers
from trunkline.bot.chat.turns.answer import Answer, Drafts, Spacing, final_text
from trunkline.bot.chat.turns.attachments import weigh
from trunkline.bot.chat.turns.attention import with_attention
from trunkline.bot.chat.turns.host import Hosts, TurnHost
from trunkline.bot.chat.turns.prompt import Prompts, screen
from trunkline.bot.chat.turns.tasks import begin_task, is_called_off, outcome_of, stopping_when
from trunkline.bot.engine import logs
from trunkline.bot.engine.job import Job, Stopped
from trunkline.bot.engine.posts import Post, TurnRef, plain, reply, with_names
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Message, Origin, Resume, Standby, Task, Wake
from trunkline.bot.errors import ContextError, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.asking import Asking
from trunkline.bot.services.events import InSession, LogStored
from trunkline.bot.services.feature import Feature, Reviser
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import awaited_subagents, cancel_subagent
from trunkline.bot.services.sessions import StoredLog
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Finish, Mark

MAX_WAKES = 5
OUTAGE_SECONDS = 300
"""How long a turn in a chat waits for a provider that is overloaded or down."""
_TOO_LATE = "That had been cancelled before the decision came, so I did not do it."
_TOO_MANY_WAKES = (
    f"Background tasks have woken me {MAX_WAKES} times in a row, which is the limit. "
    "Write to me to go on."
)


@dataclass(slots=True)
class _Wait:
    """Counts an item's wait for a provider. It is stored, as any process may try next."""

    since: float = field(default_factory=time.time)
    failures: int = 0


_WAITS = Record("outage/", _Wait, ttl=2 * OUTAGE_SECONDS, erase=KEEP)


@dataclass(slots=True)
class _Opening:
    """Tells the common path how a turn starts. Each cause fills in what it needs."""

    job: Job
    origin: Origin
    log: StoredLog
    journal: Journal
    begun: bool
    """Whether an earlier attempt has put the cause in the log."""

    prompt: Callable[[Turn], Awaitable[str]] | None = None
    """Begins a new turn, and returns a name for its thread or nothing."""
    entry: e.Decided | e.TaskFinished | None = None
    """Carries on a turn that was waiting for it."""
    file_bytes: int = 0
    """The memory that the prompt's files will take."""
    sender_waits: bool = False
    """Whether it is a new message, whose sender the runner has just checked and can refuse."""
    task: Task | None = None
    """The background task or errand that it is. It answers its parent, and not the chat."""
    ending: tuple[e.Status, str] | None = None
    """How the turn ends, if no model is to be called."""
    silent: bool = False
    posts_anew: bool = False
    """Whether the answer replaces its previews with a new message. An edit notifies nobody."""
    refusal: str = ""
    """What the turn was last refused with, for lack of a right or of money."""

    @property
    def is_errand(self) -> bool:
        return bool(self.task and self.task.errand)


class Turns:
    """Opens a turn for each of its causes, and hands it to the common path."""

    def __init__(self, services: Services, plugins: Plugins, features: Collection[Feature]) -> None:
        self.drafts = Drafts(services.store, services.outages)
        self._access = services.access
        self._answers = Answers(services)
        self._guards = plugins.before_message
        self._sessions = services.sessions
        self._store = services.store
        self._prompts = Prompts(services, features)
        hosts, revisers = Hosts(services, plugins.before_tool), (f.on_answer for f in features)
        self._path = _CommonPath(services, hosts, self.drafts, [*filter(None, revisers)])

    async def on_message(self, job: Job, origin: Origin, message: Message) -> None:
        if job.lease.mark:
            return await self._path.run(await self._open(job, origin, job.lease.mark))
        if not (joined := await join_album(self._store, origin, message)):
            return await job.finish()  # an earlier turn took this part
        message, parts_taken = joined
        await screen(self._guards, self._access, origin, message)
        if request := await self._answers.for_workflow(job, origin):
            job.add(*parts_taken)
            return await self._answers.give_to_workflow(job, origin, message, request)

        async def prompt(turn: Turn) -> str:
            name = await self._prompts.write(job, origin, message, turn)
            job.add(*parts_taken)
            return name

        opening = await self._open(job, origin, message.session)
        opening.prompt, opening.sender_waits = prompt, True
        opening.file_bytes = weigh(message.attachments)
        state = opening.journal.state
        may_wait = state.background or any(ask.type == "question" for ask in state.asks)
        if may_wait and await self._answers.give_to_agent(job, origin, message):
            # The decision that it has queued does the rest, once any files are in the log.
            if not message.attachments:
                done = Result(status="completed")
                return await job.finish(*self._sessions.store_result(origin, opening.log.id, done))
            opening.ending = ("suspended", "")
        await self._path.run(opening)

    async def on_stranger(self, job: Job, origin: Origin, message: Message) -> bool:
        """Take a message from someone with no role, if it answers what a workflow asked them."""
        invited = await self._answers.awaits(origin)
        request = await self._answers.for_workflow(job, origin) if invited else None
        if request:
            await screen(self._guards, self._access, origin, message)
            await self._answers.give_to_workflow(job, origin, message, request)
        return request is not None

    async def on_decision(self, job: Job, origin: Origin, resume: Resume) -> None:
        opening = await self._open(job, origin, resume.session)
        waiting = (ask.id for ask in opening.journal.state.asks)
        if not opening.begun and resume.decision.ask not in waiting:
            notice = reply(origin, job.lease.item.key, Post(text=_TOO_LATE))
            return await job.finish(*(notice if resume.decision.approved else ()))
        opening.entry, opening.task = resume.decision, resume.task
        if resume.stop:
            opening.ending = ("cancelled", "Stopped.")
        await self._path.run(opening)

    async def on_task(self, job: Job, origin: Origin, task: Task) -> None:
        async def prompt(turn: Turn) -> str:
            begin_task(turn, origin, task)
            return ""

        opening = await self._open(job, origin, task.session)
        opening.prompt, opening.task = prompt, task
        await self._path.run(opening)

    async def on_task_result(self, job: Job, origin: Origin, wake: Wake) -> None:
        opening = await self._open(job, origin, wake.session)
        if not opening.begun and wake.result.child not in opening.journal.state.background:
            job.discard()  # the session was reverted or deleted since the task began
            return await job.finish()
        opening.entry = wake.result
        if wake.result.status == "cancelled":
            opening.ending, opening.silent = ("cancelled", "Stopped."), True
        elif origin.wakes > MAX_WAKES:
            opening.ending = ("failed", _TOO_MANY_WAKES)
        await self._path.run(opening)

    async def on_standby(self, job: Job, origin: Origin, standby: Standby) -> None:
        await cancel_subagent(StoredLog(standby.session, self._sessions, job))
        await job.finish()

    async def _open(self, job: Job, origin: Origin, session: str | None) -> _Opening:
        """Read a session's log: by default, that of the conversation's current session."""
        if not session:
            number = await self._sessions.current(origin.conversation)
            session = str(SessionId(origin.delivery, number))
        logs.session.set(session)
        log = StoredLog(session, self._sessions, job)
        return _Opening(job, origin, log, await Journal.open(log), begun=bool(job.lease.mark))


class _CommonPath:
    """Takes an opened turn to its end: checks the person, runs the loop, and stores the answer."""

    def __init__(
        self, services: Services, hosts: Hosts, drafts: Drafts, revisers: Sequence[Reviser]
    ) -> None:
        self._revisers = revisers
        self._named_by_rules = services.rules.policy.ids
        self._access = services.access
        self._approvals = services.approvals
        self._events = services.events
        self._platforms = services.platforms
        self._sessions = services.sessions
        self._store = services.store
        self._longest_wait = min(OUTAGE_SECONDS, services.config.tables.limits.turn_seconds)
        self._asks_for_more = services.config.tables.budgets.when_spent == "ask"
        self._hosts = hosts
        self._drafts = drafts
        self._spacing = Spacing()

    async def run(self, opening: _Opening) -> None:
        job, origin, journal, log = opening.job, opening.origin, opening.journal, opening.log
        subagents = awaited_subagents(journal.state)
        try:
            await self._check_person(opening)
            turn, host = await self._hosts.turn(job, origin, journal, opening.task)
        except (Refused, ModelError, ContextError) as refusal:
            if opening.sender_waits:
                raise
            opening.refusal = str(refusal) if isinstance(refusal, Refused) else ""
            whose = "" if opening.is_errand else f"I cannot carry on for {origin.person}. "
            _abandon(opening, f"{whose}{refusal}")
            post, usage = Post(text=final_text(journal.state)), NO_USAGE
        else:
            wait = await _WAITS.get(self._store, str(job.lease.number)) if opening.begun else None
            if self._asks_for_more:
                route = partial(self._route, job, origin)
                host.meter.asking = Asking(job, origin, log.id, journal.state, route)
            turn.patience = self._patience(origin, wait or _Wait())
            try:
                post, usage = await self._answer(opening, turn, host), turn.usage
            except Outage as outage:
                return await self._wait_out(opening, outage, None if host.was_answered else wait)
            opening.refusal = host.meter.refusal
            subagents -= {SessionId.parse(each.journal.log.id).path[-1] for each in turn.children}
        for orphan in sorted(subagents - awaited_subagents(journal.state)):
            await cancel_subagent(log.child(orphan))
        result = result_of(journal.state, usage)
        if result.status == "failed" or journal.state.progress.warnings:
            post = with_names(post, [origin.person, *self._named_by_rules])
        await self._deliver(opening, post, result)
        self._events.emit(InSession(log.id, result))
        self._events.emit(LogStored(log.id, journal.state.length, result))
        log.close()

    async def _check_person(self, opening: _Opening) -> None:
        """Refuse to go on for someone who has lost their access, or has left the chat."""
        if opening.sender_waits:
            return
        if not await self._access.has(opening.origin, "member"):
            raise Refused("They no longer have access to this bot.")
        if not (opening.begun or await self._access.is_present(opening.origin)):
            raise Refused("They are no longer in this chat.")

    async def _route(self, job: Job, origin: Origin, ask: e.Ask) -> None:
        await job.retry_while_unavailable(partial(self._approvals.route, origin, ask))

    async def _answer(self, opening: _Opening, turn: Turn, host: TurnHost) -> Post:
        """Log the cause and run the loop, with previews in the chat. Return the final post."""
        job, origin, answer = opening.job, opening.origin, None
        if not opening.task and (platform := self._platforms.get(origin.adapter)):
            answer = Answer(turn, job, origin, platform, self._revisers)
            host.on_event = answer.on_event
        async with alongside(answer.grow(self._store, self._spacing)) if answer else nullcontext():
            name = "" if opening.begun else await _log_cause(opening, turn)
            if answer:
                answer.title = name
            if job.give_up_reason:
                stop(turn, "failed", job.give_up_reason)
            elif opening.ending:
                stop(turn, *opening.ending)
            else:
                await self._advance(job, turn, opening.task)
        if not opening.task:  # nobody reads a task's log, so the turn that it wakes gives these
            for warning in await host.meter.warnings():
                turn.record(e.Warned(text=warning))
        host.on_event = None  # a cycle, which would leave the whole turn to the collector
        if not answer or opening.silent:
            return Post(text="")
        attend = partial(with_attention, answer.final(), opening.log, self._store, job, origin)
        post = await job.retry_while_unavailable(attend)
        opening.posts_anew = bool(post.mentions or post.blobs) and (
            answer.has_previews or opening.begun
        )
        return post

    async def _advance(self, job: Job, turn: Turn, task: Task | None) -> None:
        watch: AbstractAsyncContextManager[None] = nullcontext()
        if task and task.errand:
            watch = stopping_when(partial(is_called_off, job, task), turn, job.signals)
        try:
            with self._drafts.sharing(turn):
                async with watch, job.signals.until_stopped():
                    await advance(turn)
        except Stopped:
            if turn.state.running or turn.state.midway:
                stop(turn)

    async def _deliver(self, opening: _Opening, post: Post, result: Result) -> None:
        """Commit the end of the turn, its answer and all that follows from it, in one step."""
        job, origin, task = opening.job, opening.origin, opening.task
        state, session, cards = opening.journal.state, opening.log.id, []
        if state.asks:
            cards = await self._approvals.open(origin, state.asks, session, task)
        if not task:
            if post.text and state.ended:
                post.answers = TurnRef(session, state.ended.at)
            if opening.posts_anew:
                job.add(*reply(origin, job.lease.item.key, Post(text="")))
            job.add(*reply(origin, job.lease.item.key + "/anew" * opening.posts_anew, post))
            job.add(*self._sessions.store_result(origin, session, result))
        elif result.status != "suspended":
            job.add(task.wake_parent(origin, outcome_of(task, state, opening.refusal)))
        # A card must not follow a stop. The item is then served again, and ends as stopped.
        await (job.end_unless_stopped(*cards, Finish()) if cards else job.finish())

    def _patience(self, origin: Origin, wait: _Wait) -> float:
        """Give the seconds that are left of a wait. A caller who is not in a chat gets none."""
        return max(wait.since + self._longest_wait - time.time(), 0) if origin.place else 0

    async def _wait_out(self, opening: _Opening, outage: Outage, wait: _Wait | None) -> None:
        """Give the slot back. The turn carries on from its log when the item is next claimed."""
        job, origin = opening.job, opening.origin
        if not (wait or opening.is_errand or origin.options.quiet):
            notice = plain(f"{outage} I will keep trying for a few minutes. Say /stop to cancel.")
            # Under one key for the message, however many of its background tasks have to wait.
            job.add(*reply(origin, f"{origin.key}/outage", notice))
        wait = wait or _Wait()
        wait.failures += 1
        pause = max(pause_after(wait.failures, first=2, longest=20), outage.retry_after)
        job.add(_WAITS.put(str(job.lease.number), wait))
        await job.postpone(min(pause, self._patience(origin, wait)), attempted=False)


async def _log_cause(opening: _Opening, turn: Turn) -> str:
    """Put what caused the turn in its log, and mark the lease. Return a name for the thread."""
    async with turn.toolkit.room.hold(opening.file_bytes):
        name = await opening.prompt(turn) if opening.prompt else ""
        if opening.entry:
            turn.record(opening.entry)
        opening.job.add(Mark(opening.log.id))
        if opening.file_bytes and not opening.ending:  # an answer is one commit with its decision
            await opening.log.flush()  # which takes the files out of memory
    return name


def _abandon(opening: _Opening, reason: str) -> None:
    """End a turn that may not go on, so that its session is not left waiting."""
    if opening.entry and not opening.begun:
        opening.journal.add(opening.entry)
    opening.journal.add(e.TurnEnded(status="failed", reason=reason))
    opening.job.add(audited(opening.origin, "refuse", reason))
