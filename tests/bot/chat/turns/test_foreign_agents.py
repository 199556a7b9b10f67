"""Agent files that were written for Claude Code or opencode, in a running bot."""

from pathlib import Path

import pytest

from trunkline.agents.files import read_agent
from trunkline.agents.foreign import Installed
from trunkline.agents.permissions import judge
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.bindings import ConfigError
from trunkline.bot.testing import Call, Reply

TOOLS = {tool.name: tool for tool in WORKSPACE_TOOLS}
INSTALLED = Installed([*TOOLS, "deploy"], ["tickets"], {"opus": "acme/large"}.get)


def read(front):
    return read_agent(Path("a.md"), f"---\n{front}\n---\nHello.", INSTALLED)


@pytest.mark.parametrize(
    ("front", "field", "value", "warned"),
    [
        ("model: inherit", "model", None, ""),
        ("model: opus", "model", "opus", ""),
        ("model: sonnet", "model", None, "no model sonnet"),
        ("model: opencode/x\nmode: subagent", "model", None, "no model opencode/x"),
        ("model: github-copilot/x", "model", None, "no model github-copilot/x"),
        ("model: other/x\ntemperature: 0.1", "model", None, "nothing here: temperature"),
        ("user-invocable: false\ntools: Read", "mode", "subagent", ""),
        ("maxTurns: 7\ntools: Read", "max_steps", 7, ""),
        ("effort: High\ncolor: red\nvariant: low", "thinking", "high", "color, variant"),
        ("permissionMode: plan\ntools: *", "read_only", True, ""),
        ("permissionMode: bypassPermissions", "permissions", {}, "only the config can allow"),
        (
            "tools: Read, LS, TodoWrite, mcp__tickets__open, mcp__x__y, NotebookEdit",
            "tools",
            ("read", "glob", "todo", "tickets_open"),
            "no such tools here: mcp__x__y, NotebookEdit",
        ),
        ("tools: [Grep, Task(a, b), mcp__tickets]", "tools", ("grep", "tickets_*"), "Task(a,b)"),
        ('tools: {"*": false, read: true, deploy: true}', "tools", ("read", "deploy"), ""),
        ('permission: {"*": deny, read: allow, grep: ask}', "tools", ("read", "grep"), ""),
        (
            "disallowedTools: mcp__*, Deploy",
            "permissions",
            {"tickets_*": "deny", "deploy": "deny"},
            "no file tools",
        ),
        ('permission: {task: {"*": deny, a: allow}}', "permissions", {"task": "deny"}, "all deny"),
    ],
)
def test_what_has_a_meaning_here_is_mapped_and_the_rest_is_named(front, field, value, warned):
    agent, warning = read(front)
    assert getattr(agent, field) == value
    assert warned in warning if warned else not warning


@pytest.mark.parametrize(
    ("front", "verdicts"),
    [
        (
            "disallowedTools: Write, Edit",
            {"write a": "deny", "multiedit a": "deny", "read a": "allow"},
        ),
        ("tools: Edit\ndisallowedTools: Write", {"write a": "deny", "edit a": "allow"}),
        ("tools: {edit: false, write: true}", {"apply_patch a": "deny", "write a": "allow"}),
        (
            "tools: Bash(git diff:*)\ndisallowedTools: Bash(git diff --output *)",
            {
                "bash git diff a": "allow",
                "bash git diff; rm a": "deny",
                "bash git diff $(rm a)": "deny",
                "bash git diff --output a": "deny",
            },
        ),
        (
            'permission:\n  edit: deny\n  bash: {"*": deny, "git *": allow, "git push *": ask}',
            {"write a": "deny", "bash git log": "allow", "bash git push": "ask", "bash ls": "deny"},
        ),
        (
            'permission: {read: {"*": allow, "**/.env": deny}, edit: {"*": deny, "d/**": allow}}',
            {"grep .env": "deny", "read a/.env": "deny", "edit d/a": "allow", "edit a": "deny"},
        ),
        ('permission: {bash: {"git status *": allow, "* -x": ask}}', {"bash git status -x": "ask"}),
        ("permissions: {read: Ask}\ndisallowedTools: Bash", {"read a": "ask", "bash ls": "deny"}),
    ],
)
def test_a_restriction_holds_though_the_config_allows_everything(front, verdicts):
    rules = read(front)[0].permissions
    for call, verdict in verdicts.items():
        tool, subject = call.split(" ", 1)
        assert judge(TOOLS[tool], [subject], {"*": "allow"}, rules) == verdict, call


@pytest.mark.parametrize(
    ("front", "told"),
    [
        ("color: red\npermisions: {bash: deny}", "Did you mean permissions"),
        ("color: red\nmodle: opus", "Did you mean mode or model"),
        ("disalowedTools: Bash", "would restrict"),
        ("permissionMode: dontAsk", "would restrict"),
        ("isolation: worktree", "would restrict"),
        ("disable: true", "would restrict"),
        ("hooks: {PreToolUse: [{matcher: Bash}]}", "would restrict"),
        ("tools: {bash: never}", "true or false"),
        ("permission: {bash: never}", "allow"),
        ("steps: 3\nmax_steps: 9", "given twice"),
    ],
)
def test_a_slip_or_a_restriction_that_cannot_be_enforced_is_an_error(front, told):
    with pytest.raises(ConfigError, match=rf"a\.md: .*{told}"):
        read(front)


async def test_the_bot_starts_warns_and_enforces(rig, telegram, ops, model, caplog):
    front = "description: Use when: paged\nmodel: sonnet\ncolor: red\ntools: '*'"
    rig.write("agents/pager.md", f"---\n{front}\ndisallowedTools: Deploy\n---\nYou are paged.")
    await rig.start(bot={"agent": "pager"}, permissions={"deploy": "allow"})
    assert caplog.text.count("pager.md: There is no model sonnet") == 1
    model.script(Reply(calls=[Call("deploy", {"service": "web"})]))
    await telegram.ask(telegram.owner, telegram.channel, "go", "rules deny")
    assert (model.requests[-1].model, ops.deployed) == ("large", [])

    found = (await rig.cli("doctor", "--json")).lines
    assert [f["outcome"] for f in found if "nothing here: color" in f["detail"]] == ["warning"]
    rig.write("agents/pager.md", f"---\n{front}\ndisallowedTools: Deplyo\n---\nYou are paged.")
    assert "Did you mean deploy" in (await rig.cli("doctor")).out
