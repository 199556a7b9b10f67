"""Sends, edits, deletes and finds messages, in a channel, a forum or by a ticket, and reacts."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

import discord
from discord.utils import time_snowflake

from trunkline.adapters.discord.commands import NO_PREVIEWS, Interactions, Ticket, clip
from trunkline.adapters.discord.errors import Code, DiscordRefusal, unless_refused
from trunkline.adapters.discord.sdk import Client, Rest
from trunkline.adapters.emoji import custom_name, plain_emoji
from trunkline.adapters.errors import MessageGone, Misconfigured, OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.messages import Button, Outgoing, Place
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.values import value_class

logger = logging.getLogger(__name__)

BY_TICKET = "reply"
MOST_SEARCHED = 1000
GONE = (Code.UNKNOWN_MESSAGE, Code.UNKNOWN_CHANNEL)
TYPING_SECONDS = 8  # Discord shows it for 10
FORUMS = (15, 16)
REQUIRES_TAG = 1 << 4
ROW, BUTTON, GREY = 1, 2, 2
BUTTONS_IN_A_ROW = 5


@value_class
class MessageRef:
    """Names one of our messages: Discord's ID, and the way to it if the place does not say."""

    id: str
    way: str = ""
    """`BY_TICKET`, or the ID of the forum post that it went into."""

    @classmethod
    def decode(cls, text: str) -> Self:
        way, _, message = text.rpartition(":")
        return cls(message, way)

    def encode(self) -> str:
        return f"{self.way}:{self.id}" if self.way else self.id

    @property
    def post(self) -> str | None:
        return self.way if self.way.isdecimal() else None


def channel_of(place: Place) -> str:
    """Return the ID that the API takes for a place. A thread or forum post is a channel to it."""
    return place.thread or MessageRef.decode(place.message or "").post or place.channel


