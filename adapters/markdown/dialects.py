"""How Slack, Discord and Telegram spell each thing, and how much a message of theirs holds."""

import html
import re
from collections.abc import Sequence
from itertools import pairwise

from trunkline.adapters.markdown.dialect import Dialect
from trunkline.adapters.markdown.spans import Span, Style

_BREAK = "\N{ZERO WIDTH SPACE}"
_SHY = "\N{SOFT HYPHEN}"

_BARE_URL = r"https?://[^\s<>\[\]`*|\\]+"
# A platform may drop direction marks before it looks for mentions.
_MASS_MENTION = re.compile(
    r"@(?=[\u200c-\u200f\u202a-\u202e]*(?:everyone|here|channel|&\d))", re.IGNORECASE
)


def _disarm(text: str) -> str:
    if "@" not in text:
        return text
    text = re.sub(_BARE_URL, lambda url: _disarm_url(url[0]), text)
    return _MASS_MENTION.sub("@" + _BREAK, text)


def _disarm_url(url: str) -> str:
    return _MASS_MENTION.sub("%40", url)


def _fence(text: str, language: str) -> str:
    """Neither Slack nor Discord has a longer fence, so one in the text has to be broken."""
    body = re.sub("`{3,}", lambda run: _BREAK.join(run[0]), text)
    return f"```{language}\n{body}\n```"


def _entities(text: str) -> str:
    return html.escape(text, quote=False)


def _utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


class Slack(Dialect):
    """mrkdwn. Every ping is in angle brackets, and the text's own are always escaped."""

    limit = 4000

    _MARKERS = (("bold", "*"), ("italic", "_"), ("strike", "~"))
    _OPENER = re.compile(rf"{_BARE_URL}|(?<![^\W_])[*_~](?=\S)|`")
    _CLOSER = re.compile(r"(?<=\S)[*_~](?![^\W_])")
    # A URL ends before a sentence's punctuation, even full-width, or a bracket it did not open.
    _IN_URL = r"""[^\s<>|`"()\[\]\xad\u200b\u2018-\u201f\u2026\u3000-\u303f\uff00-\uff65]"""
    _URL = re.compile(rf"(https?://(?:{_IN_URL}|\({_IN_URL}*\)|\[{_IN_URL}*\])+(?<![.,:;!?'*]))")

    def fullness(self, message: str) -> float:
        return len(message.encode()) / self.limit

    def line(self, spans: Sequence[Span]) -> str:
        # mrkdwn has no escape, but a marker after a soft hyphen opens nothing. That character
        # is copied with the text, so only markers that could find a partner get one.
        text = "".join(span.text for span in spans if span.kind == "text")
        styles = {style for span in spans for style in span.styles}
        paired = {marker for style, marker in self._MARKERS if style in styles}
        paired.update(self._CLOSER.findall(text))
        if "`" in text and (text.count("`") > 1 or any(span.kind == "code" for span in spans)):
            paired.add("`")

        def defuse(opener: re.Match[str]) -> str:
            return _SHY + opener[0] if opener[0] in paired else opener[0]

        if paired:
            spans = [
                span._replace(text=self._OPENER.sub(defuse, span.text))
                if span.kind == "text"
                else span
                for span in spans
            ]
        markup = super().line(spans)
        return _SHY + markup if markup.startswith("&gt;") else markup

    def text(self, text: str) -> str:
        # Slack links a bare URL in a new message, but not in the edits that stream an answer.
        pieces = map(_entities, self._URL.split(_disarm(text)))
        return "".join(f"<{each}>" if index % 2 else each for index, each in enumerate(pieces))

    def code(self, text: str) -> str:
        if "`" in text:
            return self.text(text.replace("`", _SHY + "`"))
        return f"`{_entities(text)}`"

    def code_block(self, text: str, language: str) -> str:
        # Slack would show the language as the code's first line.
        return _fence(_entities(text), "")

    def link(self, label: str, url: str) -> str:
        label = re.sub("[<>]", "", label)  # a URL in a label is no link of its own
        return f"<{_entities(_disarm_url(url))}|{label}>"

    def styled(self, markup: str, style: Style) -> str:
        marker = dict(self._MARKERS)[style]
        return marker + markup + marker

    def join(self, pieces: list[str]) -> str:
        # Markers work only at the edge of a word, and Chinese and Japanese have no spaces.
        joined = pieces[:1]
        for left, right in pairwise(pieces):
            touching = left[-1].isalnum() or right[0].isalnum() or left[-1] == right[0]
            marked = left[-1] in "*_~`" or right[0] in "*_~`"
            joined.append(_BREAK + right if touching and marked else right)
        return "".join(joined)


