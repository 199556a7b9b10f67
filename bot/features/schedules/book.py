"""Stores each person's schedules in one record, their book, and keeps a timer queued for each."""

import logging
from collections.abc import AsyncIterator, Sequence
from typing import Literal, Self

from trunkline.bindings.values import value_class
from trunkline.bot.config.timing import Timing
from trunkline.bot.config.zones import moment
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.store.protocol import Clock, Store, all_records, real_clock
from trunkline.bot.store.record import Erase, Record, Stored
from trunkline.bot.store.writes import Enqueue, Withdraw, Write

logger = logging.getLogger(__name__)

SCHEDULE = "schedule:"
"""Starts a scheduled turn's `Origin.trigger`, and the ID of a configured schedule's program."""


@value_class(kw_only=True)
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
    """Why it is paused, if it is."""
    quiet: bool = False

    @property
    def configured(self) -> bool:
        return self.origin.person.startswith(SCHEDULE)

    @property
    def run(self) -> str:
        """Name the run that its timer is for."""
        return f"{self.due:.0f}"

    @property
    def author(self) -> str:
        return "the config" if self.configured else self.origin.name

    @property
    def gist(self) -> str:
        text = " ".join(self.prompt.split())
        return text if len(text) <= 300 else f"{text[:300]}…"

    def describe(self) -> str:
        """Say when it runs."""
        when = f"{'quietly, ' * self.quiet}{self.timing.describe()}"
        if self.paused:
            return f"{when}, paused because {self.paused}"
        if self.timing.cron and self.due:
            return f"{when}, next on {moment(self.due, self.timing.zone)}"
        return when


Schedules = tuple[Schedule, ...]


@value_class
class Book:
    """Holds one person's schedules as they were read, and gives the writes that change them."""

    stored: Stored[Schedules]
    clock: Clock = real_clock

    @classmethod
    async def read(cls, store: Store, person: str) -> Self:
        key = BOOKS.key(person)
        return cls.decode(person, (await store.get([key])).get(key), store.clock)

    @classmethod
    def decode(cls, person: str, data: bytes | None, clock: Clock) -> Self:
        """Keep the bytes of a book that cannot be read, so that it can still be replaced."""
        try:
            return cls(Stored(BOOKS, person, BOOKS.decode(data) if data else None, data), clock)
        except ValueError:
            logger.warning("This version cannot read the schedules of %s.", person)
            return cls(Stored(BOOKS, person, None, data), clock)

    @property
    def person(self) -> str:
        return self.stored.name

    @property
    def schedules(self) -> Schedules:
        """Return none if this version cannot read them, so that they trouble nobody else."""
        return self.stored.value or ()

    @property
    def is_readable(self) -> bool:
        return self.stored.value is not None or not self.stored.data

    def find(self, id: str) -> Schedule | None:
        return next((each for each in self.schedules if each.id == id), None)

    def put(self, schedule: Schedule) -> list[Write]:
        by_id = {each.id: each for each in (*self.schedules, schedule)}
        return self.rewrite(list(by_id.values()))

    def remove(self, id: str) -> list[Write]:
        return self.rewrite([each for each in self.schedules if each.id != id])

    def rewrite(self, schedules: Sequence[Schedule]) -> list[Write]:
        """Change the record and its timers in one commit, so that each `due` has exactly one."""
        now = self.clock()
        old, new = _timers(self.schedules, now), _timers(schedules, now)
        return [
            *(self.stored.put(tuple(schedules)) if schedules else self.stored.drop()),
            *(Withdraw("control", lane, lane) for lane in old if lane not in new),
            *(timer for lane, timer in new.items() if lane not in old),
        ]


def _erase(stored: Stored[Schedules], person: str) -> tuple[list[Write], int]:
    """Remove the book and its timers, if it is this person's."""
    book = Book(stored)
    return (book.rewrite([]), len(book.schedules)) if book.person == person else ([], 0)


BOOKS = Record("schedules/", Schedules, erase=Erase(remove=_erase, counted_as="schedules"))
"""By person."""


async def all_books(store: Store) -> AsyncIterator[Book]:
    async for person, data in all_records(store, BOOKS.prefix):
        yield Book.decode(person, data, store.clock)


Stage = Literal["due", "announced", "completed", "failed"]
"""How far a run has come: its time came, its heading was queued, or its turn ended."""


@value_class(kw_only=True)
class Firing:
    """Reports that a run has reached a stage. A timer is one of these with a delay."""

    kind: Literal["firing"] = "firing"
    schedule: str
    step: Stage = "due"
    run: str = ""
    """Tells one run from the others."""


def queue_firing(origin: Origin, id: str, stage: Stage, run: str, delay: float = 0) -> Enqueue:
    """Queue one in a conversation of its own, so that it never counts as a chat's open work."""
    lane = f"{SCHEDULE}{id}/{stage}/{run}"
    own = Origin(conversation=SCHEDULE + id, person=origin.person, key=lane, pool=origin.pool)
    work = Work(own, Firing(schedule=id, step=stage, run=run))
    return work.enqueue("control", lane, lane, delay=delay)


def _timers(schedules: Sequence[Schedule], now: float) -> dict[str, Enqueue]:
    timers = (
        queue_firing(each.origin, each.id, "due", each.run, max(each.due - now, 0))
        for each in schedules
        if each.due
    )
    return {timer.item.lane: timer for timer in timers}
