"""Runs a schedule when its timer goes off: posts a heading, starts a turn, and counts failures."""

import logging
from dataclasses import replace

from trunkline.adapters.errors import OutcomeUnknown, TryLater
from trunkline.agents.result import Result
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.admission import queue_up
from trunkline.bot.config.zones import time_with_zone
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.outbox import pause_since, posted_as
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import digest, plain, reply
from trunkline.bot.engine.work import NOTHING, Message, Origin, Work
from trunkline.bot.features.schedules.book import SCHEDULE, Book, Firing, Schedule, queue_firing
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals.closing import the_bot
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Write

logger = logging.getLogger(__name__)

MAX_FAILURES = 3
_UNREADABLE_SECONDS = 60
_HUSH = f" If there is nothing to report, answer only {NOTHING}, and nobody is disturbed."


class Runs:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._access = services.access
        self._platforms = services.platforms

    async def serve(self, job: Job, origin: Origin, firing: Firing) -> None:
        """Take a run on by one stage. Each is one commit under a lease, so none is repeated."""
        book = await Book.read(self._store, origin.person)
        if not book.is_readable:  # the timer is kept for a replica that can read it
            return await job.postpone(_UNREADABLE_SECONDS, attempted=False)
        schedule = book.find(firing.schedule)
        if not schedule:
            return await job.finish()
        platform = self._platforms.get(schedule.origin.adapter)
        run = _Run(self._store, self._access, platform, book, schedule, firing.run, job.clock())
        match firing.step:
            case "due":
                await job.finish(*await run.announce())
            case "announced" if schedule.quiet:
                await job.finish(*await run.start(None))
            case "announced":
                if (posted := await run.heading_ids()) is not None:
                    return await job.finish(*await run.start(posted))
                queued_at = Work.decode(job.lease.item.body).at
                await job.postpone(pause_since(queued_at, first=0.05), attempted=False)
            case "completed":
                await job.finish(*book.put(replace(schedule, failures=0)))
            case "failed":
                await job.finish(*run.fail())


def report_result(origin: Origin, result: Result) -> list[Write]:
    """Queue the last stage of a run whose turn has ended. Turns that tasks wake do not count."""
    is_a_run = origin.trigger.startswith(SCHEDULE) and not origin.wakes
    if not is_a_run or result.status not in ("completed", "failed"):
        return []
    id, run = origin.trigger.removeprefix(SCHEDULE), origin.key.rpartition("/")[2]
    return [queue_firing(origin, id, "failed" if result.status == "failed" else "completed", run)]


