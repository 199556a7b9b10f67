import asyncio
import time
from dataclasses import replace

import pytest

from trunkline.bot.app.assembly import load_config
from trunkline.bot.features.schedules.book import all_books
from trunkline.bot.store.open import open_store


class Timers:
    """The bot's store, from outside. No test can wait five minutes, so it moves timers instead."""

    def __init__(self, store):
        self.store = store

    async def schedules(self):
        return [each async for book in all_books(self.store) for each in book.schedules]

    async def backdate(self, seconds):
        """Leave each active schedule as it would be, had its time come that long ago."""
        now = time.time()
        async for book in all_books(self.store):
            moved = [replace(s, due=s.due and now - seconds) for s in book.schedules]
            await self.store.commit(book.rewrite(moved))

    async def settled(self):
        """Until only timers are queued, and none is due."""
        async with asyncio.timeout(20):
            while True:
                due = [each.due for each in await self.schedules() if each.due]
                queued = [q for q in await self.store.queued(None) if q.item.queue != "listen"]
                only_timers = ["/due/" in q.item.lane for q in queued] == [True] * len(due)
                if only_timers and all(each > time.time() for each in due):
                    return
                await asyncio.sleep(0.02)


@pytest.fixture
async def timers(rig, request):
    if "store" in request.fixturenames:
        request.getfixturevalue("store")
    (rig.folder / "data").mkdir()
    config = load_config(rig.configure())
    async with open_store(config.store_url, config.tables.store.prefix) as store:
        yield Timers(store)
