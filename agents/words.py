"""Cuts texts and queries into the words that SQLite's full-text search compares. Pure."""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co So'"
MAX_TERMS = 64

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}ー"
"""Scripts whose words have no spaces between them, or carry their particles, and emoji."""
_ONE_UNSPACED = rf"([{_UNSPACED}])"
_RUN = rf"([{_UNSPACED}]+)|(?:(?![{_UNSPACED}])[\p{{L}}\p{{N}}\p{{M}}])+"
_OPTIONAL_MARKS = re.compile("[\u0591-\u05c7\u0640\u064b-\u065f\u0307\ufe0f\xad\u200b-\u200d]")
"""Hebrew and Arabic vowels, the dot that a Turkish İ leaves, and what cannot be seen."""
_COMMON = frozenset(
    """
    a about an and any are as at be been by can could did do does for from had has have how i if in
    into is it its me my of on or our should so some than that the their them then there these they
    this those to us was we were what when where which who why will with would you your
    """.split()  # noqa: SIM905
)


@cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex  # only once something is indexed or searched for, which happens in a thread

    return regex.compile(pattern)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
    return _OPTIONAL_MARKS.sub("", text.casefold())


def indexed(text: str) -> str:
    """Give a text as the index is to read it, with each unspaced character a word of its own."""
    return text if text.isascii() else _compiled(_ONE_UNSPACED).sub(r" \1 ", _folded(text))


def terms_of(query: str) -> list[str]:
    """List the words of a query, and for unspaced scripts each pair of characters.

    Nothing in a query is syntax. Common English words count only if it has no others.
    """
    terms = []
    for run in _compiled(_RUN).finditer(_folded(query[: 100 * MAX_TERMS])):
        terms += [" ".join(pair) for pair in pairwise(run[1] or "")] or [run[0]]
    unique = list(dict.fromkeys(terms))
    return ([term for term in unique if term not in _COMMON] or unique)[:MAX_TERMS]


def excerpt(text: str, query: str, length: int) -> str:
    """Cut a text down to the stretch that has most of a query's words."""
    if len(text) <= length:
        return text
    stems, step = [term.replace(" ", "")[:6] for term in terms_of(query)], length // 4

    def score(start: int) -> int:
        stretch = _folded(text[start : start + length - step])
        return sum(stem in stretch for stem in stems)

    start = min(max(range(0, len(text), step), key=score), len(text) - length)
    return "…" * (start > 0) + text[start : start + length] + "…" * (start + length < len(text))
