"""Receives updates by polling or at a webhook.

Either way, Telegram learns that an update has arrived only once the inbox has stored it.
"""

import asyncio
import hmac
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from telegram import Bot

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected, repeatable
from trunkline.adapters.events import Join, Reaction, Wants
from trunkline.adapters.messages import Incoming
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import ATTEMPTS, STORE_SECONDS, report
from trunkline.adapters.telegram.bursts import Bursts
from trunkline.adapters.telegram.commands import acknowledge_click, real_command
from trunkline.adapters.telegram.errors import WebhookActive, translated
from trunkline.adapters.telegram.events import read_events, update_kinds
from trunkline.adapters.telegram.incoming import Move, parse_update, read_update
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.values import value_class

if TYPE_CHECKING:
    from aiohttp import web

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 60.0
"""The time between two reports of the store failing, which each retry would repeat."""
_LONGEST_PAUSE = 30.0
_SECRET_HEADER = "X-Telegram-Bot-Api-Secret-Token"


async def log_in(name: str, bot: Bot) -> None:
    try:
        with repeatable(), translated(name):
            await bot.initialize()
    except Rejected as error:
        raise Misconfigured(f"Check adapters.{name}.api_url. {error}") from None


@value_class
class _Received:
    """An update that has something to store."""

    id: int
    events: Sequence[Incoming | Move | Reaction | Join]
    click: str | None = None

    @property
    def chat(self) -> str:
        """Counts a move as the new chat's, so that it is stored before what is said there."""
        first = self.events[0]
        return first.new if isinstance(first, Move) else first.place.channel


class Intake:
    """Reads and stores one bot's updates. The bot must be connected."""

    def __init__(self, name: str, bot: Bot, inbox: Inbox, wants: Wants) -> None:
        self._name = name
        self._bot = bot
        self._inbox = inbox
        self.wants = wants
        self._bursts = Bursts()
        self._quiet_until = 0.0

    def read(self, raw: dict[str, Any]) -> _Received | None:
        try:
            update = parse_update(raw)
            if events := read_events(update, self._bot.bot, self.wants):
                return _Received(update.update_id, events)
            event = read_update(update, self._bot.bot)
        except Exception:
            logger.exception("%s skipped update %s as unreadable.", self._name, raw["update_id"])
            return None
        if click := update.callback_query:
            return _Received(update.update_id, [event], click.id) if event else None
        if isinstance(event, Incoming) and update.message:
            event = self._bursts.link(event, update.message)
        if isinstance(event, Incoming) and event.native:
            event = replace(event, text=real_command(event, self._inbox.menu))
        return _Received(update.update_id, [event]) if event else None

    async def store(self, received: _Received) -> bool:
        """Stores an update. False means that the store is down, so Telegram must repeat it.

        One that keeps failing by itself is logged and dropped, since it would hold up the rest.
        """
        backoff = Backoff(longest=1)
        while True:
            try:
                async with asyncio.timeout(STORE_SECONDS):
                    for event in received.events:
                        await self._pass_on(event)
                return True
            except (Unavailable, OSError) as error:
                if time.monotonic() >= self._quiet_until:
                    report(f"{self._name} cannot store a message, and will retry.", error)
                    self._quiet_until = time.monotonic() + _QUIET_SECONDS
                return False
            except Exception as error:
                if backoff.failures + 1 == ATTEMPTS:
                    report(f"{self._name} has skipped update {received.id}.", error)
                    return True
            await backoff.wait()

    async def _pass_on(self, event: Incoming | Move | Reaction | Join) -> None:
        match event:
            case Incoming():
                await self._inbox.receive(event)
            case Move():
                await self._inbox.moved(event.old, event.new)
            case _:
                await self._inbox.notice(event)


