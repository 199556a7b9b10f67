"""SIGHUP, sent to a real process."""

import asyncio
import signal
import socket
import sys

import httpx
import pytest

from trunkline.bot.testing import Call, Reply, until

PLUGIN = '''
import asyncio
from pathlib import Path

from trunkline.agents import tool
from trunkline.bot import command

@command
def version():
    """Say which."""
    return "version {}"

@tool
async def migrate():
    """Take a while."""
    with open("runs", "a") as runs:
        runs.write("x")
    while not Path("go").exists():
        await asyncio.sleep(0.02)
    return "migrated"
'''
SCHEDULE = """
[schedules.standup]
to = "slack:C01"
cron = "@daily"
prompt = "Report."
agent = "nobody"
"""
TIMER = """
from trunkline.bot import every

@every("@daily", to="slakc:C01")
def report():
    return "All is well."
"""


class Served:
    def __init__(self, rig, process):
        self.rig, self.process, self.read = rig, process, 0

    @classmethod
    async def start(cls, rig, *arguments, **how):
        with (rig.folder / "log").open("w") as log:
            served = cls(rig, await rig.spawn(*arguments, stderr=log, **how))
        await served.logs("Connected to")
        await rig.connected()
        return served

    async def logs(self, text):
        """Wait for a new line that holds this, and give the log from there."""
        log = self.rig.folder / "log"
        await until(lambda: text in log.read_text()[self.read :], timeout=60)
        start = log.read_text().index(text, self.read)
        self.read = start + len(text)
        return log.read_text()[start:]

    async def hang_up(self, until_logged):
        self.process.send_signal(signal.SIGHUP)
        return await self.logs(until_logged)


@pytest.fixture(autouse=True)
def plugin(rig):
    rig.write("ops.py", PLUGIN.format("one"))
    rig.configure(bot={"plugins": ["ops.py"]})


async def test_a_reload_cuts_no_tool_short_and_loses_no_message(rig, team, model):
    bot, chat = await Served.start(rig, "serve"), team.direct(team.member)
    model.script(Reply(calls=[Call("migrate")]))
    await team.tell(team.admin, team.channel, "Migrate.")
    await until((rig.folder / "runs").exists)
    rig.write("ops.py", PLUGIN.format("the second"))
    rig.configure(bot={"model": "fast"})
    await bot.hang_up("Waiting for the turns")
    await team.ask(team.member, chat, "meanwhile", "meanwhile")

    rig.write("go", "")
    await bot.logs("Restarting")
    sent = [f"number {n}." for n in range(12)]
    for text in sent:
        await team.tell(team.member, chat, text)
        await asyncio.sleep(0.15)
    await bot.logs("Connected to")
    await until(lambda: any(sent[-1] in post.text for post in team.server.posted), timeout=40)
    assert [sum(text in post.text for post in team.server.posted) for text in sent] == [1] * 12
    await team.ask(team.member, chat, "!version", "version the second")
    await team.ask(team.member, chat, "and now?", "and now?")
    assert model.requests[-1].model == "small"
    assert (rig.folder / "runs").read_text() == "x"
    assert any(request.last == "migrated" for request in model.requests)
    bot.process.terminate()
    assert await bot.process.wait() == 0


async def test_what_is_wrong_is_logged_and_the_bot_carries_on(rig, slack, address):
    bot, good = await Served.start(rig, "serve"), rig.configure().read_text()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        tokens = slack.settings()
        for name, text, reason in [
            ("config.toml", good + "\n[bott", "config.toml"),
            ("config.toml", good.replace("acme/large", "acne/large", 1), "acne"),
            ("config.toml", good.replace(tokens["bot_token"], "xoxb-mistyped-0"), "bot_token"),
            ("config.toml", good.replace(tokens["app_token"], "xapp-mistyped-0"), "app_token"),
            ("config.toml", good.replace('"data"', '"elsewhere"'), "store copy"),
            (
                "config.toml",
                f'{good}\n[http]\nlisten = "127.0.0.1:{taken.getsockname()[1]}"',
                "cannot be used",
            ),
            ("config.toml", good + SCHEDULE, "schedules.standup.agent"),
            ("ops.py", TIMER, "slakc"),
            ("ops.py", "def broken(:", "SyntaxError"),
        ]:
            rig.configure()
            rig.write(name, text)
            logged = await bot.hang_up("Not reloaded")
            assert reason in logged
            assert "mistyped" not in logged
    await slack.ask(slack.member, slack.channel, "!version", "version one")
    rig.write("ops.py", PLUGIN.format("mended"))
    await bot.hang_up("Connected to")
    await rig.connected()
    await slack.ask(slack.member, slack.channel, "!version", "version mended")


async def test_a_program_takes_up_its_own_code_and_its_port_refuses_nobody(rig, telegram, address):
    program = "from trunkline.bot import Bot\nbot = Bot()\nbot.command(name='own')({})\nbot.run()"
    program = program.replace("bot.command", "def own():\n    'Say.'\n    return '{}'\nbot.command")
    rig.write("main.py", program.format("at first", "own"))
    rig.configure(http={"listen": address})
    bot = await Served.start(rig, "main.py", program=(sys.executable,))
    chat = telegram.direct(telegram.member)
    await telegram.ask(telegram.member, chat, "/own", "at first")

    rig.write("main.py", "pass")
    assert "ended before it ran a bot" in await bot.hang_up("Not reloaded")
    rig.write("main.py", program.format("afterwards", "own"))
    reloading = asyncio.ensure_future(bot.hang_up("Connected to"))
    async with httpx.AsyncClient(timeout=60, headers={"Connection": "close"}) as client:
        while not reloading.done():
            assert (await client.get(f"http://{address}/healthz")).status_code == 200
            await asyncio.sleep(0.05)
    await reloading
    await telegram.ask(telegram.member, chat, "/own", "afterwards")


async def test_a_file_that_is_broken_during_the_last_wait_is_not_taken_up(rig, slack, model):
    bot, first, second = await Served.start(rig, "serve"), asyncio.Event(), asyncio.Event()
    model.script(Reply("One.", hold=first), Reply("Two.", hold=second))
    await slack.tell(slack.admin, slack.channel, "First")
    await until(lambda: model.requests)
    await bot.hang_up("Waiting for the turns")
    await slack.tell(slack.member, slack.channel, "Second")
    await until(lambda: len(model.requests) == 2)
    first.set()
    await bot.logs("Restarting")
    rig.write("ops.py", "def broken(:")
    bot.process.send_signal(signal.SIGHUP)
    await slack.tell(slack.colleague, slack.channel, "meanwhile")
    second.set()
    await bot.logs("Not reloaded")
    await slack.server.shown("meanwhile")
    await slack.ask(slack.member, slack.channel, "!version", "version one")


async def test_sigterm_ends_a_reload_that_waits(rig, slack, model):
    bot = await Served.start(rig, "serve")
    model.script(Reply(calls=[Call("migrate")]))
    await slack.tell(slack.admin, slack.channel, "Migrate.")
    await until((rig.folder / "runs").exists)
    await bot.hang_up("Waiting for the turns")
    bot.process.terminate()
    assert await bot.process.wait() == 0
