"""Tells the rules and the features which handlers an author has declared for events."""

from collections.abc import Callable

from pydantic import JsonValue

from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import Origin
from trunkline.bot.store.writes import Enqueue


@value_class(kw_only=True)
class EventHandler:
    """Stands for a handler that is no command. A function under several decorators has several."""

    name: str
    role: Role | None
    """The least that may start it."""
    hook: str = ""
    """The name of the hook whose requests it takes, if any."""
    start: Callable[[Origin, JsonValue], Enqueue]
    """Makes the write that runs it on a payload, or raises `BadCommand` if that does not fit."""
