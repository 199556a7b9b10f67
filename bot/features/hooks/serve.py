"""Posting a notification, and starting its turn. A hook's notifications are served in order."""

import logging
import time
from dataclasses import dataclass, replace

from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.messages import Place
from trunkline.agents.log.codec import Codec
from trunkline.bindings.delivery import DeliveryId, deliver
from trunkline.bot.chat.inbound.admission import MAX_QUEUE, queue_up
from trunkline.bot.chat.inbound.threads import FOLLOW_SECONDS, never_alone, with_former
from trunkline.bot.chat.turns.quoting import quote
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.outbox import GIVE_UP_SECONDS, pause_since, posted_as
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import Post, plain, reply
from trunkline.bot.engine.work import Message, Options, Origin, Work
from trunkline.bot.errors import Conflict
from trunkline.bot.features.hooks.notification import Notification
from trunkline.bot.features.hooks.pending_notifications import if_readable, keep_untold
from trunkline.bot.features.hooks.settings import HookSettings
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Add, Drop, Enqueue, Mark, Put

logger = logging.getLogger(__name__)

THREADS = "hook-thread/"
THREAD_SECONDS = 60
"""How long a thread is tried for, before replies have to do."""
_HOUR = 3600


@dataclass(frozen=True, slots=True)
class _Posted:
    """The item's mark, once its summary is in the outbox."""

    at: float
    thread: Place | None
    """That of an earlier notification of its group, if it joins one."""


_POSTED = Codec[_Posted](_Posted)
_PLACE = Codec[Place](Place)


async def notify(parts: Services, job: Job, origin: Origin, what: Notification) -> None:
    to = DeliveryId.parse(what.to)
    platform = parts.platforms.get(to.adapter)
    if not platform:
        logger.error("%s: %s is dropped, as %s has no adapter.", origin.person, what.title, what.to)
        return await job.finish()
    channel = Place(channel=to.channel, thread=to.thread, user=to.user, direct=bool(to.user))
    channel = await with_former(parts.store, platform, channel)
    await _Notifying(parts, job, origin, what, platform, channel).serve()


@dataclass(frozen=True, slots=True)
class _Notifying:
    parts: Services
    job: Job
    origin: Origin
    what: Notification
    platform: Platform
    channel: Place

    async def serve(self) -> None:
        if self.job.lease.mark:
            return await self._follow_up(_POSTED.decode(self.job.lease.mark.encode()))
        found = await self.parts.store.get([self._group]) if self.what.group else {}
        await self._post(if_readable(_PLACE, found, self._group))

    @property
    def _group(self) -> str:
        return f"{THREADS}{self.what.hook}/{self.what.group}"

    def _at(self, place: Place) -> Origin:
        """The hook, in the conversation that people join by answering there."""
        name, person = self.platform.name, self.origin.person
        delivery = deliver(
            self.platform.scope,
            name,
            place.former or place.channel,
            thread=place.thread,
            user=place.user or person,
            direct=place.direct,
        )
        return replace(
            self.origin, conversation=str(delivery), adapter=name, place=place, trigger=person
        )

    def _summary(self, thread: Place | None) -> Enqueue:
        origin = self._at(thread or self.channel)
        (write,) = reply(origin, f"{origin.key}/summary", Post(text=self.what.summary))
        return write

    async def _post(self, thread: Place | None) -> None:
        posted = _Posted(time.time(), thread)
        self.job.add(self._summary(thread), Mark(_POSTED.encode(posted).decode()))
        await self._wait(posted)

    async def _wait(self, posted: _Posted) -> None:
        """The outbox gives a summary up in the end, so this ends too."""
        await self.job.postpone(pause_since(posted.at, first=0.02, longest=2), attempted=False)

    async def _follow_up(self, posted: _Posted) -> None:
        """Once the platform has the summary, go on under it."""
        store, waited = self.parts.store, max(time.time() - posted.at, 0)
        summary = self._summary(posted.thread).item
        sent = await posted_as(store, summary.conversation, summary.key)
        if sent is None:
            return await self._wait(posted)
        if not sent:  # the outbox has set it aside, and said why
            self.job.add(Drop(self._group))
            if posted.thread:
                return await self._post(None)
            return await self.job.finish(Drop(self.what.seen))  # a repeat may fare better
        place = posted.thread or await self._open_thread(sent[0], waited)
        if not place:
            return await self._wait(posted)
        if self.what.occasion == "resolution":  # if it fires again, the channel should see that
            self.job.add(Drop(self._group))
        elif self.what.group:
            self.job.add(Put(self._group, _PLACE.encode(place), FOLLOW_SECONDS))
        if place.thread and not posted.thread:
            self.job.add(never_alone(self.platform.name, place))
        if not await self._start_turn(self._at(place)):
            await self.job.finish(await keep_untold(store, self.what, place, posted.at))

    async def _open_thread(self, message: str, waited: float) -> Place | None:
        """None if it is to be tried again."""
        replies = replace(self.channel, message=message)
        if not (self.what.occasion == "news" and self.what.group) and not self._prompt:
            return replies  # nothing will follow it
        if not self.platform.connected.is_set():
            return None if waited < GIVE_UP_SECONDS else replies
        try:
            return await self.platform.adapter.open_thread(self.channel, message, self.what.title)
        except Exception as error:  # even an adapter's own fault must not cost the alert its turn
            if isinstance(error, TryLater | OutcomeUnknown) and waited < THREAD_SECONDS:
                return None
            message = "%s gets replies in place of a thread. %s"
            logger.warning(
                message, self.origin.person, error, exc_info=not isinstance(error, PlatformError)
            )
            return replies

    @property
    def _settings(self) -> HookSettings | None:
        """None if the config has dropped the hook since the request came."""
        return self.parts.config.tables.hooks.get(self.what.hook)

    @property
    def _prompt(self) -> str:
        if not (hook := self._settings):
            return ""
        return {"news": hook.prompt, "resolution": hook.resolved_prompt}.get(self.what.occasion, "")

    async def _start_turn(self, origin: Origin) -> bool:
        """If it starts one, that finishes the job."""
        hook, what = self._settings, self.what
        if not (hook and self._prompt):
            return False
        origin = replace(origin, options=Options(agent=hook.agent, tools=hook.tools))
        context = quote(f"What the webhook {what.hook} received", what.payload)
        message = Message(text=self._prompt, context=context, title=what.title)
        rate = Add(f"rate/turns/{origin.person}", 1, hook.turns_per_hour or None, _HOUR)
        try:
            await self.job.finish(rate, queue_up(Work(origin, message)))
        except Conflict as conflict:
            reason = f"{MAX_QUEUE} messages are already waiting here"
            if conflict.write == rate:
                reason = f"{origin.person} has had its {hook.turns_per_hour} turns for this hour"
            await self._pass_over(origin, reason)
            return False
        return True

    async def _pass_over(self, origin: Origin, reason: str) -> None:
        """It is said once an hour: a notice for each alert of a storm would be a second storm."""
        text = (
            f"I am not looking into this, since {reason}. I will still post every notification. "
            "Mention me to ask about one."
        )
        try:
            await self.job.commit(
                Add(f"rate/turns/{origin.person}/told", 1, limit=1, ttl=_HOUR),
                audited(origin, "refuse", f"{reason}."),
                *reply(origin, origin.key, plain(text)),
            )
        except Conflict:
            logger.info("%s: no turn was started, since %s.", origin.conversation, reason)
