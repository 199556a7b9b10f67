"""Asks the platforms which places a person can read and is in, and remembers that briefly."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import Literal

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected
from trunkline.adapters.messages import Place
from trunkline.adapters.protocol import Adapter
from trunkline.bindings.delivery import DeliveryId, user_of
from trunkline.bindings.errors import Unavailable
from trunkline.bot.engine.tasks import KeyedLocks
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

Footing = Literal["in", "could read", "could write", "out", "unknown"]
"""How a person stands to a place. Someone may be able to read it without having joined, or to
write there without seeing its past. It is unknown while the platform does not answer."""
PRESENT = ("in", "could write")

_KEPT_SECONDS = 30
_UNKNOWN_SECONDS = 5
_PATIENCE_SECONDS = 10
_MOST_KEPT = 10_000


class Places:
    def __init__(self, services: Services) -> None:
        self._platforms = services.platforms
        self._clock = services.clock
        self._known: OrderedDict[Hashable, tuple[float, Footing]] = OrderedDict()
        self._asking = KeyedLocks()

    async def footing(self, who: Origin, id: DeliveryId) -> Footing:
        """Say whether the person can read all of a conversation, and whether they are there."""
        platform = self._platforms.get(who.adapter)
        if not platform or id.adapter != who.adapter:
            return "out"
        if not platform.adapter.traits.private_threads:
            id = replace(id, thread=None)
        elif id.user not in (None, user_of(who.person)):
            return "out"  # one person's conversation runs through their private threads too
        id = id if id.user == user_of(who.person) else replace(id, user=None)
        return await self._ask(who, id, lambda adapter: _footing(adapter, user_of(who.person), id))

    def mixes_private_threads(self, conversation: DeliveryId) -> bool:
        """Say whether it is a channel's one conversation, which its private threads go into too."""
        platform = self._platforms.get(conversation.adapter)
        if not platform or conversation.thread or conversation.user:
            return False
        return platform.scope == "channel" and platform.adapter.traits.private_threads

    async def presence(self, who: Origin, place: Place) -> Footing:
        """Say whether the person could still write in a place where they once did."""

        async def look_up(adapter: Adapter) -> Footing:
            if place.direct and not adapter.traits.workspace:  # only that closes accounts
                return "in"
            return "in" if await adapter.is_present(place, user_of(who.person)) else "out"

        return await self._ask(who, (place.channel, place.thread), look_up)

    async def enter(self, who: Origin, id: DeliveryId) -> Place | None:
        """Give the place that a command of theirs would have there, if they are in it just now."""
        platform, user = self._platforms.get(who.adapter), user_of(who.person)
        if not platform or id.adapter != who.adapter:
            return None
        await platform.until_connected()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if await _footing(platform.adapter, user, id) not in PRESENT:
                    return None
                there = await platform.adapter.describe(Place(channel=id.channel, thread=id.thread))
        except (Rejected, Misconfigured) as error:
            logger.info("%s does not count as in %s: %s", who.person, id, error)
            return None
        except (PlatformError, TimeoutError) as error:
            raise Unavailable(f"{id.adapter} could not say who is there. {error}") from None
        return replace(there.place, user=user)

    async def _ask(
        self, who: Origin, about: Hashable, look_up: Callable[[Adapter], Awaitable[Footing]]
    ) -> Footing:
        key, platform = (who.person, about), self._platforms[who.adapter]
        async with self._asking(key):
            until, footing = self._known.get(key, (0.0, "unknown"))
            if self._clock() < until:
                return footing
            if not platform.connected.is_set():
                return "unknown"
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    footing = await look_up(platform.adapter)
            except (PlatformError, TimeoutError) as error:
                logger.info("%s could not be looked up in %s: %r", who.person, about, error)
                footing = "out" if isinstance(error, Rejected | Misconfigured) else "unknown"
            seconds = _UNKNOWN_SECONDS if footing == "unknown" else _KEPT_SECONDS
            self._known[key] = (self._clock() + seconds, footing)
            self._known.move_to_end(key)
            if len(self._known) > _MOST_KEPT:
                self._known.popitem(last=False)
            return footing


def chat_of(adapter: str, place: Place) -> DeliveryId:
    """Name the very channel or thread of a place. A conversation's ID may cover more."""
    user = place.user if place.direct and not place.thread else None
    return DeliveryId(adapter, place.channel, place.thread, user)


def chat_at(origin: Origin) -> DeliveryId:
    return chat_of(origin.adapter, origin.place) if origin.place else origin.delivery


async def _footing(adapter: Adapter, user: str, id: DeliveryId) -> Footing:
    there = await adapter.describe(Place(channel=id.channel, thread=id.thread))
    if there.kind == "direct":
        if user in (id.user, there.place.user):
            return "in"
        own = await adapter.describe(Place(channel=user, user=user, direct=True))
        return "in" if own.place.channel == there.place.channel else "out"
    if not await adapter.may(user, "read", there.place):
        return "could write" if await adapter.may(user, "post", there.place) else "out"
    is_in = there.kind == "private" or await adapter.is_present(there.place, user)
    return "in" if is_in else "could read"
