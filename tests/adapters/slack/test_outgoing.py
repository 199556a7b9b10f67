"""Sending, editing, deleting and finding messages."""

import time
from dataclasses import replace

import pytest

from trunkline.adapters.errors import (
    MessageGone,
    Misconfigured,
    OutcomeUnknown,
    Rejected,
    TryLater,
)
from trunkline.adapters.messages import Button, Outgoing, Place
from trunkline.bot.testing.platform import Fault

HELLO = Outgoing(key="hello1", text="hello")
PRIVATE = replace(HELLO, private=True)


async def test_an_answer_is_one_call_in_exactly_its_place(slack, adapter, member, channel, place):
    said = await slack.say(member, channel, "hi", mention=True)
    slack.calls.clear()
    top = await adapter.send(replace(place, message=said.id), HELLO)
    under = await adapter.send(replace(place, thread=said.id), HELLO)
    assert [(p.id, p.chat) for p in slack.posted] == [(top, channel), (under, said.answer_in)]
    assert slack.calls == ["send", "send"]


async def test_rendered_text_arrives_as_written_and_pings_nobody(slack, adapter, place):
    literal = "<pod-name> a_b_c 2 * 3 ~x~ & <!channel> <!subteam^S1> @here"
    [part] = adapter.render(f"**Done**: {literal}")
    await adapter.send(place, replace(HELLO, text=part))
    assert (slack.posted[0].text, slack.posted[0].pings) == (f"Done: {literal}", set())


async def test_every_part_of_a_long_answer_fits_an_edit_with_buttons(slack, adapter, place):
    for part in adapter.render("é" * 3900 + "\n\n" + "x" * 9000):
        ts = await adapter.send(place, HELLO)
        await adapter.edit(place, ts, replace(HELLO, text=part, buttons=(Button("Go", "/go"),)))
    shown = "".join(posted.text for posted in slack.posted)
    assert (shown.count("é"), shown.count("x"), slack.refusals) == (3900, 9000, [])


async def test_an_edit_replaces_text_and_buttons(slack, adapter, place):
    buttons = tuple(Button(f"{n} " + "long " * 20, f"/pick {n}") for n in range(25))
    ts = await adapter.send(place, replace(HELLO, text="pick", buttons=buttons))
    assert list(slack.posted[0].buttons.values()) == [button.command for button in buttons]
    await adapter.edit(place, ts, HELLO)
    await adapter.edit(place, ts, HELLO)
    assert (slack.posted[0].text, slack.posted[0].buttons) == ("hello", {})


async def test_a_link_survives_an_edit(slack, adapter, place):
    [text] = adapter.render("[the page](https://example.com/a)")
    await adapter.edit(place, await adapter.send(place, HELLO), replace(HELLO, text=text))
    assert slack.posted[0].text == "the page"


async def test_a_deleted_message_can_be_deleted_again_but_not_edited(slack, adapter, place):
    ts = await adapter.send(place, HELLO)
    await adapter.delete(place, ts)
    await adapter.delete(place, ts)
    assert slack.posted == []
    with pytest.raises(MessageGone):
        await adapter.edit(place, ts, HELLO)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("kind", "error", "posts"),
    [
        ("rate_limit", TryLater, 0),
        ("server_error", OutcomeUnknown, 0),
        ("forbidden", Rejected, 0),
        ("cut_after", OutcomeUnknown, 1),
    ],
)
async def test_a_failed_send_says_what_became_of_it(
    slack, adapter, inbox, member, channel, place, native, kind, error, posts
):
    if native:
        await slack.command(member, channel, "/whoami")
        place = (await inbox.next()).place
    slack.fail("send", *[Fault(kind, retry_after=150)] * 2)
    with pytest.raises(error, match="Slack") as raised:
        await adapter.send(place, PRIVATE if native else HELLO)
    assert len(slack.posted) == posts
    assert getattr(raised.value, "retry_after", None) == (150 if kind == "rate_limit" else None)
    assert slack.url not in str(raised.value)


async def test_what_slack_will_never_take_is_rejected(slack, adapter, place):
    ts = await adapter.send(place, HELLO)
    with pytest.raises(Rejected, match="msg_too_long"):
        await adapter.edit(place, ts, replace(HELLO, text="é" * 2001))
    with pytest.raises(Rejected, match="no_text"):
        await adapter.send(place, replace(HELLO, text=""))
    with pytest.raises(Rejected, match="thread_not_found"):
        await adapter.send(replace(place, thread="1.000001"), HELLO)
    with pytest.raises(Rejected, match="Invite the bot"):
        await adapter.send(Place(channel=slack.channel(joined=False).channel), HELLO)
    assert len(slack.posted) == 1


