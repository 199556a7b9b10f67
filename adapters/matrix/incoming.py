"""Turns a room's events into the messages, clicks, reactions and arrivals that the bot takes."""

import re
from contextlib import suppress
from dataclasses import replace

from trunkline.adapters.errors import MessageGone
from trunkline.adapters.events import Join, Reaction, Wants, wanted_emoji
from trunkline.adapters.matrix.buttons import command_for, is_button
from trunkline.adapters.matrix.channels import place_in
from trunkline.adapters.matrix.client import Json, text_at
from trunkline.adapters.matrix.errors import Undecryptable
from trunkline.adapters.matrix.events import Event
from trunkline.adapters.matrix.history import History, quoted
from trunkline.adapters.matrix.people import MENTION, mentioned_in
from trunkline.adapters.matrix.rooms import Room
from trunkline.adapters.messages import OPENED, Incoming, Place, native_command
from trunkline.bindings.values import value_class


@value_class
class Reader:
    """Reads the events of one room, and looks up those that they refer to."""

    history: History
    room: Room
    wants: Wants

    async def read(self, raw: Json) -> Incoming | Reaction | Join | None:
        """Reads an event that somebody else has sent, or the bot's own arrival."""
        event = await self.history.opened(self.room.id, raw)
        match event.kind:
            case "m.room.message" if event.is_message:
                return await self.message(event)
            case "m.room.message" if edited := event.related("m.replace"):
                return await self._edit(edited, event)
            case "m.room.redaction":
                id = text_at(raw, "redacts") or text_at(event.content, "redacts")
                place = replace(self._place(event), message=id)
                return Incoming(key=id, place=place, sender=event.sender, text="", change="deleted")
            case "m.reaction" if target := event.related("m.annotation"):
                return await self._reaction(target, event)
            case "m.room.member":
                return self._membership(raw, event)
        return None

    async def message(self, event: Event) -> Incoming:
        me, text, replied_to = self.room.me, event.text, None
        if event.reply_to:
            with suppress(MessageGone, Undecryptable):
                replied_to = quoted(
                    self.room, await self.history.event(self.room.id, event.reply_to)
                )
        is_named = me in MENTION.findall(text)
        is_called = me in event.notified or bool(replied_to and replied_to.ours)
        mentioned = is_named or (is_called and not event.from_bot)
        is_to_another = bool(replied_to and replied_to.author_id != event.sender)
        # A mention at either end only addresses the bot, and one inside is part of the sentence.
        bare = re.sub(rf"\A\s*{re.escape(me)}(?:[:,]?\s+|[:,]?\Z)|\s{re.escape(me)}\s*\Z", "", text)
        return Incoming(
            key=event.id,
            place=self._place(event),
            sender=event.sender,
            sender_name=self.room.name_of(event.sender),
            text=bare,
            from_bot=event.from_bot,
            mentioned=mentioned,
            for_others=not mentioned and (is_to_another or bool(MENTION.match(text))),
            attachments=event.attachments,
            replied_to=replied_to,
            sent_at=event.at,
            mentions=mentioned_in(text, me),
        )

    async def _edit(self, id: str, edit: Event) -> Incoming | None:
        with suppress(MessageGone):
            event = await self.history.event(self.room.id, id)
            if event.sender == edit.sender and event.is_message:
                return replace(await self.message(event), change="edited")
        return None

    async def _reaction(self, id: str, event: Event) -> Incoming | Reaction | None:
        key = text_at(event.content, "m.relates_to", "key")
        emoji = wanted_emoji(self.wants, key)
        if not (is_button(key) or emoji):
            return None
        name, place = self.room.name_of(event.sender), replace(self._place(event), message=id)
        with suppress(Undecryptable):  # which leaves a reaction to it good
            target = await self.history.as_of(self.room.id, id, event.at)
            place = replace(place, thread=target.thread)
            if target.sender == self.room.me and (command := command_for(key, target)):
                return native_command(event.id, replace(place, message=None), command, name)
        if not emoji:
            return None
        return Reaction(
            key=event.id, place=place, sender=event.sender, emoji=emoji, sender_name=name
        )

    def _membership(self, raw: Json, event: Event) -> Incoming | Join | None:
        place, name = replace(self._place(event), message=None), self.room.name_of(event.sender)
        if event.sender == self.room.me:
            if not (partner := self.room.partner) or self.room.creator == self.room.me:
                return None
            opened = replace(place, user=partner)
            return native_command(event.id, opened, OPENED, self.room.name_of(partner))
        if became(raw, "join") and self.wants.joins and not place.direct:
            return Join(key=event.id, place=place, sender=event.sender, sender_name=name)
        return None

    def _place(self, event: Event) -> Place:
        place = Place(
            channel=self.room.id, thread=event.thread, message=event.id, user=event.sender
        )
        return place_in(self.room, place)


def became(raw: Json, membership: str) -> str:
    """Names the account that has come to this membership by an event, if one has."""
    now = text_at(raw, "content", "membership")
    before = text_at(raw, "unsigned", "prev_content", "membership")
    is_so = raw["type"] == "m.room.member" and now == membership != before
    return text_at(raw, "state_key") if is_so else ""
