"""Reserves money before each model call, settles it afterwards, and words the notices."""

import asyncio
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace

from trunkline.agents.messages import NO_USAGE, Usage
from trunkline.agents.meter import Allowance, Estimate, LimitReached, Reservation, priced
from trunkline.agents.models.pricing import Rates, rates_for
from trunkline.agents.models.protocol import ModelInfo
from trunkline.agents.tokens import Size
from trunkline.bindings.backoff import Backoff
from trunkline.bot.config.tables import Tables
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.tasks import KeyedLocks, alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Conflict
from trunkline.bot.services.access import Program
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.accounts import (
    CHARGED,
    SPENT,
    Accounts,
    Balance,
    balance_keys,
    balance_of,
)
from trunkline.bot.services.budgets.fit import Ceiling, Fits, Over, Waits, allowance, fit
from trunkline.bot.services.budgets.learned_prices import PROBES, Price, price_keys, probe_ceiling
from trunkline.bot.services.budgets.ledger import (
    RESERVATIONS,
    Call,
    StoredReservation,
    settle_abandoned,
)
from trunkline.bot.services.budgets.money import show_nanos, to_dollars, to_nanos
from trunkline.bot.services.events import CallSettled, Events
from trunkline.bot.store.protocol import Store

TOKENS_A_SECOND = 300
"""How fast a model is taken to write. A faster one shows in the size of what has come."""
_RENEW_SECONDS = 2
_SLACK_SECONDS = 1
"""For the provider to notice that we have gone, or for a renewal to be stored."""
_ABANDONED_SECONDS = 5
"""How often calls that wait look for reservations that a dead worker has left."""
WARN_PERCENT = 80
_RESETS = {
    "--max-cost": "with the next run",
    "turn": "with the next message",
    "session": "with /new",
}


