import asyncio
import json
import logging
import os
import subprocess
import sys

import pytest

from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.mcp.settings import McpSettings
from trunkline.agents.tools.tool import ToolError
from trunkline.bot.testing.server import until

SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

print("starting with", os.environ.get("DESK_TOKEN"), file=sys.stderr, flush=True)
server = MCPServer("desk")

@server.tool()
def about() -> dict:
    return {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}

@server.tool()
def crash() -> None:
    with open("crashes", "a") as file:
        file.write("x")
    os._exit(1)

server.run()
"""
DEAF = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(100)"


def python(source):
    return [sys.executable, "-c", source]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_child_gets_only_its_own_secrets_writes_to_the_log_and_ends_with_us(
    call, tmp_path, monkeypatch, caplog, capfd
):
    caplog.set_level(logging.INFO, "trunkline")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    network = {"HTTPS_PROXY": "http://127.0.0.1:1", "NODE_EXTRA_CA_CERTS": "/etc/ours.pem"}
    for name, value in {**network, "no_proxy": "the bot's"}.items():
        monkeypatch.setenv(name, value)
    env = {"DESK_TOKEN": "made-up-token", "PORT": 80, "NO_PROXY": ""}
    settings = McpSettings(command=sys.executable, args=["-c", SERVER], env=env)
    tasks = asyncio.all_tasks()
    async with McpServers({"desk": settings}, tmp_path) as servers:
        assert servers.status() == {"desk": "Still connecting"}
        await until(lambda: servers.status()["desk"] is None)
        about = json.loads((await call(servers, "desk_about")).text)
    assert about["cwd"] == str(tmp_path)
    assert (about["env"]["DESK_TOKEN"], about["env"]["PORT"]) == ("made-up-token", "80")
    assert about["env"].keys().isdisjoint({"ANTHROPIC_API_KEY", "no_proxy"})
    assert about["env"].items() >= {**network, "NO_PROXY": ""}.items()
    assert "starting with [redacted]" in caplog.text
    assert "starting" not in capfd.readouterr().err
    assert not is_running(about["pid"])
    assert asyncio.all_tasks() == tasks


async def test_a_child_that_dies_in_a_call_is_restarted_without_that_call(connect, call, tmp_path):
    servers = await connect(desk={"command": python(SERVER)})
    await until(lambda: servers.status()["desk"] is None)
    with pytest.raises(ToolError, match="outcome is unknown"):
        await call(servers, "desk_crash")
    assert not (await call(servers, "desk_about")).is_error
    assert (tmp_path / "crashes").read_text() == "x"


async def test_a_command_that_cannot_start_says_why(connect, tmp_path):
    servers = await connect(
        missing={"command": [str(tmp_path / "absent")]},
        broken={"command": python("raise SystemExit('no database')")},
    )
    assert await servers.tools() == ()
    assert "No such file" in servers.status()["missing"]
    assert "no database" in servers.status()["broken"]


async def test_a_child_that_ignores_us_is_killed_even_while_it_is_being_given_up_on(tmp_path):
    settings = McpSettings(command=python(DEAF), timeout=0.2)
    async with McpServers({"desk": settings}, tmp_path):
        pid = await until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        await asyncio.sleep(0.4)
    assert not is_running(int(pid))


def test_without_servers_the_sdk_is_never_imported():
    program = """
import asyncio, pathlib, sys
from trunkline.agents.mcp.servers import McpServers

async def main():
    async with McpServers({}, pathlib.Path()) as servers:
        print(await servers.tools(), "mcp" in sys.modules)

asyncio.run(main())
"""
    assert subprocess.check_output(python(program), text=True) == "() False\n"
