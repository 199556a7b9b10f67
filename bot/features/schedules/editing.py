"""Lets people list, add, remove and resume schedules, with `/schedule` or by asking the agent."""

import asyncio
import re
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from trunkline.adapters.errors import PlatformError, Rejected
from trunkline.adapters.messages import Place
from trunkline.agents.asks import decision, own_decision
from trunkline.agents.tools.tool import ToolError
from trunkline.agents.turn import CallContext
from trunkline.bindings.values import value_class
from trunkline.bot.chat.tools import Caller, for_a_person
from trunkline.bot.config.timing import Timing, read_timing, read_zone
from trunkline.bot.config.zones import time_with_zone
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.engine.work import Options, Origin
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.features.schedules.book import Book, Schedule, all_books
from trunkline.bot.services.audit import audited
from trunkline.bot.services.commands import QUOTES, CommandCall, Said
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Write

MAX_SCHEDULES = 10
MAX_PROMPT = 1000
"""With the words around it, a prompt of this size is one message on every platform."""


class Editor:
    """Checks each change to a schedule, and returns the writes that make it."""

    def __init__(self, services: Services) -> None:
        self.clock = services.clock
        self._store = services.store
        self._access = services.access
        self._platforms = services.platforms
        self._zone = services.config.tables.bot.timezone

    async def zone_of(self, typed: str) -> str:
        return await asyncio.to_thread(read_zone, typed) if typed else self._zone

    async def draft(
        self, origin: Origin, timing: Timing, prompt: str, *, key: str, overdue: bool = False
    ) -> Schedule:
        """Check a new schedule, without storing it. The same `key` gives the same ID.

        With `overdue`, a moment that has passed means at once.
        """
        if not origin.place:
            raise BadCommand(
                "A schedule needs a chat to answer in. Add it there, or in the config."
            )
        if not 0 < len(prompt) <= MAX_PROMPT:
            raise BadCommand(f"A schedule needs a prompt of 1 to {MAX_PROMPT:,} characters.")
        now = self.clock()
        due = timing.after(now) or (now if overdue else None)
        if not due:
            raise BadCommand(f"That time has passed. It is now {time_with_zone(now, timing.zone)}.")
        # Slack answers a command that is typed outside any thread in a new one, which is not meant.
        opened = origin.place.thread == origin.place.message and not origin.delivery.thread
        thread = None if opened else origin.place.thread
        place = replace(origin.place, thread=thread, message=None, ticket=None)
        if platform := self._platforms.get(origin.adapter):
            await _check_place(platform, place)
        lasting = replace(
            origin,
            key="",
            name=" ".join((await self._access.name(origin)).split())[:80],
            place=place,
            options=Options(),
            collect=None,
            wakes=0,
        )
        id = digest(origin.conversation, key)[:8]
        return Schedule(id=id, origin=lasting, timing=timing, prompt=prompt, due=due)

    async def add(self, schedule: Schedule) -> list[Write]:
        origin = schedule.origin
        book = await Book.read(self._store, origin.person)
        if not book.is_readable:
            raise BadCommand(
                "Another version of this bot stored your schedules, and I cannot read them. "
                "Try again once the upgrade is over."
            )
        if book.find(schedule.id):
            return []  # the call is being made again, after a crash
        if len(book.schedules) >= MAX_SCHEDULES:
            raise Refused(
                f"A person may have {MAX_SCHEDULES} schedules. Remove one of yours first."
            )
        row = audited(origin, "schedule", schedule.id, None, schedule.timing.describe())
        return [*book.put(schedule), row]

    async def remove(self, origin: Origin, id: str) -> list[Write]:
        book, schedule = await self.find(origin, id, "remove")
        if schedule.configured:
            raise BadCommand(f"{schedule.id} is in the config, and can be removed only there.")
        row = audited(origin, "schedule", schedule.id, schedule.timing.describe(), None)
        return [*book.remove(schedule.id), row]

    async def resume(self, origin: Origin, id: str) -> list[Write]:
        book, schedule = await self.find(origin, id, "resume")
        if not schedule.paused:
            raise BadCommand(f"{schedule.id} is not paused.")
        now = self.clock()
        active = replace(schedule, due=schedule.timing.after(now) or now, failures=0, paused="")
        row = audited(origin, "schedule", schedule.id, "paused", "active")
        return [*book.put(active), row]

    async def find(self, origin: Origin, id: str, deed: str) -> tuple[Book, Schedule]:
        """Find a schedule that this person may change: one of their own from anywhere, one of this
        channel's if they are an admin, and any if they are an owner."""
        id = id.strip().lower()
        async for book in all_books(self._store):
            if schedule := book.find(id):
                there, deed = schedule.origin, f"{deed} someone else's schedule"
                if book.person != origin.person and there.channel_id == origin.channel_id:
                    await self._access.require(origin, "admin", deed)
                elif book.person != origin.person:
                    await self._access.require_owner_of(origin, there.adapter, deed)
                return book, schedule
        raise BadCommand(f"There is no schedule {id[:40]}. /schedule lists them.")

    async def visible(self, origin: Origin) -> list[Schedule]:
        """List the channel's schedules and, in a direct chat, the person's own from everywhere."""
        direct = bool(origin.place and origin.place.direct)
        return [
            each
            async for book in all_books(self._store)
            for each in book.schedules
            if each.origin.channel_id == origin.channel_id
            or (direct and book.person == origin.person)
        ]


