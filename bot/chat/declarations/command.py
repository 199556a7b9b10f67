"""`@command`, which makes a chat command of a typed function."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args, get_type_hints, overload

from trunkline.bindings.errors import ConfigError, nearest
from trunkline.bindings.roles import Role
from trunkline.bot.chat.declarations.arguments import Parameter
from trunkline.bot.chat.declarations.calling import is_generator

Function = Callable[..., Any]

YIELDS = "is a generator, but a command has one reply. Join what it yields, and return that."


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandContext:
    """Who gave a command, and where. A command gets it through a parameter of this type."""

    person: str
    """Such as `slack:U01`."""
    role: Role
    """Theirs, there and at this moment."""
    conversation: str
    """The delivery ID, such as `slack:C01`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DeclaredCommand:
    name: str
    description: str
    role: Role
    private: bool
    timeout: float
    function: Function
    parameters: tuple[Parameter, ...]
    wants_context: tuple[str, ...]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """So that a tool, another command or a test can still call the function."""
        return self.function(*arguments, **named)

    @property
    def usage(self) -> str:
        return " ".join(parameter.usage for parameter in self.parameters)


@overload
def command(function: Function, /) -> Function: ...
@overload
def command(
    *, name: str | None = None, role: Role = "member", private: bool = False, timeout: float = 60
) -> Callable[[Function], Function]: ...
def command(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    role: Role = "member",
    private: bool = False,
    timeout: float = 60,
) -> Function | Callable[[Function], Function]:
    """Make a chat command of a typed function, which returns the reply: Markdown, or data.

    The docstring's first line describes it in `/help` and the menus. `role` is the least that
    may use it. A `private` reply is shown only to the sender, where the platform can do that.
    """
    declare = partial(declare_command, name=name, role=role, private=private, timeout=timeout)
    return declare(function) if function else declare


def declare_command(
    function: Function, *, name: str | None, role: Role, private: bool, timeout: float
) -> DeclaredCommand:
    if not callable(function):
        raise ConfigError(f"Give a command's name as name={function!r}.")
    called = (name or function.__name__).removeprefix("/").lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", called):
        fix = "must be a letter, and then up to 31 letters, digits, _ or -"
        raise ConfigError(f"The command name {called!r} {fix}.")
    if role not in get_args(Role):
        hint = nearest(str(role), get_args(Role))
        raise ConfigError(f"/{called}: there is no role {role}. {hint}")
    if not timeout > 0:
        raise ConfigError(f"/{called}: its timeout must be more than 0 seconds.")
    if is_generator(function):
        raise ConfigError(f"/{called} {YIELDS}")
    parameters, wants_context = _read_signature(function, called)
    return DeclaredCommand(
        name=called,
        description=(inspect.getdoc(function) or called).partition("\n")[0].removesuffix("."),
        role=role,
        private=private,
        timeout=timeout,
        function=function,
        parameters=tuple(parameters),
        wants_context=tuple(wants_context),
    )


def _read_signature(function: Function, name: str) -> tuple[list[Parameter], list[str]]:
    hints = get_type_hints(function, include_extras=True)
    parameters, wants_context = [], []
    for each in inspect.signature(function).parameters.values():
        by_name = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if each.name not in hints or not by_name:
            raise ConfigError(
                f"The parameter {each.name} of /{name} must be a named one with a type annotation."
            )
        if hints[each.name] is CommandContext:
            wants_context.append(each.name)
        else:
            parameters.append(Parameter(each, hints[each.name], name))
    if any(each.is_list for each in [p for p in parameters if not p.is_option][:-1]):
        raise ConfigError(f"/{name}: a list takes every word that is left, so put it last.")
    return parameters, wants_context
