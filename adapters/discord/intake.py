"""Stores what the gateway delivers, in order, and only then acknowledges it."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

import discord

from trunkline.adapters.discord import incoming
from trunkline.adapters.discord.interactions import Interactions
from trunkline.adapters.discord.sdk import Client, Deleted, Event
from trunkline.adapters.discord.suggestions import suggest
from trunkline.adapters.discord.tickets import Ticket
from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.messages import Incoming
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import StoreRetries
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

BACKLOG = 1000
LOOK_UP_RETRIES = 20
EDITS_REMEMBERED = 1000
EDIT_IS_NEWS_SECONDS = 900

Held = discord.Message | discord.RawMessageUpdateEvent | Deleted | discord.Interaction[Any]


class Intake:
    """Holds events until the inbox has stored them, since Discord never sends one again.

    It outlasts a call to `listen`, so a listener that is replaced loses nothing. A channel's
    events are stored one by one, and different channels' at once. When the backlog is full the
    gateway is left unread, and its session is resumed afterwards.
    """

    def __init__(self, adapter: str, client: Client, interactions: Interactions) -> None:
        self._adapter = adapter
        self._client = client
        self._interactions = interactions
        self._retries = StoreRetries(adapter)
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[int, deque[Held]] = {}
        self._edits: deque[tuple[int, float]] = deque(maxlen=EDITS_REMEMBERED)
        self._room = asyncio.Semaphore(BACKLOG)

    async def close(self) -> None:
        if held := sum(map(len, self._waiting.values())):
            logger.warning("%s stopped before it could store %d messages.", self._adapter, held)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def accept(self, inbox: Inbox, event: Event) -> None:
        """Queue an event to be stored. A new session's are held up until its gap is known."""
        match event:
            case "READY":
                await self._retries.until_done(inbox.mind_gap)
            case discord.Interaction(type=discord.InteractionType.autocomplete):
                self._start(suggest(event, inbox, self._interactions))
            case discord.Message() if not incoming.is_said_by_another(event, self._client.me):
                pass
            case discord.RawMessageUpdateEvent() if not self._is_new_edit(event.message):
                pass
            case _:
                await self._room.acquire()
                lane = self._lane(event)
                if lane not in self._waiting:
                    self._waiting[lane] = deque()
                    self._start(self._store_all(inbox, lane))
                self._waiting[lane].append(event)

    def _is_new_edit(self, message: discord.Message) -> bool:
        """A link's preview, a pin or a new thread is an update too, with the last edit's time."""
        if not message.edited_at or incoming.is_from_bot(message):
            return False
        edit = message.id, message.edited_at.timestamp()
        if edit in self._edits or edit[1] < time.time() - EDIT_IS_NEWS_SECONDS:
            return False
        self._edits.append(edit)
        return incoming.is_spoken(message)

    def _lane(self, event: Held) -> int:
        """A thread queues with its parent, whose conversation it may share, once that is known."""
        key = _channel_id(event)
        channel = self._client.get_channel(key)
        if isinstance(channel, discord.Thread) and key not in self._waiting:
            return channel.parent_id
        return key

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("%s failed to handle an event.", self._adapter, exc_info=error)

    async def _store_all(self, inbox: Inbox, lane: int) -> None:
        waiting = self._waiting[lane]
        while waiting:
            try:
                if message := await self._read(waiting[0]):
                    await self._retries.until_done(partial(self._store, inbox, message))
            except Exception as error:
                surprise = not isinstance(error, PlatformError)
                logger.error(
                    "Dropped a message in the channel %s. %s", lane, error, exc_info=surprise
                )
            waiting.popleft()
            self._room.release()
        del self._waiting[lane]

    async def _read(self, event: Held) -> Incoming | None:
        if isinstance(event, discord.Interaction):
            return incoming.from_interaction(event)
        if isinstance(event, Deleted):
            channel = await self._channel(event.channel_id) if event.guild_id else None
            return incoming.from_deletion(event, channel)
        message = event if isinstance(event, discord.Message) else event.message
        channel = message.channel
        if isinstance(channel, discord.PartialMessageable):
            channel = await self._channel(channel.id)
        said = incoming.from_message(message, channel, self._client)
        return said if message is event else replace(said, change="edited")

    async def _store(self, inbox: Inbox, message: Incoming) -> None:
        if not message.place.ticket:
            await inbox.receive(message)
            return
        ticket = Ticket.decode(message.place.ticket)
        private = inbox.answers_privately(message.text)
        self._interactions.expect(ticket)
        await inbox.receive(message)
        self._start(self._acknowledge(ticket, private))

    async def _acknowledge(self, ticket: Ticket, private: bool) -> None:
        try:
            await self._interactions.acknowledge(ticket, private)
        except PlatformError as error:
            logger.warning("A command or click was stored, but not acknowledged. %s", error)

    async def _channel(self, key: int) -> Any:
        """An event does not name its thread's parent, so a channel not in the cache is fetched."""
        backoff = Backoff(longest=30)
        while True:
            try:
                return self._client.get_channel(key) or await self._client.fetch_channel(key)
            except (TryLater, OutcomeUnknown) as error:
                if backoff.failures == LOOK_UP_RETRIES:
                    raise
                logger.warning("Still looking up the channel %s. %s", key, error)
                await backoff.wait(error)


def _channel_id(event: Held) -> int:
    return event.channel.id if isinstance(event, discord.Message) else event.channel_id or 0
