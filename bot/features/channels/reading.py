"""Serves `read_channel`, which quotes a channel's or a thread's messages."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from trunkline.adapters.errors import PlatformError, TryLater
from trunkline.adapters.messages import PastMessage, Place
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.agents.turn import CallContext
from trunkline.bindings.delivery import person_id
from trunkline.bot.chat.tools import Caller
from trunkline.bot.chat.turns.attachments import Attachments
from trunkline.bot.chat.turns.quoting import quote, signed_line
from trunkline.bot.config.timing import read_since
from trunkline.bot.config.zones import moment, zone_named
from trunkline.bot.engine.pacing import reserve_read
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.channels.places import Places, told_to_the_model
from trunkline.bot.services.audience import Audience, Audiences, Chat
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Paces

LATEST = 50
MAX_MESSAGES = 500
MAX_THREADS = 10
MAX_REPLIES = 30
MAX_EACH = 2000
_AROUND_A_LINK = 10
_THREADS_SECONDS = 15
_PATIENCE_SECONDS = 10
"""The longest rate limit that is waited out."""


class Reading:
    def __init__(self, places: Places, services: Services) -> None:
        self._places = places
        self._audience = Audiences(services).of
        self._documents = services.documents
        self._store = services.store
        self._zone = services.config.tables.bot.timezone

    async def read_channel(
        self,
        call: CallContext,
        channel: Annotated[str, Field(description="A #name, or a message's link.")] = "",
        since: Annotated[str, Field(description="24h, 7d, or a date and time.")] = "",
        until: str = "",
        limit: Annotated[int, Field(ge=0)] = 0,
    ) -> ToolOutput:
        """Read this channel's latest messages, or another's. A message's link opens its files."""
        caller, span = Caller.of(call), (self._time(since, "since"), self._time(until, "until"))
        audience = self._audience(caller.origin)
        with told_to_the_model():
            platform, here = await self._places.here(caller.origin)
            if channel.strip():
                place = await self._places.find(caller.origin, channel)
            else:
                place = await _channel_of(audience, platform, here)
            if not (place and await audience.allows(Chat(platform.name, place))):
                caller.job.add(audited(caller.origin, "refuse", "read_channel, out of reach"))
                raise ToolError(audience.refusal)
            if platform.adapter.traits.private_threads:  # a link may name a thread alone
                place = (await audience.describe(place)).place
            read = _Read(platform, self._store, self._zone)
            most = min(limit or (MAX_MESSAGES if since.strip() else LATEST), MAX_MESSAGES)
            linked = await read.place_or_message(place, *span, most)
        attached = Attachments(self._documents, platform, call.turn, call.call.ref)
        files = await attached.open(linked.attachments if linked else ())
        sections = [
            quote(f"Messages, oldest first, with times in {self._zone}", "\n".join(read.lines)),
            *(quote("A file of the linked message", text) for text in files),
            *(f"[{note}]" for note in (*read.left_out, *attached.warnings)),
        ]
        if not read.lines:
            sections[0] = "There are no messages there in that time."
        return ToolOutput("\n".join(sections), files=tuple(attached.files))

    def _time(self, typed: str, name: str) -> float | None:
        if typed.strip().lower() in ("", "now"):
            return None
        try:
            return read_since(typed, zone_named(self._zone), name, self._store.clock())
        except BadCommand as error:
            raise ToolError(str(error)) from None


async def _channel_of(audience: Audience, platform: Platform, here: Place) -> Place:
    """Give the channel that a place is in. A private thread is its own."""
    is_own = False
    if here.thread and platform.adapter.traits.private_threads:
        is_own = (await audience.describe(here)).is_thread
    return replace(here, thread=here.thread if is_own else None, message=None, ticket=None)


@dataclass(slots=True)
class _Read:
    """Gathers one call's lines, and sentences about what is not among them."""

    _platform: Platform
    _paces: Paces
    _zone: str
    lines: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    async def place_or_message(
        self, place: Place, since: float | None, until: float | None, most: int
    ) -> PastMessage | None:
        """Read a place or, if it names a message, what surrounds that. Return that message."""
        linked = None
        if place.message:
            await reserve_read(self._paces, self._platform)
            linked = await self._platform.adapter.read_message(place, place.message)
            place = replace(place, thread=linked.thread or (linked.id if linked.replies else None))
            if not (place.thread or since or until):
                until, most = linked.sent_at + 0.001, _AROUND_A_LINK
        found = await self._messages(place, since, until, most + 1)
        if len(found) > most:
            found = found[1:]
            first = moment(found[0].sent_at, self._zone)
            self.left_out.append(f"Messages before {first} are left out. For those, give `until`.")
        if linked and linked.id not in {each.id for each in found}:
            found = sorted([linked, *found], key=lambda each: each.sent_at)
        replies = {} if place.thread else await self._threads(place, found)
        if since and not place.thread:
            self.left_out.append("New replies under older messages are left out.")
        for message in found:
            self.lines.append(self._line(message, whole=bool(linked and linked.id == message.id)))
            self.lines += [f"↳ {self._line(each)}" for each in replies.get(message.id, ())]
        return linked

    async def _threads(
        self, place: Place, found: list[PastMessage]
    ) -> dict[str, list[PastMessage]]:
        """Read the newest threads, as far as the platform's limits allow in a short while."""
        opening, replies = [each for each in reversed(found) if each.replies], {}
        try:
            async with asyncio.timeout(_THREADS_SECONDS):
                for first in opening[:MAX_THREADS]:
                    thread = replace(place, thread=first.id)
                    read = await self._messages(thread, None, None, MAX_REPLIES)
                    replies[first.id] = [each for each in read if each.id != first.id]
        except (TimeoutError, PlatformError):
            pass  # the count below says so
        if cut := sum(len(replies.get(each.id, ())) < each.replies for each in opening):
            self.left_out.append(
                f"Replies are left out of {cut} of the threads. To read one, give its link."
            )
        return replies

    async def _messages(
        self, place: Place, since: float | None, until: float | None, limit: int
    ) -> list[PastMessage]:
        adapter = self._platform.adapter
        await reserve_read(self._paces, self._platform)
        try:
            return await adapter.read_messages(place, since=since, until=until, limit=limit)
        except TryLater as error:
            if (wait := error.retry_after or 1) > _PATIENCE_SECONDS:
                raise
        await asyncio.sleep(wait)
        return await adapter.read_messages(place, since=since, until=until, limit=limit)

    def _line(self, message: PastMessage, *, whole: bool = False) -> str:
        text = message.text
        if len(text) > MAX_EACH and not whole:
            text = f"{text[:MAX_EACH]}… ({len(text) - MAX_EACH:,} more characters are left out)"
        details = [moment(message.sent_at, self._zone), message.link]
        details.append(f"replies: {message.replies}" if message.replies else None)
        person = person_id(self._platform.name, message.author) if message.author else "an app"
        return signed_line(message.author_name, "you" if message.ours else person, details, text)
