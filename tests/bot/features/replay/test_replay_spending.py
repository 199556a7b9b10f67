"""What a replay may spend, who pays, and how it ends early."""

import asyncio
import signal
from asyncio.subprocess import PIPE

import pytest

from trunkline.bot.testing import Reply, until

DEAR = {"acme/small": {"price": {"input": 0, "output": 1000}, "max_output": 400}}
"""A token costs a tenth of a cent, so a call reserves 40 cents."""


@pytest.fixture(autouse=True)
async def three_turns(rig, slack, model):
    await rig.start(models=DEAR)
    for n in range(3):
        await slack.ask(slack.member, slack.channel, f"Question {n}", f"Question {n}")


async def spend_by_user(rig):
    rows = (await rig.cli("usage", "--by", "user", "--json")).lines
    return {row["user"]: row["cost_usd"] for row in rows}


async def test_it_stops_before_a_call_that_could_pass_the_limit_and_pays_for_itself(
    rig, model, replay
):
    before = await spend_by_user(rig)
    rig.configure(budgets=dict.fromkeys(("turn", "session", "user_day", "channel_day"), 0.01))
    model.default = lambda asked: Reply("Again.", output_tokens=400)

    done = await replay("--model", "fast", max_cost="$0.90")

    assert [row["cost_usd"] for row in done.lines] == [0.4, 0.4]
    assert "Spent $0.80 of $0.90.\nLeft out 1 turn: the money ran out." in done.err
    assert await spend_by_user(rig) == {**before, "replay": 0.8}


async def test_an_answer_that_the_limit_cuts_off_is_not_blamed_on_the_model(rig, model, replay):
    model.default = lambda asked: Reply("Half of", output_tokens=400, cut_off=True)

    done = await replay("--model", "fast", max_cost="0.30")

    assert (done.json["outcome"], done.json["cost_usd"]) == ("failed", 0.3)
    assert "What was left of --max-cost" in done.json["reason"]
    assert "Left out 2 turns: the money ran out." in done.err


@pytest.mark.parametrize("limit", ["bot_day", "bot_month"])
async def test_the_bots_own_budget_holds_too(rig, model, replay, limit):
    rig.configure(budgets={limit: 0.5})
    model.default = lambda asked: Reply("Again.", output_tokens=400)

    done = await replay("--model", "fast", max_cost="10")

    assert len(done.lines) == 1
    assert "budget stopped me" in done.err


async def test_a_free_model_needs_no_money(rig, replay):
    rig.configure(models={"acme/small": {"price": {"input": 0, "output": 0}}})

    assert len((await replay("--model", "fast", max_cost="0")).lines) == 3


async def held_in_its_second_turn(rig, model, *flags):
    model.script("First again.", Reply("Never whole.", hold=asyncio.Event()))
    process = await rig.spawn("replay", "--max-cost", "1", *flags, stdout=PIPE, stderr=PIPE)
    await until(lambda: len(model.requests) == 5)
    return process


async def test_ctrl_c_ends_with_the_summary_and_the_page_so_far(rig, model):
    process = await held_in_its_second_turn(rig, model, "--html", "page.html")

    process.send_signal(signal.SIGINT)
    out, err = (each.decode() for each in await process.communicate())

    assert (process.returncode, "Traceback" in err) == (130, False)
    for text in (out, (rig.folder / "page.html").read_text()):
        assert "First again." in text
        assert "Left out 2 turns: the replay was interrupted." in text
    rows = (await rig.cli("usage", "--by", "user", "--json")).lines
    assert next(row["calls"] for row in rows if row["user"] == "replay") == 2


async def test_a_killed_replay_is_charged_as_any_dead_worker_is(rig, slack, model):
    await rig.start(store={"lease_seconds": 1})
    process = await held_in_its_second_turn(rig, model, "--model", "fast")

    process.kill()

    async with asyncio.timeout(30):
        while (await spend_by_user(rig))["replay"] < 0.1:
            await rig.start()
    await slack.ask(slack.member, slack.channel, "Still there?", "Still there?")
