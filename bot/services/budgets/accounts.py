"""Says which accounts a call is charged to, what limits they have, and how each stands."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal

from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import capital
from trunkline.bot.config.tables import Tables
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.services.access import Program
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.money import read_dollars, show_nanos, to_nanos
from trunkline.bot.store.protocol import Records, Store
from trunkline.bot.store.record import KEEP, Record, Stored
from trunkline.bot.store.writes import Add, Write

CHARGED = Record("charged/", int, erase=KEEP)
"""What is spent plus what is reserved. A limit bounds this one."""
SPENT = Record("spent/", int, erase=KEEP)
UNPRICED = Record("unpriced/", int, erase=KEEP)
"""How many calls had no known cost."""
WARNED = Record("warned/", int, erase=KEEP)
"""The limit about which there has been a warning."""
SUMS = (CHARGED, SPENT, UNPRICED, WARNED)
"""An account has one of each, named by its key."""
_LIMITS = Record("limit/", str, erase=KEEP)
"""Nanodollars or `off`, as set from chat: `NAME` for all, `NAME/WHOSE` for a person or channel."""
TALLIED = ("user_month", "channel_month", "group_day", "group_month", "bot_month")
"""The limits whose accounts `tallies.py` keeps."""
TALLIED_FROM_CHAT = Record("limits-tallied", dict[str, int], erase=KEEP)
"""How many of those are set from chat, by `NAME/GROUP`. A bot with none reads only this."""

_COVERS = {
    "--max-cost": "this run",
    "turn": "the last answer",
    "session": "this conversation",
    "user_day": "you today",
    "channel_day": "this channel today",
    "bot_day": "the whole bot today",
    "user_month": "you this month",
    "channel_month": "this channel this month",
    "group_day": "the group {} today",
    "group_month": "the group {} this month",
    "bot_month": "the whole bot this month",
}
_TITLES = {
    "--max-cost": "this run's --max-cost budget",
    "turn": "each answer's budget",
    "session": "each conversation's budget",
}
_EVERYONE = {"user": "each person", "channel": "each channel", "bot": "the bot"}


def title_of(name: str, whose: str = "") -> str:
    """Call a limit what a person would, such as "the daily budget of slack:C01"."""
    if name in _TITLES:
        return _TITLES[name]
    kind, _, period = name.rpartition("_")
    period = "daily" if period == "day" else "monthly"
    if not whose:
        return f"{_EVERYONE.get(kind, f'each {kind}')}'s {period} budget"
    if kind not in _EVERYONE:  # a group, or a program
        whose = f"the {kind} {whose.removeprefix(f'{kind}:')}"
    return f"the {period} budget of {whose}"


@dataclass(slots=True)
class Account:
    """Names a sum that a limit may apply to."""

    name: str
    """The limit's key in `[budgets]`, `--max-cost`, or `KIND_day` for the program `KIND:NAME`."""
    key: str
    configured: Decimal | None = None
    """Its limit, unless one was set from chat."""
    whose: str = ""
    ttl: float | None = WEEK
    binds: bool = True
    """False if the call is counted in it, but is not held to its limit."""

    @property
    def title(self) -> str:
        """Call its limit what the person who meets it would, such as "your daily budget"."""
        kind = self.name.partition("_")[0]
        if own := {"user": "your", "channel": "this channel's"}.get(kind):
            return f"{own} {'daily' if self.name.endswith('_day') else 'monthly'} budget"
        own = {"turn": "this answer's budget", "session": "this conversation's budget"}.get(kind)
        return own or title_of(self.name, self.whose)

    @property
    def heading(self) -> str:
        """Name it in a list of accounts, where a program's needs its name."""
        if self.name in _COVERS:
            return capital(_COVERS[self.name].format(self.whose))
        return f"The {self.whose.replace(':', ' ', 1)} today"

    def add(self, record: Record[int], amount: int, limit: int | None = None) -> Add:
        """Make the write that adds to one of its `SUMS`."""
        return Add(record.key(self.key), amount, limit, self.ttl)


@dataclass(slots=True)
class Balance:
    """Shows an account at one moment, in nanodollars."""

    account: Account
    limit: int | None
    spent: int
    reserved: int
    unpriced: int = 0
    warned: int | None = None
    not_added: int = 0
    """The part of `reserved` that is not in the account's own sums: a tally's missed calls."""
    stands_for: "Balance | None" = None
    """For an extra that an owner has allowed, the spent budget that it replaces."""

    @property
    def most_charged(self) -> int | None:
        """Give the bound that a reservation must keep `CHARGED` within."""
        return None if self.limit is None else self.limit - self.not_added

    def mark_warned(self, limit: int) -> list[Write]:
        """Make the writes that record a warning. They conflict if another turn has given it."""
        key, data = self.account.key, None if self.warned is None else WARNED.encode(self.warned)
        unchanged = Stored(WARNED, key, self.warned, data).unchanged()
        return [unchanged, WARNED.put(key, limit, self.account.ttl)]


