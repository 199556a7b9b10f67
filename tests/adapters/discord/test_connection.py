"""Tokens, reconnecting, gaps, and storing what arrives."""

import asyncio
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.adapters.errors import Misconfigured, TryLater
from trunkline.adapters.messages import Place, Upload
from trunkline.bindings.errors import Unavailable
from trunkline.bot.testing import Fault, until
from trunkline.bot.testing.discord import LoopbackDiscord


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
async def proxy(discord, monkeypatch):
    """It forwards plain HTTP to the stand-in, refuses tunnels, and keeps all that it is sent."""
    seen = bytearray()

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                seen.extend(data)
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        seen.extend(head := await reader.readuntil(b"\r\n\r\n"))
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return writer.close()
        back, onward = await asyncio.open_connection("127.0.0.1", urlsplit(discord.url).port)
        onward.write(head)
        await asyncio.gather(pipe(reader, onward), pipe(back, writer))

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", seen


async def test_a_wrong_token_names_the_adapter_and_the_key(build):
    with pytest.raises(Misconfigured, match=r"Discord.*adapters\.chat\.token") as raised:
        async with build(token="made-up").connect():
            pass
    assert "made-up" not in str(raised.value)


async def test_a_url_that_is_not_the_api_names_the_key(discord, build):
    with pytest.raises(Misconfigured, match=r"adapters\.chat\.api_url"):
        async with build(api_url=discord.url).connect():
            pass


async def test_an_unreachable_or_failing_discord_is_worth_another_try(discord, build, closed_port):
    discord.fail("other", Fault("server_error"))
    for adapter in (build(api_url=f"http://127.0.0.1:{closed_port}"), build()):
        with pytest.raises(TryLater):
            async with adapter.connect():
                pass


async def test_without_the_content_intent_mentions_and_direct_messages_still_arrive(
    discord, listening, inbox, member, channel, out, caplog
):
    discord.gateway.content_allowed = False
    async with listening() as adapter:
        first = await discord.say(member, channel, "hello", mention=True)
        await discord.say(member, await discord.thread(channel), "chatter")
        await discord.say(member, channel, f"{discord.role_mention(channel)} by its role")
        live = [await inbox.next() for _ in range(3)]
        await discord.say(member, discord.direct(member), "directly")
        assert (await inbox.next()).text == "directly"
        assert [m async for m in adapter.history(live[0].place, first.id)] == [live[2]]
    assert [(m.text[:17], m.mentioned, m.for_others) for m in live] == [
        ("hello", True, False),
        ("", False, True),
        ("[Discord withheld", True, False),
    ]
    assert caplog.text.count("It cannot follow a thread") == 1
    assert discord.refusals == []


async def test_an_intent_that_is_taken_away_later_costs_one_new_session(
    discord, adapter, inbox, member, channel, caplog
):
    discord.gateway.content_allowed = False
    await discord.gateway.disconnect(4014)
    await discord.connected()
    await discord.say(member, channel, "hello", mention=True)
    assert (await inbox.next()).text == "hello"
    assert "Message Content Intent is off" in caplog.text
    assert (discord.gateway.identifies, discord.refusals) == (2, [])


async def test_a_token_that_is_reset_while_listening_stops_the_adapter(discord, sender, inbox):
    task = asyncio.create_task(sender.listen(inbox))
    await discord.connected()
    await discord.gateway.disconnect(4004)
    with pytest.raises(Misconfigured, match=r"adapters\.chat\.token"):
        await task


async def test_two_adapters_in_one_process_keep_their_own_urls(discord, adapter, channel, out):
    async with (
        LoopbackDiscord() as other,
        DiscordSettings(**other.settings()).build("other").connect() as second,
    ):
        await second.send(Place(channel=other.channel().channel), out("there"))
        await adapter.send(Place(channel=channel.channel), out("here"))
    assert [posted.text for posted in discord.posted + other.posted] == ["here", "there"]


