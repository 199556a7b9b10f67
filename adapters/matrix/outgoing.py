"""Sends, edits and deletes the bot's messages, and puts reactions on them."""

import asyncio
import hashlib
import json
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from trunkline.adapters.errors import PlatformError, TryLater, repeatable
from trunkline.adapters.matrix.buttons import KEYS, commands_of, legend
from trunkline.adapters.matrix.client import Client, Json, text_at
from trunkline.adapters.matrix.errors import Refusal
from trunkline.adapters.matrix.events import OURS
from trunkline.adapters.matrix.history import History
from trunkline.adapters.matrix.markdown import formatted, plain
from trunkline.adapters.matrix.megolm import Megolm
from trunkline.adapters.matrix.rooms import Room
from trunkline.adapters.messages import Outgoing, Place
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.values import value_class

logger = logging.getLogger(__name__)

_BUTTONS_SECONDS = 20
"""How long a message's reactions may wait for the rate limit, and so hold up the next message."""
_CLOCK_SKEW_SECONDS = 60
_FALLBACK_LENGTH = 1000
"""How much of an edit is repeated for clients that cannot apply one."""
_TYPING_SECONDS = 30


@value_class
class Sender:
    """Writes to rooms, encrypting where the room asks for that."""

    client: Client
    megolm: Megolm
    history: History

    async def send(self, place: Place, message: Outgoing) -> str:
        content = _content(message) | relation(place, replies=message.first)
        # The server takes a transaction once, but drops a changed text under an old ID in silence.
        transaction = hashlib.sha256(json.dumps([place.channel, content]).encode()).hexdigest()
        id = await self.post(place.channel, content, transaction)
        if message.buttons:
            await self._offer(place.channel, id, len(message.buttons))
        return id

    async def edit(self, place: Place, id: str, message: Outgoing) -> None:
        shown, new = await self.history.event(place.channel, id), _content(message)
        if any(shown.content.get(key) != value for key, value in new.items()):
            unheard = [user for user in message.users if user not in shown.notified]
            edit = {
                "msgtype": "m.text",
                "body": f"* {new['body'][:_FALLBACK_LENGTH]}",
                "m.mentions": {"user_ids": unheard},
                "m.new_content": new,
                "m.relates_to": {"rel_type": "m.replace", "event_id": id},
            }
            await self.post(place.channel, edit)
        if message.buttons or commands_of(shown):
            await self._offer(place.channel, id, len(message.buttons))

    async def delete(self, room: str, id: str) -> None:
        with repeatable():
            await self.client.put("rooms", room, "redact", id, secrets.token_hex(16), body={})

    async def react(self, room: str, id: str, key: str) -> None:
        body = {"m.relates_to": {"rel_type": "m.annotation", "event_id": id, "key": key}}
        try:
            with repeatable():
                path = ("rooms", room, "send", "m.reaction", secrets.token_hex(16))
                await self.client.put(*path, body=body)
        except Refusal as refusal:
            if refusal.code != "M_DUPLICATE_ANNOTATION":
                raise

    async def find(self, place: Place, message: Outgoing, since: float) -> list[str]:
        found = [
            each.id
            async for each in self.history.messages(place, since=since - _CLOCK_SKEW_SECONDS)
            if each.sender == self.client.user and text_at(each.content, OURS, "key") == message.key
        ]
        return found[::-1]

    async def is_encrypted(self, room: str) -> bool:
        """Asks each time, since only the replica that listens would hear of a change."""
        return await self.client.find("rooms", room, "state", "m.room.encryption") is not None

    async def post(self, room: str, content: Json, transaction: str = "") -> str:
        kind = "m.room.message"
        if await self.is_encrypted(room):
            with repeatable():
                state = await Room.read(self.client, room)
                kind, content = "m.room.encrypted", await self.megolm.encrypt(state, kind, content)
        path = ("rooms", room, "send", kind, transaction or secrets.token_hex(16))
        id: str = (await self.client.put(*path, body=content))["event_id"]
        return id

    async def show_typing(self, room: str) -> None:
        async def show(typing: bool) -> None:
            body = {"typing": typing, "timeout": _TYPING_SECONDS * 1000}
            try:
                await self.client.put("rooms", room, "typing", self.client.user, body=body)
            except PlatformError as error:
                logger.debug("Typing is not shown. %s", error)

        try:
            while True:
                await show(True)
                await asyncio.sleep(_TYPING_SECONDS * 2 / 3)
        finally:
            with suppress(TimeoutError):  # it runs out by itself
                async with asyncio.timeout(1):
                    await show(False)

    async def _offer(self, room: str, id: str, count: int) -> None:
        """Leaves a reaction of ours for each button. Without it, people must pick the emoji."""
        try:
            async with asyncio.timeout(_BUTTONS_SECONDS):
                ours = {
                    text_at(each, "content", "m.relates_to", "key"): each["event_id"]
                    async for each in self.history.related(room, id, "m.annotation")
                    if each["sender"] == self.client.user
                }
                for number, key in enumerate(KEYS):
                    if number < count and key not in ours:
                        await _patiently(partial(self.react, room, id, key))
                    elif number >= count and key in ours:
                        await self.delete(room, ours[key])  # a stale one is not worth a wait
        except (PlatformError, TimeoutError) as error:
            cause = str(error) or "The homeserver is slow, or its rate limit is low."
            logger.warning("A message in %s has the wrong reactions to click. %s", room, cause)


def relation(place: Place, *, replies: bool) -> Json:
    """Gives the field that puts a message in the place's thread, or under what it answers."""
    if place.thread:
        thread = {"rel_type": "m.thread", "event_id": place.thread, "is_falling_back": True}
        latest = {"m.in_reply_to": {"event_id": place.message or place.thread}}
        return {"m.relates_to": thread | latest}
    if replies and place.message and not place.direct:
        return {"m.relates_to": {"m.in_reply_to": {"event_id": place.message}}}
    return {}


def _content(message: Outgoing) -> Json:
    text = message.text + legend(message.buttons)
    return {
        "msgtype": "m.text",  # a notice would notify nobody, not even those whom it mentions
        "body": plain(text),
        "format": "org.matrix.custom.html",
        "formatted_body": formatted(text),
        "m.mentions": {"user_ids": [*message.users]},
        OURS: {"key": message.key, "buttons": [each.command for each in message.buttons]},
    }


async def _patiently(call: Callable[[], Awaitable[None]]) -> None:
    """Repeats a call that had no effect. The caller sets the deadline."""
    backoff = Backoff(longest=5)
    while True:
        try:
            return await call()
        except TryLater as error:
            await backoff.wait(error)
