"""Gaps, history, and several bots on one app."""

import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import Outgoing, Place, Upload
from trunkline.bot.testing import Fault, until

NOTE = Outgoing(key="note", text="ours")


@pytest.fixture
async def worker(build):
    """An adapter that has not listened."""
    adapter = build()
    async with adapter.connect():
        yield adapter


@asynccontextmanager
async def frozen_socket(slack):
    """A socket whose holder reads nothing."""
    client = AsyncWebClient(base_url=f"{slack.url}/api/")
    url = (await client.apps_connections_open(app_token=slack.app_token))["url"]
    async with aiohttp.ClientSession() as session:
        yield await session.ws_connect(url)


async def history(adapter, chat, after):
    place = Place(channel=chat.channel, thread=chat.thread, direct=chat.direct)
    return [message async for message in adapter.history(place, after.id)]


@pytest.mark.parametrize("http", [False, True])
async def test_no_message_is_passed_on_until_the_gap_is_known(
    slack, running, inbox, member, channel, caplog
):
    inbox.gap_failures = 2
    await slack.say(member, channel, "first")
    last = await slack.say(member, channel, "second")
    async with running():
        await slack.acknowledged(last)
    assert (inbox.gaps, [m.text for m in inbox.received]) == ([0], ["first", "second"])
    assert [str(r.exc_info[1]) for r in caplog.records if r.exc_info] == ["the store is down"]


@pytest.mark.parametrize(("ending", "gaps"), [("refresh_sockets", [0]), ("close_sockets", [0, 1])])
async def test_a_new_socket_is_a_gap_unless_the_old_one_overlaps_it(
    slack, adapter, inbox, member, channel, ending, gaps
):
    await slack.acknowledged(await slack.say(member, channel, "before"))
    await getattr(slack.events, ending)()
    await slack.acknowledged(await slack.say(member, channel, "after"))
    assert (inbox.gaps, len(inbox.received)) == (gaps, 2)


async def test_a_refresh_that_comes_too_late_is_a_gap(slack, adapter, inbox, member, channel):
    slow = Fault("held")
    slack.fail("other", slow)
    await slack.events.refresh_sockets()
    await slow.reached.wait()
    await slack.events.close_sockets()
    slow.release.set()
    await slack.acknowledged(await slack.say(member, channel, "after"))
    assert inbox.gaps == [0, 0]


async def test_a_request_in_hand_survives_a_refresh(slack, adapter, inbox, member, channel):
    inbox.unblocked.clear()
    said = await slack.command(member, channel, "/new")
    await until(lambda: inbox.attempts)
    await slack.events.refresh_sockets()
    await slack.connected()
    inbox.unblocked.set()
    await slack.acknowledged(said)
    assert (len(inbox.received), slack.events.failed) == (1, [])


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


async def test_sockets_share_events_and_a_frozen_ones_go_to_another(
    slack, adapter, inbox, member, channel
):
    slack.events.ack_seconds, slack.events.retry_seconds = 0.5, (0,)
    async with frozen_socket(slack) as frozen:
        for number in range(6):
            await slack.say(member, channel, str(number))
        await slack.settled()
        frames = [json.loads((await frozen.receive()).data) for _ in range(4)]
    assert [frame.get("retry_attempt") for frame in frames] == [None, 0, 0, 0]
    assert {message.text for message in inbox.received} == set("012345")


async def test_a_socket_that_stays_idle_is_dropped(slack):
    slack.events.idle_seconds = 0.2
    async with frozen_socket(slack):
        await until(lambda: not slack.events.sockets)


@pytest.mark.parametrize(("replicas", "hints"), [(1, 1), (2, 0)])
async def test_more_sockets_than_replicas_are_a_hint_in_the_log(
    slack, running, inbox, member, channel, caplog, replicas, hints
):
    inbox.replicas = replicas
    async with frozen_socket(slack) as other, running():
        await other.close()
        await slack.acknowledged(await slack.say(member, channel, "hello"))
    assert caplog.text.count("another program uses the app") == hints
