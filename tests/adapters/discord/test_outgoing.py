"""Sending, editing, deleting and finding messages."""

import asyncio
import time
from dataclasses import replace

import pytest

from trunkline.adapters.errors import MessageGone, OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import Button, Place, Upload
from trunkline.bot.testing import Fault
from trunkline.bot.testing.server import until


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


async def test_a_thread_is_opened_once_under_a_summary(discord, sender, channel, out):
    place = Place(channel=channel.channel)
    sent = await sender.send(place, out("Disk full"))
    discord.fail("other", Fault("cut_after"))
    with pytest.raises(OutcomeUnknown):
        await sender.open_thread(place, sent, "Disk\nfull " + "😀" * 90)
    thread = await sender.open_thread(place, sent, "")
    assert thread == Place(channel=channel.channel, thread=sent, group=channel.group)
    assert discord.world.channels[sent]["name"] == "Disk full " + "😀" * 44 + "…"
    preview = await sender.send(thread, out("Looking"))
    assert discord.posted[1].chat.thread == sent

    discord.world.channels[sent]["thread_metadata"]["archived"] = True
    with pytest.raises(MessageGone):
        await sender.edit(thread, preview, out("Found it"))


@pytest.mark.parametrize("where", ["channel", "thread", "direct"])
async def test_with_no_thread_to_be_had_we_carry_on_in_place(
    discord, sender, member, channel, out, where
):
    discord.world.lacks.add("Create Public Threads")
    chats = {"thread": await discord.thread(channel), "direct": discord.direct(member)}
    chat = chats.get(where, channel)
    place = Place(channel=chat.channel, thread=chat.thread)
    sent = await sender.send(place, out("Disk full"))
    await sender.send(await sender.open_thread(place, sent, "Disk full"), out("Looking"))
    assert (discord.posted[1].chat, discord.posted[1].reply_to) == (chat, sent)


async def test_in_a_forum_a_summary_is_a_post_that_its_parts_join(discord, sender, member, out):
    forum = discord.channel(forum=True)
    tags = [{"id": "1", "moderated": True}, {"id": "2", "moderated": False}]
    discord.world.channels[forum.channel] |= {"flags": 16, "available_tags": tags}
    place, since = Place(channel=forum.channel), time.time()
    summary, rest = out("**Disk** a\\_b @everyone\nmore"), out("the rest", first=False)
    assert await sender.find(place, summary, since) == []
    passes = Fault("held")  # the first call only finds out that this is a forum
    passes.release.set()
    discord.fail("send", passes, Fault("cut_after"))
    with pytest.raises(OutcomeUnknown):
        await sender.send(place, summary)
    (sent,) = await sender.find(place, summary, since)
    await discord.post(member, forum, "Somebody else's", "post")
    second = await sender.send(place, rest)
    assert await sender.find(place, rest, since) == [second]
    thread = await sender.open_thread(place, sent, "Disk")
    await sender.send(thread, out("Looking"))
    await sender.send(replace(place, message=sent), out("A reply"))
    await sender.edit(place, sent, replace(summary, text="Resolved"))
    await sender.delete(place, second)
    assert [(p.text, p.chat.thread, p.pings) for p in discord.posted] == [
        ("Resolved", thread.thread, set()),
        ("Looking", thread.thread, set()),
        ("A reply", thread.thread, set()),
    ]
    post = discord.world.channels[thread.thread]
    assert (post["name"], post["applied_tags"]) == ("Disk a_b @everyone", ["2"])

    await sender.upload(place, Upload("report.md", b"text"))
    assert discord.posted[-1].file == Upload("report.md", b"text")
