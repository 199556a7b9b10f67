"""What every executor must do alike: here, in the sandbox, and on a toolserver."""

import asyncio
from pathlib import Path

import pytest

from trunkline.agents.executors.local import LocalExecutor
from trunkline.agents.executors.protocol import MAX_STREAM, Execution
from trunkline.agents.executors.remote import RemoteExecutor
from trunkline.agents.executors.server import serve_tools
from trunkline.agents.executors.settings import ToolserverSettings
from trunkline.agents.tools.tool import ToolError
from trunkline.bot.engine.tasks import alongside


@pytest.fixture(params=["here", "sandbox", "toolserver"])
async def place(request, cwd):
    if request.param == "sandbox":
        request.getfixturevalue("bubblewrap")
    executor = LocalExecutor(sandbox=request.param == "sandbox", hidden=[cwd / "config.toml"])
    if request.param != "toolserver":
        yield executor, cwd
        return
    url, where = asyncio.Future(), {"root": cwd.parent, "host": "127.0.0.1", "port": 0}
    async with (
        alongside(serve_tools(executor, **where, token="made-up", ready=url.set_result)),
        RemoteExecutor(ToolserverSettings(url=await url, token="made-up")) as remote,
    ):
        yield remote, Path("ours")


async def test_fetch_gives_a_files_bytes_and_nothing_that_read_would_refuse(place, cwd):
    executor, at = place
    (cwd / "a.bin").write_bytes(bytes(range(256)))
    (cwd / "config.toml").write_text("")
    (cwd / "link").symlink_to("../theirs/secret.txt")
    assert await executor.fetch("a.bin", at, 256) == bytes(range(256))
    for path, complaint in {
        "a.bin": "has 256 bytes, and the limit is 255",
        "link": "outside",
        "../theirs/secret.txt": "outside",
        "config.toml": "config or data",
        ".": "a directory",
        "absent": "No such file",
    }.items():
        with pytest.raises(ToolError, match=complaint):
            await executor.fetch(path, at, 255)


async def test_a_sessions_variables_reach_bash_as_they_are(place):
    executor, at = place
    env = {"NOTE": "it's $(a)\n`b`", "PATH": "/nowhere", "HOME": "/mine"}
    command = 'echo "$NOTE" $PATH $HOME $BASH_ENV'
    output = await executor.run("bash", {"command": command}, at, env)
    assert output.text == "it's $(a)\n`b` /nowhere /mine\n"


async def test_a_script_keeps_its_streams_apart_and_says_where_it_ended(place, cwd):
    executor, at = place

    async def execute(command, **more):
        return await executor.execute(Execution(command=command, **more), at)

    ran = await execute(r"mkdir 'a b'; cd a*; printf '\377\0'; set -ex; exit 7")
    assert (ran.stdout, ran.stderr, ran.status) == (b"\xff\0", b"+ exit 7\n", 7)
    assert ran.directory == str(cwd / "a b")
    for command, has_exited in {"(exit 1)": False, "false || exit": True}.items():
        ended = await execute(command, is_followed=True)
        assert (ended.status, ended.has_exited) == (1, has_exited)
    slow = await execute("pwd; sleep 30", directory=ran.directory, timeout=0.3)
    assert (slow.stdout, slow.status) == (f"{cwd}/a b\n".encode(), None)
    assert (await execute(f"touch {cwd}/ran", directory="gone")).directory == ""
    assert not (cwd / "ran").exists()
    whole, cut = [await execute(f"head -c {MAX_STREAM + n} /dev/zero") for n in (0, 1)]
    assert (len(whole.stdout), whole.is_cut, cut.is_cut) == (MAX_STREAM, False, True)
