"""One inbox item becomes a command or a turn, if its sender may have one."""

import random
from contextlib import suppress
from dataclasses import replace

from trunkline.agents.result import Result
from trunkline.bindings.errors import TrunklineError, Unavailable, nearest
from trunkline.bindings.levels import Position
from trunkline.bot.commands.registry import Invocation, Registry, outcome_of
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.inbound.hearing import unhear
from trunkline.bot.job import STOP, Job
from trunkline.bot.outbound.posts import plain, reply
from trunkline.bot.oversight.audit import audited
from trunkline.bot.oversight.requests import expire
from trunkline.bot.runtime.parts import Parts
from trunkline.bot.runtime.probation import LAST_ATTEMPT
from trunkline.bot.sessions.repairs import repair
from trunkline.bot.sessions.results import keep
from trunkline.bot.sessions.stored import PAUSED
from trunkline.bot.shell.script import Script
from trunkline.bot.shell.serve import run_script
from trunkline.bot.store.writes import Expect, Put
from trunkline.bot.triggers.hooks.notification import Notification
from trunkline.bot.triggers.hooks.serve import notify
from trunkline.bot.triggers.schedules.firing import Firing
from trunkline.bot.triggers.schedules.serve import fire
from trunkline.bot.turns.foresight import look_ahead
from trunkline.bot.turns.serve import TurnJob
from trunkline.bot.turns.titles import write_title
from trunkline.bot.work import (
    WORK,
    CommandLine,
    Delete,
    Expiry,
    Message,
    Origin,
    Refusal,
    Revert,
    Title,
    Work,
)

STRANGER_SECONDS = 3600
"""How often a stranger is told whom to ask."""


def can_pause(work: Work) -> bool:
    """Whether it waits while its conversation is interrupted. An operator's repairs do not."""
    return not isinstance(work.what, Revert | Delete | Script)


class Runner:
    def __init__(self, parts: Parts, registry: Registry) -> None:
        self._parts = parts
        self._registry = registry
        self._running: dict[str, int] = {}
        slots = parts.config.tables.limits.concurrent_turns
        self._share = max(slots * 3 // 4, 1)

    async def serve_turn(self, job: Job) -> None:
        """No person or channel takes more than its share of the slots, so the rest get theirs."""
        work = WORK.decode(job.lease.item.body)
        users = (f"person {work.origin.person}", f"channel {work.origin.channel_id}")
        stopped = job.lease.signal == STOP
        if not stopped and any(self._running.get(each, 0) >= self._share for each in users):
            return await job.postpone(random.uniform(0.1, 0.5), attempted=False)
        for each in users:
            self._running[each] = self._running.get(each, 0) + 1
        try:
            await look_ahead(self._parts, job, work)
            paused = [PAUSED + work.origin.conversation]
            if not stopped and can_pause(work) and await job.get(paused):
                return await job.postpone(0.5, attempted=False)
            await self._serve(job, work)
        finally:
            for each in users:
                self._running[each] -= 1
                if not self._running[each]:
                    del self._running[each]

    async def serve_control(self, job: Job) -> None:
        await self._serve(job, WORK.decode(job.lease.item.body))

    async def _serve(self, job: Job, work: Work) -> None:
        try:
            if job.lease.attempt > LAST_ATTEMPT + 1:
                raise BadCommand("Something went wrong with that message, and I have given up.")
            await self._dispatch(job, work)
        except Conflict as conflict:
            if not isinstance(conflict.write, Expect):
                raise
            job.discard()  # what it read has changed, so it is judged afresh
            await job.postpone(0, attempted=False)
        except Unavailable:
            raise
        except TrunklineError as error:
            await self._refuse(job, work, error)

    async def _dispatch(self, job: Job, work: Work) -> None:
        parts, origin, what = self._parts, work.origin, work.what
        is_new = isinstance(what, Message | CommandLine | Refusal) and not job.lease.mark
        if is_new and not await parts.access.has(origin, "member", job):
            job.add(*(unhear(origin, what) if isinstance(what, Message) else ()))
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
        call = Invocation(
            parts=parts,
            registry=self._registry,
            job=job,
            origin=origin,
            arguments=line.arguments,
            position=Position(origin.delivery, session),
        )
        post, result = outcome_of(await command.run(call))
        post = replace(post, private=line.private)
        job.add(*keep(origin, f"{origin.conversation}@{session}", result))
        await job.finish(*(reply(origin, job.lease.item.key, post) if post.text else ()))

    async def _refuse(self, job: Job, work: Work, error: TrunklineError) -> None:
        origin, what = work.origin, work.what
        job.discard()
        if isinstance(what, Message) and not job.lease.mark:
            job.add(*unhear(origin, what))
        if isinstance(error, Refused):
            job.add(audited(origin, "refuse", str(error)))
        private = isinstance(what, CommandLine) and what.private
        post = replace(plain(str(error)[:1500]), private=private)
        result = Result(status="failed", reason=str(error))
        job.add(*keep(origin, getattr(what, "session", None) or "", result))
        await job.finish(*reply(origin, job.lease.item.key, post))
        self._parts.tell(origin.conversation, result)

    async def _turn_away(self, job: Job, origin: Origin) -> None:
        here = [o for o in sorted(self._parts.access.owners) if o.startswith(f"{origin.adapter}:")]
        text = (
            f"You do not have access to this bot. Your ID is {origin.person}; "
            f"ask {' or '.join(here[:3]) or 'its owner'} to let you in."
        )
        ticket = bool(origin.place and origin.place.ticket)
        notice = reply(origin, job.lease.item.key, replace(plain(text), private=ticket))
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
