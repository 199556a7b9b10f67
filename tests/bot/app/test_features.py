"""Any feature can be taken off the list, and the rest of the bot works without it."""

import asyncio
import re
import sys
from pathlib import Path

import aiohttp
import pytest

from trunkline.bindings import ConfigError
from trunkline.bot.app import features
from trunkline.bot.app.assembly import load_config
from trunkline.bot.testing import Call, Reply

PROGRAM = """
import atexit, sys
from pathlib import Path

from trunkline.bot.app import features

features.FEATURES = {names!r}
atexit.register(lambda: Path("modules").write_text(" ".join(sys.modules)))

from trunkline.bot.cli import main

main()
"""
SIGNS = {
    "schedules": {"/schedule", "tool schedule"},
    "memory": {"/memory", "tool remember"},
    "hooks": {"route /hooks/alerts"},
    "titles": {"Title:"},
    "files": {"tool send_file"},
    "channels": {"tool read_channel", "tool post"},
    "search": {"tool search_chats", "trunkline search"},
    "voice": set(),
    "connections": {"/connect", "/disconnect"},
    "usage": {"/usage"},
    "undelivered": {"/undelivered"},
    "feedback": {"/why", "/feedback"},
    "shell": {"trunkline shell"},
    "replay": {"trunkline replay"},
    "monitoring": {"route /healthz", "route /readyz", "route /metrics"},
    "api": {"route /api/usage"},
    "dashboard": {"route /sessions", "/dashboard"},
}
"""What a user can see of each feature."""
EVERY_SIGN = set().union(*SIGNS.values())
CONFIG = {
    "schedules": 'schedules.daily = {to = "slack:C01", cron = "@daily", prompt = "Report."}',
    "hooks": 'hooks.alerts = {to = "slack:C01", secret = "made-up-secret"}',
    "titles": 'bot.title_model = "acme/small"',
    "search": 'knowledge.books.path = "books"',
    "voice": 'voice.model = "small"',
    "monitoring": 'tracing.url = "http://127.0.0.1:4318"',
}


def all_but(name):
    return tuple(each for each in features.FEATURES if each != name)


async def routes_at(address):
    found = set()
    async with aiohttp.ClientSession(f"http://{address}") as client:
        for sign in EVERY_SIGN:
            if sign.startswith("route "):
                async with client.get(sign.removeprefix("route ")) as response:
                    if response.status != 404:
                        found.add(sign)
    return found


@pytest.mark.parametrize("off", [None, *features.FEATURES])
async def test_without_a_feature_the_bot_answers_and_lacks_only_that(
    rig, telegram, model, address, off
):
    rig.configure(http={"listen": address, "token": "token-that-reads"})
    rig.write("agents/assistant.md", "---\ntools: ['*']\n---\nHelp.")
    program = (sys.executable, rig.write("program.py", PROGRAM.format(names=all_but(off))))
    usage = await rig.spawn("--help", program=program, stdout=asyncio.subprocess.PIPE)
    lines = (await usage.communicate())[0].decode().splitlines()
    seen = {f"trunkline {line.strip(' │').partition(' ')[0]}" for line in lines}

    serve = await rig.spawn("serve", program=program)
    await rig.connected()
    member, chat = telegram.member, telegram.direct(telegram.member)
    await telegram.ask(member, chat, "hello there", "hello there")
    seen |= {f"tool {name}" for name in model.requests[0].tools}
    seen |= set(re.findall(r"/\w+", (await telegram.ask(member, chat, "/help", "/whoami")).text))
    seen |= set((await telegram.ask(member, chat, "/status", "Model:")).text.split())
    seen |= await routes_at(address)
    serve.terminate()

    assert await serve.wait() == 0
    assert EVERY_SIGN - seen == (SIGNS[off] if off else set())
    assert f"trunkline.bot.features.{off}" not in (rig.folder / "modules").read_text().split()


@pytest.mark.parametrize("off", CONFIG)
def test_the_config_of_a_feature_that_is_off_the_list_is_unknown(tmp_path, monkeypatch, off):
    (tmp_path / "config.toml").write_text(CONFIG[off])
    load_config(tmp_path / "config.toml")
    monkeypatch.setattr(features, "FEATURES", all_but(off))
    with pytest.raises(ConfigError, match="there is no such key"):
        load_config(tmp_path / "config.toml")


async def test_the_manuals_feature_works_as_one_file_and_one_line(rig, telegram, model):
    page = (Path(__file__).parents[3] / "docs/architecture.md").read_text()
    source, _ = re.findall(r"```python(.*?)```", page, re.DOTALL)
    folder = rig.write("more/away.py", source).parent
    code = PROGRAM.format(names=(*features.FEATURES, "away"))
    path = f"import trunkline.bot.features as f; f.__path__.append({str(folder)!r})"
    program = (sys.executable, rig.write("program.py", path + code))
    rig.configure(away={"longest": 12})
    await rig.spawn("serve", program=program)
    await rig.connected()
    me = (telegram.member, telegram.direct(telegram.member))
    model.script(Reply(calls=[Call("who_is_away")]), "One person.")

    await telegram.ask(*me, "/away until next Monday", "at most 12")
    await telegram.ask(*me, "/away till Monday", "Noted.")
    await telegram.ask(*me, "who?", "One person.")
    assert model.requests[-1].messages[-1].text == f"{telegram.id(telegram.member)}: till Monday"

    forget = ("store", "forget", telegram.id(telegram.member))
    erasing = await rig.spawn(*forget, program=program, stdout=asyncio.subprocess.PIPE)
    assert b"Away notes: 1." in (await erasing.communicate())[0]


UNCONFIGURED = """
    bs4 discord faster_whisper genai_prices jinja2 jsonschema mcp prometheus_client prompt_toolkit
    redis regex slack_bolt slack_sdk aiohttp.web
    trunkline.agents.executors.remote trunkline.agents.models.local trunkline.bot.app.http
    trunkline.bot.chat.workflows.service
""".split()  # noqa: SIM905
DECLARATIONS = {
    "hooks": {"notification", "openings", "records", "settings"},
    "voice": set(),
    "connections": {"records"},
    "shell": {"cli", "history", "script"},
    "replay": {"cli"},
    "monitoring": set(),
    "api": set(),
    "dashboard": {"passes"},
}
"""The files that hold the tables, records and commands of each feature that is off by default."""


async def test_what_is_not_configured_is_not_imported(rig, telegram, model):
    rig.configure(models={"acme/small": {"price": {"input": 1, "output": 1}, "context": 100_000}})
    program = (sys.executable, rig.write("program.py", PROGRAM.format(names=features.FEATURES)))
    serve = await rig.spawn("serve", program=program)
    await rig.connected()
    await telegram.ask(telegram.member, telegram.direct(telegram.member), "hello", "hello")
    serve.terminate()
    assert await serve.wait() == 0

    modules = (rig.folder / "modules").read_text().split()
    assert [name for name in UNCONFIGURED if name in modules] == []
    assert "trunkline.bot.features.search.knowledge" not in modules
    for name, files in DECLARATIONS.items():
        folder = f"trunkline.bot.features.{name}."
        assert {each.removeprefix(folder) for each in modules if each.startswith(folder)} == files
