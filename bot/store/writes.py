"""Defines every change that a store can make. A commit applies a list of them, or none.

A turn makes dozens, so they are not frozen, which would triple the cost of each.
"""

from dataclasses import dataclass
from typing import Literal

Queue = Literal["turn", "control", "outbox", "listen"]

SHARED = ""
"""The pool that `serve` works on."""
STOP = "stop"
"""The signal that ends a turn. No other replaces it, and the ungated turns that a stopped item
enqueues are stopped too."""


@dataclass(slots=True, kw_only=True)
class Item:
    """Holds a piece of queued work. Items of one lane are served in order, and lanes at once."""

    queue: Queue
    lane: str
    key: str
    """Names it within its lane."""
    conversation: str
    body: bytes
    pool: str = SHARED
    """Only workers of this pool claim it. `run` and `chat` use their conversation's ID."""
    gate: str = ""
    """A control lane whose earlier items must finish before this one starts."""
    delay: float = 0
    """Seconds before it may be served. Until then it holds up its lane."""


@dataclass(slots=True)
class Enqueue:
    """Add an item, or give a new body to the one that has its key.

    It conflicts if `cap` items already wait behind the lane's first.
    """

    item: Item
    cap: int | None = None


@dataclass(slots=True)
class Amend:
    """Give an item a new body where it stands in line, if nobody holds it or has begun it."""

    queue: Queue
    lane: str
    key: str
    body: bytes


@dataclass(slots=True)
class Withdraw:
    """Remove an item, if nobody holds it or has begun it. Otherwise `must` makes it a conflict."""

    queue: Queue
    lane: str
    key: str
    must: bool = False


@dataclass(slots=True)
class Signal:
    """Leave a word for whoever holds, or next claims, a conversation's turns, and make them due.

    It reaches every ungated one. A gated one gets it only if it is first in its lane, and came
    before the item numbered `before`.
    """

    conversation: str
    word: str
    before: int


@dataclass(slots=True)
class Hasten:
    """Make a conversation's postponed turns due now."""

    conversation: str


@dataclass(slots=True)
class NotStopped:
    """Conflict if the leased item has the signal `STOP`."""


@dataclass(slots=True)
class Mark:
    """Record on the leased item how far its work has come, for whoever claims it next."""

    text: str


@dataclass(slots=True)
class Finish:
    """Remove the leased item and end the lease. If it got a new body meanwhile, it stays."""


@dataclass(slots=True)
class Postpone:
    """End the lease, and serve the item again later."""

    seconds: float
    attempted: bool = True
    """False if nothing was tried, so that this claim does not count in `Lease.attempt`."""


@dataclass(slots=True)
class Put:
    """Set a record, for `ttl` seconds or for good."""

    key: str
    value: bytes
    ttl: float | None = None


@dataclass(slots=True)
class Drop:
    """Remove a record."""

    key: str


@dataclass(slots=True)
class Expect:
    """Conflict unless a record has this value, or with None, unless it is absent."""

    key: str
    value: bytes | None


@dataclass(slots=True)
class Add:
    """Add to a record that holds a whole number. It conflicts if the sum would pass `limit`.

    `ttl` counts from the first addition.
    """

    key: str
    amount: int
    limit: int | None = None
    ttl: float | None = None


@dataclass(slots=True)
class Append:
    """Add an entry to a log. With an `index`, it conflicts unless that is the next one."""

    log: str
    entry: bytes
    index: int | None = None


@dataclass(slots=True)
class Rewrite:
    """Replace an entry. Only erasure does this."""

    log: str
    index: int
    entry: bytes


@dataclass(slots=True)
class PutBlob:
    """Keep bytes beside a log, or with None, remove them."""

    log: str
    name: str
    data: bytes | None


@dataclass(slots=True)
class DropLog:
    """Remove a log and its blobs."""

    log: str


Write = (
    (Enqueue | Amend | Withdraw | Signal | Hasten | NotStopped | Mark | Finish | Postpone)
    | (Put | Drop | Expect | Add)
    | (Append | Rewrite | PutBlob | DropLog)
)
