"""Shares the text that a model is still writing with whoever follows it from another process."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trunkline.agents.turn import Turn
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import Lookup, Store
from trunkline.bot.store.record import KEEP, SWEEP, Record

DRAFT_SECONDS = 10
FOLLOWERS = Record("followed/", bytes, ttl=DRAFT_SECONDS, erase=KEEP)
"""The conversations that somebody follows. Nothing is written for the others."""
_DRAFTS = Record("draft/", str, ttl=DRAFT_SECONDS, erase=SWEEP)
"""The length of a session's log, a space, and the text since then."""
RECORDS = (FOLLOWERS, _DRAFTS)
FOLLOWED, DRAFTS = FOLLOWERS.prefix, _DRAFTS.prefix  # transitional

_EVERY_SECONDS = 0.1
_DRAFT_CHARACTERS = 100_000


async def read_drafts(store: Lookup, sessions: Sequence[str]) -> dict[str, tuple[int, str]]:
    """For each session that has a draft, give the length of its log and the text since then."""
    found, drafts = await store.get([_DRAFTS.key(session) for session in sessions]), {}
    for session in sessions:
        if draft := _DRAFTS.find(found, session).value:
            length, _, text = draft.partition(" ")
            drafts[session] = int(length), text
    return drafts


class Drafts:
    """Stores the drafts of this process's running turns, several times a second."""

    def __init__(self, store: Store, outages: OutageLog) -> None:
        self._outages = outages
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
                self._outages(error)

    async def _publish(self) -> None:
        followed = {each.name async for each in FOLLOWERS.scan(self._store)}
        if not followed:
            return
        turns = [
            t for id, t in self._turns.items() if str(SessionId.parse(id).delivery) in followed
        ]
        for turn in turns:
            turns += turn.children
        writes = [
            _DRAFTS.put(
                t.journal.log.id, f"{t.state.length} {''.join(t.draft)[:_DRAFT_CHARACTERS]}"
            )
            for t in turns
            if t.draft
        ]
        if writes:
            await self._store.commit(writes)
