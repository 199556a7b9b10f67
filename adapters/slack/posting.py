"""Posts a message in the way that its audience calls for."""

import logging
from typing import Any

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Outgoing, Place
from trunkline.adapters.slack import outgoing
from trunkline.adapters.slack.errors import NOT_INVITED, SlackRefusal, from_status, translated

logger = logging.getLogger(__name__)

UNREACHABLE = "unreachable"
"""The ID of an ephemeral message or an answer through a ticket, which no later call can name."""


class Poster:
    """Posts to a channel, to one person in it, or through the ticket of a command or a click."""

    def __init__(
        self, adapter: str, client: AsyncWebClient, session: aiohttp.ClientSession
    ) -> None:
        self._name = adapter
        self._client = client
        self._session = session

    async def send(self, place: Place, message: Outgoing) -> tuple[str, str] | None:
        """Post a message. Return its channel and `ts`, unless no later call can name it."""
        arguments = outgoing.new_message(place, message)
        if message.private and place.ticket:
            try:
                await self._respond(place.ticket, "ephemeral", arguments)
                return None
            except SlackRefusal as refusal:  # a ticket is good five times, for half an hour
                logger.info("Answering without the ticket. %s", refusal)
        if message.private and not place.direct:
            await self._post_ephemeral(place, arguments)
            return None
        try:
            # A ticket is the second choice here, since what it posts cannot be edited or found.
            with translated(self._name):
                posted = await self._client.chat_postMessage(
                    channel=place.channel, metadata=outgoing.metadata(message), **arguments
                )
        except SlackRefusal as refusal:
            # Slash commands also come from channels that the bot is not in.
            if refusal.code in NOT_INVITED and place.ticket and not message.private:
                await self._respond(place.ticket, "in_channel", arguments)
                return None
            raise
        return posted["channel"], posted["ts"]

    async def _respond(self, ticket: str, audience: str, arguments: dict[str, Any]) -> None:
        # By default, the answer to a click would replace the message that was clicked.
        body = arguments | {"response_type": audience, "replace_original": False}
        with translated(self._name):
            async with self._session.post(ticket, json=body, proxy=self._client.proxy) as response:
                if response.status != 200:
                    raise from_status(response.status, response.headers)

    async def _post_ephemeral(self, place: Place, arguments: dict[str, Any]) -> None:
        if not place.user:
            raise Rejected("A private Slack message needs a person to show it to.")
        with translated(self._name):
            await self._client.chat_postEphemeral(
                channel=place.channel, user=place.user, **arguments
            )
