import pytest

from trunkline.adapters.messages import Outgoing, Place, Quoted, Upload

pytestmark = pytest.mark.usefixtures("adapter")

NEWS = {"id": -1007, "type": "channel", "title": "News"}
ORIGINS = {
    "visitor": {"type": "user", "sender_user": {"id": 5, "is_bot": False, "first_name": "visitor"}},
    "hidden": {"type": "hidden_user", "sender_user_name": "hidden"},
    "Team": {"type": "chat", "sender_chat": {"id": -1, "type": "group", "title": "Team"}},
    "News": {"type": "channel", "chat": NEWS, "message_id": 4},
    "someone": {"type": "unheard_of"},
}


async def test_a_reply_carries_the_alert_that_it_answers(telegram, adapter, inbox, member, group):
    alert = await telegram.alert(group, f"Disk full, {telegram.mention(member)}")
    await telegram.reply(member, alert, "why?", mention=True)
    message = await inbox.next()
    assert (message.text, message.mentioned) == ("why?", True)
    assert message.replied_to == Quoted(id=alert.id, author="Monitor", text="Disk full, @member")
    assert await adapter.earlier(message.place, None, 10) == []


async def test_a_topics_opening_is_no_context(telegram, inbox, member, group):
    await telegram.say(member, await telegram.thread(group), "hi", mention=True)
    assert (await inbox.next()).replied_to is None


async def test_a_reply_to_a_file_brings_the_file(telegram, adapter, inbox, member, group):
    log = await telegram.say(member, group, "look", files=[Upload("app.log", b"plum")])
    await telegram.reply(telegram.person("colleague"), log, "what is it?", mention=True)
    _, message = await inbox.next(), await inbox.next()
    assert message.replied_to.text == "look\n[file: app.log]"
    assert [await adapter.download(file, 10) for file in message.attachments] == [b"plum"]


async def test_a_reply_to_another_chat_carries_its_passage(telegram, inbox, member, group):
    reply = {"external_reply": {"origin": ORIGINS["News"] | {"date": 1}}}
    quote = {"quote": {"text": "it is down", "position": 0}}
    await telegram.send_fields(member, group, {"text": "true?"} | reply | quote)
    assert (await inbox.next()).replied_to == Quoted(id="", author="News", text="it is down")


async def test_a_forward_is_quoted_and_neither_addresses_nor_commands(
    telegram, inbox, member, group
):
    for author, origin in ORIGINS.items():
        command = {"type": "bot_command", "offset": 0, "length": 20}
        fields = {"text": "/approve@LoopbackBot 7", "entities": [command]}
        await telegram.send_fields(member, group, fields | {"forward_origin": origin | {"date": 1}})
        message = await inbox.next()
        assert (message.text, message.mentioned, message.native) == ("", False, False)
        assert message.replied_to == Quoted(id="", author=author, text="/approve@LoopbackBot 7")


async def test_a_text_mention_becomes_a_name_with_no_call(telegram, adapter, inbox, member, group):
    visitor = telegram.person("second visitor")
    await telegram.say(member, group, f"ask {telegram.mention(visitor)} about a_b", mention=True)
    message = await inbox.next()
    assert await adapter.readable(message.place, message.text) == "ask @second visitor about a_b"
    assert telegram.calls == []


async def test_the_messages_of_an_album_share_its_name(telegram, inbox, member, group):
    files = [Upload(f"{number}.png", b"png") for number in range(3)]
    await telegram.say(member, group, "compare", mention=True, files=files)
    await telegram.say(member, group, "", files=files[:1])
    first, second, third, alone = [await inbox.next() for _ in range(4)]
    assert first.album == second.album == third.album != alone.album == ""
    assert [first.text, second.text, third.text] == ["compare", "", ""]


@pytest.mark.parametrize("direct", [False, True])
async def test_what_follows_a_summary_replies_to_it(telegram, adapter, member, group, direct):
    place = Place(channel=(telegram.direct(member) if direct else group).channel, direct=direct)
    summary = await adapter.send(place, Outgoing(key="k", text="Disk full"))
    thread = await adapter.open_thread(place, summary, "Disk full")
    assert await adapter.open_thread(place, summary, "Disk full") == thread
    await adapter.send(thread, Outgoing(key="l", text="It is the logs"))
    assert [posted.reply_to for posted in telegram.posted] == [None, summary]


async def test_a_rich_alert_is_read_for_its_words(telegram, inbox, member, group):
    link = {"type": "url", "text": "graph", "url": "https://example.test/g"}
    blocks = [
        {"type": "paragraph", "text": ["Disk ", {"type": "bold", "text": "full"}, ": ", link]},
        {"type": "divider"},
        {"type": "list", "items": [{"blocks": [{"type": "paragraph", "text": "db-1"}]}]},
        {"type": "table", "cells": [[{"text": "used"}, {"text": "99%"}]]},
    ]
    origin = ORIGINS["News"] | {"date": 1}
    fields = {"rich_message": {"blocks": blocks}, "forward_origin": origin}
    await telegram.send_fields(member, group, fields)
    text = (await inbox.next()).replied_to.text
    assert text == "Disk full: graph (https://example.test/g)\ndb-1\nused | 99%"


async def test_a_reply_to_a_poll_or_to_something_unheard_of_arrives(telegram, inbox, member, group):
    options = [{"persistent_id": text, "text": text, "voter_count": 0} for text in ("Yes", "No")]
    flags = ("is_closed", "is_anonymous", "allows_multiple_answers", "allows_revoting")
    rest = {"id": "1", "type": "regular", "total_voter_count": 0, "members_only": False}
    poll = {
        "poll": {"question": "Deploy?", "options": options, **rest, **dict.fromkeys(flags, False)}
    }
    for fields, text in [(poll, "Deploy?\n- Yes\n- No"), ({"dice": {"unheard_of": 1}}, "")]:
        said = await telegram.send_fields(member, group, fields)
        await telegram.reply(member, said, "well?", mention=True)
        if text:
            assert (await inbox.next()).text == text
        assert (await inbox.next()).replied_to == Quoted(id=said.id, author="member", text=text)
