import asyncio
import socket
import subprocess
import sys

import pytest

from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.adapters.errors import Misconfigured, TryLater
from trunkline.adapters.messages import Place
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings
from trunkline.bot.testing.discord import LoopbackDiscord
from trunkline.bot.testing.platform import Fault
from trunkline.bot.testing.server import until


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({}, "token: this key is required"),
        ({"token": " "}, "token: it is empty"),
        ({"token": "t", "api_url": "discord.com"}, "api_url: .*https://HOST/PATH"),
        ({"token": "t", "gateway_url": "https://x"}, "gateway_url: .*wss://"),
    ],
)
def test_a_mistake_in_the_table_names_its_key_and_fix(table, words):
    with pytest.raises(ConfigError, match=words):
        read_settings(DiscordSettings, table, "config.toml")


def test_the_settings_and_the_stand_in_do_not_import_the_sdk():
    modules = "trunkline.adapters.discord.settings, trunkline.bot.testing.discord"
    check = f"import sys, {modules}; sys.exit('discord' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


async def test_settings_work_as_people_paste_them(discord, listening, inbox, member, channel):
    keys = {"token": f" Bot {discord.world.token}\r\n", "api_url": f"{discord.url}/api/v10/"}
    async with listening(**keys, gateway_url=None) as adapter:
        await discord.say(member, channel, "hello")
        assert (await inbox.next()).text == "hello"
        assert adapter.routes(inbox) == {}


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
