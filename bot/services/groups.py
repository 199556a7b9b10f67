"""Says who is in the config's groups, which list people and the platforms' own groups."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from typing import Generic, TypeVar
from urllib.parse import unquote

from trunkline.adapters.errors import PlatformError, TryLater
from trunkline.adapters.messages import UserGroup
from trunkline.adapters.platforms import BUILT_IN, platform_info, platform_of
from trunkline.adapters.settings import AdapterSettings
from trunkline.bindings.delivery import adapter_of
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.values import value_class
from trunkline.bot.config.rules import RuleTable
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import KeyedLocks

logger = logging.getLogger(__name__)

T = TypeVar("T")

FRESH_SECONDS = 45
"""Counted from before the question. With the look-ups that may follow, it is under a minute."""
LOOK_UP_SECONDS = 5
_FAILED_SECONDS = 3
"""How long a platform is left alone after a failure, unless it asks for longer."""
_PARTIAL_SECONDS = 15
"""How soon it is asked again for a group that it did not find."""
_MOST_KEPT = 10_000


@value_class
class Membership:
    """Says which groups a person is in. Whatever depends on an `unknown` one must fail closed."""

    groups: frozenset[str] = frozenset()
    unknown: frozenset[str] = frozenset()
    """The groups that their platform could not be asked about."""


class Groups:
    """Answers from the config, and from what the person's own platform has lately said."""

    def __init__(
        self,
        listed: Mapping[str, Sequence[str]],
        adapters: Mapping[str, AdapterSettings],
        platforms: Mapping[str, Platform],
        rules: Sequence[RuleTable] = (),
    ) -> None:
        self.listed = listed
        """The IDs that the config gives for each group, by its name in lower case."""
        self._platforms = platforms
        self._to_ask = ids_to_ask(listed, rules, adapters)
        self._adapters = adapters
        self._user_groups = _Answers[Mapping[str, UserGroup | None]]()
        self._held = _Answers[Collection[str]]()

    def include(self, whos: Collection[str]) -> None:
        """Know the platforms' own groups in another `who` than a rule's."""
        own = {who: [who] for who in whos if ":" in who}
        for adapter, groups in ids_to_ask(own, (), self._adapters).items():
            self._to_ask.setdefault(adapter, {}).update(groups)

    async def of(self, person: str, among: Collection[str] | None = None) -> Membership:
        """Find a person's groups, or those of them that are `among` some. It never raises."""
        names = {*(self.listed if among is None else among)} - {person}
        groups = {name for name in names if person in self.listed.get(name, ())}
        adapter, _, user = person.partition(":")
        to_ask = self._to_ask.get(adapter, {})
        open_ids = {name: to_ask[name] for name in names - groups if to_ask.get(name)}
        if not open_ids:
            return Membership(frozenset(groups))
        inside = await self._is_in(adapter, unquote(user), set().union(*open_ids.values()))
        groups |= {name for name, ids in open_ids.items() if any(map(inside.get, ids))}
        unknown = {name for name, ids in open_ids.items() if not ids <= inside.keys()}
        return Membership(frozenset(groups), frozenset(unknown - groups))

    def to_look_up(self, person: str) -> frozenset[str]:
        """List the groups that only a person's platform can say they are in."""
        to_ask = self._to_ask.get(adapter_of(person), {})
        return frozenset(
            name
            for name, ids in to_ask.items()
            if ids and person not in self.listed.get(name, [name])
        )

    def may_be_group(self, entry: str) -> bool:
        """Say whether an entry may stand for many people, without asking its platform."""
        adapter, _, id = entry.partition(":")
        return any(unquote(id) in ids for ids in self._to_ask.get(adapter, {}).values())

    async def _is_in(self, adapter: str, user: str, ids: Collection[str]) -> dict[str, bool]:
        """Say whether a person is in each of a platform's groups. What is not known is left out."""
        if not (platform := self._platforms.get(adapter)):
            return {}
        found = await self._user_groups.get(adapter, platform, lambda: self._read(platform)) or {}
        groups = {id: found[id] for id in ids if id in found}
        inside = {id: False for id, group in groups.items() if not group}
        homes: dict[str, list[str]] = {}
        for id, group in groups.items():
            if group and group.members is not None:
                inside[id] = user in group.members
            elif group:
                homes.setdefault(group.home, []).append(id)

        async def ask_in(home: str) -> None:
            async def read() -> tuple[Collection[str], float]:
                return await platform.adapter.user_groups_of(user, home), FRESH_SECONDS

            if (held := await self._held.get((adapter, user, home), platform, read)) is not None:
                inside.update({id: id in held for id in homes[home]})

        await asyncio.gather(*map(ask_in, homes))
        return inside

    async def _read(self, platform: Platform) -> tuple[Mapping[str, UserGroup | None], float]:
        """Read all of a platform's groups at once, and stop asking about those that are people."""
        to_ask = self._to_ask[platform.name]
        ids = set().union(*to_ask.values())
        found = await platform.adapter.user_groups(sorted(ids))
        people = {id for id, group in found.items() if not group}
        for each in to_ask.values():
            each.difference_update(people)
        if missing := ids - found.keys():
            message = (
                "%s did not find %s, so groups that list it are unknown. Run `trunkline doctor`."
            )
            logger.warning(message, platform.name, ", ".join(sorted(missing)))
        return found, _PARTIAL_SECONDS if missing else FRESH_SECONDS


