"""Joins what was sent as one and arrives in parts: files, forwards, or a text that was cut.

The first part to be served takes them all.
"""

from dataclasses import replace

from trunkline.agents.log.codec import Codec
from trunkline.bot.chat.turns.quoting import quote_forwards
from trunkline.bot.engine.work import WEEK, Message, Origin
from trunkline.bot.store.protocol import Records, all_records
from trunkline.bot.store.writes import Drop, Expect, Put, Write

GATHER_SECONDS = 1.0
"""How long a part waits for the others. One that comes later still is a turn of its own."""

_ALBUMS = "album/"
_PART = Codec[Message](Message)
_TAKEN = b""


def keep_part(origin: Origin, part: Message) -> Put:
    return Put(_key(origin, part), _PART.encode(part), 3600)


async def revise_part(
    records: Records, origin: Origin, old: Message, new: Message | None
) -> list[Write]:
    """The writes that change or remove a part, unless a turn has taken it."""
    key = _key(origin, old)
    if not (old.album and (stored := (await records.get([key])).get(key))):
        return []
    return [Expect(key, stored), keep_part(origin, new) if new else Drop(key)]


async def join(records: Records, origin: Origin, part: Message) -> tuple[Message, list[Put]] | None:
    """The whole album, and the writes that take its parts. None if an earlier turn took this."""
    own = _key(origin, part)
    found = await records.scan(_prefix(origin, part))
    if found.get(own) == _TAKEN:
        return None
    parts = {key: _PART.decode(stored) for key, stored in found.items() if stored} | {own: part}
    in_order = [parts[key] for key in sorted(parts, key=lambda key: (len(key), key))]
    quotes = list(dict.fromkeys(each.replied_to for each in in_order if each.replied_to))
    whole = replace(
        part,
        text="\n".join(each.text for each in in_order if each.text),
        attachments=tuple(dict.fromkeys(file for each in in_order for file in each.attachments)),
        replied_to=quotes[0] if len(quotes) == 1 else None,
        context=quote_forwards(quotes) if len(quotes) > 1 else "",
    )
    return whole, [Put(key, _TAKEN, WEEK) for key in parts]


async def drop_parts(records: Records, person: str) -> list[Drop]:
    """The writes that remove a person's parts which no turn has taken."""
    prefix = f"{_ALBUMS}{person}/"
    return [Drop(prefix + key) async for key, stored in all_records(records, prefix) if stored]


def _prefix(origin: Origin, part: Message) -> str:
    return f"{_ALBUMS}{origin.person}/{part.album}/"


def _key(origin: Origin, part: Message) -> str:
    return _prefix(origin, part) + origin.key
