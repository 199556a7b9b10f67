"""Which holders' processes are running, so that a restart need not wait out their leases.

Each holder locks a file, and the kernel unlocks it when the process ends, however it ends.
"""

import fcntl
from pathlib import Path
from typing import BinaryIO


class Presence:
    """Call it only inside a write transaction, which keeps `running` from racing `enter`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, BinaryIO] = {}

    def enter(self, holder: str) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if holder not in self._locks:
            self._locks[holder] = (self._folder / holder).open("wb")
        fcntl.flock(self._locks[holder], fcntl.LOCK_EX)

    def leave(self, holder: str) -> None:
        if lock := self._locks.pop(holder, None):
            (self._folder / holder).unlink(missing_ok=True)
            lock.close()

    def running(self) -> set[str]:
        found = set()
        for path in self._folder.glob("*"):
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
