"""A `serve`'s chores: settling what dead processes had reserved, and deleting old sessions."""

import asyncio
import logging
from itertools import count

from trunkline.bot.errors import StoreError
from trunkline.bot.runtime.parts import Parts
from trunkline.bot.sessions.erasure import delete_old_sessions
from trunkline.bot.shell.history import prune_histories

logger = logging.getLogger(__name__)


async def keep_house(parts: Parts) -> None:
    days = parts.config.tables.store.retention_days
    for tick in count():
        try:
            if days and not tick % 240:
                await delete_old_sessions(parts.store, days)
                await prune_histories(parts.config, parts.store)
            await asyncio.sleep(15 if tick else 1)  # first let the worker free dead leases
            await parts.budgets.sweep()
        except StoreError as error:
            logger.error("%s", error)
            await asyncio.sleep(15)
