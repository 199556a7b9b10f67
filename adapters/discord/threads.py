"""Opens threads, and posts in forums, which hold nothing but threads."""

import logging
from dataclasses import replace
from typing import Any

from discord.http import Route

from trunkline.adapters.discord.errors import Code, DiscordRefusal, unless_refused
from trunkline.adapters.discord.outgoing import thread_name
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.messages import Place

logger = logging.getLogger(__name__)

FORUMS = (15, 16)
REQUIRES_TAG = 1 << 4


async def open_under(client: Client, place: Place, message: str, title: str) -> Place:
    """A thread has the ID of its opening message, so one that exists is easily found."""
    route = Route(
        "POST",
        "/channels/{channel_id}/messages/{message_id}/threads",
        channel_id=place.channel,
        message_id=message,
    )
    try:
        return inside(place, await client.http.request(route, json={"name": thread_name(title)}))
    except DiscordRefusal as refusal:
        with unless_refused(Code.UNKNOWN_CHANNEL):
            return inside(place, await client.http.get_channel(message))
        logger.warning("Replying in the channel %s, with no thread. %s", place.channel, refusal)
        return replace(place, message=message)


def inside(place: Place, thread: Any) -> Place:
    return replace(place, thread=thread["id"], message=None, group=thread["guild_id"])


async def forum_at(client: Client, place: Place) -> Any:
    """The forum that a place is, if it is one. Nobody speaks in one, so most cost no call."""
    if place.thread or place.message or place.direct:
        return None
    channel = await client.http.get_channel(place.channel)
    return channel if channel["type"] in FORUMS else None


def new_post(forum: Any, title: str) -> dict[str, Any]:
    """Where a tag is required, a post with the first that anyone may use beats no post."""
    tags = [tag["id"] for tag in forum.get("available_tags") or () if not tag["moderated"]]
    needed = tags[:1] if forum["flags"] & REQUIRES_TAG else []
    return {"name": thread_name(title), "applied_tags": needed}


async def our_posts(client: Client, forum: Any) -> list[int]:
    """Those that are not archived, oldest first."""
    active = await client.http.get_active_threads(forum["guild_id"])
    return sorted(
        int(thread["id"])
        for thread in active["threads"]
        if thread["parent_id"] == forum["id"] and thread["owner_id"] == str(client.me.id)
    )
