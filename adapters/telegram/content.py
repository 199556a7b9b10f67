"""Reads what a message holds: its words, the people it names, and its files. Pure."""

import re

from trunkline.adapters.messages import Attachment
from trunkline.adapters.telegram.updates import Files, Message, User

# A text mention is written as one word, so that it can be a command's argument.
_MENTION = re.compile(r"<@([0-9]{1,16})\|([^\s>]{0,256})>")
_NUMBER = re.compile(r"[1-9][0-9]{0,15}")


def mentioned_user(word: str) -> str | None:
    """The ID in a text mention or a bare number. A bot cannot look up a person's @username."""
    if found := _MENTION.fullmatch(word):
        return found[1]
    return word if _NUMBER.fullmatch(word) else None


def with_names(text: str) -> str:
    """The text with each text mention as the name that its writer saw."""
    return _MENTION.sub(lambda found: "@" + found[2].replace("_", " "), text)


def is_named(me: User, username: str) -> bool:
    return username.lower() == me.username.lower()


def read_text(message: Message, me: User) -> tuple[str, bool]:
    """The text with what its entities hide written out, and whether it names the bot."""
    units = (message.text or message.caption).encode("utf-16-le")  # entities count in UTF-16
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
        elif entity.user.id == me.id if entity.user else is_named(me, shown[1:]):
            ours.append(len(pieces))
        elif entity.user:
            shown = "<@{}|{}>".format(entity.user.id, re.sub(r"[\s>]+", "_", shown))
        pieces.append(shown)
        done = end
    pieces.append(units[done:].decode("utf-16-le"))

    # At either end the bot's name only addresses it. In between, it is part of a sentence.
    if ours and not "".join(pieces[: ours[0]]).strip():
        return "".join(pieces[ours[0] + 1 :]).lstrip(",:").strip(), True
    if ours and not "".join(pieces[ours[-1] + 1 :]).strip():
        return "".join(pieces[: ours[-1]]).strip(), True
    return "".join(pieces).strip(), bool(ours)


def describe(message: Message) -> str:
    """What a message holds that is neither text nor a file, in words."""
    if poll := message.poll:
        return "\n".join([poll.question, *(f"- {option.text}" for option in poll.options)])
    if checklist := message.checklist:
        return "\n".join([checklist.title, *(f"- {task.text}" for task in checklist.tasks)])
    if sticker := message.sticker:
        return f"[sticker: {sticker.emoji}]" if sticker.emoji else "[sticker]"
    if spot := message.location:
        venue = f"{message.venue.title}, {message.venue.address}, at " if message.venue else ""
        return f"[location: {venue}{spot.latitude}, {spot.longitude}]"
    if contact := message.contact:
        name = f"{contact.first_name} {contact.last_name}".strip()
        return f"[contact: {name}, {contact.phone_number}]"
    return ""


def files_of(message: Message) -> tuple[Attachment, ...]:
    return tuple(file for each in (message, *message.rich_files) for file in _files(each))


def _files(message: Files) -> tuple[Attachment, ...]:
    files = (
        (message.document, "file", "application/octet-stream"),
        (message.photo[-1] if message.photo else None, "photo.jpg", "image/jpeg"),
        (message.voice, "voice.ogg", "audio/ogg"),
        (message.audio, "audio.mp3", "audio/mpeg"),
        (message.video or message.video_note, "video.mp4", "video/mp4"),
    )
    return tuple(
        Attachment(
            name=file.file_name or name,
            media_type=file.mime_type or media_type,
            size=file.file_size,
            ref=file.file_id,
        )
        for file, name, media_type in files
        if file
    )
