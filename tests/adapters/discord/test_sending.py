import asyncio
import time
from dataclasses import replace

import pytest

from trunkline.adapters.errors import MessageGone, OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import Button, Place, Profile, Upload
from trunkline.bot.testing.platform import Fault
from trunkline.bot.testing.server import until


@pytest.fixture
async def place(discord, sender, member, channel):
    said = await discord.say(member, channel, "question")
    discord.calls.clear()
    return Place(channel=channel.channel, message=said.id, user=member.id, group=channel.group)


async def test_an_answer_is_one_call_that_points_at_the_question(discord, sender, place, out):
    await sender.send(place, out("answer"))
    assert discord.calls == ["send"]
    await sender.send(place, out("more", first=False))
    assert [(p.text, p.reply_to) for p in discord.posted] == [
        ("answer", place.message),
        ("more", None),
    ]


async def test_an_answer_arrives_when_the_question_was_deleted(discord, sender, place, out):
    discord.world.remove(place.message)
    await sender.send(place, out("answer"))
    assert discord.posted[0].text == "answer"


async def test_an_answer_arrives_without_permission_to_read_history(discord, sender, place, out):
    discord.world.lacks.add("Read Message History")
    await sender.send(place, out("answer"))
    assert [(p.text, p.reply_to) for p in discord.posted] == [("answer", None)]


async def test_neither_a_send_nor_an_edit_notifies_anyone(discord, sender, place, out, member):
    loud = f"@everyone @here <@&1> {discord.mention(member)}"
    sent = await sender.send(place, out(loud))
    await sender.edit(place, sent, out(loud + "!"))
    assert discord.posted[0].pings == set()


async def test_a_long_rendered_answer_is_accepted_whole(discord, sender, place, out):
    lines = [f"print({number})" for number in range(400)]
    markdown = (
        "**Done** with a_b_c, 2 * 3 and <pod-name>\n\n```python\n" + "\n".join(lines) + "\n```"
    )
    for part in sender.render(markdown):
        await sender.send(place, out(part))
    shown = "\n".join(posted.text for posted in discord.posted).splitlines()
    assert len(discord.posted) > 2
    assert [line for line in shown if line] == ["Done with a_b_c, 2 * 3 and <pod-name>", *lines]


async def test_an_edit_replaces_the_text_and_the_buttons(discord, sender, place, out):
    buttons = tuple(Button(f"option {number}", f"/answer {number}") for number in range(25))
    sent = await sender.send(place, out("choose", buttons=buttons))
    (posted,) = discord.posted
    assert posted.buttons == {button.label: button.command for button in buttons}
    await sender.edit(place, sent, out("chosen"))
    await sender.edit(place, sent, out("chosen"))
    assert (posted.text, posted.buttons) == ("chosen", {})


async def test_long_labels_and_repeated_commands_do_not_fail_a_send(discord, sender, place, out):
    await sender.send(place, out("choose", buttons=(Button("😀" * 90, "/a"),) * 2))
    assert discord.posted[0].buttons == {"😀" * 39 + "…": "/a"}


async def test_a_deleted_message_can_be_deleted_but_not_edited(discord, sender, place, out):
    sent = await sender.send(place, out("preview"))
    await sender.delete(place, sent)
    assert discord.posted == []
    await sender.delete(place, sent)
    with pytest.raises(MessageGone):
        await sender.edit(place, sent, out("answer"))


@pytest.mark.parametrize(
    ("kind", "error", "posted"),
    [
        ("rate_limit", TryLater, 0),
        ("server_error", OutcomeUnknown, 0),
        ("forbidden", Rejected, 0),
        ("cut_after", OutcomeUnknown, 1),
    ],
)
async def test_a_failed_send_says_how_and_is_not_repeated(
    discord, sender, place, out, kind, error, posted
):
    discord.fail("send", Fault(kind))
    with pytest.raises(error, match="Discord"):
        await sender.send(place, out("answer"))
    assert (discord.calls, len(discord.posted)) == (["send"], posted)


