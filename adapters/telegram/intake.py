"""Hands updates to the inbox, whether they were polled for or came to the webhook."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from telegram import Bot

from trunkline.adapters.errors import PlatformError
from trunkline.adapters.messages import Incoming
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import ATTEMPTS, STORE_SECONDS, report
from trunkline.adapters.telegram.bursts import Bursts
from trunkline.adapters.telegram.errors import translated
from trunkline.adapters.telegram.incoming import Move, normalise
from trunkline.adapters.telegram.menu import meant
from trunkline.adapters.telegram.updates import Update, User
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable

logger = logging.getLogger(__name__)

UPDATES = ("message", "edited_message", "callback_query")
"""The kinds that Telegram is asked for. It tells a bot of no deletions."""

_CLICK_SECONDS = 3.0
_QUIET_SECONDS = 60.0
"""The time between two reports of the store failing, which each retry would repeat."""


@dataclass(frozen=True, slots=True)
class Heard:
    """An update that has something to store."""

    id: int
    event: Incoming | Move
    click: str | None = None

    @property
    def chat(self) -> str:
        """A move counts as the new chat's, so that it is stored before what is said there."""
        return self.event.new if isinstance(self.event, Move) else self.event.place.channel


class Intake:
    """Reads and stores one bot's updates. The bot must be connected."""

    def __init__(self, name: str, bot: Bot, inbox: Inbox) -> None:
        self._name = name
        self._bot = bot
        self._inbox = inbox
        self._bursts = Bursts()
        self._quiet_until = 0.0

    @cached_property
    def _me(self) -> User:
        return User(id=self._bot.id, username=self._bot.username)

    def read(self, raw: dict[str, Any]) -> Heard | None:
        try:
            update = Update.model_validate(raw)
            event = normalise(update, self._me)
        except Exception:
            logger.exception("%s skipped update %s as unreadable.", self._name, raw["update_id"])
            return None
        if click := update.callback_query:
            return Heard(update.update_id, event, click.id) if event else None
        if isinstance(event, Incoming) and update.message:
            event = self._bursts.link(event, update.message)
        if isinstance(event, Incoming) and event.native:
            event = replace(event, text=meant(event, self._inbox.menu))
        return Heard(update.update_id, event) if event else None

    async def store(self, heard: Heard) -> bool:
        """Whether it is dealt with. If the store is down, Telegram must deliver it again.

        One that keeps failing by itself is logged and dropped, since it would hold up the rest.
        """
        backoff = Backoff(longest=1)
        while True:
            try:
                async with asyncio.timeout(STORE_SECONDS):
                    if isinstance(heard.event, Move):
                        await self._inbox.moved(heard.event.old, heard.event.new)
                    else:
                        await self._inbox.receive(heard.event)
                return True
            except (Unavailable, OSError) as error:
                if time.monotonic() >= self._quiet_until:
                    report(f"{self._name} cannot store a message, and will retry.", error)
                    self._quiet_until = time.monotonic() + _QUIET_SECONDS
                return False
            except Exception as error:
                if backoff.failures + 1 == ATTEMPTS:
                    report(f"{self._name} has skipped update {heard.id}.", error)
                    return True
            await backoff.wait()

    async def acknowledge(self, click: str) -> None:
        """Stop the button's spinner. Telegram refuses this for an old click, which still counts."""
        try:
            with translated(self._name):
                await self._bot.answer_callback_query(click, read_timeout=_CLICK_SECONDS)
        except PlatformError as error:
            logger.info("%s could not acknowledge a click. %s", self._name, error)
