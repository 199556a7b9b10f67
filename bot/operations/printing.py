"""Prints data on stdout, in forms that cannot act on a terminal or a spreadsheet."""

import csv
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal

from trunkline.adapters.terminal.text import harmless


def print_json(value: object) -> None:
    print(json.dumps(value, default=Decimal.__float__), flush=True)


def one_line(value: object) -> str:
    return " ".join(harmless(str(value)).split())


def safe_on_terminal(text: str) -> str:
    """Disarm control characters if stdout is a terminal. A pipe gets them as they are."""
    return harmless(text) if sys.stdout.isatty() else text.encode(errors="replace").decode()


def discard_stdout() -> None:
    """Call this once stdout's pipe has broken, because Python flushes it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def until_pipe_closes() -> Iterator[None]:
    """End quietly when a reader such as `head` has seen enough."""
    try:
        yield
    except BrokenPipeError:
        discard_stdout()


def print_table(rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Print rows in columns, with the columns in `right` aligned to the right."""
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
