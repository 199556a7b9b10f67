"""Puts the bot in a terminal, or between two pipes. Importing it loads no terminal library."""

from trunkline.adapters.terminal.adapter import TerminalAdapter

__all__ = ["TerminalAdapter"]
