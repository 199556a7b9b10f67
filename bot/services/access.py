"""Decides which role a person has in a place."""

import logging
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Literal

from trunkline.adapters.errors import PlatformError, Rejected
from trunkline.adapters.messages import Place, Profile, Standing
from trunkline.bindings.delivery import adapter_of, user_of
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.roles import Role, reaches
from trunkline.bindings.values import value_class
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import KeyedLocks
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Refused
from trunkline.bot.store.protocol import Records
from trunkline.bot.store.record import KEEP, Record

logger = logging.getLogger(__name__)

Grant = Literal["member", "admin", "blocked"]

GRANTS = Record("grant/", str, erase=KEEP)
"""The `Grant` that an owner has given each person from chat."""

PROFILE_SECONDS = 60
_PROFILES = 10_000
WITH_ARTICLE: dict[Role, str] = {"member": "a member", "admin": "an admin", "owner": "an owner"}
_OF_THE_WORKSPACE = ("workspace_owner", "workspace_admin", "workspace_member")
_ANYWHERE = Place(channel="")
"""Where to ask about a person who has not written. A workspace answers the same everywhere."""


@value_class(kw_only=True)
class Program:
    """Describes a person who is no human, and whose role the config alone gives."""

    id: str
    """Written `KIND:NAME`, or as one word if there is only one of its kind."""
    role: Role
    table: str = ""
    """The dotted name of its table in the config. A timer has none, since code declares it."""
    to: str = ""
    """The delivery ID of the place where it posts."""
    budget: Decimal | None = None
    """Dollars a day of its own, in place of the limits that people share."""
    quotes_outsiders: bool = False
    """Whether people with no role have a say in its prompts. It then has only those tools of the
    group `team` that its table names."""
    tools: tuple[str, ...] | None = None
    """What its table narrows its agent's tools to."""
    agent: str | None = None
    """The agent that its table names."""


def role_of(
    user: str, place: Place, allow: Collection[str] | None, standing: Standing, grant: str | None
) -> tuple[Role | None, str]:
    """Decide the role of someone whom the config does not name as an owner, and say why."""
    if standing == "workspace_owner":
        return "owner", "they own the workspace"
    if grant == "blocked":
        return None, "they are blocked"
    if standing == "workspace_admin":
        return "admin", "they administer the workspace"
    # Anyone can make a group and add the bot, so only a group that is listed itself has admins.
    if standing == "group_admin" and _is_listed(place, allow):
        return "admin", "they administer this group"
    if grant in ("admin", "member"):
        return "admin" if grant == "admin" else "member", "it was granted"
    if {"*", user, place.channel, place.group, place.former}.intersection(allow or ()):
        return "member", "the config's allow list lets them in"
    if allow is None and standing == "workspace_member":
        return "member", "they belong to the workspace"
    return None, "nothing lets them in"


