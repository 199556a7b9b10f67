"""Keeps a full-text index in a SQLite file of this machine. It is derived, so it may be deleted.

A source, such as a file or a session, is put in whole, with a stamp that says how it then stood.
Several processes may share the file.
"""

import asyncio
import json
import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from trunkline.agents.words import TOKENIZER, indexed, terms_of
from trunkline.bindings.errors import TrunklineError
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import digest

logger = logging.getLogger(__name__)

T = TypeVar("T")

FOLDER = "search-index"
_MOST_RANKED = 20_000
"""Ranking takes time for each match, so past this many the commonest words are left out."""
_SCHEMA = f"""
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS sources (id TEXT PRIMARY KEY, stamp TEXT, problem TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS parts (id INTEGER PRIMARY KEY, source TEXT, text TEXT, about TEXT);
CREATE INDEX IF NOT EXISTS by_source ON parts (source);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(tags, title, body, tokenize = "{TOKENIZER}");
"""


class SearchError(TrunklineError):
    """The index cannot be used."""


@value_class
class Part:
    """Holds one thing that can be found: a section, or a question with its answer."""

    text: str
    about: Mapping[str, str]
    title: str = ""
    tags: Sequence[str] = ()
    """A search names the tags that it may see."""


@value_class
class Source:
    id: str
    stamp: str
    parts: Sequence[Part] = ()
    problem: str = ""
    """Why it has no parts, if it could not be read."""


@value_class
class Hit:
    source: str
    stamp: str
    text: str
    about: Mapping[str, str]


class Index:
    """Opens its file anew for each step, so that it notices when that has been deleted."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._lock = threading.Lock()

    async def sources(self) -> dict[str, Source]:
        """Read every source's stamp and problem, without its parts."""
        rows = await self._run(lambda db: db.execute("SELECT * FROM sources").fetchall())
        return {id: Source(id, stamp, problem=problem) for id, stamp, problem in rows}

    async def update(self, changed: Sequence[Source], gone: Collection[str] = ()) -> None:
        def update(db: sqlite3.Connection) -> None:
            ids = [(id,) for id in (*gone, *(each.id for each in changed))]
            of_source = "SELECT id FROM parts WHERE source = ?"
            db.executemany(f"DELETE FROM words WHERE rowid IN ({of_source})", ids)
            db.executemany("DELETE FROM parts WHERE source = ?", ids)
            db.executemany("DELETE FROM sources WHERE id = ?", ids)
            for source in changed:
                _insert(db, source)

        if changed or gone:
            await self._run(update)

    async def search(self, query: str, tags: Collection[str] | None, limit: int) -> list[Hit]:
        """Find the best parts that have any word of a query, among those with any of the tags."""

        def search(db: sqlite3.Connection) -> list[Hit]:
            match, least = _match(db, terms, tags)
            best = (
                "SELECT rowid AS id, bm25(words, 0, 2, 1) AS score FROM words "
                "WHERE words MATCH ? AND rowid >= ? ORDER BY score, id DESC LIMIT ?"
            )
            return _hits(db, f"JOIN ({best}) USING (id)", "ORDER BY score", match, least, limit)

        terms = await asyncio.to_thread(terms_of, query)
        return await self._run(search) if terms and (tags is None or tags) else []

    async def sources_with(self, query: str, key: str, values: Collection[str]) -> dict[str, str]:
        """Give the stamp of each source with a part that has every word, and one of these values.

        No query, or no values, is no condition.
        """
        terms, tests, given = await asyncio.to_thread(terms_of, query), ["1"], []
        if query:
            tests.append("parts.id IN (SELECT rowid FROM words WHERE words MATCH ?)")
            given.append("body: (" + " AND ".join(f'"{term}"' for term in terms) + ")")
        if values:
            tests.append("json_extract(about, ?) IN (SELECT value FROM json_each(?))")
            given += [f"$.{key}", json.dumps(list(values))]
        tables = "parts JOIN sources ON sources.id = source"
        select = f"SELECT source, stamp FROM {tables} WHERE {' AND '.join(tests)}"
        if query and not terms:
            return {}
        return await self._run(lambda db: dict(db.execute(select, given)))

    async def parts_of(self, source: str) -> list[Hit]:
        return await self._run(
            lambda db: _hits(db, "", "WHERE source = ? ORDER BY parts.id", source)
        )

    async def compact(self) -> None:
        """Merge the index, which until then keeps the words of what has been taken out."""
        await self._run(lambda db: db.execute("INSERT INTO words (words) VALUES ('optimize')"))

    async def remove(self) -> None:
        await asyncio.to_thread(self.file.unlink, missing_ok=True)

    async def _run(self, step: Callable[[sqlite3.Connection], T]) -> T:
        def attempt() -> T:
            self.file.parent.mkdir(mode=0o700, exist_ok=True)
            with closing(sqlite3.connect(self.file, timeout=30)) as db, db:
                db.executescript(_SCHEMA)
                return step(db)

        def run() -> T:
            with self._lock:
                try:
                    return attempt()
                except sqlite3.DatabaseError as error:
                    if not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                        raise
                    logger.warning("%s is damaged, so it is built again.", self.file)
                    self.file.unlink(missing_ok=True)
                    return attempt()

        try:
            return await asyncio.to_thread(run)
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SearchError(
                f"The search index in bot.data_dir cannot be used: {cause}."
            ) from None