async def test_a_missing_scope_is_named(slack, adapter, place):
    slack.missing_scopes.add("chat:write")
    with pytest.raises(Misconfigured, match="lacks the scope chat:write"):
        await adapter.send(place, HELLO)


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_send_with_no_answer_is_found_among_pages_of_others(
    slack, adapter, member, channel, place, threaded
):
    chat = await slack.thread(channel) if threaded else channel
    place = replace(place, thread=chat.thread)
    since = time.time() + 30  # our clock is ahead of Slack's

    def chatter():
        for _ in range(250):
            slack.workspace.add(chat, {"user": member.id, "text": "hello"})

    chatter()
    slack.fail("send", Fault("cut_after"))
    with pytest.raises(OutcomeUnknown):
        await adapter.send(place, HELLO)
    chatter()
    assert await adapter.find(place, HELLO, since) == [slack.posted[0].id]
    assert await adapter.find(place, replace(HELLO, key="other"), since) == []


async def test_a_search_that_fails_does_not_claim_that_nothing_was_posted(slack, adapter, place):
    slack.fail("history", Fault("rate_limit"))
    with pytest.raises(TryLater):
        await adapter.find(place, HELLO, time.time())


async def test_private_answers_stay_private_when_the_ticket_runs_out(
    slack, adapter, inbox, member, channel
):
    await slack.command(member, channel, "/whoami")
    place = (await inbox.next()).place
    for _ in range(6):
        await adapter.send(place, PRIVATE)
    slack.expire_tickets()
    await adapter.send(place, PRIVATE)
    assert [(p.chat, p.private_to) for p in slack.posted] == [(channel, member.id)] * 7


async def test_a_private_message_is_out_of_reach_once_sent(slack, adapter, place):
    sent = await adapter.send(place, PRIVATE)
    with pytest.raises(MessageGone):
        await adapter.edit(place, sent, PRIVATE)
    await adapter.delete(place, sent)
    assert await adapter.find(place, PRIVATE, 0) == []
    with pytest.raises(Rejected):
        await adapter.send(replace(place, user=None), PRIVATE)
    assert (len(slack.posted), slack.refusals) == (1, [])


async def test_a_private_message_in_a_direct_chat_is_an_ordinary_one(slack, adapter, member):
    place = Place(channel=slack.direct(member).channel, user=member.id, direct=True)
    ts = await adapter.send(place, PRIVATE)
    assert await adapter.find(place, PRIVATE, 0) == [ts]


async def test_a_public_answer_to_a_command_needs_no_ticket(slack, adapter, inbox, member, channel):
    await slack.command(member, channel, "/new")
    place = (await inbox.next()).place
    slack.expire_tickets()
    ts = await adapter.send(place, HELLO)
    assert [(p.id, p.chat, p.private_to) for p in slack.posted] == [(ts, channel, None)]


async def test_a_command_is_answered_where_the_bot_is_not_a_member(slack, adapter, inbox, member):
    await slack.command(member, slack.channel(joined=False), "/model")
    place = (await inbox.next()).place
    await adapter.send(place, HELLO)
    await adapter.send(place, PRIVATE)
    slack.expire_tickets()
    with pytest.raises(Rejected):
        await adapter.send(place, PRIVATE)
    assert [posted.private_to for posted in slack.posted] == [None, member.id]


async def test_a_private_answer_to_a_click_leaves_the_card_alone(
    slack, adapter, inbox, member, channel, place
):
    thread = await slack.thread(channel)
    card = Outgoing(key="card", text="Run it?", buttons=(Button("Approve", "/approve 7"),))
    await adapter.send(replace(place, thread=thread.thread), card)
    await slack.click(member, slack.posted[0], "Approve")
    await adapter.send((await inbox.next()).place, PRIVATE)
    assert [(p.text, p.chat, p.private_to) for p in slack.posted] == [
        ("Run it?", thread, None),
        ("hello", thread, member.id),
    ]


async def test_a_message_that_may_no_longer_be_edited_counts_as_gone(slack, adapter, place):
    ts = await adapter.send(place, HELLO)
    slack.workspace.app.edits_allowed = False
    with pytest.raises(MessageGone):
        await adapter.edit(place, ts, HELLO)


async def test_a_private_answer_is_not_hidden_in_an_empty_thread(
    slack, adapter, member, channel, place
):
    said = await slack.say(member, channel, "hi", mention=True)
    await adapter.send(replace(place, thread=said.id, message=said.id), PRIVATE)
    assert [(p.chat, p.private_to) for p in slack.posted] == [(channel, member.id)]


async def test_a_summary_is_carried_on_in_its_thread(slack, adapter, channel):
    place = Place(channel=channel.channel)
    summary = await adapter.send(place, Outgoing(key="a", text="Disk full"))
    thread = await adapter.open_thread(place, summary, "Disk full")
    assert await adapter.open_thread(place, summary, "Disk full") == thread
    await adapter.send(thread, Outgoing(key="b", text="Looking."))
    assert slack.posted[1].chat.thread == summary
