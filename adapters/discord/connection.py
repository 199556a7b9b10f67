"""Keeps the gateway connected, and stores what it delivers before anything is acknowledged."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

import discord

from trunkline.adapters.discord import incoming
from trunkline.adapters.discord.asking import Questions, picks_message, submits_question
from trunkline.adapters.discord.commands import Interactions, Ticket
from trunkline.adapters.discord.errors import wrong_token
from trunkline.adapters.discord.events import Reactions, read_join
from trunkline.adapters.discord.forms import open_modal
from trunkline.adapters.discord.menu import command_line
from trunkline.adapters.discord.sdk import Client, Deleted, Event, ReactionChange, Reconnect, Socket
from trunkline.adapters.discord.setup import (
    SCARCE_IDENTIFIES,
    WITHOUT_CONTENT,
    WITHOUT_MEMBERS,
    may_list_members,
    may_read_content,
)
from trunkline.adapters.errors import (
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Rejected,
    TryLater,
    repeatable,
)
from trunkline.adapters.events import Join, Reaction, Wants
from trunkline.adapters.messages import Incoming
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import StoreRetries
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

IDENTIFY_SECONDS = 5.0
LONGEST_PAUSE = 60.0
DISALLOWED_INTENT = 4014
BACKLOG = 1000
LOOK_UP_RETRIES = 20
EDITS_REMEMBERED = 1000
EDIT_IS_NEWS_SECONDS = 900
SUGGEST_SECONDS = 3

Storable = (
    discord.Message
    | discord.RawMessageUpdateEvent
    | Deleted
    | discord.Interaction[Any]
    | ReactionChange
    | discord.Member
)


async def log_in(client: Client, token: str, wants: Wants) -> None:
    """Check the token, and choose the intents: those that are needed, if they are allowed."""
    try:
        with repeatable():
            await client.login(token)
    except (Rejected, KeyError, TypeError) as error:  # the SDK trips over a foreign answer
        raise Misconfigured(
            f"The adapter {client.adapter!r} did not find Discord's API. "
            f"Check adapters.{client.adapter}.api_url, which ends in /api/v10."
        ) from error
    assert client.application
    client.wanted_intents.message_content = may_read_content(client.application)
    client.wanted_intents.reactions = wants.thumbs or bool(wants.reactions)
    client.wanted_intents.members = wants.joins and may_list_members(client.application)
    if wants.joins and not client.wanted_intents.members:
        logger.warning("%s: %s", client.adapter, WITHOUT_MEMBERS)


class Gateway:
    """Passes each event to `deliver` and waits for it, resuming or reconnecting as needed."""

    def __init__(self, client: Client, deliver: Callable[[Event], Awaitable[None]]) -> None:
        self._adapter = client.adapter
        self._client = client
        self._deliver = deliver
        self._socket = Socket(client)
        self._next_identify = 0.0
        self._alive_until = 0.0

    @property
    def hearing(self) -> bool:
        """Whether a session is open, and its last frame is more recent than a heartbeat allows."""
        return time.monotonic() < self._alive_until

    async def run(self) -> None:
        """Receive until cancelled. Raises only `Misconfigured`."""
        # What an earlier run left unread would arrive ahead of the gap that it belongs in.
        self._client.events.clear()
        if not self._client.wanted_intents.message_content:
            self._do_without_content()
        backoff = Backoff(LONGEST_PAUSE)
        try:
            while True:
                started = time.monotonic()
                failure = await self._use_connection()
                if time.monotonic() - started > LONGEST_PAUSE:
                    backoff.reset()
                await backoff.wait(failure)
        finally:
            await self._socket.close(1000)  # this code ends the session, so the bot shows offline

    async def _use_connection(self) -> Exception | None:
        """Use one connection until it ends, and return the failure that ended it, if one did."""
        try:
            if self._socket.has_session:
                await self._socket.resume()
            else:
                await self._socket.identify(await self._wait_to_identify())
            while True:
                await self._socket.poll()
                if self._socket.has_session:
                    self._alive_until = time.monotonic() + self._socket.longest_silence
                while self._client.events:
                    await self._deliver(self._client.events.popleft())
        except Misconfigured:
            raise
        except Reconnect:
            logger.info("%s: Discord's gateway closed or fell silent; reconnecting", self._adapter)
        except discord.ConnectionClosed as closed:
            intents = self._client.wanted_intents
            if closed.code == DISALLOWED_INTENT and (intents.message_content or intents.members):
                return await self._give_up_an_intent()
            if closed.code != 1000:
                raise self._mistake(closed.code) from None
        except Exception as error:
            logger.warning("%s: Discord's gateway failed; reconnecting: %r", self._adapter, error)
            await self._socket.close(4000)  # this code leaves the session open to be resumed
            return error
        finally:
            self._alive_until = 0.0
        return None

    async def _wait_to_identify(self) -> str:
        """Wait until a new session may be started, and return the gateway's URL.

        Discord resets the token of a bot that starts over 1,000 sessions in a day. Its own count
        is used, because a process in a crash loop remembers nothing.
        """
        await asyncio.sleep(self._next_identify - time.monotonic())
        answer = await self._client.rest.gateway()
        limit = answer["session_start_limit"]
        if limit["remaining"] < SCARCE_IDENTIFIES:
            wait = limit["reset_after"] / 1000 / max(limit["remaining"], 1)
            logger.warning(
                "%s: Discord allows only %d more sessions today; waiting %.0f s to start one",
                self._adapter,
                limit["remaining"],
                wait,
            )
            await asyncio.sleep(wait)
        self._next_identify = time.monotonic() + IDENTIFY_SECONDS
        return str(answer["url"])

    async def _give_up_an_intent(self) -> Exception | None:
        """Do without a privileged intent that was switched off. The gateway does not say which."""
        intents = self._client.wanted_intents
        try:
            is_content = not intents.members or (
                intents.message_content and may_list_members(await self._client.application_info())
            )
        except (TryLater, OutcomeUnknown) as error:
            return error
        if is_content:
            self._do_without_content()
        else:
            logger.warning("%s: %s", self._adapter, WITHOUT_MEMBERS)
            intents.members = False
            self._socket.drop_session()
        return None

    def _do_without_content(self) -> None:
        logger.warning("%s: %s", self._adapter, WITHOUT_CONTENT)
        self._client.wanted_intents.message_content = False
        self._socket.drop_session()  # a session keeps its intents, so it cannot be resumed

    def _mistake(self, code: int) -> Misconfigured:
        if code == 4004:
            return wrong_token(self._adapter)
        fix = f"Check adapters.{self._adapter}.gateway_url."
        if code == 4011:
            fix = "The bot is in too many servers for one shard, which is all that it uses."
        return Misconfigured(
            f"Discord's gateway refused the adapter {self._adapter!r} with code {code}. {fix}"
        )


class Receiver:
    """Holds events until the inbox has stored them, since Discord never sends one again.

    It outlasts a call to `listen`, so a listener that is replaced loses nothing. A channel's
    events are stored one by one, and different channels' at once. When the backlog is full the
    gateway is left unread, and its session is resumed afterwards.
    """

    def __init__(self, client: Client, interactions: Interactions, wants: Wants) -> None:
        self._adapter = client.adapter
        self._client = client
        self._interactions = interactions
        self._reactions = Reactions(client, wants)
        self._questions = Questions(client)
        self._retries = StoreRetries(client.adapter)
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[int, deque[Storable]] = {}
        self._edits: deque[tuple[int, float]] = deque(maxlen=EDITS_REMEMBERED)
        self._room = asyncio.Semaphore(BACKLOG)

    async def close(self) -> None:
        if held := sum(map(len, self._waiting.values())):
            logger.warning("%s stopped before it could store %d messages.", self._adapter, held)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def accept(self, inbox: Inbox, event: Event) -> None:
        """Queue an event to be stored. A new session's events wait until its gap is stored."""
        match event:
            case "READY":
                await self._retries.until_done(inbox.mind_gap)
            case discord.Interaction(type=discord.InteractionType.autocomplete):
                self._start(self._suggest(inbox, event))
            case discord.Interaction() if picks_message(event):
                self._start(self._questions.open(event))
            case discord.Message() if not incoming.is_said_by_another(event, self._client.me):
                pass
            case discord.RawMessageUpdateEvent() if not self._is_new_edit(event.message):
                pass
            case discord.Member() if event.id == self._client.me.id:
                pass
            case _ if isinstance(event, ReactionChange) and not self._reactions.is_news(event):
                pass
            case _:
                await self._room.acquire()
                key = self._queue_key(event)
                if key not in self._waiting:
                    self._waiting[key] = deque()
                    self._start(self._store_all(inbox, key))
                self._waiting[key].append(event)

    def _is_new_edit(self, message: discord.Message) -> bool:
        """Whether a person just edited it. A preview, a pin or a thread is an update too."""
        if not message.edited_at or incoming.is_from_bot(message):
            return False
        edit = message.id, message.edited_at.timestamp()
        if edit in self._edits or edit[1] < time.time() - EDIT_IS_NEWS_SECONDS:
            return False
        self._edits.append(edit)
        return incoming.is_spoken(message)

    def _queue_key(self, event: Storable) -> int:
        """Pick an event's queue. A thread joins its parent's, whose conversation it may share."""
        if isinstance(event, discord.Member):
            return event.guild.id
        key = event.channel.id if isinstance(event, discord.Message) else event.channel_id or 0
        channel = self._client.get_channel(key)
        if isinstance(channel, discord.Thread) and key not in self._waiting:
            return channel.parent_id
        return key

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("%s failed to handle an event.", self._adapter, exc_info=error)

    async def _store_all(self, inbox: Inbox, key: int) -> None:
        waiting = self._waiting[key]
        while waiting:
            try:
                if message := await self._read(inbox, waiting[0]):
                    await self._retries.until_done(partial(self._store, inbox, message))
            except Exception as error:
                surprise = not isinstance(error, PlatformError)
                logger.error(
                    "Dropped a message in the channel %s. %s", key, error, exc_info=surprise
                )
            waiting.popleft()
            self._room.release()
        del self._waiting[key]

    async def _read(self, inbox: Inbox, event: Storable) -> Incoming | Reaction | Join | None:
        if isinstance(event, discord.Interaction):
            if submits_question(event):
                return await self._questions.read(event)
            return incoming.from_interaction(event, inbox.menu)
        if isinstance(event, discord.Member):
            return read_join(event)
        if isinstance(event, Deleted | ReactionChange):
            channel = await self._channel(event.channel_id) if event.guild_id else None
            if isinstance(event, Deleted):
                return incoming.from_deletion(event, channel)
            return self._reactions.read(event, channel)
        message = event if isinstance(event, discord.Message) else event.message
        channel = message.channel
        if isinstance(channel, discord.PartialMessageable):
            channel = await self._channel(channel.id)
        said = incoming.from_message(message, channel, self._client)
        return said if message is event else replace(said, change="edited")

    async def _store(self, inbox: Inbox, message: Incoming | Reaction | Join) -> None:
        if not isinstance(message, Incoming):
            return await inbox.notice(message)
        if not message.place.ticket:
            await inbox.receive(message)
            return None
        ticket = Ticket.decode(message.place.ticket)
        if await open_modal(self._client.rest, inbox, message, ticket):
            return None
        private = inbox.answers_privately(message.text)
        self._interactions.expect(ticket)
        await inbox.receive(message)
        self._start(self._acknowledge(ticket, private))

    async def _acknowledge(self, ticket: Ticket, private: bool) -> None:
        try:
            await self._interactions.acknowledge(ticket, private)
        except PlatformError as error:
            logger.warning("A command or click was stored, but not acknowledged. %s", error)

    async def _suggest(self, inbox: Inbox, typing: discord.Interaction[Any]) -> None:
        """Complete an argument. Nothing is stored or retried: the next keystroke asks again."""
        try:
            async with asyncio.timeout(SUGGEST_SECONDS):
                line = command_line(typing.data, inbox.menu)
                found = await inbox.suggest(incoming.place_of(typing), line)
                await self._interactions.suggest(Ticket(typing.id, typing.token, False), found)
        except Exception as error:
            logger.warning("No suggestions were shown for a command: %r", error)

    async def _channel(self, key: int) -> Any:
        """Get a channel from the cache or by a call. An event does not name a thread's parent."""
        backoff = Backoff(longest=30)
        while True:
            try:
                with repeatable():
                    return self._client.get_channel(key) or await self._client.fetch_channel(key)
            except TryLater as error:
                if backoff.failures == LOOK_UP_RETRIES:
                    raise
                logger.warning("Still looking up the channel %s. %s", key, error)
                await backoff.wait(error)
