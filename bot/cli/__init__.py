"""Turns the flags of the `trunkline` command into operations, and prints what they give."""

from trunkline.bot.cli.app import main

__all__ = ["main"]
