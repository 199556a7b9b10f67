"""Data on stdout, in forms that cannot act on a terminal or a spreadsheet."""

import csv
import json
import sys
from collections.abc import Sequence
from decimal import Decimal

from trunkline.adapters.terminal.text import harmless


def print_json(value: object) -> None:
    print(json.dumps(value, default=_number), flush=True)


def _number(value: object) -> float:
    if isinstance(value, Decimal):
        return float(value)
    raise TypeError(type(value))


def one_line(value: object) -> str:
    return " ".join(harmless(str(value)).split())


def print_table(rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> None:
    """The first row is the heading. `right` are the columns of numbers."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.rjust(widths[n]) if n in right else cell.ljust(widths[n])
            for n, cell in enumerate(row)
        )
        print("  ".join(padded).rstrip())


def print_csv(rows: Sequence[Sequence[object]]) -> None:
    def cell(value: object) -> object:
        if isinstance(value, Decimal):
            return f"{value:f}"
        if not isinstance(value, str):
            return value
        text = one_line(value)
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # or it is a formula

    csv.writer(sys.stdout, quoting=csv.QUOTE_ALL).writerows([map(cell, row) for row in rows])
