"""Acknowledges slash commands and clicks, and answers them through their tickets."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from discord.http import Route

from trunkline.adapters.discord.errors import Code, DiscordRefusal, unless_refused
from trunkline.adapters.discord.outgoing import EPHEMERAL, LOADING, NO_PREVIEWS, body
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.discord.tickets import Ticket
from trunkline.adapters.messages import Outgoing

DEFER_REPLY, DEFER_UPDATE, CHOICES = 5, 6, 8
ORIGINAL = "@original"
REMEMBERED = 4096
DEAD = (Code.UNKNOWN_WEBHOOK, Code.INVALID_WEBHOOK_TOKEN)
"""The ticket was never acknowledged, or has expired."""


@dataclass(slots=True)
class _Acknowledgement:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    done: bool = False


class Interactions:
    """An interaction takes exactly one acknowledgement, and no reply before that.

    It is stored first, so its reply can be ready sooner. Whichever comes first acknowledges it.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._recent: dict[int, _Acknowledgement] = {}

    def expect(self, ticket: Ticket) -> _Acknowledgement:
        """Note that this process has received an interaction, before anything can answer it."""
        if len(self._recent) >= REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return self._recent.setdefault(ticket.id, _Acknowledgement())

    async def acknowledge(self, ticket: Ticket, private: bool) -> None:
        """A command then shows "thinking", privately or not. A click shows nothing."""
        thinking = {"type": DEFER_REPLY, "data": {"flags": EPHEMERAL if private else 0}}
        answer = {"type": DEFER_UPDATE} if ticket.click else thinking
        state = self.expect(ticket)
        async with state.lock:
            if not state.done:
                with unless_refused(Code.ALREADY_ACKNOWLEDGED):
                    await self._answer(ticket, answer)
                state.done = True

    async def offer(self, ticket: Ticket, choices: Sequence[str]) -> None:
        listed = [{"name": choice, "value": choice} for choice in choices]
        await self._answer(ticket, {"type": CHOICES, "data": {"choices": listed}})

    async def reply(self, ticket: Ticket, message: Outgoing) -> str | None:
        """Post a message and return its ID, or None if the ticket is of no more use."""
        if ticket.expired:
            return None
        if ticket.id not in self._recent:
            try:
                return await self._post(ticket, message)
            except DiscordRefusal as refusal:
                if refusal.code == Code.INVALID_WEBHOOK_TOKEN:
                    return None
                if refusal.code != Code.UNKNOWN_WEBHOOK:
                    raise
                # The process that received it has not acknowledged it yet, and may be dead.
        with unless_refused(Code.UNKNOWN_INTERACTION):
            await self.acknowledge(ticket, message.private)
        with unless_refused(*DEAD):
            return await self._post(ticket, message)
        return None

    async def original(self, ticket: Ticket) -> Any:
        """A command's first reply or its "thinking" message, if Discord still gives it to us."""
        with unless_refused(Code.UNKNOWN_MESSAGE, *DEAD):
            return await self._call("GET", ticket, ORIGINAL)
        return None

    async def change(self, method: str, ticket: Ticket, message_id: str, **options: Any) -> bool:
        """Edit or delete a reply, and say whether the ticket could still do that."""
        if not ticket.expired:
            with unless_refused(Code.UNKNOWN_MESSAGE, *DEAD):
                await self._call(method, ticket, message_id, **options)
                return True
        return False

    async def _answer(self, ticket: Ticket, answer: object) -> None:
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        route = Route("POST", path, webhook_id=ticket.id, webhook_token=ticket.token)
        await self._client.http.request(route, json=answer)

    async def _post(self, ticket: Ticket, message: Outgoing) -> str:
        shown = 0
        if not ticket.click:
            with unless_refused(Code.UNKNOWN_MESSAGE):
                shown = (await self._call("GET", ticket, ORIGINAL))["flags"]
        content = body(message) | {"flags": NO_PREVIEWS}
        if shown & LOADING:
            if bool(shown & EPHEMERAL) == message.private:
                return str((await self._call("PATCH", ticket, ORIGINAL, json=content))["id"])
            # A follow-up would replace "thinking" and keep its audience, whatever we asked for.
            await self._call("PATCH", ticket, ORIGINAL, json={"content": "…"})
            await self._call("DELETE", ticket, ORIGINAL)
        if message.private:
            content["flags"] |= EPHEMERAL
        return str((await self._call("POST", ticket, None, json=content))["id"])

    async def _call(
        self, method: str, ticket: Ticket, message_id: str | None, **options: Any
    ) -> Any:
        path = "/webhooks/{webhook_id}/{webhook_token}"
        if message_id:
            path += "/messages/" + (ORIGINAL if message_id == ORIGINAL else "{message_id}")
        route = Route(
            method,
            path,
            webhook_id=self._client.application_id,
            webhook_token=ticket.token,
            message_id=message_id,
        )
        return await self._client.http.request(route, **options)
