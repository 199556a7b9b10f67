"""What a request says, whoever sent it, and how that looks in a chat."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from trunkline.adapters.markdown import escape
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.engine.work import WEEK
from trunkline.bot.features.hooks.notification import Occasion

MAX_LINES = 10
_TITLE = 150
_LINE = 240
_URL = 1000
_SUMMARY = 1900
"""Links that would make a summary longer are left out, since Discord takes 2,000 characters."""
_TEXT = 1200


class BadPayload(TrunklineError):
    """A request is not what its hook's format calls for. The sender is told why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """All of its text is the sender's, and plain."""

    title: str
    lines: Sequence[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    """Addresses by label."""
    payload: object
    """What the agent reads."""
    identity: object
    """Equal for a repeat."""
    repeats_for: float = WEEK
    """The seconds for which an equal one counts as a repeat."""
    group: object = None
    """Equal for those that share a thread. With None, it has one to itself."""
    occasion: Occasion = "news"

    @property
    def heading(self) -> str:
        return shorten(self.title, _TITLE)

    def markdown(self) -> str:
        text, lines = f"**{escape(self.heading)}**", [each for each in self.lines if each.strip()]
        for shown, line in enumerate(lines):
            if shown == MAX_LINES or len(text) > _TEXT:
                text += f"\n… and {len(lines) - shown:,} more"
                break
            text += f"\n{escape(shorten(line, _LINE))}"
        gap = "\n"
        for label, url in self.links.items():
            link = f"{gap}[{label}]({quote(url, safe='%/:?#@!$&+,;=')})"
            if _is_a_page(url) and len(text + link) <= _SUMMARY:
                text, gap = text + link, " · "
        return text


def shorten(text: str, most: int) -> str:
    """One line, with nothing in it that a reader cannot see."""
    line = "".join(filter(str.isprintable, " ".join(text.split())[: most * 2])).strip()
    return line if len(line) <= most else f"{line[: most - 1]}…"


def text_at(value: object, *path: str) -> str:
    """The text or number under these keys. Whatever is missing, or of another type, is empty."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return str(value) if isinstance(value, str | int | float) else ""


def _is_a_page(url: str) -> bool:
    return len(url) <= _URL and bool(re.fullmatch(r"(?i)https?://[^\s/]\S*", url))
