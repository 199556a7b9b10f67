"""The tutorial and the recipes work when they are followed to the letter."""

import asyncio
import os
import re
import shutil
import sys
from datetime import datetime
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from screen import PROMPT, Terminal

from trunkline.bot import Bot
from trunkline.bot.testing import (
    Call,
    LoopbackSlack,
    LoopbackTelegram,
    Rehearsal,
    Reply,
    ScriptedModel,
)

ROOT = Path(__file__).parents[2]


def sections(page):
    return dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", page.read_text(), re.M | re.S))


TUTORIAL, RECIPES = sections(ROOT / "docs/tutorial.md"), sections(ROOT / "docs/recipes.md")


def blocks(section):
    """Give each block of code, with its language and the paragraph before it."""
    before = ""
    for token in MarkdownIt().parse(section):
        if token.type == "inline":
            before = token.content.replace("\n", " ")
        elif token.type == "fence":
            yield before, token.info, token.content
            before = ""


def exchanges(block, prompt):
    """Give each line that starts with the prompt, and the lines that are promised after it."""
    return re.findall(rf"^({prompt}.*)\n((?:(?!{prompt}).*\n)*)", block, re.M)


def shows(lines, promised):
    """Say whether the promised lines are among these, in order. `…` stands for any text."""
    lines = (" ".join(line.split()) for line in lines)
    patterns = (re.escape(" ".join(line.split())) for line in promised.splitlines())
    return all(
        any(re.fullmatch(pattern.replace("…", ".*"), line) for line in lines)
        for pattern in patterns
    )


class Reader:
    """Does what a page says, in the current folder. `own` replaces its made-up values."""

    def __init__(self):
        self.own, self.terminals, self.serving = {}, [], None

    def adapt(self, text):
        for made_up, own in self.own.items():
            text = re.sub(rf"{re.escape(made_up)}(?!\w)", own, text)
        return text

    async def follow(self, steps):
        """Write each file that is shown, and type each `console` block."""
        for before, language, block in steps:
            if file := re.search(r"(Save this as|Add this to) `(.+)`:$", before):
                path = Path(file[2])
                path.parent.mkdir(exist_ok=True)
                kept = f"{path.read_text()}\n" if file[1] == "Add this to" else ""
                path.write_text(kept + self.adapt(block))
            else:
                assert language == "console", f"Nothing runs this:\n{block}"
                for line, promised in exchanges(self.adapt(block), r"[$>] "):
                    await asyncio.to_thread(self.enter, line, promised)

    def enter(self, line, promised):
        prompt, typed = line[0], line[2:]
        if prompt == "$":
            if typed == "trunkline serve" and self.serving:
                self.serving.type("\x03")
                assert self.serving.exit_status() == 0
            env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "COLUMNS": "300"}
            env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
            self.terminals.append(Terminal(["sh", "-c", f"exec {typed}"], env, columns=300))
        terminal = self.terminals[-1]
        if typed == "trunkline serve":
            self.serving = terminal
        elif typed == "trunkline chat":
            terminal.expect(PROMPT)
        elif prompt == ">" and typed != "/exit":
            terminal.say(typed)
        else:
            if prompt == ">":
                terminal.type(f"{typed}\r")
            assert terminal.exit_status() == 0, terminal.lines()
        terminal.wait_for(lambda: shows(terminal.lines(), promised), promised)

    async def play(self, chat, transcript):
        """Act out a chat, such as `U01> @bot hello` and `U02 presses Approve`."""
        for line, promised in exchanges(transcript, r"U\d+(?:>| presses) "):
            person, verb, what = re.fullmatch(r"(U\d+)(>| presses) (.*)", line).groups()
            by, mention = f"slack:{person}", what.startswith(("@bot ", "/"))
            if verb == ">":
                shown = await chat.say(what.removeprefix("@bot "), by=by, mention=mention)
            else:
                shown = await chat.click(what, by=by)
            assert shows(shown.splitlines(), promised), shown


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader()
    yield reader
    for terminal in reader.terminals:
        terminal.process.kill()
        terminal.process.wait()


@pytest.fixture
async def model(monkeypatch):
    async with ScriptedModel() as model:
        monkeypatch.setenv("LLM_GATEWAY_BASE_URL", model.settings()["base_url"])
        monkeypatch.setenv("LLM_GATEWAY_KEY", model.key)
        yield model


def connect(reader, platform, monkeypatch):
    """Export a loopback platform's tokens, and have the page's table lead to it."""
    table = f"[adapters.{platform.name}]"
    reader.own[table] = table
    for key, value in platform.settings().items():
        if key.endswith("token"):
            variable = key if key != "token" else "bot_token"
            monkeypatch.setenv(f"{platform.name}_{variable}".upper(), value)
        else:
            reader.own[table] += f'\n{key} = "{value}"'


def restart(service):
    return Reply(calls=[Call("restart", {"service": service})])


