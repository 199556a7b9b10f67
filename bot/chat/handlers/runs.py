"""Serves the inbox items by which events, timers and hooks start their handlers."""

import json
import logging
import time
from collections.abc import Awaitable
from dataclasses import replace
from typing import Literal, TypeVar

from pydantic import JsonValue

from trunkline.adapters.errors import MessageGone, PlatformError, Rejected
from trunkline.adapters.messages import PastMessage, Place
from trunkline.bindings.delivery import deliver
from trunkline.bindings.errors import Unavailable, capital
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.reading import link_to
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.triggers import OnReaction
from trunkline.bot.chat.handlers.cause import Cause, find_handler, read_payload
from trunkline.bot.chat.handlers.rights import Rights
from trunkline.bot.chat.handlers.roster import Roster, is_at
from trunkline.bot.chat.handlers.running import HandlerRunner, check_not_begun
from trunkline.bot.chat.inbound.threads import answer_place, with_former
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.logs import log_failed
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import reply
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Enqueue

logger = logging.getLogger(__name__)

T = TypeVar("T")

_REFUSED = Record("refused/", bytes, ttl=3600, erase=KEEP)
"""Whose refusal by which handler is in the audit trail already."""
_UNKNOWN_SECONDS = 60
"""How long a run waits for a replica that has its handler, as during a deploy."""


@value_class(kw_only=True)
class Run:
    """Starts one handler for one event."""

    kind: Literal["handler"] = "handler"
    handler: str
    cause: Cause
    located: bool = False
    """Whether the platform has been asked for what the event did not say."""


def queue_run(origin: Origin, handler: DeclaredHandler, cause: Cause, lane: str = "") -> Enqueue:
    """Make the write that starts a handler: in a lane of its own, unless it is to keep an order."""
    cause = replace(cause, trigger=handler.key)
    run = Run(handler=handler.name, cause=cause, located=cause.kind in ("message", "join"))
    return Work(origin, run).enqueue("control", f"handler/{lane or origin.key}", origin.key)


def queue_for_hook(handler: DeclaredHandler, origin: Origin, payload: JsonValue) -> Enqueue:
    """Start a hook's handler, behind its earlier runs. A wrong payload raises `BadCommand`."""
    read_payload(handler, payload)
    cause = Cause(kind="hook", payload=payload)
    own = replace(origin, key=f"{origin.key}/{handler.name}")
    return queue_run(own, handler, cause, f"{origin.person}/{handler.name}")