@pytest.mark.parametrize("code", [4000, 1000])
async def test_a_dropped_connection_is_resumed_with_what_it_missed(
    discord, adapter, inbox, member, channel, code
):
    await discord.say(member, channel, "before")
    await inbox.next()
    await discord.gateway.disconnect(code)
    await discord.say(member, channel, "meanwhile")
    assert (await inbox.next()).text == "meanwhile"
    assert (discord.gateway.identifies, discord.gateway.resumes) == (1, 1)
    assert inbox.gaps == [0]


async def test_a_session_whose_host_is_gone_is_resumed_at_the_main_one(
    discord, listening, inbox, member, channel, closed_port
):
    discord.gateway.resume_url = f"ws://127.0.0.1:{closed_port}"
    async with listening():
        await discord.say(member, channel, "before")
        await inbox.next()
        await discord.gateway.disconnect()
        await discord.say(member, channel, "meanwhile")
        assert (await inbox.next()).text == "meanwhile"


async def test_a_silent_connection_is_noticed_and_resumed(
    discord, listening, inbox, member, channel
):
    discord.gateway.heartbeat_seconds = 0.3
    async with listening() as adapter:
        await discord.say(member, channel, "before")
        await inbox.next()
        assert adapter.hearing
        discord.gateway.fall_silent()
        await discord.say(member, channel, "meanwhile")
        await until(lambda: not adapter.hearing)
        assert (await inbox.next()).text == "meanwhile"
        assert (adapter.hearing, discord.gateway.identifies) == (True, 1)
    assert not adapter.hearing


async def test_a_lost_session_is_replaced_at_the_same_server(
    discord, adapter, inbox, member, channel
):
    await discord.gateway.disconnect(4009, resumable=False)
    await discord.connected()
    await discord.say(member, channel, "hello")
    assert (await inbox.next()).text == "hello"
    assert (discord.gateway.identifies, inbox.gaps) == (2, [0, 0])


async def test_an_event_that_the_sdk_cannot_read_is_skipped(
    discord, adapter, inbox, member, channel, caplog
):
    discord.gateway.dispatch("MESSAGE_CREATE", {})
    await discord.say(member, channel, "hello")
    assert (await inbox.next()).text == "hello"
    assert "KeyError" in caplog.text
    assert discord.gateway.resumes == 0, "reconnecting would delay everybody"


async def test_a_gateway_that_is_down_at_the_start_is_tried_again(
    build, inbox, closed_port, caplog
):
    async with build(gateway_url=f"ws://127.0.0.1:{closed_port}").connect() as adapter:
        task = asyncio.create_task(adapter.listen(inbox))
        await until(lambda: caplog.text.count("could not be reached") == 2)
        assert task.cancel()
        await asyncio.wait([task])


async def test_no_session_is_started_when_the_days_allowance_is_spent(
    discord, sender, inbox, caplog
):
    discord.gateway.identifies_left, discord.gateway.reset_seconds = 0, 1
    task = asyncio.create_task(sender.listen(inbox))
    await until(lambda: "only 0 more sessions" in caplog.text)
    await asyncio.sleep(0.1)
    discord.gateway.identifies_left = 1000
    await discord.connected()
    task.cancel()
    await asyncio.wait([task])
    assert discord.refusals == []


async def test_stopping_ends_the_session_and_leaves_no_task(discord, listening):
    before = asyncio.all_tasks()
    async with listening():
        pass
    await until(lambda: asyncio.all_tasks() <= before)
    assert discord.gateway.links == []


async def test_a_burst_past_the_backlog_is_stored_in_order(
    discord, adapter, inbox, member, channel
):
    texts = [str(number) for number in range(2500)]
    for text in texts:
        await discord.say(member, channel, text)
    await until(lambda: len(inbox.stored) == len(texts))
    assert [message.text for message in inbox.stored] == texts


