"""Defines the decorators, once for a `Bot` and for the plugins that import them."""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar, overload

from trunkline.agents.tools.tool import Tool
from trunkline.bindings.roles import Role
from trunkline.bot.chat.declarations.calling import Function
from trunkline.bot.chat.declarations.guards import Check, Guard, PendingCall, PendingMessage
from trunkline.bot.chat.declarations.handlers import DeclaredHandler, declare_handler
from trunkline.bot.chat.declarations.triggers import (
    OnCommand,
    OnHook,
    OnJoin,
    OnMessage,
    OnReaction,
    OnTimer,
    Trigger,
)

Declared = Tool | DeclaredHandler | Guard[Any]
Decorator = Callable[[Function], Function]
D = TypeVar("D", bound=Declared)

MADE: ContextVar[list[DeclaredHandler | Guard[Any]]] = ContextVar("MADE")
"""Collects what a plugin declares as it loads, so that what it then drops can be warned of."""


class Decorators:
    """Offers the decorators. These only return what they declare, and a `Bot`'s also keep it."""

    @overload
    def command(self, function: Function, /) -> Function: ...
    @overload
    def command(
        self,
        /,
        *,
        name: str | None = None,
        role: Role = "member",
        private: bool = False,
        timeout: float = 60,
    ) -> Decorator: ...
    def command(
        self,
        function: Function | None = None,
        /,
        *,
        name: str | None = None,
        role: Role = "member",
        private: bool = False,
        timeout: float = 60,
    ) -> Function | Decorator:
        """Make a chat command of a typed function, which returns the reply: Markdown, or data.

        The docstring's first line describes it in `/help` and the menus. `role` is the least that
        may use it. A `private` reply is shown only to the sender, where the platform can do that.
        """
        declare = self._handler(OnCommand(private), name, role, timeout)
        return declare(function) if function else declare

    def on_message(
        self,
        pattern: str | re.Pattern[str],
        *,
        bots: bool = False,
        at: str | Iterable[str] | None = None,
        name: str | None = None,
        role: Role | None = None,
        timeout: float = 60,
    ) -> Decorator:
        """Run a function when `re.search` finds the pattern in a member's message.

        The bot need not be mentioned, and the function may take the `re.Match`. With `bots`, it
        hears other apps too: all of them, unless it is given a `role`.
        """
        return self._handler(OnMessage.read(pattern, bots, at), name, role, timeout)

    def on_reaction(
        self,
        emoji: str,
        *,
        at: str | Iterable[str] | None = None,
        name: str | None = None,
        role: Role = "member",
        timeout: float = 60,
    ) -> Decorator:
        """Run a function when a member reacts with this emoji, given by its name or as itself."""
        return self._handler(OnReaction.read(emoji, at), name, role, timeout)

    @overload
    def on_join(self, function: Function, /) -> Function: ...
    @overload
    def on_join(
        self,
        /,
        *,
        at: str | Iterable[str] | None = None,
        name: str | None = None,
        role: Role | None = None,
        timeout: float = 60,
    ) -> Decorator: ...
    def on_join(
        self,
        function: Function | None = None,
        /,
        *,
        at: str | Iterable[str] | None = None,
        name: str | None = None,
        role: Role | None = None,
        timeout: float = 60,
    ) -> Function | Decorator:
        """Run a function when someone joins a channel or a group: anyone, without a `role`."""
        declare = self._handler(OnJoin.read(at), name, role, timeout)
        return declare(function) if function else declare

    def on_hook(
        self, hook: str, *, name: str | None = None, role: Role = "member", timeout: float = 60
    ) -> Decorator:
        """Run a function when the config's `[hooks.NAME]` is called, in place of the hook's turn.

        The function may take the payload, as a `dict` or as a pydantic model.
        """
        return self._handler(OnHook.read(hook), name, role, timeout)

    def every(
        self,
        cron: str,
        *,
        to: str,
        timezone: str | None = None,
        name: str | None = None,
        role: Role = "member",
        timeout: float = 60,
    ) -> Decorator:
        """Run a function at the times of a cron expression, on one replica, and reply at `to`.

        It runs as the person `timer:NAME`, who has the `role`.
        """
        return self._handler(OnTimer.read(cron, to, timezone), name, role, timeout)

    def before_message(self, function: Check[PendingMessage], /) -> Check[PendingMessage]:
        """Have a function see each message before an agent does. If it raises, that is a veto.

        Raise `Refused` to tell the sender why.
        """
        return self._add(Guard(PendingMessage, function))

    def before_tool(self, function: Check[PendingCall], /) -> Check[PendingCall]:
        """Have a function see each tool call before it runs. If it raises, the call is vetoed.

        Raise `Refused` to tell the model why.
        """
        return self._add(Guard(PendingCall, function))

    def _handler(
        self, trigger: Trigger, name: str | None, role: Role | None, timeout: float
    ) -> Decorator:
        return lambda function: self._add(declare_handler(function, trigger, name, role, timeout))

    def _add(self, declared: D) -> D:
        if not isinstance(declared, Tool):
            MADE.get([]).append(declared)
        return declared


class Declarations(Decorators):
    """Keeps what its decorators are given. A `Bot` is one, so its file can be a plugin too."""

    def __init__(self) -> None:
        self._declared: list[Declared] = []

    def _add(self, declared: D) -> D:
        self._declared.append(declared)
        return declared


_OF_PLUGINS = Decorators()
command = _OF_PLUGINS.command
on_message = _OF_PLUGINS.on_message
on_reaction = _OF_PLUGINS.on_reaction
on_join = _OF_PLUGINS.on_join
on_hook = _OF_PLUGINS.on_hook
every = _OF_PLUGINS.every
before_message = _OF_PLUGINS.before_message
before_tool = _OF_PLUGINS.before_tool
