"""Reading what was missed, and the earlier part of a thread."""

import pytest

from trunkline.adapters.errors import OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import Place, Quoted, Upload
from trunkline.bot.testing import Fault, until


def at(said):
    chat = said.chat
    return Place(channel=chat.channel, thread=chat.thread, group=chat.group, message=said.id)


async def history(adapter, chat, after):
    place = Place(channel=chat.channel, thread=chat.thread)
    return [message async for message in adapter.history(place, after.id)]


async def test_a_thread_is_read_from_its_opening_alert_and_later_from_where_we_were(
    discord, sender, member, channel, out
):
    alert = await discord.alert(channel, f"Disk full, {discord.mention(member)}")
    thread = await discord.thread(channel, under=alert)
    log = await discord.say(
        member, thread, f"see <#{channel.channel}>", files=[Upload("a.log", b"")]
    )
    ours = await sender.send(at(log), out("Looking"))
    question = await discord.say(member, thread, "why?", mention=True)
    await discord.say(member, thread, "too late")
    everything = [
        Quoted(id=alert.id, author="monitor", text="Disk full, @member"),
        Quoted(id=log.id, author="member", text="see #channel\n[file: a.log]"),
        Quoted(id=ours, author="bot", text="Looking", ours=True),
    ]
    for limit in (2, 3, 50):
        assert await sender.earlier(at(question), None, limit) == everything
    assert await sender.earlier(at(question), None, 1) == everything[::2]
    assert await sender.earlier(at(question), log.id, 50) == everything[2:]
    assert await sender.earlier(at(question), ours, 50) == []
    assert await sender.earlier(at(alert), None, 50) == []
    discord.world.lacks.add("Read Message History")
    assert await sender.earlier(at(question), None, 50) == []


async def test_a_long_forum_post_gives_its_title_its_opening_and_its_end(
    discord, adapter, inbox, member
):
    opening = await discord.post(member, discord.channel(forum=True), "Slow deploys", "Since May")
    assert (await inbox.next()).text == "Slow deploys\nSince May"
    assert await adapter.earlier(at(opening), None, 50) == []
    said = [await discord.say(member, opening.chat, str(number)) for number in range(131)]
    texts = [quote.text for quote in await adapter.earlier(at(said[-1]), None, 120)]
    assert texts == ["Slow deploys\nSince May", *map(str, range(10, 130))]
    assert discord.refusals == []


@pytest.mark.parametrize("kind", ["channel", "thread", "direct"])
async def test_history_needs_no_cache_to_read_as_the_live_events_did(
    discord, adapter, sender, inbox, member, channel, out, kind
):
    thread = await discord.thread(channel)
    chats = {"channel": channel, "thread": thread, "direct": discord.direct(member)}
    chat = chats.pop(kind)
    start = await discord.say(member, chat, "seen")
    await sender.send(Place(channel=chat.channel, thread=chat.thread), out("ours"))
    await discord.say(member, chat, "hello", mention=True, files=[Upload("a.txt", b"a")])
    await discord.say(member, chat, f"{discord.role_mention(chat)} by role")
    await discord.say(member, chat, "thanks", reply_to=discord.posted[0])
    await discord.say(discord.person("alerts", bot=True), chat, "disk full")
    await until(lambda: len(inbox.stored) == 5)
    live = inbox.stored[1:]
    for other in chats.values():
        await discord.say(member, other, "elsewhere")
    assert await history(sender, chat, start) == live


async def test_history_comes_oldest_first_across_pages(discord, sender, member, channel):
    said = [await discord.say(member, channel, str(number)) for number in range(1150)]
    missed = await history(sender, channel, said[0])
    assert [message.key for message in missed] == [each.id for each in said[1:]]


async def test_an_unreadable_message_does_not_hide_the_rest(discord, sender, member, channel):
    start, broken, last = [await discord.say(member, channel, text) for text in "abc"]
    del discord.world.messages[broken.id]["content"]
    assert [message.key for message in await history(sender, channel, start)] == [last.id]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("rate_limit", TryLater), ("server_error", OutcomeUnknown), ("forbidden", Rejected)],
)
async def test_history_fails_with_our_errors(discord, sender, member, channel, fault, kind):
    said = await discord.say(member, channel, "hello")
    discord.fail("history", Fault(fault))
    with pytest.raises(kind):
        await history(sender, channel, said)
