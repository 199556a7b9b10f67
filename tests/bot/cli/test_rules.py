"""`trunkline rules check` and `replay`, against what the bot itself did."""

import copy
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import tomli_w
from ports import free_port

from trunkline.bot.services.sessions import SUMMARIES
from trunkline.bot.store.open import open_store
from trunkline.bot.store.writes import Rewrite
from trunkline.bot.testing import Call, Reply

OPS = """
    from typing import Literal

    from trunkline.agents import tool
    from trunkline.bot import before_tool, command

    @tool
    def look_up(host: str, stage: str = "production") -> str:
        return f"{host} is up"

    @tool(ask=True)
    def deploy(version: str) -> str:
        return f"{version} is live"

    @command
    def ship(service: str, stage: Literal["prod", "test"] = "prod") -> str:
        "Ship a service."
        return "Shipped."

    @before_tool
    def not_the_vault(call):
        return call.arguments.get("host") != "vault"
"""
DESK = """
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("desk")

    @server.tool()
    def close(ticket: int, reason: str = "spam") -> str:
        return "closed"

    server.run()
"""
OLD_STORE = Path(__file__).parents[1] / "store" / "formats" / "1.sqlite"


def deny(tool, **more):
    return {"tool": tool, "verdict": "deny", **more}


def calls(*made):
    return Reply(calls=[Call(name, arguments) for name, arguments in made])


@pytest.fixture(autouse=True)
def ops(rig):
    rig.write("ops.py", OPS)
    rig.write("agents/scout.md", "---\nmode: subagent\ntools: look_up\n---\nYou are a scout.")
    rig.configure(bot={"plugins": ["ops.py"]})


@pytest.fixture
def check(rig):
    async def check(person, at, *what):
        done = await rig.cli("rules", "check", "--person", person, "--at", at, *what, "--json")
        assert done.code == 0, done.err
        return done.json

    return check


@pytest.fixture
def replay(rig):
    """Replay the rig's config with these tables changed, from a file in another folder."""

    async def replay(*flags, **tables):
        file = rig.write("drafts/new.toml", tomli_w.dumps(copy.deepcopy(rig.config) | tables))
        done = await rig.cli("rules", "replay", file, *(flags or ["--json"]))
        assert done.code == 0, done.err
        return done

    return replay


def changes(done, *keys):
    return [tuple(row[key] for key in (*keys, "was", "now")) for row in done.lines]


async def test_a_check_follows_the_person_the_place_and_the_defaults(rig, slack, check):
    sre, channel = slack.id(slack.member), f"slack:{slack.channel.channel}"
    rig.configure(
        groups={"sre": [f"slack:{slack.server.user_group('sre', slack.member)}"]},
        rules=[
            deny("look_*", unless={"who": ["sre"], "at": [channel]}),
            {"name": "production", "tool": "look_up", "arguments": {"stage": "prod*"}}
            | {"verdict": "ask", "by": "sre", "approvers": 2},
        ],
    )
    look_up = ("--tool", "look_up", "--arguments")
    found = await check(sre, f"{channel}:t:1.2", *look_up, '{"host": "db1"}')
    assert (found["verdict"], found["rule"]) == ("ask", 'rule "production"')
    assert (found["groups"], found["arguments"]["stage"]) == (["sre"], "production")
    assert [(need["by"], need["count"]) for need in found["approval"]] == [("sre", 2)]
    assert (await check(sre, channel, "--tool", "look_up"))["verdict"] == "ask"
    found = await check(sre.lower(), channel.lower(), *look_up, '{"stage": "test"}')
    assert (found["verdict"], found["rule"]) == ("allow", "the default")
    assert (await check(sre, "Direct", "--tool", "LOOK_UP"))["verdict"] == "deny"

    flags = ("--person", slack.id(slack.admin), "--at", channel, "--tool", "look_up")
    words = (await rig.cli("rules", "check", *flags)).out
    assert words.startswith("deny ")
    assert "It works only for sre" in words
    assert "role      admin" in words
    assert slack.server.posted == []


