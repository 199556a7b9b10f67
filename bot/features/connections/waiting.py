"""Sends a link for each turn that waits for a grant, and carries the turn on once there is one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.outbox import pause_since
from trunkline.bot.engine.posts import plain
from trunkline.bot.engine.private import privately
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.features.connections.grants import Account, Grants
from trunkline.bot.features.connections.links import Connected, Links
from trunkline.bot.features.connections.records import WAITERS, Waiter
from trunkline.bot.services.approvals import complete
from trunkline.bot.services.services import Services


@value_class(kw_only=True)
class Needed:
    """Says that a call has asked for a grant. Its request is stored later, as its turn suspends."""

    kind: Literal["grant_needed"] = "grant_needed"
    account: Account
    ask: str
    turn: int
    """The number of the turn's item."""
    refused: str = ""
    """The version of the grant that would not do."""
    challenge: str = ""


class Waiting:
    def __init__(
        self,
        services: Services,
        grants: Grants,
        links: Links,
        learn_tools: Callable[[Account], Awaitable[None]],
    ) -> None:
        self._approvals = services.approvals
        self._platforms = services.platforms
        self._store = services.store
        self._grants = grants
        self._links = links
        self._learn_tools = learn_tools

    async def on_needed(self, job: Job, origin: Origin, needed: Needed) -> None:
        account, queued = needed.account, await self._store.queued(origin.conversation)
        try:
            request = await self._approvals.get(needed.ask)
        except BadCommand:
            if not any(each.number == needed.turn for each in queued):
                return await job.finish()  # the turn was stopped, or its request has closed
            pause = pause_since(Work.decode(job.lease.item.body).at, first=0.05)
            return await job.postpone(pause, attempted=False)
        grant = await self._grants.read(account)
        if grant.state == "connected" and grant.version != needed.refused:
            await self._learn_tools(account)
            return await job.finish(*complete(request, "Connected."))
        with suppress(Refused):  # the card says that an owner has to connect it
            await self._links.require_right(origin, account)
            job.add(
                *await self._links.send(origin, account, f"{needed.ask}/link", needed.challenge)
            )
        # A grant that is stored meanwhile makes this conflict, and a later one finds the waiter.
        waiter = WAITERS.put(f"{account}/{needed.ask}", Waiter(origin.person))
        await job.finish(grant.stored.unchanged(), waiter)

    async def on_connected(self, job: Job, origin: Origin, connected: Connected) -> None:
        account, is_told = connected.account, False
        await self._learn_tools(account)
        async for waiter in WAITERS.scan(self._store, f"{account}/"):
            job.add(WAITERS.drop(waiter.name))
            with suppress(BadCommand):  # it has expired, or was cancelled
                request = await self._approvals.get(waiter.name.rpartition("/")[2])
                job.add(*complete(request, "Connected."))
                is_told |= request.origin.person == origin.person
        if not is_told:
            platform, post = (
                self._platforms.get(origin.adapter),
                plain(f"Connected {account.server}."),
            )
            with suppress(BadCommand):  # it began at a terminal, and the page has said so
                job.add(*privately(origin, platform, job.lease.item.key, post))
        await job.finish()
