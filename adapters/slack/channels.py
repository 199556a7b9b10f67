"""Asks Slack who is in a channel, and whether the bot is."""

import logging

from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Place
from trunkline.adapters.slack.errors import NOT_INVITED, MissingScope, Refused, translated

logger = logging.getLogger(__name__)

INVITE_ME = "I am not in this channel, so I could not post here later. Invite me with /invite @{}."
NOT_MY_CHAT = (
    "I am not part of this chat, and Slack does not let me join it. "
    "Write to me directly, or invite me to a channel with /invite @{}."
)


def is_person(channel: str) -> bool:
    """Whether a place names a person, as `to = "slack:U0123"` does, and not a channel."""
    return channel.startswith(("U", "W"))


class Channels:
    """An app that was installed without a scope keeps working: the check is then skipped."""

    def __init__(self, adapter: str, client: AsyncWebClient) -> None:
        self._adapter = adapter
        self._client = client
        self._missing: set[str] = set()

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
        except Refused as refusal:
            if refusal.code != "user_not_found":
                raise
        return False

    async def check(self, channel: str, bot_name: str) -> None:
        """Raise `Rejected`, in words for the chat, unless the bot is in the channel."""
        if not (is_person(channel) or await self.has_bot(channel)):
            raise Rejected((NOT_MY_CHAT if channel.startswith("D") else INVITE_ME).format(bot_name))

    async def has_bot(self, channel: str) -> bool:
        """Whether the bot is in a channel. Reading it takes only scopes that every app has."""
        try:
            with translated(self._adapter):
                await self._client.conversations_history(channel=channel, limit=1)
        except MissingScope as error:
            self._do_without(error, "The bot cannot tell whether it is in a channel.")
        except Refused as refusal:
            if refusal.code in NOT_INVITED:
                return False
            raise
        return True

    def _do_without(self, error: MissingScope, loss: str) -> None:
        if str(error) not in self._missing:
            self._missing.add(str(error))
            logger.warning("%s %s", loss, error)
