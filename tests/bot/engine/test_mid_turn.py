"""What changes, or fails, between a turn's start and its end."""

import asyncio

from trunkline.bot.testing import Call, Fault, Reply, until

DEPLOY = """
from trunkline.agents import tool


@tool(ask=True)
def deploy() -> str:
    return "deployed"
"""

LINGER = """
import asyncio
from pathlib import Path

from trunkline.bot import before_message

FLAG = Path(__file__).with_name("lingering")


@before_message
async def linger(message):
    FLAG.touch()
    while FLAG.exists():
        await asyncio.sleep(0.02)
"""


async def start_with(rig, plugin):
    rig.write("ops.py", plugin)
    await rig.start(bot={"plugins": ["ops.py"]})


async def test_a_failed_look_up_of_an_approver_repeats_no_model_call(rig, telegram, model):
    await start_with(rig, DEPLOY)
    model.default = lambda asked: Reply(calls=[Call("deploy", {})])
    telegram.server.fail("profile", Fault("server_error"), Fault("server_error"))
    await telegram.ask(telegram.admin, telegram.channel, "ship it", "deploy")
    assert len(model.requests) == 1


async def test_a_failed_look_up_for_one_subagent_does_not_restart_another(rig, telegram, model):
    await rig.start(adapters={"telegram": {"timeout_seconds": 0.5}})
    tasks = [Call("task", {"agent": name, "prompt": name}) for name in ("explore", "general")]
    replies = {"explore": Reply("found", delay=1), "general": Reply("done")}
    model.script(Reply(calls=tasks))
    model.default = lambda asked: replies.get(asked.last, "Both are back.")
    telegram.server.fail("profile", Fault("silent"))
    await telegram.ask(telegram.admin, telegram.channel, "go", "Both are back.")
    assert [asked.last for asked in model.requests].count("explore") == 1
    assert len(model.requests) == 4


async def test_a_budget_set_while_a_turn_is_slow_to_open_holds_for_it(rig, telegram, model):
    await start_with(rig, LINGER)
    await telegram.tell(telegram.member, telegram.channel, "slow")
    await until((rig.folder / "lingering").exists)
    await telegram.ask(
        telegram.owner, telegram.direct(telegram.owner), "/budget bot 0", "is now $0.00"
    )
    await asyncio.sleep(1)
    (rig.folder / "lingering").unlink()
    await telegram.server.shown("budget", telegram.channel)
    assert model.requests == []


async def test_a_hiccup_in_reading_history_lets_no_new_message_overtake(rig, discord, model):
    await rig.start()
    chat = discord.direct(discord.member)
    await discord.ask(discord.member, chat, "before", "before")
    await rig.stop()
    await discord.tell(discord.member, chat, "missed")
    discord.server.fail("history", Fault("server_error"), Fault("server_error"))
    await rig.start()
    await discord.ask(discord.member, chat, "live", "live")
    await discord.server.shown("missed")
    assert [asked.last for asked in model.requests] == ["before", "missed", "live"]
