"""Applies a commit's writes in SQL."""

from collections.abc import Sequence
from sqlite3 import Connection

from trunkline.bot.errors import Conflict, LeaseLost
from trunkline.bot.store import writes as w
from trunkline.bot.store.protocol import Fence

LIVE = "(expires IS NULL OR expires > ?)"
_ROWS = 32
"""In one statement. Each count of rows is a statement of its own to prepare and keep."""
_KEYS = 500
"""In one read. SQLite limits a statement's values, by default to 32,766."""
_UNTOUCHED = "queue = ? AND lane = ? AND key = ? AND holder IS NULL AND mark = ''"


def get(db: Connection, keys: Sequence[str], now: float) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for start in range(0, len(keys), _KEYS):
        some = keys[start : start + _KEYS]
        which = f"key IN ({','.join('?' * len(some))}) AND {LIVE}"
        found.update(db.execute(f"SELECT key, value FROM records WHERE {which}", (*some, now)))
    return found


class Changes:
    """Gathers a commit's changes to records. It reads the present values of `keys`."""

    def __init__(self, db: Connection, keys: Sequence[str], now: float) -> None:
        self.values = get(db, keys, now)
        self._now = now
        self._expiries: dict[str, float | None] = {}
        """Of those that are written anew."""
        self._changed: set[str] = set()

    def put(self, key: str, value: bytes, ttl: float | None) -> None:
        if ttl is not None and ttl <= 0:
            return self.drop(key)
        self.values[key] = value
        self._expiries[key] = None if ttl is None else self._now + ttl
        self._changed.add(key)

    def drop(self, key: str) -> None:
        self.values.pop(key, None)
        self._changed.add(key)

    def add(self, write: w.Add) -> int:
        before = self.values.get(write.key)
        total = whole(before) + write.amount
        if write.limit is not None and total > write.limit:
            raise Conflict(write)
        if before is None:
            self.put(write.key, b"%d" % total, write.ttl)
        else:
            self.values[write.key] = b"%d" % total
            self._changed.add(write.key)
        return total

    def save(self, db: Connection) -> None:
        fresh: list[object] = []
        updated: list[object] = []
        for key in self._changed:
            if key not in self.values:
                db.execute("DELETE FROM records WHERE key = ?", (key,))
            elif key in self._expiries:
                fresh += key, self.values[key], self._expiries[key]
            else:
                updated += key, self.values[key], None
        _insert(db, "REPLACE INTO records VALUES {}", fresh)
        upsert = "INSERT INTO records VALUES {} ON CONFLICT DO UPDATE SET value = excluded.value"
        _insert(db, upsert, updated)


def whole(value: bytes | None) -> int:
    """Read a record as a whole number, or as 0 if it holds none."""
    return int(value) if value and value.removeprefix(b"-").isdigit() else 0


