"""Runs an errand: a turn that an author's code asks for, whose answer goes back to that code.

A workflow's errand is queued, as a background task is. A plain handler's or a tool's runs here, in
its caller's job: it takes no place among the turns, and it cannot wait for a person.
"""

import asyncio
from contextlib import suppress
from functools import partial

from trunkline.agents.log import entries as e
from trunkline.agents.log.journal import Journal
from trunkline.agents.loop import advance, stop
from trunkline.agents.models.errors import ModelError
from trunkline.agents.result import result_of
from trunkline.agents.tools.task import MAX_TASKS
from trunkline.agents.turn import CallContext, Turn
from trunkline.bot.chat.declarations.plugins import Plugins
from trunkline.bot.chat.turns.host import Hosts
from trunkline.bot.chat.turns.prompt import screen
from trunkline.bot.chat.turns.tasks import begin_task, outcome_of, stopping_when
from trunkline.bot.engine.job import Job, Signals, Stopped
from trunkline.bot.engine.work import Message, Origin, Standby, Task, Work
from trunkline.bot.errors import ContextError, Refused, StoreError
from trunkline.bot.services.events import InSession, LogStored
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import ERRANDS, StoredLog, errand_number
from trunkline.bot.store.writes import Withdraw

_CLOSING_SECONDS = 3
"""How long the end of an errand that was cut short waits for a store that is down."""


class Errands:
    """Checks errands, and runs those whose caller waits in its job."""

    def __init__(self, services: Services, plugins: Plugins) -> None:
        self._access = services.access
        self._events = services.events
        self._guards = plugins.before_message
        self._hosts = Hosts(services, plugins.before_tool)
        self._sessions = services.sessions
        self._store = services.store

    async def admit(self, origin: Origin, prompt: str) -> None:
        """Raise `Refused` unless the person could have sent this prompt as a message."""
        await self._access.require(origin, "member", "use an agent")
        await screen(self._guards, self._access, origin, Message(text=prompt))

    async def number_child(self, job: Job, call: CallContext | None, agent: str) -> int:
        """Give a new errand's session its number. A tool's counts as one of its subagents."""
        if job.ended or (call and call.call.result):
            raise ContextError("This Context cannot be used after its function has returned.")
        if not call:
            await job.commit(ERRANDS.add("", 1))
            return errand_number(job.sums[ERRANDS.key()])
        turn = call.turn
        if len(turn.ancestors) >= (deepest := turn.toolkit.max_depth):
            raise ContextError(f"Agents already nest {deepest} deep here, which is the limit.")
        if not await turn.host.count_task(MAX_TASKS):
            raise ContextError(
                f"{MAX_TASKS} agents have worked on this message, which is the limit."
            )
        turn.record(e.TaskStarted(call=call.call.ref, child=turn.state.children + 1, agent=agent))
        return turn.state.children

    async def run(
        self, job: Job, origin: Origin, task: Task, within: Turn | None
    ) -> e.TaskFinished:
        """Take an errand to its end. `within` is the turn whose tool asks, if a tool does."""
        log = StoredLog(task.session, self._sessions, job)
        journal = Journal(log, await job.retry_while_unavailable(log.load))
        set_up = partial(self._hosts.turn_in_place, job, origin, journal, task, within)
        try:
            turn, host = await job.retry_while_unavailable(set_up)
        except NeedsApproval as held:
            reason = f"The {held.what} needs approval, which only a workflow can wait for."
            raise Refused(reason) from None
        except ModelError as error:
            raise ContextError(str(error)) from None
        if not journal.state.length:  # only now, so that a refusal leaves no session behind
            journal.add(e.Created())
        begin_task(turn, origin, task)
        await self._advance(job, origin, turn, is_in_turn=bool(within))

        result = result_of(turn.state, turn.usage)
        if within:  # its usage is part of that turn's, and the person reads that turn's warnings
            for warning in result.warnings:
                within.record(e.Warned(text=warning))
        else:
            self._events.emit(InSession(log.id, result))
            self._events.emit(LogStored(log.id, turn.state.length, result))
        return outcome_of(task, turn.state, host.meter.refusal)

    async def _advance(self, job: Job, origin: Origin, turn: Turn, *, is_in_turn: bool) -> None:
        """Run the loop, and store its end even if the caller is cancelled.

        A stop cancels a tool with its turn. It reaches a handler's errand through a `Standby`.
        """
        session = turn.journal.log.id
        if not is_in_turn:
            standby = Work(origin, Standby(session=session))
            job.add(standby.enqueue("turn", session, session, gate=job.lease.item.lane))
            await job.commit()

        async def is_stopped() -> bool:
            if job.ended or is_in_turn:  # the function may have returned, and left this running
                return job.ended
            queued = partial(self._store.queued, origin.conversation)
            items = await job.retry_while_unavailable(queued)
            return any(each.stopped for each in items if each.item.lane == session)

        try:
            with suppress(Stopped):
                signals = Signals("")  # the job's own are for its whole turn, if it has one
                async with stopping_when(is_stopped, turn, signals), signals.until_stopped():
                    await job.retry_while_unavailable(partial(advance, turn))
        finally:
            if turn.state.running or turn.state.midway:
                stop(turn)
            if not is_in_turn:
                job.add(Withdraw("turn", session, session))
            # A handler that fails has its pending writes dropped, and these hold what was spent.
            with suppress(TimeoutError, StoreError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await job.commit()
