import asyncio
from dataclasses import replace

import pytest

from trunkline.adapters.errors import MessageGone, OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import (
    Button,
    Outgoing,
    Place,
    Upload,
)
from trunkline.bot.testing.platform import Fault
from trunkline.bot.testing.server import until


def out(text, **fields):
    return Outgoing(key="k", text=text, **fields)


async def test_an_answer_is_one_call_and_quotes_nothing_in_a_direct_chat(
    telegram, adapter, inbox, member
):
    await telegram.say(member, telegram.direct(member), "hi")
    (part,) = adapter.render("**Use** `a < b` & <pod-name>")
    message_id = await adapter.send((await inbox.next()).place, out(part))
    (posted,) = telegram.posted
    assert (posted.id, posted.text, posted.reply_to) == (message_id, "Use a < b & <pod-name>", None)
    assert "<b>Use</b>" in posted.raw
    assert telegram.calls == ["send"]


async def test_in_a_group_only_the_first_part_quotes_and_private_changes_nothing(
    telegram, adapter, inbox, member, group
):
    said = await telegram.say(member, group, "hi", mention=True)
    place = (await inbox.next()).place
    await adapter.send(place, out("one", private=True))
    await adapter.send(place, out("two", first=False))
    assert [(p.chat, p.reply_to) for p in telegram.posted] == [(group, said.id), (group, None)]


async def test_an_answer_arrives_though_its_question_was_deleted(telegram, adapter, place):
    await adapter.send(replace(place, message="999"), out("hello"))
    assert [(posted.text, posted.reply_to) for posted in telegram.posted] == [("hello", None)]


@pytest.mark.parametrize(
    ("markdown", "piece", "times"),
    [
        ("a" * 3900 + "\n\n```python\n" + "print(1 < 2)\n" * 40 + "```", "print(1 < 2)", 40),
        ("```\n" + "z" * 10_000 + "\n```", "z", 10_000),
        ("😀" * 5000, "😀", 5000),
    ],
    ids=["a block at the cut", "one long line", "emoji"],
)
async def test_a_long_answer_is_accepted_whole(telegram, adapter, place, markdown, piece, times):
    for part in adapter.render(markdown):
        await adapter.send(place, out(part))
    assert sum(posted.text.count(piece) for posted in telegram.posted) == times
    assert telegram.refusals == []


async def test_refused_markup_is_sent_as_bare_words(telegram, adapter, place):
    message_id = await adapter.send(place, out("<b>1 &lt; 2"))
    await adapter.edit(place, message_id, out("<i>2 < 3"))
    assert [(p.earlier, p.text) for p in telegram.posted] == [(["1 < 2"], "2 < 3")]


async def test_an_edit_replaces_text_and_buttons_and_may_change_nothing(telegram, adapter, place):
    buttons = tuple(Button(f"Choice {n}", f"/answer {n}") for n in range(25))
    message_id = await adapter.send(place, out("Which?", buttons=buttons))
    (posted,) = telegram.posted
    assert posted.buttons == {button.label: button.command for button in buttons}
    await adapter.edit(place, message_id, out("Chosen"))
    await adapter.edit(place, message_id, out("Chosen"))
    assert (posted.text, posted.earlier, posted.buttons) == ("Chosen", ["Which?"], {})


async def test_a_deleted_message_can_be_deleted_again_but_not_edited(telegram, adapter, place):
    message_id = await adapter.send(place, out("soon gone"))
    await adapter.delete(place, message_id)
    await adapter.delete(place, message_id)
    assert telegram.posted == []
    with pytest.raises(MessageGone):
        await adapter.edit(place, message_id, out("back"))


@pytest.mark.parametrize(
    ("kind", "error", "posts"),
    [
        ("rate_limit", TryLater, 0),
        ("forbidden", Rejected, 0),
        ("server_error", OutcomeUnknown, 0),
        ("cut_after", OutcomeUnknown, 1),
    ],
)
async def test_a_failed_send_says_how_it_failed_and_is_not_repeated(
    telegram, adapter, place, kind, error, posts
):
    telegram.fail("send", Fault(kind))
    with pytest.raises(error, match="Telegram"):
        await adapter.send(place, out("hello"))
    assert await adapter.find(place, out("hello"), since=0) == []
    assert (telegram.calls, len(telegram.posted)) == (["send"], posts)


async def test_a_flood_wait_is_passed_on_and_other_chats_carry_on(telegram, adapter, place):
    message_id = await adapter.send(place, out("so far"))
    telegram.fail("edit", Fault("rate_limit", retry_after=150))
    with pytest.raises(TryLater) as limited:
        await adapter.edit(place, message_id, out("so far, more"))
    assert limited.value.retry_after == 150
    await adapter.send(Place(channel=telegram.channel().channel), out("elsewhere"))
    assert [posted.text for posted in telegram.posted] == ["so far", "elsewhere"]


