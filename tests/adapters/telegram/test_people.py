import pytest

from trunkline.adapters.errors import TryLater
from trunkline.adapters.messages import (
    Place,
    Profile,
)
from trunkline.bot.testing.platform import Chat, Fault


async def test_an_admin_has_standing_only_in_a_group(telegram, adapter, member, place):
    admin = telegram.person("admin", admin=True)
    direct = Place(channel=telegram.direct(admin).channel, direct=True)
    assert await adapter.profile(place, admin.id) == Profile("admin", "group_admin")
    assert await adapter.profile(place, member.id) == Profile("member", "none")
    assert await adapter.profile(direct, admin.id) == Profile("admin", "none")


async def test_someone_who_left_a_group_is_not_present_there(telegram, adapter, member, place):
    assert await adapter.is_present(place, member.id)
    assert await adapter.is_present(Place(channel=member.id, direct=True), member.id)
    telegram.remove(member, Chat(place.channel))
    assert not await adapter.is_present(place, member.id)
    assert not await adapter.is_present(place, "999999")
    assert await adapter.is_present(place, f"anonymous{place.channel}")
    telegram.fail("profile", Fault("rate_limit"))
    with pytest.raises(TryLater):
        await adapter.is_present(place, member.id)
