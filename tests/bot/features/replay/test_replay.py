"""What a replayed turn is sent, what it may do, and which turns are taken."""

import asyncio
import shutil
import struct
from pathlib import Path

import httpx
import pytest

from trunkline.adapters.messages import Upload
from trunkline.agents.log.entries import TurnEnded
from trunkline.bot.services.ratings import RATINGS, Rating, keeping, ratings_of
from trunkline.bot.services.sessions import read_log
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.testing import Call, Failure, Reply, until

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 8, 8)


def calling(tool, arguments):
    return Reply(calls=[Call(tool, arguments)])


def column(done, name):
    return [row[name] for row in done.lines]


def sent(requests):
    """Give what each request held, but for the IDs of calls, which a model makes up."""
    return [
        (
            each.system,
            each.body.get("tools"),
            [(m.role, m.text, m.calls, m.media) for m in each.messages],
        )
        for each in requests
    ]


async def test_the_model_is_sent_what_it_was_and_nothing_else_happens(
    rig, slack, model, replay, store
):
    rig.write("skills/triage/SKILL.md", "---\ndescription: Triage.\n---\nCheck the disk.")
    rule = {"tool": "webfetch", "at": [f"slack:{slack.channel.channel}"], "verdict": "deny"}
    await rig.start(rules=[rule], models={"acme/large": {"vision": True}})
    thread = await slack.thread()
    first = [calling("look", {"at": "db1"}), calling("skill", {"name": "triage"}), "It is fine."]
    second = [calling("webfetch", {"url": "x"}), calling("restart", {"host": "db1"}), "Restarted."]
    third = [calling("question", {"question": "Which?", "options": ["Red"]}), "Red it is."]
    model.script(*first, *second, *third)
    await slack.ask(slack.member, thread, "How is db1?", "fine", files=[Upload("a.png", PNG)])
    card = await slack.ask(slack.colleague, thread, "Restart it", "wants to run")
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Restarted.")
    card = await slack.ask(slack.member, thread, "Pick one", "Which?")
    await slack.after(slack.server.click(slack.member, card, "Red"), "Red it is.")
    (session,) = column(await rig.cli("session", "list", "--json"), "id")

    async def world():
        log = await rig.cli("session", "oplog", session)
        assert log.code == 0, log.err
        return log.out, len(slack.server.posted), (rig.folder / "trace").read_text()

    real, before = list(model.requests), await world()
    model.script(*first, *second, *third)
    done = await replay()

    assert sent(model.requests[len(real) :]) == sent(real)
    assert "webfetch" not in real[0].tools
    assert real[0].messages[0].media == ["image/png"]
    assert column(done, "outcome") == ["same_calls"] * 3
    assert column(done, "before") == ["It is fine.", "Restarted.", "Red it is."]
    assert column(done, "session") == [session] * 3
    assert await world() == before
    assert "Turn 3 of 3" in done.err
    assert "3 made the same calls, 0 diverged and 0 failed" in done.err


async def test_a_call_is_matched_as_json_and_any_other_stops_the_turn(rig, slack, model, replay):
    await rig.start()
    for n in range(6):
        model.script(calling("look", {"at": "db1", "depth": 1}), f"Old {n}.")
        await slack.ask(slack.member, slack.channel, f"Question {n}", f"Old {n}.")
    traced = (rig.folder / "trace").read_text()
    same = calling("look", '{ "depth":1.0,\n"at": "db1"}')
    model.script(
        *(same, "New."),
        calling("restart", {"host": "db1"}),
        calling("look", {"at": "db1", "depth": True}),
        *(same, same),
        "No need to look.",
        Failure(400),
    )

    done = await replay()

    assert column(done, "outcome") == ["same_calls", *["diverged"] * 4, "failed"]
    assert column(done, "after") == ["New.", "", "", "", "No need to look.", ""]
    assert 'restart {"host": "db1"}, for which the log has no' in done.lines[1]["reason"]
    assert "without calling look" in done.lines[4]["reason"]
    assert "over the 2 turns with both answers whole" in done.err
    assert (rig.folder / "trace").read_text() == traced


async def test_a_subagents_report_comes_from_the_log_and_its_cost_is_not_compared(
    rig, slack, model, replay
):
    await rig.start()
    task = Reply(calls=[Call("task", {"agent": "explore", "prompt": "Find it."})], cost="0.001")
    model.script(task, Reply("In the cellar.", cost="0.5"), Reply("Found.", cost="0.002"))
    await slack.ask(slack.member, slack.channel, "Where?", "Found.")
    model.script(task, "Found again.")

    (row,) = (await replay(max_cost="100")).lines

    assert (row["outcome"], row["before_cost_usd"]) == ("same_calls", 0.003)
    assert (len(model.requests), model.requests[-1].last) == (5, "In the cellar.")