async def test_a_check_says_when_the_tool_is_not_offered_at_all(rig, slack, check):
    async def lacks(person, tool):
        notes = (await check(person, channel, "--tool", tool))["notes"]
        return [note for note in notes if "never offered" in note]

    member, channel = slack.id(slack.member), f"slack:{slack.channel.channel}"
    hook = {"to": channel, "secret": "a-long-enough-secret"}
    rig.write("agents/plain.md", "---\ntools: [look_up, todo]\n---\nYou look things up.")
    hooks = {"wide": hook, "narrow": hook | {"tools": ["search_chats"]}}
    rig.configure(
        http={"listen": f"127.0.0.1:{free_port()}"},
        hooks=hooks | {"plain": hook | {"agent": "plain"}},
    )
    assert "assistant" in (await lacks(member, "bash"))[0]
    assert "hooks.wide" in (await lacks("hook:wide", "search_chats"))[0]
    assert "hooks.narrow" in (await lacks("hook:narrow", "look_up"))[0]
    assert "plain" in (await lacks("hook:plain", "deploy"))[0]
    assert not await lacks("hook:narrow", "search_chats")
    assert not await lacks("hook:wide", "look_up")
    assert not await lacks("hook:plain", "todo")
    assert not await lacks(member, "search_chats")


async def test_a_check_names_what_decided_besides_a_rule(rig, slack, check):
    async def decided(*what):
        found = await check(slack.id(slack.member), f"slack:{slack.channel.channel}", *what)
        return found["verdict"], found["rule"]

    rig.write("agents/assistant.md", "---\ntools: [read]\npermissions: {look_up: ask}\n---\nHi.")
    rig.configure(permissions={"write": {"secrets/*": "deny"}})
    assert await decided("--command", "/audit") == ("deny", "the least role")
    assert await decided("--tool", "look_up") == ("ask", "the agent's file")
    edit = ("--tool", "edit", "--arguments", '{"path": "a/../secrets/key"}')
    assert await decided(*edit) == ("deny", "[permissions]")
    assert not (rig.folder / "workspace").exists()


async def test_a_check_looks_a_role_up_on_the_platform(rig, team, check):
    rig.configure(rules=[{"agent": "scout", "verdict": "deny", "unless": {"who": ["admin"]}}])
    what = (f"{team.name}:{team.channel.channel}", "--agent", "scout")
    admin, member = [await check(team.id(each), *what) for each in (team.admin, team.member)]
    assert (admin["verdict"], admin["role"], admin["notes"]) == ("allow", "admin", [])
    assert (member["verdict"], member["role"]) == ("deny", "member")


async def test_a_commands_arguments_get_their_defaults(rig, slack, check):
    rig.configure(rules=[{"handler": "ship", "arguments": {"stage": "prod"}, "verdict": "ask"}])
    who = (slack.id(slack.member), "direct")
    found = await check(*who, "--command", "ship")
    assert (found["verdict"], found["approval"][0]["by"]) == ("ask", "admin")
    found = await check(*who, "--handler", "ship", "--arguments", '{"stage": "TEST"}')
    assert (found["verdict"], found["arguments"]) == ("allow", {"stage": "test"})


async def test_a_platform_is_asked_only_if_it_matters_and_doubt_is_said(rig, slack, check):
    member, group = slack.id(slack.member), slack.server.user_group("sre", slack.member)
    rig.configure(
        adapters={"slack": {"bot_token": "xoxb-revoked-token"}},
        groups={"sre": [f"slack:{group}"], "ann": [member]},
        rules=[deny("look_up", unless={"who": ["sre"]}), deny("deploy", unless={"who": ["ann"]})],
    )
    found = await check(member, "direct", "--tool", "deploy", "--arguments", '{"version": "1"}')
    assert (found["verdict"], found["notes"]) == ("ask", [])
    found = await check(member, "direct", "--tool", "look_up")
    assert (found["verdict"], found["unknown_groups"]) == ("deny", ["sre"])
    assert any("Could not look up who is in sre" in note for note in found["notes"])


async def test_an_mcp_tool_is_checked_with_its_servers_defaults(rig, slack, check):
    rig.configure(
        mcp={"desk": {"command": [sys.executable, str(rig.write("desk.py", DESK))]}},
        rules=[deny("desk_close", arguments={"reason": "spam"})],
    )
    found = await check(slack.id(slack.member), "direct", "--tool", "desk_close")
    assert (found["verdict"], found["rule"]) == ("deny", "rule 1 (tool desk_close)")

    rig.configure(
        mcp={"desk": {"command": None, "url": "http://127.0.0.1:1/mcp", "oauth": "person"}},
        http={"listen": "127.0.0.1:8080", "public_url": "https://bot.example.com"},
        store={"secret_key": "0123456789abcdef" * 4},
    )
    spam = ("--arguments", '{"reason": "spam"}')
    found = await check(slack.id(slack.member), "direct", "--tool", "desk_close", *spam)
    assert found["verdict"] == "deny"
    assert "Nobody has connected to it." in found["notes"][0]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--tool lok_up", "look_up"),
        ("--command shp", "ship"),
        ("--handler help", "There is no handler help"),
        ("--agent scot", "scout"),
        ('--tool look_up --arguments {"hots":1}', "host"),
        ('--tool look_up --arguments {"host":1}', "valid string"),
        ("--tool look_up --arguments {host", "--arguments"),
        ("--tool look_up --at drect", "direct"),
        ("--tool look_up --person slak:U1", "slack"),
        ("--tool look_up --agent scout", "exactly one"),
    ],
)
async def test_a_wrong_check_says_what_was_meant(rig, flags, said):
    who = ("--person", "slack:U01", "--at", "slack:C01")
    done = await rig.cli("rules", "check", *who, *flags.split())
    assert (bool(done.code), done.out) == (True, "")
    assert said in done.err


