"""Answers commands and clicks through their tickets."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from discord.utils import snowflake_time

from trunkline.adapters.discord.errors import Code, DiscordRefusal, unless_refused
from trunkline.adapters.discord.sdk import Rest
from trunkline.bindings.values import value_class

MOST_CHOICES, LONGEST_CHOICE = 25, 100
REPLY, DEFER_REPLY, DEFER_UPDATE, CHOICES = 4, 5, 6, 8
NO_PREVIEWS, EPHEMERAL, LOADING = 1 << 2, 1 << 6, 1 << 7
TICKET_SECONDS = 15 * 60
ORIGINAL = "@original"
PLACEHOLDER = "…"
RECEIVED = "I have your question. My answer goes under that message, where everyone can see it."
REMEMBERED = 4096
DEAD = (Code.UNKNOWN_WEBHOOK, Code.INVALID_WEBHOOK_TOKEN)
"""The codes for a ticket that was never acknowledged, or has expired."""


def clip(text: str, limit: int) -> str:
    """Shorten a label. Discord does not state its unit, and counting UTF-16 is safe."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * limit:
        return text
    return units[: 2 * (limit - 1)].decode("utf-16-le", "ignore") + "…"


@value_class
class Ticket:
    """Holds all that any process needs to answer a command or a click, as `Place.ticket`."""

    id: int
    token: str = field(repr=False)
    click: bool
    asks: bool = False
    """Whether it is a question about a message. That is answered as a click is."""

    @classmethod
    def decode(cls, text: str) -> Self:
        kind, interaction, token = text.split(":", 2)
        return cls(int(interaction), token, click=kind != "command", asks=kind == "ask")

    def encode(self) -> str:
        kind = "ask" if self.asks else "click" if self.click else "command"
        return f"{kind}:{self.id}:{self.token}"

    @property
    def expired(self) -> bool:
        return time.time() - snowflake_time(self.id).timestamp() > TICKET_SECONDS


def private_answer(text: str) -> dict[str, Any]:
    return {"type": REPLY, "data": {"content": text, "flags": EPHEMERAL}}


@dataclass(slots=True)
class _Acknowledgement:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    done: bool = False


class Interactions:
    """Acknowledges slash commands and clicks, and replies to them.

    Discord takes exactly one acknowledgement, and no reply before it. An interaction is stored
    first, so its reply can be ready sooner: whichever comes first acknowledges it.
    """

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._recent: dict[int, _Acknowledgement] = {}

    def expect(self, ticket: Ticket) -> _Acknowledgement:
        """Note that this process has received an interaction, before anything can answer it."""
        if len(self._recent) >= REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return self._recent.setdefault(ticket.id, _Acknowledgement())

    async def acknowledge(self, ticket: Ticket, private: bool) -> None:
        """Acknowledge once. A command then shows "thinking", and a click nothing."""
        thinking = {"type": DEFER_REPLY, "data": {"flags": EPHEMERAL if private else 0}}
        answer = {"type": DEFER_UPDATE} if ticket.click else thinking
        if ticket.asks:  # no message of ours opened its modal, so there is none to update
            answer = private_answer(RECEIVED)
        state = self.expect(ticket)
        async with state.lock:
            if not state.done:
                with unless_refused(Code.ALREADY_ACKNOWLEDGED):
                    await self._rest.answer_interaction(ticket.id, ticket.token, answer)
                state.done = True

    async def suggest(self, ticket: Ticket, choices: Sequence[str]) -> None:
        """Offer those completions of an argument that fit Discord's limits."""
        fitting = [each for each in choices if each and clip(each, LONGEST_CHOICE) == each]
        listed = [{"name": choice, "value": choice} for choice in fitting[:MOST_CHOICES]]
        answer = {"type": CHOICES, "data": {"choices": listed}}
        await self._rest.answer_interaction(ticket.id, ticket.token, answer)

    async def reply(self, ticket: Ticket, content: dict[str, Any], private: bool) -> str | None:
        """Post a message and return its ID, or None if the ticket is of no more use."""
        if ticket.expired:
            return None
        if ticket.id not in self._recent:
            try:
                return await self._post(ticket, content, private)
            except DiscordRefusal as refusal:
                if refusal.code == Code.INVALID_WEBHOOK_TOKEN:
                    return None
                if refusal.code != Code.UNKNOWN_WEBHOOK:
                    raise
                # The process that received it has not acknowledged it yet, and may be dead.
        with unless_refused(Code.UNKNOWN_INTERACTION):
            await self.acknowledge(ticket, private)
        with unless_refused(*DEAD):
            return await self._post(ticket, content, private)
        return None

    async def original(self, ticket: Ticket) -> Any:
        """Fetch a command's first reply or its "thinking" message, if Discord still gives it."""
        with unless_refused(Code.UNKNOWN_MESSAGE, *DEAD):
            return await self._rest.follow_up("GET", ticket.token, ORIGINAL)
        return None

    async def change(self, method: str, ticket: Ticket, message_id: str, **options: Any) -> bool:
        """Edit or delete a reply, and say whether the ticket could still do that."""
        if not ticket.expired:
            with unless_refused(Code.UNKNOWN_MESSAGE, *DEAD):
                await self._rest.follow_up(method, ticket.token, message_id, **options)
                return True
        return False

    async def _post(self, ticket: Ticket, content: dict[str, Any], private: bool) -> str:
        call, token = self._rest.follow_up, ticket.token
        shown: Any = {"flags": 0, "content": ""}
        if not ticket.click:
            with unless_refused(Code.UNKNOWN_MESSAGE):
                shown = await call("GET", token, ORIGINAL)
        content = content | {"flags": NO_PREVIEWS}
        same_audience = bool(shown["flags"] & EPHEMERAL) == private
        if shown["flags"] & LOADING:
            if same_audience:
                return str((await call("PATCH", token, ORIGINAL, json=content))["id"])
            # A follow-up would replace "thinking" and keep its audience, whatever we asked for.
            shown = await call("PATCH", token, ORIGINAL, json={"content": PLACEHOLDER})
        if shown["content"] == PLACEHOLDER and not same_audience:  # an earlier attempt's, too
            await call("DELETE", token, ORIGINAL)
        if private:
            content["flags"] |= EPHEMERAL
        return str((await call("POST", token, None, json=content))["id"])
