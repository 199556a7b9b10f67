"""Sliding windows of bookings in SQL."""

import time
from collections.abc import Mapping
from sqlite3 import Connection


def reserve_send(db: Connection, key: str, calls: int, seconds: float) -> float:
    now = time.time()
    db.execute("DELETE FROM bookings WHERE expires <= ?", (now,))
    oldest_that_counts = db.execute(
        "SELECT at FROM bookings WHERE key = ? ORDER BY at DESC LIMIT 1 OFFSET ?", (key, calls - 1)
    ).fetchone()
    at = max(now, oldest_that_counts[0] + seconds) if oldest_that_counts else now
    db.execute("INSERT INTO bookings VALUES (?, ?, ?)", (key, at, at + seconds))
    return at - now


def recent_sends(db: Connection, windows: Mapping[str, float]) -> dict[str, int]:
    now = time.time()
    query = "SELECT count(*) FROM bookings WHERE key = ? AND at > ?"
    return {
        key: db.execute(query, (key, now - seconds)).fetchone()[0]
        for key, seconds in windows.items()
    }
