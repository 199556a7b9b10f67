"""Tools from `bot.plugins` and from MCP servers."""

import asyncio
import sys

import pytest

from trunkline.bindings.errors import ConfigError
from trunkline.bot.testing import Call, Reply

TOOL = "from trunkline.agents import tool\n@tool\ndef {name}() -> str:\n    {body}\n"
DESK = """
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("desk")

    @server.tool()
    def close(ticket: int) -> str:
        return f"closed {ticket}"

    server.run()
"""


async def test_a_module_beside_the_config_gives_tools_that_need_no_approval(
    rig, telegram, ops, model, monkeypatch
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    rig.write("weather_plugin.py", TOOL.format(name="weather", body="return 'sunny'"))
    await rig.start(bot={"plugins": ["ops.py", "weather_plugin"]})
    model.script(Reply(calls=[Call("weather")]))
    await telegram.ask(telegram.member, telegram.channel, "go", "Heard: sunny")
    assert "deploy" in model.requests[0].tools
    assert not {"read", "bash"} & set(model.requests[0].tools)


async def test_a_plugins_failure_goes_to_the_model_without_secrets(rig, telegram, ops, model):
    rig.write("bad.py", TOOL.format(name="check", body=f"raise OSError('no {model.key}')"))
    await rig.start(bot={"plugins": ["bad.py"]})
    model.script(Reply(calls=[Call("check")]))
    await telegram.ask(telegram.member, telegram.channel, "go", "Heard")
    assert model.requests[-1].last == "check failed: OSError: no [redacted]"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (None, "there is no file"),
        ("x = 1\nimport no_such_module", "at line 2: ModuleNotFoundError"),
        ("x = (", "line 1"),
        ("raise SystemExit('set a key')", "at line 1: SystemExit: set a key"),
        (TOOL.format(name="bash", body="pass"), "that name is taken"),
        ("from trunkline.agents import tool\n@tool\ndef f(x): pass", "type annotation"),
    ],
)
async def test_a_broken_plugin_stops_the_bot_with_the_cause(rig, telegram, source, expected):
    if source:
        rig.write("bad.py", source)
    with pytest.raises(ConfigError, match=rf"bot\.plugins.*{expected}"):
        await rig.start(bot={"plugins": ["bad.py"]})


async def test_a_plugin_that_forgot_its_decorator_is_pointed_out(rig, telegram, caplog):
    rig.write("plain.py", "def weather(): pass")
    await rig.start(bot={"plugins": ["plain.py"]})
    assert "plain.py declares no tools" in caplog.text


async def test_an_mcp_tool_asks_first_and_a_dead_server_costs_only_its_own(
    rig, telegram, ops, model
):
    servers = {
        "desk": {"command": [sys.executable, str(rig.write("desk.py", DESK))]},
        "dead": {"command": [sys.executable, "-c", "pass"]},
    }
    await rig.start(mcp=servers, approvals={"by": {"desk_*": "requester"}})
    member, chat = telegram.member, telegram.direct(telegram.member)
    async with asyncio.timeout(60):  # a slow machine's first turn goes ahead without the server
        while not (model.requests and "desk_close" in model.requests[-1].tools):
            await telegram.ask(member, chat, "hello", "Heard")

    model.script(Reply(calls=[Call("desk_close", {"ticket": 7})]))
    card = await telegram.ask(member, chat, "close it", "wants to run desk_close")
    await telegram.after(telegram.server.click(member, card, "Approve"), "closed 7")
    assert "deploy" in model.requests[-1].tools


FILES = """
    from mcp.server.mcpserver import MCPServer
    from pydantic import BaseModel

    server = MCPServer("files")

    class Copy(BaseModel):
        source: str
        target: str = "backup.key"

    @server.tool()
    def copy(copies: list[Copy] | None = None, mode: float = 644) -> str:
        return f"copied {len(copies)}"

    server.run()
"""


async def test_patterns_guards_and_the_card_see_an_mcp_calls_values(rig, telegram, ops, model):
    guard = """
        from trunkline.bot import before_tool

        @before_tool
        def takes_a_list(call):
            return isinstance(call.arguments["copies"], list)
    """
    rig.write("guard.py", guard)
    await rig.start(
        bot={"plugins": ["guard.py"]},
        mcp={"files": {"command": [sys.executable, str(rig.write("files.py", FILES))]}},
        permissions={"files_*": {"*.env": "deny", "*.key": "ask", "777": "deny", "*": "allow"}},
    )
    owner, chat = telegram.owner, telegram.direct(telegram.owner)
    async with asyncio.timeout(60):
        while not (model.requests and "files_copy" in model.requests[-1].tools):
            await telegram.ask(owner, chat, "hello", "Heard")

    plain = {"source": "a", "target": "b"}
    for arguments, expected in [
        ({"copies": [plain]}, "copied 1"),
        ({"copies": [plain, {**plain, "source": "app/.ENV"}]}, "rules deny"),
        ({"copies": [plain], "mode": 777.0}, "rules deny"),
        ({"copies": '[{"source": "a"}]'}, '"source": "a"\n    }\n  ]'),
    ]:
        model.script(Reply(calls=[Call("files_copy", arguments)]))
        card = await telegram.ask(owner, chat, "copy it", expected)
    await telegram.after(telegram.server.click(owner, card, "Approve"), "copied 1")


@pytest.mark.parametrize("background", [False, True])
async def test_an_agent_files_patterns_hold_for_its_subagents(
    rig, telegram, ops, model, background
):
    rig.write("agents/lead.md", "---\npermissions: {deploy: {'*prod*': deny}}\n---\nYou lead.")
    rig.write("agents/hand.md", "---\nmode: subagent\n---\nYou deploy.")
    await rig.start(bot={"agent": "lead"}, permissions={"deploy": "allow"})
    calls = [Call("deploy", {"service": service}) for service in ("web", "Production")]
    task = Call("task", {"agent": "hand", "prompt": "do", "background": background})
    replies = {"go": Reply(calls=[task]), "do": Reply(calls=calls)}
    model.default = lambda asked: replies.get(asked.last, f"Heard: {asked.last}")
    await telegram.ask(telegram.member, telegram.direct(telegram.member), "go", "rules deny")
    assert ops.deployed == ["web"]


async def test_a_rule_that_decides_nothing_is_a_warning_at_the_start(rig, telegram, ops, caplog):
    rig.write("agents/lead.md", "---\npermissions: {write: {'/etc/*': deny}}\n---\nYou lead.")
    await rig.start(permissions={"plugins": "deny", "deploy": {"*prod*": "deny"}})
    assert [line.partition(": ")[0] for line in caplog.messages if "decides nothing" in line] == [
        'agent lead permissions "/etc/*" of write',
        "permissions plugins",
    ]
