"""Reads the first page: what was spent, against the budgets."""

import asyncio
import calendar
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import sub

from trunkline.bindings.values import value_class
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.dashboard.chart import columns
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.usage import PayerGroups, count_ratings
from trunkline.bot.services.budgets.accounts import Account, Balance
from trunkline.bot.services.budgets.money import to_dollars
from trunkline.bot.services.budgets.notices import WARN_PERCENT
from trunkline.bot.services.budgets.rollup import NOTHING, Cell, Cells, Sums, added
from trunkline.bot.services.ratings import Rating, ratings_between
from trunkline.bot.services.services import Services

MAX_DAYS = 30
_MONTHS = 12
_MODELS = 5
"""As many as the style sheet has colours for."""
_SPENDERS = 8
_REMARKS = 20
_GROUP_SECONDS = 2
"""How long a page asks platforms who is in their groups. The next one goes on from there."""


@value_class
class Budget:
    """Says how a budget stands now."""

    spent: Decimal
    limit: Decimal | None

    @property
    def percent(self) -> float:
        return min(float(self.spent / self.limit) * 100, 100) if self.limit else 100

    @property
    def state(self) -> str:
        if self.limit is None or self.percent < WARN_PERCENT:
            return "fine"
        return "near" if self.percent < 100 else "spent"


@value_class
class Spender:
    """Holds the spend of a channel, a person, a model or the like, or of several together."""

    name: str
    cost: Decimal
    calls: int
    tokens: int
    unpriced: int
    by_day: Sequence[Decimal]
    budget: Budget | None = None
    good: int = 0
    bad: int = 0

    @classmethod
    def of(cls, name: str, days: Sequence[Cell]) -> "Spender":
        nanos, calls, tokens, unpriced = added(days)
        by_day = [to_dollars(day[0]) for day in days]
        return cls(name, to_dollars(nanos), calls, tokens, unpriced, by_day)


class Spend:
    def __init__(self, services: Services) -> None:
        self._accounts = services.budgets.accounts
        self._rollup = services.budgets.rollup
        self._tallies = services.budgets.tallies
        self._approvals = services.approvals
        self._groups = services.groups
        self._store = services.store
        self._zone = services.config.tables.bot.zone

    async def page(self, asked: Parameters) -> dict[str, object]:
        today = datetime.now(self._zone).date()
        month, days = _period(asked, today)
        read = self._everyones if asked.viewer.oversees else self._own
        values = await read(asked, days, today)
        return {**values, "days": days, "today": today, "month": month}

    async def _own(self, asked: Parameters, days: list[date], today: date) -> dict[str, object]:
        """Read what `/usage` and `/budget` would tell a member of themselves."""
        person = asked.viewer.person
        assert person
        start, wanted = f"{person} ", [(day, "user-model") for day in (*days, today)]
        sums = await self._rollup.read(wanted)
        *own, now = (
            Cells.of(
                (name.removeprefix(start), cell)
                for name, cell in sums.days[each].items()
                if name.startswith(start)
            )
            for each in wanted
        )
        (budget,) = await self._budgets([self._accounts.of_person(person)])
        monthly = await self._tallies.overview([person])
        return {
            **_overview(own, budget),
            "spent_today": Spender.of("", [now.total]),
            "others": [(b.account, _budget(b)) for b in monthly if b.account.whose == person],
        }

    async def _everyones(
        self, asked: Parameters, days: list[date], today: date
    ) -> dict[str, object]:
        viewer, accounts = asked.viewer, self._accounts
        kinds = ["model", "agent", "channel", "user", *["payer"] * bool(self._groups.listed)]
        sums = await self._rollup.read([(today, "user"), *((d, by) for d in days for by in kinds)])
        by = {kind: [sums.days[day, kind] for day in days] for kind in kinds}
        ratings = await ratings_between(self._store, *self._bounds(days))
        dearest = await asyncio.to_thread(_dearest, by["channel"], _SPENDERS)
        channels = [each for each in dearest if await viewer.sight(each) != "nothing"]
        people = await asyncio.to_thread(_dearest, by["user"], _SPENDERS)
        (budget,) = await self._budgets([accounts.of_bot()])
        limited = await self._tallies.overview(people, channels)
        return {
            **_overview(by["model"], budget),
            **await self._today(sums.days[today, "user"]),
            "others": [(each.account, _budget(each)) for each in limited],
            "channels": await self._budgeted(by["channel"], channels, accounts.of_channel),
            "people": await self._budgeted(by["user"], people, accounts.of_person),
            "groups": await self._by_group(by.get("payer", [])),
            "months": _by_month(sums, today),
            "rated": {kind: _rated(by[kind], ratings, kind) for kind in ("agent", "model")},
            **await _remarks(asked, ratings),
            "waiting": await self._approvals.count(),
        }

    async def _today(self, people: Cells) -> dict[str, object]:
        """Sum today, and set apart the programs that have a budget of their own."""
        apart = [account for _, account in self._accounts.of_programs()]
        programs = [
            replace(Spender.of(each.whose, [people.get(each.whose)]), budget=budget)
            for each, budget in zip(apart, await self._budgets(apart), strict=True)
        ]
        return {"spent_today": Spender.of("", [people.total]), "programs": programs}

    async def _by_group(self, days: Sequence[Cells]) -> list[Spender]:
        groups, cells = PayerGroups(self._groups, _GROUP_SECONDS), defaultdict(list)
        for payer, cell in (await asyncio.to_thread(_totals, days)).items():
            for group in await groups.of(payer):
                cells[group].append(cell)
        found = (Spender.of(group, [added(some)]) for group, some in cells.items())
        return sorted(found, key=lambda each: (-each.cost, each.name))

    async def _budgeted(
        self, days: Sequence[Cells], names: Sequence[str], account_of: Callable[[str], Account]
    ) -> list[Spender]:
        budgets = dict(zip(names, await self._budgets([*map(account_of, names)]), strict=True))
        spenders = await asyncio.to_thread(_spenders, days, names)
        return [replace(each, budget=budgets.get(each.name)) for each in spenders]

    async def _budgets(self, accounts: Sequence[Account]) -> list[Budget]:
        return list(map(_budget, await self._accounts.balances(accounts)))

    def _bounds(self, days: Sequence[date]) -> list[float]:
        ends = (days[0], days[-1] + timedelta(days=1))
        return [datetime.combine(day, time.min, self._zone).timestamp() for day in ends]


