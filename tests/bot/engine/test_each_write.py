"""A crash at each store write of a turn with tools and a subagent, and of a workflow."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from trunkline.bot.testing import Call, Reply, until

PLUGIN = """
    from pathlib import Path
    from trunkline.agents import tool

    def effect(name):
        with Path(__file__).with_name("effects").open("a") as file:
            file.write(name + "\\n")
        return f"{name} is done"

    @tool
    def notify(run: str) -> str:
        return effect(f"notify {run}")

    @tool(ask=True)
    def deploy(run: str) -> str:
        return effect(f"deploy {run}")
"""


def play(asked):
    """Notify, then have a subagent deploy, and say what was heard of each."""
    run = asked.messages[0].text.split()[-1]
    results = [message.text for message in asked.messages if message.role == "tool"]
    if "deployer" in asked.system:
        return results[0] if results else Reply(calls=[Call("deploy", {"run": run})])
    steps = [Call("notify", {"run": run}), Call("task", {"agent": "ops", "prompt": f"go {run}"})]
    return Reply(calls=[steps[len(results)]]) if len(results) < 2 else f"Report: {results}"


@pytest.fixture
async def crasher():
    script = Path(__file__).with_name("crashing_bot.py")
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, start_new_session=True, **pipes
    )
    yield process
    os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


async def crash_and_recover(rig, slack, crasher, write, when):
    """Returns the bot's messages, and whether the turn had a write left to die at."""
    server, chat, run = slack.server, slack.direct(slack.owner), f"{when}-{write}"
    file = rig.configure(bot={"data_dir": f"data-{run}"}, store={"prefix": f"{run}:"})
    server.posted.clear()
    crasher.stdin.write(f"{file} {when}\n".encode())
    child = int(await crasher.stdout.readline())
    dead = asyncio.create_task(crasher.stdout.readline())
    await server.connected()
    await slack.tell(slack.owner, chat, run)

    def posts(text):
        return [post for post in server.posted if text in post.text]

    def finished():
        return posts("Report") and posts("Approved by")

    async def see_through(given_up):
        await until(lambda: posts("Approval") or given_up())
        if not given_up() and (card := posts("Approval")[0]).buttons:
            await server.click(slack.owner, card, "Approve")
        await until(lambda: finished() or given_up())

    await see_through(dead.done)
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(dead), 1)  # the last writes follow the last send
    crashed = dead.done()
    if not crashed:
        os.kill(child, signal.SIGKILL)
    assert int(await dead) == -signal.SIGKILL
    await rig.start()
    await see_through(lambda: False)
    await slack.ask(slack.owner, chat, "/status", "History")  # nothing else is left before it
    await rig.stop()
    return posts, crashed


@pytest.mark.timeout(600)
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_crash_at_any_write_loses_and_repeats_nothing(
    rig, slack, store, model, crasher, when
):
    rig.write("ops.py", PLUGIN)
    rig.write("agents/ops.md", "---\nmode: subagent\ntools: deploy\n---\nYou are a deployer.")
    rig.configure(bot={"plugins": ["ops.py"]}, budgets={"bot_day": 10})
    rig.write("deaths", "")
    effects, unknown = rig.write("effects", ""), 0
    model.default = play

    for write in count(1):
        model.requests.clear()
        posts, crashed = await crash_and_recover(rig, slack, crasher, write, when)

        (report,), done = posts("Report"), effects.read_text().splitlines()
        assert len(posts("Approval")) == 1, write
        assert 5 <= len(model.requests) <= 6, write  # one answer may have died unrecorded
        for effect in (f"notify {when}-{write}", f"deploy {when}-{write}"):
            if f"{effect} is done" in report.text:
                assert done.count(effect) == 1, write
            else:
                assert done.count(effect) <= 1, write
                assert "outcome is unknown" in report.text, write
                unknown += 1
        if not crashed:
            break
    assert write > 15
    assert unknown >= 2