class Discord(Dialect):
    """Discord's Markdown. A backslash hides only what would be read as markup."""

    limit = 2000
    bullet = "-"
    heading_levels = 3

    _MARKERS = (("bold", "**"), ("italic", "*"), ("strike", "~~"))
    _MARKUP = re.compile(
        rf"""
          (?P<url>{_BARE_URL})                      # a backslash would become part of it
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
        return _utf16_units(message) / self.limit

    def line(self, spans: Sequence[Span]) -> str:
        markup = super().line(spans)
        if start := self._BLOCK_START.match(markup):
            return f"{start[0]}\\{markup[start.end() :]}"
        return markup

    def text(self, text: str) -> str:
        return _disarm(self._MARKUP.sub(self._escape, text))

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
        body = re.sub("`(?=`)", "`" + _BREAK, text)
        return f"`` {body} ``"

    def code_block(self, text: str, language: str) -> str:
        # With a "#" in it, the language would be shown as the code's first line.
        return _fence(text, language.replace("#", "sharp"))

    def link(self, label: str, url: str) -> str:
        url = _disarm_url(url).replace("(", "%28").replace(")", "%29")
        # Discord does not mask a link with a label that is itself a URL.
        if "://" in label:
            return f"<{url}>" if label == url else f"{label} (<{url}>)"
        label = re.sub(r"(\\.)|[\[\]]", lambda found: found[1] or "\\" + found[0], label)
        return f"[{label}]({url})"

    def styled(self, markup: str, style: Style) -> str:
        if style == "italic":
            markup = re.sub(r"(?<= )\*(?= )", r"\\*", markup)
        marker = dict(self._MARKERS)[style]
        return marker + markup + marker

    def join(self, pieces: list[str]) -> str:
        joined = pieces[:1]
        for left, right in pairwise(pieces):
            runs_together = left[-1] + right[0] in ("**", "``")
            joined.append(_BREAK + right if runs_together else right)
        return "".join(joined)


class Telegram(Dialect):
    """Telegram's HTML."""

    limit = 4096

    _MAX_ENTITIES = 100  # further ones are ignored
    _MAX_TAG_BYTES = 8000  # long URLs add up to ENTITIES_TOO_LONG, at an unpublished size
    _TAGS = (("bold", "b"), ("italic", "i"), ("strike", "s"))
    _TAG = re.compile("<[^>]*>")

    def fullness(self, message: str) -> float:
        text = self._TAG.sub("", message)
        return max(
            message.count("</") / self._MAX_ENTITIES,
            (len(message) - len(text)) / self._MAX_TAG_BYTES,
            _utf16_units(html.unescape(text)) / self.limit,
        )

    def text(self, text: str) -> str:
        return _entities(_disarm(text))

    def code(self, text: str) -> str:
        return f"<code>{_entities(text)}</code>"

    def code_block(self, text: str, language: str) -> str:
        if not language:
            return f"<pre>{_entities(text)}</pre>"
        return f'<pre><code class="language-{language}">{_entities(text)}</code></pre>'

    def link(self, label: str, url: str) -> str:
        # The parser has percent-encoded any quotation mark.
        return f'<a href="{_entities(url)}">{label}</a>'

    def styled(self, markup: str, style: Style) -> str:
        tag = dict(self._TAGS)[style]
        return f"<{tag}>{markup}</{tag}>"

    def quote(self, markup: str) -> str:
        return f"<blockquote>{markup}</blockquote>" if markup.strip() else markup
