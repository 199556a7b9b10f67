"""Reads a room's past, decrypted and with its edits applied."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress

from trunkline.adapters.errors import MessageGone
from trunkline.adapters.matrix.client import Client, Json
from trunkline.adapters.matrix.errors import Undecryptable
from trunkline.adapters.matrix.events import Event, bundled, link
from trunkline.adapters.matrix.megolm import Megolm
from trunkline.adapters.matrix.people import mentioned_in, with_names
from trunkline.adapters.matrix.rooms import Room
from trunkline.adapters.messages import PastMessage, Place, Quoted, join_lines
from trunkline.bindings.values import value_class

logger = logging.getLogger(__name__)

_PAGE = 100
_MOST_PAGES = 100


@value_class
class History:
    """Reads events back from the server."""

    client: Client
    megolm: Megolm

    async def event(self, room: str, id: str) -> Event:
        """Reads an event as it stands now. One that was deleted, or is hidden, is `MessageGone`."""
        raw = await self.client.find("rooms", room, "event", id)
        if not (raw and raw["content"]):
            raise MessageGone(f"{self.client.name}: that message no longer exists.")
        return await self._current(room, raw)

    async def as_of(self, room: str, id: str, at: float) -> Event:
        """Reads an event as it stood at that time."""
        event = await self.opened(room, await self.client.get("rooms", room, "event", id))
        async for edit in self.related(room, id, "m.replace"):
            if edit["sender"] == event.sender and Event.of(edit).at <= at:
                return event.edited(await self.opened(room, edit))
        return event

    async def opened(self, room: str, raw: Json) -> Event:
        return Event.of(await self.megolm.decrypt(room, raw))

    def timeline(self, room: str, **span: str) -> AsyncIterator[Json]:
        """Yields a room's events, newest first. They can be limited `from` one token `to` one."""
        return self._pages(("rooms", room, "messages"), "v3", "end", span)

    def related(self, room: str, id: str, how: str) -> AsyncIterator[Json]:
        """Yields the events that relate to one in that way, newest first."""
        return self._pages(("rooms", room, "relations", id, how), "v1", "next_batch", {})

    async def messages(
        self, place: Place, *, after: str | None = None, since: float = 0
    ) -> AsyncIterator[Event]:
        """Yields the messages of just this room or thread, newest first, and last its root."""
        room, thread = place.channel, place.thread
        async for raw in self.related(room, thread, "m.thread") if thread else self.timeline(room):
            sealed = Event.of(raw)
            if sealed.id == after or sealed.at < since:
                return
            if sealed.thread == thread and not sealed.related("m.replace"):
                try:
                    if (event := await self._current(room, raw)).is_message:
                        yield event
                except Undecryptable as error:  # as all are from before the bot was invited
                    logger.debug("%s", error)
        if thread and thread != after:
            with suppress(MessageGone, Undecryptable):
                if (root := await self.event(room, thread)).at >= since:
                    yield root

    async def earlier(self, place: Place, after: str | None, limit: int) -> list[Quoted]:
        if place.thread in (None, place.message):
            return []
        found: list[Event] = []
        has_passed = not place.message
        async for event in self.messages(place, after=after):
            if event.id == place.message:
                has_passed = True
            elif has_passed and event.id != place.thread:
                found.append(event)
            if len(found) >= limit:
                break
        if not after:
            with suppress(MessageGone, Undecryptable):
                found.append(await self.event(place.channel, place.thread or ""))
        room = await Room.read(self.client, place.channel)
        return [quoted(room, each) for each in reversed(found)]

    async def read_message(self, place: Place, id: str) -> PastMessage:
        if not (event := await self.event(place.channel, id)).is_message:
            raise MessageGone(f"{self.client.name}: that is not a message.")
        return _past(await Room.read(self.client, place.channel), event)

    async def read_messages(
        self, place: Place, since: float | None, until: float | None, limit: int
    ) -> list[PastMessage]:
        room = await Room.read(self.client, place.channel)
        found: list[PastMessage] = []
        async for event in self.messages(place, since=since or 0):
            if len(found) >= limit:
                break
            if until is None or event.at < until:
                found.append(_past(room, event))
        return found[::-1]

    async def _current(self, room: str, raw: Json) -> Event:
        event, edit = await self.opened(room, raw), bundled(raw, "m.replace")
        # An edit in the clear is not valid for an encrypted message.
        is_valid = edit.get("type") == raw["type"]
        return event.edited(await self.opened(room, edit)) if is_valid else event

    async def _pages(
        self, path: tuple[str, ...], api: str, onward: str, span: dict[str, str]
    ) -> AsyncIterator[Json]:
        for _ in range(_MOST_PAGES):
            query: Json = {"dir": "b", "limit": _PAGE, **span}
            page = await self.client.get(*path, api=api, **query)
            for raw in page["chunk"]:
                yield raw
            if page.get(onward) in (None, span.get("from")):
                return
            span = span | {"from": page[onward]}
        most = _PAGE * _MOST_PAGES
        logger.warning(
            "%s: only the last %d events of %s are read.", self.client.name, most, path[1]
        )


def quoted(room: Room, event: Event) -> Quoted:
    return Quoted(
        id=event.id,
        author=room.name_of(event.sender),
        text=_readable(room, event),
        ours=event.sender == room.me,
        author_id="" if event.from_bot else event.sender,
        attachments=event.attachments,
    )


def _past(room: Room, event: Event) -> PastMessage:
    return PastMessage(
        id=event.id,
        author=event.sender,
        author_name=room.name_of(event.sender),
        text=_readable(room, event),
        sent_at=event.at,
        thread=event.thread,
        mentions=mentioned_in(event.text, room.me),
        link=link(room.id, event.id),
        attachments=event.attachments,
        replies=event.replies,
        from_bot=event.from_bot,
        ours=event.sender == room.me,
    )


def _readable(room: Room, event: Event) -> str:
    files = (f"[file: {each.name}]" for each in event.attachments)
    return join_lines([with_names(room, event.text), *files])
