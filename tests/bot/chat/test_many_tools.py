"""A bot with hundreds of tools: what people's rights, `/undo` and a replay make of finding them."""

import json

import pytest

from trunkline.bot.testing import Call, Reply

NAMES = ["restart_service", "drop_table", *(f"server{n}_polish" for n in range(298))]


@pytest.fixture(autouse=True)
def plugin(rig):
    tools = "".join(f'@tool\nasync def {name}():\n    "Do it."\n' for name in NAMES)
    rig.write("ops.py", f"from trunkline.agents import tool\n{tools}")
    rig.configure(bot={"plugins": ["ops.py"]})


async def test_a_greeting_is_small_and_undo_unloads(rig, slack, model):
    await rig.start()
    chat = slack.direct(slack.member)
    await slack.ask(slack.member, chat, "Hello", "You said")
    assert len(json.dumps(model.requests[0].body)) < 12_000
    await rig.result_of(slack, slack.member, chat, "find_tools", query="reboot")
    await rig.start()
    await slack.ask(slack.member, chat, "Again", "You said")
    assert model.requests[-1].tools == [*model.requests[0].tools, "restart_service"]
    for _ in range(2):
        await slack.ask(slack.member, chat, "!undo", "")
    await slack.ask(slack.member, chat, "Once more", "You said")
    assert model.requests[-1].tools == model.requests[0].tools


async def test_people_find_only_what_they_may_call_and_nobody_is_asked(rig, slack):
    only_admins = {"tool": "drop_*", "verdict": "deny", "unless": {"who": ["admin"]}}
    await rig.start(rules=[only_admins, {"tool": "*", "verdict": "ask"}])
    for person in (slack.member, slack.admin):
        found = await rig.result_of(slack, person, slack.channel, "find_tools", query="drop_table")
        assert ("drop_table" in found) == (person is slack.admin)
    where = ("--person", slack.id(slack.member), "--at", f"slack:{slack.channel.channel}")
    call = ("--tool", "find_tools", "--arguments", '{"query": "x"}')
    assert (await rig.cli("rules", "check", *where, *call, "--json")).json["verdict"] == "allow"


async def test_a_tool_that_an_agent_names_in_full_is_always_sent(rig, model):
    rig.write("agents/ops.md", "---\ntools: [plugins, restart_service]\n---\nHelp.")
    assert (await rig.cli("run", "--agent", "ops", "Hello")).code == 0
    assert model.requests[0].tools == ["read_output", "restart_service", "find_tools"]


async def test_a_replay_may_search_in_other_words(rig, slack, model):
    def turn(query):
        find = Reply(calls=[Call("find_tools", {"query": query})])
        model.script(find, Reply(calls=[Call("restart_service")]), "Restarted.")

    await rig.start()
    turn("restart")
    await slack.ask(slack.member, slack.channel, "Bounce it.", "Restarted.")
    turn("reboot a daemon")
    done = await rig.cli("replay", "--max-cost", "1", "--json")
    assert [row["outcome"] for row in done.lines] == ["same_calls"]
    assert "restart_service" in model.requests[-1].tools


async def test_doctor_says_that_a_plugin_has_the_name(rig):
    rig.write("own.py", "from trunkline.agents import tool\n@tool\ndef find_tools(): ...")
    rig.configure(bot={"plugins": ["ops.py", "own.py"]})
    assert "find_tools" in (await rig.cli("doctor")).out
