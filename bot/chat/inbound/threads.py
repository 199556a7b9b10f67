"""Remembers who talks in each thread, what the bot has read of it, and which groups have moved."""

from dataclasses import replace

from trunkline.adapters.messages import Incoming, Place
from trunkline.bindings.values import value_class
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


def thread_name(adapter: str, place: Place) -> str:
    return f"{adapter}/{place.channel}/{place.thread}"


def opens_thread(platform: Platform, place: Place) -> bool:
    """Say whether a message that was said there is answered in a new thread under it."""
    traits = platform.adapter.traits
    may = traits.opens_threads and (not place.direct or traits.opens_direct_threads)
    return may and platform.scope == "thread" and not (place.thread or place.threadless)


def answer_place(platform: Platform, place: Place) -> Place:
    return replace(place, thread=place.message) if opens_thread(platform, place) else place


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


@value_class
class Thread:
    """Holds who talks in a thread, and how far one conversation has read it."""

    name: str
    reader: str
    company: str | None
    newest: str | None
    last_read: str | None

    @classmethod
    async def read(cls, store: Lookup, conversation: str, adapter: str, place: Place) -> "Thread":
        name, reader = thread_name(adapter, place), _reader(conversation, place)
        wanted = ((COMPANY, name), (_NEWEST, name), (_LAST_READ, reader))
        found = await store.get([record.key(each) for record, each in wanted])
        return cls(name, reader, *(record.value_in(found, each) for record, each in wanted))

    @property
    def missed_after(self) -> str | None:
        """Find the message after which others spoke: "" for the start, None if nobody has."""
        if self.last_read is None:
            return ""
        return None if self.last_read == self.newest else self.last_read

    def advance(self, message: Incoming) -> list[Put]:
        """Note a message as read. One that was edited need not be the newest."""
        id = message.place.message or ""
        newest = "" if message.change else id
        return [_NEWEST.put(self.name, newest), _LAST_READ.put(self.reader, id)]

    def miss(self) -> list[Put]:
        """Note a message that is not for the bot. Only the first of a run costs a write."""
        return [_NEWEST.put(self.name, "")] if self.newest else []


def _reader(conversation: str, place: Place) -> str:
    return f"{conversation}/{place.thread}"


def rewind_cursor(origin: Origin, message: Message) -> list[Put | Drop]:
    """Leave for the next message what this one should have read, but did not."""
    place = origin.place
    if not (place and place.thread) or place.direct:
        return []
    reader = _reader(origin.conversation, place)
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
