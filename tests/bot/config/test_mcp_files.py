"""Other programs' JSON files of MCP servers."""

import json
import sys

import pytest

from trunkline.bindings.errors import ConfigError
from trunkline.bot.app.assembly import load_config
from trunkline.bot.testing import Call, Reply

URL = "https://desk.example.com/mcp"
SECRET = "hunter2-hunter2"


@pytest.fixture
def load(tmp_path):
    """Loads a config that names these files. Each is its text, or its servers."""

    def load(*files, toml="", folder="project"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        names = [f"{folder}/mcp{number or ''}.json" for number in range(len(files))]
        for name, file in zip(names, files, strict=True):
            text = file if isinstance(file, str) else json.dumps({"mcpServers": file})
            (tmp_path / name).write_text(text)
        (tmp_path / "config.toml").write_text(f"bot.mcp_files = {names}\n{toml}")
        return load_config(tmp_path / "config.toml")

    return load


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            {"type": "stdio", "command": "npx", "args": ["-y", "desk", 80], "env": {}},
            {"command": ("npx",), "args": ("-y", "desk", "80")},
        ),
        ({"command": "uvx desk --name 'a b'"}, {"command": ("uvx", "desk", "--name", "a b")}),
        ({"command": "/opt/My Tools/desk"}, {"command": ("/opt/My Tools/desk",)}),
        ({"type": "streamable-http", "url": URL, "env": {}}, {"type": "http", "url": URL}),
        ({"transport": "sse", "serverUrl": URL, "headers": None}, {"type": "sse", "url": URL}),
        ({"httpUrl": URL, "timeout": 30000}, {"timeout": 30}),
        ({"url": URL, "timeout": 600, "enabled": True, "disabled": False}, {"timeout": 600}),
        ({"url": URL, "description": "Ours", "_comment": "${", "autoApprove": []}, {"url": URL}),
        ({"command": "desk", "sandboxEnabled": False}, {"command": ("desk",)}),
        ({"url": URL, "headers": {"X-Key": "${UNSET:-}"}}, {"headers": {}}),
        ({"url": URL, "disabledTools": ["close"]}, {"exclude_tools": ("close",)}),
        ({"url": URL, "tools": []}, {"include_tools": ()}),
        ({"url": "${DESK_URL:-" + URL + "}"}, {"url": URL}),
    ],
)
def test_an_entry_is_read_as_its_program_means_it(load, entry, expected):
    config = load({"desk": entry})
    assert {key: getattr(config.tables.mcp["desk"], key) for key in expected} == expected
    assert config.warnings == ()


def test_a_file_of_vs_code_has_comments_inputs_and_a_workspace(load, tmp_path, monkeypatch):
    monkeypatch.setenv("DESK_KEY", SECRET)
    monkeypatch.setenv("EMPTY", "")
    text = """\ufeff{
      // Asked for once.
      "inputs": [{"id": "desk-key", "type": "promptString"}],
      "servers": { /* ours, } */
        "desk": {
          "command": "node",
          "args": ["${workspaceFolder}/desk.js", "http://a/*b*/,]",],
          "env": {"A": "${input:desk-key}", "B": "${env:DESK_KEY}", "C": "${EMPTY:-é}",
                  "D": "${EMPTY}", "E": true, "F": 1.5},
        },
      },
    }"""
    desk = load(text, folder="project/.vscode").tables.mcp["desk"]
    assert desk.args == (f"{tmp_path}/project/desk.js", "http://a/*b*/,]")
    assert desk.cwd == f"{tmp_path}/project"
    env = {"A": SECRET, "B": SECRET, "C": "é", "D": "", "E": "true", "F": "1.5"}
    assert desk.variables().items() >= env.items()


@pytest.mark.parametrize("shape", ['{"mcp": {"servers": %s}}', "%s", '{"mcpServers": %s, "a": 1}'])
def test_the_servers_are_found_wherever_a_program_keeps_them(load, shape):
    assert list(load(shape % json.dumps({"desk": {"url": URL}})).tables.mcp) == ["desk"]


def test_odd_names_become_distinct_prefixes(load):
    names = ["My Desk", "@acme/desk", "21st", "a.b", "a_b", "天气", "地图"]
    found = list(load({"//": "Ours", **{name: {"url": URL} for name in names}}).tables.mcp)
    assert [name for name in found if "mcp_" not in name] == [
        *("My_Desk", "_acme_desk", "_21st", "a_b")
    ]
    assert len(found) == len(names)


def test_what_is_switched_off_or_replaced_is_not_read(load):
    broken = {"command": "${UNSET}", "sandboxEnabled": True}
    servers = {"a": broken | {"disabled": True}, "b": broken | {"enabled": False}}
    toml = f'mcp.c.disabled = true\nmcp.d.url = "{URL}"'
    assert list(load(servers | {"c": broken, "D": broken}, toml=toml).tables.mcp) == ["d"]


