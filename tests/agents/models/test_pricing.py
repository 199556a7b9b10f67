import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st

from trunkline.agents.messages import Usage
from trunkline.agents.models.pricing import rates_for
from trunkline.agents.models.protocol import ModelInfo, Price

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
MILLION = 1_000_000


async def rates(name, **price):
    return await rates_for(ModelInfo(name, price=Price(**price) if price else None))


async def test_a_configured_price_wins_over_the_table():
    found = await rates("anthropic/claude-haiku-5-5", input=0.5, output=2.0)
    assert found.cost(Usage(1000, 100, cache_read_tokens=400)) == Decimal("0.0007")
    assert found.dearest(1000) == (Decimal("0.0000005"), Decimal("0.000002"), 0)


async def test_a_price_of_zero_is_a_known_price():
    assert (await rates("ollama/small", input=0, output=0)).cost(Usage(1000, 100)) == 0
    found = await rates("acme/small", input=1, output=1, cache_read=0)
    assert found.cost(Usage(1000, cache_read_tokens=1000)) == 0


async def test_cache_reads_and_writes_have_their_own_rates():
    found = await rates("acme/small", input=4, output=0, cache_read=1, cache_write=5)
    assert found.cost(Usage(6 * MILLION, 0, 2 * MILLION, 3 * MILLION)) == 4 + 2 + 15
    assert found.dearest(10)[0] * MILLION == 5


async def test_cache_counts_larger_than_the_input_are_taken_as_additional_to_it():
    found = await rates("acme/small", input=4, output=0, cache_read=1)
    assert found.cost(Usage(MILLION, cache_read_tokens=3 * MILLION)) == 4 + 3


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/Claude-Haiku-4-5",
        "anthropic/claude-haiku-4-5-20251001",
        "acme/claude-haiku-4-5",
        "llmgateway/anthropic/claude-haiku-4-5",
        "openrouter/anthropic/claude-haiku-4.5",
    ],
)
async def test_a_model_is_found_under_its_other_names(name):
    assert (await rates(name)).cost(Usage(1000, 1000)) == Decimal("0.006")


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/claude-opus-5-99",
        "anthropic/claude-haiku-4-55",
        "anthropic/claude-haiku-4-5-turbo",
        "acme/claude-2000",
        "acme/deepseek-r1-distill-of-ours",
        "acme/small",
        "openai/claude-haiku-4-5",
        "openai/text-embedding-3-small",
        "cerebras/qwen-3-coder-480b",
        "no-provider",
    ],
)
async def test_a_neighbour_or_an_entry_without_prices_is_no_price(name):
    assert await rates(name) is None


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/claude-opus-5-6",
        "anthropic/claude-sonnet-5-6",
        "bedrock/anthropic.claude-sonnet-5-5",
        "vertex/google/gemini-2.5-flash",
    ],
)
async def test_new_models_and_the_clouds_names_have_a_price(name):
    assert await rates(name)


async def test_a_long_input_is_dearer_and_only_then_bounded_so():
    found = await rates("anthropic/claude-haiku-5-5")
    assert found.cost(Usage(100_000)) == Decimal("0.01")
    assert found.cost(Usage(100_001)) == Decimal("0.0500005")
    assert [rate * MILLION for rate in found.dearest(100_000)] == [0.125, 0.5, 0]
    assert [rate * MILLION for rate in found.dearest(100_001)] == [0.625, 2.5, 0]


async def test_the_bound_covers_peak_hours_even_off_peak():
    found = await rates("deepseek/deepseek-chat")
    night = NOON.replace(hour=20)
    assert found.cost(Usage(MILLION), at=night) < found.cost(Usage(MILLION), at=NOON)
    assert found.dearest(MILLION, at=night)[0] * MILLION == found.cost(Usage(MILLION), at=NOON)


async def test_a_price_that_was_cut_no_longer_sets_the_bound():
    found = await rates("openai/o3")
    assert found.dearest(1, at=datetime(2025, 5, 1, tzinfo=UTC))[0] * MILLION == 10
    assert found.dearest(1, at=NOON)[0] * MILLION == 2


async def test_a_fee_for_each_request_counts():
    found = await rates("perplexity/sonar")
    assert found.cost(Usage()) == found.dearest(0)[2] == Decimal("0.012")


@pytest.fixture(scope="module")
def listed():
    async def search():
        names = [(p.id, model.id) for p in providers for model in p.models]
        return [(*name, found) for name in names if (found := await rates("/".join(name)))]

    return asyncio.run(search())


@st.composite
def usages(draw):
    count = st.integers(0, 400_000)
    fresh, read, written, answer, reasoning = (draw(count) for _ in range(5))
    return Usage(fresh + read + written, answer + reasoning, read, written, reasoning)


def test_every_listed_price_agrees_with_the_tables_own_calculator(listed):
    assert len(listed) > 1000
    for provider, model, found in listed:
        for size in (10_000, 300_000):
            usage = genai_prices.Usage(
                input_tokens=size, cache_read_tokens=300, cache_write_tokens=200, output_tokens=70
            )
            theirs = genai_prices.calc_price(
                usage, model, provider_id=provider, genai_request_timestamp=NOON
            )
            assert found.cost(Usage(size, 70, 300, 200), at=NOON) == theirs.total_price, model


@given(
    usage=usages(),
    slack=st.integers(0, 1000),
    start=st.datetimes(datetime(2025, 1, 1), datetime(2027, 12, 31), timezones=st.just(UTC)),
    takes=st.timedeltas(timedelta(0), timedelta(days=1)),
)
def test_no_call_to_any_listed_model_costs_more_than_its_bound(listed, usage, slack, start, takes):
    for _, model, found in listed:
        each_in, each_out, fee = found.dearest(usage.input_tokens + slack, at=start)
        bound = usage.input_tokens * each_in + usage.output_tokens * each_out + fee
        assert found.cost(usage, at=start + takes) <= bound, model