def _insert(db: Connection, statement: str, values: Sequence[object]) -> None:
    """Insert rows of three values each, several to a statement."""
    for start in range(0, len(values), _ROWS * 3):
        some = values[start : start + _ROWS * 3]
        db.execute(statement.format(",".join(["(?,?,?)"] * (len(some) // 3))), some)


def commit(
    db: Connection, writes: Sequence[w.Write], fence: Fence | None, now: float
) -> dict[str, int]:
    sums: dict[str, int] = {}
    records = Changes(db, [each.key for each in writes if isinstance(each, (w.Add, w.Expect))], now)
    signal = _advance(db, fence) if fence else ""
    if signal is None:
        keys = [write.key for write in writes if isinstance(write, w.Add)]
        return {key: whole(records.values.get(key)) for key in keys}
    for write in writes:
        match write:
            case w.Add():
                sums[write.key] = records.add(write)
            case w.Put():
                records.put(write.key, write.value, write.ttl)
            case w.Drop():
                records.drop(write.key)
            case w.Expect():
                if records.values.get(write.key) != write.value:
                    raise Conflict(write)
            case w.Append() | w.Rewrite() | w.PutBlob() | w.DropLog():
                _write_log(db, write)
            case w.Enqueue() | w.Amend() | w.Withdraw() | w.Signal() | w.Hasten():
                _write_queue(db, write, signal, now)
            case w.NotStopped():
                if signal == w.STOP:
                    raise Conflict(write)
            case w.Mark() | w.Finish() | w.Postpone():
                if not fence:
                    raise LeaseLost(f"{type(write).__name__} needs a lease.")
                _write_leased(db, write, fence.number, now)
    records.save(db)
    return sums


def is_held(db: Connection, number: int, token: int) -> bool:
    query = "SELECT 1 FROM items WHERE number = ? AND token = ? AND holder IS NOT NULL"
    return db.execute(query, (number, token)).fetchone() is not None


def _advance(db: Connection, fence: Fence) -> str | None:
    """Take the lease to the fence's step, and give its item's signal. None if it has been there."""
    advanced = db.execute(
        "UPDATE items SET step = ?1 WHERE number = ?2 AND token = ?3 AND step < ?1 "
        "AND holder IS NOT NULL RETURNING signal",
        (fence.step, fence.number, fence.token),
    ).fetchall()
    if not advanced and not is_held(db, fence.number, fence.token):
        raise LeaseLost("The lease has ended.")
    return advanced[0][0] if advanced else None


def _write_log(db: Connection, write: w.Append | w.Rewrite | w.PutBlob | w.DropLog) -> None:
    match write:
        case w.Append(log, entry, index):
            # max() has a query to itself. With a condition on it, SQLite reads the whole log.
            appended = db.execute(
                "INSERT OR IGNORE INTO entries VALUES (?1, (SELECT next FROM (SELECT 1 + "
                "coalesce((SELECT max(position) FROM entries WHERE log = ?1), 0) AS next) "
                "WHERE ?3 IS NULL OR next = ?3), ?2)",
                (log, entry, index),
            )
            if not appended.rowcount:
                raise Conflict(write)
        case w.Rewrite(log, index, entry):
            db.execute(
                "UPDATE entries SET body = ? WHERE log = ? AND position = ?", (entry, log, index)
            )
        case w.PutBlob(log, name, None):
            db.execute("DELETE FROM blobs WHERE log = ? AND name = ?", (log, name))
        case w.PutBlob(log, name, data):
            db.execute("REPLACE INTO blobs VALUES (?, ?, ?)", (log, name, data))
        case w.DropLog(log):
            db.execute("DELETE FROM entries WHERE log = ?", (log,))
            db.execute("DELETE FROM blobs WHERE log = ?", (log,))


def _write_queue(
    db: Connection,
    write: w.Enqueue | w.Amend | w.Withdraw | w.Signal | w.Hasten,
    signal: str,
    now: float,
) -> None:
    """Apply a write to the queues. `signal` is the leased item's."""
    match write:
        case w.Enqueue(item, cap):
            length, same = db.execute(
                "SELECT count(*), max(iif(key = ?, number, NULL)) FROM items "
                "WHERE queue = ? AND lane = ?",
                (item.key, item.queue, item.lane),
            ).fetchone()
            if same:
                db.execute(
                    "UPDATE items SET body = ?, replaced = 1 WHERE number = ?", (item.body, same)
                )
            elif cap is not None and length > cap:
                raise Conflict(write)
            else:
                names = (item.queue, item.lane, item.key, item.conversation, item.pool, item.gate)
                stopped = signal == w.STOP and item.queue == "turn" and not item.gate
                db.execute(
                    "INSERT INTO items (queue, lane, key, conversation, pool, gate, due, first, "
                    "signal, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*names, now + item.delay, length == 0, w.STOP if stopped else "", item.body),
                )
        case w.Amend(queue, lane, key, body):
            db.execute(f"UPDATE items SET body = ? WHERE {_UNTOUCHED}", (body, queue, lane, key))
        case w.Withdraw(queue, lane, key, must):
            if not _remove(db, _UNTOUCHED, (queue, lane, key), now) and must:
                raise Conflict(write)
        case w.Signal(conversation, word, before):
            db.execute(
                "UPDATE items INDEXED BY items_by_conversation SET signal = ?, due = min(due, ?) "
                "WHERE conversation = ? AND queue = 'turn' AND signal != ? "
                "AND (gate = '' OR first AND number < ?)",
                (word, now, conversation, w.STOP, before),
            )
        case w.Hasten(conversation):
            db.execute(
                "UPDATE items INDEXED BY items_by_conversation SET due = min(due, ?) "
                "WHERE conversation = ? AND queue = 'turn' AND first",
                (now, conversation),
            )


def _write_leased(
    db: Connection, write: w.Mark | w.Finish | w.Postpone, number: int, now: float
) -> None:
    match write:
        case w.Mark(text):
            db.execute("UPDATE items SET mark = ? WHERE number = ?", (text, number))
        case w.Finish():
            if not _remove(db, "number = ? AND NOT replaced", (number,), now):
                db.execute(
                    "UPDATE items SET holder = NULL, attempts = 0, due = ? WHERE number = ?",
                    (now, number),
                )
        case w.Postpone(seconds, attempted):
            db.execute(
                "UPDATE items SET holder = NULL, due = ?, attempts = attempts - ? WHERE number = ?",
                (now + seconds, not attempted, number),
            )


def _remove(db: Connection, which: str, values: Sequence[object], now: float) -> bool:
    removed = db.execute(f"DELETE FROM items WHERE {which} RETURNING queue, lane, first", values)
    rows = removed.fetchall()
    for queue, lane, first in rows:
        if first:
            # The lane goes to the back of the line, so that a long one cannot starve the others.
            db.execute(
                "UPDATE items SET first = 1, due = max(due, ?) WHERE number = "
                "(SELECT min(number) FROM items WHERE queue = ? AND lane = ?)",
                (now, queue, lane),
            )
    return bool(rows)