@value_class
class _Run:
    """Gives the writes that take one run from a stage to the next."""

    store: Store
    access: Access
    platform: Platform | None
    book: Book
    schedule: Schedule
    name: str
    now: float

    @property
    def _origin(self) -> Origin:
        trigger = SCHEDULE + self.schedule.id
        return replace(self.schedule.origin, key=f"{trigger}/turn/{self.name}", trigger=trigger)

    async def announce(self) -> list[Write]:
        """Set the next timer, and post the prompt: a reminder is seen even if no turn can run."""
        schedule, origin = self.schedule, self._origin
        if not schedule.due or schedule.run != self.name:
            return []  # it was paused or changed just as its timer went off
        # Counting from now, all the times that were missed come to this one run.
        due = schedule.timing.after(max(self.now, schedule.due))
        try:
            if not await self.access.has(origin, "member"):
                return self._pause(f"{schedule.author} no longer has access")
            if not await self.access.is_present(origin):
                return self._pause(f"{schedule.author} is no longer in this chat")
        except Unavailable:
            raise
        except Exception:  # an adapter's own fault would otherwise end the timer for good
            logger.exception("%s: its creator could not be looked up.", origin.trigger)
            notice = f"Schedule {schedule.id} did not run: I could not look its creator up."
            failed = replace(self, schedule=replace(schedule, due=due)).fail()
            return [*reply(origin, f"{origin.key}/failed", plain(notice)), *failed]
        writes = self.book.put(replace(schedule, due=due))
        if await self._is_behind():
            logger.warning("%s: skipped a run, since the last is unfinished.", origin.trigger)
            return writes
        heading = plain(f"Schedule {schedule.id}, by {schedule.author}: {schedule.gist}")
        return [
            *writes,
            *(() if schedule.quiet else reply(origin, f"{origin.key}/heading", heading)),
            queue_firing(origin, schedule.id, "announced", self.name),
        ]

    async def heading_ids(self) -> list[str] | None:
        """Return the IDs of the heading's messages, or None while it is still in the outbox."""
        conversation, key = self._origin.conversation, f"{self._origin.key}/heading"
        return await posted_as(self.store, conversation, digest(conversation, key))

    async def start(self, posted: list[str] | None) -> list[Write]:
        """Queue the turn. If the heading could not be posted, no model is paid to answer there."""
        schedule = self.schedule
        if posted == []:
            return self.fail()
        hush = _HUSH if schedule.quiet else ""
        context = (
            f"[It is {time_with_zone(self.now, schedule.timing.zone)}, and the time has come for "
            f"this message, which was scheduled earlier. Do what it says now.{hush}]"
        )
        origin, quiet = await self._located(), f"Schedule {schedule.id}" * schedule.quiet
        origin = replace(origin, options=replace(origin.options, may_be_empty=True, quiet=quiet))
        message = Message(text=schedule.prompt, context=context)
        work = Work(await self._under(origin, posted[0]) if posted else origin, message)
        turn = replace(queue_up(work), cap=None)  # it has at most one turn waiting
        if schedule.timing.cron:
            return [turn]
        return [*self.book.remove(schedule.id), turn]

    def fail(self) -> list[Write]:
        """Count a failure, and pause the schedule if it runs only once or keeps failing."""
        failures = self.schedule.failures + 1
        if not self.schedule.timing.cron:
            return self._pause("it could not be posted")
        if failures >= MAX_FAILURES:
            return self._pause(f"it failed {MAX_FAILURES} times in a row")
        return self.book.put(replace(self.schedule, failures=failures))

    def _pause(self, reason: str) -> list[Write]:
        schedule, origin = self.schedule, self._origin
        if schedule.paused:
            return []
        notice = (
            f"Schedule {schedule.id} is paused because {reason}. "
            f"Use /schedule resume {schedule.id} once that is fixed."
        )
        return [
            *self.book.put(replace(schedule, due=None, paused=reason)),
            *reply(origin, f"{origin.key}/paused", plain(notice)),
            audited(the_bot(origin), "schedule", schedule.id, "active", "paused"),
        ]

    async def _is_behind(self) -> bool:
        """Tell whether an earlier run is still queued."""
        store, trigger = self.store, self._origin.trigger
        conversation = (await self._located()).conversation
        queued = [*await store.queued(trigger), *await store.queued(conversation)]
        earlier = (f"{trigger}/announced/", f"{trigger}/turn/")
        return any(each.item.key.startswith(earlier) for each in queued)

    async def _located(self) -> Origin:
        """Move a run for a person to their direct chat, which is private and where they answer."""
        origin, platform = self._origin, self.platform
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
        """Put the turn under its heading: in a new thread, where only threads are conversations."""
        place, platform = origin.place, self.platform
        assert place
        threads = platform and platform.adapter.traits.opens_threads and platform.scope == "thread"
        if not (platform and threads) or place.thread or place.direct:
            return replace(origin, place=replace(place, message=heading))
        try:  # for a post to a person, only the adapter knows which channel holds it
            place = await platform.adapter.open_thread(place, heading, self.schedule.gist)
        except Exception as error:  # the run matters more than that a reply finds its history
            logger.warning("%s: no thread was opened: %r", origin.trigger, error)
        if not place.thread:
            place = replace(place, thread=heading, message=heading)
        delivery = DeliveryId(origin.adapter, place.former or place.channel, thread=place.thread)
        return replace(origin, conversation=str(delivery), place=place)
