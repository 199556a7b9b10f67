"""`/why`, `/feedback`, and 👍 and 👎."""

import asyncio
import csv

import httpx
import pytest

from trunkline.bot.services.ratings import ratings_between
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.testing import Call, Reply, until

PLUGIN = """
    from trunkline.agents import ToolError, tool
    from trunkline.bot import on_reaction

    @tool(ask=True)
    def restart(host: str) -> str:
        return "a private result"

    @tool
    def ping() -> str:
        raise ToolError("a private error")

    @on_reaction("+1")
    async def cheer() -> str:
        return "Cheers!"
"""
DOLLAR = {"input_tokens": 0, "output_tokens": 1000}
PRICED = {"acme/large": {"price": {"input": 0, "output": 1000}}}
FREE = {"input_tokens": 1, "output_tokens": 0}


@pytest.fixture
def ratings(rig):
    """Wait until these are the ratings, each as its verdict and its words."""
    rig.configure(store={"url": f"sqlite:///{rig.folder}/store.db"})

    async def ratings(*expected):
        async with SqliteStore(rig.folder / "store.db") as store:
            for _ in range(300):
                found = await ratings_between(store, 0)
                if (shown := [f"{it.verdict} {it.text}".strip() for it in found]) == [*expected]:
                    return found
                await asyncio.sleep(0.05)
        pytest.fail(f"The ratings are {shown}.")

    return ratings


@pytest.fixture
def plugin(rig):
    rig.write("ops.py", PLUGIN)
    rig.configure(bot={"plugins": ["ops.py"]})


async def test_a_receipt_covers_an_approval_and_a_subagent_and_quotes_nothing(
    rig, team, model, plugin
):
    await rig.start(models=PRICED)
    chat = await team.thread()
    model.script(
        Reply(calls=[Call("task", {"agent": "explore", "prompt": "look"})], **DOLLAR),
        Reply(calls=[Call("skill", {"name": "none"})], **DOLLAR),
        Reply("Looked.", **FREE),
        Reply(calls=[Call("ping"), Call("restart", {"host": "db-secret"})], **FREE),
        Reply("Restarted.", **DOLLAR),
    )
    card = await team.ask(team.member, chat, "Mend it", "Approval")
    waiting = await team.ask(team.member, chat, "!why", "Asked by")
    assert "restart: waits for a decision" in waiting.text
    await team.after(team.server.click(team.owner, card, "Approve"), "Restarted.")

    lines = (await team.ask(team.colleague, chat, "!why", "Asked by")).text.splitlines()
    assert lines[1:] == [
        f"Asked by: {team.called(team.member)}",
        "Agent: assistant",
        "Model: acme/large",
        "Subagents:",
        "• explore (acme/large)",
        "Sources: none",
        "Calls:",
        "• task: done",
        "• ping: failed",
        f"• restart: done, approved by {team.called(team.owner)}",
        "• skill (by explore): failed",
        f"Approved by: {team.called(team.owner)}",
        "Cost: $3.00",
    ]
    assert len(model.requests) == 5


async def test_a_late_decision_belongs_to_the_turn_that_asked(rig, slack, model, plugin):
    await rig.start()
    chat = await slack.thread()
    model.script(Reply(calls=[Call("restart", {"host": "db"})]), "Meanwhile.", "Left alone.")
    card = await slack.ask(slack.member, chat, "Mend it", "Approval")
    await slack.ask(slack.colleague, chat, "And me?", "Meanwhile.")
    assert "Calls: none" in (await slack.ask(slack.member, chat, "!why", "by: @colleague")).text
    await slack.after(slack.server.click(slack.owner, card, "Deny"), "Left alone.")
    receipt = await slack.ask(slack.member, chat, "!why", "Asked by: @member")
    assert "restart: did not run, denied by @owner" in receipt.text


async def test_the_last_answer_is_not_a_running_an_undone_or_a_forgotten_one(rig, slack, model):
    await rig.start(models={**PRICED, "acme/small": {"price": None}})
    me, hold = (slack.member, await slack.thread()), asyncio.Event()
    model.script(Reply("One.", **DOLLAR), Reply("Two.", hold=hold))
    await slack.ask(*me, "one", "One.")
    await slack.ask(*me, "!model fast", "fast")
    await slack.tell(*me, "two")
    await until(lambda: len(model.requests) == 2)
    await slack.ask(*me, "!why", "Cost: $1.00\nMore is under way.")
    hold.set()
    await slack.server.shown("Two.")
    await slack.ask(*me, "!why", "Cost: unknown")
    await slack.ask(*me, "!undo", "")
    await slack.ask(*me, "!why", "Cost: $1.00")
    await slack.ask(*me, "!new", "new conversation")
    await slack.ask(*me, "!why", "no answer")


