"""Parses CommonMark with tables and strikethrough, without losing any text of a chat message."""

import functools
import re
import unicodedata
from collections.abc import Callable

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_MAX_NESTING = 20
_CELL_EDGE = re.compile(r"(?<!\\)\|")
_URL_TAIL = re.compile(r"://(?:[^\s<>\[\]`*\\&]|&(?!#))*")


@functools.cache
def parser() -> MarkdownIt:
    markdown = MarkdownIt("commonmark", {"html": False, "maxNesting": _MAX_NESTING})
    markdown.enable(["table", "strikethrough"])
    # A link definition would swallow a line such as "[ERROR]: timeout", and one that came late
    # in a stream would change messages that are already sent.
    markdown.disable(["reference", "html_block", "html_inline"])
    blocks = markdown.block.ruler
    blocks.before("table", "too_deep", _too_deep)
    blocks.at("table", _table, {"alt": ["paragraph"]})
    blocks.at("blockquote", _quote, {"alt": ["paragraph", "blockquote", "list"]})
    markdown.inline.ruler.after("text", "bare_url", _bare_url)
    return markdown.use(cjk_emphasis)


def cjk_emphasis(markdown: MarkdownIt) -> None:
    """Lets emphasis start or end with punctuation in Chinese, Japanese and Korean. A plugin.

    CommonMark wants a space on the marker's other side, and those languages write none there.
    """
    rules = markdown.inline.ruler
    rules.at("emphasis", functools.partial(_marker, rules_inline.emphasis.tokenize))
    rules.at("strikethrough", functools.partial(_marker, rules_inline.strikethrough.tokenize))


def _marker(stock: Callable[[StateInline, bool], bool], state: StateInline, silent: bool) -> bool:
    start, known = state.pos, len(state.delimiters)
    if not stock(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    double = state.pos - start > 1
    for delimiter in state.delimiters[known:]:
        delimiter.open |= _is_edge(inside=after, outside=before, double=double)
        delimiter.close |= _is_edge(inside=before, outside=after, double=double)
    return True


def _is_edge(*, inside: str, outside: str, double: bool) -> bool:
    """Says whether a marker counts. A single one before a Latin word may be a pointer: no."""
    if not (inside and outside.isalnum() and unicodedata.category(inside)[0] in "PS"):
        return False
    return _is_cjk(outside) or (double and _is_cjk(inside))


def _is_cjk(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F", "H")


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read further nesting as text: at its limit, markdown-it drops the rest of the block."""
    levels_in_a_list = 2
    if state.level + levels_in_a_list < _MAX_NESTING:
        return False
    return rules_block.paragraph(state, start, end, silent)


def _quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """End a quote at the first line without ">", as chat apps do.

    Looking further, for CommonMark's lazy continuation lines, can take quadratic time.
    """
    starts_here = rules_block.blockquote(state, start, end, True)
    if silent or not starts_here:
        return starts_here
    stop = start + 1
    while _continues(state, stop, end) and rules_block.blockquote(state, stop, end, True):
        stop += 1
    line_max, state.lineMax = state.lineMax, stop
    rules_block.blockquote(state, start, stop, False)
    state.lineMax = line_max
    return True


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Give each row the cells that it has. The stock rule drops those beyond the header's."""
    starts_here = rules_block.table(state, start, end, True)
    if silent or not starts_here:
        return starts_here
    interrupters = state.md.block.ruler.getRules("blockquote")
    stop = start + 2
    while _continues(state, stop, end) and not any(
        rule(state, stop, end, True) for rule in interrupters
    ):
        stop += 1
    header, ruler, *body = (_cells(state, line) for line in range(start, stop))
    token = state.push("table", "table", 0)
    token.map = [start, stop]
    token.meta = {"rows": [header, *body], "ruler": ruler}
    state.line = stop
    return True


def _continues(state: StateBlock, line: int, end: int) -> bool:
    return line < end and not state.isEmpty(line) and state.sCount[line] >= state.blkIndent


def _cells(state: StateBlock, line: int) -> list[str]:
    row = state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]
    cells = _CELL_EDGE.split(row.strip(" \t").removeprefix("|"))
    if not cells[-1]:
        cells.pop()
    return [cell.strip(" \t").replace("\\|", "|") for cell in cells]


def _bare_url(state: StateInline, silent: bool) -> bool:
    """Keep a URL whole, so that one that ends in "/__init__.py" still works."""
    if not state.src.endswith(("http", "https"), 0, state.pos):
        return False
    match = _URL_TAIL.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    tail = match[0].rstrip("_~.,:;!?)\"'")
    if not silent:
        state.push("text", "", 0).content = tail
    state.pos += len(tail)
    return True
