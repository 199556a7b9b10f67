"""Turns Telegram's updates into reactions and joins, and says which updates to ask for. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from telegram import (
    Message,
    MessageReactionUpdated,
    ReactionType,
    ReactionTypeCustomEmoji,
    ReactionTypeEmoji,
    Update,
    User,
)

from trunkline.adapters.events import Join, Reaction, Wants, wanted_emoji
from trunkline.adapters.telegram.incoming import chat_as_sender, place_in


def update_kinds(wants: Wants) -> list[str]:
    """Lists the kinds of update to ask for. Telegram tells a bot of no deletions."""
    usual = [Update.MESSAGE, Update.EDITED_MESSAGE, Update.CALLBACK_QUERY]
    return [*usual, Update.MESSAGE_REACTION] if wants.reactions or wants.thumbs else [*usual]


def read_events(update: Update, me: User, wants: Wants) -> list[Reaction | Join]:
    """Reads the wanted events of an update. It may add several emoji, or several people."""
    if update.message_reaction:
        return list(_reactions(update.message_reaction, me, wants))
    if update.message and wants.joins:
        return list(_joins(update.message, me))
    return []


def _reactions(change: MessageReactionUpdated, me: User, wants: Wants) -> Iterator[Reaction]:
    if change.actor_chat:
        sender, name = chat_as_sender(change.actor_chat, change.chat)
    elif change.user and change.user.id != me.id:
        sender, name = str(change.user.id), change.user.full_name
    else:
        return
    place = replace(place_in(change.chat, sender), message=str(change.message_id))
    when = int(change.date.timestamp())
    had, has = (list(map(_written, each)) for each in (change.old_reaction, change.new_reaction))
    for written in (*had, *has):
        removed = written not in has
        emoji = wanted_emoji(wants, written, removed=removed)
        if emoji and (removed or written not in had):
            yield Reaction(
                key=f"{place.channel}:{place.message}:{sender}:{emoji}:{when}" + ":off" * removed,
                place=place,
                sender=sender,
                sender_name=name,
                emoji=emoji,
                removed=removed,
                from_bot=bool(change.user and change.user.is_bot and not change.actor_chat),
            )


def _written(reaction: ReactionType) -> str:
    match reaction:
        case ReactionTypeEmoji():
            return reaction.emoji
        case ReactionTypeCustomEmoji():
            return reaction.custom_emoji_id
    return ""  # a paid one


def _joins(notice: Message, me: User) -> Iterator[Join]:
    """Reads the group's own notice, which unlike `chat_member` reaches a bot that is no admin."""
    for user in notice.new_chat_members:
        if user.id != me.id:
            place = replace(place_in(notice.chat, str(user.id)), message=str(notice.message_id))
            yield Join(
                key=f"{place.channel}:{place.message}:{user.id}",
                place=place,
                sender=str(user.id),
                sender_name=user.full_name,
                from_bot=user.is_bot,
            )
