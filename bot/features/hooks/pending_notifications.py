"""Notifications that started no turn. The next turn where they were posted is told of them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from trunkline.adapters.messages import Place
from trunkline.agents.log.codec import Codec
from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.chat.inbound.threads import FOLLOW_SECONDS
from trunkline.bot.chat.turns.quoting import quote
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.hooks.notification import Notification
from trunkline.bot.features.hooks.settings import HookSettings
from trunkline.bot.features.schedules.timing import show
from trunkline.bot.store.protocol import Lookup
from trunkline.bot.store.writes import Put

logger = logging.getLogger(__name__)

T = TypeVar("T")

MOST_KEPT = 5


@dataclass(frozen=True, slots=True)
class _Untold:
    at: float
    summary: str


_UNTOLD = Codec[tuple[_Untold, ...]](tuple[_Untold, ...])


def if_readable(codec: Codec[T], found: Mapping[str, bytes], key: str) -> T | None:
    """Decode a record that a hook can do without. Another version may have written it."""
    try:
        return codec.decode(found[key]) if key in found else None
    except ValueError:
        logger.warning("The record %s cannot be read, and is passed over.", key)
        return None


async def keep_untold(records: Lookup, what: Notification, place: Place, at: float) -> Put:
    """Only its hook writes the record, one notification at a time."""
    key = _key(what.hook, DeliveryId.parse(what.to), place)
    found = await records.get([key])
    kept = (*(if_readable(_UNTOLD, found, key) or ()), _Untold(at, what.summary))
    return Put(key, _UNTOLD.encode(kept[-MOST_KEPT:]), FOLLOW_SECONDS)


def untold_keys(hooks: Mapping[str, HookSettings], origin: Origin) -> dict[str, str]:
    """The record of each hook that posts here, and that of how far this conversation has read."""
    if not (place := origin.place):
        return {}
    keys = (
        _key(name, to, place)
        for name, hook in hooks.items()
        if (to := DeliveryId.parse(hook.to)).adapter == origin.adapter
        and to.channel in (place.channel, place.former)
    )
    return {key: f"told/{origin.conversation}/{key}" for key in keys}


async def tell_untold(
    job: Job, hooks: Mapping[str, HookSettings], origin: Origin, zone: str
) -> str:
    """The text to put before a new message. The job notes that it has been read."""
    if not (keys := untold_keys(hooks, origin)):
        return ""
    found = await job.get([*keys, *keys.values()])
    lines: list[str] = []
    for key, told in keys.items():
        kept = if_readable(_UNTOLD, found, key) or ()
        if new := [each for each in kept if each.at > float(found.get(told, 0))]:
            lines += (f"{show(each.at, zone)}: {each.summary}" for each in new)
            job.add(Put(told, repr(new[-1].at).encode(), FOLLOW_SECONDS))
    return quote("Notifications that were posted here", "\n".join(lines)) if lines else ""


def _key(hook: str, to: DeliveryId, place: Place) -> str:
    return f"untold/{hook}/{to}/{place.thread or ''}"
