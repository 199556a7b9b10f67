"""What the inbox refuses, and how the slots are shared."""

import asyncio
import sqlite3
from contextlib import closing

from trunkline.bot.testing import Reply, until


async def test_too_many_messages_get_one_sentence_and_stop_still_works(rig, telegram, model):
    await rig.start(limits={"messages_per_minute": 2})
    chat = telegram.direct(telegram.member)
    for text in "abcde":
        await telegram.tell(telegram.member, chat, text)
    await telegram.server.shown("You said: b")
    await telegram.ask(telegram.member, chat, "/stop", "Nothing is running.")
    await telegram.ask(telegram.colleague, telegram.direct(telegram.colleague), "f", "You said: f")

    assert [request.last for request in model.requests] == ["a", "b", "f"]
    assert sum("2 messages a minute" in post.text for post in telegram.server.posted) == 1


async def test_a_full_queue_refuses_a_message_but_not_a_command(rig, telegram, model):
    await rig.start()
    chat = telegram.direct(telegram.member)
    model.script(Reply("held", delay=3600))
    for number in range(101):
        await telegram.tell(telegram.member, chat, f"m{number}")
    await telegram.ask(telegram.member, chat, "one too many", "100 messages are already waiting")
    await telegram.ask(telegram.member, chat, "/status", "Queued: 100")


async def test_a_message_past_the_text_limit_is_refused(rig, model):
    done = await rig.cli("chat", stdin="x" * 100_001 + "\n" + "y" * 100_000 + "\n")
    assert "the limit is 100,000 characters" in done.out
    assert [len(request.last) for request in model.requests] == [100_000]


async def test_one_busy_person_leaves_slots_for_the_others(rig, slack, model):
    await rig.start(limits={"concurrent_turns": 4})
    hold = asyncio.Event()
    model.default = lambda asked: Reply("at last", hold=hold) if "busy" in asked.last else "Served."
    for _ in range(8):
        await slack.tell(slack.member, slack.channel, "busy")
    await until(lambda: len(model.requests) == 3)
    await slack.ask(slack.colleague, slack.other_channel, "me too", "Served.")
    assert len(model.requests) == 4

    hold.set()
    await until(lambda: sum(post.text == "at last" for post in slack.server.posted) == 8)


async def test_turns_that_wait_for_a_share_are_not_claimed_again_and_again(rig, slack, model):
    await rig.start(limits={"concurrent_turns": 4})
    held = Reply("at last", hold=asyncio.Event())
    model.default = lambda asked: held
    for _ in range(30):
        await slack.server.acknowledged(await slack.tell(slack.member, slack.channel, "busy"))
    await asyncio.sleep(1.5)
    with closing(sqlite3.connect(rig.folder / "data/trunkline.db")) as db:
        claims = db.execute("SELECT token FROM items WHERE queue = 'turn'").fetchall()
    assert claims == [(1,)] * 30

    held.hold.set()
    await until(lambda: sum(post.text == "at last" for post in slack.server.posted) == 30, 10)
