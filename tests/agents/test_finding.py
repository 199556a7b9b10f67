"""An agent with many tools: what is left out of a request, and how it is loaded."""

from dataclasses import replace

import pytest

from trunkline.agents import Agent, Session, tool
from trunkline.bot.testing import Call, Reply


def declare(name, docstring, **options):
    async def function(target: str = "") -> str:
        return f"{name} ran"

    function.__doc__ = docstring
    return tool(name=name, **options)(function)


FILLERS = [declare(f"widget_{n}", f"Polish widget {n}.") for n in range(295)]
TOOLS = [
    declare("restart_service", "Restart a service on a host.", ask=True),
    declare("service_status", "Show whether a service is running.", read_only=True),
    declare("github_createPullRequest", "Create a pull request."),
    declare("github_listPullRequests", "List pull requests."),
    declare("weather", "查询城市的天气预报"),
    *FILLERS,
]
ALWAYS = ["read_output", "find_tools"]


def find(query):
    return Call("find_tools", {"query": query})


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("bounce the daemon", "restart_service"),
        ("Open a “PR”", "github_createPullRequest"),
        ("listPullRequests", "github_listPullRequests"),
        ("restarting", "restart_service"),
        ("天气", "weather"),
        ("WIDGET_77", "widget_77"),
        ('name: "restart* NEAR( ^', "restart_service"),
    ],
)
async def test_the_best_match_is_loaded_first(puppet, query, best):
    model = puppet(find(query), "Found.")
    await Agent(model=model, tools=TOOLS).run("Go.")
    assert [each.name for each in model.requests[0].tools] == ALWAYS
    assert "github" in model.requests[0].tools[-1].description
    assert model.offered[:3] == [*ALWAYS, best]
    assert len(model.offered) <= len(ALWAYS) + 5


@pytest.mark.parametrize("query", ["", " ?! ", "zebra", "up"])
async def test_a_query_that_matches_nothing_loads_nothing(puppet, query):
    model = puppet(find(query), "None.")
    await Agent(model=model, tools=TOOLS).run("Go.")
    assert "No tool" in model.heard[-1]
    assert model.offered == ALWAYS


@pytest.mark.parametrize(
    ("count", "words", "left_out"),
    [(100, 1, False), (101, 1, True), (40, 500, False), (41, 500, True)],
)
async def test_tools_are_left_out_only_when_many_or_heavy(puppet, count, words, left_out):
    model = puppet("Hello.")
    await Agent(model=model, tools=[declare(f"t{n}", "Do. " * words) for n in range(count)]).run(
        "Hi"
    )
    assert len(model.offered) == (2 if left_out else count + 1)


async def test_the_overview_is_bounded(puppet):
    model = puppet("Hello.")
    await Agent(model=model, tools=[declare(f"server{n}_do", "Do.") for n in range(500)]).run("Hi")
    assert len(model.requests[0].tools[-1].description) < 1700


async def test_a_tool_that_is_left_out_can_be_called(puppet):
    model = puppet(Call("widget_3"), "Done.")
    await Agent(model=model, tools=TOOLS).run("Go.")
    assert (model.heard[-1], model.offered) == ("widget_3 ran", ALWAYS)


async def test_what_is_loaded_outlasts_an_approval_and_a_restart(puppet, lines):
    model, log = puppet(find("restart"), Call("restart_service"), "Done."), lines()
    agent = Agent(model=model, tools=TOOLS)
    async with Session(agent, log=log) as session:
        assert (await session.run("Go.")).status == "suspended"
    async with Session(agent, log=log) as session:
        await session.resume(approve=True)
    assert model.heard[-1] == "restart_service ran"
    assert model.requests[1].tools == model.requests[2].tools


async def test_a_compaction_unloads_what_it_summarises(puppet):
    model = puppet(find("widget_1"), "One.", find("restart"), "Two.")
    async with Session(Agent(model=model, tools=TOOLS)) as session:
        await session.run("First. " * 200)
        await session.run("Second.")
        await session.compact()
        await session.run("Third.")
    assert model.offered == [*ALWAYS, "restart_service"]


async def test_past_the_limit_the_longest_unused_tool_goes(puppet):
    finds = [find(" ".join(f"widget_{n}" for n in range(at, at + 5))) for at in range(0, 35, 5)]
    model = puppet(*finds[:-1], Call("widget_0"), finds[-1], "Done.")
    await Agent(model=model, tools=TOOLS).run("Go.")
    assert len(model.offered) == len(ALWAYS) + 30
    assert {"widget_0", "widget_34"} <= set(model.offered)
    assert "widget_1" not in model.offered


async def test_a_denied_tool_is_never_found_and_finding_never_asks(puppet):
    model = puppet(find("restart_service github_createPullRequest weather"), "Done.")
    agent = Agent(model=model, tools=TOOLS, permissions={"github_*": "deny"})
    result = await agent.run("Go.", permissions={"*": "ask", "restart_*": "deny"})
    assert result.status == "completed"
    assert "weather" in model.offered
    assert not any(word in str(model.requests[-1].tools) for word in ("github", "restart"))


async def test_a_read_only_agent_finds_only_what_reads(puppet):
    model = puppet(find("service"), "Done.")
    tools = [*TOOLS[:2], *(replace(each, read_only=True) for each in FILLERS)]
    await Agent(model=model, tools=tools, read_only=True).run("Go.")
    assert model.offered == [*ALWAYS, "service_status"]


async def test_without_our_finder_every_tool_is_sent(puppet):
    model = puppet(find("x"), "Done.")
    await Agent(model=model, tools=TOOLS).run("Go.", permissions={"find_tools": "deny"})
    assert len(model.offered) == len(TOOLS) + 1
    model = puppet(Call("find_tools"), "Done.")
    await Agent(model=model, tools=[*TOOLS, declare("find_tools", "Mine.")]).run("Go.")
    assert (len(model.offered), model.heard[-1]) == (len(TOOLS) + 2, "find_tools ran")


async def test_a_subagent_loads_its_own(puppet):
    parent = puppet(Call("task", {"agent": "worker", "prompt": "Go."}), "Done.")
    child = puppet(find("restart"), "Found.")
    worker = Agent(name="worker", model=child, tools=TOOLS)
    await Agent(model=parent, tools=TOOLS).run("Go.", subagents=[worker])
    assert "restart_service" in set(child.offered) - set(parent.offered)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_only_a_load_changes_the_tools_on_a_wire(scripted, providers, api):
    scripted.script(Reply(calls=[find("status")]), Reply(calls=[Call("service_status")]), "Up.")
    async with Session(Agent(model=f"{api}/m", tools=TOOLS), providers=providers) as session:
        await session.run("Go.")
        await session.run("Thanks.")
    first, *later = scripted.requests
    assert later[0].tools == [*first.tools, "service_status"]
    assert all(each.body["tools"] == later[0].body["tools"] for each in later)
    assert ("cache_control" in later[0].body["tools"][-1]) == (api == "messages")
