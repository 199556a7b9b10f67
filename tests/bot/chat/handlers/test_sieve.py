import random
import re
import warnings

import pytest

from trunkline.bot.chat.handlers.sieve import Sieve

PIECES = [
    *"aab.^$|()))*+?{}],-# ",
    *(r"\b", r"\w", r"\(", r"\\", r"\1", r"\x61", "[ab]", "[^a]", "[]a]", "[^]]", r"[\])|]", "[(]"),
    *("(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?P<n>", "(?P=n)", "(?i:", "(?-i:", "(?x:"),
    *("(?i)", "(?x)", "(?#", "{2}", "{0}", "{1,2}", "{,2}", "{2,}", "{,}", "{300}"),
]


@pytest.mark.parametrize(
    "pattern",
    [r"\bOPS-(\d+)", r"(\w+)\+\+", r"(?i)outage|is down", r"\b[0-9a-f]{40}\b", r"(\w+\s?)+!"],
)
def test_ordinary_talk_is_ruled_out(pattern):
    assert not Sieve(pattern, re.compile(pattern).flags).passes("Could somebody look at my change?")


def test_no_text_that_matches_is_ever_ruled_out():
    chance, matches = random.Random(1), 0
    for _ in range(20_000):
        pattern = "".join(chance.choices(PIECES, k=chance.randint(1, 7)))
        try:
            with warnings.catch_warnings(action="error"):
                compiled = re.compile(pattern)
        except (re.error, Warning):
            continue
        sieve = Sieve(pattern, compiled.flags)
        for _ in range(10):
            text = "".join(chance.choices("aaabA ()]{},#", k=chance.randint(0, 6)))
            if compiled.search(text):
                matches += 1
                assert sieve.passes(text), (pattern, text)
    assert matches > 1000
