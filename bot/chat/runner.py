"""Serves one inbox item: checks that it may run, and hands it to whatever serves its kind."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from trunkline.adapters.platforms import written_id
from trunkline.agents.messages import NO_USAGE
from trunkline.agents.result import Result
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import TrunklineError, Unavailable, nearest
from trunkline.bindings.levels import Position
from trunkline.bot.chat.inbound.answers import Answers
from trunkline.bot.chat.inbound.threads import rewind_cursor
from trunkline.bot.chat.turns.turn import Turns
from trunkline.bot.engine.job import STOP, Crashed, Job, Paused
from trunkline.bot.engine.logs import log_failed
from trunkline.bot.engine.posts import Post, plain, reply, with_names
from trunkline.bot.engine.shares import LOOK_AGAIN_SECONDS, Shares
from trunkline.bot.engine.tasks import failing_on_stray_cancel
from trunkline.bot.engine.work import (
    CommandLine,
    Delete,
    Expiry,
    Message,
    Origin,
    Proceed,
    Refusal,
    Resume,
    Revert,
    Standby,
    Task,
    Wake,
    Work,
    WorkKind,
    workflow_of,
)
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.services.approvals import expire
from trunkline.bot.services.audit import audited, refused
from trunkline.bot.services.commands import Command, CommandCall, Said
from trunkline.bot.services.events import InSession, TurnTaken
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.rules.rulebook import command_deed
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import NOT_UNDONE, nth_last_message
from trunkline.bot.services.sessions import PAUSED, read_log
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Append, Postpone

logger = logging.getLogger(__name__)

News = TypeVar("News", Resume, Wake)
_Serve = Callable[[Job, Origin, News], Awaitable[None]]

_STRANGERS = Record("told/", bytes, ttl=3600, erase=KEEP)
"""Those who have lately been told whom to ask for access."""

MAX_CRASHES = 5
"""An item is given up once this many processes have died, or lost their lease, while on it."""
AT_ONCE_AFTER_CRASHES = {3: 8, 4: 1}
"""How many turns may run at once, of those that have been through that many crashes.

