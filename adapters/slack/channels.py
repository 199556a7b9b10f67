"""Asks Slack which channel a place is, who is in it, and whether the bot is."""

import asyncio
import logging
from dataclasses import replace

from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Place
from trunkline.adapters.slack.errors import NOT_INVITED, MissingScope, SlackRefusal, translated

logger = logging.getLogger(__name__)

MOST_CHATS_KEPT = 10_000
CHECK_SECONDS = 2  # of the 3 that Slack waits for the answer to a command

INVITE_ME = "I am not in this channel, so I could not post here later. Invite me with /invite @{}."
NOT_MY_CHAT = (
    "I am not part of this chat, and Slack does not let me join it. "
    "Write to me directly, or invite me to a channel with /invite @{}."
)


def is_person(channel: str) -> bool:
    """Whether a place names a person, as `to = "slack:U0123"` does, and not a channel."""
    return channel.startswith(("U", "W"))


def ts_of(message_id: str) -> str:
    """Slack's own ID of a message. One that was sent to a person has its channel before that."""
    return message_id.rpartition("-")[2]


class Channels:
    """Looks channels up. An app that lacks the scope for a look-up does without it."""

    def __init__(self, adapter: str, client: AsyncWebClient) -> None:
        self._adapter = adapter
        self._client = client
        self._missing: set[str] = set()
        self._directs: dict[str, str] = {}
        """The bot's direct chat with each person whom a place has named."""
        self._own_chats: set[str] = set()

    async def locate(self, place: Place, message_id: str = "") -> Place:
        """The place itself, or if it names a person, their direct chat where that can be found."""
        person = place.channel
        if not is_person(person):
            return place
        known = (message_id or place.message or "").rpartition("-")[0] or self._directs.get(person)
        return replace(
            place,
            channel=known or await self._open_direct(person),
            thread=place.thread and ts_of(place.thread),
            message=place.message and ts_of(place.message),
            user=person,
            direct=True,
        )

    def message_id(self, place: Place, channel: str, ts: str) -> str:
        """The ID of a new post. Only posting takes a person for a channel, so theirs is kept."""
        if not is_person(place.channel):
            return ts
        self._directs[place.channel] = channel
        return f"{channel}-{ts}"

    def note_own_chat(self, channel: str) -> None:
        if len(self._own_chats) >= MOST_CHATS_KEPT:
            self._own_chats.clear()
        self._own_chats.add(channel)

    async def is_own_chat(self, channel: str) -> bool:
        """Whether a direct chat is with the bot. A slash command from any other looks the same."""
        if channel not in self._own_chats:
            with translated(self._adapter):
                async with asyncio.timeout(CHECK_SECONDS):
                    if await self._has_bot(channel):
                        self.note_own_chat(channel)
        return channel in self._own_chats

    async def is_present(self, place: Place, user: str) -> bool:
        try:
            with translated(self._adapter):
                # A deactivated account stays on the lists of private channels.
                if (await self._client.users_info(user=user))["user"].get("deleted"):
                    return False
                if place.direct or is_person(place.channel) or place.channel.startswith("D"):
                    return True
                pages = await self._client.conversations_members(channel=place.channel, limit=1000)
                async for page in pages:
                    if user in page["members"]:
                        return True
        except MissingScope as error:
            self._do_without(error, "The bot cannot tell who has left a channel.")
            return True
        except SlackRefusal as refusal:
            if refusal.code != "user_not_found":
                raise
        return False

    async def check(self, channel: str, bot_name: str) -> None:
        """Raise `Rejected`, in words for the chat, unless the bot is in the channel."""
        if not (is_person(channel) or await self._has_bot(channel)):
            raise Rejected((NOT_MY_CHAT if channel.startswith("D") else INVITE_ME).format(bot_name))

    async def _has_bot(self, channel: str) -> bool:
        """Whether the bot is in a channel. Reading it takes only scopes that every app has."""
        try:
            with translated(self._adapter):
                await self._client.conversations_history(channel=channel, limit=1)
        except MissingScope as error:
            self._do_without(error, "The bot cannot tell whether it is in a channel.")
        except SlackRefusal as refusal:
            if refusal.code in NOT_INVITED:
                return False
            raise
        return True

    async def _open_direct(self, person: str) -> str:
        try:
            with translated(self._adapter):
                opened = await self._client.conversations_open(users=person)
        except MissingScope as error:
            self._do_without(error, "The bot finds its chat with a person only by posting to them.")
            return person
        self._directs[person] = opened["channel"]["id"]
        return self._directs[person]

    def _do_without(self, error: MissingScope, loss: str) -> None:
        if str(error) not in self._missing:
            self._missing.add(str(error))
            logger.warning("%s %s", loss, error)
