"""A worker stops when it is told to, whatever else is going wrong."""

import asyncio

from trunkline.bot.engine.worker import Worker
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.store.writes import SHARED, Enqueue, Item, Mark


async def test_a_lease_that_is_lost_during_a_shutdown_does_not_keep_the_worker_alive(tmp_path):
    begun = asyncio.Event()

    async def lose_the_lease_when_cancelled(job):
        begun.set()
        try:
            await asyncio.Future()
        finally:
            await job.finish()
            await store.commit([Mark("too late")])

    async with SqliteStore(tmp_path / "store.db") as store:
        item = Item(queue="turn", lane="a", key="a", conversation="a", body=b"")
        await store.commit([Enqueue(item)])
        queues = {"turn": (lose_the_lease_when_cancelled, 1)}
        worker = Worker(store, queues, pool=SHARED, only="", lease_seconds=15)
        running = asyncio.create_task(worker.run())
        await begun.wait()
        running.cancel()
        await asyncio.wait([running], timeout=10)
        assert running.cancelled()
