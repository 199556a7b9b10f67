"""Sharing the text that a model is still writing, with whoever follows it from another process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from trunkline.agents.turn import Turn
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import Store, all_records
from trunkline.bot.store.writes import Put

FOLLOWED = "followed/"
"""The conversations that somebody follows. Nothing is written for the others."""
DRAFTS = "draft/"
"""The length of a session's log, a space, and the text since then."""
DRAFT_SECONDS = 10

_EVERY_SECONDS = 0.1
_DRAFT_CHARACTERS = 100_000


class Drafts:
    def __init__(self, store: Store, complain: OutageLog) -> None:
        self._complain = complain
        self._store = store
        self._turns: dict[str, Turn] = {}
        self._running = asyncio.Event()

    @contextmanager
    def sharing(self, turn: Turn) -> Iterator[None]:
        session = turn.journal.log.id
        self._turns[session] = turn
        self._running.set()
        try:
            yield
        finally:
            self._turns.pop(session, None)
            if not self._turns:
                self._running.clear()

    async def run(self) -> None:
        while await self._running.wait():
            await asyncio.sleep(_EVERY_SECONDS)
            try:
                await self._publish()
            except StoreError as error:
                self._complain(error)

    async def _publish(self) -> None:
        followed = {name async for name, _ in all_records(self._store, FOLLOWED)}
        if not followed:
            return
        turns = [turn for name, turn in self._turns.items() if name.partition("@")[0] in followed]
        for turn in turns:
            turns += turn.children
        writes = [
            Put(
                DRAFTS + turn.journal.log.id,
                f"{turn.state.length} {''.join(turn.draft)[:_DRAFT_CHARACTERS]}".encode(
                    errors="replace"
                ),
                DRAFT_SECONDS,
            )
            for turn in turns
            if turn.draft
        ]
        if writes:
            await self._store.commit(writes)
