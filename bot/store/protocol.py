"""What the bot asks of a store. Each method is one atomic step, and does no harm if repeated."""

from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from trunkline.bot.errors import StoreError
from trunkline.bot.store.writes import Item, Queue, Write

FORMAT = 1

_PAGE = 500


@dataclass(slots=True)
class Lease:
    """The right to serve the first item of a lane, until its holder leaves or is found silent."""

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
    """What a worker learns each time that it looks for work."""

    leases: Sequence[Lease]
    signals: Mapping[int, str]
    """The words left on the items that it holds, by item number."""
    next_due: float | None
    """Seconds until a postponed item may be served."""


@dataclass(frozen=True, slots=True)
class Queued:
    """An item, as an onlooker sees it."""

    item: Item
    number: int
    held: bool
    begun: bool
    """Whether it is held, or has been marked."""


@dataclass(frozen=True, slots=True)
class Backlog:
    """How many items one queue has, by what they are doing."""

    held: int = 0
    waiting: int = 0
    delayed: int = 0
    """Those whose time has not come."""
    longest_wait: float = 0
    """Seconds since the first of the waiting ones was due, or came to the front of its lane."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredItem:
    """An item with all that has happened to it, as a copy sees it."""

    item: Item
    number: int
    token: int
    attempts: int
    mark: str
    signal: str
    due: float
    held: bool


@dataclass(frozen=True, slots=True)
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
        """The records that exist among these keys."""


class Records(Lookup, Protocol):
    async def scan(self, prefix: str, after: str = "", limit: int = 500) -> dict[str, bytes]:
        """The next records whose keys have this prefix, in the order of their keys."""


class Logs(Protocol):
    async def read(self, log: str, start: int = 1, limit: int = 1000) -> list[bytes]:
        """Entries from the index `start` on. The first has index 1."""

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
        """The unfinished items of one conversation, or of all, oldest first."""

    async def backlog(self, pool: str) -> dict[Queue, Backlog]:
        """For each queue that has items. No body is read, and it need not show a single moment."""

    async def is_held(self, number: int, token: int) -> bool:
        """Whether this lease can still write."""


class Paces(Protocol):
    async def reserve_send(self, key: str, calls: int, seconds: float) -> float:
        """Book the earliest moment that keeps `key` within `calls` in any `seconds`.

        Returns the seconds until then. Bookings are shared by all processes, and need not
        survive a crash.
        """

    async def recent_sends(self, windows: Mapping[str, float]) -> dict[str, int]:
        """For each key, how many bookings lie in its last so many seconds or in the future."""


class Store(Writer, Records, Logs, Queues, Paces, Protocol):
    """All the parts together."""

    def stop_waiting(self) -> None:
        """From now on, fail steps once the store has been silent for a second. For a shutdown."""


class Contents(Protocol):
    """What only copies need. Lists are in order, and those that take `after` give one page."""

    async def is_served(self) -> bool:
        """Whether any holder of leases is alive."""

    async def list_records(self, after: str) -> list[StoredRecord]: ...

    async def list_logs(self, after: str) -> list[str]: ...

    async def list_blobs(self, log: str) -> list[str]: ...

    async def list_items(self, after: int) -> list[StoredItem]: ...

    async def last_number(self) -> int:
        """The number of the newest item ever stored."""

    async def restore(self, items: Sequence[StoredItem], last_number: int) -> None:
        """Add items, oldest first, as they are but held by nobody. New ones follow the number."""

    async def back_up(self, file: Path) -> bool:
        """Write a new SQLite store. Returns whether it shows a single moment."""


class BackEnd(Store, Contents, Protocol):
    """A store as its owner sees it. Nothing is touched until `async with`."""

    name: str
    """Where it is, with no password."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...


def check_format(store: str, found: int) -> None:
    if found > FORMAT:
        raise StoreError(
            f"The store {store} has format {found}, and this Trunkline reads up to "
            f"format {FORMAT}. Upgrade Trunkline."
        )


async def all_records(records: Records, prefix: str) -> AsyncIterator[tuple[str, bytes]]:
    """Every record under a prefix, a page at a time, with the prefix taken off its key."""
    after = ""
    while page := await records.scan(prefix, after):
        for after, value in page.items():
            yield after.removeprefix(prefix), value


async def all_entries(logs: Logs, log: str, start: int = 1) -> AsyncIterator[bytes]:
    """A log from `start` on, a page at a time."""
    while True:
        page = await logs.read(log, start, _PAGE)
        for entry in page:
            yield entry
        if len(page) < _PAGE:
            return
        start += _PAGE
