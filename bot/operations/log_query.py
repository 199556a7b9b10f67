"""Searches a session's log with a Lucene-like query. NOT binds tightest, then AND, then OR."""

import json
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from unicodedata import east_asian_width

import regex
from pydantic import JsonValue

from trunkline.bindings.values import value_class
from trunkline.bot.engine.redaction import read_arguments
from trunkline.bot.errors import BadCommand

MAX_LENGTH = 2000
MAX_DEPTH = 32
MAX_UNROLLED = 100_000
REGEX_SECONDS = 1.0
"""The most time that regexes may have saved up. Each search earns a little, and spends its own."""
_EARNED_BY_SEARCH = 50e-6
_EARNED_BY_CHARACTER = 1e-6

_BY_NAME_ONLY = (("index",), ("at",))
"""A bare number would otherwise be found in nearly every entry."""

_CONTEXT = 35

Path = tuple[str, ...]
"""Case-folded keys. The empty path means any field."""
_Leaf = tuple[Path, str]
_Test = Callable[[Sequence[_Leaf]], bool]
"""Says whether a part of a query holds for an entry, given as its values."""
_Search = Callable[["regex.Pattern[str]", int, str], bool]


class BadQuery(BadCommand):
    """Says what is wrong with a query, with a caret under the offset `at`."""

    def __init__(self, query: str, at: int, problem: str) -> None:
        start = max(at - _CONTEXT, 0)
        shown = "".join(c if c.isprintable() else " " for c in query[start : at + _CONTEXT])
        width = sum(2 if east_asian_width(c) in "WF" else 1 for c in shown[: at - start])
        super().__init__(f"Bad query at column {at + 1}. {problem}\n  {shown}\n  {' ' * width}^")
        self.at = at


class Query:
    """Tests the entries of one log. Making it and using it may both raise `BadQuery`."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise BadQuery(text, MAX_LENGTH, f"A query may have {MAX_LENGTH:,} characters.")
        self._text = text
        self._test = _Parser(text, self._search).whole()
        self._seconds = REGEX_SECONDS

    def matches(self, entry: Mapping[str, JsonValue]) -> bool:
        leaves = list(_leaves(dict(entry), ()))
        if isinstance(kind := entry.get("kind"), str):
            leaves.append((("kind",), kind.replace("-", "")))
        return self._test(leaves)

    def _search(self, pattern: "regex.Pattern[str]", at: int, text: str) -> bool:
        """Run the regex at the offset `at` within the time that all of this query's searches share.

        A timeout for each search alone would let a regex take just under it on every entry.
        """
        earned = _EARNED_BY_SEARCH + len(text) * _EARNED_BY_CHARACTER
        self._seconds = min(self._seconds + earned, REGEX_SECONDS)
        began = time.thread_time()
        try:
            if self._seconds > 0:
                return bool(pattern.search(text, timeout=self._seconds))
            raise TimeoutError
        except (TimeoutError, MemoryError):
            problem = "This regex takes too long. Simplify it, or name a field to search."
            raise BadQuery(self._text, at, problem) from None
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


def _any_under(wanted: Path, holds: Callable[[str], bool]) -> _Test:
    return lambda leaves: any(holds(text) for path, text in leaves if _leads_to(wanted, path))


def _leads_to(wanted: Path, path: Path) -> bool:
    """Match a path. `wanted` may start at any depth, stop short, and leave out lists' indexes."""
    if not wanted:
        return path not in _BY_NAME_ONLY
    if wanted[0] not in path:
        return False
    if not any(key.isdigit() for key in wanted):
        path = tuple(key for key in path if not key.isdigit())
    return any(path[start : start + len(wanted)] == wanted for start in range(len(path)))


_QUOTES = '"\u201c\u201d'
# A regex ends at its second slash, and the term ends there too. So /var/log/app.log is a word.
_VALUE = rf"""
    (?P<open>\() | (?P<close>\)) | (?P<end>\Z)
    | [{_QUOTES}] (?P<phrase>(?:\\.|[^\\{_QUOTES}])*) [{_QUOTES}]
    | (?P<unclosed>[{_QUOTES}])
    | / (?P<regex>(?:\\.|[^\\/])+) / (?=[\s)]|\Z)
    | (?P<word>[^\s(){_QUOTES}]+)
"""
_FLAGS = re.VERBOSE | re.DOTALL | re.IGNORECASE
_AFTER_FIELD = re.compile(_VALUE, _FLAGS)
_TOKEN = re.compile(
    rf"""\s* (?:
    (?P<field>[^\W\d][\w-]*(?:\.[\w-]+)*) : (?!//)
    | (?P<operator>AND|OR|NOT) (?=[\s(){_QUOTES}]|\Z)
    | {_VALUE})""",
    _FLAGS,
)
_ESCAPE = re.compile(rf"\\([\\{_QUOTES}])")
_REPEAT = re.compile(r"\+|\{([0-9]+)")
_VERBOSE = re.compile(r"\(\?[a-zA-Z]*x")


