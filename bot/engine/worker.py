"""Claims items under leases, and runs each in a task of its own."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from trunkline.bindings.backoff import Backoff, pause_after
from trunkline.bindings.errors import Unavailable
from trunkline.bot.engine import logs
from trunkline.bot.engine.job import LOST, Crashed, Job, Paused
from trunkline.bot.engine.logs import OutageLog, log_failed
from trunkline.bot.engine.tasks import failing_on_stray_cancel
from trunkline.bot.engine.unreadable import read_body, set_aside
from trunkline.bot.engine.work import WorkKind
from trunkline.bot.errors import LeaseLost, StoreError
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Queue

Handler = Callable[[Job], Awaitable[None]]
"""Serves one item, and then finishes or postpones it."""

_CLAIM_AT_MOST = 200
_REMEMBERED_OUTAGES = 10_000


@dataclass(slots=True)
class _Holder:
    """Names this process in the store, until another replica finds it silent."""

    name: str
    good_until: float
    """Before this time nobody can take its leases."""

    def is_fresh(self) -> bool:
        return time.time() < self.good_until


class Worker:
    """Holds all of a process's leases on one heartbeat. They outlast an outage of the store."""

    def __init__(
        self,
        store: Store,
        queues: Mapping[Queue, tuple[Handler, int]],
        *,
        pool: str,
        only: str,
        lease_seconds: float,
        log_outage: OutageLog | None = None,
        kinds: Sequence[WorkKind[Any]] = (),
    ) -> None:
        """Take each queue's handler, with how many of its items are served at once."""
        self.rejoined = asyncio.Event()
        """Set when the store has forgotten this worker, and so perhaps more."""
        self._store = store
        self._handlers = {queue: handler for queue, (handler, _) in queues.items()}
        self._all_slots = {queue: slots for queue, (_, slots) in queues.items()}
        self._slots = dict(self._all_slots)
        self._kinds = kinds
        self._pool = pool
        self._only = only
        self._lease_seconds = lease_seconds
        self._holder: _Holder | None = None
        self._jobs: dict[Job, tuple[_Holder, asyncio.Task[None]]] = {}
        self._busy: Counter[Queue] = Counter()
        self._full: set[Queue] = set()
        """The queues that may have had more to give at the last claim."""
        self._outages: Counter[int] = Counter()
        """How many times in a row each item has met an outage, by its number."""
        self._idle = False
        self._claiming = asyncio.Lock()
        self._log_outage = log_outage or OutageLog()

    async def run(self) -> None:
        """Work until cancelled, and then hand over whatever is unfinished."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._beat())
                await self._keep_claiming(tasks)
        finally:
            self._jobs.clear()
            await self._leave()

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def close(self, *queues: Queue) -> None:
        """Claim no more from these queues."""
        self._slots |= dict.fromkeys(queues, 0)

    def reopen(self, *queues: Queue) -> None:
        self._slots |= {queue: self._all_slots[queue] for queue in queues}
        self._store.wake()

    async def finish_current(self, *queues: Queue) -> None:
        """Wait for the items of these queues that are being served now, however long they take."""
        async with self._claiming:
            tasks = [t for job, (_, t) in self._jobs.items() if job.lease.item.queue in queues]
        if tasks:
            await asyncio.wait(tasks)

    async def drain(self, seconds: float) -> None:
        """Give what is under way, and what comes of it in the open queues, time to finish."""
        self._idle = False
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self._idle:
                    self._store.wake()
                    await asyncio.sleep(0.02)

    async def _keep_claiming(self, tasks: asyncio.TaskGroup) -> None:
        backoff = Backoff(longest=0.5)
        while True:
            try:
                holder = self._holder = self._holder or await self._join()
                await self._claim(holder, tasks)
            except LeaseLost as error:
                self._lose(holder, error)
            except StoreError as error:
                self._log_outage(error)
                await backoff.wait()

    async def _join(self) -> _Holder:
        good_until = time.time() + self._lease_seconds
        return _Holder(await self._store.join(self._lease_seconds), good_until)

    async def _leave(self) -> None:
        try:
            if self._holder:
                await self._store.leave(self._holder.name)
        except StoreError as error:  # the leases run out by themselves
            self._log_outage(error)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 4)
            if not (holder := self._holder):
                continue
            good_until = time.time() + self._lease_seconds
            try:
                await self._store.heartbeat(holder.name, self._lease_seconds)
                holder.good_until = good_until
            except LeaseLost as error:
                self._lose(holder, error)
            except StoreError as error:
                self._log_outage(error)

    def _lose(self, holder: _Holder, error: LeaseLost) -> None:
        """End the jobs of a holder whose leases are gone. Tools and commands finish first."""
        if holder is not self._holder:
            return
        self._log_outage(error)
        self._holder, holder.good_until = None, 0
        for job, (its_holder, task) in self._jobs.items():
            if its_holder is holder:
                job.signals.receive(LOST)
                if job.lease.item.queue in ("outbox", "listen"):
                    task.cancel()
        self.rejoined.set()
        self._store.wake()

    async def _claim(self, holder: _Holder, tasks: asyncio.TaskGroup) -> None:
        was_idle = not self._jobs
        room = {q: min(slots - self._busy[q], _CLAIM_AT_MOST) for q, slots in self._slots.items()}
        async with self._claiming:  # whoever waits for it finds the jobs below
            claimed = await self._store.claim(holder.name, self._pool, room, self._only)
        if holder is not self._holder:
            return
        for lease in claimed.leases:
            job = Job(lease, self._store, holder.is_fresh, self._log_outage)
            task = tasks.create_task(self._serve(job))
            task.add_done_callback(partial(self._forget, job))
            self._jobs[job] = (holder, task)
            self._busy[lease.item.queue] += 1
        taken = Counter(lease.item.queue for lease in claimed.leases)
        self._full = {queue for queue, most in room.items() if taken[queue] >= most}
        if any(self._busy[queue] < self._slots[queue] for queue in self._full):
            self._store.wake()  # the claim was only capped, or a job ended during it
        if claimed.signals:
            for job, (its_holder, _) in self._jobs.items():
                if its_holder is holder:
                    job.signals.receive(claimed.signals.get(job.lease.number, ""))
        self._idle = was_idle and not self._jobs
        # A schedule may be days away, and a wait does not notice that the machine slept.
        most = self._lease_seconds
        await self._store.changed(min(claimed.next_due or most, most))

    def _forget(self, job: Job, _: object) -> None:
        queue = job.lease.item.queue
        self._jobs.pop(job, None)
        self._busy[queue] -= 1
        if queue in self._full:
            self._store.wake()  # a slot is free

    async def _serve(self, job: Job) -> None:
        logs.conversation.set(job.lease.item.conversation)
        try:
            await self._settle_failures(job)
        except LeaseLost:
            self._store.wake()  # the next claim finds that all of its holder's are gone

    async def _settle_failures(self, job: Job) -> None:
        """Run the job. An outage postpones its item and an error ends it; neither is a crash."""
        lease = job.lease
        outages = self._outages.pop(lease.number, 0) + 1
        try:
            await self._obey_signals(job)
        except LeaseLost:
            raise
        except Unavailable as error:
            self._log_outage(error)
            if len(self._outages) == _REMEMBERED_OUTAGES:  # other replicas have finished some
                self._outages.clear()
            self._outages[lease.number] = outages
            job.discard()
            await job.postpone(pause_after(outages, longest=10), attempted=False)
        except Exception:
            job.discard()
            if not read_body(lease.item, self._kinds):
                return await set_aside(job)
            log_failed(lease.item, "this failed, and is skipped.")
            await job.finish()

    async def _obey_signals(self, job: Job) -> None:
        try:
            with failing_on_stray_cancel():
                await self._handlers[job.lease.item.queue](job)
        except Paused:
            await job.postpone(0, attempted=False)
        except Crashed:
            job.discard()
            await job.postpone(0, attempted=True)
