"""Who has which role, where."""

import logging
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from trunkline.adapters.errors import PlatformError, Rejected
from trunkline.adapters.messages import Place, Profile, Standing
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.roles import Role, reaches
from trunkline.bot.config.tables import API_PERSON, Tables
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import KeyedLocks
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Refused
from trunkline.bot.features.hooks.settings import HOOK
from trunkline.bot.features.schedules.settings import SCHEDULE
from trunkline.bot.store.protocol import Records, all_records

logger = logging.getLogger(__name__)

Grant = Literal["member", "admin", "blocked"]

GRANTS = "grant/"
PROFILE_SECONDS = 60
_PROFILES = 10_000
WITH_ARTICLE: dict[Role, str] = {"member": "a member", "admin": "an admin", "owner": "an owner"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Program:
    """Describes a person who is no human, and whose role the config alone gives."""

    id: str
    """Such as `hook:alerts`."""
    role: Role
    table: str
    """Where the config names it, such as `hooks.alerts`."""
    to: str = ""
    """The delivery ID of the place where it posts."""
    budget: Decimal | None = None
    """Dollars a day of its own, in place of the limits that people share."""


def role_of(
    user: str, place: Place, allow: Collection[str] | None, standing: Standing, grant: str | None
) -> tuple[Role | None, str]:
    """The role of someone whom the config does not name as an owner, and the reason for it."""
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
    if any(name in (allow or ()) for name in ("*", user, *_names(place))):
        return "member", "the config's allow list lets them in"
    if allow is None and standing == "workspace_member":
        return "member", "they belong to the workspace"
    return None, "nothing lets them in"


def program_roles(tables: Tables) -> dict[str, Role]:
    """The hooks, configured schedules and the HTTP API, whose roles are the config's alone."""
    hooks = {HOOK + name: hook.role for name, hook in tables.hooks.items()}
    schedules = {SCHEDULE + name: each.role for name, each in tables.schedules.items()}
    return {API_PERSON: tables.http.role if tables.http else "member", **hooks, **schedules}


class Access:
    """Grants are read afresh each time. What a platform says of a person is kept for a minute."""

    def __init__(
        self,
        owners: Collection[str],
        platforms: Mapping[str, Platform],
        records: Records,
        programs: Mapping[str, Role] | None = None,
        *,
        several_workspaces: bool = False,
    ) -> None:
        self.owners = owners
        self._several_workspaces = several_workspaces
        self._programs: Mapping[str, Role] = programs or {API_PERSON: "member"}
        self._platforms = platforms
        self._records = records
        self._profiles: OrderedDict[tuple[str, str | None], tuple[float, Profile]] = OrderedDict()
        self._looking_up = KeyedLocks()

    async def role(self, origin: Origin, enough: Role = "owner") -> Role | None:
        """The person's present role there. The platform is asked only if that falls short."""
        if origin.operator or origin.person in self.owners:
            return "owner"
        if origin.person in self._programs:
            return self._programs[origin.person]
        platform, place = self._platforms.get(origin.adapter), origin.place
        if not platform or not place or _is_program(origin):
            return None
        user, grant = _user(origin), await self.grant(origin.person)
        role, _ = role_of(user, place, platform.allow, "none", grant)
        if reaches(role, enough):
            return role
        return (await self.role_under(grant, origin))[0]

    async def role_under(self, grant: str | None, origin: Origin) -> tuple[Role | None, str]:
        """The role that a platform's person has there with this grant, and the reason for it."""
        platform, place = self._platforms[origin.adapter], origin.place
        assert place
        standing = (await self._profile(origin)).standing if _may_rise(platform, place) else "none"
        return role_of(_user(origin), place, platform.allow, standing, grant)

    async def has(self, origin: Origin, role: Role) -> bool:
        return reaches(await self.role(origin, role), role)

    async def require(self, origin: Origin, role: Role, deed: str) -> None:
        if not await self.has(origin, role):
            raise Refused(f"Only {WITH_ARTICLE[role]} may {deed}.")

    def counts_for(self, origin: Origin, adapter: str | None) -> bool:
        """Whether the person's role counts for an adapter or, with None, for the whole bot.

        Where a bot serves several workspaces, none of them has a say in another's affairs.
        """
        by_config = origin.operator or origin.person in self.owners or _is_program(origin)
        return by_config or not self._several_workspaces or adapter == origin.adapter

    async def require_owner_of(self, origin: Origin, adapter: str | None, deed: str) -> None:
        """For a deed that reaches an adapter's people or places or, with None, the whole bot."""
        await self.require(origin, "owner", deed)
        if not self.counts_for(origin, adapter):
            raise Refused(
                f"Only an owner who is named in the config's access.owners may {deed}. This bot "
                "serves several workspaces, and your role counts in this one alone."
            )

    async def is_present(self, origin: Origin) -> bool:
        """Whether the person could still write there. Ask it of work that starts without them."""
        platform, place = self._platforms.get(origin.adapter), origin.place
        if not platform or not place or place.direct or origin.operator or _is_program(origin):
            return True
        await platform.until_connected()
        try:
            return await platform.adapter.is_present(place, _user(origin))
        except Rejected as error:
            logger.warning("%s counts as gone from %s: %s", origin.person, origin.channel_id, error)
            return False
        except PlatformError as error:
            raise Unavailable(f"{origin.person} could not be looked up: {error}") from error

    async def is_owner(self, person: str) -> bool:
        adapter = person.partition(":")[0]
        platform = self._platforms.get(adapter)
        if person in self.owners or not (platform and platform.adapter.traits.workspace):
            return person in self.owners
        return await self.has(stand_in(person), "owner")

    async def grant(self, person: str) -> str | None:
        found = await self._records.get([GRANTS + person])
        return found[GRANTS + person].decode() if found else None

    async def grants(self) -> dict[str, str]:
        return {who: grant.decode() async for who, grant in all_records(self._records, GRANTS)}

    async def name(self, origin: Origin) -> str:
        if origin.name or origin.operator or _is_program(origin):
            return origin.name or origin.person
        try:
            return (await self._profile(origin)).name or origin.person
        except Unavailable:
            return origin.person  # a name is a courtesy, and not worth holding a message for

    async def _profile(self, origin: Origin) -> Profile:
        platform, place = self._platforms[origin.adapter], origin.place
        assert place
        key = (origin.person, place.group)
        async with self._looking_up(key):
            until, profile = self._profiles.get(key, (0, None))
            if profile and time.monotonic() < until:
                return profile
            if not platform.connected.is_set():
                raise Unavailable(f"{platform.name} is not connected.")
            try:
                profile = await platform.adapter.profile(place, _user(origin))
            except Rejected as error:  # it would never answer, and waiting holds up the channel
                logger.warning("%s has no standing on %s: %s", origin.person, platform.name, error)
                profile = Profile("", "none")
            except PlatformError as error:
                raise Unavailable(f"{origin.person} could not be looked up: {error}") from error
            self._profiles[key] = (time.monotonic() + PROFILE_SECONDS, profile)
            self._profiles.move_to_end(key)
            if len(self._profiles) > _PROFILES:
                self._profiles.popitem(last=False)
            return profile


def stand_in(person: str, beside: Origin | None = None) -> Origin:
    """The person as if they had written: in the group of `beside` if they can, else anywhere."""
    adapter = person.partition(":")[0]
    if beside and beside.adapter == adapter and beside.place and not beside.place.direct:
        return replace(beside, person=person, name="", operator=False)
    return Origin(conversation="", person=person, key="", adapter=adapter, place=Place(channel=""))


def _may_rise(platform: Platform, place: Place) -> bool:
    """Whether what the platform says of a person can give them a role there."""
    return platform.adapter.traits.workspace or _is_listed(place, platform.allow)


def _names(place: Place) -> tuple[str | None, ...]:
    return place.channel, place.group, place.former


def _is_listed(place: Place, allow: Collection[str] | None) -> bool:
    """Whether the group itself is let in, under its ID or the one that it had before it moved."""
    return any(name in (allow or ()) for name in (place.group, place.former))


def _is_program(origin: Origin) -> bool:
    """No platform knows it, and no `allow` lets it in once the config has stopped naming it."""
    return origin.person == API_PERSON or origin.person.startswith((HOOK, SCHEDULE))


def _user(origin: Origin) -> str:
    return DeliveryId.parse(origin.person).channel  # a person is written as a channel is
