"""`trunkline manifest`. It connects to nothing, and comes before most tokens exist."""

import json
import os
import re
import sys
from pathlib import Path

from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.adapters.discord.setup import application_of, invite_link
from trunkline.adapters.slack.setup import app_manifest
from trunkline.bindings.errors import ConfigError
from trunkline.bot.app.assembly import load_config
from trunkline.bot.cli.setup.variables import STAND_IN
from trunkline.bot.operations.printing import print_json

_TOKEN = DiscordSettings.environment["token"]


def print_manifest(file: Path | None, url: str | None, *, pane: bool, as_json: bool) -> None:
    from trunkline.bot.chat.commands.declared import all_commands  # the invite link needs none
    from trunkline.bot.chat.declarations.plugins import load_plugins

    url = url and url.strip()
    if url is not None and not re.fullmatch(r"https://[^\s/@?#]+(/[^\s?#]*)?", url, re.IGNORECASE):
        raise ConfigError("--url: Slack calls only an address such as https://bot.example.com")
    plugins = load_plugins(load_config(file, lambda key, variable: STAND_IN))
    manifest = app_manifest(all_commands(plugins).menu, public_url=url, agent=pane)
    if as_json:
        return print_json(manifest)
    print(json.dumps(manifest, indent=2), flush=True)
    how = "At https://api.slack.com/apps, choose Create New App, then From a manifest."
    print(f"{how} Paste this as JSON.", file=sys.stderr)


def print_invites(file: Path | None, application: int | None, *, as_json: bool) -> None:
    for each in [str(application)] if application else _applications(file):
        if as_json:
            print_json({"application": each, "url": invite_link(each)})
        else:
            print(invite_link(each), flush=True)
    if not as_json:
        print("Open the link, and pick your server.", file=sys.stderr)


def _applications(file: Path | None) -> list[str]:
    """Those of the config's Discord adapters, or else the one of the environment's token."""
    adapters = load_config(file, lambda key, variable: STAND_IN).adapters
    tokens = {
        f"adapters.{name}.token": settings.token.get_secret_value()
        for name, settings in adapters.items()
        if isinstance(settings, DiscordSettings)
    } or {_TOKEN: os.environ.get(_TOKEN, "").strip().removeprefix("Bot ")}
    applications = []
    for place, token in tokens.items():
        if not (application := application_of(token)):
            problem = "is not set" if token in ("", STAND_IN) else "is not a bot's token"
            raise ConfigError(
                f"{place} {problem}. Export the token from the Bot page of the Discord Developer "
                f"Portal as {_TOKEN}, or give --application ID."
            )
        applications.append(application)
    return applications
