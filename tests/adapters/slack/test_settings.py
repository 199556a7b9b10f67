"""The adapter's table in the config."""

import subprocess
import sys

import pytest

from trunkline.adapters.slack.settings import SlackSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings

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
