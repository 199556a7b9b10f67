"""Reservations and settled calls, as they are stored."""

import logging
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from trunkline.agents.log.codec import Codec
from trunkline.agents.messages import Usage
from trunkline.agents.meter import Purpose
from trunkline.bot.errors import Conflict
from trunkline.bot.services.budgets.accounts import Account, Balance
from trunkline.bot.services.budgets.money import to_nanos
from trunkline.bot.store.protocol import Logs, Store, all_entries, all_records
from trunkline.bot.store.writes import Add, Append, Drop, Expect, Put, Write

logger = logging.getLogger(__name__)

RESERVATIONS = "reservation/"
_CALLS = "calls"
_DISORDER_SECONDS = 3600
"""How far out of order calls may be settled: clocks differ, and a commit can be held up."""


@dataclass(slots=True, kw_only=True)
class Call:
    """One attempt at one model call."""

    at: float = field(default_factory=time.time)
    """When it began, which decides the day that it is charged to."""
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


@dataclass(slots=True, kw_only=True)
class StoredReservation:
    """A reservation. It outlives a crash, to be settled by whoever finds it."""

    key: str
    call: Call
    """With the most that it can use."""
    accounts: tuple[Account, ...]
    lease: tuple[int, int]
    probe: str | None = None
    """A record that keeps other calls to the model waiting until this one is settled."""
    so_far: Usage | None = None
    """The most that it can have used before this record is next written. None means all."""

    @property
    def amount(self) -> int:
        return to_nanos(self.call.usage.cost) if self.call.usage.cost else 0

    def put(self) -> Put:
        return Put(self.key, _HOLD.encode(self))

    def reserve(self, balances: Sequence[Balance]) -> list[Write]:
        """Writes that conflict unless it fits every limit."""
        writes: list[Write] = [self.put()]
        if amount := self.amount:
            writes += [Add(b.account.charged, amount, b.limit, b.account.ttl) for b in balances]
        return writes

    def settle(self, usage: Usage, *, estimated: bool) -> list[Write]:
        """Writes that replace it with what the call came to."""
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
            writes += [Add(each.charged, cost - amount, None, each.ttl) for each in self.accounts]
        if cost:
            writes += [Add(each.spent, cost, None, each.ttl) for each in self.accounts]
        if usage.cost is None:
            writes += [Add(each.unpriced, 1, None, each.ttl) for each in self.accounts]
        if self.probe:
            writes.append(Drop(self.probe))
        return writes


_CALL = Codec[Call](Call)
_HOLD = Codec[StoredReservation](StoredReservation)


def _read_hold(key: str, stored: bytes) -> StoredReservation | None:
    """None if it cannot be read. Its money stays reserved, until a newer replica settles it."""
    try:
        return _HOLD.decode(stored)
    except ValueError:
        logger.warning("This version cannot read the record %s, so it is left as it is.", key)
        return None


async def settle_abandoned(store: Store) -> None:
    """Settle the reservations whose worker has lost its lease, as they last stood."""
    async for name, stored in all_records(store, RESERVATIONS):
        hold = _read_hold(RESERVATIONS + name, stored)
        if not hold or await store.is_held(*hold.lease):
            continue
        writes = hold.settle(hold.so_far or hold.call.usage, estimated=True)
        try:
            await store.commit([Expect(hold.key, stored), *writes])
        except Conflict:
            continue  # its worker, or another process, has just settled it


async def calls_since(logs: Logs, since: float) -> AsyncIterator[Call]:
    async for call in calls_from(logs, await start_of(logs, since)):
        if call.at >= since:
            yield call


async def calls_from(logs: Logs, index: int) -> AsyncIterator[Call]:
    async for entry in all_entries(logs, _CALLS, index):
        yield _CALL.decode(entry)


async def newest_calls(store: Store, limit: int) -> list[Call]:
    """Up to `limit` of those under way, and then as many settled ones, newest first."""
    holds = await store.scan(RESERVATIONS, limit=limit)
    settled = await store.read(_CALLS, max(await store.length(_CALLS) - limit, 0) + 1, limit)
    under_way = [hold.call for each in holds.items() if (hold := _read_hold(*each))]
    return [*under_way, *map(_CALL.decode, reversed(settled))]


async def start_of(logs: Logs, since: float) -> int:
    """An index before which every call is older. They are in order, so it is found by halving."""
    low, high = 1, await logs.length(_CALLS) + 1
    while low < high:
        middle = (low + high) // 2
        (entry,) = await logs.read(_CALLS, middle, 1)
        if _CALL.decode(entry).settled_at < since - _DISORDER_SECONDS:
            low = middle + 1
        else:
            high = middle
    return low