@pytest.mark.parametrize("wait", [0.25, 150])
async def test_a_rate_limit_gives_its_wait_and_holds_up_nothing(discord, sender, place, out, wait):
    sent = await sender.send(place, out("preview"))
    discord.fail("edit", Fault("rate_limit", retry_after=wait))
    with pytest.raises(TryLater) as raised:
        await sender.edit(place, sent, out("longer preview"))
    assert raised.value.retry_after == wait
    await sender.send(Place(channel=discord.channel().channel), out("elsewhere"))
    assert [posted.text for posted in discord.posted] == ["preview", "elsewhere"]


async def test_a_send_that_empties_a_slow_bucket_still_returns(discord, sender, place, out):
    discord.headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset-After": "29"}
    async with asyncio.timeout(20):
        assert await sender.send(place, out("answer")) == discord.posted[0].id


@pytest.mark.parametrize(("text", "reason"), [("x" * 2001, "2000"), (" ", "empty")], ids="ab")
async def test_a_message_that_discord_refuses_is_rejected(sender, place, out, text, reason):
    with pytest.raises(Rejected, match=reason):
        await sender.send(place, out(text))


async def test_a_failed_send_to_a_thread_does_not_move_to_its_parent(discord, sender, place, out):
    with pytest.raises(Rejected, match="Unknown Channel"):
        await sender.send(replace(place, thread="1"), out("answer"))
    assert discord.posted == []


async def test_a_send_repeated_after_a_restart_posts_once(discord, sender, build, place, out):
    answer = out("answer")
    discord.fail("send", Fault("cut_after"))
    with pytest.raises(OutcomeUnknown):
        await sender.send(place, answer)
    async with build().connect() as restarted:
        sent = await restarted.send(place, answer)
    assert [posted.id for posted in discord.posted] == [sent]


async def test_a_sent_message_is_found_behind_pages_of_others(
    discord, sender, place, out, member, channel
):
    since = time.time()
    for _ in range(150):
        await discord.say(member, channel, "answer")
    answer = out("answer")
    assert await sender.find(place, answer, since) == []
    sent = await sender.send(place, answer)
    assert await sender.find(place, answer, since) == [sent]


async def test_a_lookalike_is_not_taken_for_the_message(
    discord, sender, place, out, member, channel
):
    await sender.send(place, out("OK"))
    await asyncio.sleep(0.005)
    since = time.time()
    other = await discord.say(member, channel, "another question")
    await sender.send(replace(place, message=other.id), out("OK"))
    await sender.send(place, out("OK", buttons=(Button("Approve", "/approve 1"),)))
    assert await sender.find(place, out("OK"), since) == []


async def test_a_file_is_uploaded_under_a_safe_name_and_within_the_limit(discord, sender, place):
    await sender.upload(place, Upload('é "1"\r\n.txt', b"data"))
    assert discord.posted[0].file == Upload("é _1___.txt", b"data")
    with pytest.raises(Rejected, match="too large"):
        await sender.upload(place, Upload("big.bin", bytes(20 * 2**20 + 1)))


async def test_typing_shows_until_it_is_cancelled(discord, sender, place):
    working = asyncio.create_task(sender.show_working(place))
    await until(lambda: discord.calls)
    assert working.cancel()
    await asyncio.wait([working])
    assert discord.calls == ["working"]


async def test_typing_outlasts_an_outage_and_gives_up_quietly_when_refused(discord, sender, place):
    discord.fail(
        "working", Fault("rate_limit", retry_after=0.01), Fault("server_error"), Fault("forbidden")
    )
    await sender.show_working(place)
    assert discord.calls == ["working"] * 3


async def test_a_global_limit_is_sat_out_without_more_calls(discord, sender, place, out):
    discord.limit_is_global = True
    discord.fail("send", Fault("rate_limit", retry_after=150))
    for where in (place, Place(channel=discord.channel().channel)):
        with pytest.raises(TryLater) as raised:
            await sender.send(where, out("answer"))
        assert 100 < raised.value.retry_after <= 150
    assert discord.calls == ["send"]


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
