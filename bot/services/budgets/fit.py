"""Decides whether a call fits its limits, and with what cap on its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from trunkline.agents.meter import Allowance, Estimate
from trunkline.bindings.values import value_class
from trunkline.bot.services.budgets.accounts import Balance
from trunkline.bot.services.budgets.money import to_dollars, to_nanos

USEFUL_TOKENS = {"step": 200, "title": 200, "compaction": 2000}
"""An output cap is not lowered below this. A summary that is cut short is of no use."""
_LEAST_ALLOWANCE = 3000
"""A budget that buys fewer input tokens blocks spending, however short the history is."""


@dataclass(slots=True)
class Ceiling:
    """Gives the most dollars that an input token, an output token and a request can cost."""

    input: Decimal = Decimal(0)
    output: Decimal = Decimal(0)
    fee: Decimal = Decimal(0)

    def cost(self, input_tokens: int, output_tokens: int) -> int:
        return to_nanos(self.input * input_tokens + self.output * output_tokens + self.fee)

    def __or__(self, other: "Ceiling") -> "Ceiling":
        return Ceiling(
            max(self.input, other.input), max(self.output, other.output), max(self.fee, other.fee)
        )


@dataclass(slots=True)
class Fits:
    """The call may start, with this cap and a reservation of `amount` nanodollars."""

    max_output: int
    amount: int
    lowered_by: Balance | None = None


@value_class
class Waits:
    """The call would fit, but for other calls' reservations."""

    balance: Balance


@value_class
class Over:
    """Even the shortest useful answer could cost more than is left."""

    balance: Balance
    needed: int


def fit(balances: Sequence[Balance], ceiling: Ceiling, call: Estimate) -> Fits | Waits | Over:
    """Judge a call. Only what is spent lowers its cap, never what others have reserved."""
    fits = Fits(call.output_tokens, ceiling.cost(call.input_tokens, call.output_tokens))
    left = [(each.limit - each.spent, each) for each in balances if each.limit is not None]
    if not left or not fits.amount:
        return fits
    room, tightest = min(left, key=lambda pair: pair[0])
    if fits.amount > room:
        useful = min(USEFUL_TOKENS[call.purpose], call.output_tokens)
        if (least := ceiling.cost(call.input_tokens, useful)) > room:
            return Over(tightest, least)
        spare = to_dollars(room) - ceiling.input * call.input_tokens - ceiling.fee
        cap = int(spare // ceiling.output)
        fits = Fits(cap, ceiling.cost(call.input_tokens, cap), tightest)
    crowded = next((each for room, each in left if fits.amount > room - each.reserved), None)
    return Waits(crowded) if crowded else fits


def allowance(balances: Sequence[Balance], ceiling: Ceiling) -> Allowance | None:
    """Work out how long a history the limits can pay for. None is no reason to shorten one.

    A session's limit never resets for its own history, so all of it is what is left of it.
    `--max-cost` is for one run, and a conversation is not cut down to that.
    """
    wholes, lefts = [], []
    for each in balances:
        if each.limit is not None and each.account.name != "--max-cost":
            lefts.append(max(each.limit - each.spent, 0))
            limit = max(each.limit, (each.stands_for or each).limit or 0)
            wholes.append(lefts[-1] if each.account.name == "session" else limit)
    if not wholes or not ceiling.input:
        return None
    whole, left = (int(to_dollars(min(sums)) / ceiling.input) for sums in (wholes, lefts))
    return Allowance(whole, left) if whole >= _LEAST_ALLOWANCE else None