class Poster:
    """Chooses the way to post each message, and finds that way again to change it."""

    def __init__(self, client: Client, interactions: Interactions) -> None:
        self._client = client
        self._rest = client.rest
        self._interactions = interactions

    async def send(self, place: Place, message: Outgoing) -> MessageRef:
        if ticket := _ticket_for(place, message):
            if posted := await self._interactions.reply(ticket, _body(message), message.private):
                return MessageRef(posted, BY_TICKET)
            if message.private and not place.direct:
                raise Rejected("It is too late for Discord to show this reply privately.")
        with unless_refused(Code.NOT_A_TEXT_CHANNEL):
            return MessageRef(await self._send_in(place, message))
        return await self._send_in_forum(place, message)

    async def edit(self, place: Place, sent: MessageRef, message: Outgoing) -> None:
        content = _body(message)
        if await self._change_by_ticket("PATCH", place, sent, json=content):
            return
        # Nothing can be edited in an archived thread, but a new message revives it.
        with unless_refused(*GONE, Code.THREAD_ARCHIVED):
            await self._rest.edit(sent.post or channel_of(place), sent.id, content)
            return
        raise MessageGone("The Discord message no longer exists, or its thread is archived.")

    async def delete(self, place: Place, sent: MessageRef) -> None:
        if not await self._change_by_ticket("DELETE", place, sent):
            channel = self._client.get_partial_messageable(int(sent.post or channel_of(place)))
            with unless_refused(*GONE):
                await channel.get_partial_message(int(sent.id)).delete()

    async def find(self, place: Place, message: Outgoing, since: float) -> MessageRef | None:
        ticket = _ticket_for(place, message)
        if ticket and message.first and not ticket.click and not ticket.expired:
            original = await self._interactions.original(ticket)
            if original and _is_copy(original, message, self._client.me.id):
                return MessageRef(original["id"], BY_TICKET)
        if ticket and message.private and not place.direct:
            return None  # it is in no history
        after = max(time_snowflake(datetime.fromtimestamp(since, UTC)) - 1, 0)
        forum = await forum_at(self._rest, place)
        if not forum:
            return await self._find_in(place, message, after)
        posts = await self._our_posts(forum)
        for post in [each for each in posts if each > after] if message.first else posts[-1:]:
            if found := await self._find_in(replace(place, thread=str(post)), message, after):
                return MessageRef(found.id, str(post))
        return None

    async def open_thread(self, place: Place, sent: MessageRef, title: str) -> Place:
        if sent.post:
            return _inside(place, await self._rest.channel(sent.post))
        if place.thread or place.direct:
            return replace(place, message=sent.id)
        try:
            thread = await self._rest.start_thread(place.channel, sent.id, _thread_name(title))
        except DiscordRefusal as refusal:
            # A thread has the ID of its opening message, so one that exists is easily found.
            with unless_refused(Code.UNKNOWN_CHANNEL):
                return _inside(place, await self._rest.channel(sent.id))
            logger.warning("Replying in the channel %s, with no thread. %s", place.channel, refusal)
            return replace(place, message=sent.id)
        return _inside(place, thread)

    async def _send_in(self, place: Place, message: Outgoing) -> str:
        channel = channel_of(place)
        once = {"nonce": message.key, "enforce_nonce": True}
        content = _body(message) | once | {"flags": NO_PREVIEWS}
        if question := _replied_to(place, message):
            reference = {"message_id": question, "fail_if_not_exists": False}
            with unless_refused(Code.REPLY_NEEDS_HISTORY):
                return await self._rest.send(channel, content | {"message_reference": reference})
        return await self._rest.send(channel, content)

    async def _send_in_forum(self, place: Place, message: Outgoing) -> MessageRef:
        """Make a post for a first part. The outbox keeps order, so later parts join our newest."""
        forum = await forum_at(self._rest, place)
        if not forum:
            raise Rejected(f"The Discord channel {place.channel} is of a kind that holds no text.")
        if not message.first and (posts := await self._our_posts(forum)):
            post = str(posts[-1])
            return MessageRef(await self._send_in(replace(place, thread=post), message), post)
        content = _body(message) | {"flags": NO_PREVIEWS}
        new = new_post(forum, _headline(message)) | {"message": content}
        made = await self._rest.start_post(place.channel, new)
        return MessageRef(str(made["id"]), str(made["id"]))

    async def _our_posts(self, forum: Any) -> list[int]:
        """List the bot's posts in a forum that are not archived, oldest first."""
        return sorted(
            int(thread["id"])
            for thread in await self._rest.active_threads(forum["guild_id"])
            if thread["parent_id"] == forum["id"] and thread["owner_id"] == str(self._client.me.id)
        )

    async def _find_in(self, place: Place, message: Outgoing, after: int) -> MessageRef | None:
        question, me = _replied_to(place, message), self._client.me.id
        async for posted in self._rest.messages_after(channel_of(place), after, MOST_SEARCHED):
            answers = posted.get("message_reference", {}).get("message_id")
            by_ticket = "webhook_id" in posted
            if _is_copy(posted, message, me) and (by_ticket or answers in (question, None)):
                return MessageRef(posted["id"], BY_TICKET if by_ticket else "")
        return None

    async def _change_by_ticket(
        self, method: str, place: Place, sent: MessageRef, **options: Any
    ) -> bool:
        if not (place.ticket and sent.way == BY_TICKET):
            return False
        ticket = Ticket.decode(place.ticket)
        return await self._interactions.change(method, ticket, sent.id, **options)


async def react(client: Client, place: Place, message: MessageRef, emoji: str) -> None:
    """Add our reaction. An emoji with a name is looked for among the guild's own."""
    unknown = Rejected(f"This Discord server has no emoji {emoji}.")
    name = custom_name(plain_emoji(emoji))
    chosen = await _custom_emoji(client, place.group, name) if name else plain_emoji(emoji)
    if not chosen:
        raise unknown
    channel = client.get_partial_messageable(int(message.post or channel_of(place)))
    try:
        await channel.get_partial_message(int(message.id)).add_reaction(chosen)
    except DiscordRefusal as refusal:
        if refusal.code in GONE:
            raise MessageGone("The Discord message no longer exists, or is private.") from None
        if refusal.code == Code.MISSING_PERMISSIONS:
            raise Rejected(
                "To react, the bot needs Add Reactions and Read Message History."
            ) from None
        raise unknown if refusal.code == Code.UNKNOWN_EMOJI else refusal from None


