"""Decides whether a person may start a handler, or carry on a workflow that they started."""

from trunkline.bindings.roles import Role
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.handlers.cause import Cause, held_as
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Refused
from trunkline.bot.services.access import GRANTS
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.rules.policy import Deed
from trunkline.bot.services.rules.rulebook import command_deed
from trunkline.bot.services.services import Services


class Rights:
    """Applies the block list, `allow`, a handler's `role` and the rules, as they are now."""

    def __init__(self, services: Services) -> None:
        self._access = services.access
        self._commands = services.commands
        self._rules = services.rules
        self._store = services.store

    async def check(self, origin: Origin, handler: DeclaredHandler, cause: Cause) -> Role | None:
        """Give the person's role, or raise `Refused`.

        It raises `NeedsApproval` if a rule asks for more approval than `origin` carries.
        """
        role = await self.role(origin, handler, cause)
        if self._rules:
            await self._pass_rules(origin, handler, cause)
        return role

    async def role(self, origin: Origin, handler: DeclaredHandler, cause: Cause) -> Role | None:
        """Do the same without the rules."""
        role = await self._access.role(origin)
        is_open = handler.role is None and (cause.kind == "join" or origin.from_bot)
        if not is_open:
            await self._access.require(origin, handler.role or "member", f"use {handler.title}")
        elif not role and await GRANTS.get(self._store, origin.person) == "blocked":
            raise Refused(f"Someone who is blocked may not use {handler.title}.")
        return role

    async def _pass_rules(self, origin: Origin, handler: DeclaredHandler, cause: Cause) -> None:
        command = self._commands.find(handler.name) if cause.kind == "command" else None
        deed = command_deed(command, cause.text) if command else Deed.of_handler(handler.name)
        ruling = await self._rules.judge(origin, deed)
        if ruling.refusal:
            raise Refused(ruling.refusal)
        if ruling.needs and not origin.is_approved(held_as(handler), ruling.needs):
            raise NeedsApproval(held_as(handler), ruling.needs)
