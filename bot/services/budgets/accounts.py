"""Says which accounts a call is charged to, what limits they have, and how each stands."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal

from trunkline.bindings.delivery import SessionId
from trunkline.bot.config.tables import Tables
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.services.access import Program
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.money import read_dollars, show_nanos, to_nanos
from trunkline.bot.store.protocol import Records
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

_COVERS = {
    "--max-cost": "this run",
    "turn": "this turn",
    "session": "this session",
    "user_day": "you today",
    "channel_day": "this channel today",
    "bot_day": "the whole bot today",
}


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
    def covers(self) -> str:
        """Say whose spending it sums, such as "this channel today"."""
        return _COVERS.get(self.name) or f"this {self.name.removesuffix('_day')} today"

    @property
    def heading(self) -> str:
        """Name it in a list of accounts, where a program's needs its name."""
        if self.name in _COVERS:
            return self.covers.capitalize()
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

    def mark_warned(self, limit: int) -> list[Write]:
        """Make the writes that record a warning. They conflict if another turn has given it."""
        key, data = self.account.key, None if self.warned is None else WARNED.encode(self.warned)
        unchanged = Stored(WARNED, key, self.warned, data).unchanged()
        return [unchanged, WARNED.put(key, limit, self.account.ttl)]


class Accounts:
    """Finds today's accounts, reads their balances, and changes their limits."""

    def __init__(self, records: Records, tables: Tables, programs: Mapping[str, Program]) -> None:
        self._records = records
        self._limits = tables.budgets
        self._bot = tables.bot
        self._programs = programs

    def for_call(
        self, origin: Origin, session: str | None, run: Origin | None = None
    ) -> list[Account]:
        """List the accounts that a call is charged to.

        `run` is the `trunkline run` under way, whose --max-cost also covers what another left.
        """
        runs = {each.key: each.options.max_cost for each in (origin, run or origin)}
        own = [
            *(Account("--max-cost", f"run/{k}", cap) for k, cap in runs.items() if cap is not None),
            Account("turn", f"turn/{origin.key}", self._limits.turn),
        ]
        sessions = [session_account(session, self._limits.session)] if session else []
        person = self.of_person(origin.person)
        if person.name != "user_day":  # no limit that people can use up may stop a program
            return [*own, *(replace(each, binds=False) for each in sessions), person]
        return [*own, *sessions, person, self.of_channel(origin.channel_id), self.of_bot()]

    def of_person(self, person: str) -> Account:
        """Find a person's account for today. A program's own budget replaces `user_day`."""
        program = self._programs.get(person)
        if program and program.budget is not None:
            kind, _, name = person.partition(":")
            return Account(f"{kind}_day", f"{self._today()}/{kind}/{name}", program.budget, person)
        return Account("user_day", f"{self._today()}/user/{person}", self._limits.user_day, person)

    def of_channel(self, channel: str) -> Account:
        key = f"{self._today()}/channel/{channel}"
        return Account("channel_day", key, self._limits.channel_day, channel)

    def of_bot(self) -> Account:
        return Account("bot_day", f"{self._today()}/bot", self._limits.bot_day)

    def of_programs(self) -> list[tuple[Program, Account]]:
        """List the programs that have a budget of their own, each with its account."""
        budgeted = (each for each in self._programs.values() if each.budget is not None)
        return [(each, self.of_person(each.id)) for each in budgeted]

    async def balances(self, accounts: Sequence[Account]) -> list[Balance]:
        found = await self._records.get(balance_keys(accounts))
        return [balance_of(account, found) for account in accounts]

    async def set_limit(self, job: Job, origin: Origin, name: str, whose: str, typed: str) -> str:
        """Add the writes that set a limit to typed dollars, `off` or `reset`, and say what changed.

        `whose` is a person or a channel, or empty for everyone's limit.
        """
        value: str | None = typed.lower()
        if value != "off":
            value = None if value == "reset" else str(to_nanos(read_dollars(typed)))
        is_shared = name in _COVERS
        configured = getattr(self._limits, name) if is_shared else self._programs[whose].budget
        names = _limit_names(name, whose)
        found = await self._records.get([_LIMITS.key(each) for each in names])
        own, *wider = (_LIMITS.find(found, each) for each in names)
        limits = (_limit([it, *(w.value for w in wider)], configured) for it in (own.value, value))
        was, now = ("off" if limit is None else show_nanos(limit) for limit in limits)
        of_whom = f" of {whose}" if whose else ""
        job.add(*(own.put(value) if value else own.drop()))
        job.add(audited(origin, "budget", name + of_whom, was, now))
        return f"The {name} budget{of_whom} is now {now}; it was {was}."

    def _today(self) -> date:
        return datetime.now(self._bot.zone).date()


def session_account(session: str, configured: Decimal | None = None) -> Account:
    """Name a session's account, which its subagents spend from too. It lasts as long as that."""
    return Account("session", f"session/{SessionId.parse(session).root}", configured, ttl=None)


def balance_keys(accounts: Iterable[Account]) -> list[str]:
    """List the records that `balance_of` needs. Read them in one step, so that the sums agree."""
    keys: list[str] = []
    for account in accounts:
        keys += [record.key(account.key) for record in SUMS]
        keys += map(_LIMITS.key, _limit_names(account.name, account.whose))
    return keys


def balance_of(account: Account, found: Mapping[str, bytes]) -> Balance:
    charged, spent, unpriced, warned = (record.find(found, account.key).value for record in SUMS)
    names = _limit_names(account.name, account.whose)
    limit = _limit([_LIMITS.find(found, name).value for name in names], account.configured)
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
