"""Records what started a handler, and builds its arguments from that: alike on every replay."""

import re
from collections.abc import Iterable, Mapping
from typing import get_args

from pydantic import JsonValue, ValidationError
from pydantic_core import to_json

from trunkline.adapters.messages import PastMessage
from trunkline.agents.tools.tool import describe
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.chat.declarations.arguments import read_arguments
from trunkline.bot.chat.declarations.handlers import CommandContext, DeclaredHandler, Given
from trunkline.bot.chat.declarations.triggers import Kind
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand


@value_class(kw_only=True)
class Found:
    """Says where a pattern matched. It has the pattern, which a later release may change."""

    value: str
    flags: int
    start: int

    def in_text(self, text: str) -> re.Match[str] | None:
        return re.compile(self.value, self.flags).match(text, self.start)


@value_class(kw_only=True)
class Cause:
    """Holds what started a handler. It is stored, so fields may only be added."""

    kind: Kind
    trigger: str = ""
    """The `key` of the handler, which tells apart the decorators on one function."""
    text: str = ""
    """What was typed after a command's name."""
    message: PastMessage | None = None
    """The message that matched, was reacted to, or gave the command."""
    found: Found | None = None
    payload: JsonValue = None
    """A hook's."""
    addressed: bool = False
    """Whether the person called the bot, and so expects to hear of a refusal."""


def find_handler(
    handlers: Iterable[DeclaredHandler], name: str, cause: Cause
) -> DeclaredHandler | None:
    """Find the handler that stored work is for. If its decorator has changed, the name decides."""
    named = [each for each in handlers if each.name == name and each.trigger.kind == cause.kind]
    exact = (each for each in named if each.key == cause.trigger)
    ladder = (None, *get_args(Role))
    return next(exact, max(named, key=lambda each: ladder.index(each.role), default=None))


def approvers_of(handler: DeclaredHandler, origin: Origin) -> tuple[str, ...]:
    """List the people who approved this run, if a rule held it."""
    approved = origin.approval_of(held_as(handler))
    return approved.by if approved else ()


def held_as(handler: DeclaredHandler) -> str:
    """Give the name under which a run waits for approval."""
    return f"{'command' if handler.trigger.kind == 'command' else 'handler'} {handler.name}"


def arguments_for(
    handler: DeclaredHandler, cause: Cause, origin: Origin, role: Role | None, context: object
) -> dict[str, object]:
    """Give each parameter its value, or raise `BadCommand`. `context` may be a `Workflow`."""
    values: Mapping[Given, object] = {
        "Context": context,
        "Workflow": context,
        "CommandContext": CommandContext(
            person=origin.person,
            role=role or "member",
            conversation=origin.conversation,
            approved_by=approvers_of(handler, origin),
        ),
        "match": _match(cause) if "match" in handler.given.values() else None,
        "payload": read_payload(handler, cause.payload),
    }
    given = {name: values[what] for name, what in handler.given.items()}
    return typed_arguments(handler, cause.text) | given


def typed_arguments(handler: DeclaredHandler, text: str) -> dict[str, object]:
    """Read what was typed after a command's name, or raise `BadCommand` with its usage."""
    try:
        return read_arguments(handler.parameters, text)
    except BadCommand as error:
        raise BadCommand(f"{error}\nUsage: {handler.title} {handler.usage}".strip()) from None


def read_payload(handler: DeclaredHandler, payload: JsonValue) -> object:
    """Read a hook's payload as the type that the handler takes, or raise `BadCommand`."""
    if handler.payload is None:
        return None
    try:  # as JSON, in which a strict model takes a date as text
        return handler.payload.validate_json(to_json(payload))
    except ValidationError as error:
        raise BadCommand(f"The payload does not fit {handler.title}: {describe(error)}") from None


def _match(cause: Cause) -> re.Match[str]:
    if match := cause.found and cause.message and cause.found.in_text(cause.message.text):
        return match
    raise BadCommand("The message that started this has since been erased.")
