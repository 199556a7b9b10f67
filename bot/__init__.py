"""Puts adapters, agents and bindings together into a bot."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.adapters.markdown import escape
    from trunkline.adapters.messages import Button
    from trunkline.bot.app.bot import Bot
    from trunkline.bot.chat.context.context import Context
    from trunkline.bot.chat.context.posting import SentPost
    from trunkline.bot.chat.context.reading import ChatFile, ChatMessage
    from trunkline.bot.chat.context.state import State
    from trunkline.bot.chat.declarations.decorators import (
        before_message,
        before_tool,
        command,
        every,
        on_hook,
        on_join,
        on_message,
        on_reaction,
    )
    from trunkline.bot.chat.declarations.guards import PendingCall, PendingMessage
    from trunkline.bot.chat.declarations.handlers import CommandContext
    from trunkline.bot.chat.workflows.workflow import Approval, Workflow
    from trunkline.bot.errors import ContextError, Refused, StepFailed, StepUnknown

__all__ = [
    "Approval",
    "Bot",
    "Button",
    "ChatFile",
    "ChatMessage",
    "CommandContext",
    "Context",
    "ContextError",
    "PendingCall",
    "PendingMessage",
    "Refused",
    "SentPost",
    "State",
    "StepFailed",
    "StepUnknown",
    "Workflow",
    "before_message",
    "before_tool",
    "command",
    "escape",
    "every",
    "on_hook",
    "on_join",
    "on_message",
    "on_reaction",
]

_HOMES = {
    "Approval": "chat.workflows.workflow",
    "Bot": "app.bot",
    "Button": "trunkline.adapters.messages",
    "ChatFile": "chat.context.reading",
    "ChatMessage": "chat.context.reading",
    "CommandContext": "chat.declarations.handlers",
    "Context": "chat.context.context",
    "ContextError": "errors",
    "PendingCall": "chat.declarations.guards",
    "PendingMessage": "chat.declarations.guards",
    "Refused": "errors",
    "SentPost": "chat.context.posting",
    "State": "chat.context.state",
    "StepFailed": "errors",
    "StepUnknown": "errors",
    "Workflow": "chat.workflows.workflow",
    "before_message": "chat.declarations.decorators",
    "before_tool": "chat.declarations.decorators",
    "command": "chat.declarations.decorators",
    "escape": "trunkline.adapters.markdown",
    "every": "chat.declarations.decorators",
    "on_hook": "chat.declarations.decorators",
    "on_join": "chat.declarations.decorators",
    "on_message": "chat.declarations.decorators",
    "on_reaction": "chat.declarations.decorators",
}

if not TYPE_CHECKING:  # with it in view, a type checker would accept any name

    def __getattr__(name: str) -> object:
        """Import a name on first use, since `trunkline --help` imports this package too."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _HOMES[name]
        module = home if home.startswith("trunkline.") else f"{__name__}.{home}"
        return getattr(import_module(module), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
