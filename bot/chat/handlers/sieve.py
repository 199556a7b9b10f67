r"""Rules out, quickly and in this process, most texts in which a pattern cannot match.

A pattern is cut wherever it could take long, as at a `+`. A text that matches has all the stretches
that are left: for `\bOPS-(\d+) is done`, those are `\bOPS-` and ` is done`.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

_MOST_WAYS = 200
"""In which one stretch may be tried at one position."""
_LONGEST_TEXT = 4000

_UNUSUAL = re.compile(r"\\[0-9xuUN]|\(\?(?:[(#]|P=|[a-z-]*x)")
"""References, comments, long escapes and verbose parts. A pattern that has any is not cut."""
_FLAGS = re.compile(r"\A(?:\(\?[a-z]+\))+")
_TOKEN = re.compile(
    r"""
    (?P<atom>
        \[ \^?+ \]?+ (?: \\. | [^]\\] )* \]                     # a set
      | \( (?: \? (?: P<[^>]*> | <?[=!] | > | [a-z-]*: ) )?     # the opening of a group
      | \\?.
    )
    (?: (?P<repeat> [*+?] | \{ (?:[0-9]+|[0-9]*,[0-9]*) \} ) [?+]? )?
    """,
    re.VERBOSE | re.DOTALL,
)

_Branch = list[tuple[str, float]]
"""The parts of one alternative, each with the number of ways in which it may be tried."""


class Sieve:
    """Holds the stretches of each alternative of one pattern."""

    def __init__(self, pattern: str, flags: int) -> None:
        self._branches: list[list[re.Pattern[str]]] = [[]]
        if not (flags & re.VERBOSE or _UNUSUAL.search(pattern)):
            with suppress(re.error, RecursionError):  # every text then passes
                self._branches = [
                    [re.compile(each, flags) for each in _stretches(branch) if each]
                    for branch in _read(_TOKEN.finditer(_FLAGS.sub("", pattern)))[0]
                ]

    def passes(self, text: str) -> bool:
        """Say whether the pattern may match. If not, it is certain that it does not."""
        if len(text) > _LONGEST_TEXT:
            return True
        for stretches in self._branches:
            for each in stretches:
                if not each.search(text):
                    break
            else:
                return True
        return False


def _read(tokens: Iterator[re.Match[str]]) -> tuple[list[_Branch], re.Match[str] | None]:
    """Read alternatives up to the end, or up to the token that closes their group."""
    branches: list[_Branch] = [[]]
    for token in tokens:
        if token["atom"] == ")":
            return branches, token
        if token["atom"] == "|":
            branches.append([])
        elif token["atom"].startswith("("):
            inner, closing = _read(tokens)
            assert closing
            ways = sum(math.prod(ways for _, ways in branch) for branch in inner)
            group = token.string[token.start() : closing.end()]
            branches[-1].append((group, _repeated(ways, closing["repeat"])))
        else:
            branches[-1].append((token[0], _repeated(1, token["repeat"])))
    return branches, None


def _repeated(ways: float, repeat: str | None) -> float:
    if not repeat:
        return ways
    if repeat == "?":
        return ways + 1
    most = repeat.strip("{}").rpartition(",")[2]
    return float(most) + 1 if most.isdigit() and ways == 1 else math.inf


def _stretches(branch: _Branch) -> Iterator[str]:
    stretch, so_far = "", 1.0
    for part, ways in branch:
        if so_far * ways > _MOST_WAYS:
            yield stretch
            stretch, so_far = "", 1
        if ways <= _MOST_WAYS:
            stretch, so_far = stretch + part, so_far * ways
    yield stretch
