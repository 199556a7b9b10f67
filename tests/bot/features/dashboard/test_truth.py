"""A session's page says what the loop and the outbox know, on whichever page of the log."""

import re

import pytest
from dashboard import texts

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, ToolCall
from trunkline.bot.engine.posts import ADDRESSED, UNDELIVERED_POSTS, UNSENT
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.store.writes import Append, Enqueue, Item
from trunkline.bot.testing import Call, Fault, Reply

RESTART = Reply(calls=[Call("restart", {"host": "db1"})])
LONG = "slack:C1@1"
FLOW = """
    from trunkline.bot import ContextError, Workflow, command

    def plan(service):
        return f"a plan for {service}"

    @command
    async def deploy(flow: Workflow, service: str) -> str:
        "Roll it out."
        await flow.step(plan, service)
        await flow.approve(f"Deploy {service}?")
        try:
            await flow.post("Rolling out")
        except ContextError:
            await flow.sleep(3600)
"""


async def start(slack, reader, **tables):
    await reader.start(**tables)
    thread = await slack.thread()
    return thread, f"slack:{thread.channel}:t:{thread.thread}"


def turn(text):
    answer = e.Responded(message=AssistantMessage("Yes."), model="acme/large")
    return [e.Prompted(text=text, person="slack:U1", agent="a"), answer, ENDED]


def waiting_turn():
    """It takes the entries 2 to 5."""
    call = {"call": "3.0", "tool": "restart", "arguments": "{}"}
    ask = e.Ask(id="a1", type="approval", session=LONG, agent="a", cwd="/", person="", **call)
    message = AssistantMessage("", (ToolCall("c1", "restart", "{}"),))
    return [
        e.Prompted(text="Restart it", person="slack:U1", agent="a"),
        e.Responded(message=message, model="acme/large"),
        e.Asked(call="3.0", asks=(ask,)),
        e.TurnEnded(status="suspended"),
    ]


ENDED = e.TurnEnded(status="completed")
CHATTER = turn("chatter") * 100


async def stored(reader, *entries):
    appends = (Append(LONG, e.ENTRY.encode(each)) for each in (e.Created(), *entries))
    await reader.store([SUMMARIES.put(LONG, Summary()), *appends])
    await reader.start()


async def test_what_was_undone_stays_undone(slack, reader):
    thread, id = await start(slack, reader)
    for pair in (("one", "two"), ("three", "four")):
        for text in pair:
            await slack.ask(slack.member, thread, text, text)
        await slack.ask(slack.member, thread, "/undo", "not undone")
    page = await reader.page("/session", id=id)
    assert texts(page, ".message.undone .bubble > .plain") == ["two", "four"]
    assert texts(page, ".message .badge") == ["undone", "undone"]


async def test_a_call_still_waits_once_someone_else_is_answered(slack, model, reader):
    thread, id = await start(slack, reader)
    model.script(Reply(calls=[*RESTART.calls, Call("look", {"at": "db1"})]), "Noon.", "Back up.")
    card = await slack.ask(slack.member, thread, "Restart it", "wants to run")
    await slack.ask(slack.admin, thread, "What time is it?", "Noon.")
    assert texts(await reader.page("/session", id=id), "summary .badge") == ["waiting", "not run"]

    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Back up.")
    await reader.once("/session", ".decision", f"approved by {slack.admin.name}", id=id)
    assert texts(await reader.page("/session", id=id), "summary .dot") == ["done", "not run"]


@pytest.mark.parametrize("in_subagent", [False, True])
async def test_a_stop_is_no_denial(slack, model, reader, in_subagent):
    reader.rig.write("agents/hand.md", "---\nmode: subagent\ntools: [restart]\n---\nDo it.")
    thread, id = await start(slack, reader)
    task = Reply(calls=[Call("task", {"agent": "hand", "prompt": "Restart it"})])
    model.script(*[task] * in_subagent, RESTART)
    await slack.ask(slack.member, thread, "Restart it", "wants to run")
    assert set(texts(await reader.page("/session", id=id), "summary .dot")) == {"waiting"}
    await slack.tell(slack.member, thread, "/stop")
    await reader.once("/session", ".note b", "Turn cancelled", id=id)
    page = await reader.page("/session", id=id)
    assert "denied" not in page.text
    assert texts(page, ".decision")[0].startswith("cancelled by")
    assert texts(page, "summary .dot")[-1] == "not run"
    assert "*Cancelled by `slack:" in (await reader.rig.cli("session", "export", id)).out


@pytest.mark.parametrize(
    ("fields", "reads"),
    [
        ({"text": "It was stopped.", "person": "slack:U2"}, "cancelled by slack:U2"),
        ({"text": "It was stopped."}, "cancelled"),
        ({"text": "Nobody decided in time."}, "expired"),
        ({"text": "No.", "person": "slack:U2"}, "denied by slack:U2"),
        ({"person": "slack:U2", "outcome": "withdrawn"}, "withdrawn by slack:U2"),
        (
            {"approved": True, "person": "slack:U3", "approvers": ("slack:U2", "slack:U3")},
            "approved by slack:U2 and slack:U3",
        ),
    ],
)
async def test_a_decision_reads_the_same_pages_away_from_its_call(slack, reader, fields, reads):
    decided = e.Decided(**{"ask": "a1", "approved": False, **fields})
    await stored(reader, *waiting_turn(), *CHATTER, decided, e.TurnEnded(status="cancelled"))
    for query in ({"end": 10}, {}):
        page = await reader.page("/session", id=LONG, **query)
        assert texts(page, "summary :is(b, .badge)") == ["restart", reads, "not run"]
    logged = (await reader.client.get(f"/api/sessions/{LONG}/log?after=305")).json()
    assert logged["entries"][0]["outcome"] == reads.split()[0]


