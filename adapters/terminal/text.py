"""Makes text safe to print, and turns buttons into numbered choices that are typed."""

import re
from collections.abc import Sequence

from trunkline.adapters.messages import Button

COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
LINE_END = re.compile(r"\r\n?")
# Controls but for tab and newline, marks that reorder a line, and halves of surrogate pairs.
ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Takes out of a text all that a terminal would act on.

    Colours are dropped. Any other sequence is disarmed and left in view, so that it cannot hide
    part of a command from the person who approves it.
    """
    text = LINE_END.sub("\n", COLOUR.sub("", text))
    return ACTIVE.sub("\N{REPLACEMENT CHARACTER}", text)


SHORT = {"approve": ("y", "yes"), "deny": ("n", "no")}


def listed(buttons: Sequence[Button]) -> str:
    """Lists buttons as numbered choices, a line for each."""
    lines = []
    for number, button in enumerate(buttons, 1):
        short = SHORT.get(_plain(button.label))
        hint = f" ({short[0]})" if short else ""
        lines.append(f"  {number}. {harmless(button.label)}{hint}")
    return "\n".join(lines)


def chosen(buttons: Sequence[Button], line: str) -> Button | None:
    """Finds the button that a line names. A label wins over a number, since it may be one."""
    typed = _plain(line)
    for button in buttons:
        label = _plain(button.label)
        if typed == label or typed in SHORT.get(label, ()):
            return button
    numbered = {str(number): button for number, button in enumerate(buttons, 1)}
    return numbered.get(typed.removesuffix("."))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
