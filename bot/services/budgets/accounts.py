"""The accounts that a call is charged to, their limits, and how each stands. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from trunkline.bot.config.tables import Tables
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.features.hooks.settings import HOOK
from trunkline.bot.services.budgets.money import to_nanos

LIMITS = "limit/"
"""Limits set from chat: `limit/NAME` for all, `limit/NAME/WHOSE` for one person or channel."""
OFF = b"off"


@dataclass(slots=True)
class Account:
    """A sum that a limit may apply to."""

    name: str
    """The limit's key in `[budgets]`, `--max-cost` or `hook_day`."""
    key: str
    configured: Decimal | None = None
    """Its limit, unless one was set from chat."""
    whose: str = ""
    ttl: float | None = WEEK
    binds: bool = True
    """False if the call is counted in it, but is not held to its limit."""

    @property
    def charged(self) -> str:
        """The record of what is spent plus what is reserved. A limit bounds this one."""
        return f"charged/{self.key}"

    @property
    def spent(self) -> str:
        return f"spent/{self.key}"

    @property
    def unpriced(self) -> str:
        """The record of how many calls had no known cost."""
        return f"unpriced/{self.key}"

    @property
    def warned(self) -> str:
        """The record of the limit about which there has been a warning."""
        return f"warned/{self.key}"

    @property
    def records(self) -> list[str]:
        return [self.charged, self.spent, self.unpriced, self.warned]


@dataclass(slots=True)
class Balance:
    """An account at one moment, in nanodollars."""

    account: Account
    limit: int | None
    spent: int
    held: int
    unpriced: int = 0
    warned: bytes | None = None


def session_account(session: str, configured: Decimal | None = None) -> Account:
    """Subagents spend from their conversation's session. Its records go when the session does."""
    return Account("session", f"session/{session.partition('/')[0]}", configured, ttl=None)


def hook_accounts(tables: Tables) -> dict[str, Account]:
    """Today's, for each hook that has a budget of its own, by the person that it is."""
    day = datetime.now(tables.bot.zone).date()
    return {
        HOOK + name: Account("hook_day", f"{day}/hook/{name}", hook.budget, HOOK + name)
        for name, hook in tables.hooks.items()
        if hook.budget is not None
    }


def accounts_for(
    origin: Origin, session: str | None, tables: Tables, run: Origin | None = None
) -> list[Account]:
    """`run` is the run under way, whose --max-cost also covers what an earlier one left."""
    day, limits = datetime.now(tables.bot.zone).date().isoformat(), tables.budgets
    person, channel = origin.person, origin.channel_id
    runs = {each.key: each.options.max_cost for each in (origin, run or origin)}
    own = [
        *(Account("--max-cost", f"run/{key}", cap) for key, cap in runs.items() if cap is not None),
        Account("turn", f"turn/{origin.key}", limits.turn),
    ]
    sessions = [session_account(session, limits.session)] if session else []
    if tables.hooks and (hook := hook_accounts(tables).get(person)):
        # No limit that people can use up may stop it.
        return [*own, *(replace(each, binds=False) for each in sessions), hook]
    return [
        *own,
        *sessions,
        Account("user_day", f"{day}/user/{person}", limits.user_day, person),
        Account("channel_day", f"{day}/channel/{channel}", limits.channel_day, channel),
        Account("bot_day", f"{day}/bot", limits.bot_day),
    ]


def limit_keys(name: str, whose: str = "") -> list[str]:
    """The records that can set a limit, the one that wins first."""
    return [f"{LIMITS}{name}/{whose}", LIMITS + name] if whose else [LIMITS + name]


def limit_in(
    found: Mapping[str, bytes], keys: Sequence[str], configured: Decimal | None
) -> int | None:
    for key in keys:
        if key in found:
            return None if found[key] == OFF else int(found[key])
    return None if configured is None else to_nanos(configured)


def balance_keys(accounts: Sequence[Account]) -> list[str]:
    """The records that `balance_of` needs. Read them in one step, so that the sums agree."""
    return [key for each in accounts for key in each.records + limit_keys(each.name, each.whose)]


def balance_of(account: Account, found: Mapping[str, bytes]) -> Balance:
    spent = int(found.get(account.spent, 0))
    limit = limit_in(found, limit_keys(account.name, account.whose), account.configured)
    return Balance(
        account,
        limit=limit if account.binds else None,
        spent=spent,
        held=int(found.get(account.charged, 0)) - spent,
        unpriced=int(found.get(account.unpriced, 0)),
        warned=found.get(account.warned),
    )
