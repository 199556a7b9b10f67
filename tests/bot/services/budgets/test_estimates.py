"""A call whose usage is never reported is charged a high estimate, not its whole reservation."""

import asyncio
import signal
from decimal import Decimal

import pytest

from trunkline.bot.app.assembly import load_config
from trunkline.bot.store.open import open_store
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.store.writes import Put
from trunkline.bot.testing import Failure, Reply, until

RESERVED = Decimal("0.48")
"""For the output of one call."""


@pytest.fixture(autouse=True)
def round_prices(rig):
    rig.config["models"]["acme/large"] = {"price": {"input": 3, "output": 15}, "max_output": 32_000}
    rig.config["budgets"] = {"bot_day": 20}


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_an_overload_in_the_stream_costs_nothing(rig, ask, model, ledger, api):
    await rig.start(providers={"acme": {"api": api}})
    model.script(Failure(529, in_stream=True), "Up.")
    await ask("go", "Up.")
    assert [bool(call.usage.cost) for call in await ledger()] == [False, True]


async def test_a_stream_that_ends_before_any_output_costs_its_input(rig, ask, model, ledger):
    await rig.start()
    model.script(Reply(broken=True), "Up.")
    await ask("word " * 2000, "Up.")
    broken, whole = (call.usage for call in await ledger())
    assert broken.output_tokens == 0
    assert whole.input_tokens <= broken.input_tokens < whole.input_tokens * 2.5


async def test_a_whole_answer_that_is_asked_for_again_costs_its_bill(rig, ask, model, ledger):
    await rig.start()
    call = '<tool_call>{"name": "todo", "arguments": {}}</tool_call>'
    model.script(Reply(call, output_tokens=20), "Up.")
    await ask("go", "Up.")
    first, _ = await ledger()
    assert (first.usage.output_tokens, first.estimated) == (20, False)


async def test_a_gateway_that_gave_up_on_a_model_at_work_is_charged(rig, ask, model, ledger):
    await rig.start()
    model.script(Failure(504, retry_after=0), "Up.")
    await ask("go", "Up.")
    first, _ = await ledger()
    assert first.estimated
    assert first.usage.output_tokens >= 300


@pytest.mark.parametrize("ending", ["/stop", "time limit", "broken", "no usage"])
async def test_an_answer_with_no_bill_costs_what_could_have_been_written(
    rig, ask, model, ledger, ending
):
    await rig.start(limits={"turn_seconds": 1 if ending == "time limit" else 60})
    text = "word " * 2000  # faster than any model is taken to write
    if ending in ("broken", "no usage"):
        model.script(Reply(text, broken=ending == "broken", usage=False))
        await ask("go", "You said" if ending == "broken" else "word")
    else:
        model.script(Reply(text * 2, hold=asyncio.Event()))
        await ask("go", "word" if ending == "/stop" else "time limit")
    await ask("/stop", "")
    await ask("more", "You said: more")

    call, *_ = await ledger()
    assert call.estimated
    assert call.usage.output_tokens >= len(text) // 4
    assert call.usage.cost < RESERVED / 3


async def test_a_restart_with_40_answers_under_way_leaves_most_of_the_day(rig, slack, model, store):
    rig.configure(adapters={"slack": {"stream": False}})
    model.default = lambda _: Reply("Some words", hold=asyncio.Event())
    worker = await rig.spawn("serve")
    await rig.connected()
    for n in range(40):
        await slack.tell(slack.member, slack.channel, f"question {n}")
    await until(lambda: len(model.requests) == 40)
    worker.send_signal(signal.SIGTERM)
    await worker.wait()

    (row,) = (await rig.cli("usage", "--by", "model", "--json")).lines
    assert row["estimated_calls"] == 40
    assert 0.30 < row["cost_usd"] < 7


async def test_a_killed_call_is_charged_for_as_long_as_it_lived_however_late_that_is_found(
    rig, slack, model, ledger
):
    model.script(Reply("Some words", hold=asyncio.Event()))
    config = load_config(rig.configure())
    worker = await rig.spawn("serve")
    await rig.connected()
    await slack.tell(slack.member, slack.channel, "go")
    await until(lambda: model.requests)
    async with open_store(config.store_url, config.tables.store.prefix) as store:
        first = await store.scan("reservation/")
        while await store.scan("reservation/") == first:  # noqa: ASYNC110 (another process)
            await asyncio.sleep(0.05)
        worker.kill()
        await worker.wait()
        (renewed,) = (await store.scan("reservation/")).values()
    await rig.start()
    await slack.server.shown("You said")
    await rig.cli("usage")

    (usage,) = (call.usage for call in await ledger() if call.estimated)
    assert 5 * 300 <= usage.output_tokens < 32_000 / 3
    assert b'"output_tokens":%d,' % usage.output_tokens in renewed


async def test_a_reservation_that_cannot_be_read_holds_nothing_up(rig, slack, ask, model, database):
    await rig.start()
    async with SqliteStore(database()) as store:
        await store.commit([Put("reservation/0", b'{"from": "a later version"}')])
    model.script(Reply("Some words", hold=asyncio.Event()))
    await ask("go", "Some")
    await rig.stop()

    (row,) = (await rig.cli("usage", "--by", "model", "--json")).lines
    assert row["estimated_calls"] == 1
