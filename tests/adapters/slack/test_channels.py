"""Who is in a channel, and where the bot can post."""

import pytest

from trunkline.adapters.errors import Rejected, TryLater
from trunkline.adapters.messages import Place
from trunkline.bot.testing.platform import Fault


async def test_a_person_is_present_until_removed_or_deactivated(slack, adapter, member, channel):
    last = [slack.person(f"person{number}") for number in range(1001)][-1]
    place, direct = Place(channel=channel.channel), Place(channel=slack.direct(last).channel)
    slack.remove(member, channel)
    assert not await adapter.is_present(place, member.id)
    assert await adapter.is_present(place, last.id)
    assert await adapter.is_present(direct, last.id)
    slack.workspace.users[last.id]["deleted"] = True
    assert not await adapter.is_present(place, last.id)
    assert not await adapter.is_present(direct, last.id)


async def test_an_outage_is_no_answer_about_presence(slack, adapter, member, channel):
    slack.fail("profile", Fault("rate_limit"))
    with pytest.raises(TryLater):
        await adapter.is_present(Place(channel=channel.channel), member.id)


async def test_an_app_without_the_scope_keeps_working_and_says_so_once(
    slack, adapter, member, channel, caplog
):
    slack.workspace.private.add(channel.channel)
    slack.missing_scopes |= {"groups:read", "mpim:read"}
    place = Place(channel=channel.channel)
    assert [await adapter.is_present(place, member.id) for _ in range(2)] == [True, True]
    assert caplog.text.count("lacks the scope groups:read") == 1
    await adapter.check_place(place)
    slack.remove(slack.bot, channel)
    with pytest.raises(Rejected, match="/invite @trunkline"):
        await adapter.check_place(place)


async def test_a_channel_without_the_bot_is_refused_with_the_fix(slack, adapter, member, channel):
    for usable in (channel.channel, slack.direct(member).channel, member.id):
        await adapter.check_place(Place(channel=usable))
    with pytest.raises(Rejected, match="/invite @trunkline"):
        await adapter.check_place(Place(channel=slack.channel(joined=False).channel))
