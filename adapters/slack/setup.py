"""What a Slack app must declare for the bot to work. Pure, and it needs no SDK."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trunkline.adapters.messages import MenuEntry

EVENTS_PATH = "/slack/events"
"""The first adapter's. Each also has a path of its own, with its name after this one."""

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


@dataclass(frozen=True, slots=True)
class Scope:
    """A permission of the bot token."""

    name: str
    purpose: str
    """What the bot cannot do without it."""
    vital: bool = True


SCOPES = (
    Scope("app_mentions:read", "hear the mention that invites it to a channel"),
    Scope("channels:history", "hear public channels"),
    Scope("channels:read", "name linked channels, or see who left a public one", vital=False),
    Scope("chat:write", "answer"),
    Scope("commands", "take slash commands"),
    Scope("files:read", "read files"),
    Scope("files:write", "send files or long answers"),
    Scope("groups:history", "hear private channels"),
    Scope("groups:read", "see that a schedule's creator left a private channel", vital=False),
    Scope("im:history", "hear direct messages"),
    Scope("im:write", "find its chat with a person whom a `to` names", vital=False),
    Scope("mpim:history", "hear group direct messages"),
    Scope("mpim:read", "see that a schedule's creator left a group chat", vital=False),
    Scope("reactions:write", "show that it is working outside a thread", vital=False),
    Scope("usergroups:read", "give mentioned user groups their names", vital=False),
    Scope("users:read", "tell members, admins and owners apart"),
)
AGENT_SCOPE = "assistant:write"
"""Only apps that are declared as agents, and so have the pane, hold it."""

EVENTS = ("app_mention", "message.channels", "message.groups", "message.im", "message.mpim")
STOP_EVENT = "agent_session_stopped"


def app_manifest(
    menu: Sequence[MenuEntry], *, public_url: str | None = None, agent: bool = True
) -> dict[str, Any]:
    """The manifest, ready to be written as JSON or YAML.

    It is for Socket Mode, or with the `public_url` of the bot's HTTP server, for HTTP events.
    An `agent` has the assistant pane, but Slack keeps a workspace's guests away from it.
    """
    url = public_url and public_url.rstrip("/")
    if url and not re.search(f"{EVENTS_PATH}(/[^/]+)?$", url):
        url += EVENTS_PATH
    called_at = {"request_url": url} if url else {}
    features: dict[str, Any] = {
        "bot_user": {"display_name": "trunkline", "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": [_command(entry, url) for entry in (UMBRELLA, *declared(menu))],
    }
    scopes, events = [scope.name for scope in SCOPES], list(EVENTS)
    if agent:
        features["agent_view"] = {"agent_description": "The team's shared assistant."}
        scopes.append(AGENT_SCOPE)
        events.append(STOP_EVENT)
    return {
        "display_information": {"name": "Trunkline"},
        "features": features,
        "oauth_config": {"scopes": {"bot": scopes}},
        "settings": {
            "event_subscriptions": {"bot_events": events, **called_at},
            "interactivity": {"is_enabled": True, **called_at},
            "socket_mode_enabled": not url,
        },
    }


def declared(menu: Sequence[MenuEntry]) -> list[MenuEntry]:
    """The commands that get a slash command of their own. The rest go through the umbrella."""
    taken = RESERVED | {UMBRELLA.name}
    free = [e for e in menu if e.name not in taken and COMMAND_NAME.fullmatch(e.name)]
    return free[: MOST_COMMANDS - 1]


def _command(entry: MenuEntry, url: str | None) -> dict[str, Any]:
    fields = {
        "command": f"/{entry.name}",
        "description": entry.description[:2000] or entry.name,
        "usage_hint": entry.usage[:1000],
        "url": url,
        "should_escape": True,  # or a mention would arrive as a name, with no ID
    }
    return {key: value for key, value in fields.items() if value}
