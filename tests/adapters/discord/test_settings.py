"""The adapter's table in the config."""

import subprocess
import sys

import pytest

from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings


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