async def test_a_late_denial_belongs_to_the_turn_that_asked_and_its_wait_is_not_counted(
    rig, slack, model, replay
):
    await rig.start()
    thread, restart = await slack.thread(), calling("restart", {"host": "db1"})
    model.script(restart, Reply("Noon.", delay=1), "Then I will not.")
    card = await slack.ask(slack.member, thread, "Restart it", "wants to run")
    await slack.ask(slack.colleague, thread, "The time?", "Noon.")
    await slack.after(slack.server.click(slack.admin, card, "Deny"), "Then I will not.")
    model.script(restart, "Left alone.", "Midday.")

    asked, other = (await replay()).lines

    assert (asked["before"], asked["after"]) == ("Then I will not.", "Left alone.")
    assert model.requests[-2].last.startswith("This call was denied")
    assert sent(model.requests[-1:]) == sent(model.requests[1:2])
    assert asked["before_seconds"] < other["before_seconds"]


async def test_the_history_is_what_undo_and_compaction_had_left(rig, slack, model, replay):
    await rig.start()
    here = (slack.member, await slack.thread())
    model.script("A" * 3000, "Answer 2", "Answer 3", "The summary.", "Answer 4", "Answer 5")
    await slack.ask(*here, "one", "AAA")
    await slack.ask(*here, "two", "Answer 2")
    await slack.ask(*here, "!undo", "")
    await slack.ask(*here, "three", "Answer 3")
    await slack.ask(*here, "!compact", "tokens")
    await slack.ask(*here, "four", "Answer 4")
    await slack.ask(*here, "five", "Answer 5")
    await slack.ask(*here, "!undo", "")
    real = list(model.requests)

    done = await replay()

    assert column(done, "prompt") == ["one", "three", "four"]
    assert sent(model.requests[6:]) == sent([real[0], real[2], real[4]])
    assert "The summary." in model.requests[-1].messages[0].text
    assert "Left out 2 turns: undone." in done.err


async def test_a_summary_that_opened_a_turn_is_not_written_again(rig, slack, model, replay):
    await rig.start(models={"acme/large": {"context": 16_000}})
    here = (slack.member, await slack.thread())
    model.script(Reply("word " * 3000, input_tokens=12_000), "The summary.", "Second.")
    await slack.ask(*here, "one", "word")
    await slack.ask(*here, "two", "Second.")

    await replay("--limit", "1")

    assert sent(model.requests[3:]) == sent(model.requests[2:3])
    assert "The summary." in model.requests[-1].messages[0].text


async def test_it_says_what_it_left_out_and_why(rig, slack, model, replay):
    await rig.start()
    await slack.ask(slack.member, slack.direct(slack.member), "In private", "In private")
    await slack.ask(slack.colleague, slack.channel, "Forget this question", "Forget this")
    await slack.ask(slack.member, slack.channel, "Older", "Older")
    await slack.ask(slack.member, slack.channel, "Newer", "Newer")
    model.script(calling("restart", {"host": "db1"}), Reply("Half done", hold=asyncio.Event()))
    await slack.ask(slack.member, slack.channel, "Restart it", "wants to run")
    thread = await slack.thread()
    await slack.tell(slack.member, thread, "Go on for ever")
    await until(lambda: len(model.requests) == 6)
    await slack.ask(slack.member, thread, "!stop", "Stopped")
    await rig.stop()
    assert (await rig.cli("store", "forget", slack.id(slack.colleague))).code == 0

    done = await replay("--limit", "1")

    assert column(done, "prompt") == ["Newer"]
    for why in ("in direct chats", "erased", "older than", "still running", "stopped"):
        assert f"Left out 1 turn: {why}" in done.err
    private, *others = (await replay("--direct")).lines
    assert [row["prompt"] for row in (private, *others)] == ["In private", "Older", "Newer"]
    assert column(await replay("--session", private["session"]), "prompt") == ["In private"]
    assert "No turn was replayed" in (await replay("--since", "2999-01-01")).err


async def test_an_erasure_during_a_replay_sends_nothing_more_of_that_session(
    rig, slack, model, replay
):
    await rig.start()
    thread = await slack.thread()
    await slack.ask(slack.colleague, thread, "My address is Elm Street", "Elm")
    await slack.ask(slack.member, thread, "Thanks", "Thanks")
    model.script(Reply("Noted.", hold=(hold := asyncio.Event())))
    running = asyncio.create_task(replay())
    await until(lambda: len(model.requests) == 3)
    await rig.cli("store", "forget", slack.id(slack.colleague))
    hold.set()

    assert "Left out 1 turn: in a session that was deleted, or may" in (await running).err
    assert len(model.requests) == 3


