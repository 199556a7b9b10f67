"""Writes the app's manifest, and checks an installed app for `doctor`. It needs no SDK."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trunkline.adapters.errors import PlatformError, Rejected
from trunkline.adapters.events import Wants
from trunkline.adapters.messages import Finding, MenuEntry
from trunkline.adapters.slack.commands import UMBRELLA, declaration, declared
from trunkline.adapters.slack.events import event_kinds
from trunkline.adapters.slack.incoming import HOME_EVENT, SHORTCUT, STOP_EVENT, THREAD_EVENT
from trunkline.adapters.slack.settings import WHERE_TO_FIND, SlackSettings
from trunkline.bindings.values import value_class

if TYPE_CHECKING:
    from trunkline.adapters.slack.people import Channels
    from trunkline.adapters.slack.sdk import Client

EVENTS_PATH = "/slack/events"
"""Where Slack posts to the first adapter. Each also has its own path: this one, then its name."""

APP_IN_TOKEN = re.compile(r"xapp-\d+-(A[A-Z0-9]+)-")
SIGNING_SECRET = re.compile(r"[0-9a-f]{32}")


@value_class
class Scope:
    """A permission of the bot token."""

    name: str
    purpose: str
    """What the bot cannot do without it."""
    vital: bool = True


SCOPES = (
    Scope("app_mentions:read", "hear the mention that invites it to a channel"),
    Scope("channels:history", "hear public channels"),
    Scope("channels:read", "name linked channels, or see who is in a public one", vital=False),
    Scope("chat:write", "answer"),
    Scope("commands", "take slash commands"),
    Scope("files:read", "read files"),
    Scope("files:write", "send files or long answers"),
    Scope("groups:history", "hear private channels"),
    Scope("groups:read", "see who is in a private channel", vital=False),
    Scope("im:history", "hear direct messages"),
    Scope("im:write", "find its chat with a person whom a `to` names", vital=False),
    Scope("mpim:history", "hear group direct messages"),
    Scope("mpim:read", "see who is in a group chat", vital=False),
    Scope("reactions:write", "show that it is working outside a thread", vital=False),
    Scope("usergroups:read", "name user groups, or use them in [groups]", vital=False),
    Scope("users:read", "tell members, admins and owners apart"),
)
AGENT_SCOPE = "assistant:write"
"""The scope that marks an app as an agent, which has the assistant pane."""

EVENTS = ("app_mention", "message.channels", "message.groups", "message.im", "message.mpim")

SUGGESTED_PROMPTS = (
    {"title": "What can you do?", "message": "!help"},
    {
        "title": "Make sense of an error",
        "message": "Help me make sense of an error. Ask me for it.",
    },
    {"title": "Write an update", "message": "Help me write a short update for my team."},
)
"""Slack shows up to four at the top of an agent's chat, and a click sends one as a message."""


