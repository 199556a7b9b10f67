"""Publishes the menu of slash commands, and answers commands and clicks through their tickets."""

import asyncio
import logging
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from discord.utils import snowflake_time

from trunkline.adapters.discord.errors import Code, DiscordRefusal, unless_refused
from trunkline.adapters.discord.sdk import Rest
from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.messages import MenuEntry
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

SLASH_COMMAND, STRING = 1, 3
GUILD_INSTALL = 0
_OPTION_KEYS = ("type", "name", "description", "required", "autocomplete")
MOST_CHOICES, LONGEST_CHOICE = 25, 100
DEFER_REPLY, DEFER_UPDATE, CHOICES = 5, 6, 8
NO_PREVIEWS, EPHEMERAL, LOADING = 1 << 2, 1 << 6, 1 << 7
TICKET_SECONDS = 15 * 60
ORIGINAL = "@original"
REMEMBERED = 4096
DEAD = (Code.UNKNOWN_WEBHOOK, Code.INVALID_WEBHOOK_TOKEN)
"""The codes for a ticket that was never acknowledged, or has expired."""


class Menu:
    """Publishes the bot's commands as application commands, when they have changed."""

    MOST = 100

    def __init__(self, rest: Rest, entries: Sequence[MenuEntry]) -> None:
        self._rest = rest
        self.listed = [entry for entry in entries if _is_allowed(entry.name)][: self.MOST]
        self.left_out = [entry.name for entry in entries if entry not in self.listed]

    async def publish(self, tasks: asyncio.TaskGroup) -> None:
        """Try once now, and after a passing failure go on trying in the background."""
        if self.left_out:
            logger.warning(
                "Discord's menu cannot list %s, which work only when typed", self.left_out
            )
        if failure := await self._try_to_publish():
            tasks.create_task(self._retry(failure))

    def matches(self, published: Sequence[Any]) -> bool:
        return _summary(published) == _summary([*map(_command, self.listed)])

    async def _retry(self, failure: PlatformError | None) -> None:
        backoff = Backoff(longest=600)
        while failure:
            await backoff.wait(failure)
            failure = await self._try_to_publish()

    async def _try_to_publish(self) -> PlatformError | None:
        """Publish, and return the failure if it is one that may pass."""
        try:
            if not self.matches(await self._rest.commands()):  # Discord allows 200 new ones a day
                await self._rest.set_commands([*map(_command, self.listed)])
        except PlatformError as error:
            logger.warning("The command menu was not published, but typed commands work. %s", error)
            return error if isinstance(error, TryLater | OutcomeUnknown) else None
        return None


def _is_allowed(name: str) -> bool:
    return name == name.lower() and re.fullmatch(r"[-\w]{1,32}", name) is not None


def _command(entry: MenuEntry) -> Any:
    usage = clip(entry.usage.strip(), 100).strip()
    arguments = {"type": STRING, "name": "arguments", "description": usage, "required": False}
    return {
        "type": SLASH_COMMAND,
        "name": entry.name,
        "description": clip(entry.description.strip(), 100) or entry.name,
        "options": [arguments | {"autocomplete": entry.suggests}] if usage else [],
        # Installed on a person's account, a command could be used where the bot cannot answer.
        "integration_types": [GUILD_INSTALL],
    }


def _summary(commands: Sequence[Any]) -> dict[str, object]:
    """Keep the fields that we set. Discord adds others, and omits those that are empty or false."""
    return {
        command["name"]: (
            command["description"],
            command.get("integration_types"),
            [
                [option.get(key) or None for key in _OPTION_KEYS]
                for option in command.get("options") or ()
            ],
        )
        for command in commands
    }


def clip(text: str, limit: int) -> str:
    """Shorten a label. Discord does not state its unit, and counting UTF-16 is safe."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * limit:
        return text
    return units[: 2 * (limit - 1)].decode("utf-16-le", "ignore") + "…"


@dataclass(frozen=True, slots=True)
class Ticket:
    """Holds all that any process needs to answer a command or a click, as `Place.ticket`."""

    id: int
    token: str = field(repr=False)
    click: bool

    @classmethod
    def decode(cls, text: str) -> Self:
        kind, interaction, token = text.split(":", 2)
        return cls(int(interaction), token, click=kind == "click")

    def encode(self) -> str:
        return f"{'click' if self.click else 'command'}:{self.id}:{self.token}"

    @property
    def expired(self) -> bool:
        return time.time() - snowflake_time(self.id).timestamp() > TICKET_SECONDS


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
        call, token, shown = self._rest.follow_up, ticket.token, 0
        if not ticket.click:
            with unless_refused(Code.UNKNOWN_MESSAGE):
                shown = (await call("GET", token, ORIGINAL))["flags"]
        content = content | {"flags": NO_PREVIEWS}
        if shown & LOADING:
            if bool(shown & EPHEMERAL) == private:
                return str((await call("PATCH", token, ORIGINAL, json=content))["id"])
            # A follow-up would replace "thinking" and keep its audience, whatever we asked for.
            await call("PATCH", token, ORIGINAL, json={"content": "…"})
            await call("DELETE", token, ORIGINAL)
        if private:
            content["flags"] |= EPHEMERAL
        return str((await call("POST", token, None, json=content))["id"])
