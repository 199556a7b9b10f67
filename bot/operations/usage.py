"""The ledger, summed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.budgets.ledger import Call, calls_since, settle_abandoned
from trunkline.bot.services.budgets.money import show, to_dollars
from trunkline.bot.services.services import Services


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


async def sum_usage(parts: Services, by: str, since: float) -> tuple[list[tuple[str, Sum]], Sum]:
    """The rows, dearest first or else in the order of their days, and their total."""
    zone = parts.config.tables.bot.zone
    keys: dict[str, Callable[[Call], str]] = {
        "user": lambda call: call.person,
        "channel": lambda call: call.channel,
        "model": lambda call: call.model,
        "agent": lambda call: call.agent,
        "day": lambda call: str(datetime.fromtimestamp(call.at, zone).date()),
    }
    if by not in keys:
        raise BadCommand(f"Usage cannot be summed by {by!r}. {nearest(by, keys)}")
    sums: defaultdict[str, Sum] = defaultdict(Sum)
    total = Sum()
    await settle_abandoned(parts.store)  # a killed `run` may have no `serve` to clear up after it
    async for call in calls_since(parts.store, since):
        sums[keys[by](call)].add(call)
        total.add(call)
    rows = sorted(sums.items(), key=lambda row: (by != "day" and -row[1].known_cost_usd, row[0]))
    return rows, total
