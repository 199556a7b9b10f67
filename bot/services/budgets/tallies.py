"""Keeps the accounts of months and groups, which are charged only while they have a limit.

A *tally* is one such limit's accounts in one period. It has *missed* each call that was made
without it: before the limit was set, or by a replica that had not got the limit yet. Missed calls
are added from the ledger, and two daily sums show when that is needed:

    missed that day = all calls (`bot_day`) - the calls made with the tally (`Tally.counted`)

Taken of what is spent, that grows when a missed call settles, and the tally then catches up. Taken
of what is charged, it includes the missed calls still under way, which count as reserved.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import partial

from trunkline.bindings.values import value_class
from trunkline.bot.config.tables import Tables
from trunkline.bot.engine.tasks import KeyedLocks
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.services.budgets import ledger
from trunkline.bot.services.budgets.accounts import (
    CHARGED,
    SPENT,
    TALLIED,
    TALLIED_FROM_CHAT,
    UNPRICED,
    Account,
    Accounts,
    Balance,
    balance_keys,
    balance_of,
)
from trunkline.bot.services.budgets.money import to_nanos
from trunkline.bot.services.groups import Groups, Membership
from trunkline.bot.store.protocol import Lookup, Store
from trunkline.bot.store.record import KEEP, Record, retry_conflicts
from trunkline.bot.store.writes import Write

_PAST_A_MONTH = 40 * 86400
_CALLS_A_COMMIT = 2000


@value_class
class Tally:
    """Stands for one limit's accounts in one period, such as everybody's `user_month`."""

    name: str
    group: str
    """Empty, unless the limit is a group's."""
    today: date

    @property
    def first_day(self) -> date:
        return self.today.replace(day=1) if self.name.endswith("_month") else self.today

    @property
    def key(self) -> str:
        return f"{self.first_day}/{self.name}/{self.group}".rstrip("/")

    @property
    def open_days(self) -> set[date]:
        """Give the days of the period on which a call that is still under way can have begun."""
        return {self.today, max(self.today - timedelta(days=1), self.first_day)}

    def counted(self, day: date) -> Account:
        """Name the sum of that day's calls that were made with this tally, whoever made them."""
        return Account("counted", f"{day}/counted/{self.name}/{self.group}")


@dataclass(slots=True)
class _Progress:
    """Says how far a tally has caught up with the ledger."""

    next_call: int
    """The index of the first row that has not been read."""
    added: dict[date, int] = field(default_factory=dict)
    """For each open day, the missed spending that is known to have been read."""


_PROGRESS = Record("tallied/", _Progress, ttl=_PAST_A_MONTH, erase=KEEP)


class _UnknownMember(Exception):
    """Says that a group's earlier spending cannot be added up just now."""


@dataclass(slots=True)
class Snapshot:
    """Shows every account that a call would be charged to, at one moment."""

    at: float
    found: Mapping[str, bytes]
    """The records that were read, `more_keys` among them."""
    balances: list[Balance]
    tallies: list[Tally]
    """Those that the call would be made with."""
    groups: tuple[str, ...]
    """The person's groups that have a limit."""
    unknown: list[Account]
    """The limited accounts of groups whose members could not be looked up."""

    @property
    def counted(self) -> list[Balance]:
        """List the sums that record which tallies the call was made with. They have no limit."""
        return [Balance(each.counted(each.today), None, 0, 0) for each in self.tallies]


