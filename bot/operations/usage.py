"""Sums the ledger of model calls by person, channel, model, agent, group, day and month."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal

from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.budgets import ledger
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.budgets.money import show, to_dollars
from trunkline.bot.services.groups import Groups, Membership
from trunkline.bot.services.ratings import Rating, ratings_between
from trunkline.bot.services.services import Services

RATED = ("agent", "model")
NO_GROUP = "(no group)"
UNKNOWN_GROUP = "(unknown)"
"""For the calls of people whose platform could not say which groups they are in."""

_GROUPS: dict[str, Callable[[Call, date], str]] = {
    "user": lambda call, day: call.person,
    "channel": lambda call, day: call.channel,
    "model": lambda call, day: call.model,
    "agent": lambda call, day: call.agent,
    "day": lambda call, day: str(day),
    "month": lambda call, day: f"{day:%Y-%m}",
    "group": lambda call, day: call.payer,
}


@dataclass(slots=True)
class Sum:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: Decimal | None = Decimal(0)
    """None if any call's price is unknown."""
    known_cost_usd: Decimal = Decimal(0)
    unpriced_calls: int = 0
    estimated_calls: int = 0
    overshoot_usd: Decimal = Decimal(0)

    def add(self, call: Call) -> None:
        usage = call.usage
        self.calls += 1
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cache_read_tokens += usage.cache_read_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        self.reasoning_tokens += usage.reasoning_tokens
        self.known_cost_usd += usage.cost or 0
        self.unpriced_calls += usage.cost is None
        self.estimated_calls += call.estimated
        self.overshoot_usd += to_dollars(call.overshoot)
        self.cost_usd = None if self.unpriced_calls else self.known_cost_usd

    @property
    def cost(self) -> str:
        partly = self.unpriced_calls and self.known_cost_usd
        return f"{show(self.known_cost_usd)} + unknown" if partly else show(self.cost_usd)


@dataclass(slots=True)
class Row:
    id: str
    name: str | None
    """What the person or the channel is called, if that is known."""
    sum: Sum
    rated: dict[str, int] = field(default_factory=dict)
    """For an agent or a model, `rated_good` and `rated_bad`."""

    def as_json(self, by: str) -> dict[str, object]:
        return {by: self.id, **asdict(self.sum), "name": self.name, **self.rated}


class UsageReport:
    def __init__(self, services: Services) -> None:
        self._groups = services.groups
        self._names = services.names
        self._store = services.store
        self._zone = services.config.tables.bot.zone

    async def sums(
        self,
        by: str,
        since: float,
        until: float = math.inf,
        *,
        only: Callable[[Call], bool] = lambda call: True,
    ) -> tuple[list[tuple[str, Sum]], Sum]:
        """Sum the calls of a period. Returns the rows, dearest or earliest first, and a total.

        A call can be in several groups, so their rows may add up to more than the total.
        """
        if by not in _GROUPS:
            raise BadCommand(f"Usage cannot be summed by {by!r}. {nearest(by, _GROUPS)}")
        sums, total = defaultdict[str, Sum](Sum), Sum()
        groups = PayerGroups(self._groups, seconds=60)
        await ledger.settle_abandoned(self._store)  # a killed `run` may have no `serve` to do it
        async for call in ledger.calls_since(self._store, since):
            if call.at < until and only(call):
                key = _GROUPS[by](call, datetime.fromtimestamp(call.at, self._zone).date())
                for each in await groups.of(key) if by == "group" else [key]:
                    sums[each].add(call)
                total.add(call)
        in_time, rows = by in ("day", "month"), sums.items()
        return sorted(rows, key=lambda row: (in_time or -row[1].known_cost_usd, row[0])), total

    async def rows(self, by: str, since: float, until: float) -> tuple[list[Row], Sum]:
        """Give the `sums` with their names and, for agents and models, their ratings."""
        if until <= since:
            raise BadCommand("The period ends before it begins. Give an earlier `since`.")
        sums, total = await self.sums(by, since, until)
        names = await self._names.of(id for id, _ in sums if by in ("user", "channel"))
        rows = {id: Row(id, names.get(id), each) for id, each in sums}
        if by in RATED:
            counts = count_ratings(await ratings_between(self._store, since, until), by)
            rows |= {id: Row(id, None, Sum()) for id, _ in counts if id not in rows}
            for id, row in rows.items():
                row.rated = {f"rated_{each}": counts[id, each] for each in ("good", "bad")}
        return list(rows.values()), total


def count_ratings(ratings: Iterable[Rating], by: str) -> Counter[tuple[str, str]]:
    """Count ratings by agent or model, and verdict."""
    return Counter((it.agent if by == "agent" else it.model, it.verdict) for it in ratings)


class PayerGroups:
    """Says which groups a call counts for. It spends about `seconds` in all asking platforms."""

    def __init__(self, groups: Groups, seconds: float) -> None:
        self._groups = groups
        self._seconds_left = seconds
        self._members: dict[str, Membership] = {}

    async def of(self, payer: str) -> list[str]:
        """Go by the `Call.payer` where that says, as budgets did, and else by today's members."""
        person, *known = payer.split("\t")
        if person not in self._members:
            self._members[person] = await self._look_up(person)
        member, settled = self._members[person], {each[1:] for each in known}
        groups = [*(each[1:] for each in known if each[0] == "+"), *(member.groups - settled)]
        return [*groups, UNKNOWN_GROUP] if member.unknown - settled else groups or [NO_GROUP]

    async def _look_up(self, person: str) -> Membership:
        began, listed = time.monotonic(), self._groups.listed.keys()
        to_ask = self._groups.to_look_up(person) & listed
        if to_ask and self._seconds_left > 0:
            try:
                return await self._groups.of(person)
            finally:
                self._seconds_left -= time.monotonic() - began
        return replace(await self._groups.of(person, listed - to_ask), unknown=frozenset(to_ask))
