"""After `/stop` or `/new`, nothing that the conversation had set going starts."""

import asyncio

import pytest

from trunkline.bot.app.assembly import load_config
from trunkline.bot.store.open import open_store
from trunkline.bot.testing import Call, Reply, until


@pytest.mark.parametrize("command", ["/stop", "/new"])
async def test_a_call_that_was_approved_behind_a_slow_turn_does_not_run(
    rig, store, team, ops, model, command
):
    await rig.start()
    card = await ops.request(team, team.owner, await team.thread())
    model.script(Reply("slow", delay=3600))
    await team.tell(team.member, card.chat, "take your time")
    await until(lambda: len(model.requests) == 2)
    await team.server.click(team.owner, card, "Approve")
    await until(lambda: "Approved by" in card.text)
    await team.tell(team.colleague, card.chat, "queued")

    await team.tell(team.owner, card.chat, f"!{command[1:]}")
    await team.server.shown("queued")
    await team.ask(team.member, card.chat, "and now?", "and now?")
    assert ops.deployed == []
    assert len(model.requests) == 4


async def test_a_background_result_that_waits_behind_a_slow_turn_wakes_no_model(
    rig, store, telegram, ops, model
):
    await rig.start()
    me, found = (telegram.owner, telegram.direct(telegram.owner)), asyncio.Event()
    replies = {
        "go": Reply(
            calls=[Call("task", {"agent": "explore", "prompt": "look", "background": True})]
        ),
        "look": Reply("found it", hold=found),
        "slow": Reply("slow", delay=3600),
    }
    model.default = lambda asked: replies.get(asked.last, f"Heard: {asked.last}")
    await telegram.ask(*me, "go", "has started")
    await telegram.tell(*me, "slow")
    await until(lambda: model.requests[-1].last == "slow")
    found.set()
    config = load_config(rig.configure())
    async with open_store(config.store_url, config.tables.store.prefix) as stored:
        while not any(each.item.key.startswith("wake/") for each in await stored.queued(None)):
            await stored.changed(0.02)

    await telegram.ask(*me, "/stop", "Stopping")
    await telegram.ask(*me, "what came of it?", "what came of it?")
    assert len(model.requests) == 5
    assert any("found it" in message.text for message in model.requests[-1].messages)


async def test_a_turn_that_waits_for_its_share_is_stopped_at_once(rig, store, slack, model):
    await rig.start(limits={"concurrent_turns": 2})
    model.script(Reply("slow", delay=3600))
    await slack.tell(slack.member, slack.channel, "first")
    await until(lambda: model.requests)
    thread = await slack.thread()
    await slack.server.acknowledged(await slack.tell(slack.member, thread, "second"))
    await slack.ask(slack.member, thread, "!status", "Queued: 1")
    await slack.tell(slack.member, thread, "!stop")
    await slack.server.shown("Stopped.", timeout=10)  # it would look again by itself only later
    assert len(model.requests) == 1
