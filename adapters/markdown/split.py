"""Renders Markdown in a dialect, and splits it into messages that the platform accepts.

A cut depends only on the text up to the first thing that does not fit, so it stays where it
is while a streamed answer grows.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from trunkline.adapters.markdown.dialect import Dialect, Span

# Where to cut, best first, and how full the message must be for the place to be worth it.
_PARAGRAPH_END = re.compile(r"\n\n")
_BREAKS = (
    (_PARAGRAPH_END, 0.3),
    (re.compile(r"\n"), 0.5),
    (re.compile(r"[.!?] |\N{IDEOGRAPHIC FULL STOP}"), 0.8),
    (re.compile(" "), 0.2),
)

_VISIBLE = re.compile(
    r"[^\s\x00-\x1f\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufe0f\ufeff]"
)
_JOINER = "\N{ZERO WIDTH JOINER}"
# Besides combining marks: joiners, skin tones, the tags of a flag, Hangul vowels and finals.
_EXTENDER = re.compile(r"[\u200c\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u1160-\u11ff]")
_FLAG_LETTERS = range(0x1F1E6, 0x1F200)


def render(markdown: str, dialect: Dialect) -> list[str]:
    """Writes Markdown as messages that each stand alone. Only blank input gives none."""
    from trunkline.adapters.markdown.walk import walk  # the parser is slow to load

    if not markdown.strip():
        return []
    # Lone surrogates cannot be sent, and become U+FFFD as NULs do.
    markdown = markdown.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    markdown = markdown.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
    markdown = markdown.removeprefix("\ufeff")
    # Markup with nothing in it, such as "#", is shown as written. Platforms refuse a message
    # of invisible characters as empty.
    return (
        _Document(walk(markdown, dialect), dialect).split()
        or _Document([Span(markdown.strip())], dialect).split()
        or ["\ufffd"]
    )


class _Document:
    """Addresses spans by position in their text, and cuts messages from them."""

    def __init__(self, spans: list[Span], dialect: Dialect) -> None:
        self._spans = spans
        self._dialect = dialect
        self._starts = list(accumulate((len(span.text) for span in spans), initial=0))
        self._text = "".join(span.text for span in spans)

    def split(self) -> list[str]:
        parts = []
        position = 0
        while position < len(self._text):
            position, part = self._take(position)
            if part:
                parts.append(part)
        return parts

    def _take(self, start: int) -> tuple[int, str]:
        """Cuts the message that begins at `start`, and gives its end and its markup."""
        horizon = min(start + self._dialect.limit, len(self._text))
        if horizon == len(self._text):
            rest = self._write(start, horizon)
            if self._dialect.fullness(rest) <= 1:
                return horizon, rest
        for mark, enough in _BREAKS:
            ends = [found.end() for found in mark.finditer(self._text, start, horizon + 2)]
            if mark is _PARAGRAPH_END:
                ends = [end for end in ends if self._span_at(end - 1).frame.kind != "code"]
            end, part = self._fullest(start, ends)
            if self._dialect.fullness(part) >= enough:
                return end, part
        window = self._text[start : horizon + 1]
        end, part = self._fullest(start, [start + cut for cut in _character_starts(window)])
        if end > start:
            return end, part
        # One character can have more accents than a message has room for.
        return self._fullest(start, range(start + 1, horizon + 1))

    def _fullest(self, start: int, ends: Sequence[int]) -> tuple[int, str]:
        """Finds the last of `ends` at which the message fits, and its markup."""
        fullness = self._dialect.fullness
        fitting = bisect_right(ends, 1.0, key=lambda end: fullness(self._write(start, end)))
        end = ends[fitting - 1] if fitting else start
        return end, self._write(start, end)

    def _span_at(self, position: int) -> Span:
        return self._spans[bisect_right(self._starts, position) - 1]

    def _write(self, start: int, end: int) -> str:
        """Writes a stretch without its outer line breaks. It is empty if none of it shows."""
        text = self._text[start:end]
        if not _VISIBLE.search(text):
            return ""
        start += len(text) - len(text.lstrip("\n"))
        end -= len(text) - len(text.rstrip("\n"))
        first = bisect_right(self._starts, start) - 1
        last = bisect_left(self._starts, end) - 1
        spans = self._spans[first : last + 1]
        spans[-1] = spans[-1]._replace(text=spans[-1].text[: end - self._starts[last]])
        spans[0] = spans[0]._replace(text=spans[0].text[start - self._starts[first] :])
        return self._dialect.write(spans)


def _character_starts(text: str) -> Iterator[int]:
    """Finds where each character after the first begins, counting them as a reader does."""
    half_a_flag = False
    for position, (previous, current) in enumerate(pairwise(text), 1):
        half_a_flag = ord(previous) in _FLAG_LETTERS and not half_a_flag
        if current.isascii() or not (
            (half_a_flag and ord(current) in _FLAG_LETTERS)
            or previous == _JOINER
            or unicodedata.category(current).startswith("M")
            or _EXTENDER.match(current)
        ):
            yield position
