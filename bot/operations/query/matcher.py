"""Whether an entry matches a query."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence

from pydantic import JsonValue

from trunkline.bot.engine.redaction import read_arguments
from trunkline.bot.operations.query.parser import parse
from trunkline.bot.operations.query.tree import And, BadQuery, Node, Not, Or, Path, Regex, Term

REGEX_SECONDS = 1.0
"""The most time that regexes may have saved up. Each search earns a little, and spends its own."""
_EARNED_BY_SEARCH = 50e-6
_EARNED_BY_CHARACTER = 1e-6

_BY_NAME_ONLY = (("index",), ("at",))
"""A bare number would otherwise be found in nearly every entry."""

_Leaf = tuple[Path, str]


class Query:
    """One search of one log. Making it and using it may both raise `BadQuery`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tree = parse(text)
        self._seconds = REGEX_SECONDS

    def matches(self, entry: Mapping[str, JsonValue]) -> bool:
        leaves = list(_leaves(dict(entry), ()))
        if isinstance(kind := entry.get("kind"), str):
            leaves.append((("kind",), kind.replace("-", "")))
        return self._holds(self._tree, leaves)

    def _holds(self, node: Node, leaves: Sequence[_Leaf]) -> bool:
        match node:
            case Term():
                return any(node.text in text.casefold() for text in _under(node.path, leaves))
            case Regex():
                return any(self._search(node, text) for text in _under(node.path, leaves))
            case Not():
                return not self._holds(node.part, leaves)
            case And():
                return all(self._holds(part, leaves) for part in node.parts)
            case Or():
                return any(self._holds(part, leaves) for part in node.parts)

    def _search(self, node: Regex, text: str) -> bool:
        """A timeout for each search alone would let a regex take just under it on every entry."""
        earned = _EARNED_BY_SEARCH + len(text) * _EARNED_BY_CHARACTER
        self._seconds = min(self._seconds + earned, REGEX_SECONDS)
        began = time.thread_time()
        try:
            if self._seconds > 0:
                return bool(node.pattern.search(text, timeout=self._seconds))
            raise TimeoutError
        except (TimeoutError, MemoryError):
            problem = "This regex takes too long. Simplify it, or name a field to search."
            raise BadQuery(self._text, node.at, problem) from None
        finally:
            self._seconds -= time.thread_time() - began


def _leaves(value: JsonValue, path: Path) -> Iterator[_Leaf]:
    match value:
        case str():
            yield path, value
            is_json = path[-1] == "arguments" and "arguments" not in path[:-1]
            if is_json and isinstance(inside := read_arguments(value), dict):
                yield from _leaves(inside, path)
        case dict():
            for key, each in value.items():
                yield from _leaves(each, (*path, key.casefold()))
        case list():
            for place, each in enumerate(value):
                yield from _leaves(each, (*path, str(place)))
        case bool():
            yield path, json.dumps(value)
        case int() | float():
            yield path, str(value)


def _under(wanted: Path, leaves: Sequence[_Leaf]) -> Iterator[str]:
    for path, text in leaves:
        if _leads_to(wanted, path) if wanted else path not in _BY_NAME_ONLY:
            yield text


def _leads_to(wanted: Path, path: Path) -> bool:
    """`wanted` may start at any depth and stop short, and may leave out the places in lists."""
    if wanted[0] not in path:
        return False
    if not any(key.isdigit() for key in wanted):
        path = tuple(key for key in path if not key.isdigit())
    return any(path[start : start + len(wanted)] == wanted for start in range(len(path)))
