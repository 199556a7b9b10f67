"""Who can see a channel, and where the bot can post."""

import pytest

from trunkline.adapters.errors import OutcomeUnknown, Rejected
from trunkline.adapters.messages import Place, Upload
from trunkline.bot.testing.discord import payloads
from trunkline.bot.testing.platform import Fault

PRIVATE_THREAD = 12


def at(chat):
    return Place(channel=chat.channel, thread=chat.thread)


async def test_a_person_is_present_until_removed_from_the_guild(discord, sender, member, channel):
    places = [at(channel), at(await discord.thread(channel)), at(discord.direct(member))]
    assert [await sender.is_present(place, member.id) for place in places] == [True] * 3
    discord.remove(member, channel)
    assert [await sender.is_present(place, member.id) for place in places] == [False, False, True]


async def test_a_person_is_absent_from_a_channel_or_thread_that_is_closed_to_them(
    discord, sender, member, channel
):
    public, private = await discord.thread(channel), await discord.thread(channel)
    discord.world.channels[private.thread]["type"] = PRIVATE_THREAD
    assert await sender.is_present(at(private), member.id)
    discord.world.left |= {(public.thread, member.id), (private.thread, member.id)}
    assert await sender.is_present(at(public), member.id)
    assert not await sender.is_present(at(private), member.id)
    hidden = payloads.denial(member.id, payloads.PERMISSIONS["View Channels"])
    discord.world.channels[channel.channel]["permission_overwrites"] = [hidden]
    assert not await sender.is_present(at(channel), member.id)
    assert not await sender.is_present(at(public), member.id)


async def test_an_outage_is_no_answer_about_presence(discord, sender, member, channel):
    discord.fail("profile", Fault("server_error"))
    with pytest.raises(OutcomeUnknown):
        await sender.is_present(at(channel), member.id)


async def test_a_place_where_the_bot_may_not_post_is_refused_with_the_fix(
    discord, sender, member, channel
):
    thread = await discord.thread(channel)
    discord.world.lacks = {"Send Messages"}
    await sender.check_place(at(thread))
    await sender.check_place(at(discord.direct(member)))
    with pytest.raises(Rejected, match="Give me Send Messages in this channel"):
        await sender.check_place(at(channel))
    discord.world.lacks = {"Send Messages in Threads"}
    await sender.check_place(at(channel))
    with pytest.raises(Rejected, match="Give me Send Messages in Threads"):
        await sender.check_place(at(thread))
    discord.remove(discord.bot, channel)
    with pytest.raises(Rejected, match="Invite me"):
        await sender.check_place(at(channel))


async def test_a_place_that_names_a_person_is_their_direct_chat(discord, build, member, out):
    person, note = Place(channel=member.id), out("first")
    async with build().connect() as adapter:
        await adapter.check_place(person)
        sent = await adapter.send(person, note)
        await adapter.upload(person, Upload("a.txt", b"a"))
    async with build().connect() as adapter:
        assert await adapter.find(person, note, 0) == [sent]
        await adapter.edit(person, sent, out("second"))
        await adapter.delete(person, await adapter.send(person, out("third")))
        onward = await adapter.open_thread(person, sent, "A title")
        assert await adapter.is_present(person, member.id)
    chat = discord.direct(member)
    assert onward == Place(channel=chat.channel, message=sent, user=member.id, direct=True)
    assert [(p.chat, p.text) for p in discord.posted] == [(chat, "second"), (chat, "")]
    assert discord.refusals == []
