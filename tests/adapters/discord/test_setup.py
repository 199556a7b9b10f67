"""The invite link, and `doctor`'s checks."""

from urllib.parse import parse_qs, urlsplit

import discord as sdk
import pytest

from trunkline.adapters.discord.setup import application_of, invite_link
from trunkline.adapters.messages import MenuEntry
from trunkline.bot.testing import Fault


async def faults(adapter, menu=()):
    findings = await adapter.check_up(menu)
    return [f"{each.outcome}: {each.detail}" for each in findings if each.outcome != "ok"]


async def test_a_sound_bot_passes_and_nothing_is_changed(discord, sender, inbox):
    findings = await sender.check_up(inbox.menu)
    assert {each.subject: each.outcome for each in findings} == dict.fromkeys(
        ["intents", "servers", "gateway", "commands"], "ok"
    )
    assert (discord.menu, discord.gateway.identifies, discord.refusals) == ([], 0, [])


@pytest.mark.parametrize(
    ("spoil", "outcome", "words"),
    [
        (
            lambda d: setattr(d.gateway, "content_allowed", False),
            "warning",
            "Message Content Intent is off, so the bot reads only",
        ),
        (lambda d: setattr(d.gateway, "identifies_left", 0), "failed", "only 0 more sessions"),
        (lambda d: d.api.portal.update(interactions_endpoint_url="x"), "failed", "Endpoint URL"),
        (lambda d: d.api.portal.update(bot_require_code_grant=True), "warning", "Code Grant"),
        (lambda d: d.world.guilds.clear(), "failed", "in no server. Add it with https://"),
        (lambda d: d.world.lacks.add("Send Messages"), "failed", "without Send Messages it"),
        (lambda d: d.world.lacks.add("Attach Files"), "warning", "without Attach Files it"),
        (
            lambda d: d.world.commands.append({"name": "a", "description": "b"}),
            "warning",
            "remove a",
        ),
        (lambda d: d.fail("other", Fault("server_error")), "failed", "status 500"),
    ],
)
async def test_each_fault_is_named_with_its_fix(discord, sender, spoil, outcome, words):
    spoil(discord)
    (fault,) = await faults(sender)
    assert fault.startswith(outcome)
    assert words in fault


async def test_every_page_of_servers_the_gateway_and_the_names_are_checked(discord, build):
    for _ in range(200):
        discord.guild()
    discord.world.lacks.add("View Channels")
    async with build(gateway_url=discord.world.gateway_url + "/wrong").connect() as adapter:
        *servers, gateway, names = await faults(adapter, [MenuEntry("a.b", "Dots")])
    assert len(servers) == 201
    assert "adapters.chat.gateway_url" in gateway
    assert "cannot list a.b" in names


def test_the_invite_link_asks_for_what_we_use_and_no_more(discord):
    query = parse_qs(urlsplit(invite_link(application_of(discord.world.token))).query)
    assert (query["client_id"], query["scope"]) == ([discord.bot.id], ["bot applications.commands"])
    assert sdk.Permissions(int(query["permissions"][0])) == sdk.Permissions(
        view_channel=True,
        send_messages=True,
        send_messages_in_threads=True,
        create_public_threads=True,
        read_message_history=True,
        attach_files=True,
    )
    assert {application_of(token) for token in ("", "made-up", "é.b.c", "a.b.c")} == {None}
