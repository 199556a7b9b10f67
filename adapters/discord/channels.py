"""Works out which channel a place is, who can see it, and whether the bot may post in it."""

from dataclasses import replace
from typing import Any

import discord

from trunkline.adapters.discord.errors import Code, DiscordRefusal, unless_refused
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.discord.sent import channel_of
from trunkline.adapters.discord.setup import PERMISSIONS
from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Place

NO_ACCESS = (
    "I cannot see this channel, so I could not post here later. "
    "Invite me to the server, and give me View Channels here."
)


class Directs:
    """Finds the direct chat of a person whom the config names, as in `to = "discord:42"`.

    A person's ID looks like a channel's, so Discord is asked once which it is.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._channels: dict[str, str] = {}

    async def locate(self, place: Place) -> Place:
        """The place itself, or if it names a person, their direct chat."""
        named = place.channel
        heard_there = place.group or (place.direct and place.user != named)
        if heard_there or place.thread:
            return place
        channel = self._channels.get(named) or await self._look_up(named)
        if channel == named:
            return place
        return replace(place, channel=channel, user=named, direct=True)

    async def _look_up(self, named: str) -> str:
        try:
            found: Any = await self._client.http.get_channel(named)
        except DiscordRefusal as refusal:
            if refusal.code != Code.UNKNOWN_CHANNEL:
                raise
            found = None
            with unless_refused(Code.UNKNOWN_USER, Code.INVALID_RECIPIENT):
                found = await self._client.http.start_private_message(named)
            if not found:
                raise
        self._channels[named] = found["id"]
        return self._channels[named]


async def is_present(client: Client, place: Place, user: str) -> bool:
    """Whether a person is in the guild, and their roles let them see the channel or thread."""
    if place.direct:
        return True
    channel = await client.fetch_channel(int(channel_of(place)))
    if isinstance(channel, discord.abc.PrivateChannel):
        return True
    with unless_refused(Code.UNKNOWN_MEMBER, Code.UNKNOWN_USER):
        held = await _permissions(client, channel, int(user))
        if isinstance(channel, discord.Thread) and channel.is_private() and not held.manage_threads:
            await channel.fetch_member(int(user))
        return held.view_channel
    return False


async def check(client: Client, directs: Directs, place: Place) -> None:
    """Raise `Rejected`, in words for the chat, if the bot may not post in the channel."""
    with unless_refused(Code.MISSING_ACCESS, Code.UNKNOWN_CHANNEL, Code.UNKNOWN_GUILD):
        channel = await client.fetch_channel(int(channel_of(await directs.locate(place))))
        if isinstance(channel, discord.abc.PrivateChannel):
            return
        held = (await _permissions(client, channel, client.me.id)).value
        in_thread = isinstance(channel, discord.Thread)
        needed = ("View Channels", "Send Messages in Threads" if in_thread else "Send Messages")
        if lacking := [p.name for p in PERMISSIONS if p.name in needed and not held & p.bit]:
            raise Rejected(f"I may not post here. Give me {' and '.join(lacking)} in this channel.")
        return
    raise Rejected(NO_ACCESS)


async def _permissions(client: Client, channel: Any, user: int) -> discord.Permissions:
    """Asked afresh, since only the replica that listens has a cache. A thread has its parent's."""
    guild = await client.fetch_guild(channel.guild.id, with_counts=False)
    member = await guild.fetch_member(user)
    ruling = channel.parent_id if isinstance(channel, discord.Thread) else channel.id
    return (await guild.fetch_channel(ruling)).permissions_for(member)
