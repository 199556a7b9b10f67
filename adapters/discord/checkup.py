"""What `trunkline doctor` checks on Discord. Nothing is changed, and no session is started."""

import asyncio
from collections.abc import Awaitable, Sequence

import discord
from yarl import URL

from trunkline.adapters.discord import menu as commands
from trunkline.adapters.discord.gateway import SCARCE_IDENTIFIES, WITHOUT_CONTENT, allowance
from trunkline.adapters.discord.sdk import Client, may_read_content
from trunkline.adapters.discord.setup import PERMISSIONS, invite_link
from trunkline.adapters.errors import PlatformError
from trunkline.adapters.messages import Finding, MenuEntry

PAGE = 200
MOST_GUILDS = 2500
GREETING_SECONDS = 10


async def check_up(
    client: Client, adapter: str, gateway_url: str | None, menu: Sequence[MenuEntry]
) -> list[Finding]:
    return [
        *await _asking("application", _application(client)),
        *await _asking("servers", _servers(client)),
        *await _asking("gateway", _gateway(client, adapter, gateway_url)),
        *await _asking("commands", _commands(client, menu)),
    ]


async def _asking(subject: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except PlatformError as error:
        return [Finding(subject, "failed", f"{error} Check the network, and try again.")]


async def _application(client: Client) -> list[Finding]:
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
            "The invite link will not work. Turn off Requires OAuth2 Code Grant on the Bot page "
            "of the Discord Developer Portal."
        )
        findings.append(Finding("invite link", "warning", fix))
    return findings


async def _servers(client: Client) -> list[Finding]:
    link = invite_link(str(client.application_id))
    guilds = page = await client.http.get_guilds(PAGE, with_counts=False)
    while len(page) == PAGE and len(guilds) < MOST_GUILDS:
        page = await client.http.get_guilds(PAGE, after=page[-1]["id"], with_counts=False)
        guilds = guilds + page
    if not guilds:
        return [Finding("servers", "failed", f"The bot is in no server. Add it with {link}")]
    if len(guilds) >= MOST_GUILDS:
        fix = f"One connection serves under {MOST_GUILDS:,} servers. Remove the bot from some."
        return [Finding("servers", "failed", fix)]
    lacking = [
        _permissions(f"server {guild['name']!r} ({guild['id']})", int(guild["permissions"]), link)
        for guild in guilds
    ]
    fine = f"The bot has its permissions in every server that it is in ({len(guilds)})."
    return [finding for finding in lacking if finding] or [Finding("servers", "ok", fine)]


def _permissions(subject: str, held: int, link: str) -> Finding | None:
    missing = [permission for permission in PERMISSIONS if not held & permission.bit]
    if not missing or discord.Permissions(held).administrator:
        return None
    losses = "; ".join(f"without {each.name} it cannot {each.without}" for each in missing)
    return Finding(
        subject,
        "failed" if any(permission.vital for permission in missing) else "warning",
        f"The bot's roles lack permissions: {losses}. Unless its channels grant them, "
        f"add it again with {link}",
    )


async def _gateway(client: Client, adapter: str, url: str | None) -> list[Finding]:
    answer = await allowance(client)
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            door = URL(url or answer["url"]).with_query(v=10, encoding="json")
            async with await client.http.ws_connect(str(door)) as socket:
                await socket.receive_json()
    except Exception as error:  # whatever answers there, it is not the gateway
        fix = (
            f"It did not greet us ({type(error).__name__}). Check adapters.{adapter}.gateway_url, "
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


async def _commands(client: Client, menu: Sequence[MenuEntry]) -> list[Finding]:
    published = await client.http.get_global_commands(client.application_id or 0)
    listed, left_out = commands.listable(menu)
    findings = []
    if left_out:
        fix = (
            f"The menu cannot list {', '.join(left_out)}, which work only when typed. It takes "
            f"{commands.MOST_COMMANDS} names of up to 32 lower-case letters, digits, - and _."
        )
        findings.append(Finding("commands", "warning", fix))
    if others := {each["name"] for each in published} - {entry.name for entry in listed}:
        fix = (
            f"Starting the bot will remove {', '.join(sorted(others))} from the menu. If they "
            "are another program's, give this bot an application of its own."
        )
        findings.append(Finding("commands", "warning", fix))
    current = commands.is_current(published, listed)
    state = "The menu is up to date." if current else "The menu is published when the bot starts."
    return findings or [Finding("commands", "ok", state)]
