"""Remembers who talks in each thread, what the bot has read of it, and which groups have moved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trunkline.adapters.messages import Incoming, Place
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Message, Origin
from trunkline.bot.store.protocol import Lookup
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Drop, Put

FOLLOW_SECONDS = 30 * 86400
CROWD = "*"

COMPANY = Record("company/", str, ttl=FOLLOW_SECONDS, erase=KEEP)
"""Who has spoken in a thread since the bot was called there: one person, or `CROWD`."""
_NEWEST = Record("newest/", str, ttl=FOLLOW_SECONDS, erase=KEEP)
"""A thread's newest message, or nothing if that was not for the bot."""
_LAST_READ = Record("heard/", str, ttl=FOLLOW_SECONDS, erase=KEEP)
"""The last message of a thread that a conversation has read."""
_MOVES = Record("moved/", str, erase=KEEP)
"""The ID that a group had before it moved."""
RECORDS = (COMPANY, _NEWEST, _LAST_READ, _MOVES)


def thread_name(adapter: str, place: Place) -> str:
    return f"{adapter}/{place.channel}/{place.thread}"


def company_key(adapter: str, place: Place) -> str:
    return COMPANY.key(thread_name(adapter, place))


def never_alone(adapter: str, place: Place) -> Put:
    """Give the write that makes a thread everybody's from the start."""
    return COMPANY.put(thread_name(adapter, place), CROWD)


def follow(company: str | None, message: Incoming, setting: bool | None) -> tuple[bool, str | None]:
    """Decide whether to answer a message in a thread, and give the thread's company after it."""
    sender, mentioned = message.sender, message.mentioned
    if setting is False or (message.in_topic and setting is None):
        return mentioned, company
    if company is None:
        return mentioned, sender if mentioned else None
    alone = company == sender
    follows = (alone or bool(setting)) and not message.for_others
    return mentioned or follows, company if alone else CROWD


@dataclass(frozen=True, slots=True)
class ThreadCursor:
    """Tracks what a conversation has missed in its thread, so that only that is read."""

    message: str
    thread: str
    reader: str

    @classmethod
    def of(cls, origin: Origin) -> "ThreadCursor":
        place = origin.place
        assert place
        reader = f"{origin.conversation}/{place.thread}"
        return cls(place.message or "", thread_name(origin.adapter, place), reader)

    @property
    def keys(self) -> list[str]:
        """The records that its methods take as `found`."""
        return [_NEWEST.key(self.thread), _LAST_READ.key(self.reader)]

    def missed_after(self, found: Mapping[str, bytes]) -> str | None:
        """Give the message after which others spoke: empty for the start, None if nobody has."""
        last = _LAST_READ.find(found, self.reader).value
        if last is None:
            return ""
        return None if last == _NEWEST.find(found, self.thread).value else last

    def advance(self, *, is_newest: bool) -> list[Put]:
        return [
            _NEWEST.put(self.thread, self.message if is_newest else ""),
            _LAST_READ.put(self.reader, self.message),
        ]

    def miss(self, found: Mapping[str, bytes]) -> list[Put]:
        """Note a message that is not for the bot. Only the first of a run costs a write."""
        return [_NEWEST.put(self.thread, "")] if _NEWEST.find(found, self.thread).value else []


def rewind_cursor(origin: Origin, message: Message) -> list[Put | Drop]:
    """Leave for the next message what this one should have read, but did not."""
    place = origin.place
    if not (place and place.thread) or place.direct:
        return []
    reader = ThreadCursor.of(origin).reader
    if message.missed_after:
        return [_LAST_READ.put(reader, message.missed_after)]
    from_start = message.missed_after == "" or place.thread == place.message
    return [_LAST_READ.drop(reader)] if from_start else []


def note_move(platform: Platform, old: str, new: str) -> Put:
    """Give the write by which a group keeps its conversations, bindings, budget and access."""
    return _MOVES.put(f"{platform.name}/{new}", old)


async def with_former(store: Lookup, platform: Platform, place: Place) -> Place:
    """Add to a place the ID that its group had before, if it has moved."""
    if place.direct or not platform.adapter.traits.groups_move:
        return place
    old = await _MOVES.get(store, f"{platform.name}/{place.channel}")
    return replace(place, former=old) if old else place
