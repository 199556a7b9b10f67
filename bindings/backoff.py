"""Decides how long to pause before trying something again. Every retry uses this."""

import asyncio
import random


def pause_after(failures: int, *, first: float = 0.25, longest: float) -> float:
    """Choose a pause that doubles with each failure, unevenly so that replicas spread out."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.75, 1)


class Backoff:
    """Counts the failures of one loop, and waits between its attempts."""

    def __init__(self, longest: float, *, first: float = 0.25) -> None:
        self.failures = 0
        self._first = first
        self._longest = longest

    def reset(self) -> None:
        self.failures = 0

    async def wait(self, cause: Exception | None = None) -> None:
        """Pause, and for at least the `retry_after` of `cause`, if it has one."""
        self.failures += 1
        pause = pause_after(self.failures, first=self._first, longest=self._longest)
        await asyncio.sleep(max(getattr(cause, "retry_after", None) or 0, pause))
