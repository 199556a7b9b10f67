"""Turns Telegram's updates into `Incoming` messages, with no I/O."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from telegram import (
    CallbackQuery,
    Chat,
    MaybeInaccessibleMessage,
    Message,
    MessageOrigin,
    MessageOriginChannel,
    MessageOriginChat,
    MessageOriginHiddenUser,
    MessageOriginUser,
    Update,
    User,
)

from trunkline.adapters.messages import (
    Attachment,
    Incoming,
    Place,
    Quoted,
    join_lines,
    native_command,
)
from trunkline.adapters.telegram.people import with_names, write_mention
from trunkline.adapters.telegram.private import click_ticket, command_ticket
from trunkline.adapters.telegram.rich import flatten, media_in
from trunkline.bindings.values import value_class

_FIELDS = frozenset({
    "message_id", "date", "chat", "from", "sender_chat", "author_signature", "message_thread_id",
    "is_topic_message", "text", "entities", "caption", "caption_entities", "media_group_id",
    "document", "photo", "voice", "audio", "video", "video_note", "checklist", "sticker",
    "location", "venue", "contact", "quote", "forward_origin", "is_automatic_forward",
    "migrate_to_chat_id", "migrate_from_chat_id", "new_chat_members",
})  # fmt: skip
"""The fields of a message that are given to the SDK as they come."""
_COMMAND = re.compile(r"(/[\w-]+)(?:@(\w+))?(?!\S)")
_NOTICES = (
    *("pinned_message", "message_auto_delete", "chat_", "forum_topic_", "connected_website"),
    *("write_access", "successful_payment", "refunded_payment", "gift", "unique_gift"),
    *("checklist_tasks_", "poll_option_", "suggested_post_", "paid_message_", "managed_bot_"),
    *("giveaway_", "proximity_alert", "users_shared", "web_app_data", "passport_data"),
)
"""How the fields start that mark Telegram's own notices in a direct chat, or under our messages."""
_UNREADABLE = "[a kind of message that cannot be read here]"


@value_class
class Move:
    """A group has become a supergroup, which has another ID."""

    old: str
    new: str


def parse_update(raw: dict[str, Any]) -> Update:
    """Builds the SDK's `Update` from only the fields that we read, so no other can fail it."""
    fields = {kind: _trimmed(raw[kind]) for kind in raw.keys() & {"message", "edited_message"}}
    if (click := raw.get("callback_query")) and "message" in click:
        fields["callback_query"] = click | {"message": _trimmed(click["message"])}
    if reaction := raw.get("message_reaction"):
        fields["message_reaction"] = reaction
    return Update.de_json({"update_id": raw["update_id"], **fields})


def _trimmed(raw: dict[str, Any]) -> dict[str, Any]:
    """Picks a message's fields. `api_kwargs` gets the others' names, a poll, and rich files."""
    fields = {key: raw[key] for key in raw.keys() & _FIELDS}
    if hidden := raw.get("ephemeral_message_id"):
        fields["hidden_id"] = hidden
    if others := raw.keys() - _FIELDS:
        fields["other_fields"] = others
    if parent := raw.get("reply_to_message"):
        fields["reply_to_message"] = _trimmed(parent)
    if elsewhere := raw.get("external_reply"):
        fields["external_reply"] = {"origin": elsewhere["origin"]}
    if poll := raw.get("poll"):  # the SDK's `Poll` requires fields that an older server lacks
        options = (f"- {option['text']}" for option in poll["options"])
        fields["poll_text"] = join_lines([poll["question"], *options])
    if rich := raw.get("rich_message"):
        bare = {key: raw[key] for key in ("message_id", "date", "chat")}
        fields["rich_files"] = [Message.de_json(bare | media) for media in media_in(rich)]
        fields |= flatten(rich)
    return fields


def other_fields(message: Message) -> Iterable[str]:
    """Names the fields of a message that `parse_update` has left out."""
    others: Iterable[str] = message.api_kwargs.get("other_fields", ())
    return others