class Tallies:
    """Reads balances, and first brings those of months and groups up to date."""

    def __init__(self, store: Store, tables: Tables, accounts: Accounts, groups: Groups) -> None:
        self._store = store
        self._bot = tables.bot
        self._accounts = accounts
        self._groups = groups
        self._catching_up = KeyedLocks()
        self._possible = [
            (name, group)
            for name in TALLIED
            for group in (groups.listed if name.startswith("group") else [""])
        ]
        self._configured = [it for it in self._possible if accounts.configured(*it) is not None]
        self._in_force = self._configured
        """The limits as they were last read. They tell the next read which records to ask for."""

    async def snapshot(
        self,
        lookup: Lookup,
        origin: Origin,
        session: str | None,
        run: Origin | None = None,
        more_keys: Callable[[Sequence[Account]], Iterable[str]] = lambda _: (),
    ) -> Snapshot:
        """Read a person's accounts, and `more_keys`. It takes one step unless a tally is behind."""
        person, caught_up, stuck = origin.person, set[Tally](), set[Tally]()
        while True:
            at, in_force = self._store.clock(), self._in_force
            today = self._day_of(at)
            always = self._accounts.for_call(origin, session, run, today)
            is_apart = self._accounts.is_apart(person)
            tallies = [] if is_apart else [Tally(name, group, today) for name, group in in_force]
            among = {each.group for each in tallies if each.group}
            member = await self._groups.of(person, among) if among else Membership()
            own = {
                each: self._account(each, person, origin.channel_id)
                for each in tallies
                if not each.group or each.group in member.groups | member.unknown
            }
            accounts = [*always, *own.values()]
            keys = [*balance_keys(accounts), *self._keys(own), *more_keys(accounts)]
            found = await lookup.get([*keys, TALLIED_FROM_CHAT.key()])
            self._in_force = self._limited(found)
            if self._in_force != in_force:  # a limit was set or lifted from chat
                continue
            # Each catches up only once, or a busy replica without the limit could keep us here.
            unsure = {t for t in own if t.group in member.unknown or t in stuck}
            behind = [t for t in own.keys() - unsure - caught_up if self._is_behind(t, found)]
            if not behind:
                break
            for tally in behind:
                (caught_up if await self._catch_up(tally) else stuck).add(tally)
        sure = [self._balance(t, own[t], found) for t in own if t not in unsure]
        doubted = [balance_of(own[t], found) for t in own if t in unsure]
        return Snapshot(
            at,
            found,
            balances=[*(balance_of(each, found) for each in always), *sure],
            tallies=[each for each in tallies if each not in unsure],
            groups=tuple(sorted(member.groups)),
            unknown=[each.account for each in doubted if each.limit is not None],
        )

    async def overview(
        self, people: Sequence[str] = (), channels: Sequence[str] = ()
    ) -> list[Balance]:
        """Read the limited accounts of the bot's month, every group, and these spenders' months."""
        today, accounts = self._day_of(self._store.clock()), []
        whose = {"user_month": [p for p in people if not self._accounts.is_apart(p)]}
        whose["channel_month"] = list(channels)
        for name, group in self._limited(await self._store.get([TALLIED_FROM_CHAT.key()])):
            await self._catch_up(tally := Tally(name, group, today))
            accounts += [self._account(tally, each, each) for each in whose.get(name, [""])]
        return [each for each in await self._accounts.balances(accounts) if each.limit is not None]

    def _limited(self, found: Mapping[str, bytes]) -> list[tuple[str, str]]:
        """List the names and groups for which the config or a chat has set a limit."""
        if not (from_chat := TALLIED_FROM_CHAT.value_in(found)):
            return self._configured
        return [
            it for it in self._possible if it in self._configured or from_chat.get("/".join(it))
        ]

    def _account(self, tally: Tally, person: str, channel: str) -> Account:
        whose = {"user_month": person, "channel_month": channel}.get(tally.name, tally.group)
        key = f"{tally.first_day}/{tally.name}/{whose}"
        limit = self._accounts.configured(tally.name, whose)
        ttl = _PAST_A_MONTH if tally.name.endswith("_month") else WEEK
        return Account(tally.name, key, limit, whose, ttl)

    def _keys(self, tallies: Iterable[Tally]) -> list[str]:
        """List the records that show whether these tallies have missed a call."""
        keys = []
        for tally in tallies:
            days = tally.open_days
            sums = (*map(tally.counted, days), *map(self._accounts.of_bot, days))
            keys += [record.key(each.key) for each in sums for record in (CHARGED, SPENT)]
            keys.append(_PROGRESS.key(tally.key))
        return keys

    def _missed(self, tally: Tally, found: Mapping[str, bytes], of: Record[int]) -> dict[date, int]:
        """Sum, for each open day, what was `SPENT` or `CHARGED` without a tally."""

        def amount(account: Account) -> int:
            return of.find(found, account.key).value or 0

        bot = self._accounts.of_bot
        return {day: amount(bot(day)) - amount(tally.counted(day)) for day in tally.open_days}

    def _is_behind(self, tally: Tally, found: Mapping[str, bytes]) -> bool:
        progress = _PROGRESS.find(found, tally.key).value
        return not progress or progress.added != self._missed(tally, found, SPENT)

    def _balance(self, tally: Tally, account: Account, found: Mapping[str, bytes]) -> Balance:
        """Read a balance. Anybody's missed calls that are not added yet count as reserved."""
        progress = _PROGRESS.find(found, tally.key).value
        added = progress.added if progress else {}
        missed = self._missed(tally, found, CHARGED).items()
        not_added = sum(max(amount - added.get(day, 0), 0) for day, amount in missed)
        balance = balance_of(account, found)
        return replace(balance, reserved=balance.reserved + not_added, not_added=not_added)

    async def _catch_up(self, tally: Tally) -> bool:
        """Add the calls that a tally has missed. Return False if a group's members are unknown."""
        try:
            async with self._catching_up(tally.key):
                await retry_conflicts(partial(self._add_missed, tally))
        except _UnknownMember:
            return False
        return True

    async def _add_missed(self, tally: Tally) -> None:
        # The sums are read before the ledger, so every call that they hold is in it.
        found = await self._store.get(self._keys([tally]))
        if not self._is_behind(tally, found):
            return
        stored = _PROGRESS.find(found, tally.key)
        midnight = datetime.combine(tally.first_day, datetime.min.time(), self._bot.zone)
        progress = stored.value or _Progress(
            await ledger.start_of(self._store, midnight.timestamp())
        )
        calls: list[ledger.Call] = []
        # Calls are added in the commit that moves `progress` past them, so each is added once.
        async for call in ledger.calls_from(self._store, progress.next_call):
            progress.next_call += 1
            if tally.key not in call.tallies and self._is_within(tally, call):
                calls.append(call)
            if len(calls) == _CALLS_A_COMMIT:
                await self._store.commit([*stored.put(progress), *await self._adding(tally, calls)])
                stored, calls = replace(stored, data=_PROGRESS.encode(progress)), []
        progress.added = self._missed(tally, found, SPENT)
        await self._store.commit([*stored.put(progress), *await self._adding(tally, calls)])

    def _is_within(self, tally: Tally, call: ledger.Call) -> bool:
        same_period = replace(tally, today=self._day_of(call.at)).first_day == tally.first_day
        return same_period and not self._accounts.is_apart(call.person)

    async def _adding(self, tally: Tally, calls: Sequence[ledger.Call]) -> list[Write]:
        """Make the writes that add settled calls. A group gets those of its present members."""
        if tally.group:
            payers = {call.person for call in calls if call.usage.cost != 0}
            members = {each for each in payers if await self._is_in(each, tally.group)}
            calls = [call for call in calls if call.person in members]
        accounts, amounts = {}, Counter[tuple[Record[int], str]]()
        for call in calls:
            account, cost = self._account(tally, call.person, call.channel), call.usage.cost
            accounts[account.key] = account
            if cost is None:
                amounts[UNPRICED, account.key] += 1
            else:
                amounts[CHARGED, account.key] += to_nanos(cost)
                amounts[SPENT, account.key] += to_nanos(cost)
        return [accounts[key].add(record, amount) for (record, key), amount in amounts.items()]

    async def _is_in(self, person: str, group: str) -> bool:
        member = await self._groups.of(person, [group])
        if member.unknown:
            raise _UnknownMember
        return group in member.groups

    def _day_of(self, at: float) -> date:
        return datetime.fromtimestamp(at, self._bot.zone).date()
