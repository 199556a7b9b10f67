"""Turns the flags of the `trunkline` command into operations, and prints what they give."""

import sys
from typing import NoReturn

__all__ = ["main"]


def main() -> NoReturn:
    try:
        from trunkline.bot.cli import app

        app.main()
    except KeyboardInterrupt:  # while it loads, which is before typer takes care of that
        sys.exit(130)
