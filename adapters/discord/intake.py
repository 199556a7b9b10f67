"""Stores what the gateway delivers, in order, and only then acknowledges it."""

import asyncio
import logging
import time
from collections import deque
from dataclasses import replace
from functools import partial

import discord

from trunkline.adapters.discord.client import Client, Deleted, Event
from trunkline.adapters.discord.incoming import (
    from_deletion,
    from_interaction,
    from_message,
    is_from_bot,
    is_said_by_another,
)
from trunkline.adapters.discord.interactions import Interactions
from trunkline.adapters.discord.suggestions import suggest
from trunkline.adapters.discord.tickets import Ticket
from trunkline.adapters.errors import OutcomeUnknown, PlatformError, Rejected, TryLater
from trunkline.adapters.messages import Incoming
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import StoreRetries
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

BACKLOG = 1000
EDITS_REMEMBERED = 1000
EDIT_IS_NEWS_SECONDS = 900


class Intake:
    """Discord never sends an event again, so what the inbox fails to store is held and retried.

    A channel's messages are stored one by one, and different channels' at once. When the backlog
    is full the gateway is left unread, and its session is resumed afterwards.
    """

    def __init__(
        self,
        adapter: str,
        client: Client,
        interactions: Interactions,
        inbox: Inbox,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._client = client
        self._interactions = interactions
        self._inbox = inbox
        self._tasks = tasks
        self._retries = StoreRetries(adapter)
        self._waiting: dict[str, deque[Incoming]] = {}
        self._edits: deque[tuple[int, float]] = deque(maxlen=EDITS_REMEMBERED)
        self._room = asyncio.Semaphore(BACKLOG)

    async def accept(self, event: Event) -> None:
        """Queue an event to be stored. A new session's are held up until its gap is known."""
        if isinstance(event, discord.Interaction):
            if event.type is discord.InteractionType.autocomplete:
                self._tasks.create_task(suggest(event, self._inbox, self._interactions))
            else:
                await self._queue(from_interaction(event))
        elif isinstance(event, Deleted):
            if channel := await self._channel_of(event.channel_id):
                await self._queue(from_deletion(event.id, channel))
        elif isinstance(event, discord.RawMessageUpdateEvent):
            if self._is_new_edit(event.message):
                if channel := await self._channel_of(event.channel_id, event.message):
                    edited = from_message(event.message, channel, self._client.me)
                    await self._queue(replace(edited, change="edited"))
        elif not isinstance(event, discord.Message):
            await self._retries.until_done(self._inbox.mind_gap)
        elif is_said_by_another(event, self._client.me):
            channel = await self._channel_of(event.channel.id, event)
            await self._queue(from_message(event, channel, self._client.me) if channel else None)

    def _is_new_edit(self, message: discord.Message) -> bool:
        """A link's preview, a pin or a new thread is an update too, with the last edit's time."""
        if not message.edited_at or is_from_bot(message):
            return False
        edit = message.id, message.edited_at.timestamp()
        if edit in self._edits or edit[1] < time.time() - EDIT_IS_NEWS_SECONDS:
            return False
        self._edits.append(edit)
        return is_said_by_another(message, self._client.me)

    async def _queue(self, message: Incoming | None) -> None:
        if not message:
            return
        await self._room.acquire()
        channel = message.place.channel  # threads may share their parent's conversation
        if channel not in self._waiting:
            self._waiting[channel] = deque()
            self._tasks.create_task(self._store_all(channel))
        self._waiting[channel].append(message)

    async def _store_all(self, channel: str) -> None:
        waiting = self._waiting[channel]
        while waiting:
            await self._retries.until_done(partial(self._store, waiting.popleft()))
            self._room.release()
        del self._waiting[channel]

    async def _store(self, message: Incoming) -> None:
        if not message.place.ticket:
            await self._inbox.receive(message)
            return
        ticket = Ticket.decode(message.place.ticket)
        private = self._inbox.answers_privately(message.text)
        self._interactions.expect(ticket)
        await self._inbox.receive(message)
        self._tasks.create_task(self._acknowledge(ticket, private))

    async def _acknowledge(self, ticket: Ticket, private: bool) -> None:
        try:
            await self._interactions.acknowledge(ticket, private)
        except PlatformError as error:
            logger.warning("A command or click was stored, but not acknowledged. %s", error)

    async def _channel_of(self, key: int, message: discord.Message | None = None) -> object | None:
        """A message does not name its thread's parent, so a channel not in the cache is fetched."""
        known = message.channel if message else self._client.get_channel(key)
        if known and not isinstance(known, discord.PartialMessageable):
            return known
        backoff = Backoff(longest=5)
        while True:
            try:
                return await self._client.fetch_channel(key)
            except Rejected as error:
                logger.warning("Dropped a message in the channel %s. %s", key, error)
                return None
            except (TryLater, OutcomeUnknown) as error:
                logger.warning("Still looking up the channel %s. %s", key, error)
                await backoff.wait(error)
