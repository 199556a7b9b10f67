"""Turns Telegram's updates into `Incoming` messages. Pure."""

import re
from dataclasses import dataclass, replace

from trunkline.adapters.messages import Incoming, Place
from trunkline.adapters.telegram.content import describe, files_of, is_named, read_text
from trunkline.adapters.telegram.quoted import parent_of, quoted_by
from trunkline.adapters.telegram.updates import CallbackQuery, Message, Update, User

_COMMAND = re.compile(r"(/[\w-]+)(?:@(\w+))?(?!\S)")
_NOTICES = (
    *("pinned_message", "message_auto_delete", "chat_", "forum_topic_", "connected_website"),
    *("write_access", "successful_payment", "refunded_payment", "gift", "unique_gift"),
    *("checklist_tasks_", "poll_option_", "suggested_post_", "paid_message_", "managed_bot_"),
    *("giveaway_", "proximity_alert", "users_shared", "web_app_data", "passport_data"),
)
"""How the fields start that mark Telegram's own notices in a direct chat, or under our messages."""
_UNREADABLE = "[a kind of message that cannot be read here]"


@dataclass(frozen=True, slots=True)
class Move:
    """A group has become a supergroup, which has another ID."""

    old: str
    new: str


def normalise(update: Update, me: User) -> Incoming | Move | None:
    """What someone said or clicked, or None if the update holds nothing for the bot `me`."""
    if message := update.message:
        # Both chats get a notice of a move, and either may come first.
        if message.migrate_to_chat_id:
            return Move(str(message.chat.id), str(message.migrate_to_chat_id))
        if message.migrate_from_chat_id:
            return Move(str(message.migrate_from_chat_id), str(message.chat.id))
        return _message(message, me)
    if update.edited_message:
        edited = _message(update.edited_message, me)
        return edited and replace(edited, change="edited")
    if update.callback_query:
        return _click(update.callback_query)
    return None


def _message(message: Message, me: User) -> Incoming | None:
    author = message.from_user
    attachments = files_of(message)
    quoted = quoted_by(message, me)
    if not author or author.id == me.id:
        return None

    entities = message.entities or message.caption_entities
    # A forward's words are somebody else's, so they neither address the bot nor command it.
    text, mentioned = "", False
    if not message.forward_origin:
        text, mentioned = read_text(message, me)
        text = text or describe(message)
    is_command = any(e.type == "bot_command" and e.offset == 0 for e in entities)
    command = _COMMAND.match(text) if is_command else None
    sender, name, from_bot = _sender(message, author)
    place = _place(message, sender)
    if not (
        text or mentioned or attachments or (message.forward_origin and quoted and quoted.text)
    ):
        if _is_notice(message) or not (place.direct or (quoted and quoted.ours)):
            return None
        text = _UNREADABLE  # whatever Telegram adds next is still not met with silence
    if command:
        if command[2] and not is_named(me, command[2]):
            return None
        text = command[1] + text[command.end() :]
        mentioned = mentioned or bool(command[2]) or place.direct

    if quoted and quoted.ours:
        mentioned = mentioned or not from_bot
    elif quoted and not attachments and (parent := parent_of(message)):
        attachments = files_of(parent)  # "what is this?", in reply to a screenshot

    return Incoming(
        key=f"{place.channel}:{place.message}",
        place=place,
        sender=sender,
        sender_name=name,
        text=text,
        from_bot=from_bot,
        mentioned=mentioned,
        for_others=not (mentioned or place.direct) and _addresses_another(message, author),
        native=bool(command),
        in_topic=place.thread is not None,
        attachments=attachments,
        album=message.media_group_id,
        replied_to=quoted,
        sent_at=float(message.date),
    )


def _is_notice(message: Message) -> bool:
    others = message.model_extra or ()
    return bool(message.forum_topic_created) or any(key.startswith(_NOTICES) for key in others)


def _addresses_another(message: Message, author: User) -> bool:
    parent = parent_of(message)
    if parent and parent.from_user and parent.from_user.id != author.id:
        return True
    entities = message.entities or message.caption_entities
    return any(e.offset == 0 and e.type in ("mention", "text_mention") for e in entities)


def _click(click: CallbackQuery) -> Incoming | None:
    if not (click.message and click.data):
        return None
    sender = str(click.from_user.id)
    place = _place(click.message, sender)
    return Incoming(
        key=f"click:{click.id}",
        place=place,
        sender=sender,
        sender_name=click.from_user.full_name,
        text=click.data,
        mentioned=True,
        native=True,
        in_topic=place.thread is not None,
    )


def _place(message: Message, sender: str) -> Place:
    chat = str(message.chat.id)
    direct = message.chat.type == "private"
    # A chain of replies has a thread ID too, but only a topic's may be sent back.
    topic = message.message_thread_id if message.is_topic_message else None
    return Place(
        channel=chat,
        thread=str(topic) if topic else None,
        message=str(message.message_id),
        user=sender,
        direct=direct,
        group=None if direct else chat,
        forum=message.chat.is_forum and not direct,
    )


def _sender(message: Message, author: User) -> tuple[str, str, bool]:
    """The sender's ID and name, and whether it is a machine."""
    chat = message.sender_chat
    if not chat:
        return str(author.id), author.full_name, author.is_bot
    # `author` is now a placeholder that all of Telegram shares. The IDs below start with a word,
    # so they match no person, and no group or channel in `allow`.
    if chat.id != message.chat.id:
        return f"channel{chat.id}", chat.title or "A channel", message.is_automatic_forward
    if title := message.author_signature:
        return f"anonymous{chat.id}-{title}", f"Anonymous admin ({title})", False
    return f"anonymous{chat.id}", "Anonymous admin", False
