"""Reserves money before each model call, settles it afterwards, and words the notices."""

import asyncio
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from trunkline.agents.messages import NO_USAGE, Usage
from trunkline.agents.meter import Allowance, Estimate, LimitReached, Reservation, priced
from trunkline.agents.models.errors import ModelError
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
    Account,
    Accounts,
    Balance,
)
from trunkline.bot.services.budgets.asking import Asking
from trunkline.bot.services.budgets.fit import Ceiling, Fits, Over, Waits, allowance, fit
from trunkline.bot.services.budgets.learned_prices import PROBES, Price, price_keys, probe_ceiling
from trunkline.bot.services.budgets.ledger import (
    RESERVATIONS,
    Call,
    StoredReservation,
    settle_abandoned,
)
from trunkline.bot.services.budgets.money import to_dollars, to_nanos
from trunkline.bot.services.budgets.notices import Notices, members_unknown
from trunkline.bot.services.budgets.rollup import Rollup
from trunkline.bot.services.budgets.tallies import Snapshot, Tallies
from trunkline.bot.services.events import CallSettled, Events, Listener
from trunkline.bot.services.groups import Groups
from trunkline.bot.store.protocol import Store

TOKENS_A_SECOND = 300
"""How fast a model is taken to write. A faster one shows in the size of what has come."""
_RENEW_SECONDS = 2
_SLACK_SECONDS = 1
"""For the provider to notice that we have gone, or for a renewal to be stored."""
_ABANDONED_SECONDS = 5
"""How often calls that wait look for reservations that a dead worker has left."""
_LOOK_UP_SECONDS = 3
"""How long a call waits to learn who is in a group that has a budget."""


