"""Keeps the directory of what people and channels are called, for all that shows an ID."""

import asyncio
import logging
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from trunkline.adapters.errors import PlatformError
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import BindingError, Unavailable
from trunkline.bindings.values import value_class
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Origin
from trunkline.bot.store.protocol import Lookup, Store
from trunkline.bot.store.record import Erase, Record, drop_if_theirs
from trunkline.bot.store.writes import Put

logger = logging.getLogger(__name__)

FRESH_SECONDS = 3600
"""How long a process goes by what it has noted of a person or a channel."""
_MOST_REMEMBERED = 20_000
_MOST_WAITING = 1000
_LONGEST = 80
_LOOK_UP_SECONDS = 10
_PART = r"[A-Za-z0-9._%-]*[A-Za-z0-9_]"


@value_class
class Name:
    name: str
    person: str = ""
    """Whose name it is: that of a person, or of the person of a direct chat."""


NAMES = Record("name/", Name, ttl=400 * 86400, erase=Erase(remove=drop_if_theirs, sweep=False))
"""By the ID of a person or a channel. It outlasts a year, for the reports that go back so far."""


async def names_of(store: Lookup, ids: Iterable[str]) -> dict[str, str]:
    """Look IDs up, and leave out the unknown. A thread or a session has its channel's name."""
    keys = {}
    for id in ids:
        with suppress(BindingError):
            keys[id] = DeliveryId.parse(id.partition("@")[0]).channel_id
    found = await store.get([NAMES.key(key) for key in {*keys.values()}]) if keys else {}
    names = {}
    for id, key in keys.items():
        with suppress(ValueError):  # a later version stored it, and the ID will do
            if known := NAMES.find(found, key).value:
                is_chat = known.person not in ("", id)
                names[id] = f"a direct chat with {known.name}" if is_chat else known.name
    return names


class Names:
    """Notes the names of those who use the bot, and of their channels, off the path of a turn."""

    def __init__(
        self,
        store: Store,
        platforms: Mapping[str, Platform],
        adapters: Collection[str],
        name_of: Callable[[Origin], Awaitable[str]],
    ) -> None:
        self._store = store
        self._platforms = platforms
        self._adapters = adapters
        self._name_of = name_of
        self._noted: OrderedDict[str, float] = OrderedDict()
        self._waiting: asyncio.Queue[tuple[str, Origin]] = asyncio.Queue(_MOST_WAITING)

    async def of(self, ids: Iterable[str]) -> dict[str, str]:
        return await names_of(self._store, ids)

    def ids_in(self, text: str) -> list[str]:
        """Find the IDs of people and conversations in a text that the bot itself has worded."""
        found = re.finditer(rf"(?<![\w:/.-])([\w.-]++):{_PART}(?::[tu]:{_PART})?", text)
        return [it[0] for it in found if it[1] in self._adapters or it[1] in self._platforms]

    def note(self, origin: Origin) -> list[Put]:
        """Give the write for a name that came with a message. It saves `meet` a commit."""
        if not origin.name or origin.operator or not self._is_due(origin.person):
            return []
        return [NAMES.put(origin.person, Name(_tidy(origin.name), origin.person))]

    def meet(self, origin: Origin) -> None:
        """Have the person and the channel looked up soon, unless they were lately."""
        if not (origin.place and origin.adapter in self._platforms) or origin.operator:
            return
        is_person = origin.person.startswith(f"{origin.adapter}:")
        ids = [origin.person] if is_person else []
        if is_person or not origin.place.direct:  # a direct chat has its person's name
            ids.append(origin.channel_id)
        for id in ids:
            if not self._waiting.full() and self._is_due(id):
                self._waiting.put_nowait((id, origin))

    def _is_due(self, id: str) -> bool:
        """Say whether a name is to be stored, and if so, take it as fresh from now on."""
        now = time.monotonic()
        if self._noted.get(id, now) > now:
            return False
        self._noted[id] = now + FRESH_SECONDS
        self._noted.move_to_end(id)
        if len(self._noted) > _MOST_REMEMBERED:
            self._noted.popitem(last=False)
        return True

    async def run(self) -> None:
        """Look up and store what `meet` was given, one at a time, until cancelled."""
        while True:
            id, origin = await self._waiting.get()
            try:
                async with asyncio.timeout(_LOOK_UP_SECONDS):
                    found = await self._look_up(id, origin)
                if found:
                    await self._store.commit([NAMES.put(id, found)])
            except (PlatformError, Unavailable, TimeoutError) as error:
                logger.info("The name of %s is not known. %r", id, error)
            except Exception:  # a fault in an adapter must not stop the bot for a courtesy
                logger.exception("The name of %s could not be looked up.", id)

    async def _look_up(self, id: str, origin: Origin) -> Name | None:
        assert origin.place
        if id == origin.person or origin.place.direct:
            name = await self._name_of(origin)
            return None if name == origin.person else Name(_tidy(name), origin.person)
        platform = self._platforms[origin.adapter]
        await platform.until_connected()
        channel = await platform.adapter.describe(
            replace(origin.place, thread=None, message=None, ticket=None)
        )
        is_named = channel.name not in ("", origin.place.channel)
        return Name(f"#{_tidy(channel.name).removeprefix('#')}") if is_named else None


def _tidy(name: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in name).split())[:_LONGEST]
