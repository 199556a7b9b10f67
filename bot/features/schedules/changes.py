"""Adding, listing, removing and resuming schedules, for the command and the tool alike."""

import asyncio
import time
from dataclasses import replace

from trunkline.adapters.errors import PlatformError, Rejected
from trunkline.adapters.messages import Place
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import Options, Origin
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.features.schedules.book import Book, Schedule, all_books, book_of
from trunkline.bot.features.schedules.timing import Timing, read_zone, show
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Write

MAX_SCHEDULES = 10
MAX_PROMPT = 1000
"""With the words around it, a prompt of this size is one message on every platform."""


async def zone_of(parts: Services, typed: str) -> str:
    return await asyncio.to_thread(read_zone, typed) if typed else parts.config.tables.bot.timezone


async def draft(
    parts: Services, origin: Origin, timing: Timing, prompt: str, *, key: str, overdue: bool = False
) -> Schedule:
    """A schedule that is not yet stored. The same `key` gives the same ID.

    With `overdue`, a moment that has passed means at once.
    """
    if not origin.place:
        raise BadCommand("A schedule needs a chat to answer in. Add it there, or in the config.")
    if not 0 < len(prompt) <= MAX_PROMPT:
        raise BadCommand(f"A schedule needs a prompt of 1 to {MAX_PROMPT:,} characters.")
    now = time.time()
    due = timing.after(now) or (now if overdue else None)
    if not due:
        raise BadCommand(f"That time has passed. It is now {show(now, timing.zone)}.")
    # Slack answers a command that is typed outside any thread in a new one, which is not meant.
    opened = origin.place.thread == origin.place.message and not origin.delivery.thread
    thread = None if opened else origin.place.thread
    place = replace(origin.place, thread=thread, message=None, ticket=None)
    if platform := parts.platforms.get(origin.adapter):
        await _check_place(platform, place)
    lasting = replace(
        origin,
        key="",
        name=" ".join((await parts.access.name(origin)).split())[:80],
        place=place,
        options=Options(),
        collect=None,
        wakes=0,
    )
    id = digest(origin.conversation, key)[:8]
    return Schedule(id=id, origin=lasting, timing=timing, prompt=prompt, due=due)


async def _check_place(platform: Platform, place: Place) -> None:
    """A slash command can reach the bot from a place where it could never post a run."""
    await platform.until_connected()
    try:
        await platform.adapter.check_place(place)
    except Rejected as error:
        raise BadCommand(f"Nothing was scheduled. {error}") from None
    except PlatformError as error:
        doubt = "I could not check that I may post here"
        raise BadCommand(f"Nothing was scheduled: {doubt}. {error} Try again.") from None


async def add(parts: Services, schedule: Schedule) -> list[Write]:
    origin = schedule.origin
    book = await book_of(parts.store, origin.person)
    if not book.is_readable:
        raise BadCommand(
            "Another version of this bot stored your schedules, and I cannot read them. "
            "Try again once the upgrade is over."
        )
    if book.find(schedule.id):
        return []  # the call is being made again, after a crash
    if len(book.schedules) >= MAX_SCHEDULES:
        raise Refused(f"A person may have {MAX_SCHEDULES} schedules. Remove one of yours first.")
    row = audited(origin, "schedule", schedule.id, None, schedule.timing.describe())
    return [*book.put(schedule, time.time()), row]


async def remove(parts: Services, origin: Origin, id: str) -> list[Write]:
    book, schedule = await find(parts, origin, id, "remove")
    if schedule.configured:
        raise BadCommand(f"{schedule.id} is in the config, and can be removed only there.")
    row = audited(origin, "schedule", schedule.id, schedule.timing.describe(), None)
    return [*book.remove(schedule.id, time.time()), row]


async def resume(parts: Services, origin: Origin, id: str) -> list[Write]:
    book, schedule = await find(parts, origin, id, "resume")
    if not schedule.paused:
        raise BadCommand(f"{schedule.id} is not paused.")
    now = time.time()
    active = replace(schedule, due=schedule.timing.after(now) or now, failures=0, paused="")
    return [*book.put(active, now), audited(origin, "schedule", schedule.id, "paused", "active")]


async def find(parts: Services, origin: Origin, id: str, deed: str) -> tuple[Book, Schedule]:
    """One's own from anywhere; others' for an admin of their channel, or an owner."""
    id = id.strip().lower()
    async for book in all_books(parts.store):
        if schedule := book.find(id):
            there, deed = schedule.origin, f"{deed} someone else's schedule"
            if book.person != origin.person and there.channel_id == origin.channel_id:
                await parts.access.require(origin, "admin", deed)
            elif book.person != origin.person:
                await parts.access.require_owner_of(origin, there.adapter, deed)
            return book, schedule
    raise BadCommand(f"There is no schedule {id[:40]}. /schedule lists them.")


async def visible(parts: Services, origin: Origin) -> list[Schedule]:
    """The channel's, and in a direct chat its person's own from everywhere."""
    direct = bool(origin.place and origin.place.direct)
    return [
        each
        async for book in all_books(parts.store)
        for each in book.schedules
        if each.origin.channel_id == origin.channel_id or (direct and book.person == origin.person)
    ]


def line(schedule: Schedule, origin: Origin) -> str:
    there = schedule.origin.channel_id
    where = "" if there == origin.channel_id else f" in {there}"
    return f"{schedule.id} by {schedule.author}{where}, {schedule.describe()}: {gist(schedule)}"


def gist(schedule: Schedule) -> str:
    text = " ".join(schedule.prompt.split())
    return text if len(text) <= 300 else f"{text[:300]}…"
