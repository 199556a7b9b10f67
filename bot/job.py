"""One leased item, and the writes that will be committed under its lease."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from trunkline.bindings.errors import Unavailable
from trunkline.bot.errors import Conflict, LeaseLost, StoreError
from trunkline.bot.store.protocol import Fence, Lease, Store
from trunkline.bot.store.writes import Finish, Postpone, Write

T = TypeVar("T")

_FRESH_SECONDS = 1
"""How long what was read ahead is trusted. A download or a guard can hold a turn up for longer."""

STOP = "stop"
PAUSE = "pause"
CRASH = "crash"
"""Send these two through `once`."""


class Stopped(Exception):
    """The turn is to end, keeping what it has."""


class Paused(Exception):
    """The turn is to wait, and later carry on from its log."""


class Crashed(Exception):
    """The turn is to be dropped, as if its process had died."""


_ENDINGS = {STOP: Stopped, PAUSE: Paused, CRASH: Crashed}


def once(word: str) -> str:
    """A signal for the present holder alone. A later one finds it there, and takes no notice."""
    return f"{word}:{secrets.token_hex(4)}"


class Job:
    """Writes that are added with no `await` between them are committed together."""

    def __init__(
        self,
        lease: Lease,
        store: Store,
        still_ours: Callable[[], bool],
        complain: Callable[[Exception], None],
    ) -> None:
        self.lease = lease
        self.still_ours = still_ours
        """Whether the last heartbeat still covers the lease. Ask it before an outside effect."""
        self.sums: dict[str, int] = {}
        """The newest values of the numbers that its commits changed."""
        self.doomed = False
        """Whether it has been found to kill the process, and is only to be told so."""
        self.ended = False
        self._store = store
        self._complain = complain
        self._pending: list[Write] = []
        self._ahead: set[str] = set()
        self._found: dict[str, bytes] = {}
        self._fresh_until = 0.0
        self._step = 0
        self._committing = asyncio.Lock()
        self._heard = lease.signal
        self._word = STOP if lease.signal == STOP else ""
        self._pausable = True
        self._scope: asyncio.Timeout | None = None

    async def read_ahead(self, keys: Sequence[str]) -> None:
        """Read in one step what `get` will be asked for, piece by piece, before the next commit."""
        self._found, self._ahead = await self._store.get(keys), set(keys)
        self._fresh_until = time.monotonic() + _FRESH_SECONDS

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """As the store's. What was read ahead is given once, so a second look is fresh."""
        if not self._ahead.issuperset(keys) or time.monotonic() > self._fresh_until:
            return await self._store.get(keys)
        self._ahead.difference_update(keys)
        return {key: self._found[key] for key in keys if key in self._found}

    async def outlast(self, look_up: Callable[[], Awaitable[T]]) -> T:
        """Wait out an outage in place. Starting the turn over would pay for its calls again."""
        while True:
            try:
                return await look_up()
            except Unavailable as error:
                self._complain(error)
            await self.commit()  # or a settled call's reservation is held while we wait
            await asyncio.sleep(1)

    def add(self, *writes: Write) -> None:
        self._pending += writes

    def discard(self) -> None:
        self._pending = []

    async def commit(self, *conditional: Write) -> None:
        """Store what was added, and these. After a `Conflict`, what was added is still pending."""
        async with self._committing:
            if self.ended or not (self._pending or conditional):
                return None
            count = len(self._pending)
            writes = [*self._pending, *conditional]
            self._step += 1
            self._ahead.clear()
            fence = Fence(self.lease.number, self.lease.token, self._step)
            wait = 0.0
            while True:
                try:
                    return await self._send(writes, fence, count)
                except (Conflict, LeaseLost):
                    raise
                except StoreError as error:
                    self._complain(error)
                    wait = min(wait * 2 or 0.1, 2)
                    await asyncio.sleep(wait)

    async def finish(self, *writes: Write) -> None:
        await self.commit(*writes, Finish())

    async def postpone(self, seconds: float, *, attempted: bool) -> None:
        await self.commit(Postpone(seconds, attempted))

    def signal(self, signal: str) -> None:
        if signal != self._heard and self._word != STOP:
            self._heard, self._word = signal, signal.partition(":")[0]
            self._react()

    def allow_pause(self, allowed: bool) -> None:
        """A pause waits for running tools, whose outcome would otherwise be unknown."""
        self._pausable = allowed
        self._react()

    @asynccontextmanager
    async def until_stopped(self) -> AsyncIterator[None]:
        """Cancel the block when a signal comes, or if one has, and raise what it stands for."""
        if self._word:
            raise _ENDINGS[self._word]
        try:
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                yield
        except TimeoutError:
            if scope.expired():
                raise _ENDINGS[self._word] from None
            raise
        finally:
            self._scope = None

    def _react(self) -> None:
        if self._word and self._scope and not self._scope.expired():
            self._scope.reschedule(0 if self._pausable or self._word != PAUSE else None)

    async def _send(self, writes: list[Write], fence: Fence, count: int) -> None:
        """A caller that is cancelled still learns the outcome, so that no write is made twice."""
        sending = asyncio.ensure_future(self._store.commit(writes, fence))
        cancelled = None
        while not sending.done():
            try:
                await asyncio.shield(sending)
            except asyncio.CancelledError as error:
                cancelled = error
            except Exception:  # it is raised below, unless a cancellation comes first
                break
        if not sending.exception():
            del self._pending[:count]
            self.sums |= sending.result()
            self.ended = isinstance(writes[-1], (Finish, Postpone))
        if cancelled:
            raise cancelled
        sending.result()
