"""Reads what was posted in a channel or a thread, by REST alone."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import discord

from trunkline.adapters.discord import incoming, people
from trunkline.adapters.discord.sdk import PAGE, Client
from trunkline.adapters.messages import Incoming, Place, Quoted


async def said_after(client: Client, channel_id: str, after: int) -> AsyncIterator[Incoming]:
    """Yield what others said. Most places have nothing new, and then cost one call."""
    channel: Any = None
    async for posted in client.rest.messages_after(channel_id, after):
        if posted["author"]["id"] == str(client.me.id):
            continue
        channel = channel or await client.fetch_channel(int(channel_id))
        if posted["mention_roles"] and channel.guild and not channel.guild.roles:
            # One of the roles may be the bot's, and a process that never listened knows none.
            channel.guild = await client.fetch_guild(channel.guild.id, with_counts=False)
        message = client.parse_message(channel, posted)
        if message and incoming.is_said_by_another(message, client.me):
            yield incoming.from_message(message, channel, client)


async def earlier(client: Client, place: Place, after: int | None, limit: int) -> list[Quoted]:
    """Quote the end of a thread before `place.message`, and its opening unless that was seen."""
    if not place.thread:
        return []
    found = await _posted_before(client, place.thread, place.message, after or 0, limit)
    if after is None and len(found) == limit:
        first = await client.rest.messages(place.thread, 1, after=int(place.thread) - 1)
        found[:0] = [each for each in first if found and int(each["id"]) < int(found[0]["id"])]
    quotes = [quote for posted in found if (quote := _quote(client, place, posted))]
    # Only a forum post holds its opening message.
    if quotes and found[0]["id"] == quotes[0].id == place.thread:
        post = await client.rest.channel(place.thread)
        quotes[0] = replace(quotes[0], text=f"{post['name']}\n{quotes[0].text}")
    known = await people.names_in(client, place.group, "\n".join(q.text for q in quotes[::-1]))
    return [replace(quote, text=incoming.with_names(quote.text, known)) for quote in quotes]


async def _posted_before(
    client: Client, channel: str, before: str | None, after: int, most: int
) -> list[Any]:
    """Return the last `most` messages between two IDs, oldest first."""
    found: list[Any] = []
    while len(found) < most:
        size = min(PAGE, most - len(found))
        page = await client.rest.messages(channel, size, before=before)
        wanted = [posted for posted in page if int(posted["id"]) > after]
        found += wanted
        if len(wanted) < size:
            break
        before = str(wanted[-1]["id"])
    return found[::-1]


def _quote(client: Client, place: Place, posted: Any) -> Quoted | None:
    # A thread's opening message stays in the parent, and a notice in the thread points at it.
    if posted["type"] == discord.MessageType.thread_starter_message.value:
        posted = posted.get("referenced_message")
    guild = int(place.group) if place.group else None
    channel = client.get_partial_messageable(int(place.channel), guild_id=guild)
    message = client.parse_message(channel, posted) if posted else None
    quote = incoming.quote(message, client.me) if message and incoming.is_spoken(message) else None
    return quote if quote and quote.text else None
