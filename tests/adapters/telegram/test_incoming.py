import time

import pytest

from trunkline.adapters.messages import (
    Button,
    Incoming,
    MenuEntry,
    Outgoing,
    Place,
    Quoted,
    Upload,
)

pytestmark = pytest.mark.usefixtures("adapter")
ANN = {"id": 7, "is_bot": False, "first_name": "Ann"}


NEWS = {"id": -1007, "type": "channel", "title": "News"}
ORIGINS = {
    "visitor": {"type": "user", "sender_user": {"id": 5, "is_bot": False, "first_name": "visitor"}},
    "hidden": {"type": "hidden_user", "sender_user_name": "hidden"},
    "Team": {"type": "chat", "sender_chat": {"id": -1, "type": "group", "title": "Team"}},
    "News": {"type": "channel", "chat": NEWS, "message_id": 4},
    "someone": {"type": "unheard_of"},
}


async def test_a_direct_message_arrives_with_its_sender_and_place(telegram, inbox, member):
    said = await telegram.say(member, telegram.direct(member), "a < b & c\n  next line")
    assert await inbox.next() == Incoming(
        key=f"{member.id}:{said.id}",
        place=Place(channel=member.id, message=said.id, user=member.id, direct=True),
        sender=member.id,
        sender_name="member",
        text="a < b & c\n  next line",
        sent_at=pytest.approx(time.time(), abs=60),
    )


@pytest.mark.parametrize(
    ("typed", "text", "mentioned", "native"),
    [
        ("just chatting", "just chatting", False, False),
        ("@LoopbackBot hi\nthere", "hi\nthere", True, False),
        ("@loopbackbot, hi", "hi", True, False),
        ("@LoopbackBot", "", True, False),
        ("😀😀 hi @LoopbackBot", "😀😀 hi", True, False),
        ("is @LoopbackBot awake?", "is @LoopbackBot awake?", True, False),
        ("<@900> hi", "hi", True, False),
        ("@LoopbackBot2 hi", "@LoopbackBot2 hi", False, False),
        ("write to me@LoopbackBot", "write to me@LoopbackBot", False, False),
        ("@LoopbackBot /model x", "/model x", True, False),
        ("/model@LoopbackBot fast -c", "/model fast -c", True, True),
        ("/Model@LOOPBACKBOT\nfast", "/Model\nfast", True, True),
        ("/roll-back@LoopbackBot", "/roll-back", True, True),
        ("/model fast", "/model fast", False, True),
        ("/start", "/start", False, True),
        ("/etc/hosts is wrong", "/etc/hosts is wrong", False, False),
        ("try /model", "try /model", False, False),
    ],
)
async def test_group_text_is_read_for_mentions_and_commands(
    telegram, inbox, member, group, typed, text, mentioned, native
):
    await telegram.say(member, group, typed)
    message = await inbox.next()
    assert (message.text, message.mentioned, message.native) == (text, mentioned, native)
    assert message.place.group == message.place.channel == group.channel


async def test_other_bots_commands_notices_and_our_own_words_are_dropped(
    telegram, inbox, member, group
):
    await telegram.say(member, group, "/model@OtherBot fast")
    await telegram.thread(group)
    await telegram.send_fields(member, group, {"new_chat_title": "Ops"})
    await telegram.send_fields(member, group, {"from": telegram.me, "text": "an echo"})
    await telegram.say(member, group, "last")
    assert (await inbox.next()).text == "last"


async def test_the_start_button_asks_for_help_unless_the_bot_has_that_command(
    telegram, inbox, member
):
    await telegram.command(member, telegram.direct(member), "/start")
    assert (await inbox.next()).text == "/help"
    await telegram.command(member, telegram.direct(member), "/start from-a-link")
    assert (await inbox.next()).text == "/help"
    inbox.menu.append(MenuEntry("start", "Start a deployment"))
    await telegram.command(member, telegram.direct(member), "/start")
    assert (await inbox.next()).text == "/start"


async def test_a_text_mention_is_one_word_that_names_its_person(
    telegram, adapter, inbox, member, group
):
    visitor = telegram.person("second 😀 visitor")
    await telegram.command(member, group, f"/access grant {telegram.mention(visitor)} now")
    words = (await inbox.next()).text.split()
    assert [adapter.mentioned_user(word) for word in words] == [None, None, visitor.id, None]


async def test_a_number_names_a_person_and_a_username_does_not(adapter):
    words = ["42", "@user1001", "-100123", "٤٢", ""]
    assert [adapter.mentioned_user(word) for word in words] == ["42", None, None, None, None]


async def test_a_link_keeps_its_address(telegram, inbox, member, group):
    link = {"type": "text_link", "offset": 7, "length": 4, "url": "https://example.test/log"}
    await telegram.send_fields(member, group, {"text": "😀 see this!", "entities": [link]})
    assert (await inbox.next()).text == "😀 see this (https://example.test/log)!"