async def test_in_a_channel_the_last_answer_is_that_of_any_thread(rig, team, ratings):
    await rig.start()
    await team.ask(team.member, team.channel, "first", "first")
    await team.ask(team.admin, team.channel, "second", "second")
    await team.ask(team.member, team.other_channel, "elsewhere", "elsewhere")
    why = team.server.command(team.colleague, team.channel, "/why")
    await team.after(why, f"Asked by: {team.called(team.admin)}")
    await team.after(team.server.command(team.colleague, team.channel, "/feedback good"), "Thanks")
    await ratings("good")


async def test_a_receipt_names_only_sources_that_are_served_there(rig, slack, model):
    rig.write("books/db.md", "Promote the standby.")
    await rig.start(knowledge={"books": {"path": "books"}})
    chat = await slack.thread()
    await rig.result_of(slack, slack.member, chat, "search_docs", query="standby")
    await slack.ask(slack.member, chat, "!why", "Sources:\n• books/db.md\n")
    await rig.start(knowledge={"books": {"who": ["admin"]}})
    await slack.ask(slack.admin, chat, "!why", "Sources: none")


async def test_thumbs_rate_any_part_of_an_older_answer_and_can_be_taken_off(
    rig, team, model, ratings
):
    await rig.start()
    chat, server = await team.thread(), team.server
    if team.name == "telegram":
        server.set_standing(team.channel, "administrator")
    model.script("word " * 1500 + "\n\nThe end.", "Later.")
    old = await team.ask(team.member, chat, "one", "The end.")
    await team.ask(team.member, chat, "two", "Later.")
    await rig.start()
    up = "👍" if team.name == "telegram" else "👍🏽"
    await server.react(team.member, old, up)
    (first,) = await ratings("good")
    assert (first.turn, first.agent, first.model) == (4, "assistant", "acme/large")
    await server.react(team.member, old, "👎")
    await ratings("bad")
    await server.unreact(team.member, old, up)
    await server.react(team.colleague, old, "👍")
    await ratings("bad", "good")
    await server.unreact(team.member, old, "👎")
    await ratings("good")


async def test_only_a_members_thumb_on_an_answer_counts_and_handlers_still_hear_it(
    rig, slack, plugin, ratings
):
    await rig.start()
    server = slack.server
    asked = await slack.tell(slack.member, slack.channel, "hello")
    answer = await server.shown("hello")
    await server.acknowledged(await server.react(slack.visitor, answer, "-1"))
    await server.acknowledged(await server.react(slack.member, asked, "-1"))
    await slack.after(server.react(slack.member, answer, "+1::skin-tone-3"), "Cheers!")
    await ratings("good")
    await server.unreact(slack.member, answer, "+1")
    await ratings()
    assert sum("Cheers!" in each.text for each in server.posted) == 1


async def test_feedback_is_read_as_typed_shown_beside_cost_and_erased(rig, slack, ratings, address):
    await rig.start(http={"listen": address, "token": "token-that-reads"})
    chat = await slack.thread()
    await slack.ask(slack.member, chat, "hello", "hello")
    await slack.ask(slack.member, chat, "!feedback", "good or bad")
    await slack.ask(slack.member, chat, "!feedback badly", "good or bad")
    await slack.ask(slack.member, chat, "!feedback bad " + "x" * 1001, "at most 1,000")
    await slack.ask(slack.member, chat, "!feedback :+1:", "as good")
    await slack.ask(slack.member, chat, "!feedback Bad, “too Vague”", "as bad")
    await slack.ask(slack.colleague, chat, "!feedback GOOD.", "to @member as good")
    (first, _) = await ratings("bad too Vague", "good")

    (row,) = (await rig.cli("usage", "--by", "model", "--json")).lines
    assert (row["model"], row["rated_good"], row["rated_bad"]) == ("acme/large", 1, 1)
    heading, cells = csv.reader((await rig.cli("usage", "--by", "agent", "--csv")).out.splitlines())
    assert (heading[-3:], cells[-2:]) == (["name", "rated_good", "rated_bad"], ["1", "1"])
    headers = {"Authorization": "Bearer token-that-reads"}
    async with httpx.AsyncClient(base_url=f"http://{address}", headers=headers) as client:
        assert (await client.get("/api/usage?by=model")).json()["usage"] == [row]
        assert (await client.get("/api/usage?by=model&until=2001-01-01")).json()["usage"] == []
        metrics = (await client.get("/metrics")).text
    assert 'ratings_total{agent="assistant",model="acme/large",rating="bad"} 1.0' in metrics

    await rig.cli("store", "forget", slack.id(slack.member))
    await ratings("good")
    assert (await rig.cli("session", "delete", first.session)).code == 0
    await ratings()