The groups shrink, so that the turn which causes the crashes takes no other's last attempt with it.
"""
_MAX_CONFLICTS = 8

_SEE_LOG = "so I have skipped it. An owner can find the cause in the log."
CRASHED = f"I crashed several times on this message, {_SEE_LOG}"
BROKE = f"Something went wrong with this message, {_SEE_LOG}"


class Runner:
    """Serves the queues `turn` and `control`."""

    def __init__(
        self,
        services: Services,
        turns: Turns,
        for_workflow: Callable[[Job, Origin, Proceed | Resume | Wake], Awaitable[None]],
        of_features: Sequence[WorkKind[Any]],
    ) -> None:
        self._access = services.access
        self._answers = Answers(services)
        self._on_stranger = turns.on_stranger
        self._approvals = services.approvals
        self._events = services.events
        self._names = services.names
        self._redact = services.redact
        self._sessions = services.sessions
        self._shares = Shares(services.store)
        self._share = max(services.config.tables.limits.concurrent_turns * 3 // 4, 1)
        self._for_workflow = for_workflow
        self._commands, repairs = _Commands(services), _Repairs(services)
        kinds: list[WorkKind[Any]] = [
            WorkKind(Message, turns.on_message),
            WorkKind(Resume, self._or_workflow(turns.on_decision)),
            WorkKind(Task, turns.on_task),
            WorkKind(Wake, self._or_workflow(turns.on_task_result)),
            WorkKind(Proceed, for_workflow),
            WorkKind(Standby, turns.on_standby, pauses=False),
            WorkKind(CommandLine, self._commands.run),
            WorkKind(Refusal, _raise_refusal),
            WorkKind(Expiry, self._expire),
            WorkKind(Revert, repairs.revert, pauses=False),
            WorkKind(Delete, repairs.delete, pauses=False),
            *of_features,
        ]
        self._kinds = {each.kind: each for each in kinds}

    async def serve_turn(self, job: Job) -> None:
        """Serve an item, unless it is paused, or its person or channel has used up their share."""
        work, limits = self._read(job), {}
        self._events.emit(TurnTaken(job.lease.item.lane, work, bool(job.lease.mark)))
        if job.lease.signal != STOP:
            if self.can_pause(work) and await _postpone_if_paused(job):
                return
            users = (f"person {work.origin.person}", f"channel {work.origin.channel_id}")
            limits = dict.fromkeys(users, self._share)
        if at_once := AT_ONCE_AFTER_CRASHES.get(job.lease.attempt - 1):
            limits["crashed"] = at_once
        async with self._shares.admit(job, limits) as admitted:
            if admitted:
                await self._serve(job, work)

    async def serve_control(self, job: Job) -> None:
        await self._serve(job, self._read(job))

    def can_pause(self, work: Work) -> bool:
        """Say whether it waits while an operator has interrupted its conversation."""
        kind = self._kinds.get(work.payload.kind)
        return not kind or kind.pauses

    def _or_workflow(self, for_turn: _Serve[News]) -> _Serve[News]:
        """Serve a decision or a child's result as a turn, unless it is a workflow that waits."""

        async def serve(job: Job, origin: Origin, news: News) -> None:
            is_workflow = news.session == workflow_of(news.session)
            await (self._for_workflow if is_workflow else for_turn)(job, origin, news)

        return serve

    def _read(self, job: Job) -> Work:
        """Decode the item. If nothing here serves its kind, this raises, and it is set aside."""
        work = Work.decode(job.lease.item.body)
        kind = self._kinds[work.payload.kind]
        if not isinstance(work.payload, kind.payload):
            work.payload = kind.decode(job.lease.item.body)
        return work

    async def _serve(self, job: Job, work: Work) -> None:
        """Do the work, or tell its sender why not."""
        if job.lease.attempt > MAX_CRASHES:
            log_failed(job.lease.item, f"this is given up after {MAX_CRASHES} crashes.")
            return await self._give_up(job, work, CRASHED)
        try:
            with failing_on_stray_cancel():
                await self._attempt(job, work)
        except (Unavailable, Paused, Crashed):
            raise
        except TrunklineError as error:
            await self._refuse(job, work, error)
        except Exception:
            log_failed(job.lease.item, "this failed, and is skipped.")
            await self._give_up(job, work, BROKE)

    async def _attempt(self, job: Job, work: Work) -> None:
        """Check the sender and serve the work. Start again if what it read has changed since."""
        origin, payload, backoff = work.origin, work.payload, Backoff(longest=0.5, first=0.01)
        while True:
            try:
                is_new = isinstance(payload, Message | CommandLine | Refusal) and not job.lease.mark
                if is_new and not await self._access.has(origin, "member"):
                    return await self._serve_stranger(job, work)
                self._names.meet(origin)
                return await self._serve_or_hold(job, work)
            except Conflict:
                if backoff.failures == _MAX_CONFLICTS:
                    raise
            job.discard()
            await backoff.wait()

    async def _serve_or_hold(self, job: Job, work: Work) -> None:
        try:
            await self._kinds[work.payload.kind].serve(job, work.origin, work.payload)
        except NeedsApproval as held:
            job.discard()
            await job.finish(*await self._approvals.hold(job.lease.item, work, held))

    async def _expire(self, job: Job, origin: Origin, expiry: Expiry) -> None:
        with suppress(BadCommand):  # it was decided just in time
            job.add(*expire(await self._approvals.get(expiry.ask)))
        await job.finish()

    async def _serve_stranger(self, job: Job, work: Work) -> None:
        """Let someone with no role answer a workflow that has asked them, and do nothing else."""
        origin, payload = work.origin, work.payload
        if await self._answers.is_invited(origin, payload):
            return await self._serve_or_hold(job, work)
        if isinstance(payload, CommandLine) and payload.away:
            raise Refused("You do not have access to this bot in that chat.")
        if not (isinstance(payload, Message) and await self._on_stranger(job, origin, payload)):
            await self._turn_away(job, work)

    async def _turn_away(self, job: Job, work: Work) -> None:
        """Tell a stranger whom to ask, at most once an hour."""
        origin = work.origin
        if isinstance(work.payload, Message):
            job.add(*rewind_cursor(origin, work.payload))
        here = [o for o in sorted(self._access.owners) if o.startswith(f"{origin.adapter}:")]
        text = (
            f"You do not have access to this bot. Ask {' or '.join(here[:3]) or 'its owner'} to "
            f"let you in. Your ID is {written_id(origin.person)}."
        )
        ticket = bool(origin.place and origin.place.ticket)
        post = replace(with_names(plain(text), here[:3]), private=ticket)
        notice = reply(origin, job.lease.item.key, post, aside=True)
        try:
            await job.finish(
                _STRANGERS.absent(origin.person),
                _STRANGERS.put(origin.person, b""),
                refused(origin, "They are not a member.", self._commands.name_in(work.payload)),
                *notice,
            )
        except Conflict:
            await job.finish(*(notice if ticket else ()))  # a slash command always needs its reply

    async def _refuse(self, job: Job, work: Work, error: TrunklineError) -> None:
        """Drop what the job had gathered, and give the error to its sender as the answer."""
        origin, payload = work.origin, work.payload
        job.discard()
        if isinstance(payload, Message) and not job.lease.mark:
            job.add(*rewind_cursor(origin, payload))
        if isinstance(error, Refused):
            job.add(refused(origin, str(error), self._commands.name_in(payload)))
        elif isinstance(payload, CommandLine):
            job.add(*self._commands.audit(origin, payload, f"failed: {error}"))
        task = payload.task if isinstance(payload, Resume) else payload
        if isinstance(task, Task) and task.errand:  # its workflow would wait for ever
            failure = task.finished("failed", str(error), refused=isinstance(error, Refused))
            return await job.finish(task.wake_parent(origin, failure))
        post = self._worded(work, self._redact(str(error))[:1500])
        result = Result(status="failed", reason=str(error))
        session = getattr(payload, "session", None) or ""
        job.add(*self._sessions.store_result(origin, session, result))
        aside = isinstance(payload, CommandLine | Refusal)  # a turn's replaces its preview
        is_away = isinstance(payload, CommandLine) and payload.away
        await job.finish(*([] if is_away else reply(origin, job.lease.item.key, post, aside=aside)))
        self._events.emit(InSession(origin.conversation, result))

    def _worded(self, work: Work, refusal: str) -> Post:
        """Make a refusal's post. After a slash command or a click, it is no news for the others."""
        payload, place = work.payload, work.origin.place
        line = payload if isinstance(payload, CommandLine) else None
        typed = line.arguments.lower() if line else ""
        ids = (each for each in self._names.ids_in(refusal) if each.lower() not in typed)
        has_ticket = isinstance(payload, Refusal) and bool(place and place.ticket)
        private = has_ticket or bool(line and (line.private or line.native))
        return replace(with_names(plain(refusal), ids), private=private)

    async def _give_up(self, job: Job, work: Work, reason: str) -> None:
        """End a turn that has begun, or that its session waits for. Otherwise only say so."""
        payload = work.payload
        has_begun = isinstance(payload, Message) and job.lease.mark
        if not job.ended and (has_begun or isinstance(payload, Task | Resume | Wake | Proceed)):
            job.discard()
            job.give_up_reason = reason
            try:
                return await self._kinds[payload.kind].serve(job, work.origin, payload)
            except Unavailable:
                raise
            except Exception:
                logger.exception("%s: its session could not be closed.", job.lease.item.lane)
        await self._refuse(job, work, TrunklineError(reason))


