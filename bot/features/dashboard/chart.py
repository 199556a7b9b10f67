"""Lays out a chart with a stacked column for each day. It does no I/O."""

from collections.abc import Sequence
from decimal import Decimal

from trunkline.bindings.values import value_class

_FILL = 0.66
"""How much of its day's width a column takes."""
_WIDEST = 12
_TICKS = 4


@value_class
class Block:
    series: int
    day: int
    amount: Decimal
    x: float
    y: float
    width: float
    height: float


@value_class
class Chart:
    """Places marks in percent from the top left, so that the chart fits any width."""

    blocks: Sequence[Block]
    centres: Sequence[float]
    """Of each day's column."""
    ticks: Sequence[tuple[Decimal, float]]
    limit: float | None
    """None if there is none, or it is so high that it would flatten the columns."""


def columns(series: Sequence[Sequence[Decimal]], days: int, limit: Decimal | None) -> Chart:
    """Lay out a column for each day, with the series stacked from the bottom."""
    tallest = max(sum((each[day] for each in series), Decimal(0)) for day in range(days))
    if limit is not None and limit > tallest * 10 > 0:
        limit = None
    highest = max(tallest, limit or tallest) or Decimal(1)
    step = _round_step(highest / _TICKS)
    top = highest * Decimal("1.08")

    def y(amount: Decimal) -> float:
        return round(100 - float(amount / top) * 100, 2)

    width = min(100 / days * _FILL, _WIDEST)
    centres = [round((day + 0.5) * 100 / days, 2) for day in range(days)]
    blocks = []
    for day, centre in enumerate(centres):
        level = Decimal(0)
        for number, each in enumerate(series):
            if amount := each[day]:
                bottom, level = y(level), level + amount
                x, height = round(centre - width / 2, 2), round(bottom - y(level), 2)
                blocks.append(Block(number, day, amount, x, y(level), round(width, 2), height))
    ticks = [(step * n, y(step * n)) for n in range(int(top / step) + 1)]
    return Chart(blocks, centres, ticks, None if limit is None else y(limit))


def _round_step(least: Decimal) -> Decimal:
    power = Decimal(10) ** least.adjusted()
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
