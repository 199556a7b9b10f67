"""Estimates tokens without a tokenizer: a likely count for the window, a high one for budgets."""

from trunkline.agents.messages import AssistantMessage, Message
from trunkline.bindings.values import value_class

BYTES_A_TOKEN = 4
"""Usual for prose. No tokenizer makes more than one token of a byte."""

_FRAMING_BYTES = 32
_MEDIA_BYTES = 6400
_DENSE_BYTES_A_TOKEN = 2


@value_class(kw_only=True)
class Size:
    """An amount of text: the tokens that are known, and the bytes that nobody has counted."""

    tokens: int = 0
    uncounted: int = 0

    @property
    def most(self) -> int:
        """The tokens that it cannot exceed."""
        return self.tokens + self.uncounted

    @property
    def high(self) -> int:
        """Its tokens if it is as dense as figures are, which is twice as dense as prose."""
        return self.tokens + self.uncounted // _DENSE_BYTES_A_TOKEN


def weigh(message: Message) -> int:
    """Return the bytes that a message adds to a request, with a fixed allowance for each image."""
    if isinstance(message, AssistantMessage):
        texts = [message.text, *(call.name + call.id + call.arguments for call in message.calls)]
        return sum(weigh_text(text) for text in texts)
    return weigh_text(message.text) + _MEDIA_BYTES * len(message.media)


def weigh_text(text: str) -> int:
    return len(text.encode(errors="replace")) + _FRAMING_BYTES


def boundary(data: bytes, at: int) -> int:
    """Say where the UTF-8 character that holds this byte begins."""
    while 0 < at < len(data) and data[at] & 0xC0 == 0x80:
        at -= 1
    return at


def clip(text: str, limit: int, note: str) -> str:
    """Cut a text to its beginning and end, about `limit` bytes in all, with a note between."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    head, tail = data[: limit * 2 // 3], data[len(data) - limit // 3 :]
    return f"{head.decode(errors='ignore')}\n{note}\n{tail.decode(errors='ignore')}"