class Budgets:
    """Holds what the meters of one process share."""

    def __init__(
        self, store: Store, tables: Tables, programs: Mapping[str, Program], events: Events
    ) -> None:
        self.store = store
        self.tables = tables
        self.accounts = Accounts(store, tables, programs)
        self.events = events
        self.run: Origin | None = None
        """Set by `trunkline run`, so that its --max-cost covers every call of the process."""
        self.waiting = KeyedLocks()
        """Of the calls that wait for one thing, only the first keeps looking."""
        self._next_look: float = 0

    async def settle_abandoned(self) -> None:
        """Free what dead workers have reserved, unless that was done a moment ago."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _ABANDONED_SECONDS
            await settle_abandoned(self.store)


class BudgetMeter:
    """Charges the calls of one job, its subagents' included, to the person who started it.

    A reservation is committed with what the job had pending, and a settlement with what follows.
    """

    def __init__(self, budgets: Budgets, job: Job, origin: Origin, session: str) -> None:
        self._budgets = budgets
        self._job = job
        self._origin = origin
        self._session = session
        self._notices = _Notices(job, budgets.accounts, budgets.tables.bot.timezone)
        self._has_settled = False

    async def reserve(self, estimate: Estimate) -> Reservation:
        """Reserve the most that a call can cost, waiting while other calls' reservations block it.

        It raises `LimitReached` if the call cannot fit at all.
        """
        rates = await rates_for(estimate.model)
        outcome = await self._try(estimate, rates)
        while isinstance(outcome, str):
            waits_for = outcome
            async with self._budgets.waiting(waits_for):
                backoff = Backoff(longest=1, first=0.02)  # another process may be what frees it
                while (outcome := await self._try(estimate, rates)) == waits_for:
                    await self._budgets.settle_abandoned()
                    await backoff.wait()
        return outcome

    async def allowance(self, model: ModelInfo, input_tokens: int) -> Allowance | None:
        balances, price = await self._read(model, input_tokens, await rates_for(model))
        return allowance(balances, price.ceiling) if price.ceiling else None

    async def warnings(self) -> list[str]:
        return await self._notices.take()

    def settle(
        self, call: "_OpenReservation", usage: Usage | None, settled: Usage, *, estimated: bool
    ) -> None:
        """Charge a call `settled`. `usage` is what its provider reported."""
        stored = call.stored
        self._job.add(*stored.settle(settled, estimated=estimated))
        if usage:
            self._job.add(*call.price.learn_from(usage, probe=bool(stored.probe)))
        self._has_settled = True
        self._budgets.events.emit(CallSettled(stored.call, settled))
        if settled.cost:
            for balance in call.balances:
                self._notices.settled(balance, to_nanos(settled.cost) - stored.amount)
        if usage and call.fits.lowered_by and usage.output_tokens >= call.max_output:
            self._notices.cut_short(call.fits.lowered_by)

    async def _try(self, estimate: Estimate, rates: Rates | None) -> "_OpenReservation | str":
        """Reserve the call, or else name what it has to wait for."""
        while True:
            if self._has_settled:  # or a retry would wait for its own first attempt
                self._has_settled = False
                await self._job.commit()
            outcome = await self._prepare(estimate, rates)
            if isinstance(outcome, str) or await self._commit(outcome):
                return outcome

    async def _read(
        self, model: ModelInfo, input_tokens: int, rates: Rates | None
    ) -> tuple[list[Balance], Price]:
        accounts = self._budgets.accounts.for_call(self._origin, self._session, self._budgets.run)
        found = await self._job.get([*balance_keys(accounts), *price_keys(model.name)])
        balances = [balance_of(account, found) for account in accounts]
        return balances, Price.of(model.name, input_tokens, rates, found)

    async def _prepare(self, estimate: Estimate, rates: Rates | None) -> "_OpenReservation | str":
        """Size a reservation to the balances as they are now, or name what it has to wait for."""
        model = estimate.model
        balances, price = await self._read(model, estimate.input_tokens, rates)
        ceiling, probe = price.ceiling, None
        left = [each.limit - each.spent for each in balances if each.limit is not None]
        if left and not ceiling:
            if price.silent or not reports_cost(self._budgets.tables, model):
                raise self._refusal(no_price(model.name))
            ceiling, probe = probe_ceiling(min(left)), PROBES.key(model.name)
            if price.being_probed:
                return probe
        match fit(balances, ceiling or Ceiling(), estimate):
            case Over(balance, needed):
                raise self._refusal(self._notices.stopped(balance, needed))
            case Waits(balance):
                return balance.account.key
            case fits:
                cost = to_dollars(fits.amount) if ceiling else None
                call = Call(
                    person=self._origin.person,
                    channel=self._origin.channel_id,
                    session=self._session,
                    agent=estimate.agent,
                    model=model.name,
                    purpose=estimate.purpose,
                    usage=Usage(estimate.input_tokens, fits.max_output, cost=cost),
                )
                stored = StoredReservation(
                    key=RESERVATIONS.key(secrets.token_hex(8)),
                    call=call,
                    accounts=tuple(each.account for each in balances),
                    lease=(self._job.lease.number, self._job.lease.token),
                    probe=probe,
                )
                made = _OpenReservation(self, self._job, estimate, stored, fits, balances, price)
                stored.so_far = made.used_within(_RENEW_SECONDS)
                return made

    async def _commit(self, reservation: "_OpenReservation") -> bool:
        """Reserve against every limit in one step. Return False if another call got there first."""
        writes = reservation.stored.reserve(reservation.balances)
        if reservation.stored.probe:
            writes += reservation.price.begin_probe()
        try:
            await self._job.commit(*writes)
        except Conflict as conflict:
            if conflict.write not in writes:
                raise
            return False
        except asyncio.CancelledError:
            if await self._budgets.store.get([reservation.stored.key]):
                reservation.settle(NO_USAGE)
            raise
        return True

    def _refusal(self, text: str) -> LimitReached:
        self._job.add(audited(self._origin, "refuse", text))
        return LimitReached(text)


@dataclass(slots=True)
class _OpenReservation:
    """Follows one reserved call, so that it can be settled even if no usage is reported."""

    meter: BudgetMeter
    job: Job
    estimate: Estimate
    stored: StoredReservation
    fits: Fits
    balances: Sequence[Balance]
    price: Price
    _began: float = 0
    _received: int = 0

    @property
    def max_output(self) -> int:
        return self.fits.max_output

    def under_way(self) -> AbstractAsyncContextManager[None]:
        self._began = time.monotonic()
        return alongside(self._renew()) if self.stored.amount else nullcontext()

    def received(self, size: int) -> None:
        self._received += size

    def settle(self, usage: Usage | None, *, no_output: bool = False) -> Usage:
        reported = usage and priced(usage, self.price.rates)
        if reported is None:
            charged = self._with_output(0) if no_output else self.used_within(0)
        else:
            charged = self._costed(reported) if reported.cost is None else reported
        self.meter.settle(self, usage, charged, estimated=charged != reported)
        return charged

    def used_within(self, seconds: float) -> Usage:
        """Estimate, on the high side, what the call will have used so many seconds from now."""
        written = max(Size(uncounted=self._received).high, self._elapsed * TOKENS_A_SECOND)
        return self._with_output(int(written + (seconds + _SLACK_SECONDS) * TOKENS_A_SECOND))

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began if self._began else 0

    def _with_output(self, tokens: int) -> Usage:
        most, uncounted = self.estimate.input_tokens, self.estimate.uncounted
        read = Size(tokens=most - uncounted, uncounted=uncounted).high
        return self._costed(Usage(read, min(tokens, self.max_output)))

    def _costed(self, usage: Usage) -> Usage:
        """Price usage at the reserved rates. A probe has none, so it costs its reservation."""
        if not (ceiling := self.price.ceiling):
            return replace(usage, cost=self.stored.call.usage.cost)
        cost = ceiling.cost(usage.input_tokens, usage.output_tokens)
        return replace(usage, cost=to_dollars(cost))

    async def _renew(self) -> None:
        """Keep the stored estimate ahead of the call, for whoever settles it if this process dies.

        So the charge does not depend on when that happens. A short call needs no renewal.
        """
        pause: float = _RENEW_SECONDS
        while (so_far := self.stored.so_far) and so_far.output_tokens < self.max_output:
            await asyncio.sleep(pause)
            pause = max(self._elapsed / 4, _RENEW_SECONDS)
            self.stored.so_far = self.used_within(pause)
            self.job.add(self.stored.put())
            await self.job.commit()


@dataclass(slots=True)
class _Notices:
    """Collects what to tell the person about their budgets during one job."""

    job: Job
    accounts: Accounts
    timezone: str
    _unwarned: dict[str, tuple[Balance, int]] = field(default_factory=dict)
    """The limits that it has spent under, with what its last settlement added to `charged`."""
    _cuts: dict[str, str] = field(default_factory=dict)

    def stopped(self, balance: Balance, needed: int) -> str:
        """Say why a call may not start. That budget then needs no other notice."""
        account, limit = balance.account, balance.limit or 0
        self._unwarned.pop(account.key, None)
        self._cuts.pop(account.key, None)
        text = (
            f"The {account.name} budget stopped me: {show_nanos(max(limit - balance.spent, 0))} of "
            f"{show_nanos(limit)} is left for {account.covers}, and the next call could "
            f"cost {show_nanos(needed)}. It resets {self._resets(balance)}"
        )
        if needed <= limit:
            return f"{text}."
        remedy = "" if account.name == "--max-cost" else " An owner can raise it with /budget."
        return f"{text}, but even all of it is too little for that call.{remedy}"

    def cut_short(self, balance: Balance) -> None:
        account = balance.account
        self._unwarned.pop(account.key, None)
        self._cuts[account.key] = (
            f"The {account.name} budget of {show_nanos(balance.limit or 0)} for "
            f"{account.covers} left no room for a longer answer. "
            f"It resets {self._resets(balance)}."
        )

    def settled(self, balance: Balance, change: int) -> None:
        """Note a budget that may need its warning. One under half way there is not read again."""
        charged = self.job.sums.get(CHARGED.key(balance.account.key), balance.spent)
        near = balance.limit and _is_near(2 * (charged + max(change, 0)), balance.limit)
        if near and balance.warned != balance.limit:
            self._unwarned[balance.account.key] = balance, change

    async def take(self) -> list[str]:
        """Return the notices to end a turn with. Only one turn gets the warning about a limit."""
        notices, unwarned = list(self._cuts.values()), list(self._unwarned.values())
        if not unwarned:
            return notices
        # Sums that count reservations rule most turns out, at the price of a read and no commit.
        balances = await self.accounts.balances([balance.account for balance, _ in unwarned])
        for (before, change), now in zip(unwarned, balances, strict=True):
            limit = before.limit or 0
            if _is_near(now.spent + max(now.reserved + change, 0), limit):
                notices += await self._warn(now, limit)
        return notices

    async def _warn(self, balance: Balance, limit: int) -> list[str]:
        await self.job.commit()
        account = balance.account
        spent = max(self.job.sums.get(SPENT.key(account.key), 0), balance.spent)
        if balance.warned == limit or not _is_near(spent, limit):
            return []
        try:
            await self.job.commit(*balance.mark_warned(limit))
        except Conflict:
            return []
        return [
            f"The {account.name} budget has reached {WARN_PERCENT}%: {show_nanos(spent)} of "
            f"{show_nanos(limit)} is spent for {account.covers}."
        ]

    def _resets(self, balance: Balance) -> str:
        return _RESETS.get(balance.account.name, f"at midnight ({self.timezone})")


def _is_near(amount: int, limit: int) -> bool:
    return amount * 100 >= limit * WARN_PERCENT


def no_price(model: str) -> str:
    return (
        f"{model} has no known price, so a budget cannot cover it. "
        f'Set `price = {{ input = …, output = … }}` under `[models."{model}"]` in the config.'
    )


def reports_cost(tables: Tables, model: ModelInfo) -> bool:
    """Say whether the model's provider is a gateway that says what each call cost."""
    provider = model.name.partition("/")[0]
    gateways = (name.lower() for name, p in tables.providers.items() if p.reports_cost)
    return provider in ("llmgateway", "openrouter", *gateways)
