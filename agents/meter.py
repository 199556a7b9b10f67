"""Defines what the loop asks before each model call, and reports after. Budgets plug in here."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from trunkline.agents.log.entries import Ask
from trunkline.agents.messages import Usage
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.pricing import Rates, rates_for
from trunkline.agents.models.protocol import ModelInfo
from trunkline.bindings.errors import TrunklineError
from trunkline.bindings.values import value_class

Purpose = Literal["step", "compaction", "title"]


class LimitReached(TrunklineError):
    """A call may not start. The turn ends with this text, and keeps its work."""

    def __init__(self, text: str, ask: Ask | None = None) -> None:
        super().__init__(text)
        self.ask = ask
        """If there is one, the turn first waits for it, and ends only if it is denied."""


@dataclass(slots=True, kw_only=True)
class Estimate:
    """The most that a call can use."""

    model: ModelInfo
    agent: str
    purpose: Purpose
    input_tokens: int
    output_tokens: int
    uncounted: int = 0
    """How many of the input tokens are bytes that were each taken for a token."""
    continuable: bool = False
    """Whether another call could finish its answer, if that is cut off."""


@value_class
class Allowance:
    """The input tokens that the tightest budget pays for: all of it, and what is left of it."""

    whole: int
    left: int


class Reservation(Protocol):
    """Permits one call, and records what it used."""

    @property
    def max_output(self) -> int:
        """The output cap to send, which may be lower than the estimate's."""

    @property
    def to_be_continued(self) -> bool:
        """Whether to go on with an answer that this cap cuts off, as more may be allowed."""

    def under_way(self) -> AbstractAsyncContextManager[None]:
        """Make the call in this block, so that its time is known if its usage never is."""

    def received(self, size: int) -> None:
        """Note that so many more bytes of the answer have come."""

    def settle(self, usage: Usage | None, failure: ModelError | None = None) -> Usage:
        """Record what the call used, or None if that is unknown. Returns it with its cost."""


class Meter(Protocol):
    async def reserve(self, estimate: Estimate) -> Reservation:
        """Wait until the call may start, or raise `LimitReached`."""

    async def allowance(self, model: ModelInfo, input_tokens: int) -> Allowance | None:
        """Price the budgets for a request of this size. None unless a shorter one could matter."""


def priced(usage: Usage, rates: Rates | None) -> Usage:
    """Fill in a cost: the reported one, else what the rates give. It may stay unknown."""
    return replace(usage, cost=rates.cost(usage)) if usage.cost is None and rates else usage


@value_class
class _Unlimited:
    max_output: int
    rates: Rates | None
    to_be_continued: bool = False

    def under_way(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def received(self, size: int) -> None:
        """Nothing is estimated where nothing is limited."""

    def settle(self, usage: Usage | None, failure: ModelError | None = None) -> Usage:
        return priced(usage, self.rates) if usage else Usage(cost=None)


class NoLimits:
    """A meter that only works out costs."""

    async def reserve(self, estimate: Estimate) -> Reservation:
        return _Unlimited(estimate.output_tokens, await rates_for(estimate.model))

    async def allowance(self, model: ModelInfo, input_tokens: int) -> None:
        return None
