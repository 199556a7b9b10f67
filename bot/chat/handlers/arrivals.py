"""Finds the handlers that a message, a reaction or a join starts, and queues each of them once."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from trunkline.adapters.emoji import THUMBS
from trunkline.adapters.events import Join, Reaction
from trunkline.adapters.messages import Incoming, PastMessage
from trunkline.bindings.errors import capital
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.triggers import OnJoin, OnMessage, OnReaction
from trunkline.bot.chat.handlers.cause import Cause, Found
from trunkline.bot.chat.handlers.patterns import Patterns, SearchFailed
from trunkline.bot.chat.handlers.roster import Roster, is_at
from trunkline.bot.chat.handlers.runs import queue_run
from trunkline.bot.chat.handlers.sieve import Sieve
from trunkline.bot.chat.inbound.admission import MAX_BOT_TURNS, Admission
from trunkline.bot.engine.posts import plain, reply
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Conflict
from trunkline.bot.services.audit import audited
from trunkline.bot.services.events import HandlerFailed
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Add, Write

logger = logging.getLogger(__name__)

_BOT_RUNS = Record("bot-runs/", int, ttl=3600, erase=KEEP)
"""How often other bots have started each handler, in a thread and in a whole channel."""
_SINCE = Record("listening/", float, erase=KEEP)
"""When each handler of messages first ran in a bot. What was said earlier is not for it."""

MAX_BOT_RUNS_IN_CHANNEL = 20
"""More than in one thread, since an app's run of alerts owes nothing to our replies."""


