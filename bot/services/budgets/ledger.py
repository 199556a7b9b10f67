"""Stores the money reserved for each model call under way, and what each settled call cost."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from trunkline.agents.log.codec import Codec
from trunkline.agents.messages import Usage
from trunkline.agents.meter import Purpose
from trunkline.bot.errors import Conflict
from trunkline.bot.services.budgets.accounts import CHARGED, SPENT, UNPRICED, Account, Balance
from trunkline.bot.services.budgets.money import to_nanos
from trunkline.bot.store.protocol import Logs, Store, all_entries
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Append, Drop, Put, Write

_CALLS = "calls"
_DISORDER_SECONDS = 3600
"""How far out of order calls may be settled: clocks differ, and a commit can be held up."""


@dataclass(slots=True, kw_only=True)
class Call:
    """Describes one attempt at one model call."""

    at: float = field(default_factory=time.time)
    """When it began, which decides the day and the month that it is charged to."""
    settled_at: float = 0
    person: str
    channel: str
    session: str
    agent: str
    model: str
    purpose: Purpose
    usage: Usage
    estimated: bool = False
    """Whether the provider never told us, so that the cost is a high estimate."""
    overshoot: int = 0
    """Nanodollars by which it cost more than was reserved."""
    groups: tuple[str, ...] = ()
    """The groups whose budgets it was charged to."""
    tallies: tuple[str, ...] = ()
    """The tallies that it was made with, which therefore must not add it again."""

    @property
    def payer(self) -> str:
        """Name its person and, after tabs, the groups that it is known to be in and not to be in.

        It knows only of the groups that had a limit when it was made.
        """
        if not self.tallies:
            return self.person
        limited = {each.split("/", 2)[2] for each in self.tallies if "/group_" in each}
        known = (f"{'+' if each in self.groups else '-'}{each}" for each in sorted(limited))
        return "\t".join([self.person, *known])


@dataclass(slots=True, kw_only=True)
class StoredReservation:
    """Sets money aside for one call. It outlives a crash, to be settled by whoever finds it."""

    key: str
    """The key of its own record."""
    call: Call
    """Its `usage` is the most that it can use."""
    accounts: tuple[Account, ...]
    lease: tuple[int, int]
    probe: str | None = None
    """The key of a record that keeps other calls to the model waiting until this one settles."""
    so_far: Usage | None = None
    """The most that it can have used before this record is next written. None means all."""

    @property
    def amount(self) -> int:
        return to_nanos(self.call.usage.cost) if self.call.usage.cost else 0

    def put(self) -> Put:
        return RESERVATIONS.put(self.key.removeprefix(RESERVATIONS.prefix), self)

    def reserve(self, balances: Sequence[Balance]) -> list[Write]:
        """Make the writes that store it. They conflict unless it fits every limit."""
        writes: list[Write] = [self.put()]
        if amount := self.amount:
            writes += [each.account.add(CHARGED, amount, each.most_charged) for each in balances]
        return writes

    def settle(self, usage: Usage, *, estimated: bool) -> list[Write]:
        """Make the writes that replace it with what the call came to."""
        worst, amount = self.call.usage, self.amount
        cost = to_nanos(usage.cost) if usage.cost else 0
        call = replace(
            self.call,
            settled_at=time.time(),
            usage=usage,
            estimated=estimated,
            overshoot=0 if worst.cost is None else max(cost - amount, 0),
        )
        writes: list[Write] = [Drop(self.key), Append(_CALLS, _CALL.encode(call))]
        if cost != amount:
            writes += [each.add(CHARGED, cost - amount) for each in self.accounts]
        if cost:
            writes += [each.add(SPENT, cost) for each in self.accounts]
        if usage.cost is None:
            writes += [each.add(UNPRICED, 1) for each in self.accounts]
        if self.probe:
            writes.append(Drop(self.probe))
        return writes


_CALL = Codec[Call](Call)
RESERVATIONS = Record("reservation/", StoredReservation, erase=KEEP)
"""One that this version cannot read keeps its money reserved, until a newer replica settles it."""


async def settle_abandoned(store: Store) -> None:
    """Settle the reservations whose worker has lost its lease, as they last stood."""
    async for stored in RESERVATIONS.scan(store):
        if not (found := stored.value) or await store.is_held(*found.lease):
            continue
        writes = found.settle(found.so_far or found.call.usage, estimated=True)
        with suppress(Conflict):  # its worker, or another process, has just settled it
            await store.commit([stored.unchanged(), *writes])


async def calls_since(logs: Logs, since: float) -> AsyncIterator[Call]:
    async for call in calls_from(logs, await start_of(logs, since)):
        if call.at >= since:
            yield call


async def length(logs: Logs) -> int:
    return await logs.length(_CALLS)


async def calls_from(logs: Logs, index: int) -> AsyncGenerator[Call, None]:
    async for entry in all_entries(logs, _CALLS, index):
        yield _CALL.decode(entry)


async def start_of(logs: Logs, since: float) -> int:
    """Find, by halving, an index before which every call is older than `since`."""
    low, high = 1, await logs.length(_CALLS) + 1
    while low < high:
        middle = (low + high) // 2
        (entry,) = await logs.read(_CALLS, middle, 1)
        if _CALL.decode(entry).settled_at < since - _DISORDER_SECONDS:
            low = middle + 1
        else:
            high = middle
    return low
