"""Runs steps on one connection and thread. Those that arrive together share an fsync."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import FORMAT, check_format

T = TypeVar("T")

POLL_SECONDS = 0.05
"""How soon another process's commit is noticed."""
BUSY_SECONDS = 30
"""How long a step waits for another process's lock."""
_LOOK_UP_SECONDS = 0.1
"""SQLite's own wait cannot be interrupted, so it is kept this short, and repeated."""
BATCH = 256


@dataclass(slots=True)
class _Step:
    run: Callable[[sqlite3.Connection], Any]
    writes: bool
    durable: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Database:
    """Runs functions of a connection, each atomically, in the order in which they were given.

    One may be undone and run again, so its effects outside the database must bear repeating.
    """

    def __init__(self, path: Path, on_foreign_commit: Callable[[], None]) -> None:
        self._path = path
        self._on_foreign_commit = on_foreign_commit
        self._steps: queue.SimpleQueue[list[_Step] | None] = queue.SimpleQueue()
        self._gathered: list[_Step] = []
        self._closed = False
        self._syncing = True
        self._in_a_hurry = False
        self._locked_since: float | None = None

    async def open(self) -> None:
        try:
            connection = await asyncio.to_thread(self._connect)
        except (sqlite3.Error, OSError) as error:
            fix = "Check the path, and that you may write there."
            raise StoreError(f"The store {self._path} cannot be opened: {error}. {fix}") from error
        except asyncio.CancelledError:
            self.stop_waiting()  # the process cannot exit before that thread does
            raise
        self._loop = asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._work, args=[connection], daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._closed = True
        self.stop_waiting()
        self._hand_over()
        self._steps.put(None)
        await asyncio.to_thread(self._thread.join)

    def stop_waiting(self) -> None:
        self._in_a_hurry = True

    def step(
        self, run: Callable[[sqlite3.Connection], T], *, writes: bool, durable: bool = True
    ) -> asyncio.Future[T]:
        if self._closed:
            raise StoreError("The store is closed.")
        future: asyncio.Future[T] = self._loop.create_future()
        if not self._gathered:
            self._loop.call_soon(self._hand_over)
        self._gathered.append(_Step(run, writes, durable, future))
        return future

    async def empty_journal(self, now: float) -> None:
        """Rewrite the file and empty its journal, on a connection outside any transaction."""

        def checkpoint() -> bool:
            try:
                with closing(sqlite3.connect(self._path, timeout=BUSY_SECONDS)) as db:
                    with db:  # no scan shows an expired record, which still holds its text
                        db.execute("DELETE FROM records WHERE expires <= ?", (now,))
                    db.execute("VACUUM")  # a page that was rearranged keeps copies in its free part
                    return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            except sqlite3.Error as error:
                raise StoreError(f"{self._path} may still hold old text: {error}") from error

        if not await asyncio.to_thread(checkpoint):
            raise StoreError(f"{self._path}-wal is busy, and may still hold old text. Try again.")

    async def back_up(self, file: Path) -> None:
        """Copy the file in one read transaction of its own, which holds up no writer."""

        def vacuum() -> None:
            with closing(sqlite3.connect(self._path, timeout=BUSY_SECONDS)) as db:
                db.execute("VACUUM INTO ?", (str(file.absolute()),))

        try:
            await asyncio.to_thread(vacuum)
        except sqlite3.Error as error:
            raise StoreError(f"The store {self._path} could not be backed up: {error}") from error

    def _hand_over(self) -> None:
        """Give the thread this loop turn's steps together, as waking it costs more than one."""
        steps, self._gathered = self._gathered, []
        for start in range(0, len(steps), BATCH):
            self._steps.put(steps[start : start + BATCH])

    def _connect(self) -> sqlite3.Connection:
        self._path.touch(mode=0o600)
        db = sqlite3.connect(
            self._path,
            timeout=_LOOK_UP_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        try:
            self._when_unlocked(db, lambda: self._prepare(db))
        except BaseException:
            db.close()
            raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = ON")  # erased text must not linger in free pages
        db.execute("PRAGMA temp_store = MEMORY")  # or each savepoint's pages may go to a file
        db.execute("PRAGMA cache_size = -8192")
        db.execute("BEGIN IMMEDIATE")
        (found,) = db.execute("PRAGMA user_version").fetchone()
        check_format(str(self._path), found)
        if found == 0:
            for statement in files(__package__).joinpath("schema.sql").read_text().split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT}")
        db.execute("COMMIT")

    def _work(self, connection: sqlite3.Connection) -> None:
        version, poll_at, closing_down = None, 0.0, False
        with closing(connection) as db:
            while not closing_down:
                taken = self._take()
                closing_down = None in taken
                if batch := [step for steps in taken for step in steps or ()]:
                    self._run(db, batch)
                    self._loop.call_soon_threadsafe(_deliver, batch)
                if time.monotonic() >= poll_at:
                    poll_at = time.monotonic() + POLL_SECONDS
                    if version != (version := _data_version(db)):
                        self._loop.call_soon_threadsafe(self._on_foreign_commit)

    def _take(self) -> list[list[_Step] | None]:
        taken: list[list[_Step] | None] = []
        with suppress(queue.Empty):
            taken.append(self._steps.get(timeout=POLL_SECONDS))
            while sum(len(steps or ()) for steps in taken) < BATCH:
                taken.append(self._steps.get_nowait())
        return taken

    def _run(self, db: sqlite3.Connection, batch: list[_Step]) -> None:
        writing = [step for step in batch if step.writes]

        def transaction() -> None:
            if writing:
                self._sync(db, any(step.durable for step in writing))
            db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            # A savepoint copies each page that its step changes, and a step seldom fails half way.
            if not all(_run_step(db, step) for step in batch):
                _start_over(db, batch)
            db.execute("COMMIT")

        try:
            self._when_unlocked(db, transaction)
            if writing:
                self._locked_since = None
        except (sqlite3.Error, OSError) as error:
            for step in batch:
                step.error = StoreError(f"The store {self._path} failed: {error}")

    def _when_unlocked(self, db: sqlite3.Connection, transaction: Callable[[], None]) -> None:
        """Run a transaction, and again while another process has the lock."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                return transaction()
            except (sqlite3.Error, OSError) as error:
                with suppress(sqlite3.Error):  # after some errors SQLite has already rolled back
                    db.execute("ROLLBACK")
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                self._locked_since = self._locked_since or time.monotonic()
                if time.monotonic() > (self._locked_since + 1 if self._in_a_hurry else deadline):
                    raise
                time.sleep(0.005)  # changing the journal mode ignores SQLite's own wait

    def _sync(self, db: sqlite3.Connection, wanted: bool) -> None:
        """Turn fsync on or off. Without it a power cut may undo a commit, but corrupts nothing."""
        if wanted != self._syncing:
            db.execute(f"PRAGMA synchronous = {'FULL' if wanted else 'NORMAL'}")
            self._syncing = wanted


def _data_version(db: sqlite3.Connection) -> object:
    try:
        return db.execute("PRAGMA data_version").fetchone()
    except sqlite3.Error:
        return None  # that wakes the worker, whose next step reports the error


def _run_step(db: sqlite3.Connection, step: _Step) -> bool:
    """Run a step, and return False if it failed after it had written."""
    changes, step.error = db.total_changes, None
    try:
        step.result = step.run(db)
    except (sqlite3.OperationalError, OSError):
        raise  # a full disk or an I/O error may have ended the whole transaction
    except Exception as error:
        step.error = error
    return not step.error or db.total_changes == changes


def _start_over(db: sqlite3.Connection, batch: list[_Step]) -> None:
    db.execute("ROLLBACK")
    db.execute("BEGIN IMMEDIATE")
    for step in batch:
        db.execute("SAVEPOINT step")
        if not _run_step(db, step):
            db.execute("ROLLBACK TO step")
        db.execute("RELEASE step")


def _deliver(batch: list[_Step]) -> None:
    for step in batch:
        if step.future.cancelled():
            continue
        if step.error:
            step.future.set_exception(step.error)
        else:
            step.future.set_result(step.result)
