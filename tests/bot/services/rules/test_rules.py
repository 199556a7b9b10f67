"""Rules in a whole bot: what people and the model see, by every way in."""

import sys
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from ports import free_port

from trunkline.bindings.errors import ConfigError
from trunkline.bot.testing import Call, Fault, Reply, until

PLUGIN = '''
from enum import Enum
from pathlib import Path

from trunkline.agents import tool
from trunkline.bot import command


class Size(Enum):
    SMALL = 1
    LARGE = 2


@tool
def restart(stage: str = "prod") -> str:
    """Restart it."""
    with Path(__file__).with_name("ran").open("a") as file:
        file.write(f"{stage} ")
    return "restarted"


@command
def deploy(service: str, stage: str = "prod", *, size: Size = Size.SMALL) -> str:
    """Roll it out."""
    return f"Deployed {service} to {stage}."
'''
SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("desk")
@server.tool()
def close(queue: str) -> str:
    return "it is closed"
server.run()
"""
DENY = {"verdict": "deny"}


@pytest.fixture(autouse=True)
def plugin(rig):
    rig.write("ops.py", PLUGIN)
    rig.configure(bot={"plugins": ["ops.py"]})


def ran(rig):
    return (rig.folder / "ran").read_text().split() if (rig.folder / "ran").exists() else []


def at(team, chat=None):
    return f"{team.name}:{(chat or team.channel).channel}"


def calls(model, name="restart", /, **arguments):
    model.script(Reply(calls=[Call(name, arguments)]), "Over.")


def offered(model):
    return "restart" in model.requests[-1].tools


async def test_a_tool_is_for_one_group_in_one_channel(rig, team, model):
    unless = {"who": "sre", "at": at(team)}
    rules = [{"tool": "rest*", "unless": unless, **DENY}]
    await rig.start(groups={"sre": [team.id(team.member)]}, rules=rules)
    calls(model)
    await team.ask(team.member, await team.thread(), "go", "Over.")
    assert ran(rig) == ["prod"]

    refusal = f"Rule 1 (tool rest*) denies restart. It works only for sre, in {at(team)}."
    calls(model)
    answer = await team.ask(team.owner, team.channel, "go", "Over.")
    assert "denies restart. It works only for sre" in answer.text
    assert f"{refusal} Ask them to do it." in model.requests[-1].last
    assert offered(model)

    calls(model, wrong="argument")
    await team.ask(team.member, team.direct(team.member), "go", "Ask me there.")
    assert refusal in model.requests[-1].last
    assert not offered(model)
    assert ran(rig) == ["prod"]
    await team.ask(team.owner, team.direct(team.owner), "!audit", "was refused: Rule 1")


@pytest.mark.parametrize("scope", ["thread", "user", "channel"])
async def test_a_thread_is_a_place_under_every_scope(rig, slack, model, scope):
    thread = await slack.thread()
    rule = {"tool": "restart", "unless": {"at": f"{at(slack).lower()}:t:{thread.thread}"}, **DENY}
    await rig.start(adapters={"slack": {"scope": scope}}, rules=[rule])
    for chat in (slack.channel, thread):
        calls(model, stage=str(chat is thread))
        await slack.ask(slack.member, chat, "go", "Over.")
    assert ran(rig) == ["True"]


async def test_a_group_that_has_moved_goes_by_both_ids(rig, telegram, model):
    old = telegram.server.basic_group()
    await rig.start()
    new = await telegram.server.move(old)
    await telegram.ask(telegram.member, new, "hello", "hello")
    for chat in (old, new):
        await rig.start(rules=[{"agent": "*", "at": at(telegram, chat), **DENY}])
        await telegram.ask(telegram.member, new, "go", "denies the agent assistant here")


async def test_a_schedule_from_before_a_move_is_at_the_new_id(rig, telegram, model):
    old = telegram.server.basic_group()
    await rig.start()
    soon = f"{datetime.now(UTC) + timedelta(seconds=3):%Y-%m-%d %H:%M:%S}"
    await telegram.ask(telegram.member, old, f'!schedule add "{soon}" go', "go")
    new = await telegram.server.move(old)
    await telegram.ask(telegram.member, new, "!whoami", "Your ID")
    await rig.start(rules=[{"agent": "*", "at": at(telegram, new), **DENY}])
    await telegram.server.shown("denies the agent assistant here")


async def test_a_path_is_judged_by_where_it_leads(rig, slack, model):
    rule = {"tool": "read", "arguments": {"path": "keys/*"}, **DENY}
    rig.write("shared/keys/a", "hunter2")
    (rig.folder / "shared/link").symlink_to("keys/a")
    binding = {"at": at(slack), "agent": "plan", "cwd": str(rig.folder / "shared")}
    await rig.start(rules=[rule], bindings=[binding], bot={"shared_dirs": ["shared"]})
    tries = [Call("read", {"path": path}) for path in ("link", "./keys/../keys/a")]
    model.script(Reply(calls=[*tries, Call("grep", {"pattern": "h"})]), "Over.")
    await slack.ask(slack.member, slack.channel, "go", "denies grep with that path")
    results = [message.text for message in model.requests[-1].messages[-3:]]
    assert all("Rule 1 (tool read)" in each and "hunter2" not in each for each in results)


async def test_an_allow_spares_the_approval_but_lifts_no_role(rig, slack, model):
    rules = [
        {"tool": "restart", "who": "admin", "verdict": "allow"},
        {"agent": "build", "verdict": "allow"},
    ]
    await rig.start(rules=rules, permissions={"restart": "ask"})
    calls(model)
    await slack.ask(slack.admin, slack.channel, "go", "Over.")
    await slack.ask(slack.owner, slack.channel, "!audit", "was allowed restart, by rule 1")
    await slack.ask(slack.member, slack.direct(slack.member), "!agent build", "Only an admin")
    calls(model)
    await slack.ask(slack.member, slack.channel, "go", "Approval")
    assert ran(rig) == ["prod"]


async def test_a_tool_waits_for_the_group_that_its_rule_names(rig, slack, model):
    rule = {"tool": "restart", "arguments": {"stage": "prod"}, "verdict": "ask", "by": "sre"}
    await rig.start(groups={"sre": [slack.id(slack.colleague)]}, rules=[rule])
    calls(model)
    card = await slack.ask(slack.member, slack.channel, "go", "Approval")
    await slack.after(slack.server.click(slack.owner, card, "Approve"), "still waiting")
    assert ran(rig) == []
    await slack.after(slack.server.click(slack.colleague, card, "Approve"), "Over.")
    assert ran(rig) == ["prod"]


async def test_commands_are_judged_by_their_arguments_and_aliases(rig, slack):
    await rig.start(
        rules=[
            {"handler": "*", "arguments": {"stage": "prod"}, "name": "freeze", **DENY},
            {"command": "deploy", "arguments": {"size": "large"}, **DENY},
            {"command": "/reset", "unless": {"who": "admin"}, **DENY},
            {"command": "model", "arguments": {"text": "fast -c"}, **DENY},
        ]
    )
    for line, answer in {
        "!deploy web": 'Rule "freeze" denies /deploy with that stage. Ask an owner',
        "!DEPLOY web “Prod”": "freeze",
        "!deploy web test --size LARGE": "Rule 2",
        "!deploy web test": "Deployed web to test.",
        "!deploy": "Usage: /deploy SERVICE",
        "!new": "It works only for admins.",
        "!model  'FAST' ''  -c": "Rule 4",
    }.items():
        await slack.ask(slack.member, slack.channel, line, answer)
    for person, is_listed in ((slack.member, False), (slack.admin, True)):
        listed = (await slack.ask(person, slack.channel, "!help", "/deploy")).text
        assert ("/new" in listed) == is_listed


async def test_a_command_is_held_but_never_one_that_decides(rig, slack):
    await rig.start(rules=[{"command": "*", "verdict": "ask"}])
    card = await slack.ask(slack.member, slack.channel, "!deploy web", "Approval")
    assert not any("Deployed" in each.text for each in slack.server.posted)
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Deployed web to prod.")


async def test_a_denied_agent_neither_answers_nor_is_offered(rig, slack, model):
    chat = slack.direct(slack.member)
    await rig.start(rules=[{"agent": ["plan", "explore"], "at": "direct", **DENY}])
    assert "plan" not in (await slack.ask(slack.member, chat, "!agent", "Your choices")).text
    assert "plan" in (await slack.ask(slack.member, slack.channel, "!agent", "Your choices")).text
    calls(model, "task", agent="Explore ", prompt="look")
    await slack.ask(slack.member, chat, "go", "denies a task for the agent explore here")
    assert "- explore:" not in str(model.requests[-1].body)
    await slack.ask(slack.member, chat, "!agent plan", "it will not answer you here")
    await slack.ask(slack.member, chat, "go", "denies the agent plan here")
    assert len(model.requests) == 2


async def test_each_message_for_an_agent_under_an_ask_is_held(rig, slack, model):
    await rig.start(rules=[{"agent": "assistant", "verdict": "ask"}])
    thread = await slack.thread()
    card = await slack.ask(slack.member, thread, "go", "Approval")
    assert model.requests == []
    calls(model)
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Over.")
    await slack.ask(slack.member, thread, "!retry", "Approval")
    assert ran(rig) == ["prod"]


@pytest.mark.parametrize("background", [False, True])
async def test_subagents_are_bound_and_their_refusals_are_shown(rig, slack, model, background):
    rules = [
        {"tool": "glob", "who": slack.id(slack.member), **DENY},
        {"agent": "explore", "verdict": "ask"},
    ]
    await rig.start(rules=rules)
    replies = {
        "go": Call("task", {"agent": "explore", "prompt": "look", "background": background}),
        "look": Call("glob", {"pattern": "*"}),
    }
    model.default = lambda request: next(
        (Reply(calls=[call]) for word, call in replies.items() if request.last.endswith(word)),
        "Hm.",
    )
    card = await slack.ask(slack.member, slack.channel, "go", "Approval")
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "denies glob")


async def test_the_api_cannot_pose_as_being_in_a_place(rig, slack, model):
    address = f"127.0.0.1:{free_port()}"
    await rig.start(
        http={"listen": address, "write_token": "token-that-writes"},
        hooks={"alerts": {"secret": "the-hooks-own-secret", "to": at(slack), "prompt": "go"}},
        rules=[{"tool": "restart", "unless": {"at": at(slack)}, **DENY}],
    )
    async with aiohttp.ClientSession(f"http://{address}") as client:

        async def post(path, token, **body):
            headers = {"Authorization": f"Bearer {token}"}
            (await client.post(path, json=body, headers=headers)).raise_for_status()

        path = f"/api/sessions/{at(slack)}/messages?wait=20"
        for count, text, shown in ((2, "go", False), (4, "go", True), (6, "/retry", True)):
            calls(model)
            await post(path, "token-that-writes", text=text, post=shown)
            await until(lambda count=count: len(model.requests) == count)
            assert "denies restart" in model.requests[-1].last
        calls(model, stage="hook")
        await post("/hooks/alerts", "the-hooks-own-secret", text="The disk is full.")
        assert await until(lambda: ran(rig)) == ["hook"]


@pytest.mark.parametrize(
    ("rule", "runs"),
    [
        (DENY, False),
        ({"verdict": "ask", "by": "owner"}, True),
        ({"verdict": "ask", "by": "sre"}, False),
        ({"verdict": "ask", "approvers": 2}, False),
        ({"verdict": "ask", "by": "second_admin"}, False),
    ],
)
async def test_yes_gives_only_what_one_owner_could(rig, model, rule, runs):
    rig.configure(groups={"sre": ["slack:U01"]}, rules=[{"tool": "restart", **rule}])
    calls(model)
    await rig.cli("run", "--yes", "go")
    assert model.requests
    assert bool(ran(rig)) == runs


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ({"tool": "restrat"}, "rules.1.tool: there is no tool restrat. Did you mean restart"),
        ({"command": "deplyo"}, "Did you mean deploy"),
        ({"handler": "model"}, "there is no handler model"),
        ({"agent": "biuld"}, "Did you mean build"),
        ({"tool": "restart", "arguments": {"stgae": "a"}}, "Did you mean stage"),
        ({"tool": "restart", "arguments": {"stage.x": "a"}}, "has no argument stage.x"),
        ({"command": "deploy", "unless": {"arguments": {"text": "a"}}}, "has no argument text"),
        ({"tool": "*", "who": "sres"}, "Did you mean sre"),
        ({"tool": "*", "unless": {"who": "admins"}}, "rules.1.unless.who: .* Did you mean admin"),
        ({"tool": "*", "who": "slak:U01"}, "Did you mean slack"),
        ({"tool": "*", "who": "slack:C01"}, "not a person's ID"),
        ({"tool": "*", "at": "driect"}, "Did you mean direct"),
        ({"tool": "*", "verdict": "ask", "by": "sr"}, "Did you mean sre"),
        ({"tool": "*", "by": "sre"}, 'go with verdict = "ask"'),
        ({"tool": "*", "who": []}, "an empty list"),
        ({"tool": "*", "unless": {}}, "an empty unless"),
        ({"tool": "*", "agent": "*"}, "exactly one of"),
        ({"command": "stop", "verdict": "ask"}, "cannot wait"),
    ],
)
async def test_a_mistake_stops_the_start(rig, slack, rule, advice):
    with pytest.raises(ConfigError, match=advice):
        await rig.start(groups={"sre": [slack.id(slack.member)]}, rules=[{**DENY, **rule}])


async def test_one_requester_cannot_be_several_approvers(rig, slack):
    two = {"verdict": "ask", "approvers": 2}
    await rig.start(approvals={"by": {"write": "requester"}}, rules=[{"tool": "bash", **two}])
    with pytest.raises(ConfigError, match="who is one person"):
        await rig.start(rules=[{"tool": "edit", **two}])


async def test_a_rule_that_can_decide_nothing_is_warned_of(rig, slack, caplog):
    outside = {"tool": "read", "arguments": {"path": "/etc/*"}, **DENY}
    await rig.start(rules=[outside, {"command": "deploy", "verdict": "allow"}])
    assert '"/etc/*" can match nothing' in caplog.text
    assert "rule 2 (command deploy): This rule decides nothing" in caplog.text


async def test_an_allow_waives_no_confirmation(rig, slack, model):
    await rig.start(rules=[{"tool": "*", "verdict": "allow"}])
    calls(model, "schedule", action="add", when="0 9 * * *", prompt="Report.")
    await slack.ask(slack.member, slack.channel, "go", "Confirmation")


async def test_yes_does_not_speak_for_the_group_in_approvals_by(rig, model):
    tables = {"groups": {"sre": ["slack:U01"]}, "approvals": {"by": "sre"}}
    rig.configure(permissions={"restart": "ask"}, **tables)
    calls(model)
    await rig.cli("run", "--yes", "go")
    assert model.requests
    assert ran(rig) == []


async def test_a_group_that_cannot_be_looked_up_lets_nobody_through(rig, slack):
    sre = slack.server.user_group("sre", slack.member)
    rule = {"command": "deploy", "unless": {"who": "sre"}, **DENY}
    await rig.start(groups={"sre": [f"slack:{sre}"]}, rules=[rule])
    await slack.ask(slack.member, slack.channel, "!deploy web", "Deployed")
    await rig.start()
    slack.server.fail("groups", *[Fault("server_error")] * 5)
    await slack.ask(slack.member, slack.channel, "!deploy web", "could not look up who is in sre")


async def test_a_command_that_runs_no_turn_loads_the_plugin_that_a_rule_names(rig):
    rig.configure(rules=[{"command": "deploy", **DENY}])
    assert (await rig.cli("audit")).code == 0


async def test_a_rule_that_does_not_fit_an_mcp_server_fails_closed(rig, slack, model, caplog):
    rules = [
        {"tool": "desk_clsoe", "arguments": {"queue": "a"}, "who": "owner", **DENY},
        {"tool": "desk_close", "arguments": {"qeue": "a"}, "who": "admin", **DENY},
        {"tool": "desk_*", "unless": {"arguments": {"qeue": "a"}}, "verdict": "allow"},
    ]
    await rig.start(mcp={"desk": {"command": [sys.executable, "-c", SERVER]}}, rules=rules)
    for person, answer in (
        (slack.owner, "it denies every tool of that server"),
        (slack.admin, "it denies every such call"),
        (slack.member, "Approval"),
    ):
        calls(model, "desk_close", queue="b")
        await slack.ask(person, slack.channel, "go", answer)
    assert caplog.text.count("There is no tool desk_clsoe. Did you mean desk_close?") == 1
    await rig.stop()
    doctor = await rig.cli("doctor")
    assert doctor.code == 1
    assert "has no argument qeue. Did you mean queue?" in " ".join(doctor.out.split())


async def test_a_tool_that_the_permissions_deny_wholly_is_not_offered(rig, slack, model):
    await rig.start(permissions={"restart": {"prod": "deny"}})
    model.script("Hello.")
    await slack.ask(slack.member, slack.channel, "hi", "Hello.")
    assert offered(model)
    await rig.start(permissions={"rest*": "deny"})
    calls(model)
    await slack.ask(slack.member, slack.channel, "go", "Over.")
    assert not offered(model)
    assert "The permission rules deny this call to restart" in model.requests[-1].last


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"verdict": "deny"}, "Rule 1 (tool bash) denies bash with that command"),
        ({"verdict": "ask", "by": "sre"}, "needs approval from someone in the group sre"),
        ({"verdict": "ask"}, ""),
        ({"verdict": "deny", "unless": {"who": "owner"}}, ""),
    ],
)
async def test_the_operators_shell_is_bound(rig, rule, said):
    rule = {"tool": "bash", "arguments": {"command": "echo *"}, **rule}
    rig.configure(groups={"sre": ["slack:U01"]}, rules=[rule], permissions={"bash": "deny"})
    await rig.cli("run", "--session", "n", "hi")
    done = await rig.cli("shell", "n", "-c", "true; echo ran")
    assert (done.code, done.out) == ((255, "") if said else (0, "ran\n"))
    assert said in done.err
    assert said in (await rig.cli("audit")).out


async def test_an_approved_schedule_approves_none_of_its_runs(rig, slack, model):
    asks = [{"command": "schedule", "verdict": "ask"}, {"agent": "*", "verdict": "ask"}]
    await rig.start(rules=asks)
    soon = f"{datetime.now(UTC) + timedelta(seconds=3):%Y-%m-%d %H:%M:%S}"
    card = await slack.ask(slack.member, slack.channel, f'!schedule add "{soon}" go', "Approval")
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "agent assistant")
    assert model.requests == []


async def test_a_denied_agent_neither_compacts_nor_retries(rig, slack, model):
    await rig.start()
    chat = slack.direct(slack.member)
    model.script("Hello.")
    await slack.ask(slack.member, chat, "hi", "Hello.")
    await rig.start(rules=[{"agent": "assistant", **DENY}])
    asked = len(model.requests)
    for command in ("!compact", "!retry"):
        await slack.ask(slack.member, chat, command, "denies the agent assistant")
    assert len(model.requests) == asked
