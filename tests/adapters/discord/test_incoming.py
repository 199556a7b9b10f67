"""What people say, as the inbox gets it."""

import time
from dataclasses import replace

import pytest

from trunkline.adapters.messages import Incoming, Place, Quoted, Upload
from trunkline.bot.testing.server import until


async def test_a_mention_arrives_with_its_place_and_sender(discord, adapter, inbox, member):
    channel = discord.channel()
    said = await discord.say(member, channel, "hello", mention=True)
    place = Place(channel=channel.channel, message=said.id, user=member.id, group=channel.group)
    assert await inbox.next() == Incoming(
        key=said.id,
        place=place,
        sender=member.id,
        sender_name="member",
        text="hello",
        mentioned=True,
        sent_at=pytest.approx(time.time(), abs=60),
    )


@pytest.mark.parametrize(
    ("typed", "text", "mentioned"),
    [
        ("<@{bot}> /model x", "/model x", True),
        ("<@!{bot}>, one\n\n  two", "one\n\n  two", True),
        ("{role} hello", "hello", True),
        ("{role} <@{bot}>: hello", "hello", True),
        ("what now? <@{bot}>", "what now?", True),
        ("can <@{bot}> help?", "can @bot help?", True),
        ("<@{bot}>", "", True),
        ("<@{bot}> ask <@42> about a < b & C:\\*", "ask <@42> about a < b & C:\\*", True),
        ("<@&42> @everyone <@{bot}1>", "<@&42> @everyone <@{bot}1>", False),
    ],
)
async def test_only_what_addresses_the_bot_is_removed(
    discord, adapter, inbox, member, channel, typed, text, mentioned
):
    names = {"bot": discord.bot.id, "role": discord.role_mention(channel)}
    await discord.say(member, channel, typed.format(**names))
    message = await inbox.next()
    assert (message.text, message.mentioned) == (text.format(**names), mentioned)


@pytest.mark.parametrize(
    ("word", "user"),
    [("<@42>", "42"), ("<@!42>,", "42"), ("<@&42>", None), ("<#42>", None), ("@member", None)],
)
def test_only_a_mention_of_a_person_names_a_user(build, word, user):
    assert build().mentioned_user(word) == user


async def test_a_direct_message_has_no_group_and_no_thread(discord, adapter, inbox, member):
    chat = discord.direct(member)
    said = await discord.say(member, chat, "hello")
    place = Place(channel=chat.channel, message=said.id, user=member.id, direct=True)
    assert (await inbox.next()).place == place


@pytest.mark.parametrize("forum", [False, True])
@pytest.mark.parametrize("announce", [True, False])
async def test_a_thread_is_placed_under_its_parent_and_answered_inside(
    discord, adapter, inbox, member, out, forum, announce
):
    parent = discord.channel(forum=forum)
    thread = await discord.thread(parent, announce=announce)
    await discord.say(member, thread, "first")
    await discord.say(member, discord.direct(member), "second")
    place = {m.text: m.place for m in (await inbox.next(), await inbox.next())}["first"]
    assert (place.channel, place.thread) == (parent.channel, thread.thread)
    assert place.group == parent.group
    await adapter.send(place, out("answer"))
    assert discord.posted[0].chat == thread


async def test_a_thread_from_before_the_login_needs_no_look_up(
    discord, listening, inbox, member, channel
):
    thread = await discord.thread(channel)
    async with listening():
        discord.calls.clear()
        await discord.say(member, thread, "hello")
        assert (await inbox.next()).place.thread == thread.thread
        assert discord.calls == []


async def test_a_reply_addresses_the_bot_unless_a_bot_wrote_it(
    discord, adapter, inbox, member, channel, out
):
    other = discord.person("alerts", bot=True)
    await adapter.send(Place(channel=channel.channel), out("ours"))
    await discord.say(member, channel, "thanks", reply_to=discord.posted[0])
    await discord.say(other, channel, "thanks", reply_to=discord.posted[0])
    await discord.say(other, channel, "look", mention=True)
    heard = [await inbox.next() for _ in range(3)]
    assert [(m.from_bot, m.mentioned) for m in heard] == [
        (False, True),
        (True, False),
        (True, True),
    ]


async def test_our_own_messages_previews_and_system_messages_are_not_passed_on(
    discord, adapter, inbox, member, channel, out
):
    await adapter.send(Place(channel=channel.channel), out("ours"))
    theirs = discord.world.draft(channel.channel, discord.world.users[member.id], "text")
    discord.world.publish(theirs, "MESSAGE_UPDATE")
    official = discord.world.add_user("Discord") | {"system": True}
    discord.world.publish(
        discord.world.draft(discord.direct(member).channel, official, "Community updates")
    )
    discord.world.publish(theirs | {"type": 18})  # "member started a thread"
    await discord.say(member, channel, "last")
    assert (await inbox.next()).text == "last"


async def test_a_message_delivered_again_has_the_same_key(discord, adapter, inbox, member, channel):
    await discord.redeliver(await discord.say(member, channel, "hello"))
    assert (await inbox.next()).key == (await inbox.next()).key


