"""Listens to each platform: on every replica, or on one at a time under a lease."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping

from trunkline.adapters.errors import Misconfigured
from trunkline.bindings.backoff import Backoff
from trunkline.bot.chat.inbound.intake import PlatformInbox
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.tasks import alongside, failing_on_stray_cancel
from trunkline.bot.store.protocol import Writer
from trunkline.bot.store.writes import Enqueue, Item

logger = logging.getLogger(__name__)


class Listeners:
    """Keeps the adapters receiving.

    Where a platform allows one listener, that role is an item which never finishes.
    """

    def __init__(self, inboxes: Mapping[str, PlatformInbox], store: Writer) -> None:
        self._inboxes = inboxes
        self._store = store
        self._closing = asyncio.Event()
        self._listening: Counter[str] = Counter()
        self._failures: asyncio.Queue[Misconfigured] = asyncio.Queue()

    async def offer_roles(self) -> None:
        roles = [
            Item(queue="listen", lane=name, key=name, conversation=name, body=b"")
            for name, inbox in self._inboxes.items()
            if inbox.platform.adapter.traits.one_listener
        ]
        await self._store.commit([Enqueue(role) for role in roles])

    async def run(self) -> None:
        """Listen where every replica does. A wrong set-up, in any listener, is raised here."""
        shared = (i for i in self._inboxes.values() if not i.platform.adapter.traits.one_listener)
        async with alongside(*map(self._listen, shared)):
            raise await self._failures.get()

    async def serve(self, job: Job) -> None:
        inbox = self._inboxes.get(job.lease.item.lane)
        if not inbox:  # another replica's config has it, or an earlier one had
            return await job.postpone(5, attempted=False)
        try:
            await self._listen(inbox)
        except Misconfigured as error:
            self._failures.put_nowait(error)
            await self._closing.wait()
        await job.postpone(0, attempted=False)

    def holds(self, name: str) -> bool:
        """Say whether this replica should be listening to that platform now."""
        return bool(self._listening[name])

    def close(self) -> None:
        """Stop intake, and let another replica take over."""
        self._closing.set()
        for inbox in self._inboxes.values():
            inbox.closed = True

    async def _listen(self, inbox: PlatformInbox) -> None:
        """Listen until the bot closes. After a fault of the adapter's own, start it again."""
        name, backoff = inbox.platform.name, Backoff(longest=30, first=1)

        async def receive() -> None:
            await inbox.platform.connected.wait()
            with failing_on_stray_cancel():
                await inbox.platform.adapter.listen(inbox)

        self._listening[name] += 1
        try:
            while not self._closing.is_set():
                try:
                    async with alongside(receive(), inbox.backfill.run()):
                        await self._closing.wait()
                except Misconfigured:
                    raise
                except Exception:
                    logger.exception("%s stopped listening, and will be started again.", name)
                    await backoff.wait()
        finally:
            self._listening[name] -= 1
