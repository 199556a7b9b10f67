"""Tokens, reconnecting, gaps, and storing what arrives."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from slack_sdk.signature import SignatureVerifier
from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import Misconfigured, TryLater
from trunkline.bot.testing import Fault, until
from trunkline.bot.testing.slack import LoopbackSlack

TOKENS = {"bot_token": "xoxb-hush", "app_token": "xapp-hush"}


@asynccontextmanager
async def frozen_socket(slack):
    """A socket whose holder reads nothing."""
    client = AsyncWebClient(base_url=f"{slack.url}/api/")
    url = (await client.apps_connections_open(app_token=slack.app_token))["url"]
    async with aiohttp.ClientSession() as session:
        yield await session.ws_connect(url)


@pytest.mark.parametrize("key", TOKENS)
async def test_a_wrong_token_names_its_key_and_not_its_value(build, inbox, key, caplog):
    adapter = build(**{key: TOKENS[key]})
    with pytest.raises(Misconfigured, match=f"Slack refused adapters.work.{key}") as raised:
        async with adapter.connect():
            await adapter.listen(inbox)
    assert "hush" not in str(raised.value) + caplog.text


async def test_a_wrong_api_url_is_named(slack, build):
    with pytest.raises(Misconfigured, match="api_url"):
        await build(api_url=f"{slack.url}/elsewhere").connect().__aenter__()


async def test_a_slack_that_is_down_is_worth_another_try(slack, build):
    async with LoopbackSlack() as stopped:
        pass
    with pytest.raises(TryLater, match="Slack cannot be reached"):
        await build(api_url=stopped.url).connect().__aenter__()
    slack.fail("other", Fault("server_error"))
    with pytest.raises(TryLater):
        await build().connect().__aenter__()


async def test_no_proxy_is_honoured(slack, running, monkeypatch):
    async with LoopbackSlack() as stopped:
        monkeypatch.setenv("HTTPS_PROXY", stopped.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    async with running():
        assert slack.events.sockets


async def test_with_an_app_token_there_is_no_route(build, inbox):
    assert build(signing_secret="hush").routes(inbox) == {}


@pytest.mark.parametrize("ending", ["refresh_sockets", "close_sockets"])
async def test_a_socket_that_ends_is_replaced_despite_errors(
    slack, adapter, inbox, member, channel, ending
):
    slack.fail("other", Fault("server_error"))
    await getattr(slack.events, ending)()
    await slack.say(member, channel, "still there?")
    assert (await inbox.next()).text == "still there?"
    assert len(slack.events.sockets) == 1


async def test_a_socket_that_stops_answering_pings_is_replaced(
    slack, running, inbox, member, channel
):
    async with running(ping_seconds=0.3) as adapter:
        await until(lambda: adapter.hearing)
        slack.fail("other", reconnecting := Fault("held"))
        slack.events.silence_sockets()
        await slack.say(member, channel, "still there?")
        await until(lambda: not adapter.hearing)
        reconnecting.release.set()
        assert (await inbox.next()).text == "still there?"
        assert adapter.hearing
    assert not adapter.hearing


async def test_events_that_slack_says_it_dropped_are_a_gap(slack, adapter, inbox):
    await until(lambda: inbox.gaps)
    slack.events.send("events_api", {"type": "app_rate_limited", "minute_rate_limited": 1})
    await slack.settled()
    assert len(inbox.gaps) == 2


async def test_a_socket_that_is_refused_gets_a_new_url_and_logs_no_ticket(
    slack, running, caplog, monkeypatch
):
    tickets = iter(["spent", slack.events.socket_ticket(), slack.events.socket_ticket()])
    monkeypatch.setattr(slack.events, "socket_ticket", lambda: next(tickets))
    async with running(ping_seconds=0.3):
        assert "403" in caplog.text
        assert "spent" not in caplog.text


async def test_a_token_that_is_revoked_later_ends_listening(slack, build, inbox):
    adapter = build()
    async with adapter.connect():
        listening = asyncio.create_task(adapter.listen(inbox))
        await slack.connected()
        slack.app_token = "xapp-new"
        await slack.events.close_sockets()
        with pytest.raises(Misconfigured, match="app_token"):
            await listening


async def test_stopping_leaves_no_task_and_loses_no_message(slack, running, inbox, member, channel):
    before = asyncio.all_tasks()
    inbox.unblocked.clear()
    async with running():
        await slack.say(member, channel, "hello")
        await until(lambda: inbox.attempts)
    await until(lambda: asyncio.all_tasks() - slack.events.pending <= before)
    inbox.unblocked.set()
    async with running():
        await slack.settled()
    assert [message.text for message in inbox.received] == ["hello"]


@pytest.mark.parametrize("http", [True])
@pytest.mark.parametrize(
    ("secret", "age", "status"), [(None, 0, 200), ("another", 0, 401), (None, 600, 401)]
)
async def test_only_a_fresh_request_with_our_signature_is_stored(
    slack, adapter, inbox, caplog, secret, age, status
):
    event = {"type": "message", "channel": "D1", "ts": "1.000001", "user": "U1", "text": "hi"}
    body = json.dumps({"type": "event_callback", "event": event})
    sent = str(int(time.time()) - age)
    signer = SignatureVerifier(secret or slack.signing_secret)
    headers = {
        "X-Slack-Request-Timestamp": sent,
        "X-Slack-Signature": signer.generate_signature(timestamp=sent, body=body),
    }
    async with aiohttp.request("POST", slack.events_url, data=body, headers=headers) as response:
        assert response.status == status
    assert bool(inbox.received) == (status == 200)
    assert ("adapters.work.signing_secret" in caplog.text) == (status == 401)


@pytest.mark.parametrize("http", [True])
@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"payload=[1]", b"payload=7", b'{"team": 1}'])
async def test_a_malformed_request_is_refused_with_no_traceback(slack, adapter, caplog, body):
    async with aiohttp.request("POST", slack.events_url, data=body) as response:
        assert response.status in (400, 401)
    assert "Traceback" not in caplog.text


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