class Runs:
    """Checks the person's rights, runs the handler and posts its reply."""

    def __init__(self, services: Services, roster: Roster, runner: HandlerRunner) -> None:
        self._access = services.access
        self._platforms = services.platforms
        self._redact = services.redact
        self._rights = Rights(services)
        self._roster = roster
        self._runner = runner
        self._store = services.store

    async def serve(self, job: Job, origin: Origin, run: Run) -> None:
        cause = run.cause
        if not (handler := find_handler(self._roster.handlers, run.handler, cause)):
            return await _leave_to_others(job, run)
        check_not_begun(job, handler)
        try:
            role = await self._admit(origin, handler, run)
        except Refused as refusal:
            # A hook or a timer has no sender to spare, and nobody else would know that it stopped.
            if origin.trigger or (cause.addressed and await self._access.has(origin, "member")):
                raise
            return await _refuse_quietly(job, origin, handler, refusal)
        if not run.located:
            return await self._locate(job, origin, handler, run)
        if cause.kind == "message" and (handler.wants_context or handler.is_workflow):
            cause = await self._with_link(origin, cause)
        post = await self._runner.run(job, origin, handler, cause, role)
        if handler.role in ("admin", "owner"):
            job.add(audited(origin, "handler", f"{handler.name} (done)"))
        await job.finish(*(reply(origin, job.lease.item.key, post, aside=True) if post else ()))

    async def _admit(self, origin: Origin, handler: DeclaredHandler, run: Run) -> Role | None:
        """Check the person. The rules wait until the place is known, since they may name it."""
        if not run.located:
            return await self._rights.role(origin, handler, run.cause)
        try:
            return await self._rights.check(origin, handler, run.cause)
        except NeedsApproval as held:
            raise NeedsApproval(held.what, held.needs, _in_words(run.cause)) from None

    async def _locate(self, job: Job, origin: Origin, handler: DeclaredHandler, run: Run) -> None:
        """Store the item again with its place and its message, which an approval is then for."""
        platform, place, cause = self._platforms.get(origin.adapter), origin.place, run.cause
        if not (platform and place):
            log_failed(job.lease.item, f"there is no adapter {origin.adapter}.", traceback=False)
            return await job.finish()
        await platform.until_connected()
        if isinstance(handler.trigger, OnReaction):
            if not (message := await self._reacted_to(platform, place, handler)):
                return await job.finish()
            cause = replace(cause, message=message)
            place = answer_place(platform, replace(place, thread=message.thread or place.thread))
        else:
            place = await _in_direct_chat(platform, await with_former(self._store, platform, place))
        delivery = deliver(
            "thread" if origin.trigger else platform.scope,  # a program is just where it was sent
            platform.name,
            place.former or place.channel,
            thread=place.thread,
            user=place.user or "",
            direct=place.direct,
        )
        origin = replace(origin, place=place, conversation=str(delivery))
        if isinstance(handler.trigger, OnReaction) and not is_at(handler.trigger, origin):
            return await job.finish()
        item, work = job.lease.item, Work(origin, replace(run, cause=cause, located=True))
        await job.finish(work.enqueue(item.queue, item.lane, item.key))

    async def _with_link(self, origin: Origin, cause: Cause) -> Cause:
        """Add the address of the message that matched, which its event did not bring."""
        platform, place, message = self._platforms.get(origin.adapter), origin.place, cause.message
        if not (platform and place and message and message.id):
            return cause
        await platform.until_connected()
        link = await link_to(platform, place, message.id)
        return replace(cause, message=replace(message, link=link))

    async def _reacted_to(
        self, platform: Platform, place: Place, handler: DeclaredHandler
    ) -> PastMessage | None:
        """Read the message that got a reaction. None if it has been deleted since."""
        id = place.message or ""
        try:
            message = await _waiting_out_outages(platform.adapter.read_message(place, id))
        except MessageGone:
            logger.info("%s did not run, since the message is gone.", capital(handler.title))
            return None
        except Rejected as error:
            if platform.adapter.traits.has_history and handler.given:
                raise BadCommand(f"{capital(handler.title)} did not run. {error}") from None
            return PastMessage(id=id, author="", author_name="", text="", sent_at=0)
        return replace(message, text=self._redact(message.text))


async def _in_direct_chat(platform: Platform, place: Place) -> Place:
    """Move a run that posts to a person into their chat, which is where they would answer."""
    try:
        return await _waiting_out_outages(platform.adapter.locate(place))
    except Rejected:  # a post there will fail too, and be reported
        return place


async def _waiting_out_outages(look_up: Awaitable[T]) -> T:
    try:
        return await look_up
    except Rejected:
        raise
    except PlatformError as error:
        raise Unavailable(str(error)) from error


async def _leave_to_others(job: Job, run: Run) -> None:
    if time.time() < Work.decode(job.lease.item.body).at + _UNKNOWN_SECONDS:
        return await job.postpone(1, attempted=False)
    log_failed(job.lease.item, f"there is no handler {run.handler} any more.", traceback=False)
    await job.finish()


async def _refuse_quietly(job: Job, origin: Origin, handler: DeclaredHandler, why: Refused) -> None:
    """Audit the refusal of someone who did not call the bot, once an hour, and post nothing."""
    name = f"{handler.name}/{origin.person}"
    try:
        row = audited(origin, "refuse", str(why))
        await job.finish(_REFUSED.absent(name), _REFUSED.put(name, b""), row)
    except Conflict:
        await job.finish()


def _in_words(cause: Cause) -> str:
    """Say what a run is for, to those who are asked to approve it."""
    if cause.kind == "hook":
        return json.dumps(cause.payload, indent=2, ensure_ascii=False)
    if not (message := cause.message):
        return "They have joined." if cause.kind == "join" else "Its time has come."
    if cause.kind == "reaction":
        return f"They reacted to: {message.text or f'the message {message.id}'}"
    return message.text