async def _custom_emoji(client: Client, guild_id: str | None, name: str) -> discord.Emoji | None:
    if not guild_id:
        return None
    guild = await client.fetch_guild(int(guild_id), with_counts=False)
    return next((each for each in await guild.fetch_emojis() if each.name.lower() == name), None)


async def show_typing(client: Client, locate: Callable[[], Awaitable[Place]]) -> None:
    """Show "typing" until cancelled. No call ends it: Discord does, at our next message."""
    backoff = Backoff(longest=TYPING_SECONDS)
    while True:
        try:
            await client.get_partial_messageable(int(channel_of(await locate()))).typing()
        except (TryLater, OutcomeUnknown) as error:
            logger.info("%s: typing is not shown for now. %s", client.adapter, error)
            await backoff.wait(error)
        except (Rejected, Misconfigured) as error:  # Discord bans those who keep being refused
            logger.warning("%s: typing is not shown. %s", client.adapter, error)
            return
        else:
            await asyncio.sleep(TYPING_SECONDS)


async def forum_at(rest: Rest, place: Place) -> Any:
    """Fetch the forum that a place is, if it is one. Nobody speaks in one, so most cost no call."""
    if place.thread or place.message or place.direct:
        return None
    channel = await rest.channel(place.channel)
    return channel if channel["type"] in FORUMS else None


def new_post(forum: Any, title: str) -> dict[str, Any]:
    """Describe a new forum post. If a tag is required, it gets the first that anyone may use."""
    tags = [tag["id"] for tag in forum.get("available_tags") or () if not tag["moderated"]]
    needed = tags[:1] if forum["flags"] & REQUIRES_TAG else []
    return {"name": _thread_name(title), "applied_tags": needed}


def _inside(place: Place, thread: Any) -> Place:
    return replace(place, thread=thread["id"], message=None, group=thread["guild_id"])


def _ticket_for(place: Place, message: Outgoing) -> Ticket | None:
    """Return the ticket to reply by. A public reply to a click goes without, to carry a nonce."""
    ticket = Ticket.decode(place.ticket) if place.ticket else None
    return ticket if ticket and (message.private or not ticket.click) else None


def _body(message: Outgoing) -> dict[str, Any]:
    """Build what sends and edits share. An edit is parsed anew, so it too must limit pings."""
    listed = {"users": message.users, "roles": message.user_groups}
    allowed = {kind: list(ids) for kind, ids in listed.items() if ids}
    return {
        "content": message.text,
        "components": _rows(message.buttons),
        "allowed_mentions": {"parse": [], "replied_user": False, **allowed},
    }


def _replied_to(place: Place, message: Outgoing) -> str | None:
    """Return the message that this one should point at. In a direct chat that would be clutter."""
    wanted = message.first and not place.direct
    return MessageRef.decode(place.message).id if place.message and wanted else None


def _is_copy(posted: Any, message: Outgoing, author: int) -> bool:
    """Whether a message read from Discord is this one. Discord does not keep nonces."""
    return bool(
        posted["author"]["id"] == str(author)
        and posted["content"].strip() == message.text.strip()
        and _commands(posted.get("components", [])) == _commands(_rows(message.buttons))
    )


def _thread_name(title: str) -> str:
    """Make a title into a thread's name, which is plain text, on one line, and never empty."""
    return clip(" ".join(title.split()), 100) or "Thread"


def _headline(message: Outgoing) -> str:
    """Return a message's title, or else its first line without the markup."""
    line = message.text.strip().partition("\n")[0]
    return message.title or re.sub(r"^[#> ]+|\\(.)|[*`]", r"\1", line)


def _rows(buttons: tuple[Button, ...]) -> list[dict[str, Any]]:
    labels = {button.command: button.label for button in buttons}  # a repeated ID is refused
    drawn = [
        {"type": BUTTON, "style": GREY, "label": clip(label, 80), "custom_id": command}
        for command, label in labels.items()
    ]
    return [
        {"type": ROW, "components": drawn[start : start + BUTTONS_IN_A_ROW]}
        for start in range(0, len(drawn), BUTTONS_IN_A_ROW)
    ]


def _commands(rows: list[Any]) -> list[str]:
    return [button["custom_id"] for row in rows for button in row["components"]]
