"""Describes a handler: an author's function, what starts it, and what its parameters ask for."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

from trunkline.agents.tools.tool import hints_of
from trunkline.bindings.errors import ConfigError, capital, nearest
from trunkline.bindings.roles import Role
from trunkline.bot.chat.declarations.arguments import Parameter, bare_type
from trunkline.bot.chat.declarations.calling import Function, is_generator
from trunkline.bot.chat.declarations.triggers import OnCommand, Trigger
from trunkline.bot.engine.posts import digest

YIELDS = "is a generator, but a command has one reply. Join what it yields, and return that."

Given = Literal["Context", "Workflow", "CommandContext", "match", "payload"]
"""What the bot can pass to a parameter, which asks for it by its type."""

_ONLY_FOR: dict[Given, tuple[str, str]] = {
    "CommandContext": ("command", "Only a command gets a CommandContext. Take a Context."),
    "match": ("message", "Only on_message gives a match."),
    "payload": ("hook", "Only on_hook gives a payload."),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandContext:
    """Says who gave a command, and where. A command gets it through a parameter of this type."""

    person: str
    """Such as `slack:U01`."""
    role: Role
    """Theirs, there and at this moment."""
    conversation: str
    """The delivery ID, such as `slack:C01`."""
    approved_by: tuple[str, ...] = ()
    """The people who approved this command, in order. It is empty if it needed nobody's."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class DeclaredHandler:
    """Holds a function that a decorator has checked. Each decorator in a stack makes one."""

    name: str
    trigger: Trigger
    key: str
    """A digest of the trigger as the author wrote it."""
    role: Role | None
    """The least that may start it. With None, that is a member, or else any bot or newcomer."""
    timeout: float
    function: Function
    given: Mapping[str, Given]
    """What to pass to each parameter that asks for something by its type."""
    parameters: tuple[Parameter, ...] = ()
    """Those of a command that people type."""
    payload: TypeAdapter[object] | None = None
    """What reads a hook's payload, if it takes one."""
    below: "DeclaredHandler | None" = field(default=None, repr=False)
    """What the next decorator down made of the same function."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the function, as a tool, another handler or a test may."""
        return self.function(*arguments, **named)

    @property
    def title(self) -> str:
        """What messages call it, in the middle of a sentence."""
        return _title(self.name, self.trigger)

    @property
    def usage(self) -> str:
        return " ".join(parameter.usage for parameter in self.parameters)

    @property
    def description(self) -> str:
        return (inspect.getdoc(self.function) or self.name).partition("\n")[0].removesuffix(".")

    @property
    def is_private(self) -> bool:
        return isinstance(self.trigger, OnCommand) and self.trigger.private

    @property
    def wants_context(self) -> bool:
        return "Context" in self.given.values()

    @property
    def is_workflow(self) -> bool:
        return "Workflow" in self.given.values()


def declare_handler(
    function: Function, trigger: Trigger, name: str | None, role: Role | None, timeout: float
) -> DeclaredHandler:
    """Check a function and its decorator's options, or raise `ConfigError` with the fix."""
    what = "command" if trigger.kind == "command" else "handler"
    if isinstance(function, str):
        raise ConfigError(f"Give a {what}'s name as name={function!r}.")
    if not callable(function):
        raise ConfigError(f"A {what} must be a function, and this is a {type(function).__name__}.")
    below = function if isinstance(function, DeclaredHandler) else None
    function = below.function if below else function
    called = (name or getattr(function, "__name__", "")).removeprefix("/").lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", called):
        fix = "must be a letter, and then up to 31 letters, digits, _ or -. Give one as name="
        raise ConfigError(f"The {what} name {called!r} {fix}.")
    title = _title(called, trigger)
    if role not in get_args(Role) and not (role is None and trigger.kind in ("message", "join")):
        hint = nearest(str(role), get_args(Role))
        raise ConfigError(f"{capital(title)}: there is no role {role}. {hint}")
    if not timeout > 0:
        raise ConfigError(f"{capital(title)}: its timeout must be more than 0 seconds.")
    if is_generator(function):
        raise ConfigError(f"{capital(title)} {YIELDS.replace('command', what)}")
    signature = _Signature(function, trigger, called)
    return DeclaredHandler(
        name=called,
        trigger=trigger,
        key=digest(trigger),
        role=role,
        timeout=timeout,
        function=function,
        given=signature.given,
        parameters=tuple(signature.typed),
        payload=signature.payload,
        below=below,
    )


def _title(name: str, trigger: Trigger) -> str:
    return f"/{name}" if trigger.kind == "command" else f"the handler {name}"


class _Signature:
    """Sorts a function's parameters by where their values come from."""

    def __init__(self, function: Function, trigger: Trigger, name: str) -> None:
        self.given: dict[str, Given] = {}
        self.typed: list[Parameter] = []
        self.payload: TypeAdapter[object] | None = None
        self._kind, self._name, self._title = trigger.kind, name, _title(name, trigger)
        hints = hints_of(function, capital(self._title))
        for each in inspect.signature(function).parameters.values():
            by_name = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if each.name not in hints or not by_name:
                fix = "must be a named one with a type annotation"
                raise ConfigError(f"The parameter {each.name} of {self._title} {fix}.")
            self._add(each, hints[each.name])
        if fix := self._mistake(function):
            raise ConfigError(f"{capital(self._title)}: {fix}")

    def _add(self, parameter: inspect.Parameter, hint: Any) -> None:
        given = _asked_for(bare_type(hint))
        kind, fix = _ONLY_FOR.get(given, (self._kind, "")) if given else ("command", "")
        if given and kind == self._kind:
            self.given[parameter.name] = given
            if given == "payload":
                self.payload = TypeAdapter(bare_type(hint))
        elif self._kind == "command" and given != "match":
            self.typed.append(Parameter(parameter, hint, self._name))
        elif parameter.default is parameter.empty:  # with one, it may be for another decorator
            fix = fix or "A handler may take a Context or a Workflow."
            raise ConfigError(
                f"Nothing fills the parameter {parameter.name} of {self._title}. {fix} "
                "If it is for another decorator on that function, give it a default."
            )

    def _mistake(self, function: Function) -> str:
        given = list(self.given.values())
        if any(each.is_list for each in [p for p in self.typed if not p.is_option][:-1]):
            return "a list takes every word that is left, so put it last."
        if given.count("payload") > 1:
            return "a hook has one payload, so take one."
        if "Workflow" in given and "Context" in given:
            return "a Workflow is a Context already, so take only that."
        if "Workflow" in given and not inspect.iscoroutinefunction(function):
            return "a workflow must be an async def. So must a decorator's wrapper around it."
        return ""


def _asked_for(hint: Any) -> Given | None:
    kind = get_origin(hint) or hint
    if not isinstance(kind, type):
        return None
    # By name, since what runs a workflow imports this module.
    if kind.__module__.startswith("trunkline.") and kind.__name__ in get_args(Given):
        return cast("Given", kind.__name__)
    if kind is re.Match:
        return "match"
    return "payload" if issubclass(kind, Mapping | BaseModel) else None