async def test_messages_wait_in_order_while_the_inbox_fails(
    discord, adapter, inbox, member, channel, caplog
):
    async def fail(message):
        raise OSError("the disk is full")

    inbox.before_storing = fail
    await discord.say(member, channel, "one")
    await until(lambda: inbox.offered)
    await discord.say(member, channel, "two")
    await discord.say(member, discord.channel(), "elsewhere")
    await until(lambda: len(inbox.offered) > 3)
    inbox.before_storing = None
    await until(lambda: len(inbox.stored) == 3)
    assert [m.text for m in inbox.stored if m.text != "elsewhere"] == ["one", "two"]
    assert [str(r.exc_info[1]) for r in caplog.records if r.exc_info] == ["the disk is full"]


async def test_a_message_that_can_never_be_stored_is_skipped_and_delays_no_other_channel(
    discord, adapter, inbox, member, channel, caplog
):
    async def fail(message):
        if message.text == "bad":
            raise ValueError("unstorable")

    inbox.before_storing = fail
    await discord.say(member, channel, "bad")
    await discord.say(member, channel, "later")
    await discord.say(member, discord.channel(), "elsewhere")
    assert [(await inbox.next()).text for _ in range(2)] == ["elsewhere", "later"]
    assert "has skipped an event" in caplog.text


async def test_held_messages_are_stored_although_the_listener_was_stopped(
    discord, sender, inbox, member, channel
):
    async def fail(message):
        raise Unavailable("The store is down.")

    inbox.before_storing = fail
    listener = asyncio.create_task(sender.listen(inbox))
    await discord.connected()
    texts = [str(number) for number in range(6)]
    for text in texts:
        await discord.say(member, channel, text)
    await discord.say(member, discord.direct(member), "last")
    await until(lambda: any(message.text == "last" for message in inbox.offered))
    listener.cancel()
    await asyncio.wait([listener])
    inbox.before_storing = None
    await until(lambda: len(inbox.stored) == 7)
    assert [message.text for message in inbox.stored if not message.place.direct] == texts


async def test_a_channel_that_cannot_be_looked_up_delays_no_other(
    discord, adapter, inbox, member, channel, caplog
):
    slow, closed = [await discord.thread(channel, announce=False) for _ in range(2)]
    discord.fail("other", held := Fault("held"), Fault("forbidden"))
    await discord.say(member, slow, "slow")
    await held.reached.wait()
    await discord.say(member, closed, "closed")
    await discord.say(member, channel, "quick")
    assert (await inbox.next()).text == "quick"
    await until(lambda: "Dropped a message" in caplog.text)
    held.release.set()
    assert (await inbox.next()).text == "slow"


async def test_no_message_is_passed_on_until_the_gap_is_known(
    discord, listening, inbox, member, channel, caplog
):
    async def speak_early():
        if not inbox.gaps and inbox.gap_failures == 2:
            await discord.say(member, channel, "early")
        await mind_gap()

    inbox.gap_failures = 2
    mind_gap, inbox.mind_gap = inbox.mind_gap, speak_early
    async with listening():
        assert (await inbox.next()).text == "early"
    assert inbox.gaps == [0]
    assert [str(r.exc_info[1]) for r in caplog.records if r.exc_info] == ["the store is down"]


async def test_calls_the_gateway_and_downloads_go_through_the_proxy(
    discord, proxy, listening, inbox, member, channel, monkeypatch
):
    address, seen = proxy
    monkeypatch.setenv("HTTP_PROXY", f"http://{address}")
    async with listening() as adapter:
        await discord.say(member, channel, "", files=[Upload("a.txt", b"words")])
        assert await adapter.download((await inbox.next()).attachments[0], 9) == b"words"
    assert all(path in seen for path in (b"/users/@me", b"/gateway?", b"/attachments/"))
    seen.clear()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    async with listening():
        assert not seen


@pytest.mark.parametrize(("scheme", "words"), [("http://", "status 407"), ("", "HTTPS_PROXY")])
async def test_a_proxy_that_fails_is_named_without_its_password(
    discord, proxy, build, monkeypatch, scheme, words
):
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:made-up@{proxy[0]}")
    with pytest.raises(TryLater, match=words) as raised:
        async with build(api_url=discord.url.replace("http", "https")).connect():
            pass
    assert "made-up" not in str(raised.value)
