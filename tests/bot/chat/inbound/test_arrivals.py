"""Whose words reach the model, and who gets a place in line."""

import asyncio

import pytest

from trunkline.adapters.messages import Place, Upload
from trunkline.bot.app.assembly import load_config
from trunkline.bot.chat.inbound.threads import COMPANY, thread_name
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import all_records
from trunkline.bot.store.writes import Put
from trunkline.bot.testing import Fault, Reply, until

WITH_HISTORY = pytest.mark.parametrize("team", ["slack", "discord"], indirect=True)


@pytest.mark.parametrize("where", ["direct", "mention first", "mention last"])
async def test_a_paste_that_the_client_cut_is_one_turn(rig, telegram, model, where):
    await rig.start()
    model.default = lambda _: "Read."
    server, member = telegram.server, telegram.member
    chat = telegram.direct(member) if where == "direct" else telegram.channel
    start, middle, end = "a" * 4000, "/new\n" + "b" * 2500, "the end"
    await server.say(member, chat, start, mention=where == "mention first")
    await server.say(member, chat, middle)
    await server.say(member, chat, end + " @LoopbackBot" * (where == "mention last"))
    await telegram.tell(member, chat, "and another thing")
    await until(lambda: len(model.requests) == 2)
    assert model.requests[0].last.endswith(f"{start}\n{middle}\n{end}")
    assert model.requests[1].last.endswith("and another thing")


async def test_messages_that_are_forwarded_together_are_one_turn(rig, telegram, model):
    await rig.start()
    chat = telegram.direct(telegram.member)
    for name in ("Ann", "Bob"):
        origin = {"type": "hidden_user", "sender_user_name": name, "date": 1}
        fields = {"text": f"{name} is on call", "forward_origin": origin}
        await telegram.server.send_fields(telegram.member, chat, fields)
    await telegram.ask(telegram.member, chat, "next", "You said: next")
    forwards, _ = model.requests
    assert '> "Ann": Ann is on call\n> "Bob": Bob is on call' in forwards.last


async def test_a_sticker_or_a_rich_message_gets_an_answer(rig, telegram):
    await rig.start()
    send, member = telegram.server.send_fields, telegram.member
    image = {"file_id": "s", "file_unique_id": "s", "width": 512, "height": 512}
    kind = {"type": "regular", "is_animated": False, "is_video": False}
    sticker = {"sticker": {**image, **kind, "emoji": "👍"}}
    await telegram.after(send(member, telegram.direct(member), sticker), "[sticker: 👍]")
    words = [{"type": "mention", "text": "@LoopbackBot", "username": "LoopbackBot"}, " why?"]
    rich = {"rich_message": {"blocks": [{"type": "paragraph", "text": words}]}}
    await telegram.after(send(member, telegram.channel, rich), "why?")


@pytest.mark.parametrize("follow", [None, True])
async def test_words_for_a_colleague_in_a_followed_thread_are_left_alone(rig, team, model, follow):
    follow = True if team.name == "telegram" else follow  # a topic is followed only if that is set
    await rig.start(adapters={team.name: {"follow_threads": follow}})
    model.default = lambda _: "Noted."
    server, thread = team.server, await team.thread()
    await team.ask(team.member, thread, "what broke?", "Noted.")
    await server.say(team.member, thread, f"{server.mention(team.colleague)} please restart it")
    aside = f"should {server.mention(team.colleague)} do it?"
    await team.after(server.say(team.member, thread, aside), "Noted.")
    _, second = model.requests
    assert second.last.endswith("should @colleague do it?")
    assert ("please restart it" in second.last) == (team.name != "telegram")


@WITH_HISTORY
async def test_what_is_left_out_of_a_long_thread_is_said(rig, team, model):
    await rig.start()
    model.default = lambda _: "In short."
    thread = await team.thread()
    for number in range(120):
        await team.server.say(team.colleague, thread, f"reply {number}.")
    answer = await team.ask(team.member, thread, "summarise this", "In short.")
    asked = model.requests[-1].last
    assert [n for n in range(1, 120) if f"reply {n}." in asked] == list(range(70, 120))
    left_out = {"slack": 71, "discord": 69}[team.name]  # two more open the thread on Slack
    assert f"({left_out} more are left out here)" in asked
    await until(lambda: f"I left out {left_out} of its older messages" in answer.text)


async def test_a_thread_behind_a_rate_limit_is_waited_for_or_stays_unread(rig, slack, model):
    await rig.start()
    model.default = lambda _: "Noted."
    server, thread = slack.server, await slack.thread()
    await server.acknowledged(await server.say(slack.colleague, thread, "disk full"))
    server.fail("history", Fault("rate_limit", retry_after=60))
    await slack.ask(slack.member, thread, "why?", "could not be read")
    server.fail("history", Fault("rate_limit", retry_after=1))
    await slack.tell(slack.member, thread, "well?")
    await until(lambda: len(model.requests) == 2)
    assert "disk full" in model.requests[-1].last


