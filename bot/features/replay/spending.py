"""Charges a replay's model calls to the ledger, within its --max-cost and the bot's budgets."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal

from trunkline.agents.meter import Estimate, Reservation
from trunkline.agents.models.protocol import ModelInfo
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.unreadable import read_body
from trunkline.bot.engine.work import CommandLine, Options, Origin, Work
from trunkline.bot.engine.worker import Worker
from trunkline.bot.services.budgets.meter import BudgetMeter, Budgets
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Withdraw

REPLAY = "replay"
"""The person and the channel that the ledger shows."""
_LIMITS = ("--max-cost", "bot_day", "bot_month")
_CLAIMED_WITHIN = 60


class ReplayMeter:
    """Reserves money for the calls of every replayed turn."""

    def __init__(self, budgets: Budgets, job: Job, max_cost: Decimal) -> None:
        run, options = job.lease.item.key, Options(max_cost=max_cost)
        origin = Origin(conversation=REPLAY, person=REPLAY, key=run, options=options)
        self._meter = BudgetMeter(budgets, job, origin, f"{run}@1")
        self._meter.held_to = _LIMITS
        self.is_low = False
        """Whether the last call got less room for its answer than it would have had in a chat."""

    @property
    def refusal(self) -> str:
        return self._meter.refusal

    async def reserve(self, estimate: Estimate) -> Reservation:
        reservation = await self._meter.reserve(estimate)
        self.is_low = reservation.max_output < estimate.output_tokens
        return reservation

    async def allowance(self, model: ModelInfo, input_tokens: int) -> None:
        """No history is shortened to save money, as the answers could then not be compared."""


@asynccontextmanager
async def own_job(store: Store, lease_seconds: float) -> AsyncIterator[Job]:
    """Hold a lease while the block runs, as money is reserved only under one.

    If this process dies, its reservation is therefore settled as any dead worker's is. The item is
    in a pool of its own, so no `serve` ever claims it.
    """
    name = f"{REPLAY}:{secrets.token_hex(4)}"
    origin = Origin(conversation=REPLAY, person=REPLAY, key=name, pool=name)
    claimed = asyncio.Future[Job]()

    async def hold(job: Job) -> None:
        claimed.set_result(job)
        await asyncio.Event().wait()

    enqueue = Work(origin, CommandLine(name=REPLAY)).enqueue("control", name, name)
    await store.commit([*await _left_behind(store), enqueue])
    worker = Worker(store, {"control": (hold, 1)}, pool=name, only="", lease_seconds=lease_seconds)
    async with alongside(worker.run()):
        job = await claimed
        try:
            yield job
        finally:
            await job.finish()


async def _left_behind(store: Store) -> list[Withdraw]:
    """Make the writes that remove the items of replays that were killed."""
    writes = []
    for each in await store.queued(REPLAY):
        item, work = each.item, read_body(each.item, ())
        is_old = isinstance(work, Work) and work.at < time.time() - _CLAIMED_WITHIN
        if is_old and item.pool.startswith(f"{REPLAY}:"):
            writes.append(Withdraw(item.queue, item.lane, item.key))  # a held one stays
    return writes
