"""Turns the gateway's events into reactions and joins."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any

import discord

from trunkline.adapters.discord.incoming import place_for, place_in
from trunkline.adapters.discord.sdk import Client, ReactionChange
from trunkline.adapters.errors import Rejected
from trunkline.adapters.events import Join, Reaction, Wants, wanted_emoji
from trunkline.adapters.messages import Place

REMOVALS_REMEMBERED = 10_000


class Reactions:
    """Reads the reactions that are wanted, and gives each its key.

    Discord gives a reaction neither an ID nor a time. So the key counts how often we have seen
    that reaction taken off, on which two replicas that listen for a moment both agree. The count
    starts afresh with each process, so it may take a repeated reaction for an earlier one.
    """

    def __init__(self, client: Client, wants: Wants) -> None:
        self._client = client
        self._wants = wants
        self._removals: OrderedDict[tuple[int | str, ...], int] = OrderedDict()
        """Counts by message, by message and emoji, and by message, emoji and person."""

    def is_news(self, event: ReactionChange) -> bool:
        if isinstance(event, discord.RawReactionClearEvent):
            return True
        ours = isinstance(event, discord.RawReactionActionEvent) and (
            event.user_id == self._client.me.id
        )
        return not ours and bool(wanted_emoji(self._wants, event.emoji.name))

    def read(self, event: ReactionChange, channel: Any) -> Reaction | None:
        """Read a reaction, and count a removal. `channel` is None in a direct chat."""
        match event:
            case discord.RawReactionClearEvent():
                self._count(event.message_id)
            case discord.RawReactionClearEmojiEvent():
                self._count(event.message_id, event.emoji.name)
            case discord.RawReactionActionEvent(event_type="REACTION_REMOVE"):
                self._count(event.message_id, event.emoji.name, event.user_id)
                if wanted_emoji(self._wants, event.emoji.name, removed=True):
                    read = self._reaction(event, channel)
                    return replace(read, key=f"{read.key}:off", removed=True)
            case _:
                return self._reaction(event, channel)
        return None

    def _reaction(self, event: discord.RawReactionActionEvent, channel: Any) -> Reaction:
        which = (event.message_id, event.emoji.name, event.user_id)
        removals = sum(self._removals.get(which[:parts], 0) for parts in (1, 2, 3))
        direct = Place(channel=str(event.channel_id), direct=True)
        place = place_for(channel, self._client) if channel else direct
        return Reaction(
            key=":".join(map(str, [*which, removals])),
            place=replace(place, message=str(event.message_id), user=str(event.user_id)),
            sender=str(event.user_id),
            sender_name=event.member.display_name if event.member else "",
            emoji=wanted_emoji(self._wants, event.emoji.name),
            from_bot=bool(event.member and event.member.bot),
        )

    def _count(self, *which: int | str) -> None:
        self._removals[which] = self._removals.pop(which, 0) + 1
        if len(self._removals) > REMOVALS_REMEMBERED:
            self._removals.popitem(last=False)


def read_join(member: discord.Member) -> Join:
    """Read a join. People join a guild, so its place is the channel that would greet them.

    That is the system channel, or else the topmost where the bot may post.
    """
    guild = member.guild
    channels = [each for each in (guild.system_channel, *guild.text_channels) if each]
    if not channels:
        raise Rejected(f"{member.id} has joined a server with no text channel to greet them in.")
    open_to_us = (each for each in channels if each.permissions_for(guild.me).send_messages)
    when = member.joined_at.timestamp() if member.joined_at else ""
    return Join(
        key=f"{guild.id}:join:{member.id}:{when}",
        place=replace(place_in(next(open_to_us, channels[0])), user=str(member.id)),
        sender=str(member.id),
        sender_name=member.display_name,
        from_bot=member.bot,
    )
