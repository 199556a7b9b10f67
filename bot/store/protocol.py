"""Defines what a store does. Each method is one atomic step, and does no harm if repeated."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from trunkline.bindings.values import value_class
from trunkline.bot.errors import StoreError
from trunkline.bot.store.writes import Item, Queue, Write

FORMAT = 1

_PAGE = 500

Clock = Callable[[], float]
"""Gives the Unix time by which items fall due and records expire. A test may move it.

Leases, pauses between retries and the pace of sends keep to the real time.
"""


def real_clock() -> float:
    return time.time()


@dataclass(slots=True)
class Lease:
    """Grants a lane's first item to one holder, until that leaves or is found silent."""

    item: Item
    number: int
    """The item's place among all items ever stored."""
    token: int
    """Grows with each claim, so that an earlier holder's writes are refused."""
    attempt: int
    """1, unless an earlier holder tried and did not finish."""
    mark: str
    signal: str


@dataclass(slots=True)
class Fence:
    """Ties a commit to a lease. A `step` that was already applied is not applied again."""

    number: int
    token: int
    step: int


@dataclass(slots=True)
class Claimed:
    """Holds what a worker learns each time that it looks for work."""

    leases: Sequence[Lease]
    signals: Mapping[int, str]
    """The words left on the items that it holds, by item number."""
    next_due: float | None
    """Seconds until a postponed item may be served."""


@value_class
class Queued:
    """Describes a queued item to someone who does not hold it."""

    item: Item
    number: int
    held: bool
    begun: bool
    """Whether it is held, or has been marked."""
    stopped: bool = False
    """Whether it has the signal `STOP`."""


@value_class
class Backlog:
    """Counts one queue's items by what they are doing."""

    held: int = 0
    waiting: int = 0
    delayed: int = 0
    """Those whose time has not come."""
    longest_wait: float = 0
    """Seconds since the first of the waiting ones was due, or came to the front of its lane."""


@value_class(kw_only=True)
class StoredItem:
    """Describes an item with all of its state, for copying it."""

    item: Item
    number: int
    token: int
    attempts: int
    mark: str
    signal: str
    due: float
    held: bool


@value_class
class StoredRecord:
    key: str
    value: bytes
    expires: float | None
    """Unix time, on this machine's clock."""


class Writer(Protocol):
    def commit(
        self, writes: Sequence[Write], fence: Fence | None = None
    ) -> Awaitable[dict[str, int]]:
        """Apply all the writes durably, or raise `Conflict` or `LeaseLost` and apply none.

        Returns the new value of each record that an `Add` changed.
        """


class Lookup(Protocol):
    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Read those of these records that exist."""


class Records(Lookup, Protocol):
    async def scan(self, prefix: str, after: str = "", limit: int = 500) -> dict[str, bytes]:
        """Read the next records whose keys have this prefix, in the order of their keys."""


class Logs(Protocol):
    async def read(self, log: str, start: int = 1, limit: int = 1000) -> list[bytes]:
        """Read entries from the index `start` on. The first has index 1."""

    async def length(self, log: str) -> int: ...

    async def blob(self, log: str, name: str) -> bytes | None: ...

    async def scrub(self) -> None:
        """Remove from the disk the old copies of what has been rewritten or dropped."""


class Queues(Protocol):
    async def join(self, seconds: float) -> str:
        """Become a holder of leases, which last for `seconds` after each heartbeat."""

    async def heartbeat(self, holder: str, seconds: float) -> None:
        """Renew a holder's leases, and free those of silent holders.

        A late one renews everybody's, since the store may have been away for them all. It raises
        `LeaseLost` if another holder has freed this one's.
        """

    async def leave(self, holder: str) -> None:
        """Give up a holder's leases, without counting them as attempts."""

    async def claim(
        self, holder: str, pool: str, room: Mapping[Queue, int], only: str = ""
    ) -> Claimed:
        """Lease due items, longest waiting first, up to `room` from each queue.

        `only` names a conversation to keep to.
        """

    async def changed(self, timeout: float) -> None:
        """Wait until there may be something new to claim or a new signal, from any process."""

    def wake(self) -> None:
        """End this process's wait in `changed`."""

    async def queued(self, conversation: str | None) -> list[Queued]:
        """List the unfinished items of one conversation, or of all, oldest first."""

    async def backlog(self, pool: str) -> dict[Queue, Backlog]:
        """Count the items of each queue that has any. It need not show a single moment."""

    async def is_answering(self, pool: str) -> bool:
        """Say whether any process holds a turn or a post of this pool."""

    async def is_held(self, number: int, token: int) -> bool:
        """Say whether this lease can still write."""


class Paces(Protocol):
    async def reserve_send(self, key: str, calls: int, seconds: float) -> float:
        """Book the earliest moment that keeps `key` within `calls` in any `seconds`.

        Returns the seconds until then. Bookings are shared by all processes, and need not
        survive a crash.
        """

    async def recent_sends(self, windows: Mapping[str, float]) -> dict[str, int]:
        """Count each key's bookings in its last so many seconds and in the future."""


class Store(Writer, Records, Logs, Queues, Paces, Protocol):
    """Offers all that a running bot needs: records, logs, queues and rate limits."""

    clock: Clock

    def stop_waiting(self) -> None:
        """Fail later steps once the store has been silent for a second. It is for a shutdown."""


class Contents(Protocol):
    """Lists all that a store holds, for copies and erasure. `after` asks for the next page."""

    async def is_served(self) -> bool:
        """Say whether any holder of leases is alive."""

    async def list_records(self, after: str) -> list[StoredRecord]: ...

    async def list_logs(self, after: str) -> list[str]: ...

    async def list_blobs(self, log: str) -> list[str]: ...

    async def list_items(self, after: int) -> list[StoredItem]: ...

    async def last_number(self) -> int:
        """Give the number of the newest item ever stored."""

    async def restore(self, items: Sequence[StoredItem], last_number: int) -> None:
        """Add items, oldest first, as they are but held by nobody. New ones follow the number."""

    async def back_up(self, file: Path) -> bool:
        """Write a new SQLite store. Returns whether it shows a single moment."""


class BackEnd(Store, Contents, Protocol):
    """Adds opening, closing and listing to a store. Nothing is touched until `async with`."""

    name: str
    """Where it is, with no password."""

    @property
    def risk(self) -> str:
        """Why a restart of its server would lose what it holds, with the fix, once it is open."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...


def check_format(store: str, found: int) -> None:
    if found > FORMAT:
        raise StoreError(
            f"The store {store} has format {found}, and this Trunkline reads up to "
            f"format {FORMAT}. Upgrade Trunkline."
        )


async def all_records(records: Records, prefix: str) -> AsyncIterator[tuple[str, bytes]]:
    """Read every record under a prefix, with the prefix taken off its key."""
    after = ""
    while page := await records.scan(prefix, after):
        for after, value in page.items():
            yield after.removeprefix(prefix), value


async def all_entries(logs: Logs, log: str, start: int = 1) -> AsyncIterator[bytes]:
    """Read a log from `start` on, a page at a time."""
    while True:
        page = await logs.read(log, start, _PAGE)
        for entry in page:
            yield entry
        if len(page) < _PAGE:
            return
        start += _PAGE