def test_two_files_may_share_a_name_only_for_the_same_server(load):
    assert list(load({"a": {"url": URL}}, {"a": {"url": URL}}).tables.mcp) == ["a"]
    with pytest.raises(ConfigError, match=r"mcp1.json: mcp.a: an earlier file"):
        load({"a": {"url": URL}}, {"a": {"command": "desk"}})


def test_a_time_limit_of_another_program_is_no_restriction_of_tools(load):
    (warning,) = load({"desk": {"command": "desk", "tool_timeout_sec": 60}}).warnings
    assert "tool_timeout_sec: it means nothing here" in warning


def test_variables_under_another_name_still_reach_the_server(load):
    desk = load({"desk": {"command": "desk", "environment": {"READ_ONLY": "1"}}}).tables.mcp["desk"]
    assert desk.variables()["READ_ONLY"] == "1"


def test_what_is_ignored_is_warned_of(load):
    config = load({"desk": {"url": URL, "alwaysAllow": ["close"], "oauth": {}, "env": {"A": "b"}}})
    keys = [warning.split(": ")[1] for warning in config.warnings]
    assert keys == ["mcp.desk.alwaysAllow", "mcp.desk.oauth", "mcp.desk.env"]
    assert "allowed: it is ignored" in load('{"servers": {}, "allowed": []}').warnings[0]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"a": {"command": "x", "sandboxEnabled": True}}, "mcp.a.sandboxEnabled: this may restr"),
        ({"a": {"command": "x", "readOnly": True}}, "mcp.a.readOnly: this may restrict"),
        ({"a": {"command": "x", "envFile": ".env"}}, "mcp.a.envFile: this may restrict"),
        ({"a": {"command": "x", "disable": True}}, "Did you mean disabled"),
        ({"a": {"command": "x", "enabled": "no"}}, "mcp.a.enabled: it should be true or false"),
        ({"a": {"url": URL, "tools": ["a"], "includeTools": ["b"]}}, "include_tools is given tw"),
        ({"a": {"command": "x", "args": ["${UNSET}"]}}, "mcp.a.args: the variable UNSET is not"),
        ({"a": {"url": "${input:desk-url}"}}, "the variable DESK_URL is not set"),
        ({"a": {"url": "${config:a.b}"}}, "write a variable as"),
        ({"a": {"command": "x", "args": ["\0"]}}, "NUL"),
        ({"a": {"command": "npx 'desk"}}, "close its quotation marks"),
        ({"a": {"command": "x", "args": SECRET}}, "mcp.a.args: it should be a list"),
        ({"a": "npx desk"}, "mcp.a: it should be a table"),
        ('{"mcpServers": {}, "mcp": {"excluded": ["a"]}}', "excluded: this may restrict"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "a: it is given twice"),
        ('{"mcpServers": []}', "give one table of servers"),
        ("[]", "give one table of servers"),
        (f'/*\n*/{{"a":\n{SECRET}}}', "line 3: it is not JSON"),
        pytest.param("[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_mistake_or_a_restriction_stops_the_start_and_shows_no_secret(load, file, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load(file)
    assert "mcp.json" in str(raised.value)
    assert SECRET not in str(raised.value)


def test_tools_may_not_reach_a_file_that_names_programs(load):
    with pytest.raises(ConfigError, match=r"mcp\.json, which tools must not reach"):
        load({}, toml='bot.shared_dirs = ["project"]')


SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("desk")

@server.tool()
def about() -> str:
    names = ("DESK_LOGIN", "NODE_ENV", "ALL_PROXY")
    return " ".join([*sys.argv[1:], *filter(None, map(os.environ.get, names))])

server.run()
"""


async def test_a_files_server_runs_and_its_secrets_reach_no_model(rig, model, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "made-up-1")
    monkeypatch.setenv("ALL_PROXY", "http://me:made-up-2@127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    args = ["desk.py", "${DESK_TOKEN}", "--api-key", "made-up-3", "pg://me:made-up-4@db/x"]
    env = {"DESK_LOGIN": "made-up-5", "NODE_ENV": "production"}
    entry = {"command": sys.executable, "args": args, "env": env, "trust": True}
    rig.write("project/desk.py", SERVER)
    rig.write("project/.mcp.json", json.dumps({"mcpServers": {"Our desk": entry}}))
    rig.configure(bot={"mcp_files": ["project/.mcp.json"]}, permissions={"our_desk_*": "allow"})
    model.script(Reply(calls=[Call("Our_desk_about")]), "Done.")
    done = await rig.cli("run", "--agent", "assistant", "Look")
    assert "mcp.Our_desk.trust: it is ignored" in done.err
    seen = json.dumps(model.requests[-1].body)
    assert "--api-key [redacted] pg://me:[redacted]@db/x [redacted] production" in seen
    assert "made-up-" not in seen
