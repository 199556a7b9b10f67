"""Bringing the stored schedules into line with the config."""

import re
import time
from dataclasses import replace

from trunkline.adapters.messages import Place
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import nearest
from trunkline.bot.chat.inbound.threads import with_former
from trunkline.bot.engine.work import Options, Origin
from trunkline.bot.errors import Conflict
from trunkline.bot.features.schedules.book import Book, Schedule, all_books
from trunkline.bot.features.schedules.settings import SCHEDULE, ScheduleSettings
from trunkline.bot.features.schedules.timing import Timing
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Write

_ATTEMPTS = 10


async def start_configured(parts: Services) -> None:
    """`serve` calls it as it starts. Each configured schedule is a person with one schedule."""
    tables = parts.config.tables.schedules
    wanted = {
        SCHEDULE + name: await _schedule(parts, name, table) for name, table in tables.items()
    }
    backoff = Backoff(1, first=0.05)
    while True:
        books = {person: Book(person, None) for person in wanted}
        books |= {
            b.person: b async for b in all_books(parts.store) if b.person.startswith(SCHEDULE)
        }
        writes = [w for book in books.values() for w in _align(book, wanted.get(book.person))]
        try:
            if writes:
                await parts.store.commit(writes)
            return
        except Conflict:  # another replica is starting too
            if backoff.failures >= _ATTEMPTS:
                raise
        await backoff.wait()


def _align(book: Book, wanted: Schedule | None) -> list[Write]:
    """An unchanged one keeps its timer, and so catches up. An edit also ends a pause."""
    if not wanted:
        return book.rewrite([], time.time())
    if stored := book.find(wanted.id):
        if replace(stored, due=wanted.due, failures=0, paused="") == wanted:
            return []
        if stored.timing == wanted.timing and stored.due:
            wanted = replace(wanted, due=stored.due)
    return book.put(wanted, time.time())


async def _schedule(parts: Services, name: str, table: ScheduleSettings) -> Schedule:
    config, key, to = parts.config, f"schedules.{name}", DeliveryId.parse(table.to)
    if not re.fullmatch(r"[a-z0-9_-]{1,40}", name):
        raise config.error(key, "name it with up to 40 small letters, digits, _ and -.")
    if to.adapter not in parts.platforms:
        hint = nearest(to.adapter or to.channel, parts.platforms)
        raise config.error(f"{key}.to", f"it should start with an adapter's name. {hint}")
    if table.agent and table.agent not in parts.kit.agents:
        hint = nearest(table.agent, parts.kit.agents)
        raise config.error(f"{key}.agent", f"there is no agent {table.agent}. {hint}")
    place = Place(channel=to.channel, thread=to.thread, user=to.user, direct=bool(to.user))
    place = await with_former(parts.store, parts.platforms[to.adapter], place)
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
    due = timing.after(time.time())
    return Schedule(id=name, origin=origin, timing=timing, prompt=table.prompt, due=due)