@pytest.mark.parametrize(
    ("typed", "for_others"),
    [
        ("<@42> please restart it", True),
        ("<@&42> please restart it", True),
        ("@here is anyone on it?", True),
        ("ask <@42> about it", False),
        ("<@42>'s deploy failed: why?", False),
        ("<@42> <@{bot}> which of you knows?", False),
        ("{role} what did <@42> deploy?", False),
    ],
)
async def test_words_are_for_others_if_they_open_with_another_name(
    discord, adapter, inbox, member, channel, typed, for_others
):
    text = typed.format(bot=discord.bot.id, role=discord.role_mention(channel))
    await discord.say(member, channel, text)
    assert (await inbox.next()).for_others == for_others
    await discord.say(member, discord.direct(member), text)
    assert not (await inbox.next()).for_others


async def test_a_reply_is_for_others_if_it_answers_a_colleague(
    discord, adapter, inbox, member, channel, out
):
    await adapter.send(Place(channel=channel.channel), out("ours"))
    bobs = await discord.say(discord.person("bob"), channel, "restarted")
    own = await discord.reply(member, bobs, "to Bob")
    await discord.say(member, channel, "<@42> look", reply_to=discord.posted[0])
    await discord.reply(member, bobs, "is that so?", mention=True)
    await discord.reply(member, own, "to myself")
    await discord.reply(member, await discord.alert(channel, "disk full"), "why?")
    await until(lambda: len(inbox.stored) == 7)
    assert [m.text for m in inbox.stored if m.for_others] == ["to Bob"]


@pytest.mark.parametrize("where", ["channel", "direct", "thread", "unannounced thread"])
async def test_an_edit_and_a_deletion_come_under_the_key_of_their_message(
    discord, adapter, inbox, member, channel, where
):
    chat = discord.direct(member) if where == "direct" else channel
    if "thread" in where:
        chat = await discord.thread(channel, announce=where == "thread")
    said = await discord.say(member, chat, "is it up")
    await discord.edit(said, "is it up?", mention=True)
    await discord.delete(said)
    first, edit, deletion = [await inbox.next() for _ in range(3)]
    assert (edit.change, edit.text, edit.mentioned) == ("edited", "is it up?", True)
    assert (edit.key, edit.place) == (first.key, first.place)
    assert (deletion.change, deletion.key) == ("deleted", first.key)
    assert deletion.place == replace(first.place, user=None)


async def test_an_update_that_is_no_new_edit_by_a_person_is_dropped(
    discord, adapter, inbox, member, channel
):
    said, alert = await discord.say(member, channel, "one"), await discord.alert(channel, "down")
    await discord.edit(said, "two")
    await discord.edit(alert, "up")
    pinned = discord.world.messages[said.id] | {"pinned": True}
    discord.world.publish(pinned, "MESSAGE_UPDATE")
    long_ago = {"edited_timestamp": "2020-01-01T00:00:00+00:00"}
    discord.world.publish(pinned | long_ago, "MESSAGE_UPDATE")
    purge = {"ids": [said.id, alert.id], "channel_id": channel.channel, "guild_id": channel.group}
    discord.gateway.dispatch("MESSAGE_DELETE_BULK", purge)
    changes = [(await inbox.next()).change for _ in range(5)]
    assert changes == [None, None, "edited", "deleted", "deleted"]


async def test_a_sticker_and_a_poll_arrive_as_words(discord, adapter, inbox, member):
    await discord.sticker(member, discord.direct(member), "wave")
    await discord.poll(member, discord.direct(member), "Roll back?", "Yes", "No")
    assert (await inbox.next()).text == "[sticker: wave]"
    assert (await inbox.next()).text == "[poll: Roll back?]\n- Yes\n- No"


async def test_a_reply_or_a_forward_brings_its_message(discord, adapter, inbox, member, channel):
    alert = await discord.alert(channel, f"Down in <#{channel.channel}>")
    await discord.reply(member, alert, "why?", mention=True)
    chart = await discord.say(member, channel, "look", files=[Upload("a.png", b"1")])
    await discord.forward(member, chart, discord.direct(member))
    await discord.reply(member, chart, "hm")
    heard = [await inbox.next() for _ in range(5)]
    alerted, reply, _, other = (each for each in heard if not each.place.direct)
    (forward,) = (each for each in heard if each.place.direct)
    assert (alerted.text, alerted.from_bot) == (f"Down in <#{channel.channel}>", True)
    assert reply.replied_to == Quoted(id=alert.id, author="monitor", text="Down in #channel")
    assert forward.replied_to.text == other.replied_to.text == "look\n[file: a.png]"
    assert ([file.name for file in forward.attachments], other.mentioned) == (["a.png"], False)


async def test_a_bots_embeds_and_layout_are_its_text_but_a_link_preview_is_nobodys(
    discord, adapter, inbox, member, channel
):
    embed = {
        "type": "rich",
        "title": "FIRING",
        "description": discord.mention(discord.bot),
        "fields": [{"name": "host", "value": "db1", "inline": True}],
        "footer": {"text": "Grafana"},
    }
    layout = {"type": 17, "id": 1, "components": [{"type": 10, "id": 2, "content": "Build 7"}]}
    for author, content, rows in (
        (discord.person("ci", bot=True), "", [layout]),
        (member, "a", []),
    ):
        draft = discord.world.draft(channel.channel, discord.world.users[author.id], content)
        discord.world.publish(draft | {"embeds": [embed], "components": rows})
    bots, persons = await inbox.next(), await inbox.next()
    assert bots.text == f"Build 7\nFIRING\n{embed['description']}\nhost: db1\nGrafana"
    assert (bots.mentioned, persons.text) == (False, "a")
