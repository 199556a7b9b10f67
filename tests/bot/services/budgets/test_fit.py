"""The arithmetic of a reservation."""

from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.agents.messages import Usage
from trunkline.agents.meter import Estimate
from trunkline.agents.models.protocol import ModelInfo
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.budgets.accounts import Account, Balance
from trunkline.bot.services.budgets.fit import USEFUL_TOKENS, Ceiling, Fits, Over, Waits, fit
from trunkline.bot.services.budgets.learned_prices import learn
from trunkline.bot.services.budgets.money import read_dollars, show


@pytest.fixture(autouse=True)
def round_prices():
    """These tests need no bot."""


rates = st.integers(0, 10**11).map(lambda n: Decimal(n) / 10**15)
nanos = st.integers(0, 10**10)
ceilings = st.builds(Ceiling, rates, rates, rates)
calls = st.builds(
    Estimate,
    model=st.just(ModelInfo("acme/large")),
    agent=st.just("assistant"),
    purpose=st.sampled_from(list(USEFUL_TOKENS)),
    input_tokens=st.integers(0, 100_000),
    output_tokens=st.integers(1, 64_000),
)


@st.composite
def cases(draw):
    """Limits lie around the call's own cost, where the decisions are."""
    ceiling, call = draw(ceilings), draw(calls)
    whole = ceiling.cost(call.input_tokens, call.output_tokens)
    balances = []
    for number in range(draw(st.integers(1, 4))):
        spent = draw(nanos)
        room = draw(st.integers(-10, 110)) * whole // 100 + draw(st.integers(-1, 1))
        limit = draw(st.sampled_from([None, max(spent + room, 0), spent + 2 * whole]))
        reserved = draw(st.just(0) | st.integers(0, 2 * whole))
        balances.append(Balance(Account("turn", str(number)), limit, spent, reserved))
    return balances, ceiling, call


@given(cases())
def test_a_call_that_fits_cannot_pass_any_limit(case):
    balances, ceiling, call = case
    match fit(*case):
        case Fits(cap, amount):
            assert min(USEFUL_TOKENS[call.purpose], call.output_tokens) <= cap <= call.output_tokens
            worst = ceiling.input * call.input_tokens + ceiling.output * cap + ceiling.fee
            assert worst * 10**9 <= amount
            for each in balances:
                assert (
                    each.limit is None
                    or not amount
                    or each.spent + each.reserved + amount <= each.limit
                )


@given(cases())
def test_a_call_is_refused_or_shortened_no_more_than_it_must_be(case):
    _, ceiling, call = case
    match fit(*case):
        case Over(balance, needed):
            useful = min(USEFUL_TOKENS[call.purpose], call.output_tokens)
            assert balance.limit - balance.spent < needed == ceiling.cost(call.input_tokens, useful)
        case Fits(cap, _, balance) if cap < call.output_tokens:
            assert balance.limit - balance.spent < ceiling.cost(call.input_tokens, cap + 1)


@given(cases())
def test_others_reservations_only_ever_make_a_call_wait(case):
    balances, ceiling, call = case
    crowded = fit(balances, ceiling, call)
    alone = fit([replace(each, reserved=0) for each in balances], ceiling, call)
    if isinstance(crowded, Waits):
        assert crowded.balance.reserved > 0
        assert isinstance(alone, Fits)
    elif isinstance(crowded, Fits):
        assert (crowded.max_output, crowded.amount) == (alone.max_output, alone.amount)
    else:
        assert crowded.needed == alone.needed


@given(rates.filter(bool), st.integers(1, 10), *[st.integers(0, 100_000)] * 3, st.integers(1, 9999))
def test_a_learnt_rate_is_never_below_the_true_one(rate, ratio, plain, read, written, output):
    write = rate * Decimal("1.25")
    cost = plain * rate + read * rate / 10 + written * write + output * rate * ratio
    learnt = learn(Usage(plain + read + written, output, read, written, cost=cost))
    assert learnt.input >= write
    assert learnt.output >= rate * ratio


@given(st.integers(1, 10**15))
def test_no_amount_is_shown_as_zero(amount):
    assert Decimal(show(Decimal(amount) / 10**9).strip("$").replace(",", "")) > 0


@pytest.mark.parametrize("typed", ["-1", "1,500", "1e3", "nan", "inf", "1000001", "٣", "", "$"])
def test_what_is_no_plain_amount_is_refused(typed):
    with pytest.raises(BadCommand, match="not an amount"):
        read_dollars(typed)
