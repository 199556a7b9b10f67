"""One inbox item becomes a command or a turn, if its sender may have one."""

import logging
from contextlib import suppress
from dataclasses import replace

from trunkline.agents.result import Result
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import TrunklineError, Unavailable, nearest
from trunkline.bindings.levels import Position
from trunkline.bot.chat.inbound.threads import rewind_cursor
from trunkline.bot.chat.turns.turn import TurnJob
from trunkline.bot.engine.job import STOP, Crashed, Job, Paused
from trunkline.bot.engine.logs import log_failed
from trunkline.bot.engine.posts import plain, reply
from trunkline.bot.engine.shares import LOOK_AGAIN_SECONDS, Shares
from trunkline.bot.engine.tasks import failing_on_stray_cancel
from trunkline.bot.engine.work import (
    WORK,
    CommandLine,
    Delete,
    Expiry,
    Message,
    Origin,
    Refusal,
    Resume,
    Revert,
    Task,
    Title,
    Wake,
    Work,
)
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.features.hooks.notification import Notification
from trunkline.bot.features.hooks.serve import notify
from trunkline.bot.features.schedules.firing import Firing
from trunkline.bot.features.schedules.serve import fire
from trunkline.bot.features.shell.script import Script
from trunkline.bot.features.shell.serve import run_script
from trunkline.bot.features.titles import write_title
from trunkline.bot.services.approvals import expire
from trunkline.bot.services.audit import audited
from trunkline.bot.services.commands import CommandCall, Registry, outcome_of
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import NOT_UNDONE, delete, nth_last_message, revert
from trunkline.bot.services.sessions import PAUSED, keep, read_log
from trunkline.bot.store.writes import Append, Expect, Postpone, Put

logger = logging.getLogger(__name__)


async def repair(parts: Services, job: Job, origin: Origin, what: Revert | Delete) -> None:
    session = what.session
    if isinstance(what, Revert):
        entries, to = await read_log(parts.store, session), what.to
        if to is None:
            to = nth_last_message(entries, what.invocations)[0] - 1
        await revert(parts, job, origin, session, entries, to)
        text = f"{session} is back at entry {to}. {NOT_UNDONE}"
    else:
        lanes = (each.item.lane for each in await parts.store.queued(origin.conversation))
        if any(f"{session}/" in f"{lane}/" and lane != job.lease.item.lane for lane in lanes):
            return await job.postpone(0.1, attempted=False)  # its tasks have been told to stop
        children = await delete(parts, job, origin, session) - 1
        text = f"Deleted {session}{f' and its {children} child sessions' if children else ''}."
    await job.finish(*keep(origin, "", Result(status="completed", text=text)))


STRANGER_SECONDS = 3600
"""How often a stranger is told whom to ask."""
MAX_CRASHES = 5
"""An item is given up once this many processes have died, or lost their lease, while on it."""
AT_ONCE_AFTER_CRASHES = {3: 8, 4: 1}
"""Turns that have been through so many crashes run in ever smaller groups. One that causes them
has been through them all, so it has its last try with no neighbour that is near its own."""
_MAX_CONFLICTS = 8

_SEE_LOG = "so I have given up on it. An owner can find the cause in the log."
CRASHED = f"I crashed several times on that, {_SEE_LOG}"
BROKE = f"Something went wrong with that, {_SEE_LOG}"


def can_pause(work: Work) -> bool:
    """Whether it waits while its conversation is interrupted. An operator's repairs do not."""
    return not isinstance(work.what, Revert | Delete | Script)


