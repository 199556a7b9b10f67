"""Decides which commands get a slash command of their own. It needs no SDK."""

import re
from collections.abc import Sequence
from typing import Any

from trunkline.adapters.messages import MenuEntry

UMBRELLA = MenuEntry("trunkline", "Run any of the bot's commands", "help")
"""The slash command that runs any other, for the names that Slack or another app has taken."""

RESERVED = frozenset({
    "active", "apps", "archive", "away", "call", "collapse", "dm", "dnd", "expand", "feed",
    "feedback", "help", "huddle", "invite", "join", "kick", "leave", "me", "msg", "mute", "open",
    "prefs", "pro", "remind", "remove", "rename", "search", "shortcuts", "shrug", "status", "topic",
    "who",
})  # fmt: skip
"""Slack's own commands. One such name can get a whole manifest refused."""

MOST_COMMANDS = 50
COMMAND_NAME = re.compile(r"[a-z0-9_-]{1,31}")


def declared(menu: Sequence[MenuEntry]) -> list[MenuEntry]:
    """Pick the commands that get their own slash command. The rest go through `UMBRELLA`."""
    taken = RESERVED | {UMBRELLA.name}
    free = [e for e in menu if e.name not in taken and COMMAND_NAME.fullmatch(e.name)]
    return free[: MOST_COMMANDS - 1]


def declaration(entry: MenuEntry, url: str | None) -> dict[str, Any]:
    """Describe a slash command as the app's manifest does."""
    fields = {
        "command": f"/{entry.name}",
        "description": entry.description[:2000] or entry.name,
        "usage_hint": entry.usage[:1000],
        "url": url,
        "should_escape": True,  # or a mention would arrive as a name, with no ID
    }
    return {key: value for key, value in fields.items() if value}


def command_line(command: str, arguments: str) -> str:
    """Spell a slash command as the bot reads it: `/trunkline model x` becomes `/model x`."""
    if command == f"/{UMBRELLA.name}":
        return "/" + (arguments.lstrip("/!") or "help")
    return f"{command} {arguments}".strip()
