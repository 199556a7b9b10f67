"""Lists and restores a store's contents in SQL, for copies."""

import time
from collections.abc import Collection, Sequence
from sqlite3 import Connection

from trunkline.bot.store.protocol import StoredItem, StoredRecord
from trunkline.bot.store.sqlite.commit import LIVE
from trunkline.bot.store.sqlite.queues import ITEM, read_item

_PAGE = 500


def is_served(db: Connection, running: Collection[str]) -> bool:
    alive = db.execute("SELECT id FROM holders WHERE expires > ?", (time.time(),)).fetchall()
    return any(holder in running for (holder,) in alive)


def records(db: Connection, after: str) -> list[StoredRecord]:
    query = f"SELECT key, value, expires FROM records WHERE key > ? AND {LIVE} ORDER BY key LIMIT ?"
    return [StoredRecord(*row) for row in db.execute(query, (after, time.time(), _PAGE))]


def logs(db: Connection, after: str) -> list[str]:
    query = (
        "SELECT log FROM entries WHERE log > ?1 AND position = 1 "
        "UNION SELECT log FROM blobs WHERE log > ?1 ORDER BY log LIMIT ?2"
    )
    return [log for (log,) in db.execute(query, (after, _PAGE))]


def blobs(db: Connection, log: str) -> list[str]:
    query = "SELECT name FROM blobs WHERE log = ? ORDER BY name"
    return [name for (name,) in db.execute(query, (log,))]


def items(db: Connection, after: int) -> list[StoredItem]:
    rows = db.execute(
        f"SELECT number, token, attempts, mark, signal, due, holder, {ITEM} FROM items "
        "WHERE number > ? ORDER BY number LIMIT ?",
        (after, _PAGE),
    )
    return [
        StoredItem(
            item=read_item(item),
            number=number,
            token=token,
            attempts=attempts,
            mark=mark,
            signal=signal,
            due=due,
            held=holder is not None,
        )
        for number, token, attempts, mark, signal, due, holder, *item in rows
    ]


def last_number(db: Connection) -> int:
    query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'items'"
    return int(db.execute(query).fetchone()[0])


def restore(db: Connection, stored: Sequence[StoredItem], last_number: int) -> None:
    for each in stored:
        item = each.item
        names = (
            item.queue,
            item.lane,
            item.key,
            item.conversation,
            item.body,
            item.pool,
            item.gate,
        )
        db.execute(
            f"INSERT INTO items ({ITEM}, number, token, attempts, mark, signal, due, first) "
            "VALUES (?1, ?2, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
            "NOT EXISTS (SELECT 1 FROM items WHERE queue = ?1 AND lane = ?2))",
            (*names, each.number, each.token, each.attempts, each.mark, each.signal, each.due),
        )
    db.execute("DELETE FROM sqlite_sequence WHERE name = 'items'")
    db.execute("INSERT INTO sqlite_sequence VALUES ('items', ?)", (last_number,))
