"""Defines guards, which see each message or tool call before an agent acts on it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from trunkline.bindings.errors import ConfigError
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.chat.declarations.calling import CallFailed, call_within, is_generator
from trunkline.bot.errors import Refused

T = TypeVar("T")
Check = Callable[[T], object]

GUARD_SECONDS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingMessage:
    """Describes a message that an agent is about to read."""

    text: str
    files: tuple[str, ...]
    """The names of its attachments."""
    person: str
    """Who sent it, such as `slack:U01` or `hook:alerts`."""
    role: Role
    conversation: str
    """The delivery ID, such as `slack:C01`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingCall:
    """Describes a tool call that an agent or a subagent is about to make."""

    tool: str
    arguments: Mapping[str, Any]
    """As the model wrote them, with JSON in strings decoded. Changing this copy changes nothing."""
    agent: str
    person: str
    """Whose turn it is."""
    role: Role
    conversation: str


@value_class
class Guard(Generic[T]):
    """Holds a function that may veto what it `sees`."""

    sees: type[T]
    function: Check[T]

    def __post_init__(self) -> None:
        if is_generator(self.function):
            raise ConfigError(f"The guard {self.name} is a generator. Remove its yield.")
        try:
            inspect.signature(self.function).bind(None)
        except TypeError:
            fix = f"should take one argument, a {self.sees.__name__}"
            raise ConfigError(f"The guard {self.name} {fix}.") from None

    def __call__(self, pending: T) -> object:
        """Call the function, so that decorators stack and a test can use it."""
        return self.function(pending)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def title(self) -> str:
        return f"the guard {self.name}"


async def pass_guards(guards: Iterable[Guard[T]], pending: T) -> None:
    """Raise `Refused` unless every guard lets it by."""
    for guard in guards:
        subject = f"The guard {guard.name}"
        try:
            said = await call_within(GUARD_SECONDS, partial(guard.function, pending), subject)
        except CallFailed as failure:
            raise Refused(f"{subject} {failure}, so this was not allowed.") from None
        if said is not None and said is not True:  # whoever returns False or a reason means no
            raise Refused(said if said and isinstance(said, str) else f"{subject} refused this.")