async def _postpone_if_paused(job: Job) -> bool:
    paused = await PAUSED.read(job, job.lease.item.conversation)
    if paused.value is not None:
        with suppress(Conflict):  # it has just been resumed
            postpone = Postpone(LOOK_AGAIN_SECONDS, attempted=False)
            await job.end_unless_stopped(paused.unchanged(), postpone)
    return job.ended


async def _raise_refusal(job: Job, origin: Origin, refusal: Refusal) -> None:
    raise Refused(refusal.text)


class _Commands:
    """Runs a command for someone whose role allows it, and posts its reply."""

    def __init__(self, services: Services) -> None:
        self._access = services.access
        self._registry = services.commands
        self._rules = services.rules
        self._sessions = services.sessions

    async def run(self, job: Job, origin: Origin, line: CommandLine) -> None:
        command = self._registry.find(line.name)
        if command is None:
            hint = nearest(f"/{line.name}", (f"/{name}" for name in self._registry.names))
            raise BadCommand(f"There is no command /{line.name}. {hint}")
        if command.role != "member":
            await self._access.require(origin, command.role, f"use /{command.name}")
        if self._rules and not job.lease.mark:  # one that has begun must get to its end
            await self._pass_rules(origin, command, line.arguments)
        session = None if line.outside else await self._sessions.current(origin.conversation)
        position = Position(origin.delivery, session)
        call = CommandCall(
            self._access, job, origin, line.arguments, position, line.name, line.turn
        )
        said = await command.run(call)
        said = Said(said) if isinstance(said, str) else said
        if isinstance(said, Post):
            post, usage = said, NO_USAGE
        else:
            post = replace(with_names(plain(said.text), said.names), buttons=said.buttons)
            usage = said.usage
        result = Result(status="completed", text=post.with_ids(said.text), usage=usage)
        job.add(*self._sessions.store_result(origin, position.key("session") or "", result))
        if not post.text:  # a card shows its outcome, or it has moved to a lane of its own
            return await job.finish()
        job.add(*self.audit(origin, line, "done"))
        if line.away and line.private:
            return await job.finish()
        post = replace(post, private=line.private)
        await job.finish(*reply(origin, job.lease.item.key, post, aside=True))

    async def _pass_rules(self, origin: Origin, command: Command, text: str) -> None:
        if not self._rules.policy.covering(any_use := command_deed(command)):
            return
        try:
            deed = command_deed(command, text)
        except BadCommand as error:
            if refusal := await self._rules.bars(origin, any_use):
                raise Refused(refusal) from None
            raise BadCommand(f"{error}\nUsage: /{command.name} {command.usage}".strip()) from None
        ruling, what = await self._rules.judge(origin, deed), f"command {command.name}"
        if ruling.refusal:
            raise Refused(ruling.refusal)
        if ruling.needs and not origin.is_approved(what, ruling.needs):
            raise NeedsApproval(what, ruling.needs)

    def name_in(self, payload: object) -> str:
        """Name the command that some work runs, if there is such a command."""
        command = isinstance(payload, CommandLine) and self._registry.find(payload.name)
        return command.name if command else ""

    def audit(self, origin: Origin, line: CommandLine, outcome: str) -> list[Append]:
        """Give the audit row for a use of a command that needs more than a member."""
        command = self._registry.find(line.name)
        if not command or command.role == "member":
            return []
        typed = f"/{command.name} {line.arguments[:250]}".rstrip()
        return [audited(origin, "command", f"{typed} ({outcome})")]


