"""One run of a schedule: its heading, then its turn, and what comes of a failure."""

import logging
import time
from dataclasses import dataclass, replace

from trunkline.adapters.errors import OutcomeUnknown, TryLater
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import Unavailable
from trunkline.bot.chat.inbound.admission import queue_up
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.outbox import pause_since, posted_as
from trunkline.bot.engine.posts import digest, plain, reply
from trunkline.bot.engine.work import WORK, Message, Origin, Work
from trunkline.bot.features.schedules.book import Book, Schedule, book_of, queue_step
from trunkline.bot.features.schedules.changes import gist
from trunkline.bot.features.schedules.firing import Firing
from trunkline.bot.features.schedules.settings import SCHEDULE
from trunkline.bot.features.schedules.timing import show
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Write

logger = logging.getLogger(__name__)

MAX_FAILURES = 3
_UNREADABLE_SECONDS = 60


async def fire(parts: Services, job: Job, origin: Origin, what: Firing) -> None:
    """Each step is one commit under the item's lease, so replicas and crashes repeat none."""
    book = await book_of(parts.store, origin.person)
    if not book.is_readable:  # the timer is kept for a replica that can read it
        return await job.postpone(_UNREADABLE_SECONDS, attempted=False)
    schedule = book.find(what.schedule)
    if not schedule:
        return await job.finish()
    run = _Run(parts, book, schedule, what.run, time.time())
    match what.step:
        case "due":
            await job.finish(*await run.announce())
        case "announced":
            if (posted := await run.heading_ids()) is not None:
                return await job.finish(*await run.start(posted))
            queued_at = WORK.decode(job.lease.item.body).at
            await job.postpone(pause_since(queued_at, first=0.05), attempted=False)
        case "completed":
            await job.finish(*book.put(replace(schedule, failures=0), run.now))
        case "failed":
            await job.finish(*run.fail())


@dataclass(frozen=True, slots=True)
class _Run:
    parts: Services
    book: Book
    schedule: Schedule
    name: str
    now: float

    @property
    def _origin(self) -> Origin:
        trigger = SCHEDULE + self.schedule.id
        return replace(self.schedule.origin, key=f"{trigger}/turn/{self.name}", trigger=trigger)

    @property
    def _heading(self) -> str:
        """Its key in the outbox."""
        return digest(self._origin.conversation, f"{self._origin.key}/heading")

    async def announce(self) -> list[Write]:
        """Set the next timer, and post the prompt: a reminder is seen even if no turn can run."""
        schedule, origin = self.schedule, self._origin
        if not schedule.due or schedule.run != self.name:
            return []  # it was paused or changed just as its timer went off
        # Counting from now, all the times that were missed come to this one run.
        due = schedule.timing.after(max(self.now, schedule.due))
        try:
            if not await self.parts.access.has(origin, "member"):
                return self._pause(f"{origin.person} no longer has access")
            if not await self.parts.access.is_present(origin):
                return self._pause(f"{origin.person} is no longer in this chat")
        except Unavailable:
            raise
        except Exception:  # an adapter's own fault would otherwise end the timer for good
            logger.exception("%s: its creator could not be looked up.", origin.trigger)
            notice = f"Schedule {schedule.id} did not run: I could not look its creator up."
            failed = replace(self, schedule=replace(schedule, due=due)).fail()
            return [*reply(origin, f"{origin.key}/failed", plain(notice)), *failed]
        writes = self.book.put(replace(schedule, due=due), self.now)
        if await self._is_behind():
            logger.warning("%s: skipped a run, since the last is unfinished.", origin.trigger)
            return writes
        heading = plain(f"Schedule {schedule.id}, by {schedule.author}: {gist(schedule)}")
        return [
            *writes,
            *reply(origin, f"{origin.key}/heading", heading),
            queue_step(origin, schedule.id, "announced", self.name),
        ]

    async def heading_ids(self) -> list[str] | None:
        return await posted_as(self.parts.store, self._origin.conversation, self._heading)

    async def start(self, posted: list[str]) -> list[Write]:
        """No model is paid to answer where the heading could not be posted."""
        schedule = self.schedule
        if not posted:
            return self.fail()
        context = (
            f"[It is {show(self.now, schedule.timing.zone)}, and the time has come for this "
            "message, which was scheduled earlier. Do what it says now.]"
        )
        message = Message(text=schedule.prompt, context=context)
        work = Work(await self._under(await self._located(), posted[0]), message)
        turn = replace(queue_up(work), cap=None)  # it has at most one turn waiting
        if schedule.timing.cron:
            return [turn]
        return [*self.book.remove(schedule.id, self.now), turn]

    def fail(self) -> list[Write]:
        failures = self.schedule.failures + 1
        if not self.schedule.timing.cron:
            return self._pause("it could not be posted")
        if failures >= MAX_FAILURES:
            return self._pause(f"it failed {MAX_FAILURES} times in a row")
        return self.book.put(replace(self.schedule, failures=failures), self.now)

    def _pause(self, reason: str) -> list[Write]:
        schedule, origin = self.schedule, self._origin
        if schedule.paused:
            return []
        notice = (
            f"Schedule {schedule.id} is paused because {reason}. "
            f"Use /schedule resume {schedule.id} once that is mended."
        )
        return [
            *self.book.put(replace(schedule, due=None, paused=reason), self.now),
            *reply(origin, f"{origin.key}/paused", plain(notice)),
            audited(
                replace(origin, person="trunkline"), "schedule", schedule.id, "active", "paused"
            ),
        ]

    async def _is_behind(self) -> bool:
        store, trigger = self.parts.store, self._origin.trigger
        conversation = (await self._located()).conversation
        queued = [*await store.queued(trigger), *await store.queued(conversation)]
        earlier = (f"{trigger}/announced/", f"{trigger}/turn/")
        return any(each.item.key.startswith(earlier) for each in queued)

    async def _located(self) -> Origin:
        """A run for a person belongs to their direct chat: it is private, and they answer there."""
        origin, platform = self._origin, self.parts.platforms.get(self._origin.adapter)
        if not (platform and origin.place and origin.person.startswith(SCHEDULE)):
            return origin  # only the config can name a person
        await platform.until_connected()
        try:
            place = await platform.adapter.locate(origin.place)
        except (TryLater, OutcomeUnknown) as error:
            raise Unavailable(str(error)) from error
        except Exception as error:  # the timer must outlive it, and a post there will fail too
            logger.warning("%s: its chat could not be looked up: %r", origin.trigger, error)
            return origin
        if place == origin.place:
            return origin
        delivery = DeliveryId(origin.adapter, place.channel, user=place.user)
        return replace(origin, conversation=str(delivery), place=place)

    async def _under(self, origin: Origin, heading: str) -> Origin:
        """Where only threads are conversations, each run opens its own."""
        place, platform = origin.place, self.parts.platforms.get(origin.adapter)
        assert place
        threads = platform and platform.adapter.traits.opens_threads and platform.scope == "thread"
        if not (platform and threads) or place.thread or place.direct:
            return replace(origin, place=replace(place, message=heading))
        try:  # for a post to a person, only the adapter knows which channel holds it
            place = await platform.adapter.open_thread(place, heading, gist(self.schedule))
        except Exception as error:  # the run matters more than that a reply finds its history
            logger.warning("%s: no thread was opened: %r", origin.trigger, error)
        if not place.thread:
            place = replace(place, thread=heading, message=heading)
        delivery = DeliveryId(origin.adapter, place.former or place.channel, thread=place.thread)
        return replace(origin, conversation=str(delivery), place=place)
