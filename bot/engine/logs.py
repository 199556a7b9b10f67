"""Logs what goes wrong in jobs: an outage once, however many meet it, and each failed item."""

import logging
import sys
import time
from contextvars import ContextVar

from trunkline.bot.store.writes import Item

logger = logging.getLogger(__name__)

conversation = ContextVar("conversation", default="")
session = ContextVar("session", default="")
"""What the running task is working on, for the lines that it logs."""
QUIET_SECONDS = 60
"""A cause that has not come up for this long is news again."""
_REMEMBERED = 100


class OutageLog:
    """Logs the cause that it is called with, unless it has done so lately."""

    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def __call__(self, cause: Exception) -> None:
        text, now = str(cause), time.monotonic()
        if now > self._last.pop(text, -QUIET_SECONDS) + QUIET_SECONDS:
            logger.error("%s Nothing is lost: it will be tried again.", text)
        self._last[text] = now
        if len(self._last) > _REMEMBERED:
            del self._last[next(iter(self._last))]


def log_failed(item: Item, what: str, *, traceback: bool = True) -> None:
    """Log that an item will not be served, in a way that the metrics count."""
    error = sys.exception() if traceback else None
    logger.error("%s: %s", item.lane, what, exc_info=error, extra={"failed_item": True})
