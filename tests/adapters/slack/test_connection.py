"""Settings, tokens, reconnecting and signatures."""

import asyncio
import json
import subprocess
import sys
import time

import aiohttp
import pytest
from slack_sdk.signature import SignatureVerifier

from trunkline.adapters.errors import Misconfigured, TryLater
from trunkline.adapters.slack.settings import SlackSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings
from trunkline.bot.testing.platform import Fault
from trunkline.bot.testing.server import until
from trunkline.bot.testing.slack import LoopbackSlack

TOKENS = {"bot_token": "xoxb-hush", "app_token": "xapp-hush"}


@pytest.mark.parametrize(
    ("table", "fix"),
    [
        ({"app_token": "xapp-hush"}, "bot_token: this key is required"),
        ({"bot_token": "xoxb-hush"}, "add app_token"),
        (TOKENS | {"bot_token": "xapp-hush"}, "bot_token: .* Bot User OAuth Token"),
        (TOKENS | {"app_token": "xoxb-hush"}, "app_token: .* App-Level Token"),
        (TOKENS | {"api_url": "localhost/api"}, "api_url: .* https://HOST/PATH"),
        (TOKENS | {"api_url": "https://me:hush@example.test/api"}, "api_url: .* no password"),
        (TOKENS | {"api_url": "https://example.test/api?token=hush"}, "api_url: .* or query"),
    ],
)
def test_a_mistake_in_the_table_names_its_fix(table, fix):
    with pytest.raises(ConfigError, match=fix) as raised:
        read_settings(SlackSettings, table, "config.toml", "adapters", "slack")
    assert "hush" not in str(raised.value)


def test_the_settings_and_the_test_kit_load_no_sdk():
    code = (
        "import sys, trunkline.adapters.slack.settings, trunkline.bot.testing.slack;"
        "import trunkline.adapters.slack.setup;"
        "assert not {'slack_sdk', 'slack_bolt'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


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