async def _check_place(platform: Platform, place: Place) -> None:
    """Refuse a place where the bot cannot post. A slash command can reach it from one."""
    await platform.until_connected()
    try:
        await platform.adapter.check_place(place)
    except Rejected as error:
        raise BadCommand(f"Nothing was scheduled. {error}") from None
    except PlatformError as error:
        doubt = "I could not check that I may post here"
        raise BadCommand(f"Nothing was scheduled: {doubt}. {error} Try again.") from None


def _line(schedule: Schedule, origin: Origin) -> str:
    there = schedule.origin.channel_id
    where = "" if there == origin.channel_id else f" in {there}"
    return f"{schedule.id} by {schedule.author}{where}, {schedule.describe()}: {schedule.gist}"


_USAGE = (
    'Use /schedule add "0 9 * * 1-5" PROMPT, /schedule add "2030-01-31 09:00" PROMPT, '
    "/schedule list, /schedule remove ID or /schedule resume ID. "
    "Put --tz Europe/Berlin before the prompt for another time zone, and --quiet to post only "
    "when there is something to report."
)
_ZONE = r"(?:--|[\u2013\u2014])(?:tz|timezone)[=\s]+(\S+)\s*"
_WHEN = (
    rf"[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]"
    r"|(@\w+|\d{4}-\S+\s+\d\S*|(?:[\d*]\S*\s+){3}\S+\s+\S+)"  # with the quotes left out
)
_QUIET = r"(?:--|[\u2013\u2014])quiet\b\s*"
_ADD = re.compile(
    rf"\S+\s+({_QUIET})?(?:{_ZONE})?({_QUIET})?(?:{_WHEN})\s*"
    rf"({_QUIET})?(?:{_ZONE})?({_QUIET})?(.*)",
    re.I | re.S,
)


async def schedule_command(editor: Editor, call: CommandCall) -> Said | str:
    """Read `/schedule`, and have the editor do what it says."""
    origin = call.origin
    match [word.lower().strip(".,") for word in call.words]:
        case [] | ["list"]:
            listed = await editor.visible(origin)
            text = "\n".join(_line(each, origin) for each in listed)
            places = [each.origin.channel_id for each in listed]
            return Said(text or f"Nothing is scheduled here. {_USAGE}", names=places)
        case ["add", *_] if found := _ADD.fullmatch(call.arguments):
            before, quoted, bare, after, prompt = (found[n] or "" for n in (2, 4, 5, 7, 9))
            zone, quiet = (before or after).strip(QUOTES), any(found.group(1, 3, 6, 8))
            return await _add(editor, call, quoted or bare, zone, prompt, quiet=quiet)
        case ["remove" | "delete", id]:
            call.job.add(*await editor.remove(origin, id))
            return await call.signed(f"Removed schedule {id}.")
        case ["resume", id]:
            call.job.add(*await editor.resume(origin, id))
            return await call.signed(f"Resumed schedule {id}.")
    raise BadCommand(_USAGE)