def _insert(db: sqlite3.Connection, source: Source) -> None:
    db.execute("INSERT INTO sources VALUES (?, ?, ?)", (source.id, source.stamp, source.problem))
    for part in source.parts:
        text = part.text.encode(errors="replace").decode()
        stored = (source.id, text, json.dumps(part.about))
        row = db.execute("INSERT INTO parts VALUES (NULL, ?, ?, ?)", stored).lastrowid
        words = (row, " ".join(map(_tag, part.tags)), indexed(part.title), indexed(text))
        db.execute("INSERT INTO words (rowid, tags, title, body) VALUES (?, ?, ?, ?)", words)


def _tag(name: str) -> str:
    return f"{digest(name)}0"  # the stemmer leaves a word alone that ends in a digit


def _match(
    db: sqlite3.Connection, terms: Sequence[str], tags: Collection[str] | None
) -> tuple[str, int]:
    """Write the query, with the first row to rank. Only a large index leaves anything out."""

    def match(some: Sequence[str]) -> str:
        words = " OR ".join(f'"{term}"' for term in some)
        among = "" if tags is None else f" AND tags: ({' OR '.join(map(_tag, tags))})"
        return f"{{title body}}: ({words}){among}"

    def count(term: str) -> int:
        some = "SELECT 1 FROM words WHERE words MATCH ? LIMIT ?"
        found = db.execute(f"SELECT count(*) FROM ({some})", (match([term]), _MOST_RANKED + 1))
        return int(found.fetchone()[0])

    if (db.execute("SELECT max(id) FROM parts").fetchone()[0] or 0) * len(terms) <= _MOST_RANKED:
        return match(terms), 0
    counts, kept, total = {term: count(term) for term in terms}, list[str](), 0
    for term in sorted(terms, key=counts.__getitem__):
        if total and total + counts[term] > _MOST_RANKED:
            break
        kept.append(term)
        total += counts[term]
    newest = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT 1 OFFSET ?"
    oldest = total > _MOST_RANKED and db.execute(newest, (match(kept), _MOST_RANKED)).fetchone()
    return match(kept), oldest[0] if oldest else 0


def _hits(db: sqlite3.Connection, join: str, rest: str, *values: object) -> list[Hit]:
    tables = f"parts {join} JOIN sources ON sources.id = source"
    rows = db.execute(f"SELECT source, stamp, text, about FROM {tables} {rest}", values)
    return [Hit(source, stamp, text, json.loads(about)) for source, stamp, text, about in rows]
