"""The session commands that only read, as real processes."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing

import pytest

from trunkline.agents.log import entries as e
from trunkline.bindings.delivery import SessionId
from trunkline.bot.app.assembly import load_config, open_services
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.traces import TraceReader
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.writes import Append, Put
from trunkline.bot.testing import Call, Reply, until


@pytest.fixture
async def services(rig):
    async with open_services(load_config(rig.configure())) as services:
        yield services


async def crowd(services, ids):
    await services.store.commit([SUMMARIES.put(id, Summary()) for id in ids])


async def test_a_turn_with_a_subagent_is_listed_searched_and_traced(store, rig, model, services):
    rig.write("notes.txt", "plum")
    model.script(
        Reply(calls=[Call("task", {"agent": "explore", "prompt": "Look."})]),
        Reply(calls=[Call("read", {"path": "notes.txt"})]),
        "It says plum.",
        "Plum.",
    )
    run = (await rig.cli("run", "--session", "nightly", "What do the notes say?")).json

    parent, child = (await rig.cli("session", "list", "--json", "--filter", "status=idle")).lines
    assert (parent["id"], child["id"], child["agent"]) == ("nightly@1", "nightly@1/1", "explore")
    assert (parent["title"], parent["cost"]) == ("What do the notes say?", run["cost_usd"])
    used = run["usage"]["input_tokens"] + run["usage"]["output_tokens"]
    assert parent["tokens"] + child["tokens"] == used

    query = "toolstart arguments.path:notes.txt"
    found = (await rig.cli("session", "oplog", "nightly@1/1", "--query", query, "--json")).json
    assert (found["index"], found["kind"], found["tool"]) == (4, "tool-start", "read")

    spans = (await rig.cli("session", "export", "nightly", "--json")).lines
    names = {span["spanId"]: span["name"] for span in spans}
    assert len({span["traceId"] for span in spans}) == 1
    assert [(span["name"], names.get(span.get("parentSpanId"))) for span in spans] == [
        ("chat large", "invoke_agent build"),
        ("chat large", "invoke_agent explore"),
        ("execute_tool read", "invoke_agent explore"),
        ("chat large", "invoke_agent explore"),
        ("invoke_agent explore", "execute_tool task"),
        ("execute_tool task", "invoke_agent build"),
        ("chat large", "invoke_agent build"),
        ("invoke_agent build", None),
    ]
    alone = TraceReader(services).of_session(SessionId.parse("nightly@1/1"), content=True)
    assert [span.as_otlp() async for span in alone] == spans[1:5]


async def test_get_shows_what_is_queued_and_pending_while_the_bot_runs(rig, model, slack, services):
    await rig.start(permissions={"webfetch": "ask"}, bot={"agent": "build"})
    hold, chat = asyncio.Event(), slack.direct(slack.owner)
    call = Call("webfetch", {"url": model.url})
    model.script(Reply(calls=[call]), Reply("Slowly.", hold=hold))
    await slack.ask(slack.owner, chat, "fetch it", "webfetch")
    await slack.tell(slack.owner, chat, "second")
    await until(lambda: len(model.requests) == 2)
    await slack.tell(slack.owner, chat, "third")
    reader = SessionReader(services)
    (row,) = await reader.rows(await reader.ids(""))

    shown = (await rig.cli("session", "get", row.id.partition("@")[0], "--json")).json
    assert (shown["status"], shown["model"]) == ("running", "acme/large")
    owner = slack.id(slack.owner)
    queued = [(each["text"], each["person"], each["started"]) for each in shown["queued"]]
    assert queued == [("second", owner, True), ("third", owner, False)]
    (pending,) = shown["pending"]
    assert (pending["tool"], json.loads(pending["arguments"])) == ("webfetch", call.arguments)
    other = await SessionReader(services).details(SessionId.parse(f"{row.id}0"))
    assert (other.queued, other.pending) == ([], [])
    hold.set()


async def test_control_characters_never_reach_the_terminal(rig, services):
    text = "a\x1b]0;title\x07\x9b2J\r99 forged\u202e\x7f"
    said = e.Prompted(text=text, person=text, agent=text)
    row = SUMMARIES.put("a@1", Summary(agent=text, model=text))
    log = [Append("a@1", e.ENTRY.encode(entry)) for entry in (said, e.Warned(text=text))]
    await services.store.commit([row, Put("title/a@1", text.encode()), *log])
    for command in (["get", "a"], ["list"], ["oplog", "a"], ["export", "a"]):
        out = (await rig.cli("session", *command)).out
        assert "forged" in out
        assert all(row.isprintable() and not row.startswith("99") for row in out.split("\n"))


async def test_a_reader_that_stops_early_ends_the_command_quietly(rig, services):
    await crowd(services, (f"job-{n}@1" for n in range(3000)))
    assert len(await SessionReader(services).ids("", limit=5000)) == 3000
    pipe = asyncio.subprocess.PIPE
    head = await asyncio.create_subprocess_exec("head", "-2", stdin=pipe, stdout=pipe)
    into = head.stdin.get_extra_info("pipe")
    process = await rig.spawn("session", "list", stdout=into, stderr=pipe)
    assert re.match(rb"id +status.*\njob-0@1 +idle", await head.stdout.read())
    assert await process.communicate() == (None, b"")
    assert (process.returncode, await head.wait()) == (0, 0)


async def complete(rig, *words):
    """What bash is offered, given the words as it splits them."""
    line = {"COMP_WORDS": "\n".join(["trunkline", *words]), "COMP_CWORD": str(len(words))}
    finished = await rig.cli(env={"_TRUNKLINE_COMPLETE": "complete_bash", **line})
    assert finished.err == ""
    return finished.out.split()


async def test_completion_offers_commands_and_a_bounded_choice_of_ids(rig, services):
    await crowd(services, ["slack:C01@1", "slack:C01@2", *(f"job-{n}@1" for n in range(300))])
    assert await complete(rig, "session", "opl") == ["oplog"]
    offered = await complete(rig, "session", "get", "")
    assert (len(offered), offered[-1]) == (101, "slack:C01@1")
    assert await complete(rig, "session", "get", "slack", ":", "C") == ["C01@1", "C01@2"]
    assert await complete(rig, "session", "get", "slack", ":", "C01", "@") == ["@1", "@2"]


async def test_completion_reads_a_config_that_has_a_features_table(rig, services):
    await crowd(services, ["a@1"])
    rig.configure(tracing={"url": "http://127.0.0.1:4318"})
    assert await complete(rig, "session", "get", "") == ["a@1"]


async def test_completion_gives_up_on_a_store_that_is_locked(rig, services):
    await crowd(services, ["a@1"])
    with closing(sqlite3.connect(services.config.store_file)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert await asyncio.wait_for(complete(rig, "session", "get", ""), 25) == []
