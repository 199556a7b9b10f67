import subprocess
import sys

import pytest

from trunkline.adapters.telegram.settings import TelegramSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings

SECRET = "loopback-token"
HOOK = {"token": "1:a", "webhook_url": "https://example.test:443/t", "webhook_secret": SECRET}


@pytest.mark.parametrize(
    ("table", "mistake"),
    [
        ({}, "token: this key is required"),
        ({"token": f"“1:{SECRET}”"}, "token: it is empty, or holds a character"),
        ({"token": f"Token: 1:{SECRET}"}, "token: copy only the token"),
        ({"token": "1:a", "api_url": "api.telegram.org"}, "api_url: write the server's address"),
        ({"token": "1:a", "api_url": "https://example.test/bot"}, "api_url: .* without /bot"),
        ({"token": "1:a", "api_url": f"https://example.test/bot1:{SECRET}/"}, "api_url: .* /bot"),
        ({"token": "1:a", "webhook_url": "https://example.test/t"}, "add webhook_secret"),
        (HOOK | {"webhook_secret": f"{SECRET}=="}, "webhook_secret: Telegram takes up to 256"),
        (HOOK | {"webhook_secret": "a" * 257}, "webhook_secret: Telegram takes up to 256"),
        (HOOK | {"webhook_url": "http://example.test/t"}, "only by https"),
        (HOOK | {"webhook_url": "https://example.test:8080/t"}, "port 443, 80, 88 or 8443"),
        (HOOK | {"webhook_url": "https://example.test/{x}"}, "webhook_url: give it a plain path"),
        ({"token": "1:a", "timeout_seconds": 0}, "timeout_seconds: it should be greater"),
    ],
)
def test_a_mistake_names_its_key_and_fix(table, mistake):
    with pytest.raises(ConfigError, match=mistake) as failure:
        read_settings(TelegramSettings, table, "config.toml", "adapters", "telegram")
    assert SECRET not in str(failure.value)


def test_the_settings_and_the_stand_in_load_without_the_sdk():
    script = (
        "import sys, trunkline.adapters.telegram.settings, trunkline.bot.testing.telegram;"
        "print('telegram' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
