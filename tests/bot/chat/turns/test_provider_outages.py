"""A chat waits out a provider that is overloaded, and a program is told at once."""

import asyncio

import httpx
import pytest
from ports import free_port

from trunkline.bot.testing import Call, Failure, Reply, until

DOWN = Failure(529, retry_after=0)
WAITING = "is overloaded. I will keep trying"

ACT = '''
    import asyncio
    from pathlib import Path
    from trunkline.agents import tool

    @tool
    async def act() -> str:
        """Act."""
        with Path(__file__).with_name("effects").open("a") as file:
            file.write("x")
        await asyncio.sleep(0.5)
        return "Acted."
'''


@pytest.fixture(autouse=True)
def agents(rig):
    rig.write("act.py", ACT)
    rig.write("agents/lead.md", "---\ndescription: Leads.\ntools: [task, act]\n---\nLead.")
    rig.configure(bot={"agent": "lead", "plugins": ["act.py"]})


def task(prompt, **more):
    return Call("task", {"agent": "lead", "prompt": prompt, **more})


def texts(team):
    return [post.text for post in team.server.posted]


async def test_a_turn_says_once_that_it_waits_holds_no_slot_and_carries_on(
    rig, slack, model, store
):
    await rig.start(limits={"concurrent_turns": 1})
    script = [Reply(calls=[Call("act")]), *[DOWN] * 6, "At last."]
    model.default = lambda asked: script.pop(0) if "first" in asked.messages[0].text else "Other."
    await slack.ask(slack.member, slack.direct(slack.member), "first", WAITING)
    await slack.ask(slack.colleague, slack.direct(slack.colleague), "second", "Other.")
    assert script
    await slack.server.shown("At last.")

    assert sum(WAITING in text for text in texts(slack)) == 1
    assert (rig.folder / "effects").read_text() == "x"


async def test_the_fallback_is_tried_before_waiting(rig, slack, model):
    await rig.start(models={"acme/large": {"fallback": "fast"}})
    model.script(*[DOWN] * 3, "From the fallback.", *[DOWN] * 3, Failure(401), "Up.")
    chat = slack.direct(slack.member)
    await slack.ask(slack.member, chat, "one", "From the fallback.")
    assert len(texts(slack)) == 1
    await slack.ask(slack.member, chat, "two", WAITING)
    await slack.server.shown("Up.")


async def test_stop_ends_the_wait(rig, slack, model, store):
    await rig.start()
    model.script(Failure(529, retry_after=200))
    chat = slack.direct(slack.member)
    await slack.ask(slack.member, chat, "go", WAITING)
    await slack.ask(slack.member, chat, "/stop", "Stopped.")
    assert len(model.requests) == 1


async def test_the_wait_has_an_end(rig, telegram, model):
    await rig.start(limits={"turn_seconds": 1})
    model.default = lambda _: DOWN
    await telegram.ask(telegram.member, telegram.direct(telegram.member), "go", WAITING)
    await until(lambda: "The model acme/large is overloaded." in texts(telegram))


@pytest.mark.parametrize("failure", [Failure(529, retry_after=3600), Failure(402)])
async def test_what_a_short_wait_cannot_cure_fails_at_once(rig, slack, model, failure):
    await rig.start()
    model.script(failure)
    said = await slack.ask(slack.member, slack.direct(slack.member), "go", "acme/large")
    assert "keep trying" not in said.text


async def test_a_hook_waits(rig, discord, model):
    address = f"127.0.0.1:{free_port()}"
    hook = {"to": f"discord:{discord.channel.channel}", "secret": "the-hooks-secret"}
    await rig.start(http={"listen": address}, hooks={"alerts": hook})
    model.script(*[DOWN] * 3, "Looked into it.")
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {hook['secret']}"}) as client:
        await client.post(f"http://{address}/hooks/alerts", json={"text": "The disk is full."})
    await discord.server.shown(WAITING)
    await discord.server.shown("Looked into it.")


async def test_run_fails_at_once(rig, model):
    model.default = lambda _: DOWN
    assert "is overloaded" in (await rig.cli("run", "go")).err
    assert len(model.requests) == 3


@pytest.mark.parametrize("background", [False, True])
async def test_subagents_wait_and_cut_no_tool_short(rig, slack, model, background):
    await rig.start()
    tasks = [task(prompt, background=background) for prompt in ("one", "two", "busy")]
    scripts = {
        "go": [Reply(calls=tasks)],
        "one": [*[DOWN] * 3, "One is done."],
        "two": [*[DOWN] * 3, "Two is done."],
        "busy": [Reply(calls=[Call("act")]), "Busy is done."],
    }

    def answer(asked):
        if script := scripts[asked.messages[0].text]:
            return script.pop(0)
        heard = " ".join(message.text for message in asked.messages)
        return f"{heard.count('is done.')} of 3."

    model.default = answer
    await slack.ask(slack.member, slack.direct(slack.member), "go", "3 of 3.")

    assert sum(WAITING in text for text in texts(slack)) == 1
    assert [asked.last for asked in model.requests if asked.messages[0].text == "busy"] == [
        "busy",
        "Acted.",
    ]


@pytest.mark.parametrize("background", [False, True])
async def test_one_message_starts_at_most_300_subagents_and_16_calls_for_each_slot(
    rig, slack, model, background
):
    await rig.start(limits={"concurrent_turns": 2}, adapters={"slack": {"stream": False}})
    hold = asyncio.Event()

    def answer(asked):
        depth = int(asked.messages[0].text[0])
        if len(asked.messages) > 1 or depth == 3:
            return "Done." if depth else f"Heard {len(asked.messages)}."
        tasks = [task(f"{depth + 1} {n}", background=background) for n in range(16 if depth else 3)]
        return Reply(calls=tasks, hold=hold if depth == 2 else None)

    model.default = answer
    await slack.tell(slack.member, slack.direct(slack.member), "0")
    await until(lambda: len(model.requests) >= 1 + 1 + 16)
    await asyncio.sleep(0.3)
    assert sum(asked.messages[0].text[0] == "2" for asked in model.requests) <= 2 * 16
    hold.set()
    await slack.server.shown("Heard 11." if background else "Heard 5.", timeout=100)
    assert sum(len(asked.messages) == 1 for asked in model.requests) == 1 + 300
