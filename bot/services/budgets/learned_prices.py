"""Knows what a model may cost before a call, and learns that from a gateway's bills."""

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
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Write

PROBE = Decimal("0.25")
"""Dollars reserved for a probe: the call that finds out a gateway's rate."""

_ROUNDING = 1000
"""Nanodollars by which a bill may pass our rates without proving them wrong."""
_SILENT = b"none"
"""Stored as a model's rate when its gateway reported no cost."""
_SILENT_SECONDS = 3600
_CEILING = Codec[Ceiling](Ceiling)

_LEARNED = Record("rate-of/", bytes, erase=KEEP, ttl=WEEK)
"""Each model's `Ceiling`, or `_SILENT`."""
PROBES = Record("probe/", bytes, erase=KEEP)
"""Marks each model whose probe is under way."""


def price_keys(model: str) -> tuple[str, str]:
    """List the records that `Price.of` needs."""
    return _LEARNED.key(model), PROBES.key(model)


@dataclass(slots=True)
class Price:
    """Holds what is known of one model's price."""

    model: str
    rates: Rates | None
    """From the config or the price table."""
    ceiling: Ceiling | None
    """Those rates or the learned ones, whichever are dearer."""
    silent: bool
    """Whether a recent probe came back with no cost."""
    being_probed: bool

    @classmethod
    def of(
        cls, model: str, input_tokens: int, rates: Rates | None, found: Mapping[str, bytes]
    ) -> Self:
        learned = _LEARNED.find(found, model).value
        ceiling = Ceiling(*rates.dearest(input_tokens)) if rates else None
        if learned is not None and learned != _SILENT:
            ceiling = _CEILING.decode(learned) | (ceiling or Ceiling())
        being_probed = PROBES.key(model) in found
        return cls(model, rates, ceiling, silent=learned == _SILENT, being_probed=being_probed)

    def begin_probe(self) -> list[Write]:
        return [_LEARNED.absent(self.model), PROBES.absent(self.model), PROBES.put(self.model, b"")]

    def learn_from(self, usage: Usage, *, probe: bool) -> list[Write]:
        """Make the writes that remember what a call cost. A rate only rises, until it expires."""
        if usage.cost is None:
            return [_LEARNED.put(self.model, _SILENT, _SILENT_SECONDS)] if probe else []
        learned = learn(usage)
        if self.ceiling:
            expected = self.ceiling.cost(usage.input_tokens, usage.output_tokens)
            if to_nanos(usage.cost) <= expected + _ROUNDING:
                return []
            learned = self.ceiling | (learned or Ceiling(fee=usage.cost))
        return [_LEARNED.put(self.model, _CEILING.encode(learned))] if learned else []


def probe_ceiling(room: int) -> Ceiling:
    """Say what to reserve for a probe, which may take the last of a budget."""
    return Ceiling(fee=min(PROBE, to_dollars(room)) if room > 0 else PROBE)


def learn(usage: Usage) -> Ceiling | None:
    """Work out rates that are no lower than those behind one reported cost.

    That holds if output costs no less than input and at most ten times as much, and a write to
    the cache a quarter more than input. A cost of zero teaches nothing: it may be a cache hit.
    """
    fresh, output = usage.input_tokens - usage.cache_read_tokens, usage.output_tokens
    if not usage.cost or not fresh + output:
        return None
    rates = usage.cost * Decimal("1.25") / (fresh + output), usage.cost * 10 / (fresh + output * 10)
    return Ceiling(*(rate.quantize(Decimal("1e-15"), ROUND_UP) for rate in rates))