async def test_a_replay_lists_only_what_would_change(rig, slack, model, store, replay):
    await rig.start(rules=[deny("look_up", arguments={"host": "hr"})])
    model.script(
        calls(
            ("look_up", {"host": f"db1 {model.key} \x1b[2J"}),
            ("look_up", {"host": "hr"}),
            ("look_up", {"host": "vault"}),
            ("look_up", {"hots": "db2"}),
            ("no_such_tool", {}),
            ("task", {"agent": "scout", "prompt": "Find db3."}),
        ),
        calls(("look_up", {"host": "db3"})),
        "Found.",
        calls(("deploy", {"version": "7"}), ("look_up", {"host": "never reached"})),
    )
    await slack.ask(slack.admin, slack.direct(slack.admin), "Go.", "Approval")
    await rig.stop()
    asked, posted = len(model.requests), len(slack.server.posted)

    same = await replay()
    assert same.out == ""
    assert same.err.endswith("Read 5 calls. 0 would be judged differently.\n")
    rules = [{"tool": "look_up", "verdict": "ask", "at": "direct"}, deny("deploy", who="admin")]
    done = await replay(rules=rules, store={"url": "sqlite:///elsewhere.db"})
    assert changes(done, "tool") == [
        ("look_up", "allow", "ask"),
        ("look_up", "deny", "ask"),
        ("look_up", "allow", "ask"),
        ("deploy", "ask", "deny"),
    ]
    assert done.lines[2]["session"].endswith("@1/1")
    assert done.lines[3]["rule"] == "rule 2 (tool deploy)"
    words = await replay("--since", "1h", rules=rules)
    assert words.out.endswith("Read 5 calls. 4 would be judged differently.\n")
    assert "[redacted]" in words.out
    assert not any(each in done.out + words.out for each in (model.key, "\x1b"))
    assert "Read 0 calls" in (await replay("--since", "2999-01-01", rules=rules)).out
    assert (len(model.requests), len(slack.server.posted)) == (asked, posted)
    assert [each.name for each in (rig.folder / "drafts").iterdir()] == ["new.toml"]

    await rig.cli("store", "forget", slack.id(slack.admin))
    erased = await replay(rules=rules)
    assert erased.out == ""
    assert "5 calls could not be read, having been erased." in erased.err


async def test_calls_after_a_late_approval_are_the_first_askers(rig, slack, model, replay):
    await rig.start()
    thread = await slack.thread()
    model.script(calls(("deploy", {"version": "7"})), "Hello.", calls(("look_up", {"host": "a"})))
    card = await slack.ask(slack.member, thread, "Ship it.", "Approval")
    await slack.ask(slack.colleague, thread, "Hello?", "Hello.")
    model.script("It is up.")
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "It is up.")

    assert (await replay(rules=[deny("*", who=slack.id(slack.colleague))])).out == ""
    done = await replay(rules=[deny("*", who=(member := slack.id(slack.member)))])
    assert changes(done, "person") == [(member, "ask", "deny"), (member, "allow", "deny")]
    done = await replay(rules=[{"agent": "assistant", "verdict": "deny"}])
    assert changes(done, "tool") == [("deploy", "ask", "deny"), ("look_up", "allow", "deny")]
    done = await replay(rules=[{"tool": "deploy", "verdict": "ask", "by": "owner"}])
    assert (done.out, "1 call would still need approval" in done.err) == ("", True)


