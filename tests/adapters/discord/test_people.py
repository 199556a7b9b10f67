"""Names, profiles, presence and channels."""

import pytest

from trunkline.adapters.errors import OutcomeUnknown, Rejected
from trunkline.adapters.messages import Place, Profile, Upload
from trunkline.bot.testing import Fault
from trunkline.bot.testing.discord import payloads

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


async def test_a_guilds_owner_and_administrators_rule_there_alone(discord, sender, place, member):
    admin = discord.person("admin", admin=True)
    own = discord.channel(discord.guild(owner=member))
    theirs = Place(channel=own.channel, group=own.group)
    direct = Place(channel=discord.direct(admin).channel, direct=True)
    assert await sender.profile(theirs, member.id) == Profile("member", "group_admin")
    assert await sender.profile(place, member.id) == Profile("member", "none")
    assert await sender.profile(place, admin.id) == Profile("admin", "group_admin")
    assert await sender.profile(direct, admin.id) == Profile("admin", "none")
    assert await sender.profile(place, "42") == Profile("42", "none")


async def test_a_failed_look_up_is_an_error_and_not_a_standing(discord, sender, place, member):
    discord.fail("profile", Fault("server_error"))
    with pytest.raises(OutcomeUnknown):
        await sender.profile(place, member.id)


async def test_markup_becomes_names_where_they_can_be_had(discord, sender, member, channel):
    place = Place(channel=channel.channel, group=channel.group)
    foreign = discord.channel(discord.guild()).channel
    discord.calls.clear()
    plain = f"a < b, `<@{member.id}>` and ```\n<#{channel.channel}>\n```"
    assert (await sender.readable(place, plain), discord.calls) == (plain, [])
    unknown = f"<@42> <@&42> <#42> <#{foreign}> <t:{'9' * 30}>"
    typed = (
        f"<@!{member.id}> {discord.role_mention(channel)} <#{channel.channel}> <a:party:7> "
        f"</model:7> <t:86400:R> {unknown}"
    )
    shown = f"@member @bot #channel :party: /model 1970-01-02 00:00:00 UTC {unknown}"
    assert await sender.readable(place, typed) == shown
    discord.fail("profile", Fault("server_error"))
    assert await sender.readable(place, f"<@{member.id}>") == f"<@{member.id}>"
    discord.calls.clear()
    await sender.readable(place, " ".join(f"<#{number}>" for number in range(500)))
    assert len(discord.calls) == 20