class Arrivals:
    """Stores an inbox item for each handler that an event starts, beside any of the event's own."""

    def __init__(self, services: Services, roster: Roster, features: Collection[Feature]) -> None:
        self.on_thumb = [each.on_thumb for each in features if each.on_thumb]
        self._admission = Admission(services)
        self._events = services.events
        self._platforms = services.platforms
        self._redact = services.redact
        self._store = services.store
        self._on_message = roster.having(OnMessage)
        self._on_reaction = roster.having(OnReaction)
        self._on_join = roster.having(OnJoin)
        self._patterns = Patterns()
        self._sieves = {on: Sieve(on.pattern, on.flags) for _, on in self._on_message}

    @property
    def hears_messages(self) -> bool:
        return bool(self._on_message)

    async def prepare(self) -> None:
        """Note since when each handler of messages has listened."""
        for name in {handler.name for handler, _ in self._on_message}:
            with suppress(Conflict):
                await self._store.commit([_SINCE.absent(name), _SINCE.put(name, time.time())])

    async def close(self) -> None:
        await self._patterns.close()

    def may_concern(self, message: Incoming) -> bool:
        """Say whether `hear` could have anything to do, wherever the message was said."""
        text = self._text_of(message)
        return any(on.bots or sieve.passes(text) for on, sieve in self._sieves.items())

    async def hear(self, message: Incoming, origin: Origin, *, missed: bool) -> bool:
        """Start the handlers whose patterns are in a message, and say whether there were any.

        A `missed` one comes from the platform's history.
        """
        listening = [(handler, on) for handler, on in self._on_message if is_at(on, origin)]
        for_bots = [(handler, on) for handler, on in listening if on.bots]
        if message.from_bot:
            listening = for_bots
        elif for_bots and not missed:
            await self._end_streaks([handler for handler, _ in for_bots], origin)
        text = self._text_of(message)
        listening = [(handler, on) for handler, on in listening if self._sieves[on].passes(text)]
        if not listening:
            return False
        matches = await self._search(text, listening)
        for handler, found in matches:
            since = await _SINCE.get(self._store, handler.name) if missed else None
            if not (since and message.sent_at and message.sent_at < since):
                addressed = not message.from_bot and (message.mentioned or message.place.direct)
                said = _as_stored(message, text)
                cause = Cause(kind="message", message=said, found=found, addressed=addressed)
                sender = replace(origin, from_bot=message.from_bot)
                await self._start(sender, handler, cause, message.sent_at)
        return bool(matches)

    async def notice(self, event: Reaction | Join, origin: Origin) -> None:
        """Start the handlers of a reaction or a join, and pass a thumb on to the features."""
        if isinstance(event, Join):
            cause = Cause(kind="join")
            handlers = [h for h, on in self._on_join if is_at(on, origin) and not event.from_bot]
        else:
            cause, allow = Cause(kind="reaction"), self._platforms[origin.adapter].allow
            if event.from_bot and event.sender not in (allow or ()):
                return
            fitting = (
                (handler, on)
                for handler, on in self._on_reaction
                if on.emoji == event.emoji and not event.removed
            )
            handlers = [handler for handler, on in fitting if is_at(on, origin, any_thread=True)]
        origin = replace(origin, key=f"{origin.key}/{cause.kind}", from_bot=event.from_bot)
        for handler in handlers:  # of one function's, only the first is new
            await self._start(origin, handler, cause, None)
        if isinstance(event, Reaction) and event.emoji in THUMBS:
            for take in self.on_thumb:
                await take(event, origin)

    def _text_of(self, message: Incoming) -> str:
        return self._redact(message.text.strip()).encode(errors="replace").decode()

    async def _search(
        self, text: str, listening: Sequence[tuple[DeclaredHandler, OnMessage]]
    ) -> list[tuple[DeclaredHandler, Found]]:
        starts = await self._patterns.search(text, [on for _, on in listening])
        matches = []
        for (handler, on), start in zip(listening, starts, strict=True):
            if isinstance(start, SearchFailed):
                subject = f"{capital(handler.title)} skipped a message of {len(text):,} characters"
                logger.error("%s: %s", subject, start)
                self._events.emit(HandlerFailed(handler.name, SearchFailed(f"{subject}: {start}")))
            elif start is not None:
                matches.append((handler, Found(value=on.pattern, flags=on.flags, start=start)))
        return matches

    async def _start(
        self, origin: Origin, handler: DeclaredHandler, cause: Cause, sent_at: float | None
    ) -> None:
        """Queue a run, unless that was done before. One that is past a limit is audited."""
        origin = replace(origin, key=f"{origin.key}/{handler.name}")
        limits = self._limits(origin, handler, sent_at)
        run = queue_run(origin, handler, cause)
        obstacle = await self._admission.commit_once(origin, *(add for add, _ in limits), run)
        for add, why in limits:
            if add == obstacle:
                text = f"I am skipping {handler.title} for now: {why}."
                notice = reply(origin, origin.key, plain(text), aside=True)
                await self._skip(origin, add, text, notice if cause.addressed else ())

    def _limits(
        self, origin: Origin, handler: DeclaredHandler, sent_at: float | None
    ) -> list[tuple[Add, str]]:
        """List the counts that a run adds to, each with what to say once it is full."""
        limits = []
        rate = self._admission.count(f"handler/{handler.name}/{origin.person}", sent_at)
        if rate.limit and not origin.operator:
            limits.append((rate, f"one sender may start it {rate.limit} times a minute"))
        if origin.from_bot:
            for name, most in _streaks(handler, origin).items():
                why = f"other bots have started it {most} times, and no person has spoken"
                limits.append((_BOT_RUNS.add(name, 1, most), why))
        return limits

    async def _skip(self, origin: Origin, full: Add, text: str, notice: Sequence[Write]) -> None:
        """Note the event as seen. Only the first that a count keeps out is reported."""
        first = replace(full, key=f"{full.key}/told", limit=1)
        row = audited(origin, "refuse", text)
        if await self._admission.commit_once(origin, first, row, *notice):
            await self._admission.commit_once(origin)
        else:
            logger.warning("%s: %s", origin.conversation, text)

    async def _end_streaks(self, handlers: Sequence[DeclaredHandler], origin: Origin) -> None:
        """Let other bots be heard again where a person has spoken."""
        names = [name for handler in handlers for name in _streaks(handler, origin)]
        found = await self._store.get([_BOT_RUNS.key(name) for name in names])
        if counted := [name for name in names if _BOT_RUNS.key(name) in found]:
            told = [f"{name}/told" for name in counted]
            await self._store.commit([_BOT_RUNS.drop(name) for name in (*counted, *told)])


def _streaks(handler: DeclaredHandler, origin: Origin) -> dict[str, int]:
    """Name the counts of bots' runs in a channel and in its thread, each with its limit."""
    start, place = f"{handler.name}/{origin.channel_id}", origin.place
    streaks = {f"{start}/all": MAX_BOT_RUNS_IN_CHANNEL}
    if place and place.thread not in (None, place.message):
        streaks[f"{start}/in/{place.thread}"] = MAX_BOT_TURNS
    return streaks


def _as_stored(message: Incoming, text: str) -> PastMessage:
    return PastMessage(
        id=message.place.message or "",
        author=message.sender,
        author_name=message.sender_name,
        text=text,
        sent_at=message.sent_at or time.time(),
        thread=message.place.thread,
        mentions=message.mentions,
        attachments=message.attachments,
        from_bot=message.from_bot,
    )
