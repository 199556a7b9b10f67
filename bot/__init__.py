"""Puts adapters, agents and bindings together into a bot."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.bot.app.bot import Bot
    from trunkline.bot.chat.declarations.decorators import (
        CommandContext,
        PendingCall,
        PendingMessage,
        before_message,
        before_tool,
        command,
    )
    from trunkline.bot.errors import Refused

__all__ = [
    "Bot",
    "CommandContext",
    "PendingCall",
    "PendingMessage",
    "Refused",
    "before_message",
    "before_tool",
    "command",
]

_HOMES = {
    "Bot": "app.bot",
    "CommandContext": "chat.declarations.decorators",
    "PendingCall": "chat.declarations.decorators",
    "PendingMessage": "chat.declarations.decorators",
    "Refused": "errors",
    "before_message": "chat.declarations.decorators",
    "before_tool": "chat.declarations.decorators",
    "command": "chat.declarations.decorators",
}

if not TYPE_CHECKING:  # with it in view, a type checker would accept any name

    def __getattr__(name: str) -> object:
        """Import a name on first use, since `trunkline --help` imports this package too."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
