"""The records of one commit: read in one statement, changed in memory, and written in few."""

from collections.abc import Sequence
from sqlite3 import Connection

from trunkline.bot.errors import Conflict
from trunkline.bot.store.writes import Add

LIVE = "(expires IS NULL OR expires > ?)"
_ROWS = 32
"""In one statement. Each count of rows is a statement of its own to prepare and keep."""


def get(db: Connection, keys: Sequence[str], now: float) -> dict[str, bytes]:
    query = f"SELECT key, value FROM records WHERE key IN ({','.join('?' * len(keys))}) AND {LIVE}"
    return dict(db.execute(query, (*keys, now))) if keys else {}


class Changes:
    """`keys` are those whose present values matter."""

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

    def add(self, write: Add) -> int:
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
    """A record that holds no number counts as 0."""
    return int(value) if value and value.removeprefix(b"-").isdigit() else 0


def _insert(db: Connection, statement: str, values: Sequence[object]) -> None:
    """Three values make a row."""
    for start in range(0, len(values), _ROWS * 3):
        some = values[start : start + _ROWS * 3]
        db.execute(statement.format(",".join(["(?,?,?)"] * (len(some) // 3))), some)
