"""A plugin keeps a name that a later release has given to something built in."""

import sys
from asyncio.subprocess import PIPE

import pytest

from trunkline.agents.toolbox import KERNEL_TOOLS
from trunkline.bindings import ConfigError
from trunkline.bot.chat.declarations.names import TAKEN_TOOLS
from trunkline.bot.testing import Call, Reply

PLUGIN = '''
from trunkline.agents import tool
from trunkline.bot import command


@command
def connect(host: str) -> str:
    """Open a tunnel."""
    return f"Tunnel to {host}."


@command
def wx() -> str:
    """Show our own forecast."""
    return "Our forecast."


@tool
def weather(city: str) -> str:
    """Ask our own station."""
    return f"Our station in {city}."
'''
FEATURE = '''
from trunkline.agents import tool
from trunkline.bot.services.commands import Command
from trunkline.bot.services.feature import Feature


@tool
def weather() -> str:
    """Give the weather."""
    return "Built in."


async def forecast(call):
    return "Built in."


def feature(services):
    command = Command("forecast", "Show the weather", forecast, aliases=("wx",))
    return Feature(commands=[command], tools={"sky": [weather]})
'''
PROGRAM = """
import trunkline.bot.features
from trunkline.bot.app import features
from trunkline.bot.cli import main

trunkline.bot.features.__path__.append("more")
features.FEATURES += ("sky",)
main()
"""


async def test_a_plugins_connect_wins_and_rules_and_doctor_know_it(rig, telegram):
    rig.write("ours.py", PLUGIN)
    await rig.start(
        bot={"plugins": ["ours.py"]},
        mcp={"tickets": {"url": "http://127.0.0.1:1/mcp", "oauth": "person"}},
        http={"listen": "127.0.0.1:0", "public_url": "https://bot.example.com"},
        store={"secret_key": "a-key-that-is-long-enough"},
        rules=[{"command": "connect", "arguments": {"host": "prod*"}, "verdict": "deny"}],
    )
    me = (telegram.member, telegram.channel)
    await telegram.ask(*me, "/connect staging", "Tunnel to staging.")
    await telegram.ask(*me, "/connect prod", "denies /connect")
    listed = (await telegram.ask(*me, "/help", "/disconnect")).text
    assert listed.count("/connect") == 1
    assert "/connect replaces the built-in command" in (await rig.cli("doctor", "--json")).out


async def test_a_later_feature_gives_way_without_doing_anything(rig, telegram, model):
    rig.write("ours.py", PLUGIN)
    rig.write("more/sky.py", FEATURE)
    rig.write("agents/assistant.md", "---\ntools: ['*']\n---\nHelp.")
    rule = {"tool": "weather", "arguments": {"city": "Atlantis"}, "verdict": "deny"}
    rig.configure(bot={"plugins": ["ours.py"]}, rules=[rule])
    program = (sys.executable, rig.write("program.py", PROGRAM))
    await rig.spawn("serve", program=program)
    doctor = await rig.spawn("doctor", "--json", program=program, stdout=PIPE)
    await rig.connected()
    me = (telegram.member, telegram.channel)
    await telegram.ask(*me, "/wx", "Our forecast.")
    await telegram.ask(*me, "/forecast", "Built in.")
    said = (await doctor.communicate())[0].decode()
    assert "weather replaces the built-in tool" in said
    assert "/wx replaces the built-in command" in said
    model.script(Reply(calls=[Call("weather", {"city": "Oslo"})]), "Looked.")
    await telegram.ask(*me, "weather?", "Looked.")
    assert model.requests[-1].messages[-1].text == "Our station in Oslo."


async def test_two_plugins_cannot_share_a_name(rig, telegram):
    for file in ("ours.py", "theirs.py"):
        rig.write(file, PLUGIN.partition("@tool")[0])
    with pytest.raises(ConfigError, match="/connect is taken"):
        await rig.start(bot={"plugins": ["ours.py", "theirs.py"]})


def test_the_kernel_has_no_newer_tool():
    """It offers its own tools last, so a newer one would hide a plugin's. `find_tools` yields."""
    assert set(KERNEL_TOOLS) - TAKEN_TOOLS == {"find_tools"}
