"""Tries again, with growing pauses, when a platform or the inbox fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable

logger = logging.getLogger(__name__)

STORE_SECONDS = 30
"""How long a call to the inbox may hang before it counts as failed."""
ATTEMPTS = 3
"""For a call that fails with something other than an outage."""


def report(effect: str, error: Exception) -> None:
    """Logs an outage in one line, and any other error with its traceback."""
    logger.error("%s %s", effect, error, exc_info=not isinstance(error, Unavailable))


class StoreRetries:
    """Repeats calls to the inbox through an outage, which is logged once however many wait."""

    def __init__(self, adapter: str) -> None:
        self._adapter = adapter
        self._failing: set[Backoff] = set()

    async def until_done(self, call: Callable[[], Awaitable[None]]) -> None:
        """Repeats a call until it works. One that fails with no outage is logged and dropped."""
        backoff, faults = Backoff(longest=5), 0
        try:
            while True:
                try:
                    async with asyncio.timeout(STORE_SECONDS):
                        return await call()
                except (Unavailable, OSError) as error:
                    if not self._failing:
                        report(f"{self._adapter} is holding messages until the store works.", error)
                    self._failing.add(backoff)
                except Exception as error:
                    if (faults := faults + 1) == ATTEMPTS:
                        return report(f"{self._adapter} has skipped an event.", error)
                await backoff.wait()
        finally:
            self._failing.discard(backoff)
