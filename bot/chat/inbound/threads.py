"""Keeping track of what a conversation has missed in its thread, so that only that is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trunkline.adapters.messages import Incoming, Place
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Message, Origin
from trunkline.bot.store.protocol import Lookup
from trunkline.bot.store.writes import Drop, Put


def note_move(platform: Platform, old: str, new: str) -> Put:
    return Put(_key(platform, new), old.encode())


async def with_former(records: Lookup, platform: Platform, place: Place) -> Place:
    """The place, with the ID that its group had before, if it has moved."""
    if place.direct or not platform.adapter.traits.groups_move:
        return place
    for old in (await records.get([_key(platform, place.channel)])).values():
        return replace(place, former=old.decode())
    return place


def _key(platform: Platform, channel: str) -> str:
    return f"moved/{platform.name}/{channel}"


FOLLOW_SECONDS = 30 * 86400
CROWD = "*"
"""The company of a thread in which more than one person has spoken since the bot was called."""


def company_key(adapter: str, place: Place) -> str:
    return f"company/{adapter}/{place.channel}/{place.thread}"


def never_alone(adapter: str, place: Place) -> Put:
    """The write that makes a thread everybody's from the start, as a hook's is."""
    return Put(company_key(adapter, place), CROWD.encode(), FOLLOW_SECONDS)


def follow(company: str | None, message: Incoming, setting: bool | None) -> tuple[bool, str | None]:
    """Whether to answer, and the thread's company afterwards: None, one person or `CROWD`."""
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
    """The records of a thread's newest message, and of the last one that a conversation heard."""

    message: str
    newest: str
    heard: str

    @classmethod
    def of(cls, origin: Origin) -> "ThreadCursor":
        place = origin.place
        assert place
        newest = f"newest/{origin.adapter}/{place.channel}/{place.thread}"
        return cls(place.message or "", newest, f"heard/{origin.conversation}/{place.thread}")

    def missed_after(self, found: Mapping[str, bytes]) -> str | None:
        """The message after which others have spoken: empty for the start, None if nobody has."""
        heard = found.get(self.heard)
        if heard is None:
            return ""
        return None if heard == found.get(self.newest) else heard.decode()

    def hear(self, *, is_newest: bool) -> list[Put]:
        heard = self.message.encode()
        return [
            Put(self.newest, heard if is_newest else b"", FOLLOW_SECONDS),
            Put(self.heard, heard, FOLLOW_SECONDS),
        ]

    def miss(self, found: Mapping[str, bytes]) -> list[Put]:
        """Chatter costs one write, and only in a thread where it follows something heard."""
        return [Put(self.newest, b"", FOLLOW_SECONDS)] if found.get(self.newest) else []


def rewind_cursor(origin: Origin, message: Message) -> list[Put | Drop]:
    """For a message that starts no turn, or could not read its thread: what it would have read
    is left for the next."""
    place = origin.place
    if not (place and place.thread) or place.direct:
        return []
    heard = ThreadCursor.of(origin).heard
    if message.missed_after:
        return [Put(heard, message.missed_after.encode(), FOLLOW_SECONDS)]
    return [Drop(heard)] if message.missed_after == "" or place.thread == place.message else []
