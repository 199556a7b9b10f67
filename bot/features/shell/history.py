"""Finds the files in which the shell's prompt keeps what was typed, on the operator's machine."""

import asyncio
import logging
from pathlib import Path

from trunkline.bindings.delivery import SessionId
from trunkline.bot.config.load import Config
from trunkline.bot.engine.posts import digest
from trunkline.bot.services.sessions import SUMMARIES
from trunkline.bot.store.protocol import Records, all_records

logger = logging.getLogger(__name__)


class Histories:
    def __init__(self, config: Config, store: Records) -> None:
        self._folder = config.data_dir / "shell-history"
        self._store = store

    def file(self, session: str) -> Path:
        return self._folder / digest(session)

    def files(self, session: SessionId | None = None) -> set[Path]:
        """List one session's file, or every session's."""
        return {self.file(str(session))} if session else set(self._folder.glob("*"))

    async def prune(self) -> None:
        """Remove the files whose session is gone, whichever replica deleted it."""
        try:
            if orphans := await asyncio.to_thread(self.files):
                async for session, _ in all_records(self._store, SUMMARIES.prefix):
                    orphans.discard(self.file(session))
            for file in orphans:
                await asyncio.to_thread(file.unlink, missing_ok=True)
        except OSError as error:
            logger.warning("A deleted session's shell history stays: %s. Remove it by hand.", error)