def read_update(update: Update, me: User) -> Incoming | Move | None:
    """Reads what someone said or clicked. None if the update holds nothing for the bot `me`."""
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
    attachments = _files_of(message)
    quoted = _quoted_by(message, me)
    if not author or author.id == me.id:
        return None

    entities = message.entities or message.caption_entities
    # A forward's words are somebody else's, so they neither address the bot nor command it.
    text, mentioned = "", False
    if not message.forward_origin:
        text, mentioned = _read_text(message, me)
        text = text or _describe(message)
    is_command = any(e.type == "bot_command" and e.offset == 0 for e in entities)
    command = _COMMAND.match(text) if is_command else None
    sender, name, from_bot = _sender(message, author)
    place = _place(message, sender)
    forwarded = message.forward_origin and quoted and quoted.text
    if not (text or mentioned or attachments or forwarded):
        is_notice = any(key.startswith(_NOTICES) for key in other_fields(message))
        if is_notice or not (place.direct or (quoted and quoted.ours)):
            return None
        text = _UNREADABLE  # whatever Telegram adds next is still not met with silence
    if command:
        if command[2] and not _is_named(me, command[2]):
            return None
        text = command[1] + text[command.end() :]
        mentioned = mentioned or bool(command[2]) or place.direct

    if quoted and quoted.ours:
        mentioned = mentioned or not from_bot
    elif quoted and not attachments and (parent := _parent_of(message)):
        attachments = _files_of(parent)  # "what is this?", in reply to a screenshot

    key = f"{place.channel}:{place.message}"
    if hidden := message.api_kwargs.get("hidden_id"):  # Telegram uses such an ID again later
        key = f"{place.channel}:{sender}:{hidden}:{message.date.timestamp():.0f}"
        mentioned = True
        # What the group has not seen stays out of its conversation.
        direct = Place(channel=sender, user=sender, direct=True)
        place = replace(place, ticket=command_ticket(hidden)) if command else direct

    return Incoming(
        key=key,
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
        album=message.media_group_id or "",
        replied_to=quoted,
        sent_at=message.date.timestamp(),
        mentions=() if message.forward_origin else _mentions(message, me),
    )


def _mentions(message: Message, me: User) -> tuple[str, ...]:
    """Lists the people of the text mentions. An @username comes with no ID."""
    users = (entity.user for entity in message.entities or message.caption_entities)
    return tuple(dict.fromkeys(str(user.id) for user in users if user and user.id != me.id))


def _addresses_another(message: Message, author: User) -> bool:
    parent = _parent_of(message)
    if parent and parent.from_user and parent.from_user.id != author.id:
        return True
    entities = message.entities or message.caption_entities
    return any(e.offset == 0 and e.type in ("mention", "text_mention") for e in entities)


def _click(click: CallbackQuery) -> Incoming | None:
    if not (click.message and click.data):
        return None
    place = _place(click.message, str(click.from_user.id))
    if not place.direct:
        place = replace(place, ticket=click_ticket(click.id))
    said = native_command(f"click:{click.id}", place, click.data, click.from_user.full_name)
    return replace(said, in_topic=place.thread is not None)


def _place(message: MaybeInaccessibleMessage, sender: str) -> Place:
    # A chain of replies has a thread ID too, but only a topic's may be sent back.
    topic = isinstance(message, Message) and message.is_topic_message and message.message_thread_id
    return replace(
        place_in(message.chat, sender),
        thread=str(topic) if topic else None,
        message=str(message.message_id) if message.message_id else None,  # 0 if it is ephemeral
    )


def place_in(chat: Chat, sender: str) -> Place:
    direct = chat.type == "private"
    return Place(
        channel=str(chat.id),
        user=sender,
        direct=direct,
        group=None if direct else str(chat.id),
        forum=bool(chat.is_forum) and not direct,
    )


def _sender(message: Message, author: User) -> tuple[str, str, bool]:
    """Gives the sender's ID and name, and whether it is a machine."""
    chat = message.sender_chat
    if not chat:
        return str(author.id), author.full_name, author.is_bot
    # `author` is now a placeholder that all of Telegram shares.
    sender, name = chat_as_sender(chat, message.chat, message.author_signature)
    return sender, name, bool(message.is_automatic_forward)


def chat_as_sender(chat: Chat, where: Chat, title: str | None = None) -> tuple[str, str]:
    """Gives an ID and a name to someone who acts in a chat's name.

    The ID starts with a word, so it matches no person, and no group or channel in `allow`.
    """
    if chat.id != where.id:
        return f"channel{chat.id}", chat.title or "A channel"
    if title:
        return f"anonymous{chat.id}-{title}", f"Anonymous admin ({title})"
    return f"anonymous{chat.id}", "Anonymous admin"


# What a message holds: its words, the people whom it names, and its files.


def _is_named(me: User, username: str) -> bool:
    return username.lower() == (me.username or "").lower()


