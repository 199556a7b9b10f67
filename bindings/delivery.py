"""Defines the IDs of conversations, sessions and people, and the scopes of a conversation."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self
from urllib.parse import quote, unquote

from trunkline.bindings.errors import BindingError

Scope = Literal["thread", "user", "channel"]

GLOBAL = "global"

_PLAIN = re.compile(r"[A-Za-z0-9._-]*")
_SESSION = re.compile(r"([^@]+)@([1-9][0-9]{0,8})((?:/[1-9][0-9]{0,8})*)")
_SERVER = r":(?![tTuU]:)(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
_FEDERATED = re.compile(
    rf"(?<=:)(?:@[^\s:@]+{_SERVER}|[!$][^\s:@]+(?:{_SERVER})?)(?=:[tTuU]:|@[0-9]|\Z)"
)
"""A part that opens with a sigil and may end in its server, such as `@ann:example.com`."""


@lru_cache(maxsize=1024)
def _escape(part: str) -> str:
    return part if _PLAIN.fullmatch(part) else quote(part, safe="")


def with_escapes(typed: str) -> str:
    """Escape the parts of an ID that have colons of their own, so that nobody has to type that."""
    return _FEDERATED.sub(lambda part: _escape(unquote(part[0])), typed.strip())


@dataclass(frozen=True, slots=True)
class DeliveryId:
    """One conversation: `slack:C01`, `slack:C01:t:1712.0042` or `telegram:-100:u:42`.

    A plain name such as `nightly` is a conversation with no platform: its `adapter` is empty.
    """

    adapter: str
    channel: str
    thread: str | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        if "" in (self.channel, self.thread, self.user):
            raise BindingError("No part of a delivery ID may be empty.")
        if self.thread and self.user:
            raise BindingError("A delivery ID carries a thread or a user, never both.")
        if not self.adapter and (self.thread or self.user):
            raise BindingError("A conversation with no platform has no thread and no user.")
        if not self.adapter and self.channel == GLOBAL:
            raise BindingError(f'"{GLOBAL}" names a binding level. Choose another name.')

    def __str__(self) -> str:
        if self.thread:
            return f"{self.channel_id}:t:{_escape(self.thread)}"
        if self.user:
            return f"{self.channel_id}:u:{_escape(self.user)}"
        return self.channel_id

    @property
    def channel_id(self) -> str:
        """The ID of the channel that this conversation is in."""
        channel = _escape(self.channel)
        return f"{_escape(self.adapter)}:{channel}" if self.adapter else channel

    @classmethod
    @lru_cache(maxsize=1024)  # a turn reads its own several times
    def parse(cls, text: str) -> Self:
        escaped = with_escapes(text)
        parts = [unquote(part) for part in escaped.split(":")]
        if all(parts) and "@" not in escaped:
            match parts:
                case [name]:
                    return cls("", name)
                case [adapter, channel]:
                    return cls(adapter, channel)
                case [adapter, channel, "t" | "T", thread]:
                    return cls(adapter, channel, thread=thread)
                case [adapter, channel, "u" | "U", user]:
                    return cls(adapter, channel, user=user)
        raise BindingError(
            f"{text!r} is not a delivery ID. "
            "Write it like slack:C01, slack:C01:t:1712.0042 or telegram:-100:u:42."
        )


@dataclass(frozen=True, slots=True)
class SessionId:
    """One session of a conversation, `slack:C01@2`, or a subagent's in it, `slack:C01@2/1`."""

    delivery: DeliveryId
    number: int
    path: tuple[int, ...] = ()

    def __str__(self) -> str:
        return "/".join([f"{self.delivery}@{self.number}", *map(str, self.path)])

    @property
    def conversation(self) -> str:
        return str(self.delivery)

    @property
    def root(self) -> "SessionId":
        """The conversation's own session, which a subagent's is part of."""
        return SessionId(self.delivery, self.number)

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> Self:
        found = _SESSION.fullmatch(with_escapes(text))
        if not found:
            raise BindingError(f"{text!r} is not a session ID. Write it like slack:C01@2.")
        path = tuple(int(step) for step in found[3].split("/")[1:])
        return cls(DeliveryId.parse(found[1]), int(found[2]), path)


def person_id(adapter: str, user: str) -> str:
    """Write a person's ID: `slack:U01`."""
    return f"{_escape(adapter)}:{_escape(user)}"


def adapter_of(id: str) -> str:
    """Give the adapter in the ID of a person or a place: `slack` of `slack:U01`."""
    return id.partition(":")[0]


def user_of(person: str) -> str:
    """Give the platform's own ID of a person: `U01` of `slack:U01`."""
    return DeliveryId.parse(person).channel  # a person is written as a channel is


def deliver(
    scope: Scope, adapter: str, channel: str, *, thread: str | None, user: str, direct: bool
) -> DeliveryId:
    """The conversation that a message belongs to. The scope decides only in groups."""
    if direct:
        scope = "thread" if thread else "user"
    match scope:
        case "thread":
            return DeliveryId(adapter, channel, thread=thread)
        case "user":
            return DeliveryId(adapter, channel, user=user)
        case "channel":
            return DeliveryId(adapter, channel)
