"""Sends, drafts, edits, deletes, links and reacts to messages, and shows that the bot is typing.

Messages are numbered within a chat, and a group that becomes a supergroup is a new chat. So the ID
of a message that is not in its place's own channel is written `CHAT:NUMBER`.
"""

import asyncio
import html
import logging
import re
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from telegram import (
    Bot,
    InlineKeyboardButton,
    InlineKeyboardMarkup,
    LinkPreviewOptions,
    ReactionType,
    ReactionTypeCustomEmoji,
    ReactionTypeEmoji,
    ReplyParameters,
)
from telegram.constants import ChatAction, ParseMode, ReactionEmoji

from trunkline.adapters.emoji import custom_name, plain_emoji
from trunkline.adapters.errors import (
    MessageGone,
    Misconfigured,
    PlatformError,
    Rejected,
    TryLater,
    repeatable,
)
from trunkline.adapters.markdown.dialect import BREAK
from trunkline.adapters.messages import Button, Outgoing, Place
from trunkline.adapters.telegram.errors import (
    BadMarkup,
    NotModified,
    call_in_chat,
    number,
    translated,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

_GENERAL_TOPIC = 1
_SUPERGROUPS = -(10**12)
"""A supergroup's ID is this, less the number in its links."""
_BUTTONS_IN_A_ROW = 3
_TYPING_SECONDS = 4.5  # Telegram shows it for five
# To draw a preview, Telegram would fetch any address that a model wrote.
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)


async def send(name: str, bot: Bot, place: Place, message: Outgoing) -> str:
    async def send_to(chat: int) -> str:
        reply = _reply_to(place, chat) if message.first else None
        call = partial(
            bot.send_message, chat, message_thread_id=topic(place), reply_parameters=reply
        )
        sent = await write(name, call, message)
        return str(sent.id) if chat == number(place.channel) else f"{chat}:{sent.id}"

    return await call_in_chat(name, place.channel, send_to)


async def draft(name: str, bot: Bot, place: Place, message: Outgoing) -> bool:
    """Shows a preview for 30 seconds, or until our next message. False if Telegram refuses."""
    draft_id = zlib.crc32(message.key.encode()) >> 1 or 1  # the same one is animated as it grows
    try:
        with repeatable(), translated(name):
            return await bot.send_message_draft(
                number(place.channel), draft_id, message.text, topic(place), ParseMode.HTML
            )
    except (Rejected, Misconfigured) as error:  # the SDK takes an unknown method for a bad token
        reason = error if isinstance(error, Rejected) else "The server may be too old."
        logger.info("%s is showing a message in place of a draft. %s", name, reason)
        return False


async def edit(name: str, bot: Bot, place: Place, message_id: str, message: Outgoing) -> None:
    chat, old = _locate(place, message_id)
    with suppress(NotModified):
        await write(name, partial(bot.edit_message_text, chat_id=chat, message_id=old), message)


async def delete(name: str, bot: Bot, place: Place, message_id: str) -> None:
    with suppress(MessageGone), translated(name):
        await bot.delete_message(*_locate(place, message_id))


def reaction_type(emoji: str) -> ReactionType | None:
    """Gives Telegram's form of an emoji, or None if it is not among the few that are allowed.

    A custom emoji has no name there, so its ID serves as one.
    """
    emoji = plain_emoji(emoji)
    if (name := custom_name(emoji)) and name.isdecimal():
        return ReactionTypeCustomEmoji(name)
    allowed = (each.value for each in ReactionEmoji if plain_emoji(each.value) == emoji)
    return next(map(ReactionTypeEmoji, allowed), None)


async def react(name: str, bot: Bot, place: Place, message_id: str, emoji: str) -> None:
    """Sets our reaction. A bot has only one on a message, so it replaces any before it."""
    if not (reaction := reaction_type(emoji)):
        raise Rejected(f"Telegram has only some emoji as reactions, and {emoji} is not one.")
    chat, message = _locate(place, message_id)
    with repeatable(), translated(name):
        await bot.set_message_reaction(chat, message, [reaction])


def link(place: Place, message_id: str) -> str | None:
    """Gives a message's address, which it has only in a supergroup."""
    chat, message = _locate(place, message_id)
    if chat >= _SUPERGROUPS:
        return None
    path = filter(None, [_SUPERGROUPS - chat, topic(place), message])
    return "https://t.me/c/" + "/".join(map(str, path))


async def show_typing(name: str, bot: Bot, place: Place) -> None:
    """Shows it until cancelled. No call stops it: it lapses, or ends with the next message."""

    async def show(chat: int) -> None:
        general = _GENERAL_TOPIC if place.forum else None  # unlike a message, this needs the ID
        thread = number(place.thread) if place.thread else general
        await bot.send_chat_action(chat, ChatAction.TYPING, thread)

    while True:
        pause = _TYPING_SECONDS
        try:
            await call_in_chat(name, place.channel, show)
        except PlatformError as error:
            logger.info("%s could not show that it is typing. %s", name, error)
            if isinstance(error, TryLater):
                pause = max(pause, error.retry_after or 0)
        await asyncio.sleep(pause)


def topic(place: Place) -> int | None:
    """Gives the topic to post in. A message reaches General only with no ID."""
    thread = number(place.thread) if place.thread else None
    return None if thread == _GENERAL_TOPIC else thread


async def write(name: str, call: Callable[..., Awaitable[T]], message: Outgoing) -> T:
    """Sends or edits with HTML. Refused markup posted nothing, so its bare words follow."""
    call = partial(call, link_preview_options=_NO_PREVIEW, reply_markup=_keyboard(message.buttons))
    try:
        with translated(name):
            return await call(text=message.text, parse_mode=ParseMode.HTML)
    except BadMarkup as error:
        logger.warning("%s is sending a message without its markup. %s", name, error)
    words = html.unescape(re.sub(r"</?[a-z][^<>]*>", "", message.text))
    with translated(name):  # with no code around it, an @username would notify
        return await call(text=re.sub(r"(?<![\w/])@(?=\w)", "@" + BREAK, words))


def _keyboard(buttons: Sequence[Button]) -> InlineKeyboardMarkup | None:
    keys = [InlineKeyboardButton(each.label, callback_data=each.command) for each in buttons]
    rows = [keys[at : at + _BUTTONS_IN_A_ROW] for at in range(0, len(keys), _BUTTONS_IN_A_ROW)]
    return InlineKeyboardMarkup(rows) if rows else None


def _reply_to(place: Place, chat: int) -> ReplyParameters | None:
    """Points at the message that is being answered, unless it is in a direct or an older chat."""
    if not place.message or (place.direct and place.user):
        return None
    home, message = _locate(place, place.message)
    return ReplyParameters(message, allow_sending_without_reply=True) if home == chat else None


def _locate(place: Place, message_id: str) -> tuple[int, int]:
    """Gives the chat that a message is in, and its number there."""
    chat, _, message = message_id.rpartition(":")
    return number(chat or place.channel), number(message)
