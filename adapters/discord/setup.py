"""Writes the invite link, and checks the application for `doctor`. It needs no SDK to import."""

import asyncio
import base64
from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, Any

from trunkline.adapters.errors import PlatformError, Rejected
from trunkline.adapters.events import Wants
from trunkline.adapters.messages import Finding, Place
from trunkline.bindings.values import value_class

if TYPE_CHECKING:
    import discord

    from trunkline.adapters.discord.menu import Menu
    from trunkline.adapters.discord.people import Channels
    from trunkline.adapters.discord.sdk import Client

PAGE = 200
MOST_GUILDS = 2500
GREETING_SECONDS = 10
SCARCE_IDENTIFIES = 100
WITHOUT_CONTENT = (
    "Message Content Intent is off, so the bot reads only direct messages and those that mention "
    "it. It cannot follow a thread, or read earlier messages and alerts. For those, turn the "
    "intent on, on the Bot page of the Discord Developer Portal, and restart the bot."
)
TURN_ON_CONTENT = (
    "Turn on Message Content Intent, on the Bot page of the Discord Developer Portal, and restart "
    "the bot."
)
TURN_ON_MEMBERS = "Turn on Server Members Intent, on the Bot page of the Discord Developer Portal."
WITHOUT_MEMBERS = f"The bot does not hear who joins. {TURN_ON_MEMBERS} Then restart the bot."
ADMINISTRATOR = 1 << 3


@value_class
class Permission:
    name: str
    bit: int
    without: str
    """What the bot cannot do without it."""
    vital: bool = False


PERMISSIONS = (
    Permission("View Channels", 1 << 10, "hear anything", vital=True),
    Permission("Send Messages", 1 << 11, "answer in channels", vital=True),
    Permission("Send Messages in Threads", 1 << 38, "answer in threads", vital=True),
    Permission("Read Message History", 1 << 16, "read context or what it missed"),
    Permission("Attach Files", 1 << 15, "send files or long answers"),
    Permission("Create Public Threads", 1 << 35, "open a thread for a webhook's event"),
)
REACTING = Permission("Add Reactions", 1 << 6, "react for a handler")


def invite_link(application: str, wants: Wants | None = None) -> str:
    """Build the link that adds the bot to a server, with only the permissions that it uses."""
    bits = sum(permission.bit for permission in PERMISSIONS)
    bits += REACTING.bit if wants and wants.reacts else 0
    query = f"client_id={application}&scope=bot+applications.commands&permissions={bits}"
    return f"https://discord.com/oauth2/authorize?{query}"


def application_of(token: str) -> str | None:
    """Read the application's ID from the start of a bot's token. Return None for other text."""
    try:
        start = base64.urlsafe_b64decode(token.partition(".")[0] + "==")
    except ValueError:
        return None
    return start.decode() if start.isdigit() else None


def may_read_content(application: "discord.AppInfo") -> bool:
    """Whether Message Content Intent is on in the Developer Portal."""
    flags = application.flags
    return flags.gateway_message_content or flags.gateway_message_content_limited


def may_list_members(application: "discord.AppInfo") -> bool:
    """Whether Server Members Intent is on in the Developer Portal."""
    flags = application.flags
    return flags.gateway_guild_members or flags.gateway_guild_members_limited


async def check_up(client: "Client", menu: "Menu", wants: Wants) -> list[Finding]:
    """Run `doctor`'s checks. They change nothing, and start no gateway session."""
    return [
        *await _or_failure("application", _application(client)),
        *await _or_failure("servers", _servers(client, wants)),
        *await _or_failure("gateway", _gateway(client)),
        *await _or_failure("commands", _commands(client, menu)),
    ]


async def check_wants(client: "Client", channels: "Channels", wants: Wants) -> list[Finding]:
    """Check the intents and permissions that handlers need, and the channels that they name."""
    findings = await _or_failure("handlers' intents", _intents(client, wants))
    if wants.reacts:
        findings += await _or_failure("servers", _reacting(client, wants))
    for channel in sorted(wants.channels):
        findings += await _or_failure(f"handlers in {channel}", _named(client, channels, channel))
    return findings


async def _intents(client: "Client", wants: Wants) -> list[Finding]:
    if not (wants.chatter or wants.bots or wants.reactions or wants.joins):
        return []
    application, subject = await client.application_info(), "handlers' intents"
    findings = []
    if not may_read_content(application) and (wants.chatter or wants.bots):
        fix = f"Patterns match only direct messages and mentions of the bot. {TURN_ON_CONTENT}"
        findings.append(Finding(subject, "failed", fix))
    elif not may_read_content(application) and wants.reactions:
        fix = f"A reaction comes without its message's text. {TURN_ON_CONTENT}"
        findings.append(Finding(subject, "warning", fix))
    if wants.joins and not may_list_members(application):
        findings.append(Finding(subject, "failed", WITHOUT_MEMBERS))
    return findings or [Finding(subject, "ok", "Those that they need are on.")]


