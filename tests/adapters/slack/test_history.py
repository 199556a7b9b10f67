"""Reading what was missed, and the earlier part of a thread."""

from dataclasses import replace

import pytest

from trunkline.adapters.errors import OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import Outgoing, Place, Quoted, Upload
from trunkline.bot.testing import Fault

NOTE = Outgoing(key="note", text="ours")


def place_of(said):
    return Place(channel=said.chat.channel, thread=said.chat.thread, message=said.id)


async def history(adapter, chat, after):
    place = Place(channel=chat.channel, thread=chat.thread, direct=chat.direct)
    return [message async for message in adapter.history(place, after.id)]


@pytest.fixture
async def worker(build):
    """An adapter that has not listened."""
    adapter = build()
    async with adapter.connect():
        yield adapter


async def test_a_thread_is_read_up_to_the_question_and_later_only_what_is_new(
    slack, adapter, member, channel
):
    visitor = slack.person("visitor")
    alert = await slack.alert(channel, "disk < 5% on db-1")
    note = await slack.reply(visitor, alert, f"ask {slack.mention(member)}")
    log = await slack.say(member, note.chat, "", files=[Upload("db.log", b"full")])
    slack.post(note.chat, {"subtype": "tombstone", "text": "This message was deleted."})
    asked = await slack.reply(member, alert, "why?", mention=True)
    answer = await adapter.send(place_of(asked), Outgoing(key="a", text="Logs."))
    again = await slack.reply(member, alert, "and now?")

    assert await adapter.earlier(place_of(asked), None, 10) == [
        Quoted(id=alert.id, author="monitor", text="disk < 5% on db-1"),
        Quoted(id=note.id, author="visitor", text="ask @member"),
        Quoted(id=log.id, author="member", text="[file: db.log]"),
    ]
    assert await adapter.earlier(place_of(again), asked.id, 10) == [
        Quoted(id=answer, author="trunkline", text="Logs.", ours=True)
    ]


async def test_a_long_thread_gives_its_opening_and_its_end(slack, adapter, member, channel):
    thread = await slack.thread(channel)
    for number in range(450):
        slack.workspace.add(thread, {"user": member.id, "text": str(number)})
    asked = await slack.say(member, thread, "so?")
    said = await adapter.earlier(place_of(asked), None, 2)
    assert [quoted.text for quoted in said] == ["A topic", "448", "449"]


async def test_nothing_comes_before_a_message_outside_a_thread(slack, adapter, member, channel):
    place = place_of(await slack.say(member, channel, "hi"))
    slack.calls.clear()
    assert await adapter.earlier(place, None, 5) == []
    assert await adapter.earlier(replace(place, thread=place.message), None, 5) == []
    assert await adapter.readable(place, "a <pod> and @here") == "a <pod> and @here"
    assert slack.calls == []


async def test_history_reads_as_the_live_events_did(slack, adapter, inbox, member, channel):
    start = await slack.say(member, channel, "seen")
    await slack.say(member, channel, "a < b", mention=True, files=[Upload("a.txt", b"a")])
    await adapter.send(Place(channel=channel.channel), NOTE)
    root = await slack.say(slack.person("alerts", bot=True), channel, "disk full")
    thread = root.answer_in
    first = await slack.say(member, thread, "why?")
    await slack.say(member, thread, "and when?")
    await slack.settled()
    live = list({message.key: message for message in inbox.received}.values())
    stored = slack.workspace.channels[channel.channel]
    stored[root.id]["edited"] = {"ts": first.id}
    stored[first.id]["subtype"] = "thread_broadcast"

    assert await history(adapter, channel, start) == live[1:3]
    assert await history(adapter, thread, start) == live[3:]
    assert await history(adapter, thread, first) == live[4:]


@pytest.mark.parametrize("in_thread", [False, True])
async def test_what_slack_gave_up_on_is_in_the_history_oldest_first(
    slack, worker, member, channel, in_thread
):
    slack.events.wait_seconds, slack.events.retry_seconds = 0, ()
    chat = await slack.thread(channel) if in_thread else channel
    said = [await slack.say(member, chat, str(number)) for number in range(450)]
    await slack.acknowledged(said[-1])
    assert len(slack.events.failed) == 450
    missed = await history(worker, chat, said[0])
    assert [message.place.message for message in missed] == [each.id for each in said[1:]]
    assert slack.calls.count("history") == 3


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("rate_limit", TryLater), ("server_error", OutcomeUnknown), ("forbidden", Rejected)],
)
async def test_history_fails_with_our_errors(slack, worker, member, channel, fault, kind):
    said = await slack.say(member, channel, "hello")
    slack.fail("history", Fault(fault))
    with pytest.raises(kind):
        await history(worker, channel, said)
