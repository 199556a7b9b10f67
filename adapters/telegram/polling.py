"""Receives by long polling, and confirms an update only once the inbox has stored it.

The SDK's own updater confirms updates while they are still in memory, so a crash would lose them.
"""

import asyncio
import logging
import math
from collections import defaultdict
from typing import Any

from trunkline.adapters.errors import Misconfigured, PlatformError
from trunkline.adapters.telegram.errors import WebhookActive, translated
from trunkline.adapters.telegram.intake import UPDATES, Heard, Intake
from trunkline.adapters.telegram.request import AiohttpRequest
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

_LONGEST_PAUSE = 30.0


class Poller:
    """Moves one bot's updates into an inbox."""

    def __init__(self, name: str, request: AiohttpRequest, intake: Intake) -> None:
        self._name = name
        self._request = request
        self._intake = intake
        self._offset: int | None = None
        self.hearing = False
        """Whether the last poll was answered."""

    async def run(self) -> None:
        """Poll until cancelled, pausing for longer after each failure in a row."""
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
        seconds = self._request.read_timeout
        wait = math.ceil(seconds) if self.hearing else 0
        call: dict[str, Any] = {"timeout": wait, "allowed_updates": UPDATES}
        if self._offset is not None:
            call["offset"] = self._offset
        try:
            with translated(self._name):
                updates: list[dict[str, Any]] = await self._request.call(
                    "getUpdates", call, wait + seconds
                )
        except WebhookActive:
            with translated(self._name):
                await self._request.call("deleteWebhook", {})  # it keeps the updates that wait
            raise
        self.hearing = True
        # The offset has done its work, and after a quiet week Telegram's IDs may start lower.
        self._offset = None
        return updates

    async def _store_all(self, updates: list[dict[str, Any]]) -> bool:
        """Store all chats at once, and move the offset up to the first update that failed."""
        chats: defaultdict[str, list[Heard]] = defaultdict(list)
        for heard in filter(None, map(self._intake.read, updates)):
            chats[heard.chat].append(heard)
        failed = await asyncio.gather(*map(self._store_in_order, chats.values()))
        for raw in updates:
            if raw["update_id"] in failed:
                return False
            self._offset = raw["update_id"] + 1
        return True

    async def _store_in_order(self, chat: list[Heard]) -> int | None:
        """Stop at an update that cannot be stored, so that none overtakes it, and give its ID."""
        async with asyncio.TaskGroup() as acknowledgements:
            for heard in chat:
                if not await self._intake.store(heard):
                    return heard.id
                if heard.click:
                    acknowledgements.create_task(self._intake.acknowledge(heard.click))
        return None