class Poller:
    """Long-polls for updates, and confirms each only once it is stored.

    The SDK's `Updater` confirms them while they are still in memory, so a crash would lose them.
    """

    def __init__(self, name: str, bot: Bot, seconds: float, intake: Intake) -> None:
        self._name = name
        self._bot = bot
        self._seconds = seconds
        self._intake = intake
        self._offset: int | None = None
        self.hearing = False
        """Whether the last poll was answered."""

    async def run(self) -> None:
        """Polls until cancelled, pausing for longer after each failure in a row."""
        backoff = Backoff(_LONGEST_PAUSE)
        while True:
            try:
                was_hearing = self.hearing
                if not await self._store_all(await self._poll()):
                    await backoff.wait()
                elif was_hearing:  # a poll that does not wait succeeds beside a rival's too
                    backoff.reset()
            except Misconfigured:
                raise
            except PlatformError as error:
                self.hearing = False
                logger.warning("%s is not receiving, and will try again. %s", self._name, error)
                await backoff.wait(error)

    async def _poll(self) -> list[dict[str, Any]]:
        # While the connection is in doubt a poll does not wait for news, so its answer is prompt.
        wait = math.ceil(self._seconds) if self.hearing else 0
        try:
            with translated(self._name):
                (carrier,) = await self._bot.get_updates(
                    self._offset, timeout=wait, allowed_updates=update_kinds(self._intake.wants)
                )
        except WebhookActive:
            with translated(self._name):
                await self._bot.delete_webhook()  # it keeps the updates that wait
            raise
        self.hearing = True
        # The offset has done its work, and after a quiet week Telegram's IDs may start lower.
        self._offset = None
        return list(carrier.api_kwargs["batch"])

    async def _store_all(self, updates: list[dict[str, Any]]) -> bool:
        """Stores all chats at once, and moves the offset up to the first update that failed."""
        chats: defaultdict[str, list[_Received]] = defaultdict(list)
        for received in filter(None, map(self._intake.read, updates)):
            chats[received.chat].append(received)
        failed = await asyncio.gather(*map(self._store_in_order, chats.values()))
        for raw in updates:
            if raw["update_id"] in failed:
                return False
            self._offset = raw["update_id"] + 1
        return True

    async def _store_in_order(self, chat: list[_Received]) -> int | None:
        """Stops at an update that cannot be stored, so none overtakes it, and gives its ID."""
        async with asyncio.TaskGroup() as tasks:
            for received in chat:
                if not await self._intake.store(received):
                    return received.id
                if received.click:
                    tasks.create_task(acknowledge_click(self._name, self._bot, received.click))
        return None


class Webhook:
    """Has Telegram post updates to an address, and takes those that carry the secret."""

    def __init__(self, name: str, bot: Bot, seconds: float, url: str, secret: str) -> None:
        self._name = name
        self._bot = bot
        self._seconds = seconds
        self._url = url
        self._secret = secret
        self.path = urlsplit(url).path or "/"

    async def keep_set(self, wants: Wants) -> None:
        """Sets the webhook, and again if it is lost, as to a replica that still polls.

        It stays set when we stop, for the other replicas and so that Telegram goes on trying.
        """
        pause = 3 * self._seconds
        backoff = Backoff(pause)
        was_set = False  # Telegram does not say which secret it has, so each start sets it
        while True:
            try:
                with translated(self._name):
                    if not was_set or await self._is_lost():
                        await self._bot.set_webhook(
                            self._url,
                            allowed_updates=update_kinds(wants),
                            secret_token=self._secret,
                        )
            except Misconfigured:
                raise
            except PlatformError as error:
                is_passing = was_set or "resolve host" in str(error)
                if isinstance(error, Rejected) and not is_passing:
                    fix = f"Check adapters.{self._name}.webhook_url."
                    raise Misconfigured(f"{fix} {error}") from None
                logger.warning("%s will try again to set its webhook. %s", self._name, error)
                await backoff.wait(error)
            else:
                was_set = True
                backoff.reset()
                await asyncio.sleep(pause)

    async def answer(self, request: "web.Request", intake: Intake | None) -> tuple[int, str]:
        """Takes one update, and gives a status and a text. After any but 200, it comes again."""
        offered = request.headers.get(_SECRET_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._secret.encode()):
            return 401, "The secret token is wrong or missing."
        try:
            update = json.loads(await request.read())
        except (ValueError, RecursionError):
            update = None
        if not (isinstance(update, dict) and isinstance(update.get("update_id"), int)):
            return 400, "The body is not a Telegram update."
        if not intake:
            return 503, "The bot is not connected to Telegram."
        if received := intake.read(update):
            if not await intake.store(received):
                return 503, "The update could not be stored."
            if received.click:
                await acknowledge_click(self._name, self._bot, received.click)
        return 200, ""

    async def _is_lost(self) -> bool:
        lost = (await self._bot.get_webhook_info()).url != self._url
        if lost:
            logger.warning("%s: another program changed the webhook. Stop it.", self._name)
        return lost
