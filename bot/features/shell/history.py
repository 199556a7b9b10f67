"""The files in which the shell's prompt keeps what was typed, on the operator's machine."""

import asyncio
import logging
from pathlib import Path

from trunkline.bot.config.load import Config
from trunkline.bot.engine.posts import digest
from trunkline.bot.services.sessions import SUMMARIES
from trunkline.bot.store.protocol import Records, all_records

logger = logging.getLogger(__name__)


def history_file(config: Config, session: str) -> Path:
    return config.shell_history / digest(session)


async def prune_histories(config: Config, records: Records) -> None:
    """Remove those whose session is gone, whichever replica deleted it."""
    try:
        orphans = await asyncio.to_thread(set[Path], config.shell_history.glob("*"))
        if orphans:
            async for session, _ in all_records(records, SUMMARIES.prefix):
                orphans.discard(history_file(config, session))
        for file in orphans:
            await asyncio.to_thread(file.unlink, missing_ok=True)
    except OSError as error:
        logger.warning("A deleted session's shell history stays: %s. Remove it by hand.", error)
