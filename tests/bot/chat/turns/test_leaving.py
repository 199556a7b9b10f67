"""Work that would go on for someone who has left the chat since they asked for it."""

import asyncio

from trunkline.bot.testing import Call, Reply, until

GONE = "They are no longer in this chat."


async def test_an_approved_call_does_not_run(rig, team, ops):
    await rig.start()
    card = await ops.request(team, team.member, team.channel)
    team.server.remove(team.member, team.channel)
    await team.after(team.server.click(team.admin, card, "Approve"), GONE)
    assert ops.deployed == []


async def test_a_background_task_wakes_no_model(rig, telegram, model):
    await rig.start()
    task = Call("task", {"agent": "explore", "prompt": "look", "background": True})
    replies = {"look": Reply("found it", hold=(hold := asyncio.Event()))}
    model.script(Reply(calls=[task]))
    model.default = lambda asked: replies.get(asked.last, "Started.")
    await telegram.ask(telegram.member, telegram.channel, "go", "Started.")
    await until(lambda: len(model.requests) == 3)
    telegram.server.remove(telegram.member, telegram.channel)
    hold.set()
    await telegram.server.shown(GONE)
    assert len(model.requests) == 3
