"""What is known of a model's price before a call, and what a gateway's bill teaches. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_UP, Decimal
from typing import Self

from trunkline.agents.log.codec import Codec
from trunkline.agents.messages import Usage
from trunkline.agents.models.pricing import Rates
from trunkline.bot.engine.work import WEEK
from trunkline.bot.services.budgets.fit import Ceiling
from trunkline.bot.services.budgets.money import to_dollars, to_nanos
from trunkline.bot.store.writes import Expect, Put, Write

PROBE = Decimal("0.25")
"""Dollars reserved for a probe: the call that finds out a gateway's rate."""

_ROUNDING = 1000
"""Nanodollars by which a bill may pass our rates without proving them wrong."""
_SILENT = b"none"
"""Stored as a model's rate when its gateway reported no cost."""
_SILENT_SECONDS = 3600
_CEILING = Codec[Ceiling](Ceiling)


def tariff_keys(model: str) -> tuple[str, str]:
    """The records of the rate that was learnt, and of a probe under way."""
    return f"rate-of/{model}", f"probe/{model}"


@dataclass(slots=True, kw_only=True)
class Tariff:
    rate_key: str
    probe_key: str
    rates: Rates | None
    """From the config or the price table."""
    ceiling: Ceiling | None
    """Those rates or the learnt ones, whichever are dearer."""
    silent: bool
    """Whether a recent probe came back with no cost."""
    being_probed: bool

    @classmethod
    def of(
        cls, model: str, input_tokens: int, rates: Rates | None, found: Mapping[str, bytes]
    ) -> Self:
        rate_key, probe_key = tariff_keys(model)
        ceiling = Ceiling(*rates.dearest(input_tokens)) if rates else None
        if found.get(rate_key, _SILENT) != _SILENT:
            ceiling = _CEILING.decode(found[rate_key]) | (ceiling or Ceiling())
        return cls(
            rate_key=rate_key,
            probe_key=probe_key,
            rates=rates,
            ceiling=ceiling,
            silent=found.get(rate_key) == _SILENT,
            being_probed=probe_key in found,
        )

    def begin_probe(self) -> list[Write]:
        return [Expect(self.rate_key, None), Expect(self.probe_key, None), Put(self.probe_key, b"")]

    def lesson(self, usage: Usage, *, probe: bool) -> list[Write]:
        """What to remember of a call. A rate only rises, until it is forgotten."""
        if usage.cost is None:
            return [Put(self.rate_key, _SILENT, _SILENT_SECONDS)] if probe else []
        learnt = learn(usage)
        if self.ceiling:
            expected = self.ceiling.cost(usage.input_tokens, usage.output_tokens)
            if to_nanos(usage.cost) <= expected + _ROUNDING:
                return []
            learnt = self.ceiling | (learnt or Ceiling(fee=usage.cost))
        return [Put(self.rate_key, _CEILING.encode(learnt), WEEK)] if learnt else []


def probe_ceiling(room: int) -> Ceiling:
    """A probe may take the last of a budget."""
    return Ceiling(fee=min(PROBE, to_dollars(room)) if room > 0 else PROBE)


def learn(usage: Usage) -> Ceiling | None:
    """Rates that are no lower than those behind one reported cost.

    That holds if output costs no less than input and at most ten times as much, and a write to
    the cache a quarter more than input. A cost of zero teaches nothing: it may be a cache hit.
    """
    fresh, output = usage.input_tokens - usage.cache_read_tokens, usage.output_tokens
    if not usage.cost or not fresh + output:
        return None
    rates = usage.cost * Decimal("1.25") / (fresh + output), usage.cost * 10 / (fresh + output * 10)
    return Ceiling(*(rate.quantize(Decimal("1e-15"), ROUND_UP) for rate in rates))