@value_class
class _Token:
    kind: str
    text: str
    at: int
    end: int


class _Parser:
    """Turns a query into a test. Its regexes are run through `search`."""

    def __init__(self, query: str, search: _Search) -> None:
        self._query = query
        self._search = search
        self._next = self._read(_TOKEN, 0)

    def whole(self) -> _Test:
        test = self._any_of((), 0)
        if self._next.kind != "end":
            raise BadQuery(self._query, self._next.at, "This ) closes nothing.")
        return test

    def _any_of(self, path: Path, depth: int) -> _Test:
        parts = [self._all_of(path, depth)]
        while self._next.kind == "OR":
            self._take()
            parts.append(self._all_of(path, depth))
        return lambda leaves: any(part(leaves) for part in parts)

    def _all_of(self, path: Path, depth: int) -> _Test:
        parts = [self._one(path, depth)]
        while self._next.kind not in ("OR", "close", "end"):
            if self._next.kind == "AND":
                self._take()
            parts.append(self._one(path, depth))
        return lambda leaves: all(part(leaves) for part in parts)

    def _one(self, path: Path, depth: int) -> _Test:
        token = self._take()
        match token.kind:
            case "NOT" | "open" if depth == MAX_DEPTH:
                problem = f"A query may nest {MAX_DEPTH} deep."
            case "NOT":
                negated = self._one(path, depth + 1)
                return lambda leaves: not negated(leaves)
            case "open":
                inside = self._any_of(path, depth + 1)
                if self._take().kind == "close":
                    return inside
                problem = "This ( is never closed."
            case "field":
                return self._one((*path, *token.text.casefold().split(".")), depth)
            case "word" | "phrase":
                words = _ESCAPE.sub(r"\1", token.text) if token.kind == "phrase" else token.text
                wanted = words.casefold()
                return _any_under(path, lambda text: wanted in text.casefold())
            case "regex":
                pattern = _compile_pattern(self._query, token.at + 1, token.end - 1)
                return _any_under(path, lambda text: self._search(pattern, token.at, text))
            case "unclosed":
                problem = "This quote is never closed."
            case "AND" | "OR":
                problem = f"{token.kind} needs a term before it. Quote it to search for the word."
            case _:
                problem = "A term is missing here."
        raise BadQuery(self._query, token.at, problem)

    def _take(self) -> _Token:
        token = self._next
        self._next = self._read(_AFTER_FIELD if token.kind == "field" else _TOKEN, token.end)
        return token

    def _read(self, pattern: re.Pattern[str], start: int) -> _Token:
        found = pattern.match(self._query, start)
        if not found or not found.lastgroup:
            problem = "Put the value right after the colon, or put the whole term in quotes."
            raise BadQuery(self._query, start, problem)
        kind, text = found.lastgroup, found[found.lastgroup]
        at = found.end() - len(found[0].lstrip())
        return _Token(text.upper() if kind == "operator" else kind, text, at, found.end())


def _compile_pattern(query: str, start: int, end: int) -> "regex.Pattern[str]":
    """Compile a /regex/ in `re`'s syntax. `regex` runs it, since only that takes a timeout."""
    source = query[start:end]
    if verbose := _VERBOSE.search(source):  # its spaces and comments could hide a repeat's size
        raise BadQuery(query, start + verbose.start(), "A regex cannot have the flag x.")
    if _unrolled_size(source) > MAX_UNROLLED:
        raise BadQuery(query, start, "This regex repeats too much. Use * or smaller counts.")
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(source)  # refuses recursion, with which `regex` can fill the memory
        return regex.compile(source, regex.IGNORECASE, cache_pattern=False)
    except re.error as error:
        problem = f"The regex is wrong: {error.msg}."
        raise BadQuery(query, start + min(error.pos or 0, len(source)), problem) from None
    except RecursionError:
        raise BadQuery(query, start, "This regex nests too deeply.") from None
    except (regex.error, OverflowError, ValueError) as error:
        raise BadQuery(query, start, f"The regex is wrong: {error}.") from None


def _unrolled_size(source: str) -> int:
    """Estimate a regex's size once `regex` has copied what it repeats, which has no timeout.

    Any group's repeat is taken to hold all the others.
    """
    factor, size = 1, len(source)
    for found in _REPEAT.finditer(source):
        copies = int(found[1] or 1) + 1
        if source.endswith((")", "}"), 0, found.start()):
            factor *= copies
        else:
            size += copies
    return factor * size
