"""Publishes the bot's commands as application commands, when they have changed."""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any

from trunkline.adapters.discord.outgoing import clip
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.messages import MenuEntry
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

SLASH_COMMAND, STRING = 1, 3
GUILD_INSTALL = 0
MOST_COMMANDS = 100
_OPTION_KEYS = ("type", "name", "description", "required", "autocomplete")


async def publish_menu(client: Client, menu: Sequence[MenuEntry], tasks: asyncio.TaskGroup) -> None:
    """Try once now, and after a passing failure go on trying in the background."""
    listed, left_out = listable(menu)
    if left_out:
        logger.warning("Discord's menu cannot list %s, which work only when typed", left_out)

    async def retry(failure: PlatformError | None) -> None:
        backoff = Backoff(longest=600)
        while failure:
            await backoff.wait(failure)
            failure = await _publish(client, listed)

    if failure := await _publish(client, listed):
        tasks.create_task(retry(failure))


async def _publish(client: Client, listed: Sequence[MenuEntry]) -> PlatformError | None:
    """Give a failure that may pass. Discord allows 200 new commands a day, hence the comparison."""
    application = client.application_id or 0
    try:
        if not is_current(await client.http.get_global_commands(application), listed):
            await client.http.bulk_upsert_global_commands(application, [*map(_command, listed)])
    except PlatformError as error:
        logger.warning("The command menu was not published, but typed commands work. %s", error)
        return error if isinstance(error, TryLater | OutcomeUnknown) else None
    return None


def listable(menu: Sequence[MenuEntry]) -> tuple[list[MenuEntry], list[str]]:
    """The entries that Discord takes, and the names of the rest."""
    listed = [entry for entry in menu if _is_allowed(entry.name)][:MOST_COMMANDS]
    return listed, [entry.name for entry in menu if entry not in listed]


def is_current(published: Sequence[Any], listed: Sequence[MenuEntry]) -> bool:
    return _summary(published) == _summary([*map(_command, listed)])


def _is_allowed(name: str) -> bool:
    return name == name.lower() and re.fullmatch(r"[-\w]{1,32}", name) is not None


def _command(entry: MenuEntry) -> Any:
    usage = clip(entry.usage.strip(), 100).strip()
    arguments = {"type": STRING, "name": "arguments", "description": usage, "required": False}
    return {
        "type": SLASH_COMMAND,
        "name": entry.name,
        "description": clip(entry.description.strip(), 100) or entry.name,
        "options": [arguments | {"autocomplete": entry.suggests}] if usage else [],
        # Installed on a person's account, a command could be used where the bot cannot answer.
        "integration_types": [GUILD_INSTALL],
    }


def _summary(commands: Sequence[Any]) -> dict[str, object]:
    """The fields that we set. Discord adds others, and leaves out those that are empty or false."""
    return {
        command["name"]: (
            command["description"],
            command.get("integration_types"),
            [
                [option.get(key) or None for key in _OPTION_KEYS]
                for option in command.get("options") or ()
            ],
        )
        for command in commands
    }
