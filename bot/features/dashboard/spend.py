"""The first page: what was spent, by day, model, channel and person, against the budgets."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal

from trunkline.bot.engine.work import Origin
from trunkline.bot.features.dashboard.charts import columns
from trunkline.bot.features.dashboard.query import Query
from trunkline.bot.features.dashboard.tally import MAX_DAYS, By, Tally
from trunkline.bot.operations.usage import Sum
from trunkline.bot.services.budgets.accounts import (
    Account,
    Balance,
    accounts_for,
    balance_keys,
    balance_of,
    hook_accounts,
)
from trunkline.bot.services.budgets.meter import WARN_PERCENT
from trunkline.bot.services.budgets.money import to_dollars
from trunkline.bot.services.services import Services

_MODELS = 5
"""As many as the style sheet has colours for."""
_SPENDERS = 8


@dataclass(frozen=True, slots=True)
class Budget:
    """How a daily budget stands now."""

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


@dataclass(frozen=True, slots=True)
class Spender:
    """A channel, a person, a model, or several together."""

    name: str
    by_day: Sequence[Decimal]
    calls: int
    tokens: int
    unpriced: int
    budget: Budget | None = None

    @property
    def cost(self) -> Decimal:
        return sum(self.by_day, Decimal(0))


async def spend_page(tally: Tally, parts: Services, query: Query) -> dict[str, object]:
    zone, count = parts.config.tables.bot.zone, query.number("days", 14, MAX_DAYS)
    today = datetime.now(zone).date()
    days = [today - timedelta(days=back) for back in reversed(range(count))]
    await tally.catch_up(parts.store, today, zone)

    async def ranked(by: By, top: int) -> list[Spender]:
        return await asyncio.to_thread(_ranked, [tally.on(day, by) for day in days], top)

    models = await ranked("model", _MODELS)
    (budget,) = await _budgets(parts, [_account(parts, "bot_day", "")])
    return {
        "days": days,
        "budget": budget,
        "total": _together("", models, count),
        "models": models,
        "chart": columns([each.by_day for each in models], count, budget.limit),
        "channels": await _budgeted(parts, "channel_day", await ranked("channel", _SPENDERS)),
        "people": await _budgeted(parts, "user_day", await ranked("person", _SPENDERS)),
        "hooks_apart": bool(hook_accounts(parts.config.tables)),
        "waiting": len(await parts.approvals.waiting()),
    }


def _ranked(days: Sequence[Mapping[str, Sum]], top: int) -> list[Spender]:
    """Dearest first. Those past the `top` are one last spender, which has no name."""
    nothing, spenders = Sum(), []
    for name in {name for day in days for name in day}:
        sums = [day.get(name, nothing) for day in days]
        spenders.append(
            Spender(
                name,
                by_day=[each.known_cost_usd for each in sums],
                calls=sum(each.calls for each in sums),
                tokens=sum(each.input_tokens + each.output_tokens for each in sums),
                unpriced=sum(each.unpriced_calls for each in sums),
            )
        )
    spenders.sort(key=lambda each: (-each.cost, each.name))
    rest = spenders[top:]
    return [*spenders[:top], _together("", rest, len(days))] if rest else spenders


def _together(name: str, spenders: Sequence[Spender], days: int) -> Spender:
    return Spender(
        name,
        by_day=[sum((each.by_day[day] for each in spenders), Decimal(0)) for day in range(days)],
        calls=sum(each.calls for each in spenders),
        tokens=sum(each.tokens for each in spenders),
        unpriced=sum(each.unpriced for each in spenders),
    )


async def _budgeted(parts: Services, limit: str, spenders: list[Spender]) -> list[Spender]:
    named = [each for each in spenders if each.name]
    budgets = await _budgets(parts, [_account(parts, limit, each.name) for each in named])
    budgeted = [replace(each, budget=budget) for each, budget in zip(named, budgets, strict=True)]
    return [*budgeted, *spenders[len(named) :]]


def _account(parts: Services, limit: str, whose: str) -> Account:
    """A hook's own budget takes the place of a person's."""
    origin = Origin(conversation=whose, person=whose if limit == "user_day" else "", key="")
    accounts = accounts_for(origin, None, parts.config.tables)
    return next(each for each in accounts if each.name in (limit, "hook_day"))


async def _budgets(parts: Services, accounts: Sequence[Account]) -> list[Budget]:
    found = await parts.store.get(balance_keys(accounts))
    return [_budget(balance_of(account, found)) for account in accounts]


def _budget(balance: Balance) -> Budget:
    limit = None if balance.limit is None else to_dollars(balance.limit)
    return Budget(to_dollars(balance.spent), limit)
