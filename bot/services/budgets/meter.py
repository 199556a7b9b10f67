"""The meter that the agent loop asks before each call."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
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
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.accounts import Balance, accounts_for, balance_keys, balance_of
from trunkline.bot.services.budgets.fit import Ceiling, Fits, Over, Waits, allowance, fit
from trunkline.bot.services.budgets.learned_prices import Tariff, probe_ceiling, tariff_keys
from trunkline.bot.services.budgets.ledger import (
    RESERVATIONS,
    Call,
    StoredReservation,
    settle_abandoned,
)
from trunkline.bot.services.budgets.money import show_nanos, to_dollars, to_nanos
from trunkline.bot.store.protocol import Records, Store
from trunkline.bot.store.writes import Expect, Put

WARN_PERCENT = 80

COVERS = {
    "--max-cost": "this run",
    "turn": "this turn",
    "session": "this session",
    "user_day": "you today",
    "channel_day": "this channel today",
    "bot_day": "the whole bot today",
    "hook_day": "this hook today",
}
_RESETS = {
    "--max-cost": "with the next run",
    "turn": "with the next message",
    "session": "with /new",
}


def no_price(model: str) -> str:
    return (
        f"{model} has no known price, so a budget cannot cover it. "
        f'Set `price = {{ input = …, output = … }}` under `[models."{model}"]` in the config.'
    )


def _is_near(amount: int, limit: int) -> bool:
    return amount * 100 >= limit * WARN_PERCENT


@dataclass(slots=True)
class Notices:
    """Those of one job."""

    job: Job
    records: Records
    timezone: str
    _unwarned: dict[str, tuple[Balance, int]] = field(default_factory=dict)
    """The limits that it has spent under, with what its last settlement added to `charged`."""
    _cuts: dict[str, str] = field(default_factory=dict)

    def stopped(self, balance: Balance, needed: int) -> str:
        """Why a call may not start. That budget then needs no other notice."""
        account, limit = balance.account, balance.limit or 0
        self._unwarned.pop(account.key, None)
        self._cuts.pop(account.key, None)
        text = (
            f"The {account.name} budget stopped me: {show_nanos(max(limit - balance.spent, 0))} of "
            f"{show_nanos(limit)} is left for {COVERS[account.name]}, and the next call could "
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
            f"{COVERS[account.name]} left no room for a longer answer. "
            f"It resets {self._resets(balance)}."
        )

    def settled(self, balance: Balance, change: int) -> None:
        """A budget that was under half way to its warning at the reservation is not read again."""
        charged = self.job.sums.get(balance.account.charged, balance.spent) + max(change, 0)
        near = balance.limit and _is_near(2 * charged, balance.limit)
        if near and balance.warned != b"%d" % (balance.limit or 0):
            self._unwarned[balance.account.key] = balance, change

    async def take(self) -> list[str]:
        """The notices to end a turn with. Of all turns, one gets the warning about a limit."""
        notices, unwarned = list(self._cuts.values()), self._unwarned.values()
        if not unwarned:
            return notices
        # Sums that count reservations rule most turns out, at the price of a read and no commit.
        found = await self.records.get([key for b, _ in unwarned for key in b.account.records])
        for balance, change in unwarned:
            now, limit = balance_of(balance.account, found), balance.limit or 0
            if _is_near(now.spent + max(now.held + change, 0), limit):
                notices += await self._warn(now, limit)
        return notices

    async def _warn(self, balance: Balance, limit: int) -> list[str]:
        await self.job.commit()
        account, mark = balance.account, b"%d" % limit
        spent = max(self.job.sums.get(account.spent, 0), balance.spent)
        if balance.warned == mark or not _is_near(spent, limit):
            return []
        try:
            await self.job.commit(
                Expect(account.warned, balance.warned), Put(account.warned, mark, account.ttl)
            )
        except Conflict:
            return []
        return [
            f"The {account.name} budget has reached {WARN_PERCENT}%: {show_nanos(spent)} of "
            f"{show_nanos(limit)} is spent for {COVERS[account.name]}."
        ]

    def _resets(self, balance: Balance) -> str:
        return _RESETS.get(balance.account.name, f"at midnight ({self.timezone})")


TOKENS_A_SECOND = 300
"""How fast a model is taken to write. A faster one shows in the size of what has come."""
_RENEW_SECONDS = 2
_SLACK_SECONDS = 1
"""For the provider to notice that we have gone, or for a renewal to be stored."""
_SWEEP_SECONDS = 5


def reports_cost(tables: Tables, model: ModelInfo) -> bool:
    provider = model.name.partition("/")[0]
    gateways = (name.lower() for name, p in tables.providers.items() if p.reports_cost)
    return provider in ("llmgateway", "openrouter", *gateways)


@dataclass(slots=True)
class Budgets:
    """What the meters of one process share."""

    store: Store
    tables: Tables
    run: Origin | None = None
    """Set by `trunkline run`, so that its --max-cost covers every call of the process."""
    lines: KeyedLocks = field(default_factory=KeyedLocks)
    """Of the calls that wait for one thing, only the first keeps looking."""
    watchers: list[Callable[[Call, Usage], None]] = field(default_factory=list)
    """Each hears of every call as it was reserved, and of what it came to."""
    _next_sweep: float = 0

    def reports_cost(self, model: ModelInfo) -> bool:
        return reports_cost(self.tables, model)

    async def sweep(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            await settle_abandoned(self.store)


@dataclass(slots=True)
class _Plan:
    """A reservation, with what was read to make it and how far its call has come."""

    meter: "BudgetMeter"
    job: Job
    estimate: Estimate
    hold: StoredReservation
    fits: Fits
    balances: Sequence[Balance]
    tariff: Tariff
    _began: float = 0
    _received: int = 0

    @property
    def max_output(self) -> int:
        return self.fits.max_output

    def under_way(self) -> AbstractAsyncContextManager[None]:
        self._began = time.monotonic()
        return alongside(self._renew()) if self.hold.amount else nullcontext()

    def received(self, size: int) -> None:
        self._received += size

    def settle(self, usage: Usage | None, *, no_output: bool = False) -> Usage:
        reported = usage and priced(usage, self.tariff.rates)
        if reported is None:
            charged = self._with_output(0) if no_output else self.used_within(0)
        else:
            charged = self._costed(reported) if reported.cost is None else reported
        self.meter.settle(self, usage, charged, estimated=charged != reported)
        return charged

    def used_within(self, seconds: float) -> Usage:
        """A high estimate of what the call will have used, so many seconds from now."""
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
        """At the rates that it was reserved at. A probe has none, so it costs its reservation."""
        if not (ceiling := self.tariff.ceiling):
            return replace(usage, cost=self.hold.call.usage.cost)
        cost = ceiling.cost(usage.input_tokens, usage.output_tokens)
        return replace(usage, cost=to_dollars(cost))

    async def _renew(self) -> None:
        """Keep the stored estimate ahead of the call, for whoever settles it if this process dies.

        So the charge does not depend on when that happens. A short call needs no renewal.
        """
        pause: float = _RENEW_SECONDS
        while (so_far := self.hold.so_far) and so_far.output_tokens < self.max_output:
            await asyncio.sleep(pause)
            pause = max(self._elapsed / 4, _RENEW_SECONDS)
            self.hold.so_far = self.used_within(pause)
            self.job.add(self.hold.put())
            await self.job.commit()


class BudgetMeter:
    """Charges the calls of one job, its subagents' included, to the person who started it.

    A reservation is committed with what the job had pending, and a settlement with what follows.
    """

    def __init__(self, budgets: Budgets, job: Job, origin: Origin, session: str) -> None:
        self._budgets = budgets
        self._job = job
        self._origin = origin
        self._session = session
        self._notices = Notices(job, budgets.store, budgets.tables.bot.timezone)
        self._has_settled = False

    async def reserve(self, estimate: Estimate) -> Reservation:
        rates = await rates_for(estimate.model)
        outcome = await self._try(estimate, rates)
        while isinstance(line := outcome, str):
            async with self._budgets.lines(line):
                backoff = Backoff(longest=1, first=0.02)  # another process may be what frees it
                while (outcome := await self._try(estimate, rates)) == line:
                    await self._budgets.sweep()
                    await backoff.wait()
        return line

    async def allowance(self, model: ModelInfo, input_tokens: int) -> Allowance | None:
        balances, tariff = await self._read(model, input_tokens, await rates_for(model))
        return allowance(balances, tariff.ceiling) if tariff.ceiling else None

    def settle(self, plan: _Plan, usage: Usage | None, settled: Usage, *, estimated: bool) -> None:
        """Charge a call `settled`. `usage` is what its provider reported."""
        hold, tariff = plan.hold, plan.tariff
        writes = hold.settle(settled, estimated=estimated)
        self._job.add(*writes, *(tariff.lesson(usage, probe=bool(hold.probe)) if usage else ()))
        self._has_settled = True
        for hear in self._budgets.watchers:
            hear(hold.call, settled)
        if settled.cost:
            for balance in plan.balances:
                self._notices.settled(balance, to_nanos(settled.cost) - hold.amount)
        if usage and plan.fits.lowered_by and usage.output_tokens >= plan.max_output:
            self._notices.cut_short(plan.fits.lowered_by)

    async def warnings(self) -> list[str]:
        return await self._notices.take()

    async def _try(self, estimate: Estimate, rates: Rates | None) -> _Plan | str:
        """Reserve the call, or else name what it has to wait for."""
        while True:
            if self._has_settled:  # or a retry would wait for its own first attempt
                self._has_settled = False
                await self._job.commit()
            plan = await self._plan(estimate, rates)
            if isinstance(plan, str) or await self._take(plan):
                return plan

    async def _read(
        self, model: ModelInfo, input_tokens: int, rates: Rates | None
    ) -> tuple[list[Balance], Tariff]:
        budgets = self._budgets
        accounts = accounts_for(self._origin, self._session, budgets.tables, budgets.run)
        found = await self._job.get([*balance_keys(accounts), *tariff_keys(model.name)])
        balances = [balance_of(account, found) for account in accounts]
        return balances, Tariff.of(model.name, input_tokens, rates, found)

    async def _plan(self, estimate: Estimate, rates: Rates | None) -> _Plan | str:
        budgets, model = self._budgets, estimate.model
        balances, tariff = await self._read(model, estimate.input_tokens, rates)
        ceiling, probe = tariff.ceiling, None
        left = [each.limit - each.spent for each in balances if each.limit is not None]
        if left and not ceiling:
            if tariff.silent or not budgets.reports_cost(model):
                raise self._refusal(no_price(model.name))
            if tariff.being_probed:
                return tariff.probe_key
            ceiling, probe = probe_ceiling(min(left)), tariff.probe_key
        match fit(balances, ceiling or Ceiling(), estimate):
            case Over(balance, needed):
                raise self._refusal(self._notices.stopped(balance, needed))
            case Waits(balance):
                return balance.account.key
            case fits:
                cost = to_dollars(fits.amount) if ceiling else None
                worst = Usage(estimate.input_tokens, fits.max_output, cost=cost)
                hold = StoredReservation(
                    key=RESERVATIONS + secrets.token_hex(8),
                    call=self._call(estimate, worst),
                    accounts=tuple(each.account for each in balances),
                    lease=(self._job.lease.number, self._job.lease.token),
                    probe=probe,
                )
                plan = _Plan(self, self._job, estimate, hold, fits, balances, tariff)
                hold.so_far = plan.used_within(_RENEW_SECONDS)
                return plan

    async def _take(self, plan: _Plan) -> bool:
        """Reserve against every limit in one step. False if another call got there first."""
        writes = plan.hold.reserve(plan.balances)
        if plan.hold.probe:
            writes += plan.tariff.begin_probe()
        try:
            await self._job.commit(*writes)
        except Conflict as conflict:
            if conflict.write not in writes:
                raise
            return False
        except asyncio.CancelledError:
            if await self._budgets.store.get([plan.hold.key]):
                plan.settle(NO_USAGE)
            raise
        return True

    def _call(self, estimate: Estimate, usage: Usage) -> Call:
        return Call(
            person=self._origin.person,
            channel=self._origin.channel_id,
            session=self._session,
            agent=estimate.agent,
            model=estimate.model.name,
            purpose=estimate.purpose,
            usage=usage,
        )

    def _refusal(self, text: str) -> LimitReached:
        self._job.add(audited(self._origin, "refuse", text))
        return LimitReached(text)