async def test_a_background_tasks_calls_are_those_of_whoever_began_it(rig, slack, model, replay):
    def answer(asked):
        if asked.system.startswith("You are a scout"):
            return "Found." if "is up" in asked.last else look_up("child", delay=0.5)
        if asked.last.endswith("Go."):
            return calls(("task", {"agent": "scout", "prompt": "Find.", "background": True}))
        if "Found." in asked.last:
            return look_up("woken")
        return "All done." if "is up" in asked.last else "Noted."

    def look_up(host, **how):
        return Reply(calls=[Call("look_up", {"host": host})], **how)

    model.default = answer
    await rig.start()
    thread = await slack.thread()
    await slack.ask(slack.member, thread, "Go.", "Noted.")
    await slack.ask(slack.colleague, thread, "Hello?", "Noted.")
    await slack.server.shown("All done.")
    done = await replay(rules=[deny("look_up", who=slack.id(slack.member))])
    assert [row["arguments"]["host"] for row in done.lines] == ["child", "woken"]


async def test_a_replay_does_not_take_an_unknown_role_for_a_change(rig, slack, model, replay):
    await rig.start(rules=[deny("look_up", unless={"who": "admin"})])
    model.script(calls(("look_up", {"host": "a"})), "It is up.")
    await slack.ask(slack.admin, slack.channel, "Look.", "It is up.")
    await rig.stop()
    rig.write("agents/assistant.md", "---\nrole: owner\n---\nHi.")
    assert changes(await replay(), "rule") == [("the least role", "allow", "deny")]

    (rig.folder / "agents" / "assistant.md").unlink()
    rig.configure(adapters={"slack": {"bot_token": "xoxb-revoked-token"}})
    done = await replay()
    assert (done.out, "Could not look up roles on slack" in done.err) == ("", True)
    assert "1 call could not be judged" in done.err


async def test_a_hooks_call_is_judged_as_the_hook_in_its_channel(rig, slack, model, replay):
    address = f"127.0.0.1:{free_port()}"
    to = f"slack:{slack.channel.channel}"
    hook = {"to": to, "secret": "the-hooks-secret", "prompt": "Look."}
    await rig.start(http={"listen": address}, hooks={"alerts": hook})
    model.script(calls(("look_up", {"host": "a"})), "It is up.")
    async with httpx.AsyncClient(headers={"Authorization": "Bearer the-hooks-secret"}) as client:
        await slack.after(client.post(f"http://{address}/hooks/alerts", json={}), "It is up.")

    assert (await replay(rules=[deny("look_up", unless={"at": to})])).out == ""
    done = await replay(rules=[deny("look_up", unless={"who": "admin"})])
    assert changes(done, "person") == [("hook:alerts", "allow", "deny")]


async def test_yes_is_no_change_and_paths_are_those_of_the_run(rig, model, replay):
    here = rig.write("project/secret.txt", "x").parent
    rig.configure(permissions={"read": {"secret*": "deny"}})
    model.script(calls(("deploy", {"version": "7"}), ("grep", {"pattern": "x"})), "Done.")
    assert (await rig.cli("run", "--yes", "--agent", "build", "Go.", cwd=here)).code == 0

    def stored():
        with closing(sqlite3.connect(rig.folder / "data" / "trunkline.db")) as database:
            return list(database.iterdump())

    before = stored()
    rig.write("agents/new.md", "A file that the store has not numbered.")
    assert (await replay()).out == ""
    done = await replay(permissions={"deploy": "allow"})
    assert changes(done, "tool") == [("deploy", "ask", "allow"), ("grep", "deny", "allow")]
    assert stored() == before

    async with open_store(f"sqlite:///{rig.folder}/data/trunkline.db") as store:
        (log,) = [each.name async for each in SUMMARIES.scan(store)]
        for index, data in enumerate(await store.read(log, 1, 100), 1):
            old = {k: v for k, v in json.loads(data).items() if k not in ("verdict", "denied")}
            await store.commit([Rewrite(log, index, json.dumps(old).encode())])
    assert (await replay()).out == ""  # as the first release logged verdicts
    assert changes(await replay(permissions={"deploy": "allow"}), "tool") == changes(done, "tool")


async def test_the_first_releases_logs_are_replayed(rig, slack, replay):
    rig.configure(store={"url": f"sqlite:///{shutil.copy(OLD_STORE, rig.folder)}"})
    assert (await replay("--json", "--since", "all")).out == ""
    rules = [deny(["look_up", "deploy"], at="direct")]
    done = await replay("--json", "--since", "all", rules=rules)
    assert sorted(changes(done, "tool")) == [
        ("deploy", "ask", "deny"),
        *[("look_up", "allow", "deny")] * 2,
    ]


async def test_a_wrong_config_is_not_replayed(rig):
    file = rig.write("new.toml", tomli_w.dumps(rig.config | {"rules": [deny("lok_up")]}))
    done = await rig.cli("rules", "replay", file)
    assert done.code == 1
    assert "new.toml: rules.1.tool" in done.err
