import asyncio
import time
from dataclasses import replace

import pytest

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Incoming, Place, Upload
from trunkline.bindings.errors import Unavailable
from trunkline.bot.testing.platform import Fault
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


async def test_a_burst_past_the_backlog_is_stored_in_order(
    discord, adapter, inbox, member, channel
):
    texts = [str(number) for number in range(2500)]
    for text in texts:
        await discord.say(member, channel, text)
    await until(lambda: len(inbox.stored) == len(texts))
    assert [message.text for message in inbox.stored] == texts


async def test_messages_wait_in_order_while_the_inbox_fails(
    discord, adapter, inbox, member, channel, caplog
):
    async def fail(message):
        raise OSError("the disk is full")

    inbox.before_storing = fail
    await discord.say(member, channel, "one")
    await until(lambda: inbox.offered)
    await discord.say(member, channel, "two")
    await discord.say(member, discord.channel(), "elsewhere")
    await until(lambda: len(inbox.offered) > 3)
    inbox.before_storing = None
    await until(lambda: len(inbox.stored) == 3)
    assert [m.text for m in inbox.stored if m.text != "elsewhere"] == ["one", "two"]
    assert [str(r.exc_info[1]) for r in caplog.records if r.exc_info] == ["the disk is full"]


async def test_a_message_that_can_never_be_stored_is_skipped_and_delays_no_other_channel(
    discord, adapter, inbox, member, channel, caplog
):
    async def fail(message):
        if message.text == "bad":
            raise ValueError("unstorable")

    inbox.before_storing = fail
    await discord.say(member, channel, "bad")
    await discord.say(member, channel, "later")
    await discord.say(member, discord.channel(), "elsewhere")
    assert [(await inbox.next()).text for _ in range(2)] == ["elsewhere", "later"]
    assert "has skipped an event" in caplog.text


async def test_a_file_is_fetched_without_the_token_and_within_the_limit(
    discord, adapter, inbox, member, channel
):
    await discord.say(member, channel, "", files=[Upload("chart.png", b"12345")])
    (file,) = (await inbox.next()).attachments
    assert (file.name, file.media_type, file.size) == ("chart.png", "image/png", 5)
    assert await adapter.download(file, 5) == b"12345"
    assert discord.refusals == []
    with pytest.raises(Rejected, match="larger than 4 bytes"):
        await adapter.download(file, 4)
    discord.world.files.update(dict.fromkeys(discord.world.files, b"more than was declared"))
    with pytest.raises(Rejected, match="larger than 5 bytes"):
        await adapter.download(file, 5)
    discord.world.files.update(dict.fromkeys(discord.world.files, b"<!DOCTYPE html>Sign in"))
    with pytest.raises(Rejected, match="A web page came in place"):
        await adapter.download(file, 500)
    discord.world.files.clear()
    with pytest.raises(Rejected, match="no longer serves"):
        await adapter.download(file, 5)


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


async def test_held_messages_are_stored_although_the_listener_was_stopped(
    discord, sender, inbox, member, channel
):
    async def fail(message):
        raise Unavailable("The store is down.")

    inbox.before_storing = fail
    listener = asyncio.create_task(sender.listen(inbox))
    await discord.connected()
    texts = [str(number) for number in range(6)]
    for text in texts:
        await discord.say(member, channel, text)
    await discord.say(member, discord.direct(member), "last")
    await until(lambda: any(message.text == "last" for message in inbox.offered))
    listener.cancel()
    await asyncio.wait([listener])
    inbox.before_storing = None
    await until(lambda: len(inbox.stored) == 7)
    assert [message.text for message in inbox.stored if not message.place.direct] == texts


async def test_a_channel_that_cannot_be_looked_up_delays_no_other(
    discord, adapter, inbox, member, channel, caplog
):
    slow, closed = [await discord.thread(channel, announce=False) for _ in range(2)]
    discord.fail("other", held := Fault("held"), Fault("forbidden"))
    await discord.say(member, slow, "slow")
    await held.reached.wait()
    await discord.say(member, closed, "closed")
    await discord.say(member, channel, "quick")
    assert (await inbox.next()).text == "quick"
    await until(lambda: "Dropped a message" in caplog.text)
    held.release.set()
    assert (await inbox.next()).text == "slow"
