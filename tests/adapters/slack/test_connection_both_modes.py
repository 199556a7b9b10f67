"""What people do in Slack reaches the inbox, in Socket Mode and over HTTP alike."""

import asyncio
import logging

import pytest

from trunkline.adapters.messages import Button, Incoming, Outgoing, Place, Upload
from trunkline.bot.testing.server import until

CARD = Outgoing(key="card", text="Run it?", buttons=(Button("Approve", "/approve 7"),))


@pytest.fixture(params=[False, True], ids=["socket", "http"])
def http(request):
    return request.param


async def test_both_copies_of_a_mention_and_a_retry_read_the_same(
    slack, adapter, inbox, member, channel
):
    said = await slack.say(member, channel, "hello", mention=True)
    await slack.redeliver(said)
    await slack.settled()
    expected = Incoming(
        key=f"{channel.channel}:{said.id}",
        place=Place(channel=channel.channel, message=said.id, user=member.id),
        sender=member.id,
        text="hello",
        mentioned=True,
        sent_at=float(said.id),
    )
    assert inbox.received == [expected] * 3


async def test_direct_messages_arrive_in_order_with_no_thread(slack, adapter, inbox, member):
    texts = [f"a < b && <pod-{n}> &lt; https://example.com/?a=1&b=é\nnext" for n in range(20)]
    for text in texts:
        await slack.say(member, slack.direct(member), text)
    await slack.settled()
    assert [message.text for message in inbox.received] == texts
    assert {(m.place.direct, m.place.thread) for m in inbox.received} == {(True, None)}


async def test_a_message_under_one_of_ours_is_in_that_thread_but_is_no_mention(
    slack, adapter, inbox, member, channel
):
    root = await adapter.send(Place(channel=channel.channel), CARD)
    await slack.say(member, channel, "why?", reply_to=slack.posted[0])
    message = await inbox.next()
    assert (message.text, message.place.thread, message.mentioned) == ("why?", root, False)


async def test_our_own_posts_edits_and_deletions_are_acknowledged_and_dropped(
    slack, adapter, inbox, channel
):
    place = Place(channel=channel.channel)
    ts = await adapter.send(place, CARD)
    await adapter.edit(place, ts, CARD)
    await adapter.delete(place, ts)
    await adapter.upload(place, Upload("a.txt", b"a"))
    await slack.settled()
    assert (len(slack.events.acknowledged), inbox.received) == (4, [])


async def test_another_bot_is_passed_on_as_one(slack, adapter, inbox, channel):
    await slack.say(slack.person("alerts", bot=True), channel, "disk full")
    assert (await inbox.next()).from_bot


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("/model fast --channel", "/model fast --channel"),
        ("/new", "/new"),
        ("/status", "/status"),
        ("/trunkline  model x ", "/model x"),
        ("/trunkline /model x", "/model x"),
        ("/trunkline", "/help"),
        ("/compact keep a & <b>", "/compact keep a & <b>"),
    ],
)
async def test_a_slash_command_arrives_as_text(slack, adapter, inbox, member, channel, line, text):
    await slack.command(member, channel, line)
    command = await inbox.next()
    assert (command.text, command.sender, command.native) == (text, member.id, True)
    assert (command.place.channel, command.place.message) == (channel.channel, None)


async def test_a_mentioned_person_can_be_read_back(slack, adapter, inbox, member, channel):
    visitor = slack.person("visitor")
    await slack.command(member, channel, f"/access grant {slack.mention(visitor)},")
    words = (await inbox.next()).text.split()
    assert [adapter.mentioned_user(word) for word in words] == [None, None, visitor.id]


@pytest.mark.parametrize("private", [False, True])
async def test_a_click_after_a_restart_arrives_in_its_thread(
    slack, running, inbox, member, channel, private
):
    thread = (await slack.thread(channel)).thread
    place = Place(channel=channel.channel, thread=thread, user=member.id)
    card = Outgoing(key="card", text="Run it?", buttons=CARD.buttons, private=private)
    async with running() as adapter:
        ts = await adapter.send(place, card)
    async with running():
        await slack.click(member, slack.posted[0], "Approve")
        await slack.click(member, slack.posted[0], "Approve")
        click, again = await inbox.next(), await inbox.next()
    assert (click.text, click.sender) == ("/approve 7", member.id)
    assert (click.native, click.mentioned) == (True, True)
    assert (click.place.thread, click.place.message) == (thread, None if private else ts)
    assert click.key != again.key


async def test_nothing_is_acknowledged_until_it_is_stored(slack, adapter, inbox, member, channel):
    await adapter.send(Place(channel=channel.channel), CARD)
    await slack.settled()
    slack.events.acknowledged.clear()
    inbox.unblocked.clear()
    await slack.say(member, channel, "hello")
    await slack.command(member, channel, "/new")
    await slack.click(member, slack.posted[0], "Approve")
    await until(lambda: inbox.attempts >= 3)
    await asyncio.sleep(0.1)
    assert slack.events.acknowledged == []
    inbox.unblocked.set()
    await slack.settled()
    assert len(slack.events.acknowledged) == 3


async def test_a_message_that_could_not_be_stored_comes_again(
    slack, adapter, inbox, member, channel, caplog
):
    slack.events.ack_seconds = 0.5
    inbox.failures = 1
    await slack.say(member, channel, "hello")
    assert (await inbox.next()).text == "hello"
    assert "the disk is full" in caplog.text


async def test_while_the_bot_is_down_messages_wait_and_commands_fail(
    slack, running, inbox, member, channel
):
    await slack.say(member, channel, "first")
    await slack.command(member, channel, "/new")
    await slack.say(member, channel, "second")
    await until(lambda: slack.events.failed)
    async with running():
        await slack.settled()
    assert [message.text for message in inbox.received] == ["first", "second"]


async def test_no_token_or_ticket_is_logged_even_when_debugging(
    slack, running, inbox, member, channel, caplog
):
    caplog.set_level(logging.DEBUG)
    async with running() as adapter:
        await slack.command(member, channel, "/whoami")
        place = (await inbox.next()).place
        slack.expire_tickets()
        await adapter.send(place, Outgoing(key="a", text="you", private=True))
    assert "without the ticket" in caplog.text
    for secret in (slack.bot_token, slack.app_token, slack.signing_secret, place.ticket[-24:]):
        assert secret not in caplog.text


async def test_an_event_with_no_listener_is_acknowledged(slack, adapter, inbox, caplog):
    event = {"type": "reaction_added", "user": "U1"}
    slack.events.send("events_api", {"type": "event_callback", "event": event})
    await slack.settled()
    assert (len(slack.events.acknowledged), inbox.received) == (1, [])
    assert "reaction_added" not in caplog.text


async def test_a_token_in_the_environment_is_not_said_to_be_ignored(
    slack, running, inbox, member, channel, caplog, monkeypatch
):
    monkeypatch.setenv("SLACK_BOT_TOKEN", slack.bot_token)
    async with running():
        await slack.acknowledged(await slack.say(member, channel, "hello"))
    assert len(inbox.received) == 1
    assert "SLACK_BOT_TOKEN" not in caplog.text
