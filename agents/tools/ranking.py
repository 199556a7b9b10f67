"""Ranks tools by how well their names and descriptions fit a query. It blocks, so use a thread."""

import math
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing

from trunkline.agents.models.protocol import ToolSpec
from trunkline.agents.tools.find import words_of
from trunkline.agents.tools.synonyms import ACTIONS, THINGS
from trunkline.agents.words import TOKENIZER, indexed, terms_of

_FIELDS = {"name": 1.0, "summary": 0.75, "details": 0.35}
"""What a word counts for, by where in a tool it stands."""
_SYNONYM = 0.8
_ACTION = 0.7
"""A tool that does something else to the right thing is nearer than the other way round."""
_WHOLE_NAME = 0.2
"""The bonus for a tool whose name holds nothing but what was asked for."""
_FILLERS = frozenset(
    {"up", "out", "off", "down", "back", "over", "something", "s", "tool", "tools"}
)
_GROUPS = [
    [word.replace("_", " ") for word in line.split()] for line in (ACTIONS + THINGS).splitlines()
]
_ACTION_WORDS = {word.replace("_", " ") for word in ACTIONS.split()}
_DETAILS_CHARACTERS = 2000


def rank(specs: Sequence[ToolSpec], query: str) -> list[str]:
    """Name the tools that have any word of a query or a synonym of one, best first.

    A word counts once for a tool, and for more the fewer tools have it. A name in full wins.
    """
    scores, in_name = defaultdict[int, float](float), Counter[int]()
    with closing(sqlite3.connect(":memory:")) as db:
        index = _Index(db, specs)
        for term, synonyms in index.meanings(query).items():
            own, alike = index.weights([term]), index.weights([term, *synonyms])
            rare = _rarity(len(alike), len(specs))
            rarer = (rare + _rarity(len(own), len(specs))) / 2
            worth = _ACTION if synonyms and synonyms <= _ACTION_WORDS else 1
            for row, weight in alike.items():
                scores[row] += worth * max(own.get(row, 0) * rarer, _SYNONYM * weight * rare)
                in_name[row] += weight == _FIELDS["name"]
    for row, count in in_name.items():
        scores[row] *= 1 + _WHOLE_NAME * min(count / len(words_of(specs[row].name) or [""]), 1)
    written = set(re.findall(r"[\w-]+", query.lower()))
    names = [spec.name.lower() for spec in specs]
    # In a sentence, a name of one word may be just a word.
    named = {
        row
        for row, name in enumerate(names)
        if name in written and (len(words_of(specs[row].name)) > 1 or written.issubset(names))
    }
    best = sorted(
        named | scores.keys(),
        key=lambda row: (row not in named, -scores.get(row, 0), len(names[row]), names[row]),
    )
    return [specs[row].name for row in best]


def _rarity(having: int, total: int) -> float:
    return math.log(1 + total / (having + 0.5))


class _Index:
    """Holds the tools and the synonyms in SQLite, which knows `deploys` for `deploying`."""

    def __init__(self, db: sqlite3.Connection, specs: Sequence[ToolSpec]) -> None:
        self._db = db
        for table, columns in (("tools", ", ".join(_FIELDS)), ("query", "text")):
            db.execute(
                f'CREATE VIRTUAL TABLE {table} USING fts5({columns}, tokenize="{TOKENIZER}")'
            )
        rows = ((row, *_fields(spec)) for row, spec in enumerate(specs))
        db.executemany("INSERT INTO tools (rowid, name, summary, details) VALUES (?,?,?,?)", rows)

    def meanings(self, query: str) -> dict[str, set[str]]:
        """Give each word of a query, and each known phrase in it, with its synonyms."""
        query = re.sub(r"[a-z]+[A-Z]\w*", lambda it: " ".join([it[0], *words_of(it[0])]), query)
        terms = [term for term in terms_of(query) if term not in _FILLERS]
        self._db.executemany(
            "INSERT INTO query VALUES (?)", [(it,) for it in (*terms, _text(query))]
        )
        meanings = defaultdict[str, set[str]](set, {term: set() for term in terms})
        for group in _GROUPS:
            for word in group:
                for row in self._rows("query", f'"{word}"'):
                    if row <= len(terms) or " " in word:
                        meanings[terms[row - 1] if row <= len(terms) else word].update(group)
        return meanings

    def weights(self, terms: Sequence[str]) -> dict[int, float]:
        """Give each tool that has one of the terms the weight of the best field that has it."""
        either = " OR ".join(f'"{term}"' for term in terms)
        return {
            row: weight
            for field, weight in reversed(_FIELDS.items())
            for row in self._rows("tools", f"{field}: ({either})")
        }

    def _rows(self, table: str, match: str) -> list[int]:
        found = self._db.execute(f"SELECT rowid FROM {table} WHERE {table} MATCH ?", [match])
        return [row for (row,) in found]


def _fields(spec: ToolSpec) -> tuple[str, str, str]:
    summary, *rest = re.split(r"(?<=[.!?])\s|\n\n", spec.description.strip(), maxsplit=1)
    properties = spec.parameters.get("properties")
    for name, schema in properties.items() if isinstance(properties, dict) else ():
        rest += words_of(name)
        if isinstance(schema, dict):
            rest += [str(schema.get(key, "")) for key in ("description", "enum")]
    return " ".join(words_of(spec.name)), _text(summary), _text(" ".join(rest))


def _text(text: str) -> str:
    return indexed(text[:_DETAILS_CHARACTERS])
