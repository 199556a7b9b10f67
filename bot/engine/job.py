"""Runs one attempt at a leased item: gathers its writes, commits them, and obeys signals."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable
from trunkline.bot.errors import Conflict, LeaseLost, StoreError
from trunkline.bot.store.protocol import Fence, Lease, Store
from trunkline.bot.store.writes import STOP as STOP
from trunkline.bot.store.writes import Finish, Mark, NotStopped, Postpone, Write

T = TypeVar("T")

PAUSE = "pause"
CRASH = "crash"
"""`PAUSE` and `CRASH` are meant for the current holder only: wrap them with `once`."""
LOST = "lost"
"""The worker's own signal, for a job whose lease is gone."""

_LONGEST_PAUSE = 2


class Stopped(Exception):
    """Tells a turn to end, keeping what it has."""


class Paused(Exception):
    """Tells a turn to wait, and later carry on from its log."""


class Crashed(Exception):
    """Tells a turn to drop everything, as if its process had died."""


_ENDINGS = {STOP: Stopped, PAUSE: Paused, CRASH: Crashed, LOST: LeaseLost}


def once(word: str) -> str:
    """Make a signal that only the current holder obeys. A later one ignores it."""
    return f"{word}:{secrets.token_hex(4)}"


class Signals:
    """Turns the signals that a job receives into the cancellation of its work."""

    def __init__(self, at_claim: str) -> None:
        self.word = STOP if at_claim == STOP else ""
        """The signal to obey. Nothing replaces a stop."""
        self._last = at_claim
        self._pausable = True
        self._scope: asyncio.Timeout | None = None

    def receive(self, signal: str) -> None:
        if signal and signal != self._last and self.word != STOP:
            self._last, self.word = signal, signal.partition(":")[0]
            self._react()

    def allow_pause(self, allowed: bool) -> None:
        """Say whether a pause or a lost lease may cut in. They must not while a tool runs."""
        self._pausable = allowed
        self._react()

    @asynccontextmanager
    async def until_stopped(self) -> AsyncIterator[None]:
        """Cancel the block when a signal comes, or if one has, and raise what it stands for."""
        if self.word:
            raise _ENDINGS[self.word]
        try:
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                yield
        except TimeoutError:
            if scope.expired():
                raise _ENDINGS[self.word] from None
            raise
        finally:
            self._scope = None

    def _react(self) -> None:
        if self.word and self._scope and not self._scope.expired():
            waits = self.word in (PAUSE, LOST) and not self._pausable
            self._scope.reschedule(None if waits else 0)


class Job:
    """Gathers writes for one leased item. Those added with no `await` between go in together."""

    def __init__(
        self,
        lease: Lease,
        store: Store,
        is_fresh: Callable[[], bool],
        log_outage: Callable[[Exception], None],
    ) -> None:
        self.lease = lease
        """Its `mark` follows the job's commits."""
        self.sums: dict[str, int] = {}
        """The newest values of the numbers that its commits changed."""
        self.give_up_reason = ""
        """Why the item is being given up. Its handler is only to say this, and tidy up."""
        self.ended = False
        self.signals = Signals(lease.signal)
        self.clock = store.clock
        self._store = store
        self._is_fresh = is_fresh
        """Whether the last heartbeat still covers the lease."""
        self._log_outage = log_outage
        self._pending: list[Write] = []
        self._in_doubt: tuple[list[Write], Fence, int] | None = None
        """A commit of pending writes that failed, and that the store may yet have applied."""
        self._step = 0
        self._committing = asyncio.Lock()

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Read records, waiting for as long as the store is down."""
        return await self._when_store_is_up(lambda: self._store.get(keys))

    async def confirm(self) -> None:
        """Raise `LeaseLost` if another process has the item. Call it before an outside effect."""
        number, token = self.lease.number, self.lease.token
        if not self._is_fresh() and not await self._when_store_is_up(
            lambda: self._store.is_held(number, token)
        ):
            raise LeaseLost("This process was silent for longer than store.lease_seconds.")

    async def retry_while_unavailable(self, look_up: Callable[[], Awaitable[T]]) -> T:
        """Wait out an outage in place. Starting the turn over would pay for its calls again."""
        backoff = Backoff(_LONGEST_PAUSE)
        while True:
            try:
                return await look_up()
            except Unavailable as error:
                self._log_outage(error)
            await self.commit()  # or a settled call's reservation is held while we wait
            await backoff.wait()

    def add(self, *writes: Write) -> None:
        self._pending += writes

    def discard(self) -> None:
        self._pending, self._in_doubt = [], None

    async def commit(self, *conditional: Write) -> None:
        """Store what was added, and these. After a `Conflict`, what was added is still pending.

        A turn learns here of any stop that was stored earlier, so no call starts after one.
        """
        async with self._committing:
            if earlier := self._in_doubt:  # it was cancelled, and only its own step can repeat it
                with suppress(Conflict):
                    await self._when_store_is_up(lambda: self._send(*earlier))
            if self.ended or not (self._pending or conditional):
                return None
            if self.lease.item.queue == "turn" and self.signals.word != STOP:
                try:
                    return await self._commit(NotStopped(), *conditional)
                except Conflict as conflict:
                    if conflict.write != NotStopped():
                        raise
                    self.signals.receive(STOP)
            await self._commit(*conditional)

    async def finish(self, *writes: Write) -> None:
        await self.commit(*writes, Finish())

    async def postpone(self, seconds: float, *, attempted: bool) -> None:
        await self.end_unless_stopped(Postpone(seconds, attempted))

    async def end_unless_stopped(self, *writes: Write) -> None:
        """Commit writes that end the lease, unless a stop has come since the item was claimed.

        In that case they are dropped, and the item is served again to obey it.
        """
        try:
            await self.commit(*([] if self.lease.signal == STOP else [NotStopped()]), *writes)
        except Conflict as conflict:
            if conflict.write != NotStopped():
                raise
            await self.commit(Postpone(0, attempted=False))

    async def _when_store_is_up(self, step: Callable[[], Awaitable[T]]) -> T:
        backoff = Backoff(_LONGEST_PAUSE, first=0.1)
        while True:
            try:
                return await step()
            except LeaseLost:
                raise
            except StoreError as error:
                self._log_outage(error)
            await backoff.wait()

    async def _commit(self, *conditional: Write) -> None:
        count, writes = len(self._pending), [*self._pending, *conditional]
        self._step += 1
        fence = Fence(self.lease.number, self.lease.token, self._step)
        await self._when_store_is_up(lambda: self._send(writes, fence, count))
        if not self.ended:  # it may have been frozen since, and a tool or a model is called next
            await self.confirm()

    async def _send(self, writes: list[Write], fence: Fence, count: int) -> None:
        """Commit, and learn the outcome even if cancelled, so that no write is made twice."""
        sending = asyncio.ensure_future(self._store.commit(writes, fence))
        cancelled = None
        while not sending.done():
            try:
                await asyncio.shield(sending)
            except asyncio.CancelledError as error:
                cancelled = error
            except Exception:  # it is raised below, unless a cancellation comes first
                break
        failure = sending.exception()
        is_in_doubt = count and isinstance(failure, StoreError)
        self._in_doubt = (writes, fence, count) if is_in_doubt else None
        if not failure:
            del self._pending[:count]
            self.sums |= sending.result()
            self.ended = isinstance(writes[-1], (Finish, Postpone))
            for write in writes:
                if isinstance(write, Mark):
                    self.lease.mark = write.text
        if cancelled:
            raise cancelled
        sending.result()
