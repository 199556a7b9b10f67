import pytest

from trunkline.adapters.messages import MenuEntry


@pytest.fixture
def check(telegram, build):
    async def check(menu=(), **keys):
        """The findings that are not ok, by subject."""
        adapter = build(**keys)
        async with adapter.connect():
            findings = await adapter.check_up(menu)
        assert (telegram.posted, telegram.menu) == ([], [])
        return {f.subject: f"{f.outcome}: {f.detail}" for f in findings if f.outcome != "ok"}

    return check


async def test_a_sound_set_up_has_no_complaint(check, member, group):
    allow = [member.id, f"chat:{group.channel}", "*", f"anonymous{group.channel}-on call"]
    assert await check([MenuEntry("roll-back", "Undo")], allow=allow) == {}


async def test_privacy_mode_fails_only_in_a_listed_group_where_the_bot_is_no_admin(
    telegram, check, group
):
    telegram.privacy_mode = True
    promoted = telegram.channel()
    telegram.set_standing(promoted, "administrator")
    found = await check(allow=[group.channel, promoted.channel])
    assert {subject: text.partition(":")[0] for subject, text in found.items()} == {
        "privacy mode": "warning",
        f"group {group.channel}": "failed",
    }
    assert all("/setprivacy" in text for text in found.values())


@pytest.mark.parametrize(
    ("standing", "words"),
    [
        ("kicked", "failed: The bot is not in it. Add @LoopbackBot"),
        ("muted", "failed: The bot may not send messages"),
        ("read_only", "failed: The bot may not send messages"),
        ("no_files", "warning: The bot may not send files"),
    ],
)
async def test_what_the_bot_lacks_in_a_group_is_named(telegram, check, group, standing, words):
    telegram.set_standing(group, standing)
    assert (await check(allow=[group.channel]))[f"group {group.channel}"].startswith(words)


async def test_each_mistake_has_its_fix(telegram, check):
    telegram.can_join_groups = False
    old = telegram.basic_group()
    new = await telegram.move(old)
    found = await check([MenuEntry("x" * 33, "")], allow=["@someone", "-1", old.channel])
    assert "/setjoingroups" in found["groups"]
    assert "x" * 33 in found["command menu"]
    assert found["adapters.chat.allow"].startswith("failed: '@someone' matches nobody")
    assert found["group -1"].startswith("failed: The bot is not in it")
    assert f"now the supergroup {new.channel}" in found[f"group {old.channel}"]


async def test_another_programs_webhook_is_reported_but_not_shown_or_changed(telegram, check):
    ours = {"webhook_url": f"{telegram.url}/ours", "webhook_secret": "made-up"}
    assert "not set yet" in (await check(**ours))["webhook"]
    telegram.webhook.url = theirs = f"{telegram.url}/{telegram.token}"
    for keys, change in [({}, "will remove it"), (ours, "will replace it")]:
        text = (await check(**keys))["webhook"]
        assert change in text
        assert telegram.token not in text
    assert telegram.webhook.url == theirs
