"""Holds each adapter with its settings, and keeps it connected."""

import asyncio
import logging
from dataclasses import field

from trunkline.adapters.errors import OutcomeUnknown, TryLater
from trunkline.adapters.protocol import Adapter, Inbox
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.delivery import Scope
from trunkline.bindings.errors import Unavailable
from trunkline.bindings.values import value_class
from trunkline.bot.engine.tasks import alongside

logger = logging.getLogger(__name__)


@value_class(kw_only=True)
class Platform:
    """Pairs an adapter with its name in the config and the settings that the bot applies."""

    name: str
    adapter: Adapter
    allow: tuple[str, ...] | None = None
    scope: Scope = "thread"
    follow_threads: bool | None = None
    stream: bool = True
    rate_limit: bool = True
    connected: asyncio.Event = field(default_factory=asyncio.Event)

    async def stay_connected(self) -> None:
        """Connect, waiting out an outage, until cancelled. Only a wrong set-up makes it fail."""
        backoff = Backoff(longest=30, first=1)
        while True:
            try:
                async with self.adapter.connect():
                    logger.info("Connected to %s.", self.name)
                    self.connected.set()
                    await asyncio.Future()
            except (TryLater, OutcomeUnknown) as error:
                if not backoff.failures:
                    logger.warning("%s It will be tried until it answers.", error)
            finally:
                self.connected.clear()
            await backoff.wait()

    async def until_connected(self) -> None:
        """Wait briefly for the connection, then raise `Unavailable` so that no slot is held."""
        if not self.connected.is_set():
            try:
                async with asyncio.timeout(5):
                    await self.connected.wait()
            except TimeoutError:
                raise Unavailable(f"{self.name} is not connected.") from None

    async def listen(self, inbox: Inbox) -> None:
        """Connect and receive, for an adapter that no other process shares."""
        async with alongside(self.stay_connected()):
            await self.connected.wait()
            await self.adapter.listen(inbox)
