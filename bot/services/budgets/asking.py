"""Asks an owner for more when a turn meets a limit, and keeps what is allowed for that turn.

What an owner allows is an *extra*: a small account with a limit of its own, one for each message
and spent account. The spent account's limit never moves. The turn's calls still count in it, but
are held to the extra instead, from which nobody else can spend.
"""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import Ask
from trunkline.agents.log.fold import State
from trunkline.agents.meter import Estimate, LimitReached
from trunkline.agents.tools.tool import ToolError
from trunkline.bindings.errors import capital
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.errors import Conflict
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.accounts import (
    CHARGED,
    SPENT,
    Account,
    Balance,
    adapter_of,
    title_of,
)
from trunkline.bot.services.budgets.money import show_nanos
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Write

CARDS_AN_HOUR = 20
CARDS_AN_HOUR_EACH = 3
"""For the bot and for each person. A card that is allowed does not count."""
_CENT = 10**7
_ALREADY_ASKED = "An owner has already been asked about your earlier message."
_TOO_MANY = "Owners have been asked several times this hour, so I have not asked again."

_ALLOWED = Record("allowed/", int, ttl=WEEK, erase=KEEP)
"""Each extra's limit: the nanodollars that owners have allowed so far."""
_REFUSED = Record("not-allowed/", bytes, ttl=WEEK, erase=KEEP)
"""Marks each message that was refused more, so that nothing that follows from it asks again."""
_CARDS = Record("budget-cards/", int, ttl=3600, erase=KEEP)


@value_class
class Extra:
    """Says what a card would allow. It is the `arguments` of its ask, so erasure can empty it."""

    message: str = ""
    """The origin's key."""
    nanodollars: int = 0
    accounts: tuple[str, ...] = ()
    """The keys of the spent accounts. Each gets the whole amount."""
    adapter: str | None = None
    """The adapter whose owners may allow it. None leaves it to the whole bot's."""
    counts: tuple[str, ...] = ()
    """The hourly counts that its card is in: the bot's, and the person's."""
    whose: tuple[str, ...] = ()
    """The people and channels that its card names."""


_EXTRA = Codec[Extra](Extra)


def extra_of(ask: Ask) -> Extra:
    return _EXTRA.decode(ask.arguments.encode())


def closing(ask: Ask, decider: Origin, *, allowed: bool) -> list[Write]:
    """Make the writes that go in the commit that closes a budget's request."""
    extra = extra_of(ask)
    if not allowed:
        return [_REFUSED.put(extra.message, b"")]
    amount, accounts = extra.nanodollars, ", ".join(extra.accounts)
    return [
        *(_ALLOWED.add(_extra_key(extra.message, key), amount) for key in extra.accounts),
        *(_CARDS.add(name, -1) for name in extra.counts),
        audited(decider, "overspend", f"{show_nanos(amount)} for {ask.person}, past {accounts}"),
    ]


@dataclass(slots=True)
class Asking:
    """Asks for more, and applies the extras, for one turn and its subagents. They share a card."""

    job: Job
    origin: Origin
    session: str
    state: State
    route: Callable[[Ask], Awaitable[None]]
    """Raises `ToolError` if no owner can be reached."""
    _asked: Ask | None = field(default=None, init=False)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    def keys(self, accounts: Iterable[Account]) -> list[str]:
        """List the records that `with_extras` and `refusal` need."""
        names = [_extra_key(self.origin.key, each.key) for each in accounts]
        sums = [record.key(name) for name in names for record in (_ALLOWED, CHARGED, SPENT)]
        return [*sums, _REFUSED.key(self.origin.key)]

    def with_extras(self, balances: Iterable[Balance], found: Mapping[str, bytes]) -> list[Balance]:
        """Hold the call to an extra wherever that has more left than its account."""
        held = []
        for each in balances:
            name = _extra_key(self.origin.key, each.account.key)
            allowed, charged, spent = (
                record.find(found, name).value or 0 for record in (_ALLOWED, CHARGED, SPENT)
            )
            if allowed and each.limit is not None and allowed - spent > each.limit - each.spent:
                extra = replace(each.account, key=name, ttl=WEEK)
                held += [
                    replace(each, limit=None),
                    Balance(extra, allowed, spent, charged - spent, stands_for=each),
                ]
            else:
                held.append(each)
        return held

    async def refusal(
        self,
        text: str,
        spent: Sequence[Balance],
        most: int,
        call: Estimate,
        found: Mapping[str, bytes],
    ) -> LimitReached:
        """Make the error for a call that could cost `most`, with an ask if one may be made."""
        run_is_spent = any(each.account.name == "--max-cost" for each in spent)
        if run_is_spent or _REFUSED.key(self.origin.key) in found:
            return LimitReached(text)
        async with self._lock:
            return await self._ask_once(text, spent, most, call)

    async def _ask_once(
        self, text: str, spent: Sequence[Balance], most: int, call: Estimate
    ) -> LimitReached:
        """Share this message's card, or else make one if the person has no other waiting."""
        theirs = [
            a for a in self.state.asks if (a.type, a.person) == ("budget", self.origin.person)
        ]
        same_message = (a for a in theirs if extra_of(a).message == self.origin.key)
        if ask := self._asked or next(same_message, None):
            return LimitReached(text, ask)
        if theirs:
            return LimitReached(f"{text} {_ALREADY_ASKED}")
        ask = self._ask(spent, most, call)
        try:
            await self.route(ask)
        except ToolError:
            return LimitReached(text)
        everyone, own = extra_of(ask).counts
        counts = _CARDS.add(everyone, 1, CARDS_AN_HOUR), _CARDS.add(own, 1, CARDS_AN_HOUR_EACH)
        try:
            await self.job.commit(*counts)
        except Conflict as conflict:
            if conflict.write not in counts:
                raise
            return LimitReached(f"{text} {_TOO_MANY}")
        self._asked = ask
        return LimitReached(text, ask)

    def _ask(self, spent: Sequence[Balance], most: int, call: Estimate) -> Ask:
        origin, hour = self.origin, int(self.job.clock() // 3600)
        if call.purpose == "compaction":  # its pieces are sized to half of what is left
            most *= 2
        adapters = {
            origin.adapter if a.name in ("turn", "session") else adapter_of(a.name, a.whose)
            for a in (each.account for each in spent)
        }
        extra = Extra(
            message=origin.key,
            nanodollars=math.ceil(most / _CENT) * _CENT,
            accounts=tuple(each.account.key for each in spent),
            adapter=adapters.pop() if len(adapters) == 1 else None,
            counts=(f"{hour}", f"{hour}/{origin.person}"),
            whose=tuple(each.account.whose for each in spent if ":" in each.account.whose),
        )
        amount = show_nanos(extra.nanodollars)
        question = f"Allow up to {amount} more, for this answer only? No limit is changed."
        return Ask(
            id=secrets.token_hex(4),
            type="budget",
            session=self.session,
            call="",
            tool="budget",
            arguments=_EXTRA.encode(extra).decode(),
            agent=call.agent,
            cwd="",
            person=origin.person,
            question="\n".join([*map(_spent, spent), question]),
            options=(f"Allow {amount}", "Stop"),
        )


def _extra_key(message: str, account: str) -> str:
    return f"extra/{message}/{account}"


def _spent(balance: Balance) -> str:
    """Describe a spent budget to an owner, who may read it in another channel."""
    account = balance.account
    title = title_of(account.name, account.whose) if account.whose else account.title
    return (
        f"{capital(title)} has run out: "
        f"{show_nanos(balance.spent)} of {show_nanos(balance.limit or 0)} is spent."
    )
