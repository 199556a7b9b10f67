"""Writes Markdown in Discord's dialect."""

import re
from collections.abc import Sequence
from typing import ClassVar

from trunkline.adapters.markdown.dialect import (
    BARE_URL,
    BREAK,
    Dialect,
    Span,
    Style,
    disarm,
    disarm_url,
    fence,
    utf16_length,
)
from trunkline.adapters.markdown.split import render


def to_discord(markdown: str) -> list[str]:
    """Render Discord's Markdown. Code is left as written, so send it with no allowed mentions."""
    return render(markdown, DiscordDialect())


class DiscordDialect(Dialect):
    """Writes Discord's Markdown. A backslash hides only what would be read as markup."""

    limit = 2000
    bullet = "-"
    heading_levels = 3
    markers: ClassVar = {"bold": "**", "italic": "*", "strike": "~~"}

    _MARKUP = re.compile(
        rf"""
          (?P<url>{BARE_URL})                      # a backslash would become part of it
        | [\\`]
        | (?<![ ])\* | \*(?![ ])
        | (?<![A-Za-z0-9])_ | _(?![A-Za-z0-9])
        | (?<![^~])~ | ~(?![^~])
        | (?<=\|)\| | \|(?=\|)
        | (?<=\])\( | \[(?![^\[\]]*\])
        """,
        re.VERBOSE,
    )
    _BLOCK_START = re.compile(r"\s*(?:\d+(?=\.\s)|(?=>|(?:#+|-#|[-*])\s))")

    def fullness(self, message: str) -> float:
        return utf16_length(message) / self.limit

    def line(self, spans: Sequence[Span]) -> str:
        markup = super().line(spans)
        if start := self._BLOCK_START.match(markup):
            return f"{start[0]}\\{markup[start.end() :]}"
        return markup

    def text(self, text: str) -> str:
        return disarm(self._MARKUP.sub(self._escape, text))

    @staticmethod
    def _escape(found: re.Match[str]) -> str:
        if not found["url"]:
            return "\\" + found[0]
        # Discord reads a URL up to the next space, with any backslashes on the way.
        following = found.string[found.end() : found.end() + 1]
        return f"<{found[0]}>" if following.strip() else found[0]

    def code(self, text: str) -> str:
        if "`" not in text:
            return f"`{text}`"
        body = re.sub("`(?=`)", "`" + BREAK, text)
        return f"`` {body} ``"

    def code_block(self, text: str, language: str) -> str:
        # With a "#" in it, the language would be shown as the code's first line.
        return fence(text, language.replace("#", "sharp"))

    def link(self, label: str, url: str) -> str:
        url = disarm_url(url).replace("(", "%28").replace(")", "%29")
        # Discord does not mask a link with a label that is itself a URL.
        if "://" in label:
            return f"<{url}>" if label == url else f"{label} (<{url}>)"
        label = re.sub(r"(\\.)|[\[\]]", lambda found: found[1] or "\\" + found[0], label)
        return f"[{label}]({url})"

    def styled(self, markup: str, style: Style) -> str:
        if style == "italic":
            markup = re.sub(r"(?<= )\*(?= )", r"\\*", markup)
        return super().styled(markup, style)

    def needs_break(self, left: str, right: str) -> bool:
        return left + right in ("**", "``")
