"""Gives every sender's webhooks one shape.

A format reads a body into a `Report`, which becomes the `Notification` that waits in the inbox.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Literal
from urllib.parse import quote

from trunkline.adapters.markdown import escape
from trunkline.bindings.errors import TrunklineError, shortened
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import WEEK
from trunkline.bot.store.record import KEEP, Record

SEEN = Record("seen/hook:", bytes, erase=KEEP)
"""Marks each notification for as long as an equal one counts as a repeat."""

MAX_PAYLOAD = 12_000
"""Characters that the agent reads, so that a large notification costs little more than a small."""
MAX_LINES = 10
_TITLE = 150
_LINE = 240
_URL = 1000
_SUMMARY = 1900
"""Links that would make a summary longer are left out, since Discord takes 2,000 characters."""
_TEXT = 1200

Occasion = Literal["news", "resolution", "test"]


class BadPayload(TrunklineError):
    """A request is not what its hook's format calls for. The sender is told why."""


@value_class(kw_only=True)
class Notification:
    """Asks for a summary to be posted, and for a turn to look into it."""

    kind: Literal["notification"] = "notification"
    hook: str
    to: str
    title: str
    """One plain line, which heads the summary and names the session."""
    alert: str = ""
    """If it is about something that can resolve, a name for that which will still be true then."""
    summary: str
    """Markdown, for people."""
    payload: str
    """JSON, for the agent."""
    occasion: Occasion
    group: str | None
    """A digest, the same for notifications that share a thread."""
    identity: str
    """A digest, the same for a repeat."""
    repeats_for: float

    @property
    def group_seen(self) -> str:
        """Return how the names of its group's marks in `SEEN` start."""
        return f"{self.hook}/{self.group}/"

    @property
    def seen(self) -> str:
        """Return the name of its mark in `SEEN`."""
        return self.group_seen + self.identity


@value_class(kw_only=True)
class Report:
    """Holds what a format found in a body. All of its text is the sender's, and is not Markdown."""

    title: str
    alert: str = ""
    """As in `Notification`."""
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

    def notification(self, hook: str, to: str) -> Notification:
        title, payload = _shorten(self.title, _TITLE), json.dumps(self.payload, ensure_ascii=False)
        if (over := len(payload) - MAX_PAYLOAD) > 0:
            payload = f"{payload[:MAX_PAYLOAD]}\n[{over:,} more characters were left out.]"
        return Notification(
            hook=hook,
            to=to,
            title=title,
            alert=_shorten(self.alert, _TITLE),
            summary=self._markdown(title),
            payload=payload,
            occasion=self.occasion,
            group=None if self.group is None else digest(to, self.group),
            identity=digest(self.identity),
            repeats_for=self.repeats_for,
        )

    def _markdown(self, title: str) -> str:
        text, lines = f"**{escape(title)}**", [each for each in self.lines if each.strip()]
        for shown, line in enumerate(lines):
            if shown == MAX_LINES or len(text) > _TEXT:
                text += f"\n… and {len(lines) - shown:,} more"
                break
            text += f"\n{escape(_shorten(line, _LINE))}"
        gap = "\n"
        for label, url in self.links.items():
            link = f"{gap}[{label}]({quote(url, safe='%/:?#@!$&+,;=')})"
            if _is_a_page(url) and len(text + link) <= _SUMMARY:
                text, gap = text + link, " · "
        return text


def _shorten(text: str, most: int) -> str:
    """Cut a text down to one short line, with nothing in it that a reader cannot see."""
    line = "".join(filter(str.isprintable, " ".join(text.split())[: most * 2])).strip()
    return shortened(line, most)


def text_at(value: object, *path: str) -> str:
    """Return the text or number under these keys, or "" if it is missing or of another type."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return str(value) if isinstance(value, str | int | float) else ""


def _is_a_page(url: str) -> bool:
    return len(url) <= _URL and bool(re.fullmatch(r"(?i)https?://[^\s/]\S*", url))
