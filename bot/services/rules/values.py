"""Matches an argument's values against a rule's globs: strictly to let through, loosely to stop."""

import json
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from trunkline.agents.arguments import values_of
from trunkline.agents.permissions import fits
from trunkline.bot.services.commands import QUOTES

_LONGEST_NUMBER = 100


def all_fit(values: Sequence[object], globs: Sequence[str]) -> bool:
    """Say whether there are values, and each fits a glob just as it is."""

    def fit(texts: Iterable[str]) -> bool:
        return any(fits(text, glob) for text in texts for glob in globs)

    def stays_inside(value: object) -> bool:
        """Keep `docs/../secrets` from passing for `docs/*`."""
        climbs = isinstance(value, str) and ".." in value.split("/")
        return not climbs or fit([posixpath.normpath(str(value))])

    return bool(values) and all(fit(_texts(each)) and stays_inside(each) for each in values)


def any_fits(values: Iterable[object], globs: Sequence[str]) -> bool:
    """Say whether any value, in any way that a tool might read it, fits a glob."""
    folded = [_folded(glob).removeprefix("./") for glob in globs]
    readings = {each for value in values for text in _texts(value) for each in _readings(text)}
    return any(fits(reading, glob) for reading in readings for glob in folded)


def _texts(value: object) -> Iterator[str]:
    """Write a value as text. A whole number is both 5 and 5.0."""
    if isinstance(value, str):
        yield value
    elif value is not None:
        yield json.dumps(value)
        if type(value) is int or (isinstance(value, float) and value.is_integer()):
            yield from (f"{int(value)}", f"{int(value)}.0")


def _readings(text: str) -> Iterator[str]:
    """List a text, and what it means as words, as a path, as a number and as JSON."""
    yield (folded := _folded(text))
    for around in (QUOTES, f"{QUOTES}.,"):  # the built-in commands strip these from their words
        yield " ".join(filter(None, (word.strip(around) for word in folded.split())))
    if "/" in folded:
        yield folded.removeprefix("./")
        yield posixpath.normpath(folded).replace("//", "/")
    if len(folded) <= _LONGEST_NUMBER:
        with suppress(ValueError):
            yield from _texts(float(folded))
    if folded.startswith(("[", "{", '"')):
        with suppress(ValueError, RecursionError):
            inner = list(values_of({"": json.loads(text)}, {"properties": {"": {}}}))
            yield from map(_folded, inner)


def _folded(text: str) -> str:
    """Drop letter case, odd spacing, wide forms and invisible characters."""
    if not text.isascii():
        plain = unicodedata.normalize("NFKC", text)
        text = "".join(each for each in plain if unicodedata.category(each) != "Cf")
    return " ".join(text.casefold().split())
