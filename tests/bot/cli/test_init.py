"""`trunkline init` and `manifest`."""

import json
import pty
import re
import sys
import tomllib
from pathlib import Path

import pytest

from trunkline.bot.app.assembly import load_config
from trunkline.bot.cli import main

SECRETS = {
    "SLACK_BOT_TOKEN": "xoxb-secret-one",
    "SLACK_APP_TOKEN": "xapp-secret-two",
    "DISCORD_BOT_TOKEN": "MTIzNDU2.secret.three",
    "TELEGRAM_BOT_TOKEN": "123456:secret-four",
    "OPENAI_API_KEY": "sk-secret-five",
}


@pytest.fixture
def init(trunkline, monkeypatch):
    monkeypatch.delenv("TRUNKLINE_CONFIG")
    return lambda *flags: trunkline("init", *flags)


@pytest.fixture
def exported(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


def written():
    return tomllib.loads(Path("config.toml").read_text())


def test_it_finds_what_is_exported_and_writes_none_of_it(init, exported):
    done = init("--owner", "Slack:u01, \u201ctelegram:42\u201d", "--allow", "discord:77")
    config = load_config()
    assert (done.code, done.out) == (0, "")
    assert config.owners == {"slack:U01", "telegram:42"}
    allowed = {name: settings.allow for name, settings in config.adapters.items()}
    assert allowed == {"slack": None, "discord": ("77",), "telegram": None}
    assert (config.tables.bot.model, config.tables.budgets.bot_day) == ("openai/gpt-6.2-sol", 20)
    text = Path("config.toml").read_text() + done.err
    assert not any(secret in text for secret in SECRETS.values())


def test_with_no_terminal_and_no_flags_it_writes_a_config_that_loads(init):
    assert "--platform" in init().err
    assert load_config().file == Path("config.toml").resolve()


def test_it_names_what_is_still_to_export(init):
    steps = init("--platform", "SLACK", "--model", "Anthropic", "--config", "a b/bot.toml").err
    assert re.findall(r"Export (\w+)", steps) == [*list(SECRETS)[:2], "ANTHROPIC_API_KEY"]
    assert "trunkline doctor --config 'a b/bot.toml'" in steps


def test_a_config_is_replaced_only_by_force(init):
    Path("config.toml").write_text("# mine")
    done = init("--platform", "telegram")
    assert (done.code, "--force" in done.err, written()) == (1, True, {})
    assert init("--force", "--platform", "slack", "--budget", "much").code == 1
    assert Path("config.toml").read_text() == "# mine"
    assert init("--force", "--platform", "slack").code == 0
    assert list(written()["adapters"]) == ["slack"]


def test_a_model_with_no_price_gets_no_budget_that_would_refuse_it(init):
    done = init("--model", 'acme/a"b\\c', "--base-url", "http://127.0.0.1:8000/v1")
    tables = load_config().tables
    assert (tables.bot.model, tables.budgets.bot_day) == ('acme/a"b\\c', None)
    assert "no known price" in done.err


@pytest.mark.parametrize(
    ("flags", "blamed"),
    [
        (["--platform", "hunter2"], "--platform"),
        (["--platform", "telegram", "--owner", "123456:hunter2"], "--owner"),
        (["--platform", "telegram", "--owner", "@hunter2"], "--owner"),
        (["--platform", "slack,discord", "--allow", "42"], "--allow"),
        (["--model", "sk-hunter2"], "--model"),
        (["--model", "openai/${hunter2}"], "--model"),
        (["--model", "acme/small"], "--base-url"),
        (["--model", "acme/small", "--base-url", "http://me:hunter2@127.0.0.1"], "--base-url"),
        (["--model", "acme/small", "--base-url", "http://127.0.0.1?key=hunter2"], "--base-url"),
        (["--budget", "1,500"], "--budget"),
    ],
)
def test_a_wrong_flag_is_named_and_its_value_is_not_shown(init, flags, blamed):
    done = init(*flags)
    assert (done.code, done.err.partition(":")[0]) == (1, blamed)
    assert "hunter2" not in done.err
    assert not Path("config.toml").exists()


def at_a_terminal(monkeypatch, typed):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:  # noqa: PTH123
        keyboard.write(typed.encode())
        monkeypatch.setattr(sys, "stdin", terminal)
        monkeypatch.setattr(sys, "argv", ["trunkline", "init"])
        with pytest.raises(SystemExit) as leaving:
            main()
    return leaving.value.code


def test_at_a_terminal_it_asks_until_the_answer_fits(here, monkeypatch, capsys):
    assert not at_a_terminal(monkeypatch, "Telegram\n@me\n42\n-100, 7\nopenai\n$5\n")
    assert "IDs are numbers" in capsys.readouterr().err
    first = written()
    assert first["access"] == {"owners": ["telegram:42"]}
    assert (first["adapters"]["telegram"]["allow"], first["budgets"]) == (
        ["-100", "7"],
        {"bot_day": 5},
    )
    assert "left as it is" in at_a_terminal(monkeypatch, "\n")
    assert "Nothing was written" in at_a_terminal(monkeypatch, "y\nslack\n\x04")
    assert written() == first


def test_the_slack_manifest_comes_before_any_token(init, trunkline):
    init("--platform", "slack")
    manifest = json.loads(trunkline("manifest", "slack").out)
    assert manifest["settings"]["socket_mode_enabled"]
    assert "/model" in [each["command"] for each in manifest["features"]["slash_commands"]]

    http = trunkline("manifest", "slack", "--url", "https://a.example/", "--no-pane", "--json").json
    assert http["settings"]["interactivity"]["request_url"] == "https://a.example/slack/events"
    assert "agent_view" in manifest["features"].keys() - http["features"].keys()
    assert trunkline("manifest", "slack", "--url", "a.example").code == 1


def test_the_slack_manifest_comes_before_the_models_are_right(init, trunkline):
    init("--platform", "slack")
    before = trunkline("manifest", "slack").out
    with Path("config.toml").open("a") as config:
        config.write('[providers.acme]\n[models."nowhere/large"]\nfallback = "${UNSET_MODEL}"\n')
    done = trunkline("manifest", "slack")
    assert (done.code, done.out) == (0, before)


def test_the_invite_link_needs_only_discords_token(init, trunkline, monkeypatch):
    init("--platform", "slack,discord")
    assert "is not set" in trunkline("manifest", "discord").err
    assert "client_id=9&" in trunkline("manifest", "discord", "--application", "9").out
    monkeypatch.setenv("DISCORD_BOT_TOKEN", "a-client-secret")
    done = trunkline("manifest", "discord")
    assert (done.code, "not a bot's token" in done.err) == (1, True)
    monkeypatch.setenv("DISCORD_BOT_TOKEN", SECRETS["DISCORD_BOT_TOKEN"])
    link = trunkline("manifest", "discord").out.strip()
    assert "client_id=123456&" in link
    Path("config.toml").unlink()
    assert trunkline("manifest", "discord", "--json").json == {"application": "123456", "url": link}
