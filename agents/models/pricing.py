"""Works out what a call costs, and the most that it can, from the config or genai-prices."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from trunkline.agents.messages import Usage
from trunkline.agents.models.protocol import ModelInfo, Price
from trunkline.bindings.values import value_class

if TYPE_CHECKING:
    from genai_prices import types as table

MILLION = 1_000_000

_SELLERS = {"bedrock": "aws"}
"""What people call a provider, and what the table does."""


@value_class(kw_only=True)
class _Tier:
    """Dollars for a million tokens, and for the request, once the input exceeds `above`."""

    above: int = -1
    input: Decimal
    cache_read: Decimal
    cache_write: Decimal
    output: Decimal
    reasoning: Decimal
    fee: Decimal = Decimal(0)


@value_class
class _Period:
    """Prices from a date on, or for some hours of each day."""

    tiers: Sequence[_Tier]
    since: date = date.min
    hours: Callable[[datetime], bool] | None = None

    def holds(self, at: datetime) -> bool:
        return self.since <= at.date() and (self.hours is None or self.hours(at))


@value_class
class Rates:
    """One model's prices."""

    _periods: Sequence[_Period]
    """The last one that holds is in force. The first always holds."""

    def cost(self, usage: Usage, *, at: datetime | None = None) -> Decimal:
        """Return the dollars for one call, made now unless `at` says when."""
        now = _utc(at)
        period = next(period for period in reversed(self._periods) if period.holds(now))
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        # Cache counts larger than the input show that the server left them out of it.
        fresh = usage.input_tokens - read - written
        if fresh < 0:
            fresh = usage.input_tokens
        tier = next(tier for tier in reversed(period.tiers) if fresh + read + written > tier.above)
        reasoning = min(usage.reasoning_tokens, usage.output_tokens)
        tokens = (
            fresh * tier.input
            + read * tier.cache_read
            + written * tier.cache_write
            + (usage.output_tokens - reasoning) * tier.output
            + reasoning * tier.reasoning
        )
        return tokens / MILLION + tier.fee

    def dearest(
        self, input_tokens: int, *, at: datetime | None = None
    ) -> tuple[Decimal, Decimal, Decimal]:
        """Return the highest dollars for an input token, an output token and the request itself.

        It holds for any call with at most that much input that ends within a day.
        """
        today = _utc(at).date()
        tiers: list[_Tier] = []
        for period in reversed(self._periods):
            if period.since <= today + timedelta(days=1):
                tiers += [tier for tier in period.tiers if input_tokens > tier.above]
            if period.since <= today and period.hours is None:
                break  # it has replaced all before it
        return (
            max(max(tier.input, tier.cache_read, tier.cache_write) for tier in tiers) / MILLION,
            max(max(tier.output, tier.reasoning) for tier in tiers) / MILLION,
            max(tier.fee for tier in tiers),
        )


def _utc(at: datetime | None) -> datetime:
    return at.astimezone(UTC) if at else datetime.now(UTC)


async def rates_for(info: ModelInfo) -> Rates | None:
    """Return a model's configured prices, else its listed ones, else None."""
    if info.price:
        return _configured(info.price)
    listing = _listing(info.name.lower())
    if not listing.searched:
        await asyncio.to_thread(listing.search)
    return listing.rates


@lru_cache(maxsize=1024)
def _configured(price: Price) -> Rates:
    tier = _Tier(
        input=price.input,
        cache_read=price.input if price.cache_read is None else price.cache_read,
        cache_write=price.input if price.cache_write is None else price.cache_write,
        output=price.output,
        reasoning=price.output,
    )
    return Rates([_Period([tier])])


@dataclass(slots=True)
class _Listing:
    """Caches the table's answer for one name, so that only the first call needs a thread."""

    name: str
    searched: bool = False
    rates: Rates | None = None

    def search(self) -> None:
        from genai_prices.data import providers

        entry = next(_entries(self.name, providers), None)
        self.rates = _listed(entry) if entry else None
        self.searched = True


_listing = lru_cache(maxsize=1024)(_Listing)


def _entries(name: str, providers: "list[table.Provider]") -> "Iterator[table.ModelInfo]":
    """Find this very model's entries: its provider's if that is listed, or else its maker's."""
    prefix, _, model = name.partition("/")
    sellers = [provider for provider in providers if provider.id == _SELLERS.get(prefix, prefix)]
    if not sellers:
        if "/" in model:  # a gateway's name for it, such as gateway/anthropic/claude-haiku-5-5
            yield from _entries(model, providers)
        sellers = [p for p in providers if p.model_match and p.model_match.is_match(model)]
    undated = re.sub(r"-(20\d\d-?\d\d-?\d\d|latest)$", "", model)
    spellings = {model, undated, f"{undated}-latest"}
    for seller in sellers:
        entry = seller.find_model(model, all_providers=providers)
        if entry and spellings & {entry.id.lower(), *_names(entry.match)}:
            yield entry


def _names(clause: "table.MatchLogic") -> Iterator[str]:
    """Return the names that a rule spells out. The rule lets a prefix match any later model."""
    from genai_prices import types as table

    match clause:
        case table.ClauseEquals(name) | table.ClauseStartsWith(name) | table.ClauseContains(name):
            yield name.lower()
        case table.ClauseOr(clauses):
            for each in clauses:
                yield from _names(each)


def _listed(entry: "table.ModelInfo") -> Rates | None:
    from genai_prices import types as table

    if entry.id.endswith(":free"):
        return _configured(Price(input=Decimal(0), output=Decimal(0)))
    listed = entry.prices
    if isinstance(listed, table.ModelPrice):
        listed = [table.ConditionalPrice(prices=listed)]
    periods: list[_Period] = []
    for each in listed:
        if each.prices.input_mtok is None or each.prices.output_mtok is None:
            return None  # the table would count what it does not know as zero
        tiers = list(_tiers(each.prices))
        match each.constraint:
            case table.StartDateConstraint(since) if periods:
                periods.append(_Period(tiers, since=since))
            case table.TimeOfDateConstraint() as hours if periods:
                periods.append(_Period(tiers, hours=hours.active))
            case _:
                periods.append(_Period(tiers))
    return Rates(periods) if periods else None


def _tiers(prices: "table.ModelPrice") -> Iterator[_Tier]:
    from genai_prices import types as table

    def rate(above: int, *choices: "Decimal | table.TieredPrices | None") -> Decimal:
        price = next(choice for choice in choices if choice is not None)
        if isinstance(price, Decimal):
            return price
        return next((t.price for t in reversed(price.tiers) if t.start <= above), price.base)

    tiered = [price for price in vars(prices).values() if isinstance(price, table.TieredPrices)]
    for above in sorted({-1, *(tier.start for price in tiered for tier in price.tiers)}):
        yield _Tier(
            above=above,
            input=rate(above, prices.input_mtok),
            cache_read=rate(above, prices.cache_read_mtok, prices.input_mtok),
            cache_write=rate(above, prices.cache_write_mtok, prices.input_mtok),
            output=rate(above, prices.output_mtok),
            reasoning=rate(above, prices.output_reasoning_mtok, prices.output_mtok),
            fee=rate(above, prices.requests_kcount, Decimal(0)) / 1000,
        )