def ids_to_ask(
    listed: Mapping[str, Sequence[str]],
    rules: Sequence[RuleTable],
    adapters: Mapping[str, AdapterSettings],
) -> dict[str, dict[str, set[str]]]:
    """Gather the IDs that may be a platform's own groups, by adapter and then by group.

    An ID in a rule's `who` is a group of its own, with that ID for its name.
    """
    in_rules = (who for rule in rules for each in rule.conditions for who in each.who if ":" in who)
    found: dict[str, dict[str, set[str]]] = {}
    for name, entries in {**listed, **{who: [who] for who in in_rules}}.items():
        for adapter, _, id in (entry.partition(":") for entry in entries):
            info = platform_info(platform_of(adapter, adapters))
            if (adapter in adapters or adapter in BUILT_IN) and info.group_id.fullmatch(
                unquote(id)
            ):
                found.setdefault(adapter, {}).setdefault(name, set()).add(unquote(id))
    return found


class _Answers(Generic[T]):
    """Keeps a platform's answers while they are fresh. Those who ask at once share one call."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[float, T | None]] = OrderedDict()
        self._asking = KeyedLocks()
        self._barred_until: dict[str, float] = {}
        """When each platform's rate limit ends. It holds for every question to it."""

    async def get(
        self, key: Hashable, platform: Platform, ask: Callable[[], Awaitable[tuple[T, float]]]
    ) -> T | None:
        """Give the answer, or None if there is none. `ask` also says for how long it is good."""
        async with self._asking(key):
            now = time.monotonic()
            until, answer = self._kept.get(key, (0, None))
            if now < until:
                return answer
            if now < self._barred_until.get(platform.name, 0):
                return None
            try:
                async with asyncio.timeout(LOOK_UP_SECONDS):
                    await platform.until_connected()
                    answer, seconds = await ask()
                until = now + seconds
            except Exception as error:  # whatever went wrong, an unknown group is the safe answer
                expected = isinstance(error, PlatformError | Unavailable | TimeoutError)
                message = "%s could not say who is in a group: %r"
                logger.warning(message, platform.name, error, exc_info=not expected)
                answer, until = None, time.monotonic() + _FAILED_SECONDS
                if isinstance(error, TryLater) and error.retry_after:
                    self._barred_until[platform.name] = time.monotonic() + error.retry_after
            self._kept[key] = (until, answer)
            self._kept.move_to_end(key)
            if len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
            return answer
