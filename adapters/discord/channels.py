"""Works out who can see a channel, and whether the bot may post in it."""

from typing import Any

import discord

from trunkline.adapters.discord.client import Client
from trunkline.adapters.discord.errors import Code, unless_refused
from trunkline.adapters.discord.invite import PERMISSIONS
from trunkline.adapters.discord.sent import channel_of
from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Place

NO_ACCESS = (
    "I cannot see this channel, so I could not post here later. "
    "Invite me to the server, and give me View Channels here."
)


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


async def check(client: Client, place: Place) -> None:
    """Raise `Rejected`, in words for the chat, if the bot may not post in the channel."""
    with unless_refused(Code.MISSING_ACCESS, Code.UNKNOWN_CHANNEL, Code.UNKNOWN_GUILD):
        channel = await client.fetch_channel(int(channel_of(place)))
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
