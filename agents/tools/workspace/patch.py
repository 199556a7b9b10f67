"""Reads the "*** Begin Patch" format, and applies its hunks to a text."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from trunkline.agents.tools.tool import ToolError
from trunkline.agents.tools.workspace.text import Text

MAX_FILES = 500

_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)", re.IGNORECASE)
_MOVE = re.compile(r"\*\*\* Move to:(.*)", re.IGNORECASE)
_LINE_NUMBERS = re.compile(r"^-\d+(,\d+)? \+\d+(,\d+)? @@.*")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u00a0", "''\"\"-- ")
_LENIENCIES: Sequence[Callable[[str], str]] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: line.translate(_TYPOGRAPHY).strip(),
)
"""Ways to compare lines, strictest first. Models often misquote whitespace and punctuation."""


@dataclass(slots=True)
class Hunk:
    anchors: list[str] = field(default_factory=list)
    """Lines that come before it, in order."""
    lines: list[str] = field(default_factory=list)
    """Each starts with a space, + or -."""
    at_end: bool = False


@dataclass(slots=True)
class Change:
    """What a patch does to one file."""

    action: str
    """`add`, `update` or `delete`."""
    path: str
    move_to: str = ""
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [self.path, self.move_to] if self.move_to else [self.path]


def parse_patch(patch: str) -> list[Change]:
    lines = patch.removeprefix("\ufeff").strip().replace("\r\n", "\n").split("\n")
    first, last = lines[0].strip().lower(), lines[-1].strip().lower()
    if first != "*** begin patch" or last != "*** end patch":
        raise ToolError('A patch starts with "*** Begin Patch" and ends with "*** End Patch".')
    changes: list[Change] = []
    blanks = 0
    for number, line in enumerate(lines[1:-1], 2):
        if not line:
            blanks += 1
            continue
        if (header := _HEADER.match(line)) and header[2].strip():
            changes.append(Change(header[1].lower(), header[2].strip()))
        elif not changes or not _extend(changes[-1], line, blanks):
            raise ToolError(
                f"Line {number} of the patch is out of place: {line[:80]!r}. Each file starts with "
                '"*** Add File: PATH" (then lines with +), "*** Update File: PATH" (then lines '
                'with @@, a space, - or +) or "*** Delete File: PATH".'
            )
        blanks = 0
    if not 0 < len(changes) <= MAX_FILES:
        raise ToolError(f"A patch must change 1 to {MAX_FILES} files.")
    for change in changes:
        if change.action == "update" and not change.move_to and not change.hunks:
            raise ToolError(f"The patch has no changes for {change.path}.")
    return changes


def _extend(change: Change, line: str, blanks: int) -> bool:
    """Add a line to a change, if it belongs there."""
    hunks = change.hunks
    mark = "+" if change.action == "add" else " "
    if change.action == "delete" or (change.action == "add" and line[0] != "+"):
        return False
    if line[0] in " +-":
        if not hunks or hunks[-1].at_end:
            hunks.append(Hunk())
        if hunks[-1].lines:
            hunks[-1].lines += [mark] * blanks  # empty lines that lost their mark
        hunks[-1].lines.append(line)
    elif line.startswith("@@"):
        if not hunks or hunks[-1].lines:
            hunks.append(Hunk())
        if anchor := _LINE_NUMBERS.sub("", line[2:].removeprefix(" ")).rstrip():
            hunks[-1].anchors.append(anchor)
    elif hunks and line.strip().lower() == "*** end of file":
        hunks[-1].at_end = True
    elif not hunks and (move := _MOVE.match(line)) and move[1].strip():
        change.move_to = move[1].strip()
    else:
        return False
    return True


def apply_hunks(text: Text, hunks: Sequence[Hunk]) -> Text:
    """Apply hunks in order, each at the first place after the one before where it fits."""
    unterminated = bool(text.body) and not text.body.endswith("\n")
    lines = text.body.removesuffix("\n").split("\n") if text.body else []
    finder = _Finder(lines)
    result: list[tuple[str, int]] = []  # each line, and the old line whose end it takes
    at = 0
    for hunk in hunks:
        start = _place(hunk, finder, at)
        result += [(lines[index], index) for index in range(at, start)]
        at = start
        for line in hunk.lines:
            if line[0] == "+":
                result.append((line[1:], max(at - 1, 0)))
                continue
            if line[0] == " ":
                result.append((lines[at], at))
            at += 1
    result += [(lines[index], index) for index in range(at, len(lines))]
    body = "".join(f"{line}\n" for line, _ in result)
    ends = [text.end_near(index) for _, index in result]
    return Text(body[:-1], ends[:-1], text.bom) if unterminated else Text(body, ends, text.bom)


def _place(hunk: Hunk, finder: "_Finder", at: int) -> int:
    old = [line[1:] for line in hunk.lines if line[0] != "+"]
    after = at
    for anchor in hunk.anchors:
        at = finder.find([anchor], after)
        after = at + 1
    if not old:
        return after if hunk.anchors and not hunk.at_end else len(finder.lines)
    if hunk.at_end:
        at = max(at, len(finder.lines) - len(old))
    return finder.find(old, at)  # from the anchor itself, which models often repeat


class _Finder:
    """Finds runs of lines by substring search, which stays fast on files that repeat."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self._views: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def find(self, wanted: Sequence[str], start: int) -> int:
        for tidy in _LENIENCIES:
            if tidy not in self._views:
                rows = [f"\n{tidy(line)}" for line in self.lines]
                self._views[tidy] = "".join(rows) + "\n", [0, *accumulate(map(len, rows))]
            haystack, offsets = self._views[tidy]
            needle = "".join(f"\n{tidy(line)}" for line in wanted) + "\n"
            if (found := haystack.find(needle, offsets[start])) >= 0:
                return bisect_left(offsets, found)
        shown = "\n".join(wanted[:20])[:2000]
        raise ToolError(
            f"these lines are not in the file from line {start + 1} on. Read it again, and put "
            f"hunks in the file's order.\n{shown}"
        )