async def test_strangers_take_no_place_in_line(rig, team, model):
    people = [team.member.id]
    await rig.start(adapters={team.name: {"allow": people, "scope": "channel"}})
    model.script(Reply("held", delay=3600))
    await team.tell(team.member, team.channel, "slow")
    await until(lambda: model.requests)
    for number in range(51):
        for stranger in (team.visitor, team.colleague):
            last = await team.tell(stranger, team.channel, f"m{number}")
    await team.server.acknowledged(last)
    await team.tell(team.member, team.channel, "mine")
    await team.ask(team.member, team.channel, "/status", "Queued: 1")
    await until(lambda: sum("do not have access" in p.text for p in team.server.posted) == 2)


@pytest.mark.parametrize("kind", ["held", "server_error"])
async def test_a_failing_look_up_loses_no_message_and_lets_no_stranger_in(rig, slack, model, kind):
    await rig.start()
    server, fault = slack.server, Fault(kind)
    server.fail("profile", fault, fault)
    mine = await slack.tell(slack.member, slack.channel, "mine")
    theirs = await slack.tell(slack.visitor, slack.channel, "theirs")
    await asyncio.gather(server.acknowledged(mine), server.acknowledged(theirs))
    fault.release.set()
    await server.shown("mine")
    await server.shown("do not have access")
    assert len(model.requests) == 1


async def test_one_member_cannot_fill_a_shared_queue(rig, telegram, model):
    await rig.start()
    model.script(Reply("held", delay=3600))
    for number in range(51):
        await telegram.tell(telegram.member, telegram.channel, f"m{number}")
    await telegram.ask(telegram.member, telegram.channel, "more", "last places for other people")
    await telegram.tell(telegram.colleague, telegram.channel, "mine")
    await telegram.ask(telegram.colleague, telegram.channel, "/status", "Queued: 51")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1252", "utf-8-sig"])
async def test_a_spreadsheets_csv_is_read(rig, telegram, model, encoding):
    await rig.start()
    table = "Name;Stadt;Betrag\nMüller;Köln;12,50 €\nPeña;Århus;3"
    files, chat = [Upload("a.csv", table.encode(encoding))], telegram.direct(telegram.member)
    await telegram.ask(telegram.member, chat, "sum", "You said", files=files)
    assert f"```\n{table}\n```" in model.requests[0].last


@WITH_HISTORY
async def test_a_cursor_that_cannot_be_decoded_ends_no_backfill(rig, team, model):
    await rig.start()
    for chat in (team.channel, team.other_channel):
        await team.ask(team.member, chat, "hello", "hello")
    await rig.stop()
    async with open_store(load_config(rig.configure()).store_url) as store:
        async for key, _ in all_records(store, "cursor/"):
            if team.other_channel.channel in key:
                await store.commit([Put(f"cursor/{key}", b"{}")])
    if team.name == "slack":
        team.server.events.retry_seconds, team.server.events.wait_seconds = (), 0
    await team.tell(team.member, team.channel, "missed")
    await rig.start()
    await team.server.shown("missed")
    await team.ask(team.member, team.other_channel, "live", "live")


async def break_thread(rig, team, channel, thread):
    """Every message of this thread then raises when it arrives."""
    key = COMPANY.key(thread_name(team.name, Place(channel=channel, thread=thread)))
    async with open_store(load_config(rig.configure()).store_url) as store:
        await store.commit([Put(key, b"\xff")])


async def test_a_message_that_always_raises_holds_up_no_other(rig, team, caplog):
    await rig.start()
    thread = await team.thread()
    await break_thread(rig, team, thread.channel, thread.thread)
    await team.tell(team.member, thread, "broken")
    await team.ask(team.member, team.channel, "next", "next")
    await until(lambda: "UnicodeDecodeError" in caplog.text)


async def test_a_missed_message_that_always_raises_hides_no_later_one(rig, slack):
    await rig.start()
    await slack.ask(slack.member, slack.channel, "hello", "hello")
    await rig.stop()
    slack.server.events.retry_seconds, slack.server.events.wait_seconds = (), 0
    broken = await slack.tell(slack.member, slack.channel, "broken")
    await slack.server.acknowledged(await slack.tell(slack.member, slack.channel, "missed"))
    await break_thread(rig, slack, slack.channel.channel, broken.id)
    await rig.start()
    await slack.server.shown("missed")


async def test_backfill_leaves_half_of_slacks_limit_to_live_messages(rig, slack, model):
    await rig.start(limits={"shutdown_seconds": 20})  # or unsent replies hold up the live one
    for _ in range(30):
        await slack.tell(slack.member, slack.channel, "hello")
    await until(lambda: sum("hello" in post.text for post in slack.server.posted) == 30)
    thread = await slack.thread()
    await rig.stop()
    slack.server.calls.clear()
    await rig.start(adapters={"slack": {"rate_limit": True}}, limits={"shutdown_seconds": 0})
    await until(lambda: slack.server.calls.count("history") >= 25)
    await slack.ask(slack.member, thread, "live", "live")
    assert slack.server.calls.count("history") == 26
