"""Joins what was sent as one and arrives in parts: files, forwards, or a text that was cut.

The first part to be served takes them all.
"""

from collections.abc import Sequence
from dataclasses import replace

from trunkline.agents.log.codec import Codec
from trunkline.bot.chat.turns.quoting import quote_forwards
from trunkline.bot.engine.work import WEEK, Message, Origin
from trunkline.bot.store.protocol import Lookup, Records
from trunkline.bot.store.record import Erase, Record, Stored
from trunkline.bot.store.writes import Put, Write

GATHER_SECONDS = 1.0
"""How long a part waits for the others. One that comes later still is a turn of its own."""


def _drop_if_theirs(part: Stored[bytes], person: str) -> tuple[Sequence[Write], int]:
    theirs = part.value and part.name.startswith(f"{person}/")
    return ([_PARTS.drop(part.name)], 1) if theirs else ([], 0)


_PARTS: Record[bytes] = Record("album/", bytes, ttl=3600, erase=Erase(remove=_drop_if_theirs))
"""Each holds a `Message`, or nothing once a turn has taken it."""
_MESSAGE = Codec[Message](Message)
_TAKEN = b""


def store_part(origin: Origin, part: Message) -> Put:
    return _PARTS.put(_name(origin, part), _MESSAGE.encode(part))


async def revise_part(
    store: Lookup, origin: Origin, old: Message, new: Message | None
) -> list[Write]:
    """Give the writes that change or remove a part, unless a turn has taken it."""
    if not (old.album and (stored := await _PARTS.read(store, _name(origin, old))).value):
        return []
    return stored.put(_MESSAGE.encode(new)) if new else stored.drop()


async def join_album(
    store: Records, origin: Origin, part: Message
) -> tuple[Message, list[Put]] | None:
    """Give the whole message, and the writes that take its parts. None if a turn has taken this."""
    if not part.album:
        return part, []
    own = _name(origin, part)
    found = {each.name: each.value async for each in _PARTS.scan(store, _album(origin, part))}
    if found.get(own) == _TAKEN:
        return None
    parts = {name: _MESSAGE.decode(data) for name, data in found.items() if data} | {own: part}
    in_order = [parts[name] for name in sorted(parts, key=lambda name: (len(name), name))]
    quotes = list(dict.fromkeys(each.replied_to for each in in_order if each.replied_to))
    whole = replace(
        part,
        text="\n".join(each.text for each in in_order if each.text),
        attachments=tuple(dict.fromkeys(file for each in in_order for file in each.attachments)),
        replied_to=quotes[0] if len(quotes) == 1 else None,
        context=quote_forwards(quotes) if len(quotes) > 1 else "",
    )
    return whole, [_PARTS.put(name, _TAKEN, WEEK) for name in parts]


def _album(origin: Origin, part: Message) -> str:
    return f"{origin.person}/{part.album}/"


def _name(origin: Origin, part: Message) -> str:
    return _album(origin, part) + origin.key
