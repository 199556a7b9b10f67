"""Listens to the platforms, and picks out what is for the bot, with its conversation."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from trunkline.adapters.errors import Misconfigured
from trunkline.adapters.events import Join, Reaction
from trunkline.adapters.forms import Form
from trunkline.adapters.messages import Incoming, MenuEntry, Place
from trunkline.adapters.protocol import Inbox
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.delivery import deliver, person_id
from trunkline.bindings.errors import Unavailable
from trunkline.bot.chat.handlers.arrivals import Arrivals
from trunkline.bot.chat.inbound import recent, threads
from trunkline.bot.chat.inbound.admission import MAX_TEXT, SEEN, Admission
from trunkline.bot.chat.inbound.albums import store_part
from trunkline.bot.chat.inbound.answers import Answers
from trunkline.bot.chat.inbound.backfill import Backfill
from trunkline.bot.engine.heartbeat import count_serving
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import KeyedLocks, alongside, failing_on_stray_cancel
from trunkline.bot.engine.work import CommandLine, Message, Origin
from trunkline.bot.services.commands import parse
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Writer
from trunkline.bot.store.writes import SHARED, Enqueue, Item, Put, Write

logger = logging.getLogger(__name__)

EDIT_SECONDS = 3600
"""For how long after a message was sent an edit that calls the bot gets an answer."""
_LOOK_UP_SECONDS = 0.75
"""How long a message waits to learn if its sender has access. A platform may allow 3 in all."""
_UNCHECKED_SECONDS = 5
"""For how long after a look-up has failed no message waits for another."""
_NO_ACCESS_THEN = "You did not have access yet when you sent that. Send it again."


class PlatformInbox(Inbox):
    """Takes what one adapter receives, and passes what is for the bot on to `Admission`."""

    def __init__(
        self, services: Services, platform: Platform, arrivals: Arrivals, pool: str = SHARED
    ) -> None:
        """With a pool of its own, the platform is the operator's terminal."""
        self.platform = platform
        self.closed = False
        self.backfill = Backfill(
            platform, services.store, partial(self._hear, missed=True), services.outages
        )
        self._access = services.access
        self._admission = Admission(services)
        self._answers = Answers(services)
        self._arrivals = arrivals
        self._commands = services.commands
        self._names = services.names
        self._store = services.store
        self._pool = pool
        self._threads = KeyedLocks()
        self._channels = KeyedLocks()
        self._hearing = KeyedLocks()
        self._unchecked_until = 0.0

    @property
    def menu(self) -> Sequence[MenuEntry]:
        return self._commands.menu

    def answers_privately(self, text: str) -> bool:
        line = parse(text)
        return bool(line and self._commands.is_private(line, native=True))

    async def mind_gap(self) -> None:
        self.backfill.mind_gap()

    async def moved(self, old: str, new: str) -> None:
        await self._store.commit([threads.note_move(self.platform, old, new)])

    async def admits(self, place: Place) -> bool:
        return await self._access.has(self._origin_at(place), "member")

    async def count_replicas(self) -> int:
        return await count_serving(self._store) or 1

    async def suggest(self, place: Place, text: str) -> Sequence[str]:
        line = parse(text)
        command = line and self._commands.find(line.name)
        if not (line and command and command.suggest and place.user):
            return []
        origin = self._origin_at(place)
        if not (role := await self._access.role(origin)):
            return []
        typed = line.arguments.lower()
        found = [each for each in command.suggest(role) if typed in each.lower()]
        return [each for each in found if not (command.bars and await command.bars(origin, each))]

    async def form_for(self, place: Place, command: str) -> Form | None:
        return await self._answers.form_for(self._origin_at(place), command)

    async def check_form(self, place: Place, command: str) -> Mapping[str, str]:
        return await self._answers.check_form(self._origin_at(place), command)

    async def notice(self, event: Reaction | Join) -> None:
        if self.closed:
            raise Unavailable("The bot is shutting down.")
        place = await threads.with_former(self._store, self.platform, event.place)
        await self._arrivals.notice(event, self._origin(replace(event, place=place)))

    async def receive(self, message: Incoming) -> None:
        if self.closed:
            raise Unavailable("The bot is shutting down.")
        if message.change:
            return await self._take_change(message)
        try:
            await self.backfill.before(message)
            await self._hear(message)
        except BaseException:
            self.backfill.mind_gap()  # the platform may give up on it before the store is back
            raise

    async def _take_change(self, message: Incoming) -> None:
        """Follow an edit or a deletion. An edit may call the bot, but no answer is taken back."""
        key = f"{self.platform.name}:{message.key}"
        calls = message.mentioned or message.native or message.place.direct
        if (conversation := await SEEN.get(self._store, key)) is not None:
            now = None
            if message.change == "edited" and len(message.text) <= MAX_TEXT:
                now = self._line(message) or _words(message)
            addressed = calls or bool(message.place.thread and not message.for_others)
            is_new = conversation != "" and await self._admission.revise(
                conversation, key, now, addressed
            )
        else:
            is_new = (message.sent_at or 0) > time.time() - EDIT_SECONDS
        if is_new and calls and message.change == "edited":
            await self._take(replace(message, sent_at=None))  # it counts towards this minute's rate

    async def _hear(self, message: Incoming, *, missed: bool = False) -> None:
        """Start the handlers whose patterns are in a new message, and then take it as usual."""
        if message.native or not self._arrivals.hears_messages or len(message.text) > MAX_TEXT:
            return await self._take(message)
        async with self._hearing(message.place.channel):  # or a later one could overtake it
            if was_heard := self._arrivals.may_concern(message):
                place = await threads.with_former(self._store, self.platform, message.place)
                place = threads.answer_place(self.platform, place)
                origin = self._origin(replace(message, place=place))
                was_heard = await self._arrivals.hear(message, origin, missed=missed)
        await self._take(message)
        # What is said there during a later gap may match too.
        if was_heard and (cursors := self.backfill.cursors(message.place)):
            await self._store.commit(cursors)

    async def _take(self, message: Incoming) -> None:
        """Admit a message if it is for the bot: a command, a mention, or in a chat it follows."""
        place = await threads.with_former(self._store, self.platform, message.place)
        message = replace(message, place=place) if place.former else message
        if message.native and not place.thread:
            message = await recent.in_its_thread(self._store, self._origin(message), message)
            place = message.place
        line = self._line(message)
        in_thread = bool(place.thread and not place.direct)
        listed = message.sender in (self.platform.allow or ())
        if message.from_bot and not (listed and (message.mentioned or place.direct)):
            return await self._take_in_thread(message, None, ignored=True) if in_thread else None
        opens_thread = threads.opens_thread(self.platform, place)
        private = bool(line and self._commands.is_private(line, native=message.native))
        if opens_thread and not private:  # an empty thread would not show a private reply
            message = replace(message, place=replace(place, thread=place.message))
        if line:
            known = message.native and self._commands.find(line.name) is not None
            line = replace(line, private=private, native=message.native, outside=opens_thread)
            if message.mentioned or place.direct or known:
                # It must not overtake a message of its thread that is still being weighed.
                thread = threads.thread_name(self.platform.name, place)
                async with self._threads(thread) if in_thread else nullcontext():
                    return await self._admit(message, line)
        if in_thread or (message.mentioned and message.place.thread and not place.direct):
            await self._take_in_thread(message, line)
        elif message.mentioned or place.direct:
            await self._admit(message, _words(message))
        elif part := self._unaddressed_part(message):
            await self._store.commit(part)

    async def _take_in_thread(
        self, message: Incoming, line: CommandLine | None, *, ignored: bool = False
    ) -> None:
        """Admit a message if the bot is following its thread. Otherwise note that it was missed."""
        place, conversation = message.place, self._origin(message).conversation
        has_history = self.platform.adapter.traits.has_history
        async with self._threads(threads.thread_name(self.platform.name, place)):
            thread = await threads.Thread.read(self._store, conversation, self.platform.name, place)
            answer, after = not ignored, thread.company
            if not message.from_bot:
                setting = self.platform.follow_threads
                answer, after = threads.follow(thread.company, message, setting)
                if not (answer or line or message.for_others):
                    answer = await self._answers.is_reply(self._origin(message))
            company = [threads.COMPANY.put(thread.name, after)] if after else []
            if answer and not line:
                missed = has_history and place.thread != place.message
                words = _words(message, thread.missed_after if missed else None)
                read = thread.advance(message) if has_history else []
                await self._admit(message, words, *company, *read)
            elif answer and line and not message.native:  # that would be another bot's command
                await self._admit(message, line, *company)
            elif writes := [
                *(company if after != thread.company else ()),
                *thread.miss(),
                *self._unaddressed_part(message),
            ]:
                await self._store.commit(writes)

    def _line(self, message: Incoming) -> CommandLine | None:
        # A slash command from the platform's menu needs its reply, whatever follows it.
        read = parse if message.place.ticket else self._commands.read
        return None if message.continues else read(message.text)

    def _unaddressed_part(self, message: Incoming) -> list[Put]:
        """Store an album's part that does not call the bot, since another's caption may."""
        if not (message.album and message.attachments):
            return []
        files = Message(text="", attachments=message.attachments, album=message.album)
        return [store_part(self._origin(message), files)]

    async def _admit(self, message: Incoming, payload: Message | CommandLine, *also: Write) -> None:
        origin = self._origin(message, outside=isinstance(payload, CommandLine) and payload.outside)
        # Senders are looked up side by side, and their messages go on in the order they came.
        async with asyncio.TaskGroup() as tasks:
            is_stranger = tasks.create_task(self._is_stranger(origin))
            async with self._channels(origin.channel_id):
                await asyncio.wait([is_stranger])
        cursors = [] if message.change else self.backfill.cursors(message.place)
        if not is_stranger.result():
            also += tuple(self._names.note(origin))
            if isinstance(payload, Message) and self.platform.adapter.traits.opens_threads:
                also += tuple(recent.note(origin))
        # The runner tells a stranger whom to ask. This is for one who was let in meanwhile.
        refused = _NO_ACCESS_THEN if is_stranger.result() else ""
        await self._admission.admit_incoming(
            message, origin, payload, *cursors, *also, refused=refused
        )

    async def _is_stranger(self, origin: Origin) -> bool:
        """Say whether the sender is known to have no access. In doubt, the runner decides."""
        if time.monotonic() > self._unchecked_until:
            try:
                async with asyncio.timeout(_LOOK_UP_SECONDS):
                    is_member = await self._access.has(origin, "member")
                    return not (is_member or await self._answers.awaits(origin))
            except Exception:  # the runner asks again, and reports a failure that lasts
                self._unchecked_until = time.monotonic() + _UNCHECKED_SECONDS
        return False

    def _origin_at(self, place: Place) -> Origin:
        """Describe `place.user`, who is doing something that is not stored."""
        return self._origin(Incoming(key="", place=place, sender=place.user or "", text=""))

    def _origin(self, message: Incoming | Reaction | Join, *, outside: bool = False) -> Origin:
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
            operator=self._pool != SHARED,
            pool=self._pool,
        )


def _words(message: Incoming, missed_after: str | None = None) -> Message:
    return Message(
        text=message.text.strip(),
        attachments=message.attachments,
        replied_to=message.replied_to,
        missed_after=missed_after,
        album=message.album,
        mentions=message.mentions,
    )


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
