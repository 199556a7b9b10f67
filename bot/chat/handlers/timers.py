"""Starts the handlers that `@every` declares. Each one's next time is a delayed item."""

import logging
from dataclasses import replace
from typing import Literal

from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.values import value_class
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.triggers import OnTimer
from trunkline.bot.chat.handlers.cause import Cause
from trunkline.bot.chat.handlers.roster import Roster, timer_id
from trunkline.bot.chat.handlers.runs import queue_run
from trunkline.bot.config.load import TIMER
from trunkline.bot.config.timing import Timing
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import Origin, Work, place_of
from trunkline.bot.errors import Conflict
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import KEEP, Record, retry_conflicts
from trunkline.bot.store.writes import Enqueue, Withdraw, Write

logger = logging.getLogger(__name__)

_DUE = Record("timer/", float, erase=KEEP)
"""When each timer goes off next, by its handler's name and a digest of its times and its place."""
_UNKNOWN_SECONDS = 5
"""How soon a timer that only another replica has is offered again."""


@value_class(kw_only=True)
class Tick:
    """Says that a timer's time has come."""

    kind: Literal["tick"] = "tick"
    timer: str
    due: float


class Timers:
    def __init__(self, services: Services, roster: Roster) -> None:
        self._clock = services.clock
        self._store = services.store
        self._timers = {
            f"{handler.name}/{digest(on.cron, on.zone, on.to)}": (handler, on)
            for handler, on in roster.having(OnTimer)
        }

    async def prepare(self) -> None:
        """Set the timers that are new, and remove those that are no longer declared.

        The others keep their items, so a time that passed while the bot was down is caught up on.
        """
        await retry_conflicts(self._align)

    async def serve(self, job: Job, origin: Origin, tick: Tick) -> None:
        """Queue the run and the next tick in one commit, so that neither is lost or doubled."""
        stored = await _DUE.read(job, tick.timer)
        if stored.value != tick.due:  # it was removed just as it went off
            return await job.finish()
        if tick.timer not in self._timers:
            return await job.postpone(_UNKNOWN_SECONDS, attempted=False)
        # Counting from now, all the times that were missed come to this one run.
        writes = [stored.unchanged(), *self._set(tick.timer, max(self._clock(), tick.due))]
        run = _run_of(tick, *self._timers[tick.timer])
        try:
            await job.finish(*writes, run)
        except Conflict as conflict:
            if conflict.write != run:
                raise
            logger.warning(
                "%s: skipped a run, since two earlier ones are unfinished.", origin.person
            )
            await job.finish(*writes)

    async def _align(self) -> None:
        stored = {each.name: each async for each in _DUE.scan(self._store)}
        writes: list[Write] = []
        for name in self._timers.keys() - stored.keys():
            writes += [_DUE.absent(name), *self._set(name, self._clock())]
        for name in stored.keys() - self._timers.keys():
            lane = _lane(name, stored[name].value or 0)
            writes += [*stored[name].drop(), Withdraw("control", lane, lane)]
        if writes:
            await self._store.commit(writes)

    def _set(self, name: str, after: float) -> list[Write]:
        handler, on = self._timers[name]
        if not (due := Timing(zone=on.zone or "UTC", cron=on.cron).after(after)):
            return [_DUE.drop(name)]
        # In a conversation of its own, it never counts as a chat's open work.
        person, lane = timer_id(handler), _lane(name, due)
        tick = Work(Origin(conversation=person, person=person, key=lane), Tick(timer=name, due=due))
        delay = max(due - self._clock(), 0)
        return [_DUE.put(name, due), tick.enqueue("control", lane, lane, delay=delay)]


def _lane(name: str, due: float) -> str:
    return f"{TIMER}/{name}/{due:.0f}"


def _run_of(tick: Tick, handler: DeclaredHandler, on: OnTimer) -> Enqueue:
    """Queue a run behind the timer's last. It conflicts if one waits there already."""
    to, person = DeliveryId.parse(on.to), timer_id(handler)
    origin = Origin(
        conversation=on.to,
        person=person,
        key=_lane(tick.timer, tick.due),
        adapter=to.adapter,
        place=place_of(to),
        trigger=person,
    )
    return replace(queue_run(origin, handler, Cause(kind="timer"), f"{TIMER}/{tick.timer}"), cap=1)