async def test_a_reply_to_the_bot_addresses_it_unless_a_bot_replies(
    telegram, adapter, inbox, member, group
):
    await adapter.send(Place(channel=group.channel), Outgoing(key="k", text="hello"))
    other = telegram.person("other", bot=True)
    await telegram.say(member, group, "thanks", reply_to=telegram.posted[0])
    await telegram.say(other, group, "thanks", reply_to=telegram.posted[0])
    await telegram.say(other, group, "thanks", mention=True)
    seen = [await inbox.next() for _ in range(3)]
    assert [(m.from_bot, m.mentioned) for m in seen] == [(False, True), (True, False), (True, True)]


async def test_a_topic_that_the_bot_opened_does_not_address_it(telegram, inbox, member, group):
    opening = {
        "message_id": 2,
        "date": 1,
        "chat": {"id": int(group.channel), "type": "supergroup"},
        "from": telegram.me,
        "forum_topic_created": {"name": "Alerts", "icon_color": 0},
    }
    await telegram.send_fields(member, group, {"text": "hi", "reply_to_message": opening})
    assert not (await inbox.next()).mentioned


async def test_a_topic_is_answered_in_that_topic(telegram, adapter, inbox, member, group):
    topic = await telegram.thread(group)
    said = await telegram.say(member, topic, "hi", mention=True)
    message = await inbox.next()
    assert (message.place.thread, message.in_topic) == (topic.thread, True)
    await adapter.send(message.place, Outgoing(key="k", text="hello"))
    assert (await telegram.shown("hello", topic)).reply_to == said.id


async def test_a_chain_of_replies_in_general_is_answered_in_general(
    telegram, adapter, inbox, member, group
):
    await adapter.send(Place(channel=group.channel, thread="1"), Outgoing(key="k", text="first"))
    await telegram.say(member, group, "more", reply_to=telegram.posted[0])
    message = await inbox.next()
    assert (message.place.thread, message.in_topic) == (None, False)
    await adapter.send(message.place, Outgoing(key="l", text="second"))
    assert [posted.chat for posted in telegram.posted] == [group, group]


async def test_those_who_speak_for_a_chat_are_neither_each_other_nor_a_person(
    telegram, adapter, inbox, group
):
    await telegram.say_anonymously(group, "hi")
    await telegram.say_anonymously(group, "hi", title="on call")
    await telegram.say_anonymously(telegram.channel(), "hi")
    await telegram.say_as_channel(-1007, group, "hi")
    await telegram.say_as_channel(-1008, group, "hi")
    await telegram.say_as_channel(-1009, group, "hi", automatic=True)
    seen = [await inbox.next() for _ in range(6)]
    assert len({message.sender for message in seen}) == 6
    assert [message.sender for message in seen if message.from_bot] == ["channel-1009"]
    for message in seen:
        assert message.sender[0].isalpha()
        assert (await adapter.profile(message.place, message.sender)).standing == "none"


async def test_a_key_is_the_same_on_redelivery_and_differs_between_chats(
    telegram, inbox, member, group
):
    said = await telegram.say(member, group, "hi")
    await telegram.redeliver(said)
    assert (await telegram.say(member, telegram.channel(), "hi")).id == said.id
    first, again, elsewhere = [(await inbox.next()).key for _ in range(3)]
    assert first == again != elsewhere


async def test_each_click_is_its_clickers_command_in_the_buttons_place(
    telegram, adapter, inbox, member, group
):
    topic = await telegram.thread(group)
    card = Outgoing(key="k", text="Run it?", buttons=(Button("Yes", "/approve 7"),))
    await adapter.send(Place(channel=group.channel, thread=topic.thread), card)
    await telegram.click(member, telegram.posted[0], "Yes")
    await telegram.click(member, telegram.posted[0], "Yes")
    first, second = await inbox.next(), await inbox.next()
    assert (first.text, first.native, first.mentioned) == ("/approve 7", True, True)
    assert (first.sender, first.place.thread) == (member.id, topic.thread)
    assert first.key != second.key


async def test_a_file_comes_with_its_caption(telegram, adapter, inbox, member, group):
    await telegram.say(member, group, "read it", mention=True, files=[Upload("a.txt", b"plum")])
    message = await inbox.next()
    (file,) = message.attachments
    assert (message.text, message.mentioned) == ("read it", True)
    assert (file.name, file.media_type, file.size) == ("a.txt", "text/plain", 4)
    assert await adapter.download(file, limit=4) == b"plum"


async def test_a_photo_is_taken_at_its_largest_size(telegram, inbox, member, group):
    sizes = [
        {"file_id": name, "file_unique_id": name, "width": side, "height": side}
        for name, side in [("small", 90), ("large", 1280)]
    ]
    await telegram.send_fields(member, group, {"photo": sizes})
    (photo,) = (await inbox.next()).attachments
    assert (photo.ref, photo.media_type) == ("large", "image/jpeg")


