"""Reads what was posted in a channel or a thread, by REST alone."""

import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import discord

from trunkline.adapters.discord import names, words
from trunkline.adapters.discord.incoming import from_message, is_said_by_another, is_spoken
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.messages import Incoming, Place, Quoted

logger = logging.getLogger(__name__)

PAGE = 100


async def posted_after(
    client: Client, channel: str, after: int, most: int | None = None
) -> AsyncIterator[Any]:
    """The JSON of the messages that follow an ID, oldest first."""
    read = 0
    while most is None or read < most:
        page = await client.http.logs_from(channel, PAGE, after=after)
        for posted in reversed(page):
            yield posted
        if len(page) < PAGE:
            return
        after, read = int(page[0]["id"]), read + PAGE


async def said_after(client: Client, channel_id: str, after: int) -> AsyncIterator[Incoming]:
    """What others said. Most places have nothing new, and then cost one call."""
    channel: Any = None
    async for posted in posted_after(client, channel_id, after):
        if posted["author"]["id"] == str(client.me.id):
            continue
        channel = channel or await client.fetch_channel(int(channel_id))
        if posted["mention_roles"] and channel.guild and not channel.guild.roles:
            # One of the roles may be the bot's, and a process that never listened knows none.
            channel.guild = await client.fetch_guild(channel.guild.id, with_counts=False)
        message = _parse(client, channel, posted)
        if message and is_said_by_another(message, client.me):
            yield from_message(message, channel, client)


async def earlier(client: Client, place: Place, after: int | None, limit: int) -> list[Quoted]:
    if not place.thread:
        return []
    thread = int(place.thread)
    found = await _posted_before(client, place.thread, place.message, after or 0, limit)
    if after is None and len(found) == limit:
        first = await client.http.logs_from(thread, 1, after=thread - 1)
        found[:0] = [each for each in first if found and int(each["id"]) < int(found[0]["id"])]
    quotes = [quote for posted in found if (quote := _quote(client, place, posted))]
    if (
        quotes and found[0]["id"] == quotes[0].id == place.thread
    ):  # only a forum post holds its opening message
        post: Any = await client.http.get_channel(thread)
        quotes[0] = replace(quotes[0], text=f"{post['name']}\n{quotes[0].text}")
    known = await names.look_up(client.http, place.group, "\n".join(q.text for q in quotes[::-1]))
    return [replace(quote, text=words.with_names(quote.text, known)) for quote in quotes]


async def _posted_before(
    client: Client, channel: str, before: str | None, after: int, most: int
) -> list[Any]:
    """Oldest first. Discord takes only one of `before` and `after`."""
    found: list[Any] = []
    while len(found) < most:
        size = min(PAGE, most - len(found))
        page = await client.http.logs_from(channel, size, before=before)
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
    message = _parse(client, channel, posted) if posted else None
    quote = words.quote(message, client.me) if message and is_spoken(message) else None
    return quote if quote and quote.text else None


def _parse(client: Client, channel: Any, posted: Any) -> discord.Message | None:
    try:
        return discord.Message(state=client._connection, channel=channel, data=posted)
    except Exception:
        logger.exception("Skipped the Discord message %s as unreadable", posted["id"])
        return None
