"""Sends prompts to the agent at set times: those that people add in chat, and the config's."""

import re
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, Field

from trunkline.agents.tools.tool import tool
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import nearest
from trunkline.bindings.roles import Role
from trunkline.bindings.settings import Settings, Word
from trunkline.bot.chat.inbound.threads import with_former
from trunkline.bot.config.tables import Table
from trunkline.bot.config.timing import Timing, read_cron, read_zone
from trunkline.bot.engine.work import Options, Origin, WorkKind, place_of
from trunkline.bot.features.schedules.book import BOOKS, SCHEDULE, Book, Firing, Schedule, all_books
from trunkline.bot.features.schedules.editing import Editor, ScheduleTool, schedule_command
from trunkline.bot.features.schedules.runs import Runs, report_result
from trunkline.bot.services.access import Program
from trunkline.bot.services.commands import Command
from trunkline.bot.services.feature import Ability, Feature
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import retry_conflicts
from trunkline.bot.store.writes import Write


class ScheduleSettings(Settings):
    to: Annotated[str, AfterValidator(lambda to: str(DeliveryId.parse(to)))]
    """A channel, a thread or a direct chat, as a delivery ID, or a person such as `slack:U01`."""
    cron: Annotated[str, AfterValidator(read_cron)]
    """Five fields, or a name such as `@daily`."""
    prompt: str = Field(min_length=1)
    """What the agent is told. It may be longer than the 1,000 characters that chat allows."""
    timezone: Annotated[str, AfterValidator(read_zone)] | None = None
    """The zone that `cron` is read in. Default: `bot.timezone`."""
    agent: Word[str] | None = None
    """The agent, unless one is bound there. Default: `bot.agent`."""
    quiet: bool = False
    """Post no heading: only an answer, if there is anything to report, or a failure."""
    role: Word[Role] = "member"
    """That of the person `schedule:NAME`."""


SCHEDULES = Table("schedules", dict[str, ScheduleSettings], program="schedule")
TABLES = (SCHEDULES,)


def feature(services: Services) -> Feature:
    editor, configured = Editor(services), _Configured(services)
    command = Command(
        name="schedule",
        description="List, add or remove things that I do at set times",
        usage="[add 'CRON' [--tz ZONE] [--quiet] PROMPT] [remove|resume ID]",
        run=partial(schedule_command, editor),
        shows=True,
        group="Notes and schedules",
        details=(
            "The easy way is to ask me in words. Here, CRON is five fields (minute, hour, day, "
            "month, weekday) or one date and time. With `--quiet` I post only if there is news."
        ),
        example='add "0 9 * * MON-FRI" List the open incidents.',
    )
    return Feature(
        commands=[command],
        tools={"chat": [tool(idempotent=True)(ScheduleTool(editor, services.redact).schedule)]},
        abilities=[
            Ability(
                "schedule", "do things at set times", "Every Monday at 9, remind us of the standup."
            )
        ],
        work=[WorkKind(Firing, Runs(services).serve)],
        records=[BOOKS],
        trigger="schedule",
        programs=[
            Program(
                id=SCHEDULE + name,
                role=each.role,
                table=f"schedules.{name}",
                to=each.to,
                agent=each.agent,
            )
            for name, each in SCHEDULES.of(services.config).items()
        ],
        on_result=report_result,
        check_to_serve=configured.check,
        prepare=partial(retry_conflicts, configured.store),
    )


class _Configured:
    """Stores each of the config's schedules in a book of its own, that of `schedule:NAME`."""

    def __init__(self, services: Services) -> None:
        self._config = services.config
        self._store = services.store
        self._platforms = services.platforms
        self._agents = services.toolkit.agents

    def check(self) -> None:
        for name, table in SCHEDULES.of(self._config).items():
            config, key, to = self._config, f"schedules.{name}", DeliveryId.parse(table.to)
            if not re.fullmatch(r"[a-z0-9_-]{1,40}", name):
                raise config.error(key, "name it with up to 40 small letters, digits, _ and -.")
            if to.adapter not in self._platforms:
                hint = nearest(to.adapter or to.channel, self._platforms)
                raise config.error(f"{key}.to", f"it should start with an adapter's name. {hint}")
            if table.agent and table.agent not in self._agents:
                hint = nearest(table.agent, self._agents)
                raise config.error(f"{key}.agent", f"there is no agent {table.agent}. {hint}")

    async def store(self) -> None:
        """Add, change and remove stored schedules until they match the config."""
        tables = SCHEDULES.of(self._config).items()
        wanted = {SCHEDULE + name: await self._schedule(name, table) for name, table in tables}
        books = {person: Book.decode(person, None, self._store.clock) for person in wanted}
        async for book in all_books(self._store):
            if book.person.startswith(SCHEDULE):
                books[book.person] = book
        if writes := [w for book in books.values() for w in _align(book, wanted.get(book.person))]:
            await self._store.commit(writes)

    async def _schedule(self, name: str, table: ScheduleSettings) -> Schedule:
        config, to = self._config, DeliveryId.parse(table.to)
        place = await with_former(self._store, self._platforms[to.adapter], place_of(to))
        origin = Origin(
            conversation=str(replace(to, channel=place.former or to.channel)),
            person=SCHEDULE + name,
            key="",
            adapter=to.adapter,
            place=place,
            name=name,
            options=Options(agent=table.agent),
        )
        timing = Timing(zone=table.timezone or config.tables.bot.timezone, cron=table.cron)
        due = timing.after(self._store.clock())
        return Schedule(
            id=name, origin=origin, timing=timing, prompt=table.prompt, due=due, quiet=table.quiet
        )


def _align(book: Book, wanted: Schedule | None) -> list[Write]:
    """Make a book hold what is wanted.

    An unchanged schedule keeps its timer, and so catches up on a missed run. An edit ends a pause.
    """
    if not wanted:
        return book.rewrite([])
    if stored := book.find(wanted.id):
        if replace(stored, due=wanted.due, failures=0, paused="") == wanted:
            return []
        if stored.timing == wanted.timing and stored.due:
            wanted = replace(wanted, due=stored.due)
    return book.put(wanted)
