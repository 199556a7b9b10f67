"""The commands that a bot's author has declared, beside the built-in ones."""

import json
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from dataclasses import is_dataclass
from functools import partial

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from trunkline.adapters.markdown import code_block
from trunkline.bindings.errors import ConfigError
from trunkline.bot.chat.commands.builtin import BUILT_IN
from trunkline.bot.chat.declarations.arguments import read_arguments
from trunkline.bot.chat.declarations.decorators import (
    YIELDS,
    Broke,
    CommandContext,
    DeclaredCommand,
    call_within,
)
from trunkline.bot.chat.declarations.plugins import Plugins
from trunkline.bot.engine.posts import Post
from trunkline.bot.engine.work import WORK
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.commands import Command, CommandCall, Registry
from trunkline.bot.store.writes import Mark

_ELSEWHERE = ("trunkline", "exit", "quit")
"""Slack's way to any command, and the ways out of `trunkline chat`."""


def all_commands(plugins: Plugins) -> Registry:
    taken = {*Registry(BUILT_IN).names, *_ELSEWHERE}
    for each in plugins.commands:
        if each.name in taken:
            raise ConfigError(f"The command name /{each.name} is taken. Rename yours.")
        taken.add(each.name)
    return Registry([*BUILT_IN, *map(_command, plugins.commands)])


def _command(declared: DeclaredCommand) -> Command:
    first = next((each for each in declared.parameters if not each.is_option), None)
    choices = list(first.choices) if first else []
    return Command(
        name=declared.name,
        description=declared.description,
        run=partial(_run, declared),
        usage=declared.usage,
        role=declared.role,
        secret=declared.private,
        suggest=(lambda parts, role: choices) if choices else None,
    )


async def _run(declared: DeclaredCommand, call: CommandCall) -> Post | str:
    job, origin, name = call.job, call.origin, f"/{declared.name}"
    if job.lease.mark:
        raise BadCommand(
            f"I was interrupted while {name} ran, so its outcome is unknown. It was not run again."
        )
    try:
        arguments = read_arguments(declared.parameters, call.arguments)
    except BadCommand as error:
        raise BadCommand(f"{error}\nUsage: {name} {declared.usage}".strip()) from None
    # A channel's messages wait for its commands, so one that may be slow moves to its own lane.
    item, lane = job.lease.item, f"command/{origin.key}"
    if item.lane != lane and not origin.collect:
        job.add(WORK.decode(item.body).enqueue("control", lane, item.key))
        return ""
    if declared.wants_context:
        role = await call.parts.access.role(origin) or "member"
        context = CommandContext(person=origin.person, role=role, conversation=origin.conversation)
        arguments |= dict.fromkeys(declared.wants_context, context)
    await job.commit(Mark("started"))
    try:
        answer = await call_within(declared.timeout, partial(declared.function, **arguments), name)
    except Broke as broke:
        raise BadCommand(f"{name} {broke}. The bot's log has more.") from None
    text = "" if answer is None else call.parts.kit.redact(_as_markdown(answer, name))
    return Post(text=text.encode(errors="replace").decode() if text.strip() else "Done.")


def _as_markdown(answer: object, name: str) -> str:
    """Data is shown as JSON, unless its class says how it is to be shown."""
    if isinstance(answer, Iterator | AsyncIterator):
        raise BadCommand(f"What {name} returned {YIELDS}")
    is_data = isinstance(answer, Collection | BaseModel) or is_dataclass(answer)
    if not is_data or type(answer).__str__ not in (object.__str__, BaseModel.__str__):
        return str(answer)
    try:
        plain = to_jsonable_python(answer, fallback=_plainer)
        return code_block(json.dumps(plain, indent=2, ensure_ascii=False), "json")
    except ValueError as error:  # it holds itself, or bytes that are no text
        raise BadCommand(f"{name} ran, but what it returned is not JSON: {error}.") from None


def _plainer(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Collection) else str(value)
