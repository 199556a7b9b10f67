"""Deciding whether what a platform passes on is for the bot, and for which conversation."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from trunkline.adapters.messages import Incoming, MenuEntry, Place
from trunkline.bindings.delivery import deliver, person_id
from trunkline.bindings.errors import Unavailable
from trunkline.bot.chat.inbound.admission import MAX_TEXT, SEEN, revise, store_arrival
from trunkline.bot.chat.inbound.albums import keep_part
from trunkline.bot.chat.inbound.backfill import Backfill
from trunkline.bot.chat.inbound.threads import (
    FOLLOW_SECONDS,
    ThreadCursor,
    company_key,
    follow,
    note_move,
    with_former,
)
from trunkline.bot.engine.heartbeat import SERVING
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import KeyedLocks
from trunkline.bot.engine.work import CommandLine, Message, Origin, Work
from trunkline.bot.services.commands import Registry, parse
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import all_records
from trunkline.bot.store.writes import SHARED, Put, Write

EDIT_SECONDS = 3600
"""For how long after a message was sent an edit that calls the bot gets an answer."""
_LOOK_UP_SECONDS = 0.75
"""How long a message waits to learn whether its sender has access. Slack allows 3 in all."""
_UNCHECKED_SECONDS = 5
"""For how long after a look-up has failed no message waits for another."""
_NO_ACCESS_THEN = "You did not have access yet when you sent that. Send it again."


@dataclass(slots=True, kw_only=True)
class PlatformInbox:
    """What one adapter hands its messages to."""

    platform: Platform
    parts: Services
    registry: Registry
    pool: str = SHARED
    """With a pool of its own, it is the terminal of whoever runs the CLI."""
    closed: bool = False
    backfill: Backfill = field(init=False)
    _threads: KeyedLocks = field(default_factory=KeyedLocks)
    _channels: KeyedLocks = field(default_factory=KeyedLocks)
    _unchecked_until: float = 0

    def __post_init__(self) -> None:
        self.backfill = Backfill(self.platform, self.parts.store, self._take, self.parts.outages)

    @property
    def menu(self) -> Sequence[MenuEntry]:
        return self.registry.menu

    def answers_privately(self, text: str) -> bool:
        line = parse(text)
        return bool(line and self.registry.is_private(line, native=True))

    async def mind_gap(self) -> None:
        self.backfill.mind_gap()

    async def moved(self, old: str, new: str) -> None:
        await self.parts.store.commit([note_move(self.platform, old, new)])

    async def count_replicas(self) -> int:
        return len([key async for key, _ in all_records(self.parts.store, SERVING)]) or 1

    async def suggest(self, place: Place, text: str) -> Sequence[str]:
        line = parse(text)
        command = line and self.registry.find(line.name)
        if not (line and command and command.suggest and place.user):
            return []
        origin = self._origin(Incoming(key="", place=place, sender=place.user, text=text))
        if not (role := await self.parts.access.role(origin)):
            return []
        typed = line.arguments.lower()
        return [each for each in command.suggest(self.parts, role) if typed in each.lower()]

    async def receive(self, message: Incoming) -> None:
        if self.closed:
            raise Unavailable("The bot is shutting down.")
        if message.change:
            return await self._take_change(message)
        try:
            await self.backfill.before(message)
            await self._take(message)
        except BaseException:
            self.backfill.mind_gap()  # the platform may give up on it before the store is back
            raise

    async def _take_change(self, message: Incoming) -> None:
        """What has been answered stays so. What was not for the bot may now be."""
        store, key = self.parts.store, f"{self.platform.name}:{message.key}"
        calls = message.mentioned or message.native or message.place.direct
        if seen := await store.get([SEEN + key]):
            conversation, now = seen[SEEN + key].decode(), None
            if message.change == "edited" and len(message.text) <= MAX_TEXT:
                now = self._line(message) or self._words(message)
            addressed = calls or bool(message.place.thread and not message.for_others)
            is_new = bool(conversation) and await revise(store, conversation, key, now, addressed)
        else:
            is_new = (message.sent_at or 0) > time.time() - EDIT_SECONDS
        if is_new and calls and message.change == "edited":
            await self._take(replace(message, sent_at=None))  # it counts towards this minute's rate

    async def _take(self, message: Incoming) -> None:
        place = await with_former(self.parts.store, self.platform, message.place)
        message = replace(message, place=place) if place.former else message
        line = self._line(message)
        in_thread = bool(place.thread and not place.direct)
        listed = message.sender in (self.platform.allow or ())
        if message.from_bot and not (listed and (message.mentioned or place.direct)):
            return await self._take_in_thread(message, None, ignored=True) if in_thread else None
        opens_thread = (
            self.platform.adapter.traits.opens_threads
            and self.platform.scope == "thread"
            and not place.thread
            and (not place.direct or self.platform.adapter.traits.opens_direct_threads)
        )
        private = bool(line and self.registry.is_private(line, native=message.native))
        if opens_thread and not private:  # Slack shows no private message in an empty thread
            message = replace(message, place=replace(place, thread=place.message))
        if line:
            known = message.native and self.registry.find(line.name) is not None
            line = replace(line, private=private, outside=opens_thread)
            if message.mentioned or place.direct or known:
                # It must not overtake a message of its thread that is still being weighed.
                thread = company_key(self.platform.name, place)
                async with self._threads(thread) if in_thread else nullcontext():
                    return await self._store(message, line)
        if in_thread or (message.mentioned and message.place.thread and not place.direct):
            await self._take_in_thread(message, line)
        elif message.mentioned or place.direct:
            await self._store(message, self._words(message))
        elif part := self._unaddressed_part(message):
            await self.parts.store.commit(part)

    async def _take_in_thread(
        self, message: Incoming, line: CommandLine | None, *, ignored: bool = False
    ) -> None:
        place, hearing = message.place, ThreadCursor.of(self._origin(message))
        key, has_history = (
            company_key(self.platform.name, place),
            self.platform.adapter.traits.has_history,
        )
        async with self._threads(key):
            found = await self.parts.store.get([key, hearing.newest, hearing.heard])
            before = found[key].decode() if key in found else None
            answer, after = not ignored, before
            if not message.from_bot:
                answer, after = follow(before, message, self.platform.follow_threads)
            company = [Put(key, after.encode(), FOLLOW_SECONDS)] if after else []
            if answer and not line:
                missed = has_history and place.thread != place.message
                words = self._words(message, hearing.missed_after(found) if missed else None)
                heard = hearing.hear(is_newest=not message.change) if has_history else []
                await self._store(message, words, *company, *heard)
            elif answer and line and not message.native:  # that would be another bot's command
                await self._store(message, line, *company)
            elif writes := [
                *(company if after != before else ()),
                *hearing.miss(found),
                *self._unaddressed_part(message),
            ]:
                await self.parts.store.commit(writes)

    def _line(self, message: Incoming) -> CommandLine | None:
        # A slash command from the platform's menu needs its reply, whatever follows it.
        read = parse if message.place.ticket else self.registry.read
        line = None if message.continues else read(message.text)
        return line and replace(line, arguments=self.parts.kit.redact(line.arguments))

    def _words(self, message: Incoming, missed_after: str | None = None) -> Message:
        redact, quoted = self.parts.kit.redact, message.replied_to
        return Message(
            text=redact(message.text.strip()),
            attachments=message.attachments,
            replied_to=quoted and replace(quoted, text=redact(quoted.text)[:MAX_TEXT]),
            missed_after=missed_after,
            album=message.album,
        )

    def _unaddressed_part(self, message: Incoming) -> list[Put]:
        """Only one part of an album has the caption that may call the bot."""
        if not (message.album and message.attachments):
            return []
        files = Message(text="", attachments=message.attachments, album=message.album)
        return [keep_part(self._origin(message), files)]

    async def _store(self, message: Incoming, what: Message | CommandLine, *also: Write) -> None:
        origin = self._origin(message, outside=isinstance(what, CommandLine) and what.outside)
        queued = True
        if isinstance(what, CommandLine):
            command = self.registry.find(what.name)
            queued = bool(command and command.queued and not what.outside)
        # Senders are looked up side by side, and their messages go on in the order they came.
        async with asyncio.TaskGroup() as tasks:
            is_stranger = tasks.create_task(self._is_stranger(origin))
            async with self._channels(origin.channel_id):
                await asyncio.wait([is_stranger])
        limits = self.parts.config.tables.limits
        await store_arrival(
            self.parts.store,
            message,
            Work(origin, what),
            queued=queued,
            per_minute=limits.messages_per_minute if self.pool == SHARED else 0,
            cursors=[] if message.change else self.backfill.cursors(message.place),
            also=also,
            # The runner tells a stranger whom to ask. This is for one who was let in meanwhile.
            refused=_NO_ACCESS_THEN if is_stranger.result() else "",
        )

    async def _is_stranger(self, origin: Origin) -> bool:
        """Whether the sender is known to have no access. In doubt, the runner decides later."""
        if time.monotonic() > self._unchecked_until:
            try:
                async with asyncio.timeout(_LOOK_UP_SECONDS):
                    return not await self.parts.access.has(origin, "member")
            except Exception:  # the runner asks again, and reports a failure that lasts
                self._unchecked_until = time.monotonic() + _UNCHECKED_SECONDS
        return False

    def _origin(self, message: Incoming, *, outside: bool = False) -> Origin:
        name, place = self.platform.name, message.place
        delivery = deliver(
            self.platform.scope,
            name,
            place.former or place.channel,
            thread=None if outside else place.thread,
            user=message.sender,
            direct=place.direct,
        )
        return Origin(
            conversation=str(delivery),
            person=person_id(name, message.sender),
            key=f"{name}:{message.key}",
            adapter=name,
            place=place,
            name=message.sender_name,
            operator=self.pool != SHARED,
            pool=self.pool,
        )
