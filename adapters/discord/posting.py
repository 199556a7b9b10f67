"""Sends, changes and finds our messages: in a channel, in a forum, or through a ticket."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from discord.http import MultipartParameters
from discord.utils import time_snowflake

from trunkline.adapters.discord import threads
from trunkline.adapters.discord.errors import Code, unless_refused
from trunkline.adapters.discord.history import posted_after
from trunkline.adapters.discord.interactions import Interactions
from trunkline.adapters.discord.outgoing import NO_PREVIEWS, body, headline, is_copy, replied_to
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.discord.sent import BY_TICKET, Sent, channel_of
from trunkline.adapters.discord.tickets import Ticket
from trunkline.adapters.errors import MessageGone, Rejected
from trunkline.adapters.messages import Outgoing, Place

MOST_SEARCHED = 1000
GONE = (Code.UNKNOWN_MESSAGE, Code.UNKNOWN_CHANNEL)


class Posting:
    def __init__(self, client: Client, interactions: Interactions) -> None:
        self._client = client
        self._interactions = interactions

    async def send(self, place: Place, message: Outgoing) -> Sent:
        if ticket := _ticket_for(place, message):
            if posted := await self._interactions.reply(ticket, message):
                return Sent(posted, BY_TICKET)
            if message.private and not place.direct:
                raise Rejected("It is too late for Discord to show this reply privately.")
        with unless_refused(Code.NOT_A_TEXT_CHANNEL):
            return Sent(await self._send_in(place, message))
        return await self._send_in_forum(place, message)

    async def edit(self, place: Place, sent: Sent, message: Outgoing) -> None:
        content = body(message)
        if await self._change_by_ticket("PATCH", place, sent, json=content):
            return
        # Nothing can be edited in an archived thread, but a new message revives it.
        with unless_refused(*GONE, Code.THREAD_ARCHIVED):
            channel = sent.post or channel_of(place)
            await self._client.http.edit_message(channel, sent.id, params=_json(content))
            return
        raise MessageGone("The Discord message no longer exists, or its thread is archived.")

    async def delete(self, place: Place, sent: Sent) -> None:
        if not await self._change_by_ticket("DELETE", place, sent):
            with unless_refused(*GONE):
                await self._client.http.delete_message(sent.post or channel_of(place), sent.id)

    async def find(self, place: Place, message: Outgoing, since: float) -> Sent | None:
        ticket = _ticket_for(place, message)
        if ticket and message.first and not ticket.click and not ticket.expired:
            original = await self._interactions.original(ticket)
            if original and is_copy(original, message, self._client.me.id):
                return Sent(original["id"], BY_TICKET)
        if ticket and message.private and not place.direct:
            return None  # it is in no history
        after = max(time_snowflake(datetime.fromtimestamp(since, UTC)) - 1, 0)
        forum = await threads.forum_at(self._client, place)
        if not forum:
            return await self._find_in(place, message, after)
        posts = await threads.our_posts(self._client, forum)
        for post in [each for each in posts if each > after] if message.first else posts[-1:]:
            if found := await self._find_in(replace(place, thread=str(post)), message, after):
                return Sent(found.id, str(post))
        return None

    async def open_thread(self, place: Place, sent: Sent, title: str) -> Place:
        if sent.post:
            return threads.inside(place, await self._client.http.get_channel(sent.post))
        if place.thread or place.direct:
            return replace(place, message=sent.id)
        return await threads.open_under(self._client, place, sent.id, title)

    async def _send_in(self, place: Place, message: Outgoing) -> str:
        once = {"nonce": message.key, "enforce_nonce": True}
        content = body(message) | once | {"flags": NO_PREVIEWS}
        if question := replied_to(place, message):
            reference = {"message_id": question, "fail_if_not_exists": False}
            with unless_refused(Code.REPLY_NEEDS_HISTORY):
                return await self._post(place, content | {"message_reference": reference})
        return await self._post(place, content)

    async def _send_in_forum(self, place: Place, message: Outgoing) -> Sent:
        """A first part makes a post. The outbox keeps order, so later ones join our newest."""
        forum = await threads.forum_at(self._client, place)
        if not forum:
            raise Rejected(f"The Discord channel {place.channel} is of a kind that holds no text.")
        if not message.first and (posts := await threads.our_posts(self._client, forum)):
            post = str(posts[-1])
            return Sent(await self._send_in(replace(place, thread=post), message), post)
        content = body(message) | {"flags": NO_PREVIEWS}
        new = threads.new_post(forum, headline(message)) | {"message": content}
        made = await self._client.http.start_thread_in_forum(place.channel, params=_json(new))
        return Sent(str(made["id"]), str(made["id"]))

    async def _post(self, place: Place, content: dict[str, Any]) -> str:
        posted = await self._client.http.send_message(channel_of(place), params=_json(content))
        return str(posted["id"])

    async def _find_in(self, place: Place, message: Outgoing, after: int) -> Sent | None:
        question, me = replied_to(place, message), self._client.me.id
        async for posted in posted_after(self._client, channel_of(place), after, MOST_SEARCHED):
            answers = posted.get("message_reference", {}).get("message_id")
            by_ticket = "webhook_id" in posted
            if is_copy(posted, message, me) and (by_ticket or answers in (question, None)):
                return Sent(posted["id"], BY_TICKET if by_ticket else "")
        return None

    async def _change_by_ticket(
        self, method: str, place: Place, sent: Sent, **options: Any
    ) -> bool:
        if not (place.ticket and sent.way == BY_TICKET):
            return False
        ticket = Ticket.decode(place.ticket)
        return await self._interactions.change(method, ticket, sent.id, **options)


def _ticket_for(place: Place, message: Outgoing) -> Ticket | None:
    """A public reply to a click goes without: as an ordinary message, it can carry a nonce."""
    ticket = Ticket.decode(place.ticket) if place.ticket else None
    return ticket if ticket and (message.private or not ticket.click) else None


def _json(content: dict[str, Any]) -> MultipartParameters:
    return MultipartParameters(payload=content, multipart=None, files=None)
