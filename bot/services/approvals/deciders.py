"""Finds out who may decide a request: by their role and groups, or from the config alone."""

from collections.abc import Iterable, Mapping, Sequence

from trunkline.agents.log.entries import Need
from trunkline.bindings.delivery import adapter_of
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Refused
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals.needs import (
    an_owner_meets,
    is_group,
    may_count,
)
from trunkline.bot.services.groups import Groups


@value_class
class Standing:
    """Says which needs one person can help to meet, by the `by` of each."""

    counts_as: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """The groups that their platform could not be asked about."""

    def require_known(self, whose: str) -> None:
        if self.unknown:
            raise Refused(
                f"I could not look up whether {whose} in the group {' or '.join(self.unknown)}, so "
                "nothing was decided. Try again in a minute, or tell an owner."
            )


@value_class
class Deciders:
    access: Access
    groups: Groups
    platforms: Mapping[str, Platform]

    async def standing(self, who: Origin, needs: Sequence[Need], requester: str) -> Standing:
        """Find which of the needs a person's approval counts towards, at this moment."""
        if who.operator:
            return Standing(tuple(need.by for need in needs if an_owner_meets([need])))
        open_to = [n for n in needs if may_count(n, who.person, requester, self.platforms)]
        if not open_to or not await self.access.has(who, "member"):
            return Standing()
        asked = [need.by for need in open_to if is_group(need)]
        counts_as = [n.by for n in open_to if not is_group(n) and await self._has_role(who, n)]
        if not asked:
            return Standing(tuple(counts_as))
        membership = await self.groups.of(who.person, asked)
        return Standing((*counts_as, *sorted(membership.groups)), tuple(sorted(membership.unknown)))

    async def could_meet(self, need: Need, there: Origin) -> bool:
        """Say whether a need might be met in the place of `there`, whose person is the requester.

        The bot cannot tell who is present, so it says no only where it is sure.
        """
        if there.operator and an_owner_meets([need]):
            return True
        place, platform = there.place, self.platforms.get(there.adapter)
        if not place or not platform:
            return False
        if need.by == "requester":
            return True
        if (await self.standing(there, [need], there.person)).counts_as:
            return True
        return not place.direct and await self._has_others(need, there, platform)

    def could_meet_away(self, need: Need, there: Origin) -> bool:
        """Say the same of a place that the config names, which is trusted to have an admin."""
        if an_owner_meets([need]):
            return True
        if need.count > 1 and there.place and there.place.direct:
            return False
        if not may_count(need, f"{there.adapter}:", there.person, self.platforms):
            return False
        return not is_group(need) or self._group_is_enough(need, there)

    def named_in_config(self, needs: Sequence[Need], there: Origin) -> list[str]:
        """List the IDs on that adapter that the config gives for these needs."""
        ids: list[str] = []
        for need in needs:
            listed = self.groups.listed.get(need.by, ()) if is_group(need) else self.access.owners
            ids += self._eligible(need, [there.person] if need.by == "requester" else listed, there)
        return list(dict.fromkeys(ids))

    async def _has_role(self, who: Origin, need: Need) -> bool:
        role: Role = "owner" if need.by == "owner" else "admin"
        return need.by == "requester" or await self.access.has(who, role)

    async def _has_others(self, need: Need, there: Origin, platform: Platform) -> bool:
        if is_group(need):
            return self._group_is_enough(need, there)
        if platform.adapter.traits.workspace and self.access.platform_admins:
            return True
        people = set(self.access.owners)
        if need.by != "owner":
            is_listed = there.place and there.place.group in (platform.allow or ())
            if is_listed and self.access.platform_admins:
                return True
            people |= {who for who, g in (await self.access.grants()).items() if g == "admin"}
        return len(self._eligible(need, people - {there.person}, there)) >= need.count

    def _group_is_enough(self, need: Need, there: Origin) -> bool:
        entries = self._eligible(need, self.groups.listed.get(need.by, ()), there)
        return len(entries) >= need.count or any(map(self.groups.may_be_group, entries))

    def _eligible(self, need: Need, ids: Iterable[str], there: Origin) -> list[str]:
        here = sorted({id for id in ids if adapter_of(id) == there.adapter})
        return [id for id in here if may_count(need, id, there.person, self.platforms)]
