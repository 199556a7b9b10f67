"""The commands themselves, and how `serve` refuses to start."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command

from trunkline.bot.cli.app import app

MANUAL = Path(__file__).parents[3] / "docs" / "cli.md"


def commands(group=None, words=()):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name)


def test_every_command_has_help_and_is_in_the_manual(trunkline):
    for words in commands():
        done = trunkline(*words, "--help")
        assert (done.code, "[[" in done.out) == (0, False)
        assert f"`trunkline {words[0]}" in MANUAL.read_text()


@pytest.mark.parametrize("command", ["run", "chat", "serve"])
def test_the_manual_has_every_flag(trunkline, command):
    flags = set(re.findall(r"--[a-z-]+", trunkline(command, "--help").out))
    assert flags - set(re.findall(r"--[a-z-]+", MANUAL.read_text())) == set()


def test_help_imports_no_feature_but_its_command_line_and_follows_the_list():
    def help_with(features):
        script = (
            "import sys\n"
            "from trunkline.bot.app import features\n"
            f"features.FEATURES = {features}\n"
            "from trunkline.bot.cli.app import app\n"
            "app(['--help'], standalone_mode=False)\n"
            "print(*sys.modules)"
        )
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        return done.stdout.decode().split()

    words = help_with(["memory", "hooks", "shell"])
    assert {"shell", "trunkline.bot.features.shell.cli"} <= set(words)
    assert not {"pydantic", "asyncio", "trunkline.bot.features.hooks"} & set(words)
    assert not [word for word in help_with(["memory"]) if word.endswith((".shell", ".shell.cli"))]


def test_the_version_is_shown(trunkline):
    assert trunkline("--version").out == f"{version('trunkline')}\n"


def test_an_unknown_command_gets_the_nearest(trunkline):
    done = trunkline("sevre")
    assert (done.code, done.out, "'serve'" in done.err) == (3, "", True)


def test_the_config_may_be_named_before_the_command(trunkline):
    done = trunkline("--config", "missing.toml", "chat")
    assert (done.code, done.err.startswith("missing.toml: ")) == (1, True)


def test_serve_with_no_platform_names_the_tokens(trunkline):
    done = trunkline("serve")
    assert (done.code, "TELEGRAM_BOT_TOKEN" in done.err) == (1, True)


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"bot": {"agent": "asistant"}}, "bot.agent: .*Did you mean assistant"),
        ({"bot": {"model": "amce/large"}}, "bot.model: .*acme/large"),
        ({"bot": {"plugins": ["ops.py"]}}, "bot.plugins: there is no file"),
        ({"permissions": {"bsah": "deny"}}, "permissions: .*bash"),
        ({"bindings": [{"at": "global", "model": "fsat"}]}, "bindings.1.model: .*fast"),
        ({"adapters": {"telegram": {"token": "1:a", "alow": ["*"]}}}, "telegram.alow: .*allow"),
    ],
)
def test_a_wrong_config_stops_it_before_a_store_is_made(trunkline, config, tmp_path, tables, said):
    for name, table in tables.items():
        config[name] = config[name] | table if name in config else table
    done = trunkline("chat", stdin="hi\n")
    assert (done.code, done.out) == (1, "")
    assert re.search(f"config.toml: .*{said}", done.err)
    assert not list(tmp_path.rglob("*.db"))


async def test_a_wrong_token_names_its_platform_and_is_not_shown(rig, team):
    key, wrong = ("bot_token", "xoxb-wrong") if team.name == "slack" else ("token", "99:wrong-one")
    rig.configure(adapters={team.name: {key: wrong}})
    done = await rig.cli("serve")
    assert done.code == 1
    assert team.name in done.err.splitlines()[-1].lower()
    assert wrong not in done.err