class Accounts:
    """Finds today's accounts, reads their balances, and changes their limits."""

    def __init__(self, store: Store, tables: Tables, programs: Mapping[str, Program]) -> None:
        self._store = store
        self._limits = tables.budgets
        self._bot = tables.bot
        self._programs = programs

    def for_call(
        self, origin: Origin, session: str | None, run: Origin | None, day: date
    ) -> list[Account]:
        """List the accounts that a call is always charged to.

        `run` is the `trunkline run` under way, whose --max-cost also covers what another left.
        """
        runs = {each.key: each.options.max_cost for each in (origin, run or origin)}
        own = [
            *(Account("--max-cost", f"run/{k}", cap) for k, cap in runs.items() if cap is not None),
            Account("turn", f"turn/{origin.key}", self._limits.turn),
        ]
        sessions = [session_account(session, self._limits.session)] if session else []
        person = self.of_person(origin.person, day)
        if self.is_apart(origin.person):  # no limit that people can use up may stop a program
            return [*own, *(replace(each, binds=False) for each in sessions), person]
        return [*own, *sessions, person, self.of_channel(origin.channel_id, day), self.of_bot(day)]

    def is_apart(self, person: str) -> bool:
        """Say whether this is a program whose own budget replaces those that people share."""
        program = self._programs.get(person)
        return program is not None and program.budget is not None

    def configured(self, name: str, whose: str) -> Decimal | None:
        """Look a limit up in the config."""
        if name not in _COVERS:
            return self._programs[whose].budget
        limit: Decimal | dict[str, Decimal] | None = getattr(self._limits, name)
        return limit.get(whose) if isinstance(limit, dict) else limit

    def of_person(self, person: str, day: date | None = None) -> Account:
        """Find a person's account for today. A program's own budget replaces `user_day`."""
        day = day or self._today()
        if self.is_apart(person):
            kind, _, name = person.partition(":")
            budget = self._programs[person].budget
            return Account(f"{kind}_day", f"{day}/{kind}/{name}", budget, person)
        return Account("user_day", f"{day}/user/{person}", self._limits.user_day, person)

    def of_channel(self, channel: str, day: date | None = None) -> Account:
        key = f"{day or self._today()}/channel/{channel}"
        return Account("channel_day", key, self._limits.channel_day, channel)

    def of_bot(self, day: date | None = None) -> Account:
        return Account("bot_day", f"{day or self._today()}/bot", self._limits.bot_day)

    def of_programs(self) -> list[tuple[Program, Account]]:
        """List the programs that have a budget of their own, each with its account."""
        budgeted = (each for each in self._programs.values() if each.budget is not None)
        return [(each, self.of_person(each.id)) for each in budgeted]

    async def balances(self, accounts: Sequence[Account]) -> list[Balance]:
        found = await self._store.get(balance_keys(accounts))
        return [balance_of(account, found) for account in accounts]

    async def set_limit(self, job: Job, origin: Origin, name: str, whose: str, typed: str) -> str:
        """Add the writes that set a limit to typed dollars, `off` or `reset`, and say what changed.

        `whose` is a person, a channel or a group, or empty for everyone's limit.
        """
        value: str | None = typed.lower()
        if value != "off":
            value = None if value == "reset" else str(to_nanos(read_dollars(typed)))
        configured = self.configured(name, whose)
        names = _limit_names(name, whose)
        found = await self._store.get([_LIMITS.key(each) for each in names])
        own, *wider = (_LIMITS.find(found, each) for each in names)
        limits = (_limit([it, *(w.value for w in wider)], configured) for it in (own.value, value))
        was, now = ("off" if limit is None else show_nanos(limit) for limit in limits)
        of_whom = f" of {whose}" if whose else ""
        job.add(*(own.put(value) if value else own.drop()))
        if name in TALLIED:
            stored = await TALLIED_FROM_CHAT.read(self._store)
            counts = Counter(stored.value)
            tally = f"{name}/{whose if name.startswith('group') else ''}"
            counts[tally] += (value not in (None, "off")) - (own.value not in (None, "off"))
            job.add(*stored.put(dict(+counts)))
        job.add(audited(origin, "budget", name + of_whom, was, now))
        return f"{capital(title_of(name, whose))} is now {now}. It was {was}."

    def _today(self) -> date:
        return datetime.fromtimestamp(self._store.clock(), self._bot.zone).date()


def session_account(session: str, configured: Decimal | None = None) -> Account:
    """Name a session's account, which its subagents spend from too. It lasts as long as that."""
    return Account("session", f"session/{SessionId.parse(session).root}", configured, ttl=None)


def adapter_of(name: str, whose: str) -> str | None:
    """Name the adapter whose owners have a say in a limit. None means that it is the bot's."""
    return None if name.startswith("group") else whose.partition(":")[0] or None


def balance_keys(accounts: Iterable[Account]) -> list[str]:
    """List the records that `balance_of` needs. Read them in one step, so that the sums agree."""
    keys: list[str] = []
    for account in accounts:
        keys += [record.key(account.key) for record in SUMS]
        keys += map(_LIMITS.key, _limit_names(account.name, account.whose))
    return keys


def balance_of(account: Account, found: Mapping[str, bytes]) -> Balance:
    charged, spent, unpriced, warned = (record.value_in(found, account.key) for record in SUMS)
    names = _limit_names(account.name, account.whose)
    limit = _limit([_LIMITS.value_in(found, name) for name in names], account.configured)
    return Balance(
        account,
        limit=limit if account.binds else None,
        spent=spent or 0,
        reserved=(charged or 0) - (spent or 0),
        unpriced=unpriced or 0,
        warned=warned,
    )


async def has_limit_from_chat(records: Records) -> bool:
    return any([each.value != "off" async for each in _LIMITS.scan(records)])


def _limit_names(name: str, whose: str) -> list[str]:
    """Name the records that can set a limit, the one that wins first."""
    return [f"{name}/{whose}", name] if whose else [name]


def _limit(from_chat: Iterable[str | None], configured: Decimal | None) -> int | None:
    """Pick the first limit that was set from chat, or else the config's."""
    for value in filter(None, from_chat):
        return None if value == "off" else int(value)
    return None if configured is None else to_nanos(configured)