async def _reacting(client: "Client", wants: Wants) -> list[Finding]:
    link, guilds = invite_link(str(client.application_id), wants), await guilds_of(client)
    return [finding for guild in guilds if (finding := _permissions(guild, [REACTING], link))]


async def _named(client: "Client", channels: "Channels", id: str) -> list[Finding]:
    """Check a channel or a guild that a handler names."""
    subject = f"handlers in {id}"
    if id not in (guild["id"] for guild in await guilds_of(client)):
        try:
            await channels.check(Place(channel=id))
        except Rejected:
            fix = "The bot cannot see it or post there. Give it View Channels and Send Messages."
            return [Finding(subject, "failed", fix)]
    return [Finding(subject, "ok", "The bot is in it.")]


async def _application(client: "Client") -> list[Finding]:
    application = await client.application_info()
    if may_read_content(application):
        findings = [Finding("intents", "ok", "Message Content Intent is on.")]
    else:
        findings = [Finding("intents", "warning", WITHOUT_CONTENT)]
    if application.interactions_endpoint_url:
        fix = (
            "Slash commands and clicks go elsewhere. Empty Interactions Endpoint URL on the "
            "General Information page of the Discord Developer Portal."
        )
        findings.append(Finding("interactions", "failed", fix))
    if application.bot_require_code_grant:
        fix = (
            "The invite link will not work. Turn off Requires OAuth2 Code Grant on the Bot "
            "page of the Discord Developer Portal."
        )
        findings.append(Finding("invite link", "warning", fix))
    return findings


async def guilds_of(client: "Client") -> list[Any]:
    guilds = page = await client.rest.guilds(PAGE)
    while len(page) == PAGE and len(guilds) < MOST_GUILDS:
        page = await client.rest.guilds(PAGE, after=page[-1]["id"])
        guilds = guilds + page
    return guilds


async def _servers(client: "Client", wants: Wants) -> list[Finding]:
    link, guilds = invite_link(str(client.application_id), wants), await guilds_of(client)
    if not guilds:
        return [Finding("servers", "failed", f"The bot is in no server. Add it with {link}")]
    if len(guilds) >= MOST_GUILDS:
        fix = f"One connection serves under {MOST_GUILDS:,} servers. Remove the bot from some."
        return [Finding("servers", "failed", fix)]
    lacking = [finding for guild in guilds if (finding := _permissions(guild, PERMISSIONS, link))]
    fine = f"The bot has its permissions in every server that it is in ({len(guilds)})."
    return lacking or [Finding("servers", "ok", fine)]


async def _gateway(client: "Client") -> list[Finding]:
    answer = await client.rest.gateway()
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            await client.rest.await_greeting(answer["url"])
    except Exception as error:  # whatever answers there, it is not the gateway
        fix = (
            f"It did not greet us ({type(error).__name__}). "
            f"Check adapters.{client.adapter}.gateway_url, "
            "and that any firewall or proxy lets WebSockets through."
        )
        return [Finding("gateway", "failed", fix)]
    left = answer["session_start_limit"]["remaining"]
    if left >= SCARCE_IDENTIFIES:
        return [Finding("gateway", "ok", f"It answers, and allows {left} more sessions today.")]
    fix = (
        f"Discord allows only {left} more sessions today, so the bot waits before it connects. "
        "Look for a process with this token that keeps restarting."
    )
    return [Finding("gateway", "warning" if left else "failed", fix)]


async def _commands(client: "Client", menu: "Menu") -> list[Finding]:
    published = await client.rest.commands()
    findings = []
    if menu.left_out:
        fix = (
            f"The menu cannot list {', '.join(menu.left_out)}, which work only when typed. "
            f"It takes {menu.MOST} names of up to 32 lower-case letters, digits, - and _."
        )
        findings.append(Finding("commands", "warning", fix))
    if others := {each["name"] for each in published} - menu.names:
        fix = (
            f"Starting the bot will remove {', '.join(sorted(others))} from the menu. If they "
            "are another program's, give this bot an application of its own."
        )
        findings.append(Finding("commands", "warning", fix))
    state = "is up to date" if menu.matches(published) else "is published when the bot starts"
    return findings or [Finding("commands", "ok", f"The menu {state}.")]


async def _or_failure(subject: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except PlatformError as error:
        return [Finding(subject, "failed", f"{error} Check the network, and try again.")]


def _permissions(guild: Any, needed: Sequence[Permission], link: str) -> Finding | None:
    held = int(guild["permissions"])
    missing = [permission for permission in needed if not held & permission.bit]
    if not missing or held & ADMINISTRATOR:
        return None
    losses = "; ".join(f"without {each.name} it cannot {each.without}" for each in missing)
    return Finding(
        f"server {guild['name']!r} ({guild['id']})",
        "failed" if any(permission.vital for permission in missing) else "warning",
        f"The bot's roles lack permissions: {losses}. Unless its channels grant them, "
        f"add it again with {link}",
    )
