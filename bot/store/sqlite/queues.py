"""Keeps the queues and the rate limits in SQL, and tells which holders still run."""

import fcntl
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any, BinaryIO, get_args

from trunkline.bot.errors import LeaseLost
from trunkline.bot.store.protocol import Backlog, Claimed, Lease, Queued, StoredItem
from trunkline.bot.store.writes import STOP, Item, Queue

_ITEM = "queue, lane, key, conversation, body, pool, gate"
_READY = """
    first AND holder IS NULL AND pool = :pool AND queue = :queue AND due <= :now AND NOT EXISTS (
        SELECT 1 FROM items AS earlier
        WHERE earlier.queue = 'control' AND earlier.lane = items.gate
        AND earlier.number < items.number
    )
"""
_LOST = "This process was silent for longer than store.lease_seconds."
_QUEUES = get_args(Queue)
_SOONEST = "SELECT min(due) FROM items WHERE first AND holder IS NULL AND pool = ?2"
_OUTLOOK = (
    "SELECT (SELECT 1 FROM holders WHERE id = ?1), "
    f"({_SOONEST} AND queue IN {_QUEUES} AND due > ?3), "
    + ", ".join(f"({_SOONEST} AND queue = '{queue}')" for queue in _QUEUES)
)
"""Whether a holder is alive, when the next item falls due, and since when each queue has waited."""