async def test_a_revert_reaches_the_pages_before_it(slack, reader):
    await stored(reader, *turn("kept"), *turn("gone"), *CHATTER, e.Reverted(to=4, children=0))
    page = await reader.page("/session", id=LONG, end=7)
    assert texts(page, ".message:not(.undone) .plain") == ["kept"]
    assert texts(page, ".message.undone .plain") == ["gone"]
    assert not (await reader.page("/session", id=LONG)).select(".message:not(.undone)")


async def test_a_refused_reply_is_not_delivered_until_it_is_sent_again(rig, slack, model, reader):
    await reader.store([])
    thread, id = await start(slack, reader, adapters={"slack": {"stream": False}})
    await slack.ask(slack.member, thread, "first", "first")
    for _ in range(2):
        slack.server.fail("send", fault := Fault("forbidden"))
        await slack.tell(slack.member, thread, "lost")
        await fault.reached.wait()
    await reader.once("/session", ".answer .badge", "not delivered not delivered", id=id)
    assert (await rig.cli("session", "export", id)).out.count("was not delivered") == 2
    assert (await rig.cli("session", "oplog", id)).out.count("undelivered") == 2

    async with SqliteStore(rig.folder / "store.db") as store:
        kept = [each async for each in UNDELIVERED_POSTS.scan(store)]
        again = min(kept, key=lambda each: each.value.at)
        body = ADDRESSED.encode(again.value)
        item = Item(queue="outbox", lane=id, key=again.name, conversation=id, body=body)
        drops = [write for each in kept for write in each.drop()]
        await slack.after(store.commit([*drops, Enqueue(item)]), "lost")
        await slack.ask(slack.member, thread, "last", "last")
        answers = (await reader.page("/session", id=id)).select(".answer")
        assert ["not delivered" in each.text for each in answers] == [False, False, True, False]

        await store.commit([UNDELIVERED_POSTS.put(each.name, each.value) for each in kept])
        await rig.cli("session", "delete", id)
        assert await UNSENT.get(store, f"{id}@1") is None
        assert [each async for each in UNDELIVERED_POSTS.scan(store)] == []


async def test_a_reply_that_waits_for_its_platform_says_so(slack, reader):
    thread, id = await start(slack, reader, adapters={"slack": {"stream": False}})
    slack.server.fail("send", fault := Fault("rate_limit", retry_after=600))
    await slack.tell(slack.member, thread, "Hello")
    await fault.reached.wait()
    await reader.once("/session", ".answer .badge", "not yet delivered", id=id)


async def test_a_workflow_shows_its_steps_approvals_and_waits(rig, slack, reader):
    rig.write("ops.py", FLOW)
    await reader.start()
    card = await slack.ask(slack.member, slack.channel, "!deploy api", "Deploy api?")
    status = await slack.ask(slack.member, slack.channel, "!status", "waiting for approval")
    short = re.search(r"Workflow (\w{8})", status.text)[1]
    id = f"workflow:{short}@1"
    page = await reader.page("/session", id=id)
    assert texts(page, "h1") == ["Workflow deploy"]
    assert texts(page, "summary :is(b, .dot)") == ["plan", "done", "approval", "waiting"]
    assert texts(page, ".inside pre") == ['"a plan for api"']

    slack.server.fail("send", Fault("forbidden"))
    await slack.server.click(slack.admin, card, "Approve")
    await reader.once("/session", "summary b", "sleep", id=id)
    page = await reader.page("/session", id=id)
    assert texts(page, "summary .dot") == ["done", "done", "not delivered", "waiting"]
    assert texts(page, ".decision")[0].startswith("approved by")

    await slack.ask(slack.member, slack.channel, f"!stop {short}", "Stopped")
    await reader.once("/session", ".note b", "Workflow cancelled", id=id)
    assert texts(await reader.page("/session", id=id), "summary .dot")[-1] == "cancelled"


async def test_a_message_opens_on_its_platform(team, reader):
    await reader.start()
    said = await team.tell(team.member, team.channel, "Hello")
    await team.server.shown("You said")
    href = (await reader.page("/sessions?all=1")).select_one("td a")["href"][1:]
    await reader.once(href, ".message .named", team.member.name)
    link = (await reader.page(href)).select_one(".message a")["href"][1:]
    response = await reader.client.get(link)
    if address := team.server.link(said):
        assert (response.status_code, response.headers["Location"]) == (303, address)
    else:
        assert "has no address" in response.text
    for entry in ("1", "99", "x"):
        response = await reader.client.get(re.sub(r"entry=\d+", f"entry={entry}", link))
        assert response.status_code == 400