class Access:
    """Answers what people may do. It caches what a platform says of them, but never a grant."""

    def __init__(
        self,
        owners: Collection[str],
        platforms: Mapping[str, Platform],
        records: Records,
        *,
        several_workspaces: bool = False,
        platform_admins: bool = True,
    ) -> None:
        self.owners = owners
        self.platform_admins = platform_admins
        """Whether those who administer or own a workspace or a group get a role by that."""
        self.programs: dict[str, Program] = {}
        """Those that the features declare, by ID."""
        self.triggers: list[str] = []
        """The features' words for what starts a turn when no person does."""
        self.several_workspaces = several_workspaces
        """Whether a role that a workspace gives counts there alone."""
        self._platforms = platforms
        self._records = records
        self._profiles: OrderedDict[tuple[str, str | None], tuple[float, Profile]] = OrderedDict()
        self._looking_up = KeyedLocks()

    async def role(self, origin: Origin, enough: Role = "owner") -> Role | None:
        """Find the person's present role there.

        The platform is asked only if the config and their grant give less than `enough`.
        """
        person, place = origin.person, origin.place
        if origin.operator or person in self.owners:
            return "owner"
        if person in self.programs:
            return self.programs[person].role
        if not place or not (platform := self._platform_of(origin)):
            return None
        if origin.from_bot and user_of(person) not in (platform.allow or ()):
            return None
        grant = await GRANTS.get(self._records, person)
        role, _ = role_of(user_of(person), place, platform.allow, "none", grant)
        if reaches(role, enough):
            return role
        return (await self._role_on(platform, person, place, grant))[0]

    async def role_with_grant(
        self, person: str, grant: str | None, beside: Origin
    ) -> tuple[Role | None, str] | None:
        """Find the role that a grant would leave a person with, and why.

        That is in the group of `beside`, if they could write there. It returns None if their
        platform is not one of this process's.
        """
        if not (platform := self._platforms.get(adapter_of(person))):
            return None
        place = beside.place if beside.adapter == platform.name else None
        in_group = place if place and not place.direct else _ANYWHERE
        return await self._role_on(platform, person, in_group, grant)

    async def has(self, origin: Origin, role: Role) -> bool:
        return reaches(await self.role(origin, role), role)

    async def require(self, origin: Origin, role: Role, deed: str) -> None:
        if not await self.has(origin, role):
            raise Refused(f"Only {WITH_ARTICLE[role]} may {deed}.")

    def counts_for(self, origin: Origin, adapter: str | None) -> bool:
        """Say whether the person's role counts for an adapter or, with None, for the whole bot.

        Where a bot serves several workspaces, none of them has a say in another's affairs.
        """
        by_config = origin.person in self.owners or origin.person in self.programs
        own_affair = not self.several_workspaces or adapter == origin.adapter
        return origin.operator or by_config or own_affair

    async def require_owner_of(self, origin: Origin, adapter: str | None, deed: str) -> None:
        """Refuse all but an owner whose role counts for an adapter or, with None, for the bot."""
        await self.require(origin, "owner", deed)
        if not self.counts_for(origin, adapter):
            raise Refused(
                f"Only an owner who is named in the config's access.owners may {deed}. This bot "
                "serves several workspaces, and your role counts in this one alone."
            )

    async def is_present(self, origin: Origin) -> bool:
        """Say whether the person could still write there, for work that starts without them."""
        platform, place = self._platform_of(origin), origin.place
        if not platform or not place or place.direct or origin.operator:
            return True
        await platform.until_connected()
        try:
            return await platform.adapter.is_present(place, user_of(origin.person))
        except Rejected as error:
            logger.warning("%s counts as gone from %s: %s", origin.person, origin.channel_id, error)
            return False
        except PlatformError as error:
            raise Unavailable(f"{origin.person} could not be looked up: {error}") from error

    async def is_owner(self, person: str) -> bool:
        """Say whether the config, or the person's own workspace, makes them an owner."""
        platform = self._platforms.get(adapter_of(person))
        by_workspace = self.platform_admins and platform and platform.adapter.traits.workspace
        if person in self.owners or not (platform and by_workspace):
            return person in self.owners
        return (await self._role_on(platform, person, _ANYWHERE, None))[0] == "owner"

    async def grants(self) -> dict[str, str]:
        return {each.name: each.value or "" async for each in GRANTS.scan(self._records)}

    async def name(self, origin: Origin) -> str:
        """Find what to call the person: their name if it is known, and otherwise their ID."""
        platform, person, place = self._platform_of(origin), origin.person, origin.place
        if origin.name or origin.operator or not platform or not place:
            return origin.name or person
        try:
            return (await self._profile(platform, person, place)).name or person
        except Unavailable:
            return person  # a name is a courtesy, and not worth holding a message for

    def _platform_of(self, origin: Origin) -> Platform | None:
        """Find the platform that knows the person. A program posts on one, but is not of it.

        So no `allow` lets in a program that the config has stopped naming.
        """
        is_of_it = adapter_of(origin.person) == origin.adapter
        return self._platforms.get(origin.adapter) if is_of_it else None

    async def _role_on(
        self, platform: Platform, person: str, place: Place, grant: str | None
    ) -> tuple[Role | None, str]:
        standing: Standing = "none"
        workspace = platform.adapter.traits.workspace
        # Anywhere else, nothing that the platform says of a person can give them a role.
        if self.platform_admins and (workspace or _is_listed(place, platform.allow)):
            standing = (await self._profile(platform, person, place)).standing
        elif workspace and platform.allow is None:
            belongs = (await self._profile(platform, person, place)).standing in _OF_THE_WORKSPACE
            standing = "workspace_member" if belongs else "none"
        return role_of(user_of(person), place, platform.allow, standing, grant)

    async def _profile(self, platform: Platform, person: str, place: Place) -> Profile:
        key = (person, place.group)
        async with self._looking_up(key):
            until, profile = self._profiles.get(key, (0, None))
            if profile and time.monotonic() < until:
                return profile
            if not platform.connected.is_set():
                raise Unavailable(f"{platform.name} is not connected.")
            try:
                profile = await platform.adapter.profile(place, user_of(person))
            except Rejected as error:  # it would never answer, and waiting holds up the channel
                logger.warning("%s has no standing on %s: %s", person, platform.name, error)
                profile = Profile("", "none")
            except PlatformError as error:
                raise Unavailable(f"{person} could not be looked up: {error}") from error
            self._profiles[key] = (time.monotonic() + PROFILE_SECONDS, profile)
            self._profiles.move_to_end(key)
            if len(self._profiles) > _PROFILES:
                self._profiles.popitem(last=False)
            return profile


def _is_listed(place: Place, allow: Collection[str] | None) -> bool:
    """Say whether the group itself is let in, under its ID or the one it had before it moved."""
    return any(name in (allow or ()) for name in (place.group, place.former))