def _read_text(message: Message, me: User) -> tuple[str, bool]:
    """Gives the text with what its entities hide written out, and whether it names the bot."""
    units = (message.text or message.caption or "").encode("utf-16-le")  # as entities count
    pieces: list[str] = []
    ours: list[int] = []
    done = 0
    for entity in message.entities or message.caption_entities:
        start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
        if start < done or not (entity.type == "mention" or entity.user or entity.url):
            continue
        pieces.append(units[done:start].decode("utf-16-le"))
        shown = units[start:end].decode("utf-16-le")
        if entity.url:
            shown = shown if shown == entity.url else f"{shown} ({entity.url})"
        elif entity.user.id == me.id if entity.user else _is_named(me, shown[1:]):
            ours.append(len(pieces))
        elif entity.user:
            shown = write_mention(entity.user.id, shown)
        pieces.append(shown)
        done = end
    pieces.append(units[done:].decode("utf-16-le"))

    # At either end the bot's name only addresses it. In between, it is part of a sentence.
    if ours and not "".join(pieces[: ours[0]]).strip():
        return "".join(pieces[ours[0] + 1 :]).lstrip(",:").strip(), True
    if ours and not "".join(pieces[ours[-1] + 1 :]).strip():
        return "".join(pieces[: ours[-1]]).strip(), True
    return "".join(pieces).strip(), bool(ours)


def _describe(message: Message) -> str:
    """Puts into words what a message holds that is neither text nor a file."""
    if poll := message.api_kwargs.get("poll_text"):
        return str(poll)
    if checklist := message.checklist:
        return "\n".join([checklist.title, *(f"- {task.text}" for task in checklist.tasks)])
    if sticker := message.sticker:
        return f"[sticker: {sticker.emoji}]" if sticker.emoji else "[sticker]"
    if spot := message.location:
        venue = f"{message.venue.title}, {message.venue.address}, at " if message.venue else ""
        return f"[location: {venue}{float(spot.latitude)}, {float(spot.longitude)}]"
    if contact := message.contact:
        name = f"{contact.first_name} {contact.last_name or ''}".strip()
        return f"[contact: {name}, {contact.phone_number}]"
    return ""


def _files_of(message: Message) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(
            name=getattr(file, "file_name", None) or name,
            media_type=getattr(file, "mime_type", None) or media_type,
            size=file.file_size,
            ref=file.file_id,
        )
        for each in (message, *message.api_kwargs.get("rich_files", ()))
        for file, name, media_type in (
            (each.document, "file", "application/octet-stream"),
            (each.photo and each.photo[-1], "photo.jpg", "image/jpeg"),
            (each.voice, "voice.ogg", "audio/ogg"),
            (each.audio, "audio.mp3", "audio/mpeg"),
            (each.video or each.video_note, "video.mp4", "video/mp4"),
        )
        if file
    )


# The message that it replies to or forwards.


def _parent_of(message: Message) -> Message | None:
    """Finds the message of the same chat and topic that this one replies to."""
    parent = message.reply_to_message
    # Every message in a topic looks like a reply to whoever opened it.
    return parent if parent and "forum_topic_created" not in other_fields(parent) else None


def _quoted_by(message: Message, me: User) -> Quoted | None:
    """Reads what a message forwards or replies to, or only the passage that a reply picks."""
    if message.forward_origin:
        return Quoted(id="", author=_author(message), text=_words(message, me))
    passage = message.quote.text if message.quote else ""
    if parent := _parent_of(message):
        return Quoted(
            id=str(parent.message_id),
            author=_author(parent),
            text=passage or _words(parent, me),
            ours=bool(parent.from_user and parent.from_user.id == me.id),
            author_id=str(user.id) if (user := parent.from_user) and not user.is_bot else "",
        )
    if message.external_reply and passage:  # in another chat or topic, so this is all we get
        return Quoted(id="", author=_origin(message.external_reply.origin), text=passage)
    return None


def _words(message: Message, me: User) -> str:
    text, _ = _read_text(message, me)
    files = (f"[file: {file.name}]" for file in _files_of(message))
    return join_lines([with_names(text), *files, _describe(message)])


def _author(message: Message) -> str:
    if message.forward_origin:
        return _origin(message.forward_origin)
    if message.sender_chat:
        return message.sender_chat.title or ""
    return message.from_user.full_name if message.from_user else "someone"


def _origin(origin: MessageOrigin) -> str:
    match origin:
        case MessageOriginChat(sender_chat=chat) | MessageOriginChannel(chat=chat):
            return chat.title or ""
        case MessageOriginUser():
            return origin.sender_user.full_name
        case MessageOriginHiddenUser():
            return origin.sender_user_name
    return "someone"
