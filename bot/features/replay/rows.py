"""Describes what came of each replayed turn, and sums that up."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Literal

from trunkline.bindings.values import value_class
from trunkline.bot.services.budgets.money import show

Outcome = Literal["same_calls", "diverged", "failed"]


@value_class(kw_only=True)
class Side:
    """Holds one of a turn's two answers. Its texts are redacted."""

    agent: str
    model: str
    text: str
    """The model's last words."""
    calls: Sequence[str]
    cost: Decimal | None
    seconds: float
    """Spent waiting for the model."""
    is_whole: bool
    error: str


@value_class(kw_only=True)
class Row:
    session: str
    index: int
    """Of the prompt, in the session's log."""
    at: float
    prompt: str
    outcome: Outcome
    reason: str
    before: Side
    after: Side

    def as_json(self, zone: tzinfo) -> dict[str, object]:
        before, after = self.before, self.after
        return {
            "session": self.session,
            "index": self.index,
            "at": datetime.fromtimestamp(self.at, zone).isoformat(timespec="seconds"),
            "prompt": self.prompt,
            "before": before.text,
            "after": after.text,
            "outcome": self.outcome,
            "reason": self.reason,
            "agent": after.agent,
            "model": after.model,
            "calls": after.calls,
            "cost_usd": after.cost,
            "seconds": round(after.seconds, 3),
            "before_agent": before.agent,
            "before_model": before.model,
            "before_calls": before.calls,
            "before_cost_usd": before.cost,
            "before_seconds": round(before.seconds, 3),
            "before_error": before.error,
        }


@dataclass(slots=True)
class _Total:
    cost: Decimal | None = Decimal(0)
    seconds: float = 0

    def add(self, side: Side) -> None:
        self.cost = None if self.cost is None or side.cost is None else self.cost + side.cost
        self.seconds += side.seconds


@dataclass(slots=True)
class Summary:
    """Adds rows up as they come. A turn that stopped halfway would look cheap, so only turns with
    two whole answers are compared."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    compared: int = 0
    before: _Total = field(default_factory=_Total)
    after: _Total = field(default_factory=_Total)

    def add(self, row: Row) -> None:
        self.outcomes[row.outcome] += 1
        if row.before.is_whole and row.after.is_whole:
            self.compared += 1
            self.before.add(row.before)
            self.after.add(row.after)

    def lines(self, spent: Decimal, limit: Decimal, left_out: Mapping[str, int]) -> Iterator[str]:
        count, before, after = self.outcomes, self.before, self.after
        if count:
            yield (
                f"Replayed {turns(count.total())}: {count['same_calls']:,} made the same calls, "
                f"{count['diverged']:,} diverged and {count['failed']:,} failed."
            )
        else:
            yield "No turn was replayed."
        if self.compared:
            over = f"over the {turns(self.compared)} with both answers whole"
            yield f"Cost, {over}: {show(before.cost)} before, {show(after.cost)} after."
            yield f"The model's time: {before.seconds:,.1f} s before, {after.seconds:,.1f} s after."
        yield f"Spent {show(spent)} of {show(limit)}."
        for reason, number in left_out.items():
            if number:
                yield f"Left out {turns(number)}: {reason}."


def turns(count: int) -> str:
    return "1 turn" if count == 1 else f"{count:,} turns"
