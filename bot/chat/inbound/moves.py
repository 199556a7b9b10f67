"""A group that has moved keeps its conversations, bindings, budget and access."""

from dataclasses import replace

from trunkline.adapters.messages import Place
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.store.protocol import Lookup
from trunkline.bot.store.writes import Put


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
