"""`@before_message` and `@before_tool`: functions that see, and may veto, what comes next."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from trunkline.bindings.errors import ConfigError
from trunkline.bindings.roles import Role
from trunkline.bot.chat.declarations.calling import Broke, call_within, is_generator
from trunkline.bot.errors import Refused

GUARD_SECONDS = 10

T = TypeVar("T")
Check = Callable[[T], object]


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingMessage:
    """A message that an agent is about to read."""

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
    """A tool call that an agent or a subagent is about to make."""

    tool: str
    arguments: Mapping[str, Any]
    """As the model wrote them, with JSON in strings decoded. Changing this copy changes nothing."""
    agent: str
    person: str
    """Whose turn it is."""
    role: Role
    conversation: str


@dataclass(frozen=True, slots=True)
class Guard(Generic[T]):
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
        """So that decorators stack, and a test can call it."""
        return self.function(pending)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def before_message(function: Check[PendingMessage], /) -> Check[PendingMessage]:
    """Have a function see each message before an agent does. If it raises, the message is vetoed.

    Raise `Refused` to tell the sender why.
    """
    return Guard(PendingMessage, function)


def before_tool(function: Check[PendingCall], /) -> Check[PendingCall]:
    """Have a function see each tool call before it runs. If it raises, the call is vetoed.

    Raise `Refused` to tell the model why.
    """
    return Guard(PendingCall, function)


async def pass_guards(guards: Iterable[Guard[T]], pending: T) -> None:
    """Raises `Refused` unless every one lets it by."""
    for guard in guards:
        subject = f"The guard {guard.name}"
        try:
            said = await call_within(GUARD_SECONDS, partial(guard.function, pending), subject)
        except Broke as broke:
            raise Refused(f"{subject} {broke}, so this was not allowed.") from None
        if said is not None and said is not True:  # whoever returns False or a reason means no
            raise Refused(said if said and isinstance(said, str) else f"{subject} refused this.")