WORKFLOW = """
    import asyncio
    from pathlib import Path
    from pydantic import BaseModel
    from trunkline.bot import StepUnknown, Workflow, command

    class Size(BaseModel):
        hosts: int

    def effect(name):
        with Path(__file__).with_name("effects").open("a") as file:
            print(name, file=file)
        return "done"

    @command
    async def everything(flow: Workflow, run: str) -> str:
        began = await flow.now()
        try:
            outcome = await flow.step(effect, f"once {run}")
        except StepUnknown:
            outcome = "unknown"
        await flow.step(effect, f"again {run}", idempotent=True)
        posted = await flow.post("Starting.", files=[("plan.txt", run.encode())])
        await posted.react("eyes")
        approval, colour = await asyncio.gather(
            flow.approve("Go on?"), flow.ask("Colour?", choices=["Red"])
        )
        size = await flow.ask("Size?", form=Size)
        await flow.sleep(0.05)
        await flow.bot_state.set("spare", 1)
        await flow.bot_state.delete("spare")
        await flow.person_state.update("runs", lambda n: n + 1, 0)
        runs = await flow.person_state.get("runs")
        heard, team = await flow.history(limit=1), await flow.members("team")
        answer = await flow.agent("Is it well?")
        await posted.edit("Started.")
        await posted.reply("Details.")
        assert began <= await flow.now()
        found = [outcome, bool(approval), colour, size.hosts, runs, len(heard), len(team), answer]
        return f"Report: {' '.join(map(str, found))}"
"""


async def press_buttons(team):
    """Answer each card once, as its owner."""
    server, pressed = team.server, set()
    while True:
        card = await until(
            lambda: next((p for p in server.posted if p.buttons and p.id not in pressed), None)
        )
        pressed.add(card.id)
        label = next(iter(card.buttons))
        if label == "Fill in":
            with suppress(TimeoutError):  # the answer from before the crash closed the form
                async with asyncio.timeout(2):
                    await server.submit(await server.open_form(team.owner, card), {"Hosts": "3"})
        else:
            await server.click(team.owner, card, label)


async def crash_a_workflow(rig, team, crasher, run, when):
    """Returns whether the workflow had a write left to die at."""
    server = team.server
    file = rig.configure(bot={"data_dir": f"data-{run}"}, store={"prefix": f"{run}:"})
    server.posted.clear()
    crasher.stdin.write(f"{file} {when}\n".encode())
    child = int(await crasher.stdout.readline())
    dead = asyncio.create_task(crasher.stdout.readline())
    await server.connected()
    said = await team.tell(team.owner, server.channel(), f"!everything {run}")

    async def see_through(given_up):
        pressing = asyncio.create_task(press_buttons(team))
        try:
            await until(lambda: any("Report" in p.text for p in server.posted) or given_up())
        finally:
            pressing.cancel()
            await asyncio.gather(pressing, return_exceptions=True)

    await see_through(dead.done)
    await asyncio.wait([dead], timeout=1)  # the last writes follow the last send
    if not (crashed := dead.done()):
        os.kill(child, signal.SIGKILL)
    assert int(await dead) == -signal.SIGKILL
    await rig.start()
    await server.redeliver(said)
    await see_through(lambda: False)
    status = await team.ask(team.owner, said.answer_in, "!status", "History")
    assert "Workflow" not in status.text
    # A card is closed in a lane of its own, so that can come after the report.
    await until(lambda: not any(post.buttons for post in server.posted))
    await rig.stop()
    return crashed


@pytest.mark.timeout(900)
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("team", ["slack", "discord"], indirect=True)
async def test_a_workflow_that_crashes_at_any_write_repeats_nothing_and_finishes(
    rig, team, store, model, crasher, when
):
    rig.write("flows.py", WORKFLOW)
    rig.configure(
        bot={"plugins": ["flows.py"]},
        groups={"team": [team.id(team.member)]},
        adapters={team.name: {"allow": ["*"]}},
    )
    rig.write("deaths", "")
    effects, unknown = rig.write("effects", ""), 0
    model.default = lambda asked: "well"

    for write in range(1, 100):
        run = f"{when}-{write}"
        crashed = await crash_a_workflow(rig, team, crasher, run, when)

        posted, done = team.server.posted, effects.read_text().splitlines()
        texts = [post.text for post in posted]
        for words in ("Started.", "Go on?", "Colour?", "Size?", "Details.", "Report"):
            assert sum(words in text for text in texts) == 1, (write, words, texts)
        assert "Starting." not in texts, write
        assert sum(bool(post.file) for post in posted) == 1, write
        assert not any(post.buttons for post in posted), write
        (report,) = [text.split(maxsplit=2) for text in texts if "Report" in text]
        assert report[2] == "True Red 3 1 1 1 well", write
        unknown += report[1] == "unknown"
        assert done.count(f"once {run}") in ((0, 1) if report[1] == "unknown" else (1,)), write
        assert done.count(f"again {run}") in (1, 2), write
        if not crashed:
            break
    assert 30 < write < 99
    assert unknown >= 1
