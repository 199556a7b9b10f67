"""A crash at each store write of a turn that has tools, an approval and a subagent."""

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
    await slack.ask(slack.owner, chat, "/status", "Session")  # nothing else is left before it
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
