"""Defines the root of the error tree. Each message is worded for whoever will read it.

TrunklineError
├── BindingError      a bad ID, level or value
├── ConfigError       a config, agent, skill or plugin file that cannot be used
├── Unavailable       something that the work needs is down for now
│   └── StoreError    bot.errors
├── ModelError        agents.models.errors
├── LimitReached      agents.meter
├── ToolError         agents.tools.tool
├── PlatformError     adapters.errors
├── Conflict          bot.errors
├── ContextError      bot.errors
├── Refused           bot.errors
└── BadCommand        bot.errors
"""

from collections.abc import Iterable
from difflib import get_close_matches


class TrunklineError(Exception):
    """A failure whose text can be shown as it is."""


class BindingError(TrunklineError, ValueError):
    """A delivery ID, a level or a bound value is wrong."""


class ConfigError(TrunklineError):
    """Something that the operator wrote cannot be used. The text names the place and the fix."""


class Unavailable(TrunklineError):
    """The store or a look-up is down. The work is not failed: it is kept and tried again."""


def nearest(name: str, choices: Iterable[str]) -> str:
    """Write a sentence that offers the choices closest to a mistyped name, or else all."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    typed = name[:100].lower()
    close = get_close_matches(typed, known, n=3) or [each for each in known if typed in each][:3]
    if close:
        return f"Did you mean {' or '.join(known[each] for each in close)}?"
    listed = ", ".join(list(known.values())[:30])
    return f"The choices are {listed}." if known else "There are no choices."


def capital(words: str) -> str:
    """Start a sentence with these words, and leave the case of any names in them alone."""
    return words[:1].upper() + words[1:]


def shortened(text: str, most: int) -> str:
    """Cut a text to at most so many characters, with an ellipsis if anything is left out."""
    return text if len(text) <= most else f"{text[: most - 1]}…"
