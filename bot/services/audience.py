"""Decides what a conversation may draw on. Text is brought only to people who could have read it.

Every tool that reads a channel, past chats or knowledge asks `Audience.allows`, as does
`Context.history`. Where a platform cannot say, the answer is no.
"""

import logging
from dataclasses import replace
from functools import partial

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected
from trunkline.adapters.messages import Channel, Place
from trunkline.bindings.delivery import user_of
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.values import value_class
from trunkline.bot.config.rules import WhoAndWhere
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.rules.judging import is_at, is_who
from trunkline.bot.services.rules.rulebook import Rulebook
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)


@value_class
class Chat:
    """Names a channel, a thread or a direct chat as a source."""

    adapter: str
    place: Place


class Audiences:
    """Makes the `Audience` of an origin."""

    def __init__(self, services: Services) -> None:
        reach = services.config.tables.bot.reach
        self.of = partial(Audience, reach, services.rules, services.platforms)


class Audience:
    """Stands for all who will read the answer to one origin. It remembers its look-ups."""

    def __init__(
        self, reach: str, rules: Rulebook, platforms: dict[str, Platform], origin: Origin
    ) -> None:
        self.origin = origin
        self.reaches_far = reach == "workspace"
        self._rules = rules
        self._platform = platforms.get(origin.adapter)
        self._channels: dict[tuple[str, str | None], Channel] = {}
        self._has_outsiders: bool | None = None

    @property
    def refusal(self) -> str:
        """Say why a chat is out of reach, in words that do not tell whether it exists."""
        if not self.reaches_far:
            return (
                "This conversation may draw only on its own channel. The operator can widen that, "
                'with bot.reach = "workspace".'
            )
        return (
            "That is out of reach here: I cannot tell that everyone who reads this conversation "
            "could read it, or I am not in it. Private channels are read only in a direct chat."
        )

    async def allows(self, source: Chat | WhoAndWhere) -> bool:
        """Say whether a source's text may be brought here. An outage raises `Unavailable`."""
        if isinstance(source, WhoAndWhere):
            return await self._allows_knowledge(source)
        origin, platform = self.origin, self._platform
        if not (platform and origin.place and source.adapter == origin.adapter):
            return False
        if not (origin.operator or self._rules.is_there(origin)):  # the API can name any place
            return False
        await platform.until_connected()
        try:
            return await self._allows_chat(platform, origin.place, source.place)
        except (Rejected, Misconfigured) as error:
            logger.info("%s may not draw on %s: %s", origin.channel_id, source.place.channel, error)
            return False
        except PlatformError as error:
            raise Unavailable(f"{platform.name} could not say who can read that. {error}") from None

    async def describe(self, place: Place) -> Channel:
        assert self._platform
        if (key := (place.channel, place.thread)) not in self._channels:
            self._channels[key] = await self._platform.adapter.describe(place)
        known = self._channels[key]
        return replace(known, place=replace(known.place, message=place.message))

    async def _allows_knowledge(self, served: WhoAndWhere) -> bool:
        asker = await self._rules.asker_among(self.origin, served.who)
        is_in_at = is_at(served, asker, strict=True)
        if not served.who:
            return is_in_at
        place = self.origin.place
        is_alone = place.direct if place else self.origin.operator
        return is_who(served, asker, strict=True) and (is_alone or (bool(served.at) and is_in_at))

    async def _allows_chat(self, platform: Platform, place: Place, source: Place) -> bool:
        adapter = platform.adapter
        may_differ = adapter.traits.private_threads
        if source.channel in (place.channel, place.former):
            if source.thread == place.thread or not may_differ:
                return True
        elif not (self.reaches_far or may_differ):  # such a thread may be named by its ID alone
            return False
        here, there = await self.describe(place), await self.describe(source)
        if _identity(here) == _identity(there):
            return True
        if not self.reaches_far or there.kind == "direct":
            return False
        if here.kind != "direct" and (there.kind != "public" or there.workspace != here.workspace):
            return False
        if self._has_outsiders is None:
            self._has_outsiders = await adapter.has_outsiders(here.place)
        if self._has_outsiders:
            return False
        if self.origin.person.startswith(f"{platform.name}:"):
            reader = user_of(self.origin.person)
        elif here.kind != "direct":
            return True  # a program has no account, so it goes by those who read the channel
        else:
            reader = here.place.user or ""
        return bool(reader) and await adapter.may(reader, "read", there.place)


def _identity(channel: Channel) -> tuple[str, str | None]:
    return channel.place.channel, channel.place.thread if channel.is_thread else None