async def test_another_agent_file_or_model_answers_without_being_installed(
    rig, slack, model, replay
):
    rig.write("agents/ops.md", "Be long.")
    await rig.start(bot={"agent": "ops"})
    look = calling("look", {"at": "db1"})
    model.script(look, "Long.")
    await slack.ask(slack.member, slack.channel, "How is db1?", "Long.")
    await rig.stop()
    rig.write("agents/ops.md", "Be short.")
    rig.write("try/terse.md", "---\nmodel: fast\ntools: [restart]\n---\nBe terse.")

    async def asked(*flags):
        model.script(look)
        (row,) = (await replay(*flags)).lines
        return model.requests[-1].system.split("\n")[0], row["model"], row["outcome"]

    assert await asked() == ("Be short.", "acme/large", "same_calls")
    assert await asked("--model", " Fast") == ("Be short.", "acme/small", "same_calls")
    assert await asked("--agent", "try/terse.md") == ("Be terse.", "acme/small", "diverged")
    (rig.folder / "agents/ops.md").unlink()
    rig.configure(bot={"agent": None})
    assert "the agent ops is gone" in (await replay()).err
    assert column(await replay("--agent", "Assistant"), "agent") == ["assistant"]


async def test_a_run_that_had_to_call_exit_ends_there_again(rig, model, replay):
    done = calling("exit", {"status": "success", "message": "All green."})
    model.script(done, done)
    await rig.cli("run", "--until-exit", "Check it")

    (row,) = (await replay()).lines

    assert (row["outcome"], row["after"]) == ("same_calls", "All green.")
    assert sent(model.requests[1:]) == sent(model.requests[:1])


async def test_only_the_turns_with_that_rating_are_taken(rig, model, replay):
    for prompt in ("one", "two", "three"):
        await rig.cli("run", "--session", "nightly", prompt)
    await rig.cli("run", "unrated")
    async with SqliteStore(next(rig.folder.glob("data/*.db"))) as store:
        entries = enumerate(await read_log(store, "nightly@1"), 1)
        ends = [index for index, entry in entries if isinstance(entry, TurnEnded)]
        for turn, verdict in zip(ends, ("good", "bad"), strict=False):
            key = {"session": "nightly@1", "turn": turn, "person": "slack:U1"}
            rating = Rating(**key, verdict=verdict, agent="a", model="m", answered_at=0)
            ratings = [*await ratings_of(store, "nightly@1"), rating]
            await store.commit(keeping(await RATINGS.read(store, "nightly@1"), ratings))

    assert column(await replay("--rated", "BAD"), "prompt") == ["two"]
    assert column(await replay("--rated", "good"), "prompt") == ["one"]


async def test_it_reads_the_first_releases_logs(rig, slack, model, replay):
    shutil.copy(Path(__file__).parents[2] / "store/formats/1.sqlite", rig.folder / "old.db")
    rig.configure(store={"url": f"sqlite:///{rig.folder}/old.db"})

    hidden = await replay("--since", "all")
    done = await replay("--since", "all", "--direct", "--agent", "assistant")

    assert "in direct chats" in hidden.err
    assert "Where is db1?" not in column(hidden, "prompt")
    row = next(row for row in done.lines if row["prompt"] == "Where is db1?")
    assert row["before"].startswith("A long story.")
    assert [call.split()[0] for call in row["before_calls"]] == ["remember", "task"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--max-cost"),
        (["--max-cost", "1,5"], "is not an amount"),
        (["--max-cost", "1", "--since", "soon"], "--since cannot read"),
        (["--max-cost", "1", "--session", "nope"], "There is no session"),
        (["--max-cost", "1", "--agent", "asistant"], "assistant"),
        (["--max-cost", "1", "--agent", "gone.md"], "gone.md: it cannot be read"),
        (["--max-cost", "1", "--model", "fest"], "There is no model fest"),
        (["--max-cost", "1", "--model", "acme/unheard-of"], "has no known price"),
        (["--max-cost", "1", "--html", "no/such.html"], "--html cannot write"),
    ],
)
async def test_what_is_wrong_is_said_before_any_model_is_called(rig, model, flags, message):
    await rig.cli("run", "hello")

    done = await rig.cli("replay", *flags)

    assert done.code
    assert message in done.err
    assert (done.out, len(model.requests)) == ("", 1)


async def test_a_hooks_turn_is_offered_only_the_hooks_tools(rig, slack, model, replay, address):
    hook = {"to": f"slack:{slack.channel.channel}", "secret": "made-up-secret", "tools": ["look"]}
    await rig.start(http={"listen": address}, hooks={"alerts": hook})
    model.script("Looked into.")
    async with httpx.AsyncClient(headers={"Authorization": "Bearer made-up-secret"}) as client:
        await client.post(f"http://{address}/hooks/alerts", json={"text": "The disk is full."})
    await slack.server.shown("Looked into.")

    await replay()

    assert sent(model.requests[1:]) == sent(model.requests[:1])
    assert model.requests[1].tools == ["look", "read_output"]
