"""`trunkline shell`, as real processes."""

import asyncio
import os
import pty
import re
import shlex
import signal

import pytest

from trunkline.bindings.delivery import SessionId
from trunkline.bot.app.assembly import load_config, open_services
from trunkline.bot.operations.control import SessionControl
from trunkline.bot.operations.logs import LogReader
from trunkline.bot.operations.submitting import operator
from trunkline.bot.testing import Reply, until

PIPES = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
PLUGIN = """
    from trunkline.agents import ToolContext, tool

    @tool
    def kube(context: ToolContext, command: str) -> str:
        return f"{command} in {context.cwd.name}"
"""


@pytest.fixture
async def parts(rig):
    async with open_services(load_config(rig.configure())) as parts:
        yield parts


@pytest.fixture
async def served(rig, telegram):
    """A session under a running bot, and its directory."""
    rig.write("ops.py", PLUGIN)
    await rig.start(bot={"plugins": ["ops.py"]}, shell={"sandbox": False})
    chat = telegram.direct(telegram.owner)
    await telegram.ask(telegram.owner, chat, "hello", "You said: hello")
    id = f"telegram:{chat.channel}:u:{telegram.owner.id}"
    return id, chat, rig.folder / "workspace/telegram" / str(chat.channel)


async def test_with_no_serve_a_pipe_runs_command_by_command(rig, store, parts):
    rig.configure(shell={"sandbox": False})
    await SessionControl(parts).create(operator("n"), SessionId.parse("n@1"), {}, {"REGION": "eu"})
    lines = [
        "\ufeffmkdir -p a/b; cd a/b; LOST=1",
        "for each in $REGION $LOST  # not joined \\",
        "do echo $each \\",
        "  ${PWD##*/}; done",
        "cat <<END",
        "exit 1",
        "END",
        "rmdir ../b",
        "echo stranded",
        "cd ..",
        "echo ${PWD##*/}",
        "false || exit 9",
        "echo too late",
    ]
    done = await rig.cli("shell", "n", stdin="\r\n".join(lines))
    assert (done.code, done.out) == (9, "eu b\nexit 1\na\n")
    assert "a/b is gone" in done.err


async def test_a_script_is_exact_waits_for_the_turn_and_is_logged(
    rig, model, telegram, served, parts
):
    id, chat, _ = served
    hold = asyncio.Event()
    model.script(Reply("Done.", hold=hold))
    await telegram.tell(telegram.owner, chat, "think")
    await until(lambda: len(model.requests) == 2)
    script = rf"printf '\033[2J\377 {model.key}'; printf oops >&2; exit 7"
    process = await rig.spawn("shell", id, "-c", script, **PIPES)
    while not any(b"oops" in each.item.body for each in await parts.store.queued(id)):
        assert process.returncode is None
        await asyncio.sleep(0.05)
    hold.set()
    assert await process.communicate() == (b"\x1b[2J\xff [redacted]", b"oops")
    assert process.returncode == 7
    log = [
        line async for page in LogReader(parts).pages(SessionId.parse(f"{id}@1")) for line in page
    ]
    last = [(line.kind, line.fields["status"]) for line in log[-3:]]
    assert last == [("turn-end", "completed"), ("shell", None), ("shell", 7)]


async def test_flags_apply_and_what_did_not_run_is_255(rig, served):
    id, _, _ = served
    slow = await rig.cli("shell", id, "--timeout", "0.5", "-c", "mkdir a; echo so far; sleep 30")
    assert (slow.code, slow.out) == (124, "so far\n")
    other = await rig.cli("shell", id, "--tool", "Kube", "--cwd", "a", "-c", "get pods", "--json")
    assert (other.code, other.json["stdout"]) == (0, "get pods in a")
    assert (await rig.cli("shell", id, "--tmeout", "1")).code == 255


async def test_ctrl_c_stops_it_and_a_wait_that_is_cut_short_can_be_taken_up(rig, served):
    id, _, home = served

    async def signalled(number):
        script = f"touch {number}; until [ -e go ]; do sleep 0.05; done; echo late; exit 3"
        process = await rig.spawn("shell", id, "-c", script, **PIPES)
        await until((home / str(number)).exists)
        process.send_signal(number)
        return (await process.communicate())[1].decode(), process.returncode

    assert await signalled(signal.SIGINT) == ("Stopped.\n", 130)
    said, code = await signalled(signal.SIGTERM)
    (home / "go").touch()
    fetched = await rig.cli(*shlex.split(said.partition(": trunkline ")[2]))
    assert (code, fetched.code, fetched.out) == (143, 3, "late\n")


async def test_it_passes_an_interrupted_turn_which_then_carries_on(
    rig, model, telegram, served, parts
):
    id, chat, home = served
    model.script(Reply("Never.", hold=asyncio.Event()), "Carried on.")
    await telegram.tell(telegram.owner, chat, "think")
    await until(lambda: len(model.requests) == 2)
    session = SessionId.parse(f"{id}@1")
    await SessionControl(parts).interrupt(operator(id), session)
    assert (await rig.cli("shell", id, "-c", "touch mended")).code == 0
    assert ((home / "mended").exists(), len(model.requests)) == (True, 2)
    await telegram.after(SessionControl(parts).resume(operator(id), session), "Carried on.")


async def test_a_prompt_completes_continues_remembers_and_disarms(rig, served):
    id, _, home = served
    (home / "my notes").mkdir(parents=True)
    ours, theirs = pty.openpty()
    screen = bytearray()
    asyncio.get_running_loop().add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"NO_COLOR": "1", "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    process = await rig.spawn("shell", id, env=env, **streams)

    async def type_(keys, expect):
        start = len(screen)
        os.write(ours, keys.encode())
        await until(lambda: expect.encode() in screen[start:])

    await until(lambda: b"idle" in screen)
    await type_("cd my\t; false\r", "my notes [1] $")
    await type_("if true\r", ">")
    await type_(r"then printf '\033]0;%s' title; fi" "\r", "\ufffd]0;title")
    await type_(" echo un'kept'\r", "unkept")
    await type_("tools\r", "kube")
    await type_("exit 5\r", "")
    assert await process.wait() == 5
    asyncio.get_running_loop().remove_reader(ours)
    for end in (ours, theirs):
        os.close(end)

    assert not re.search(rb"\x1b\]0|\x1b\[[0-9;]*[1-9][0-9;]*m", screen)
    (history,) = (rig.folder / "data/shell-history").iterdir()
    assert history.stat().st_mode & 0o077 == 0
    assert ("+if true\n+then" in history.read_text(), "kept" in history.read_text()) == (
        True,
        False,
    )


async def test_a_script_that_a_restart_cut_short_is_not_run_again(rig, served):
    id, _, home = served
    process = await rig.spawn("shell", id, "-c", "echo once >> runs; sleep 30", **PIPES)
    await until((home / "runs").exists)
    await rig.start()
    assert b"outcome is unknown" in (await process.communicate())[1]
    assert (process.returncode, (home / "runs").read_text()) == (125, "once\n")