class Runner:
    def __init__(self, parts: Services, registry: Registry) -> None:
        self._parts = parts
        self._registry = registry
        self._shares = Shares(parts.store)
        self._share = max(parts.config.tables.limits.concurrent_turns * 3 // 4, 1)

    async def serve_turn(self, job: Job) -> None:
        """No person or channel takes more than its share of the slots, so the rest get theirs."""
        work, limits = WORK.decode(job.lease.item.body), {}
        if job.lease.signal != STOP:
            if can_pause(work) and await self._wait_if_paused(job, work.origin):
                return
            users = (f"person {work.origin.person}", f"channel {work.origin.channel_id}")
            limits = dict.fromkeys(users, self._share)
        if at_once := AT_ONCE_AFTER_CRASHES.get(job.lease.attempt - 1):
            limits["crashed"] = at_once
        async with self._shares.admit(job, limits) as admitted:
            if admitted:
                await self._serve(job, work)

    async def serve_control(self, job: Job) -> None:
        await self._serve(job, WORK.decode(job.lease.item.body))

    async def _wait_if_paused(self, job: Job, origin: Origin) -> bool:
        paused = PAUSED + origin.conversation
        if await job.get([paused]):
            with suppress(Conflict):  # it has just been resumed
                postpone = Postpone(LOOK_AGAIN_SECONDS, attempted=False)
                await job.end_unless_stopped(Expect(paused, b""), postpone)
        return job.ended

    async def _serve(self, job: Job, work: Work) -> None:
        """Do the work, or tell its sender why not."""
        if job.lease.attempt > MAX_CRASHES:
            log_failed(job.lease.item, f"this is given up after {MAX_CRASHES} crashes.")
            return await self._give_up(job, work, CRASHED)
        try:
            with failing_on_stray_cancel():
                await self._dispatch_afresh(job, work)
        except (Unavailable, Paused, Crashed):
            raise
        except TrunklineError as error:
            await self._refuse(job, work, error)
        except Exception:
            log_failed(job.lease.item, "this failed, and is skipped.")
            await self._give_up(job, work, BROKE)

    async def _dispatch_afresh(self, job: Job, work: Work) -> None:
        """If something that it read has changed by the time it writes, judge it again."""
        backoff = Backoff(longest=0.5, first=0.01)
        while True:
            try:
                return await self._dispatch(job, work)
            except Conflict:
                if backoff.failures == _MAX_CONFLICTS:
                    raise
            job.discard()
            await backoff.wait()

    async def _give_up(self, job: Job, work: Work, reason: str) -> None:
        """End a turn that has begun, or that its session waits for. Otherwise only say so."""
        what = work.what
        if not job.ended and (
            isinstance(what, Task | Resume | Wake) or (isinstance(what, Message) and job.lease.mark)
        ):
            job.discard()
            job.doomed = reason
            try:
                return await TurnJob(self._parts, job, work.origin, what).serve()
            except Unavailable:
                raise
            except Exception:
                logger.exception("%s: its session could not be closed.", job.lease.item.lane)
        await self._refuse(job, work, TrunklineError(reason))

    async def _dispatch(self, job: Job, work: Work) -> None:
        parts, origin, what = self._parts, work.origin, work.what
        is_new = isinstance(what, Message | CommandLine | Refusal) and not job.lease.mark
        if is_new and not await parts.access.has(origin, "member"):
            job.add(*(rewind_cursor(origin, what) if isinstance(what, Message) else ()))
            return await self._turn_away(job, origin)
        match what:
            case CommandLine():
                await self._command(job, origin, what)
            case Refusal():
                raise Refused(what.text)
            case Expiry():
                with suppress(BadCommand):  # it was decided just in time
                    job.add(*expire(await parts.approvals.get(what.ask)))
                await job.finish()
            case Revert() | Delete():
                await repair(parts, job, origin, what)
            case Script():
                await run_script(parts, job, origin, what)
            case Notification():
                await notify(parts, job, origin, what)
            case Firing():
                await fire(parts, job, origin, what)
            case Title():
                await write_title(parts, job, origin, what)
            case _:
                await TurnJob(parts, job, origin, what).serve()

    async def _command(self, job: Job, origin: Origin, line: CommandLine) -> None:
        parts, command = self._parts, self._registry.find(line.name)
        if command is None:
            hint = nearest(f"/{line.name}", (f"/{name}" for name in self._registry.names))
            raise BadCommand(f"There is no command /{line.name}. {hint}")
        if command.role != "member":
            await parts.access.require(origin, command.role, f"use /{command.name}")
        session = None if line.outside else await parts.sessions.current(origin.conversation)
        call = CommandCall(
            parts=parts,
            registry=self._registry,
            job=job,
            origin=origin,
            arguments=line.arguments,
            position=Position(origin.delivery, session),
        )
        post, result = outcome_of(await command.run(call))
        post = replace(post, private=line.private)
        if post.text:  # with none, it has only moved to a lane of its own
            job.add(*self._audit_use(origin, line, "done"))
        job.add(*keep(origin, f"{origin.conversation}@{session}", result))
        await job.finish(
            *(reply(origin, job.lease.item.key, post, aside=True) if post.text else ())
        )

    def _audit_use(self, origin: Origin, line: CommandLine, outcome: str) -> list[Append]:
        """The row for a use of a command that needs more than a member."""
        command = self._registry.find(line.name)
        if not command or command.role == "member":
            return []
        typed = f"/{command.name} {line.arguments[:250]}".rstrip()
        return [audited(origin, "command", f"{typed} ({outcome})")]

    async def _refuse(self, job: Job, work: Work, error: TrunklineError) -> None:
        origin, what = work.origin, work.what
        job.discard()
        if isinstance(what, Message) and not job.lease.mark:
            job.add(*rewind_cursor(origin, what))
        if isinstance(error, Refused):
            job.add(audited(origin, "refuse", str(error)))
        elif isinstance(what, CommandLine):
            job.add(*self._audit_use(origin, what, f"failed: {error}"))
        private = isinstance(what, CommandLine) and what.private
        post = replace(plain(str(error)[:1500]), private=private)
        result = Result(status="failed", reason=str(error))
        job.add(*keep(origin, getattr(what, "session", None) or "", result))
        aside = isinstance(what, CommandLine | Refusal)  # a turn's replaces its preview
        await job.finish(*reply(origin, job.lease.item.key, post, aside=aside))
        self._parts.tell(origin.conversation, result)

    async def _turn_away(self, job: Job, origin: Origin) -> None:
        here = [o for o in sorted(self._parts.access.owners) if o.startswith(f"{origin.adapter}:")]
        text = (
            f"You do not have access to this bot. Your ID is {origin.person}; "
            f"ask {' or '.join(here[:3]) or 'its owner'} to let you in."
        )
        ticket = bool(origin.place and origin.place.ticket)
        notice = reply(origin, job.lease.item.key, replace(plain(text), private=ticket), aside=True)
        told = f"told/{origin.person}"
        try:
            await job.finish(
                Expect(told, None),
                Put(told, b"", STRANGER_SECONDS),
                audited(origin, "refuse", "They are not a member."),
                *notice,
            )
        except Conflict:
            await job.finish(*(notice if ticket else ()))  # a slash command always needs its reply