def app_manifest(
    menu: Sequence[MenuEntry],
    *,
    public_url: str | None = None,
    agent: bool = True,
    wants: Wants | None = None,
    prefix: str = "",
) -> dict[str, Any]:
    """Build the manifest, ready to be written as JSON or YAML.

    It is for Socket Mode, or with the `public_url` of the bot's HTTP server, for HTTP events.
    An `agent` has the assistant pane, but Slack keeps a workspace's guests away from it.
    """
    url = public_url and public_url.rstrip("/")
    if url and not re.search(f"{EVENTS_PATH}(/[^/]+)?$", url):
        url += EVENTS_PATH
    called_at = {"request_url": url} if url else {}
    commands = (UMBRELLA, *declared(menu, prefix))
    shortcut = {
        "name": "Ask about this message",
        "description": "The bot explains it in its thread",
    }
    features: dict[str, Any] = {
        "bot_user": {"display_name": f"{prefix}trunkline", "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": [declaration(entry, url, prefix) for entry in commands],
        "shortcuts": [{**shortcut, "type": "message", "callback_id": SHORTCUT}],
    }
    scopes, events = [scope.name for scope in SCOPES], [*EVENTS, HOME_EVENT]
    if wants:
        scopes += [scope.name for scope in _handler_scopes(wants) if scope.name not in scopes]
        events += event_kinds(wants)
    if agent:
        features["agent_view"] = {
            "agent_description": "The team's shared assistant.",
            "suggested_prompts": list(SUGGESTED_PROMPTS),
        }
        scopes.append(AGENT_SCOPE)
        events += [STOP_EVENT, THREAD_EVENT]
    return {
        "display_information": {"name": f"{prefix}Trunkline"},
        "features": features,
        "oauth_config": {"scopes": {"bot": scopes}},
        "settings": {
            "event_subscriptions": {"bot_events": events, **called_at},
            "interactivity": {"is_enabled": True, **called_at},
            "socket_mode_enabled": not url,
        },
    }


async def check_up(
    client: "Client", settings: SlackSettings, menu: Sequence[MenuEntry]
) -> list[Finding]:
    """Check the tokens and scopes. Slack shows a bot neither its events nor its commands."""
    findings = [*_installation(client), *_scopes(client.me.scopes)]
    if token := settings.app_token:
        findings.append(await _app_token(client, token.get_secret_value()))
    elif secret := settings.signing_secret:
        findings.append(_signing_secret(secret.get_secret_value(), client.adapter))
    return [*findings, _pane(client.me.scopes), _commands(menu, settings.command_prefix)]


async def check_wants(granted: frozenset[str], channels: "Channels", wants: Wants) -> list[Finding]:
    """Check the scopes that handlers need, and that the bot is in the channels that they name."""
    findings = _lacking(_handler_scopes(wants), granted) if granted else []
    if events := event_kinds(replace(wants, thumbs=False)):
        detail = (
            f"They need {' and '.join(events)}. Slack does not show which events the app has, so "
            "after adding a handler, paste `trunkline manifest slack` on the App Manifest page."
        )
        findings.append(Finding("handlers' events", "ok", detail))
    for channel in sorted(wants.channels):
        subject = f"handlers in {channel}"
        try:
            await channels.check(channel)
        except Rejected:
            fix = "The bot is not in it, and so hears nothing there. Invite it with /invite."
            findings.append(Finding(subject, "failed", fix))
        except PlatformError as error:
            findings.append(Finding(subject, "failed", str(error)))
        else:
            findings.append(Finding(subject, "ok", "The bot is in it."))
    return findings


def _handler_scopes(wants: Wants) -> Iterator[Scope]:
    if wants.reactions:
        yield Scope("reactions:read", "hear reactions")
    elif wants.thumbs:
        yield Scope("reactions:read", "take 👍 and 👎 as ratings", vital=False)
    if wants.joins:
        yield Scope("channels:read", "hear who joins a public channel")
        yield Scope("groups:read", "hear who joins a private channel", vital=False)
    if wants.reacts:
        yield Scope("reactions:write", "react for a handler", vital=False)


def _installation(client: "Client") -> Iterator[Finding]:
    if str(client.token).startswith("xoxe."):
        yield Finding(
            "token rotation",
            "failed",
            "The bot token expires within 12 hours, and the bot cannot renew it. Rotation "
            "cannot be switched off, so make a new app from `trunkline manifest slack`.",
        )
    if client.me.org_wide:
        yield Finding(
            "installation",
            "warning",
            "The app is installed for a whole organisation, so nobody counts as a member of "
            f"its workspace. Install it in one, or fill in adapters.{client.adapter}.allow.",
        )


async def _app_token(client: "Client", token: str) -> Finding:
    me, app = client.me, APP_IN_TOKEN.match(token)
    try:
        await client.socket_url(token)  # not opened, or it would be dealt real events
        if app and "users:read" in me.scopes:
            bot = (await client.bots_info(bot=me.bot))["bot"]
            if bot["app_id"] != app[1]:
                fix = f"Use {WHERE_TO_FIND['app_token']}, in the app of @{me.name}."
                return Finding("app token", "failed", f"It belongs to another app. {fix}")
    except PlatformError as error:
        return Finding("app token", "failed", str(error))
    return Finding("app token", "ok", "It opens a socket, and Socket Mode is on.")


def _scopes(granted: frozenset[str]) -> list[Finding]:
    if not granted:
        fix = "Have any proxy pass on the X-OAuth-Scopes header."
        return [Finding("scopes", "warning", f"Slack's answer does not list them. {fix}")]
    return _lacking(SCOPES, granted) or [Finding("scopes", "ok", f"All {len(SCOPES)} are granted.")]


def _lacking(scopes: Iterable[Scope], granted: frozenset[str]) -> list[Finding]:
    return [
        Finding(
            f"scope {scope.name}",
            "failed" if scope.vital else "warning",
            f"Without it the bot cannot {scope.purpose}. "
            "Add it on the app's OAuth & Permissions page, and install the app again.",
        )
        for scope in scopes
        if scope.name not in granted
    ]


def _signing_secret(secret: str, adapter: str) -> Finding:
    if SIGNING_SECRET.fullmatch(secret):
        url = f"https://HOST{EVENTS_PATH}/{adapter}"
        proof = f"Slack proves it when you save the Request URL, {url}."
        return Finding("signing secret", "ok", f"It has the right form. {proof}")
    fix = f"Use {WHERE_TO_FIND['signing_secret']}."
    return Finding("signing secret", "warning", f"It is not 32 hexadecimal digits. {fix}")


def _pane(granted: frozenset[str]) -> Finding:
    off = "It is off. To have it, switch on Agents in the app's settings, and install it again."
    return Finding("assistant pane", "ok", "It is on." if AGENT_SCOPE in granted else off)


def _commands(menu: Sequence[MenuEntry], prefix: str) -> Finding:
    own = declared(menu, prefix)
    detail = (
        "Slack does not show which the app declares. After adding one, "
        "paste `trunkline manifest slack` on the App Manifest page."
    )
    if others := [entry.name for entry in menu if not (entry in own or entry.is_alias)]:
        detail += f" These run as /{prefix}{UMBRELLA.name} NAME: {', '.join(others)}."
    return Finding("slash commands", "ok", detail)