async def _add(
    editor: Editor, call: CommandCall, when: str, zone: str, prompt: str, *, quiet: bool
) -> str:
    if re.search(rf"\s{_QUIET}$", prompt[-100:], re.I):
        raise BadCommand("Put --quiet before the prompt.")
    if re.search(rf"\s{_ZONE}$", prompt[-100:], re.I):
        raise BadCommand("Put --tz and its zone before the prompt.")
    timing = read_timing(when, await editor.zone_of(zone))
    new = await editor.draft(call.origin, timing, prompt, key=call.origin.key)
    new = replace(new, quiet=quiet)
    call.job.add(*await editor.add(new))
    return await call.signed(f"Added schedule {new.id}: {new.describe()}.")


_WHEN_FORMS = "YYYY-MM-DD HH:MM for once, or 5 cron fields."
_YES = ("confirm", "confirmed", "yes", "y", "yes please", "ok", "okay")


@value_class
class ScheduleTool:
    """Lets the agent change schedules for a person, who has to confirm each change."""

    editor: Editor
    redact: Redact

    async def schedule(
        self,
        context: CallContext,
        action: Literal["list", "add", "remove"],
        when: Annotated[str, Field(description=_WHEN_FORMS)] = "",
        prompt: Annotated[str, Field(description="What you will be told then, in full.")] = "",
        timezone: Annotated[str, Field(description="An IANA name, if not the bot's.")] = "",
        id: Annotated[str, Field(description="What to remove.")] = "",
    ) -> str:
        """
        Reminders and recurring prompts in this chat. The person is asked to confirm a change, so
        do not ask them yourself.
        """
        with for_a_person(context) as caller:
            zone = await self.editor.zone_of(timezone)
            match action:
                case "list":
                    return await self._list(caller.origin, zone)
                case "add":
                    return await self._add(context, caller, read_timing(when, zone), prompt)
                case "remove":
                    return await self._remove(context, caller, id)

    async def _list(self, origin: Origin, zone: str) -> str:
        """List only the person's own, so that a prompt is in no log but those of its own turns."""
        found = await self.editor.visible(origin)
        own = [_line(each, origin) for each in found if each.origin.person == origin.person]
        now, listed = time_with_zone(self.editor.clock(), zone), "\n".join(own) or "None."
        return f"It is now {now}.\nThis person's schedules here:\n{listed}"

    async def _add(self, context: CallContext, caller: Caller, timing: Timing, prompt: str) -> str:
        new = await self.editor.draft(
            caller.origin,
            timing,
            self.redact(prompt.strip()),
            key=f"{caller.origin.key} {context.session} {context.call.ref}",
            overdue=bool(own_decision(context, "question")),  # it passed while they were deciding
        )
        await self.editor.add(new)  # so that nobody is asked to confirm what would be refused
        await _confirm(context, f"Run this {new.describe()}, with your rights?\n{new.prompt}")
        await caller.commit_afresh(lambda: self.editor.add(new))
        return f"Added schedule {new.id}: {new.describe()}."

    async def _remove(self, context: CallContext, caller: Caller, id: str) -> str:
        _, old = await self.editor.find(caller.origin, id, "remove")
        await self.editor.remove(caller.origin, old.id)  # likewise
        await _confirm(context, f"Remove schedule {old.id}, which runs {old.timing.describe()}?")
        await caller.commit_afresh(lambda: self.editor.remove(caller.origin, old.id))
        return f"Removed schedule {old.id}."


async def _confirm(context: CallContext, question: str) -> None:
    """Ask the person to confirm, and raise `ToolError` unless they do.

    It is a question and not an approval, so no rule waives it, and "make it 10" is an answer too.
    """
    decided = await decision(context, "question", question=question, options=("Confirm", "Cancel"))
    if not decided.approved:
        raise ToolError(f"It was not confirmed, so nothing changed. {decided.text}".strip())
    if decided.text.lower().replace(",", "").strip(" .!") not in _YES:
        raise ToolError(f"It was not confirmed, so nothing changed. They answered: {decided.text}")