async def test_a_name_that_the_menu_respells_is_read_back(telegram, inbox, member, group):
    inbox.menu += [MenuEntry(name, "") for name in ("roll-back", "a-b", "a_b")]
    for line in ("/Roll_back my_app", "/a_b"):
        await telegram.command(member, group, line)
    assert [(await inbox.next()).text for _ in range(2)] == ["/roll-back my_app", "/a_b"]


def picture(name):
    return {"file_id": name, "file_unique_id": name, "width": 90, "height": 90}


def paragraphs(*texts):
    return {"rich_message": {"blocks": [{"type": "paragraph", "text": text} for text in texts]}}


async def test_a_rich_message_is_read_with_its_mentions_commands_and_files(
    telegram, inbox, member, group
):
    bot = {"type": "bold", "text": {"type": "mention", "text": "@LoopbackBot"}}
    ann = {"type": "text_mention", "text": "Ann", "user": ANN}
    fields = paragraphs(["😀 ask ", ann], [{"type": "custom_emoji", "alternative_text": "🔥"}])
    task = {"label": "1.", "has_checkbox": True, "blocks": [{"text": "drain"}]}
    fields["rich_message"]["blocks"] += [
        {"type": "list", "items": [task]},
        {"type": "photo", "photo": [picture("p")], "caption": {"text": ["graph ", bot]}},
    ]
    await telegram.send_fields(member, group, fields)
    message = await inbox.next()
    assert (message.text, message.mentioned) == ("😀 ask <@7|Ann>\n🔥\n1. [ ] drain\ngraph", True)
    assert [file.ref for file in message.attachments] == ["p"]

    command = {"type": "bot_command", "text": "/model@LoopbackBot", "bot_command": "model"}
    await telegram.send_fields(member, group, paragraphs([command, " fast"]))
    message = await inbox.next()
    assert (message.text, message.mentioned, message.native) == ("/model fast", True, True)


async def test_whatever_is_sent_in_a_direct_chat_arrives_as_words(telegram, inbox, member):
    spot = {"location": {"latitude": 1.5, "longitude": 2}}
    venue = spot | {"title": "DC", "address": "Quay"}
    sticker = picture("s") | {"type": "regular", "is_animated": False, "is_video": False}
    checklist = {"title": "Deploy", "tasks": [{"id": 1, "text": "drain"}]}
    await telegram.send_fields(member, telegram.direct(member), {"pinned_message": {}})
    for fields, text in [
        ({"sticker": sticker}, "[sticker]"),
        (spot, "[location: 1.5, 2.0]"),
        (spot | {"venue": venue}, "[location: DC, Quay, at 1.5, 2.0]"),
        ({"contact": {"first_name": "Ann", "phone_number": "555"}}, "[contact: Ann, 555]"),
        ({"checklist": checklist}, "Deploy\n- drain"),
        ({"hologram": {}}, "[a kind of message that cannot be read here]"),
    ]:
        await telegram.send_fields(member, telegram.direct(member), fields)
        assert (await inbox.next()).text == text


async def test_a_reply_to_a_colleague_is_for_others_and_one_to_oneself_is_not(
    telegram, inbox, member, group
):
    said = await telegram.say(member, group, "@colleague look")
    await telegram.reply(member, said, "and this")
    await telegram.reply(telegram.person("colleague"), said, "done")
    await telegram.reply(telegram.person("other"), said, "true?", mention=True)
    assert [(await inbox.next()).for_others for _ in range(4)] == [True, False, True, False]


async def test_only_what_closely_follows_a_long_text_is_its_rest(telegram, inbox, member, group):
    async def album(text, date, person=member):
        await telegram.send_fields(person, group, {"text": text, "date": date})
        return (await inbox.next()).album

    assert not await album("short", 100)
    first = await album("x" * 4096, 100)
    assert not await album("hi", 100, telegram.person("colleague"))
    assert await album("rest", 101) == first != ""
    assert not await album("short", 101)
    assert await album("x" * 4096, 101) not in ("", first)
    assert not await album("later", 110)

    await telegram.say(member, group, "x" * 4096)
    await telegram.say(member, group, "/stop")
    assert [(await inbox.next()).native for _ in range(2)] == [False, True]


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


async def test_a_poll_arrives_without_the_fields_that_only_a_new_server_sends(
    telegram, inbox, member, group
):
    poll = {"question": "Deploy?", "options": [{"text": "Yes"}, {"text": "No"}]}
    said = await telegram.send_fields(member, group, {"poll": poll})
    await telegram.reply(member, said, "well?", mention=True)
    assert (await inbox.next()).text == "Deploy?\n- Yes\n- No"
    assert (await inbox.next()).replied_to.text == "Deploy?\n- Yes\n- No"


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