@pytest.mark.timeout(300)  # it starts a dozen processes
async def test_the_tutorial(reader, model, monkeypatch):
    _install, *in_a_terminal, in_a_chat, _next = TUTORIAL.values()  # it is installed already
    model.script(restart("api"), "It is back.", restart("db1"), "I may not.")
    for section in in_a_terminal:
        await reader.follow(blocks(section))
    assert Path("deploys.log").read_text() == "rolled out api\n"

    async with LoopbackTelegram() as telegram:
        connect(reader, telegram, monkeypatch)
        you, colleague = telegram.person("you"), telegram.person("colleague")
        steps = list(blocks(in_a_chat))
        await reader.follow(steps[:2])
        await telegram.say(you, telegram.direct(you), "Hello.")
        await telegram.shown(f"telegram:{you.id}")

        reader.own = {"telegram:42": f"telegram:{you.id}", "telegram:7": f"telegram:{colleague.id}"}
        Path("config.toml").write_text(reader.adapt(Path("config.toml").read_text()))
        await reader.follow(steps[2:])
        model.script(restart("db1"), "It is back.")
        await telegram.say(you, telegram.direct(you), "Restart db1.")
        await telegram.shown("It is back.")
        assert any(request.last == "db1 has restarted." for request in model.requests)

        for command in re.findall(r"`(/(?:deploy|access) .*?)`", reader.adapt(in_a_chat)):
            await telegram.command(you, telegram.direct(you), command)
        await telegram.click(you, await telegram.shown("Deploy web?"), "Approve")
        await telegram.shown("web is out.")
        await telegram.say(colleague, telegram.direct(colleague), "Am I in?")
        await telegram.shown("You said:", telegram.direct(colleague))


async def test_answers_from_runbooks(reader):
    *steps, (_, _, transcript) = blocks(RECIPES["Answers from runbooks"])
    await reader.follow(steps)
    async with Rehearsal(Bot(), at="slack:C01") as chat:
        search = Reply(calls=[Call("search_docs", {"query": "fail over"})])
        chat.model.script(search, "Run pg-promote db2.")
        await reader.play(chat, transcript)
        assert "point the pool at db2" in chat.model.requests[-1].last


async def test_a_daily_digest(reader):
    await reader.follow(blocks(RECIPES["A daily digest"]))
    async with Rehearsal(Bot(), at="slack:C01", start=datetime(2026, 1, 9, 17)) as chat:  # a Friday
        await chat.say("We ship on Monday.", by="slack:U01", mention=False)
        chat.model.script(Reply(calls=[Call("read_channel")]), "Decided: ship on Monday.")
        assert await chat.advance(3600) == "Decided: ship on Monday."
        assert "We ship on Monday." in chat.model.requests[-1].last
        assert await chat.advance(48 * 3600) == ""


async def test_a_deploy_with_two_approvers(reader):
    *steps, (_, _, transcript) = blocks(RECIPES["A deploy with two approvers"])
    shutil.copy(ROOT / "examples/handlers/deploy.py", ".")
    await reader.follow(steps)
    async with Rehearsal(Bot(), at="slack:C01") as chat:
        await reader.play(chat, transcript)
        assert "denies /deploy" in await chat.say("/deploy api", by="slack:U01", at="slack:C02")


async def test_rolling_out_to_a_company(reader, model, monkeypatch):
    await reader.follow(
        step for text in TUTORIAL.values() for step in blocks(text) if "`ops.py`" in step[0]
    )
    steps = list(blocks(RECIPES["Rolling out to a company"]))
    async with LoopbackSlack() as slack:
        connect(reader, slack, monkeypatch)
        sre, developer, channel = slack.person("sre"), slack.person("developer"), slack.channel()
        group = slack.user_group("sre", sre)
        reader.own |= {"U01": sre.id, "U02": developer.id, "C01": channel.channel, "S01": group}
        await reader.follow(steps[:2])
        for person in (sre, developer):
            model.script(restart("api"), f"Done for {person.name}.")
            await slack.say(person, channel, "Restart api.", mention=True)
            await slack.shown(f"Done for {person.name}.")
        await slack.command(developer, channel, "/deploy api")
        await slack.shown('Rule "deploys" denies')

        reader.own["PID"] = str(reader.serving.process.pid)
        await reader.follow(steps[2:])
        for _ in ("the start", "the reload"):
            await asyncio.to_thread(reader.serving.expect, "Connected to slack.")
        await slack.connected()
        model.script(restart("api"), "Done, with approval.")
        await slack.say(developer, channel, "Restart api.", mention=True)
        await slack.click(sre, await slack.shown("wants to run restart"), "Approve")
        await slack.shown("Done, with approval.")


async def test_moving_from_bolt_or_errbot(reader):
    *steps, (_, _, transcript) = blocks(RECIPES["Moving from Bolt or Errbot"])
    await reader.follow(steps)
    async with Rehearsal(Bot(), at="slack:C01") as chat:
        await reader.play(chat, transcript)


def test_each_recipe_has_its_test():
    names = {f"test_{title.lower().replace(' ', '_')}" for title in RECIPES}
    assert names - set(globals()) == set()
