"""Finds rooms, opens direct chats, and says who can read and post where."""

import asyncio
import re
from contextlib import suppress
from dataclasses import field, replace
from typing import Literal
from urllib.parse import unquote

from trunkline.adapters.errors import Rejected
from trunkline.adapters.matrix.client import Client
from trunkline.adapters.matrix.errors import Refusal
from trunkline.adapters.matrix.events import Event
from trunkline.adapters.matrix.identity import MEGOLM
from trunkline.adapters.matrix.markdown import MATRIX_TO
from trunkline.adapters.matrix.rooms import Room
from trunkline.adapters.matrix.settings import ROOM_ID, USER_ID
from trunkline.adapters.messages import Channel, Place, Right
from trunkline.adapters.shelf import Shelf
from trunkline.bindings.values import value_class

_LINK = re.compile(rf"(?:{re.escape(MATRIX_TO)})?([!#][^/?]+)(?:/(\$[^?]+))?(?:\?.*)?")
_ROOMS_SEARCHED = 200


@value_class
class DirectChats:
    """Remembers the room in which the bot last met each person alone."""

    client: Client
    shelf: Shelf
    _opening: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def remember(self, user: str, room: str) -> None:
        await self.shelf.put(self._name(user), room)

    async def locate(self, place: Place) -> Place:
        """Puts the direct chat in place of a person's ID, and opens one if there is none."""
        if not USER_ID.fullmatch(user := place.channel):
            return place
        async with self._opening:
            room = await self._known(user) or await self._open(user)
        return replace(place, channel=room, user=user, direct=True)

    async def _known(self, user: str) -> str | None:
        if room := await self.shelf.get(self._name(user)):
            with suppress(Refusal):  # the bot is no longer in it
                return room if (await Room.read(self.client, room)).partner == user else None
        return None

    async def _open(self, user: str) -> str:
        body = {
            "preset": "trusted_private_chat",
            "is_direct": True,
            "invite": [user],
            "initial_state": [{"type": "m.room.encryption", "content": {"algorithm": MEGOLM}}],
        }
        room: str = (await self.client.post("createRoom", body=body))["room_id"]
        await self.remember(user, room)
        return room

    def _name(self, user: str) -> str:
        return f"{self.client.user}/direct/{user}"


def place_in(room: Room, place: Place) -> Place:
    """Adds what the room's state says to a place in it."""
    if room.partner:
        return replace(place, direct=True, group=None, user=place.user or room.partner)
    return replace(place, direct=False, group=room.id)


async def describe(client: Client, place: Place) -> Channel:
    if USER_ID.fullmatch(place.channel):
        direct = replace(place, user=place.channel, direct=True)
        return Channel(place=direct, name="a direct chat", kind="direct")
    room = await Room.read(client, place.channel)
    if room.partner:
        return Channel(place=place_in(room, place), name="a direct chat", kind="direct")
    is_open = room.join_rule == "public" and room.shows_its_past
    kind: Literal["public", "private"] = "public" if is_open else "private"
    return Channel(place=place_in(room, place), name=room.name or room.id, kind=kind)


async def has_outsiders(client: Client, place: Place) -> bool:
    """Takes the bot's own server for the organisation."""
    if USER_ID.fullmatch(place.channel):
        return _server(place.channel) != _server(client.user)
    room = await Room.read(client, place.channel)
    if any(_server(each) != _server(client.user) for each in room.people("join", "invite")):
        return True
    stays_here = room.content("create").get("m.federate") is False
    has_guests = room.content("guest_access").get("guest_access") == "can_join"
    is_local = stays_here and not has_guests and room.visibility != "world_readable"
    return not (room.is_closed or is_local)


async def may(client: Client, user: str, right: Right, place: Place) -> bool:
    if place.direct:
        if not (right == "post" and place.group and place.user):
            return False
        shared = await Room.read(client, place.group)
        return shared.has(user) and shared.has(place.user)
    room = await Room.read(client, place.channel)
    return room.lets_send(user) if right == "post" else room.has(user) and room.shows_its_past


async def find_place(client: Client, written: str) -> Place | None:
    """Finds a room by its ID, an alias, a link or its name, if just one has that name."""
    if not (found := _LINK.fullmatch(unquote(written))):
        return None
    id, message = found.groups()
    if id.startswith("#"):
        alias = id if ":" in id else f"{id.replace(' ', '-')}:{_server(client.user)}"
        listed = await client.find("directory", "room", alias)
        id = listed["room_id"] if listed else await _named(client, id[1:])
    if not ROOM_ID.fullmatch(id):
        return None
    raw = await client.find("rooms", id, "event", message) if message else None
    place = Place(channel=id, message=message, thread=Event.of(raw).thread if raw else None)
    return place_in(await Room.read(client, id), place)


async def check_place(client: Client, place: Place) -> None:
    if USER_ID.fullmatch(place.channel):
        return
    try:
        room = await Room.read(client, place.channel)
    except Refusal:
        room = None
    if not (room and room.has(client.user)):
        raise Rejected(f"I am not in that room. Invite {client.user}.")
    if not room.lets_send(client.user):
        raise Rejected(f"I may not post in that room. Raise the power level of {client.user}.")


async def _named(client: Client, name: str) -> str:
    rooms = (await client.get("joined_rooms"))["joined_rooms"]
    if len(rooms) > _ROOMS_SEARCHED:
        return ""
    names = await asyncio.gather(*(client.find("rooms", r, "state", "m.room.name") for r in rooms))
    alike = [
        room
        for room, each in zip(rooms, names, strict=True)
        if each and str(each.get("name")).casefold() == name.casefold()
    ]
    return alike[0] if len(alike) == 1 else ""


def _server(user: str) -> str:
    return user.partition(":")[2]