@pytest.mark.parametrize(
    ("where", "message", "reason"),
    [
        ({}, out("x" * 4097), "too long"),
        ({}, out("<b> </b>"), "empty"),
        ({}, out("\ud83d"), "UTF-8"),
        ({}, out("hi", buttons=(Button("Go", "é" * 33),)), "button_data_invalid"),
        ({"thread": "77"}, out("hi"), "thread not found"),
        ({"channel": "-5"}, out("hi"), "chat not found"),
        ({"channel": "general"}, out("hi"), "IDs are numbers"),
    ],
)
async def test_a_send_that_can_never_work_is_rejected_and_goes_nowhere_else(
    telegram, adapter, place, where, message, reason
):
    with pytest.raises(Rejected, match=f"(?i){reason}"):
        await adapter.send(replace(place, **where), message)
    assert telegram.posted == []


@pytest.mark.parametrize(
    "faults", [[], [Fault("rate_limit")], [Fault("server_error")], [Fault("forbidden")]]
)
async def test_typing_goes_on_until_cancelled(telegram, adapter, place, faults):
    telegram.fail("working", *faults)
    working = asyncio.create_task(adapter.show_working(place))
    await until(lambda: telegram.calls)
    await asyncio.sleep(0.05)
    working.cancel()
    with pytest.raises(asyncio.CancelledError):
        await working
    assert (telegram.calls, telegram.refusals) == (["working"], [])


async def test_a_thousand_chats_are_each_answered_in_their_own(telegram, adapter, inbox):
    people = [telegram.person(f"member {number}") for number in range(1000)]
    for person in people:
        await telegram.say(person, telegram.direct(person), person.name)
    answers = asyncio.gather(*(telegram.nth_post(telegram.direct(p), 1) for p in people))
    await until(lambda: len(inbox.messages) == len(people))
    await asyncio.gather(*(adapter.send(m.place, out(m.text)) for m in inbox.messages))
    assert [posted.text for posted in await answers] == [person.name for person in people]


async def test_typing_is_seen_where_the_question_was_asked(telegram, adapter, inbox, member, group):
    chats = [group, await telegram.thread(group), telegram.basic_group(), telegram.direct(member)]
    for chat in chats:
        await telegram.say(member, chat, "hi", mention=True)
        working = asyncio.create_task(adapter.show_working((await inbox.next()).place))
        await until(lambda chat=chat: chat in telegram.typing)
        working.cancel()
    assert (telegram.typing, telegram.refusals) == (chats, [])


async def test_a_send_counts_whatever_it_replied_to(telegram, adapter, member, group, place):
    said = await telegram.send_fields(member, group, {"dice": {"unheard_of": 1}})
    message_id = await adapter.send(replace(place, message=said.id), out("hello"))
    assert [posted.id for posted in telegram.posted] == [message_id]


async def test_more_markup_than_telegram_carries_is_sent_as_bare_words(telegram, adapter, place):
    await adapter.send(place, out(f'<a href="https://example.test/{"a" * 500}">log</a> ' * 30))
    assert telegram.posted[0].text.split() == ["log"] * 30
    assert telegram.refusals == ["Bad Request: ENTITIES_TOO_LONG"]


async def test_a_place_from_before_the_move_still_works(telegram, adapter, inbox, member):
    admin, old = telegram.person("admin", admin=True), telegram.basic_group()
    await telegram.say(member, old, "remind us", mention=True)
    place = (await inbox.next()).place
    preview = await adapter.send(place, out("so far"))
    new = await telegram.move(old)

    answer = await adapter.send(place, out("draft"))
    await adapter.edit(place, answer, out("reminder"))
    await adapter.delete(place, await adapter.send(place, out("mistake")))
    await adapter.upload(place, Upload("a.txt", b"plum"))
    with pytest.raises(MessageGone):  # its number is now another message's
        await adapter.edit(place, preview, out("overwritten"))
    await adapter.delete(place, preview)
    assert [(p.chat, p.text, p.reply_to) for p in telegram.posted[1:]] == [
        (new, "reminder", None),
        (new, "", None),
    ]

    assert (await adapter.profile(place, admin.id)).standing == "group_admin"
    working = asyncio.create_task(adapter.show_working(place))
    await until(lambda: telegram.calls.count("working") == 2)
    working.cancel()
    assert telegram.refusals == []


async def test_a_summary_sent_to_the_old_id_is_replied_to_in_the_new_chat(telegram, adapter):
    old = telegram.basic_group()
    new = await telegram.move(old)
    place = Place(channel=old.channel)
    thread = await adapter.open_thread(place, await adapter.send(place, out("Disk full")), "")
    await adapter.send(thread, out("It is the logs"))
    summary, answer = telegram.posted
    assert (answer.chat, answer.reply_to) == (new, summary.id)
