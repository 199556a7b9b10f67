"""Converts, shows and reads money: whole nanodollars in the store, and `Decimal` elsewhere."""

import math
import re
from decimal import Decimal
from functools import lru_cache

from trunkline.bot.config.tables import MAX_DOLLARS
from trunkline.bot.errors import BadCommand

_NANOS = 10**9
_MOST = 2**52
"""Far above any limit, and still exact in every store."""


@lru_cache(maxsize=256)  # a turn asks for the same limits and amounts many times
def to_nanos(dollars: Decimal) -> int:
    return min(math.ceil(dollars * _NANOS), _MOST)


def to_dollars(nanos: int) -> Decimal:
    return Decimal(nanos) / _NANOS


def show(dollars: Decimal | None) -> str:
    """Show cents, or as many digits as keep a small amount from reading as zero."""
    if dollars is None:
        return "unknown"
    places = 2 if dollars >= 1 or not dollars else max(4, 1 - dollars.adjusted())
    whole, _, fraction = f"{dollars:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def show_nanos(nanos: int) -> str:
    return show(to_dollars(nanos))


def read_dollars(typed: str) -> Decimal:
    """Read a typed amount. A comma is refused, since 1,500 means two different things."""
    number = re.fullmatch(r"\$?([0-9]{1,7}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})\$?", typed.strip())
    if not number or Decimal(number[1]) > MAX_DOLLARS:
        raise BadCommand(
            f"{typed} is not an amount. Write US dollars up to {MAX_DOLLARS} with no comma, "
            "such as 20 or 0.50."
        )
    return Decimal(number[1])
