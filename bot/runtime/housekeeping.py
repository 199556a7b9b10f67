"""A `serve`'s chores: settling what dead processes had reserved, and deleting old sessions."""

import asyncio
import logging
from collections.abc import Awaitable
from itertools import count

from trunkline.bot.errors import StoreError
from trunkline.bot.runtime.parts import Parts
from trunkline.bot.runtime.unreadable import requeue_readable
from trunkline.bot.sessions.erasure import delete_old_sessions
from trunkline.bot.shell.history import prune_histories

logger = logging.getLogger(__name__)


async def keep_house(parts: Parts) -> None:
    days = parts.config.tables.store.retention_days
    for tick in count():
        if days and not tick % 240:
            await _attempt(delete_old_sessions(parts.store, days))
            await _attempt(prune_histories(parts.config, parts.store))
        await asyncio.sleep(15 if tick else 1)  # first let the worker free dead leases
        await _attempt(parts.budgets.sweep())
        await _attempt(requeue_readable(parts.store))


async def _attempt(chore: Awaitable[object]) -> None:
    """Log a chore's failure. The others go on, and it has another try at its next time."""
    try:
        await chore
    except Exception as error:
        logger.error("A chore failed. %s", error, exc_info=not isinstance(error, StoreError))
