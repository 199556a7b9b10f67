"""A person's schedules, which are one record, and the timers that follow from it."""

import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from trunkline.agents.log.codec import Codec
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.features.schedules.firing import Firing, Step
from trunkline.bot.features.schedules.settings import SCHEDULE
from trunkline.bot.features.schedules.timing import Timing, local
from trunkline.bot.store.protocol import Records, all_records
from trunkline.bot.store.writes import Drop, Enqueue, Expect, Put, Withdraw, Write

logger = logging.getLogger(__name__)

SCHEDULES = "schedules/"


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    id: str
    origin: Origin
    """Who made it, and where it runs."""
    timing: Timing
    prompt: str
    due: float | None
    """When its timer goes off. None while it is paused, and once its last run has begun."""
    failures: int = 0
    """How many runs in a row have failed."""
    paused: str = ""
    """Why, if it is."""

    @property
    def configured(self) -> bool:
        return self.origin.person.startswith(SCHEDULE)

    @property
    def run(self) -> str:
        """The name of the run that its timer is for."""
        return f"{self.due:.0f}"

    @property
    def author(self) -> str:
        return "the config" if self.configured else self.origin.name

    def describe(self) -> str:
        """When it runs, in words."""
        if self.paused:
            return f"{self.timing.describe()}, paused because {self.paused}"
        if self.timing.cron and self.due:
            return f"{self.timing.describe()}, next on {local(self.due, self.timing.zone)}"
        return self.timing.describe()


_SCHEDULES = Codec[tuple[Schedule, ...]](tuple[Schedule, ...])


@dataclass(frozen=True, slots=True)
class Book:
    """One person's schedules, as they were read."""

    person: str
    stored: bytes | None
    schedules: tuple[Schedule, ...] = ()
    is_readable: bool = True
    """A record that this version cannot read has no `schedules`, and so troubles nobody else."""

    def find(self, id: str) -> Schedule | None:
        return next((each for each in self.schedules if each.id == id), None)

    def put(self, schedule: Schedule, now: float) -> list[Write]:
        by_id = {each.id: each for each in (*self.schedules, schedule)}
        return self.rewrite(list(by_id.values()), now)

    def remove(self, id: str, now: float) -> list[Write]:
        return self.rewrite([each for each in self.schedules if each.id != id], now)

    def rewrite(self, schedules: Sequence[Schedule], now: float) -> list[Write]:
        """The record and its timers change in one commit, so each `due` has exactly one."""
        key = SCHEDULES + self.person
        record = Put(key, _SCHEDULES.encode(tuple(schedules))) if schedules else Drop(key)
        old, new = _timers(self.schedules, now), _timers(schedules, now)
        return [
            Expect(key, self.stored),
            record,
            *(Withdraw("control", lane, lane) for lane in old if lane not in new),
            *(timer for lane, timer in new.items() if lane not in old),
        ]


async def book_of(records: Records, person: str) -> Book:
    return _read(person, (await records.get([SCHEDULES + person])).get(SCHEDULES + person))


async def all_books(records: Records) -> AsyncIterator[Book]:
    async for person, stored in all_records(records, SCHEDULES):
        yield _read(person, stored)


def _read(person: str, stored: bytes | None) -> Book:
    try:
        return Book(person, stored, _SCHEDULES.decode(stored) if stored else ())
    except ValidationError:
        logger.warning("This version cannot read the schedules of %s.", person)
        return Book(person, stored, is_readable=False)


def queue_step(origin: Origin, id: str, step: Step, run: str, delay: float = 0) -> Enqueue:
    """It waits in a conversation of its own, so that it never counts as a chat's open work."""
    lane = f"{SCHEDULE}{id}/{step}/{run}"
    own = Origin(conversation=SCHEDULE + id, person=origin.person, key=lane, pool=origin.pool)
    work = Work(own, Firing(schedule=id, step=step, run=run))
    return work.enqueue("control", lane, lane, delay=delay)


def _timers(schedules: Sequence[Schedule], now: float) -> dict[str, Enqueue]:
    timers = (
        queue_step(each.origin, each.id, "due", each.run, max(each.due - now, 0))
        for each in schedules
        if each.due
    )
    return {timer.item.lane: timer for timer in timers}
