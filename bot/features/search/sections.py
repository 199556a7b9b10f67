"""Splits a document into its sections, by its Markdown headings. Pure."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt

from trunkline.bindings.values import value_class

LONGEST = 4000
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?\n)---[ \t]*\n", re.DOTALL)


@value_class
class Section:
    headings: tuple[str, ...]
    """Its own, after those above it."""
    anchor: str
    """As GitHub and GitLab make it of the heading."""
    text: str


def sections_of(text: str, *, has_headings: bool) -> Iterator[Section]:
    """Yield each section that has any text, and a long one in pieces."""
    text = re.sub(r"\r\n?", "\n", text)
    text = _FRONT_MATTER.sub(r"\1\n", text) if has_headings else text  # or its end is an underline
    lines, trail, start, anchor = text.split("\n"), dict[int, str](), 0, ""
    seen = Counter[str]()
    for level, title, first, end in (*(_headings(text) if has_headings else ()), _END):
        body = "\n".join(lines[start : first if level else None]).strip()
        if body or (trail and level <= max(trail)):  # a heading alone may be all that is said
            yield from (Section(tuple(trail.values()), anchor, each) for each in _pieces(body))
        trail = {above: name for above, name in trail.items() if above < level} | {level: title}
        slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        anchor, start = f"{slug}-{seen[slug]}" if seen[slug] else slug, end
        seen[slug] += 1


_END = (0, "", 0, 0)


def _headings(text: str) -> Iterator[tuple[int, str, int, int]]:
    """Yield each heading's level and words, with its first line and the line after it."""
    tokens = MarkdownIt("commonmark").disable("inline").parse(text)
    for token, inside in pairwise(tokens):
        if token.type == "heading_open" and token.map and not token.level:
            first, end = token.map
            yield int(token.tag[1]), " ".join(inside.content.split())[:200], first, end


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > LONGEST:
        cuts = (
            text.rfind(gap, start + LONGEST // 2, start + LONGEST) for gap in ("\n\n", "\n", " ")
        )
        end = next((cut for cut in cuts if cut > 0), start + LONGEST)
        yield text[start:end].strip()
        start = end
    yield text[start:].strip()