class Presence:
    """Tells which holders' processes are running, so that a restart need not wait out their leases.

    Each holder locks a file, which the kernel unlocks however the process ends. Call this only
    inside a write transaction, which keeps `running` from racing `enter`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, BinaryIO] = {}

    def enter(self, holder: str) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if holder not in self._locks:
            self._locks[holder] = (self._folder / holder).open("wb")
        fcntl.flock(self._locks[holder], fcntl.LOCK_EX)

    def leave_all_but(self, holders: Collection[str]) -> None:
        for holder in self._locks.keys() - holders:
            self.leave(holder)

    def leave(self, holder: str) -> None:
        if lock := self._locks.pop(holder, None):
            (self._folder / holder).unlink(missing_ok=True)
            lock.close()

    def running(self) -> set[str]:
        found = set()
        # Not `glob`, which from Python 3.13 takes any error for an empty folder.
        for path in self._folder.iterdir() if self._folder.exists() else ():
            with path.open("rb") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    found.add(path.name)
                else:
                    path.unlink()
        return found

    def close(self) -> None:
        """Let go as a dying process does. It needs no transaction."""
        while self._locks:
            self._locks.popitem()[1].close()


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


def _read_item(columns: Sequence[Any]) -> Item:
    queue, lane, key, conversation, body, pool, gate = columns
    return Item(
        queue=queue, lane=lane, key=key, conversation=conversation, body=body, pool=pool, gate=gate
    )


def join(db: Connection, holder: str, seconds: float) -> None:
    db.execute("REPLACE INTO holders VALUES (?, ?)", (holder, time.time() + seconds))


def renew(db: Connection, holder: str, seconds: float) -> None:
    now = time.time()
    found = db.execute("SELECT expires FROM holders WHERE id = ?", (holder,)).fetchone()
    if not found:
        raise LeaseLost(_LOST)
    is_late = found[0] < now + seconds / 2
    db.execute(
        "UPDATE holders SET expires = max(expires, ?) WHERE id = ? OR ?",
        (now + seconds, holder, is_late),
    )


def reap(db: Connection, presence: Presence) -> None:
    """Free the leases of holders that fell silent, or whose process is gone."""
    running, alive = presence.running(), []
    for holder, expires in db.execute("SELECT id, expires FROM holders").fetchall():
        if expires <= time.time() or holder not in running:
            release(db, holder, attempted=True)
        else:
            alive.append(holder)
    presence.leave_all_but(alive)  # or each join that fails, as on a full disk, keeps a file open


def release(db: Connection, holder: str, *, attempted: bool) -> None:
    db.execute("DELETE FROM holders WHERE id = ?", (holder,))
    # A send that was cut short may have arrived, so it counts however its lease ended.
    db.execute(
        "UPDATE items SET holder = NULL, attempts = attempts - (? AND queue != 'outbox') "
        "WHERE holder = ?",
        (not attempted, holder),
    )


def is_served(db: Connection, running: Collection[str]) -> bool:
    alive = db.execute("SELECT id FROM holders WHERE expires > ?", (time.time(),)).fetchall()
    return any(holder in running for (holder,) in alive)


def claim(
    db: Connection, holder: str, pool: str, room: Mapping[Queue, int], only: str, now: float
) -> Claimed:
    alive, due, *earliest = db.execute(_OUTLOOK, (holder, pool, now)).fetchone()
    if not alive:
        raise LeaseLost(_LOST)
    waiting = {
        queue for queue, at in zip(_QUEUES, earliest, strict=True) if at is not None and at <= now
    }
    leases, ready = [], f"{_READY} AND conversation = :only" if only else _READY
    values = {"holder": holder, "pool": pool, "now": now, "only": only}
    for queue, limit in room.items():
        if queue not in waiting or limit <= 0:
            continue
        rows = db.execute(
            "UPDATE items SET holder = :holder, token = token + 1, step = 0, replaced = 0, "
            "attempts = attempts + 1 WHERE number IN "
            f"(SELECT number FROM items WHERE {ready} ORDER BY due LIMIT :limit) "
            f"RETURNING due, number, token, attempts, mark, signal, {_ITEM}",
            {**values, "queue": queue, "limit": limit},
        )
        leases += [Lease(_read_item(row[6:]), *row[1:6]) for row in sorted(rows)]
    signals = db.execute(
        "SELECT number, signal FROM items WHERE holder = ? AND signal != ''", (holder,)
    )
    return Claimed(leases, dict(signals), None if due is None else due - now)


def queued(db: Connection, conversation: str | None) -> list[Queued]:
    which, values = ("conversation = ?", [conversation]) if conversation else ("1", [])
    rows = db.execute(
        f"SELECT number, holder IS NOT NULL, mark != '', signal, {_ITEM} FROM items "
        f"WHERE {which} ORDER BY number",
        values,
    )
    return [
        Queued(_read_item(item), number, bool(held), bool(held or marked), signal == STOP)
        for number, held, marked, signal, *item in rows
    ]


def backlog(db: Connection, pool: str, now: float) -> dict[Queue, Backlog]:
    rows = db.execute(
        "SELECT queue, count(holder), sum(holder IS NULL AND due <= :now), "
        "sum(holder IS NULL AND due > :now), "
        "max(CASE WHEN holder IS NULL AND due <= :now THEN :now - due ELSE 0 END) "
        "FROM items WHERE pool = :pool GROUP BY queue",
        {"pool": pool, "now": now},
    )
    return {queue: Backlog(*counts) for queue, *counts in rows}


def items(db: Connection, after: int, limit: int) -> list[StoredItem]:
    rows = db.execute(
        f"SELECT number, token, attempts, mark, signal, due, holder, {_ITEM} FROM items "
        "WHERE number > ? ORDER BY number LIMIT ?",
        (after, limit),
    )
    return [
        StoredItem(
            item=_read_item(item),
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


def restore(db: Connection, stored: Sequence[StoredItem], last_number: int) -> None:
    for each in stored:
        item = each.item
        names = (item.queue, item.lane, item.key, item.conversation, item.pool, item.gate)
        state = (each.number, each.token, each.attempts, each.mark, each.signal, each.due)
        db.execute(
            "INSERT INTO items (queue, lane, key, conversation, pool, gate, body, "
            "number, token, attempts, mark, signal, due, first) "
            "VALUES (?1, ?2, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
            "NOT EXISTS (SELECT 1 FROM items WHERE queue = ?1 AND lane = ?2))",
            (*names, item.body, *state),
        )
    db.execute("DELETE FROM sqlite_sequence WHERE name = 'items'")
    db.execute("INSERT INTO sqlite_sequence VALUES ('items', ?)", (last_number,))
