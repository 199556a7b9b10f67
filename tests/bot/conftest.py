"""Runs a whole bot between loopback platforms and a scripted model."""

import asyncio
import copy
import json
import os
import sys
import tempfile
import textwrap
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomli_w
from forking import Forked

from trunkline.bot import Bot
from trunkline.bot.testing import (
    Call,
    LoopbackDiscord,
    LoopbackSlack,
    LoopbackTelegram,
    Reply,
    ScriptedModel,
    until,
)

PLATFORMS = {"slack": LoopbackSlack, "discord": LoopbackDiscord, "telegram": LoopbackTelegram}
TRUNKLINE = (sys.executable, "-m", "trunkline.bot")


def merge(into, changes):
    for key, value in changes.items():
        if value is None:
            into.pop(key, None)
        elif isinstance(value, dict) and isinstance(into.get(key), dict):
            merge(into[key], value)
        else:
            into[key] = copy.deepcopy(value)


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Team:
    """People on one platform. The admin, the member and the colleague are let in by `channel`."""

    def __init__(self, server):
        self.server = server
        self.name = server.name
        self.owner = server.person("owner")
        self.admin = server.person("admin", admin=True)
        self.member = server.person("member")
        self.colleague = server.person("colleague")
        guest = {"guest": True} if server.name == "slack" else {}
        self.visitor = server.person("visitor", **guest)
        self.channel = server.channel()
        self.other_channel = server.channel()

    def settings(self):
        settings = {**self.server.settings(), "rate_limit": False}
        if self.name != "slack":
            people = [each.id for each in (self.admin, self.member, self.colleague)]
            groups = {self.channel.group, self.other_channel.group}
            settings["allow"] = [*people, *sorted(groups)]
        return settings

    def id(self, person):
        return f"{self.name}:{person.id}"

    def called(self, person):
        """Give the text by which the bot shows a person without notifying them."""
        if isinstance(self.server, LoopbackDiscord):
            return f"<@{person.id}>"
        return f"@{person.name}" if isinstance(self.server, LoopbackSlack) else person.name

    def direct(self, person):
        return self.server.direct(person)

    async def thread(self, channel=None):
        return await self.server.thread(channel or self.channel)

    async def tell(self, person, chat, text, **how):
        """Address the bot, and do not wait."""
        return await self.server.say(person, chat, text, **{"mention": not chat.direct, **how})

    async def ask(self, person, chat, text, expect, **how):
        """Address the bot, and wait for a new message that holds `expect`."""
        return await self.after(self.tell(person, chat, text, **how), expect)

    async def after(self, action, expect):
        """Do something, and wait for a new message that holds `expect`."""
        before = list(self.server.posted)
        await action

        def new():
            return [p for p in self.server.posted if not any(p is old for old in before)]

        try:
            return await until(lambda: next((p for p in new() if expect in p.text), None))
        except TimeoutError:
            texts = [p.text[:400] for p in new()]
            pytest.fail(f"{self.name} never showed {expect!r}: {texts} {self.server.refusals}")


class Rig:
    """A folder with a config, and the bot that runs from it: in this process or in its own."""

    def __init__(self, folder, model, stack):
        self.folder = folder
        self.model = model
        self.teams = []
        self._stack = stack
        self._bot = None
        price = {"input": 1, "output": 2}
        self.config = {
            "bot": {"model": "acme/large", "data_dir": "data", "workspace": "workspace"},
            "providers": {"acme": model.settings()},
            "models": {
                "acme/large": {"price": dict(price)},
                "acme/small": {"alias": "fast", "price": dict(price)},
            },
            "access": {"owners": []},
            "limits": {"shutdown_seconds": 0, "messages_per_minute": 0},
        }

    async def join(self, server):
        team = Team(await self._stack.enter_async_context(server))
        self.teams.append(team)
        self.config["access"]["owners"].append(team.id(team.owner))
        merge(self.config, {"adapters": {team.name: team.settings()}})
        return team

    def configure(self, **tables):
        """Merge tables into the config, where None removes a key, and write it."""
        merge(self.config, tables)
        return self.write("config.toml", tomli_w.dumps(self.config))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    async def result_of(self, team, person, chat, tool, **arguments):
        """Have the agent call a tool for someone, and return what the model then read."""
        self.model.script(Reply(calls=[Call(tool, arguments)]), "Looked.")
        await team.ask(person, chat, "Have a look.", "Looked.")
        return self.model.requests[-1].last

    def has_stored(self, word):
        """Say whether any byte of the SQLite store's files, or of an index, spells a word."""
        files = filter(Path.is_file, self.folder.glob("data/**/*.db*"))
        return any(word.encode() in file.read_bytes() for file in files)

    async def start(self, **tables):
        """Start the bot in this process, stopping it first if it runs."""
        await self.stop()
        self._bot = await Bot(self.configure(**tables)).__aenter__()
        await self.connected()

    async def connected(self):
        for team in self.teams:
            await team.server.connected()

    async def stop(self):
        if bot := self._bot:
            self._bot = None
            await bot.__aexit__()

    async def spawn(self, *arguments, cwd=None, env=None, files=(), program=TRUNKLINE, **streams):
        """Start `trunkline` as a process, which is killed at the end of the test if it lives.

        It is a fresh interpreter if it is given streams, variables or a `program` of its own.
        """
        arguments, cwd = [str(each) for each in arguments], cwd or self.folder
        variables = {**os.environ, "TRUNKLINE_CONFIG": str(self.configure()), **(env or {})}
        if streams or (env and not files) or program != TRUNKLINE:
            streams = {"stdin": asyncio.subprocess.DEVNULL, **streams}
            process = await asyncio.create_subprocess_exec(
                *program, *arguments, cwd=cwd, env=variables, **streams
            )
        else:
            process = await Forked(arguments, cwd, variables, files).start()

        async def end():
            if process.returncode is None:
                process.kill()
            await process.wait()

        self._stack.push_async_callback(end)
        return process

    async def cli(self, *arguments, stdin=b"", **where):
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("in", "out", "err")]
            files[0].write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
            code = await (await self.spawn(*arguments, files=files, **where)).wait()
            out, err = (file.read_bytes().decode() for file in files[1:])
        assert "Traceback" not in err, err
        return Finished(code, out, err)


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model
        assert model.refusals == []


@pytest.fixture
async def rig(tmp_path, model, redis_servers):
    """It asks for `redis_servers` so that the bot is stopped before they are."""
    async with AsyncExitStack() as stack:
        rig = Rig(tmp_path, model, stack)
        yield rig
        await rig.stop()


@pytest.fixture(params=list(PLATFORMS))
async def team(request, rig):
    """The test runs once on each platform."""
    return await rig.join(PLATFORMS[request.param]())


@pytest.fixture(params=["sqlite", "redis"])
def store(request, rig):
    """The test runs once on each back end."""
    if request.param == "redis":
        rig.configure(store={"url": request.getfixturevalue("redis_server").url})
    return request.param


@pytest.fixture
async def slack(rig):
    return await rig.join(LoopbackSlack())


@pytest.fixture
async def discord(rig):
    return await rig.join(LoopbackDiscord())


@pytest.fixture
async def telegram(rig):
    return await rig.join(LoopbackTelegram())


@pytest.fixture
def configured(tmp_path):
    def configured(text=""):
        (tmp_path / "config.toml").write_text(text)
        return Bot(tmp_path / "config.toml")

    return configured


@pytest.fixture
def bot(configured):
    return configured()
