"""Serves `/undelivered`, which lists, resends and dismisses replies that no platform would take."""

import re
import time
from dataclasses import replace
from datetime import datetime

from trunkline.adapters.messages import Place
from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.engine.posts import ADDRESSED, RECEIPTS, UNDELIVERED_POSTS, Addressed, digest
from trunkline.bot.engine.private import is_read_by_others
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.commands import Command, CommandCall, Said
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import Stored
from trunkline.bot.store.writes import Enqueue, Item

_LISTED = 20
_ID_LENGTH = 8
_HOW = "Use /undelivered resend ID or /undelivered dismiss ID."


def feature(services: Services) -> Feature:
    command = Command(
        name="undelivered",
        description="List, resend or dismiss replies that did not arrive",
        run=_Undelivered(services).run,
        usage="[resend|dismiss ID]",
        secret=True,
        group="This conversation",
        details="You can deal with replies to you, an admin with those to this channel, and an "
        "owner with any. One is resent only to where it was going. They are kept for a week.",
    )
    return Feature(commands=[command])


class _Undelivered:
    def __init__(self, services: Services) -> None:
        self._platforms = services.platforms
        self._store = services.store
        self._zone = services.config.tables.bot.zone

    async def run(self, call: CommandCall) -> Said | str:
        match [word.lower().rstrip(".") for word in call.words]:
            case [] | ["list"]:
                return await self._list(call)
            case ["resend", id]:
                return await self._resend(call, *await self._take(call, id, "resent"))
            case ["dismiss", id]:
                await self._take(call, id, "dismissed")
                return "Dismissed. It will not be sent."
        raise BadCommand(f"{_HOW} /undelivered alone lists the IDs.")

    async def _list(self, call: CommandCall) -> Said:
        """List them without their text, which is for those whom it was going to."""
        in_public = is_read_by_others(call.origin, self._platforms.get(call.origin.adapter))
        found = [
            (reply, stored.name[:_ID_LENGTH])
            async for stored in UNDELIVERED_POSTS.scan(self._store)
            if (reply := stored.value) and (_is_here(call, reply) or not in_public)
            if await _may_handle(call, reply)
        ]
        found.sort(key=lambda pair: pair[0].at, reverse=True)
        lines = [
            f"{id}: {datetime.fromtimestamp(reply.at, self._zone):%Y-%m-%d %H:%M}, for "
            f"{reply.person} in {_channel(reply)}. {reply.failure}"
            for reply, id in found[:_LISTED]
        ]
        if more := len(found[_LISTED:]):
            lines.append(f"And {more} more.")
        lines.append(_HOW if found else "There is no undelivered reply for you to deal with.")
        if in_public:
            lines.append("Others can read this, so for those elsewhere, ask me in a direct chat.")
        return Said("\n".join(lines), names=[reply.person for reply, _ in found[:_LISTED]])

    async def _take(self, call: CommandCall, id: str, outcome: str) -> tuple[str, Addressed]:
        """Take a reply off the list, if the sender may. Return it with its key."""
        found: list[Stored[Addressed]] = []
        if re.fullmatch(f"[0-9a-f]{{{_ID_LENGTH},}}", id):
            found = [each async for each in UNDELIVERED_POSTS.scan(self._store, id)]
        if len(found) != 1 or not (reply := found[0].value):
            raise BadCommand("No undelivered reply has that ID. /undelivered lists them.")
        if not await _may_handle(call, reply):
            raise Refused(
                "Only the person whom that reply is for, an admin in its channel or an owner may "
                "resend or dismiss it."
            )
        subject = f"{id[:_ID_LENGTH]} for {reply.person}"
        call.job.add(
            *found[0].drop(), audited(call.origin, "reply", subject, "undelivered", outcome)
        )
        return found[0].name, reply

    async def _resend(self, call: CommandCall, key: str, reply: Addressed) -> str:
        """Queue it under its old key, whose receipt says which of its parts did arrive."""
        if not (platform := self._platforms.get(reply.adapter)):
            raise BadCommand(f"I cannot resend that, since I am not connected to {reply.adapter}.")
        receipt = await RECEIPTS.get(self._store, key)
        if receipt and receipt.parts and not receipt.failure:
            raise BadCommand("A newer form of that reply has arrived since. Dismiss this one.")
        place, post = replace(reply.place, ticket=None), reply.post
        if post.private and not place.direct:  # without its ticket, the channel might see it
            if not (place.user and platform.adapter.traits.reaches_people):
                raise BadCommand("That reply is private, and I can no longer send it privately.")
            place = Place(channel=place.user, user=place.user, direct=True)
            key, post = digest(key, "direct"), replace(post, private=False)
        again = replace(reply, place=place, post=post, at=time.time(), failure="")
        lane = str(DeliveryId(reply.adapter, place.channel, place.thread))
        body = ADDRESSED.encode(again)
        call.job.add(
            Enqueue(Item(queue="outbox", lane=lane, key=key, conversation=lane, body=body))
        )
        return "I am sending it again. If it is refused again, it will be back on the list."


async def _may_handle(call: CommandCall, reply: Addressed) -> bool:
    origin, access = call.origin, call.access
    if reply.person == origin.person:
        return True
    if _is_here(call, reply) and await access.has(origin, "admin"):
        return True
    return access.counts_for(origin, reply.adapter) and await access.has(origin, "owner")


def _is_here(call: CommandCall, reply: Addressed) -> bool:
    """Say whether everyone in the sender's channel would have seen it."""
    place = call.origin.place
    is_same = place and (call.origin.adapter, place.channel) == (reply.adapter, reply.place.channel)
    return bool(is_same) and not reply.post.private


def _channel(reply: Addressed) -> str:
    return (
        "a direct chat"
        if reply.place.direct
        else str(DeliveryId(reply.adapter, reply.place.channel))
    )
