"""Posts a notification's summary, opens a thread under it, and starts its turn.

A hook's notifications are served in order. One that starts no turn stays pending, and the next turn
in that place reads it.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.messages import Place
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.fold import State
from trunkline.bindings.delivery import DeliveryId, deliver
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.admission import MAX_QUEUE, queue_up
from trunkline.bot.chat.inbound.threads import never_alone, with_former
from trunkline.bot.chat.turns.quoting import quote
from trunkline.bot.config.zones import time_with_zone
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.outbox import GIVE_UP_SECONDS, pause_since, posted_as
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import Post, plain, reply
from trunkline.bot.engine.work import Message, Options, Origin, Work, place_of
from trunkline.bot.errors import Conflict
from trunkline.bot.features.hooks.notification import SEEN, Notification
from trunkline.bot.features.hooks.openings import MAX_OPENINGS, OPENINGS, Opening, mark_resolved
from trunkline.bot.features.hooks.records import HOURLY, PENDING, READ_UNTIL, THREADS, Pending
from trunkline.bot.features.hooks.settings import HOOKS, HookSettings
from trunkline.bot.services.approvals.board import Board
from trunkline.bot.services.approvals.requests import topics_of
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import Record
from trunkline.bot.store.writes import Enqueue, Mark, Put

logger = logging.getLogger(__name__)

T = TypeVar("T")

RESOLVED = "The alert has resolved, so this may no longer be needed."
MAX_PENDING = 5
THREAD_SECONDS = 60
"""How long a thread is tried for, before replies have to do."""


class Poster:
    """Serves the notifications in the inbox, and tells later turns of those that are pending."""

    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._board = services.approvals.board
        self._platforms = services.platforms
        self._hooks = HOOKS.of(services.config)
        self._zone = services.config.tables.bot.timezone

    async def serve(self, job: Job, origin: Origin, notification: Notification) -> None:
        to = DeliveryId.parse(notification.to)
        platform = self._platforms.get(to.adapter)
        if not platform:
            message = "%s: %s is dropped, as %s has no adapter."
            logger.error(message, origin.person, notification.title, notification.to)
            return await job.finish()
        channel = await with_former(self._store, platform, place_of(to))
        hook = self._hooks.get(notification.hook)
        if notification.group:
            origin = replace(origin, topic=f"{origin.person}/{notification.group}")
        posting = _Posting(
            self._store, self._board, hook, job, origin, notification, platform, channel
        )
        await posting.serve()

    async def unread(self, job: Job, origin: Origin, state: State) -> str:
        """Quote the pending notifications that are new to this conversation, and mark them read."""
        if not (place := origin.place):
            return ""
        names = [
            _pending_name(name, to, place)
            for name, hook in self._hooks.items()
            if (to := DeliveryId.parse(hook.to)).adapter == origin.adapter
            and to.channel in (place.channel, place.former)
        ]
        if not names:
            return ""
        cursors = [f"{origin.conversation}/{PENDING.key(name)}" for name in names]
        found = await job.get([*map(PENDING.key, names), *map(READ_UNTIL.key, cursors)])
        lines: list[str] = []
        for name, cursor in zip(names, cursors, strict=True):
            until = READ_UNTIL.find(found, cursor).value or 0
            pending = _if_readable(PENDING, found, name) or ()
            if new := [each for each in pending if each.at > until]:
                lines += (f"{time_with_zone(each.at, self._zone)}: {each.summary}" for each in new)
                job.add(READ_UNTIL.put(cursor, new[-1].at))
        return quote("Notifications that were posted here", "\n".join(lines)) if lines else ""


@value_class
class _Posted:
    """Records on the lease that the summary is in the outbox, so that a retry adds no second."""

    at: float
    thread: Place | None
    """That of an earlier notification of its group, if it joins one."""


_POSTED = Codec[_Posted](_Posted)


@value_class
class _Posting:
    """Takes one notification as far as it can go, and postpones the job while it has to wait."""

    store: Store
    board: Board
    settings: HookSettings | None
    """None if the config has dropped the hook since the request came."""
    job: Job
    origin: Origin
    notification: Notification
    platform: Platform
    channel: Place

    async def serve(self) -> None:
        """Queue the summary the first time, and follow it up on later attempts."""
        if self.job.lease.mark:
            return await self._follow_up(_POSTED.decode(self.job.lease.mark.encode()))
        found = await self.store.get([THREADS.key(self._group)]) if self.notification.group else {}
        thread = _if_readable(THREADS, found, self._group)
        await self._tell_cards(thread)
        await self._post(thread)

    async def _tell_cards(self, thread: Place | None) -> None:
        """Say on an alert's cards that it has resolved, until it fires again.

        Its cards are those of its own turns, and of anybody's in the thread that it opened.
        """
        if not self.notification.group:
            return
        is_own = thread and thread.thread != self.channel.thread
        topics = topics_of(self._at(thread)) if thread and is_own else [self.origin.topic]
        resolved = self.notification.occasion == "resolution"
        await self.board.annotate(topics, RESOLVED if resolved else "")

    @property
    def _group(self) -> str:
        return f"{self.notification.hook}/{self.notification.group}"

    def _at(self, place: Place) -> Origin:
        """Return the hook's origin in the conversation that people join by answering there."""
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
        # A forum's post is named by the title, which no edit changes.
        post = Post(text=self.notification.summary, title="" if thread else self.notification.alert)
        (write,) = reply(origin, f"{origin.key}/summary", post)
        return write

    async def _post(self, thread: Place | None) -> None:
        posted = _Posted(time.time(), thread)
        self.job.add(self._summary(thread), Mark(_POSTED.encode(posted).decode()))
        await self._wait(posted)

    async def _wait(self, posted: _Posted) -> None:
        """Look again a little later. The outbox gives a summary up in the end, so this ends too."""
        await self.job.postpone(pause_since(posted.at, first=0.02, longest=2), attempted=False)

    async def _follow_up(self, posted: _Posted) -> None:
        """Open a thread under the summary and start the turn, once the platform has posted it."""
        waited = max(time.time() - posted.at, 0)
        summary = self._summary(posted.thread).item
        sent = await posted_as(self.store, summary.conversation, summary.key)
        if sent is None:
            return await self._wait(posted)
        if not sent:  # the outbox has set it aside, and said why
            self.job.add(THREADS.drop(self._group))
            if posted.thread:
                return await self._post(None)
            # A repeat may fare better.
            return await self.job.finish(SEEN.drop(self.notification.seen))
        place = posted.thread or await self._open_thread(sent[0], waited)
        if not place:
            return await self._wait(posted)
        await self._update_openings([] if posted.thread else sent)
        if self.notification.occasion == "resolution":
            self.job.add(THREADS.drop(self._group))  # if it fires again, the channel should see it
        elif self.notification.group:
            self.job.add(THREADS.put(self._group, place))
        if place.thread and not posted.thread:
            self.job.add(never_alone(self.platform.name, place))
        if not await self._start_turn(self._at(place)):
            await self.job.finish(await self._keep_pending(place, posted.at))

    async def _update_openings(self, opened: list[str]) -> None:
        """Remember the messages that have just opened an alert, or edit them if it has resolved."""
        notification, name = self.notification, self._group
        if not (notification.alert and notification.group):
            return None
        kept = _if_readable(OPENINGS, await self.store.get([OPENINGS.key(name)]), name) or ()
        if notification.occasion == "resolution":
            edits = mark_resolved(self._at(self.channel), kept, notification)
            return self.job.add(*edits, OPENINGS.drop(name))
        if opened and (opening := Opening(notification.summary, tuple(opened))) not in kept:
            kept = (*kept, opening)[-MAX_OPENINGS:]
        self.job.add(OPENINGS.put(name, kept))

    async def _keep_pending(self, place: Place, at: float) -> Put:
        """Keep the summary for the next turn there. Only this hook's lane writes the record."""
        name = _pending_name(self.notification.hook, DeliveryId.parse(self.notification.to), place)
        kept = _if_readable(PENDING, await self.store.get([PENDING.key(name)]), name) or ()
        return PENDING.put(name, (*kept, Pending(at, self.notification.summary))[-MAX_PENDING:])

    async def _open_thread(self, summary: str, waited: float) -> Place | None:
        """Return the place for what follows the summary, or None if this is to be tried again."""
        notification, title = self.notification, self.notification.alert or self.notification.title
        replies = replace(self.channel, message=summary)
        if not (notification.occasion == "news" and notification.group) and not self._prompt:
            return replies  # nothing will follow it
        if not self.platform.connected.is_set():
            return None if waited < GIVE_UP_SECONDS else replies
        try:
            return await self.platform.adapter.open_thread(self.channel, summary, title)
        except Exception as error:  # even an adapter's own fault must not cost the alert its turn
            if isinstance(error, TryLater | OutcomeUnknown) and waited < THREAD_SECONDS:
                return None
            message = "%s gets replies in place of a thread. %s"
            is_a_bug = not isinstance(error, PlatformError)
            logger.warning(message, self.origin.person, error, exc_info=is_a_bug)
            return replies

    @property
    def _prompt(self) -> str:
        if not (hook := self.settings):
            return ""
        prompts = {"news": hook.prompt, "resolution": hook.resolved_prompt}
        return prompts.get(self.notification.occasion, "")

    async def _start_turn(self, origin: Origin) -> bool:
        """Queue a turn and finish the job, if the hook has a prompt and no limit is in the way."""
        hook, notification = self.settings, self.notification
        if not (hook and self._prompt):
            return False
        origin = replace(origin, options=Options(agent=hook.agent, tools=hook.tools))
        context = quote(f"What the webhook {notification.hook} received", notification.payload)
        message = Message(text=self._prompt, context=context, title=notification.title)
        rate = HOURLY.add(origin.person, 1, hook.turns_per_hour or None)
        try:
            await self.job.finish(rate, queue_up(Work(origin, message)))
        except Conflict as conflict:
            reason = f"{MAX_QUEUE} messages are already waiting for my answer here"
            if conflict.write == rate:
                reason = (
                    f"I look into at most {hook.turns_per_hour} of the notifications from "
                    f"{notification.hook} in an hour"
                )
            await self._pass_over(origin, reason)
            return False
        return True

    async def _pass_over(self, origin: Origin, reason: str) -> None:
        """Say why no turn starts, once an hour: a notice for each alert would be a second storm."""
        text = (
            f"I have not looked into this one, because {reason}. I will still post every "
            "notification. Mention me if you want me to look into one."
        )
        try:
            await self.job.commit(
                HOURLY.add(f"{origin.person}/told", 1, limit=1),
                audited(origin, "refuse", f"{reason}."),
                *reply(origin, origin.key, plain(text)),
            )
        except Conflict:
            logger.info("%s: no turn was started, since %s.", origin.conversation, reason)


def _pending_name(hook: str, to: DeliveryId, place: Place) -> str:
    return f"{hook}/{to}/{place.thread or ''}"


def _if_readable(record: Record[T], found: Mapping[str, bytes], name: str) -> T | None:
    """Decode a record that a hook can do without. Another version may have written it."""
    try:
        return record.find(found, name).value
    except ValueError:
        logger.warning("The record %s cannot be read, and is passed over.", record.key(name))
        return None
