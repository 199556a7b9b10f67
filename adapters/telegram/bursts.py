"""Joins the messages that a client sends in a burst, which Telegram does not mark as one."""

from collections import OrderedDict
from dataclasses import replace

from telegram import Message

from trunkline.adapters.markdown.dialect import utf16_length
from trunkline.adapters.messages import Incoming
from trunkline.adapters.telegram.incoming import other_fields
from trunkline.bindings.values import value_class

_CUT_UNITS = 2048
"""Telegram Desktop cuts at the best break in the second half of its 4,096 UTF-16 units."""
_GAP_SECONDS = 2
"""Between two parts, by Telegram's clock, which counts whole seconds."""
_MOST_PIECES = 24
"""Of a text, which then stays within the limit for one message."""
_MOST_FORWARDS = 100
_REMEMBERED = 100


@value_class
class _Part:
    number: int
    date: float
    is_forward: bool
    may_go_on: bool
    said: Incoming


class Bursts:
    """Finds the messages that a client sent for one act: a text that it cut, or many forwards.

    Telegram marks neither, so they are known by their sender, their time and their length. Only
    the newest few are remembered: after a restart, a burst is taken message by message.
    """

    def __init__(self) -> None:
        self._parts: OrderedDict[tuple[str, str | None, str], list[_Part]] = OrderedDict()

    def link(self, said: Incoming, message: Message) -> Incoming:
        """Makes the message a part of an album if it is one of a burst, or may be the first."""
        if said.native and "\n" not in said.text and len(said.text) < _CUT_UNITS:
            return said  # a /stop right after a paste is meant as one
        is_forward = bool(message.forward_origin)
        is_long = utf16_length(message.text or "") >= _CUT_UNITS
        may_go_on = is_forward or (is_long and "rich_message" not in other_fields(message))
        part = _Part(message.message_id, message.date.timestamp(), is_forward, may_go_on, said)
        key = (said.place.channel, said.place.thread, said.sender)
        # An update that could not be stored is read again, after those that followed it.
        before = [each for each in self._parts.get(key, ()) if each.number < part.number]
        if not (before and _follows(before, part)):
            before = []
            if not may_go_on:
                return said
        self._parts[key] = [*before, part]
        self._parts.move_to_end(key)
        if len(self._parts) > _REMEMBERED:
            self._parts.popitem(last=False)
        said = replace(said, album=(before or [part])[0].said.key)
        if before and not is_forward:
            return _continued(said, [each.said for each in before])
        return said


def _follows(before: list[_Part], part: _Part) -> bool:
    last, most = before[-1], _MOST_FORWARDS if part.is_forward else _MOST_PIECES
    is_soon = part.date - last.date <= _GAP_SECONDS
    return last.may_go_on and is_soon and last.is_forward == part.is_forward and len(before) < most


def _continued(rest: Incoming, before: list[Incoming]) -> Incoming:
    """Addresses the rest of a text to whomever its start was for."""
    called = any(each.mentioned for each in before)
    text = rest.text
    if rest.mentioned and not (called or rest.place.direct):
        # The earlier pieces were chatter when they came, and the bot has kept none of them.
        text = "\n".join(each.text for each in [*before, rest])
    mentioned = called or rest.mentioned
    return replace(
        rest,
        text=text,
        mentioned=mentioned,
        for_others=before[0].for_others and not mentioned,
        native=False,
        continues=True,
    )
