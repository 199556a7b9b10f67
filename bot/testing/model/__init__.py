"""Serves a model that says what a test tells it to, on all three wires."""

from trunkline.bot.testing.model.script import Asked, AskedMessage, Call, Failure, Reply
from trunkline.bot.testing.model.server import ScriptedModel

__all__ = ["Asked", "AskedMessage", "Call", "Failure", "Reply", "ScriptedModel"]