class _Repairs:
    """Reverts and deletes sessions for an operator, in their conversation's own lane."""

    def __init__(self, services: Services) -> None:
        self._editor = services.session_editor
        self._sessions = services.sessions
        self._store = services.store

    async def revert(self, job: Job, origin: Origin, wanted: Revert) -> None:
        session, to = wanted.session, wanted.to
        entries = await read_log(self._store, session)
        if to is None:
            to = nth_last_message(entries, wanted.invocations)[0] - 1
        await self._editor.revert(job, origin, session, entries, to)
        await self._finish(job, origin, f"{session} is back at entry {to}. {NOT_UNDONE}")

    async def delete(self, job: Job, origin: Origin, wanted: Delete) -> None:
        session = wanted.session
        lanes = (each.item.lane for each in await self._store.queued(origin.conversation))
        if any(f"{session}/" in f"{lane}/" and lane != job.lease.item.lane for lane in lanes):
            return await job.postpone(0.1, attempted=False)  # its tasks have been told to stop
        children = await self._editor.delete(job, origin, session) - 1
        with_them = f" and its {children} child sessions" if children else ""
        await self._finish(job, origin, f"Deleted {session}{with_them}.")

    async def _finish(self, job: Job, origin: Origin, text: str) -> None:
        result = Result(status="completed", text=text)
        await job.finish(*self._sessions.store_result(origin, "", result))