class Budgets:
    """Holds what the meters of one process share."""

    def __init__(
        self,
        store: Store,
        tables: Tables,
        programs: Mapping[str, Program],
        events: Events,
        groups: Groups | None = None,
    ) -> None:
        self.store = store
        self.tables = tables
        self.accounts = Accounts(store, tables, programs)
        self.tallies = Tallies(store, tables, self.accounts, groups or Groups({}, {}, {}))
        self.rollup = Rollup(store, tables.bot.zone)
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
        self._notices = Notices(job, budgets.accounts, budgets.tables.bot.timezone)
        self._has_settled = False
        self.asking: Asking | None = None
        """Set for a turn that may wait for an owner to allow more."""
        self.held_to: Collection[str] | None = None
        """Set to name the only limits that may stop it. Its calls still count in every account."""
        self.refusal = ""
        """Why it last refused a call."""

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
        snapshot, price = await self._read(model, input_tokens, await rates_for(model))
        return allowance(snapshot.balances, price.ceiling) if price.ceiling else None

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
        if settled.cost:
            for balance in call.balances:
                self._notices.settled(balance, to_nanos(settled.cost) - stored.amount)
        limit = None if call.to_be_continued else call.fits.lowered_by
        if usage and limit and usage.output_tokens >= call.max_output:
            self._notices.cut_short(limit.stands_for or limit)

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
    ) -> tuple[Snapshot, Price]:
        def more_keys(accounts: Sequence[Account]) -> Sequence[str]:
            return [*price_keys(model.name), *(self.asking.keys(accounts) if self.asking else ())]

        job, budgets = self._job, self._budgets
        read = partial(budgets.tallies.snapshot, job, self._origin, self._session, budgets.run)
        backoff, until = Backoff(longest=1, first=0.2), time.monotonic() + _LOOK_UP_SECONDS
        while True:
            snapshot = await job.retry_while_unavailable(partial(read, more_keys))
            if not snapshot.unknown or time.monotonic() > until:
                break
            await backoff.wait()
        if self.held_to is not None:
            for balance in snapshot.balances:
                balance.limit = balance.limit if balance.account.name in self.held_to else None
        if self.asking:
            snapshot.balances = self.asking.with_extras(snapshot.balances, snapshot.found)
        return snapshot, Price.of(model.name, input_tokens, rates, snapshot.found)

    async def _prepare(self, estimate: Estimate, rates: Rates | None) -> "_OpenReservation | str":
        """Size a reservation to the balances as they are now, or name what it has to wait for."""
        model = estimate.model
        snapshot, price = await self._read(model, estimate.input_tokens, rates)
        balances, ceiling, probe = [*snapshot.balances, *snapshot.counted], price.ceiling, None
        if snapshot.unknown and ceiling != Ceiling():
            raise self._audited(LimitReached(members_unknown(snapshot.unknown[0])))
        left = [each.limit - each.spent for each in balances if each.limit is not None]
        if left and not ceiling:
            if price.silent or not reports_cost(self._budgets.tables, model):
                raise self._audited(LimitReached(no_price(model.name)))
            ceiling, probe = probe_ceiling(min(left)), PROBES.key(model.name)
            if price.being_probed:
                return probe
        match fit(balances, ceiling or Ceiling(), estimate):
            case Over() as over:
                raise self._audited(await self._refusal(over, snapshot, ceiling, estimate))
            case Waits(balance):
                return balance.account.key
            case fits:
                cost = to_dollars(fits.amount) if ceiling else None
                call = Call(
                    at=snapshot.at,
                    groups=snapshot.groups,
                    tallies=tuple(each.key for each in snapshot.tallies),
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
                made = _OpenReservation(
                    self,
                    self._job,
                    estimate,
                    stored,
                    fits,
                    balances,
                    price,
                    self._budgets.events.emit,
                )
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

    async def _refusal(
        self, over: Over, snapshot: Snapshot, ceiling: Ceiling | None, call: Estimate
    ) -> LimitReached:
        """Say why a call may not start, and ask an owner for more if this turn may."""
        text = self._notices.stopped(over.balance.stands_for or over.balance, over.needed)
        if not (self.asking and ceiling):
            return LimitReached(text)
        spent = [
            each.stands_for or each
            for each in snapshot.balances
            if each.limit is not None and each.limit - each.spent < over.needed
        ]
        most = ceiling.cost(call.input_tokens, call.output_tokens)
        return await self.asking.refusal(text, spent, most, call, snapshot.found)

    def _audited(self, refusal: LimitReached) -> LimitReached:
        self.refusal = str(refusal)
        self._job.add(audited(self._origin, "ask" if refusal.ask else "refuse", self.refusal))
        return refusal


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
    emit: Listener
    _began: float = 0
    _received: int = 0

    @property
    def max_output(self) -> int:
        return self.fits.max_output

    @property
    def to_be_continued(self) -> bool:
        limit = self.fits.lowered_by
        may_ask = self.meter.asking and limit and limit.account.name != "--max-cost"
        return bool(may_ask) and self.estimate.continuable

    def under_way(self) -> AbstractAsyncContextManager[None]:
        self._began = time.monotonic()
        return alongside(self._renew()) if self.stored.amount else nullcontext()

    def received(self, size: int) -> None:
        self._received += size

    def settle(self, usage: Usage | None, failure: ModelError | None = None) -> Usage:
        reported = usage and priced(usage, self.price.rates)
        if reported is None:
            no_output = failure and failure.no_output
            charged = self._with_output(0) if no_output else self.used_within(0)
        else:
            charged = self._costed(reported) if reported.cost is None else reported
        self.meter.settle(self, usage, charged, estimated=charged != reported)
        self.emit(CallSettled(self.stored.call, charged, str(failure or "")))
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


def no_price(model: str) -> str:
    return (
        f"{model} has no known price, so I cannot keep it within a budget. An owner can set "
        f'`price = {{ input = …, output = … }}` under `[models."{model}"]` in the config.'
    )


def reports_cost(tables: Tables, model: ModelInfo) -> bool:
    """Say whether the model's provider is a gateway that says what each call cost."""
    provider = model.name.partition("/")[0]
    gateways = (name.lower() for name, p in tables.providers.items() if p.reports_cost)
    return provider in ("llmgateway", "openrouter", *gateways)