def _months(today: date) -> list[date]:
    """List the first days of the months that can be shown, newest first."""
    now = today.year * 12 + today.month - 1
    return [date(n // 12, n % 12 + 1, 1) for n in range(now, now - _MONTHS, -1)]


def _period(asked: Parameters, today: date) -> tuple[date | None, list[date]]:
    """Read which month is asked for, if one is, and list the days to show."""
    if not (typed := asked.text("month")):
        count = asked.number("days", 14, MAX_DAYS)
        return None, [today - timedelta(days=back) for back in reversed(range(count))]
    if not (month := next((it for it in _months(today) if f"{it:%Y-%m}" == typed), None)):
        raise BadCommand(
            f"`month` should be one of the last {_MONTHS}, such as {today:%Y-%m}. "
            "`trunkline usage --by month` goes further."
        )
    count = min(calendar.monthrange(month.year, month.month)[1], (today - month).days + 1)
    return month, [month + timedelta(days=n) for n in range(count)]


def _budget(balance: Balance) -> Budget:
    limit = balance.limit
    return Budget(to_dollars(balance.spent), None if limit is None else to_dollars(limit))


def _overview(by_model: Sequence[Cells], budget: Budget) -> dict[str, object]:
    models = _spenders(by_model, _dearest(by_model, _MODELS))
    return {
        "budget": budget,
        "total": Spender.of("", [day.total for day in by_model]),
        "models": models,
        "chart": columns([each.by_day for each in models], len(by_model), budget.limit),
    }


def _totals(days: Sequence[Cells]) -> Cells:
    return Cells.of(each for day in days for each in day.items())


def _dearest(days: Sequence[Cells], top: int) -> list[str]:
    costs = defaultdict[str, int](int)
    for day in days:
        for name, nanos in zip(day.names, day.nanos, strict=True):
            costs[name] += nanos
    return sorted(costs, key=lambda name: (-costs[name], name))[:top]


def _spenders(days: Sequence[Cells], names: Collection[str]) -> list[Spender]:
    """List these spenders, and then all the rest as one with no name."""
    named = [Spender.of(name, [day.get(name) for day in days]) for name in names]
    rest = Spender.of("", [_without(day, names) for day in days])
    return [*named, rest] if rest.calls else named


def _without(day: Cells, names: Collection[str]) -> Cell:
    nanos, calls, tokens, unpriced = map(sub, day.total, added(map(day.get, names)))
    return nanos, calls, tokens, unpriced


def _by_month(sums: Sums, today: date) -> Mapping[date, Spender]:
    cells = {month: sums.months.get(f"{month:%Y-%m}") for month in _months(today)}
    return {month: Spender.of("", [cell]) for month, cell in cells.items() if cell != NOTHING}


def _rated(days: Sequence[Cells], ratings: Sequence[Rating], by: str) -> list[Spender]:
    """List every agent or every model, dearest first, with its ratings."""
    counts = count_ratings(ratings, by)
    totals = {name: NOTHING for name, _ in counts} | dict(_totals(days).items())
    found = (
        replace(Spender.of(name, [cell]), good=counts[name, "good"], bad=counts[name, "bad"])
        for name, cell in totals.items()
    )
    return sorted(found, key=lambda each: (-each.cost, each.name))


async def _remarks(asked: Parameters, ratings: Sequence[Rating]) -> dict[str, object]:
    """List a page of the ratings that came with words, and whether the viewer may read each."""
    worded = sorted((each for each in ratings if each.text), key=lambda each: -each.at)
    number = asked.number("page", 1)
    shown = worded[(number - 1) * _REMARKS : number * _REMARKS]
    sights = [(each, await asked.viewer.sight(each.session)) for each in shown]
    return {
        "remarks": [(each, sight == "words") for each, sight in sights if sight != "nothing"],
        "older": number + 1 if len(worded) > number * _REMARKS else None,
    }
