"""Reads, checks and runs a step's tool calls: in order, once each, and only if permitted."""

import asyncio
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any
from urllib.parse import unquote

from trunkline.agents.asks import Suspended, decision, own_decision
from trunkline.agents.endings import MAX_REPEATS
from trunkline.agents.log.entries import Asked, ToolFinished, ToolStarted, Warned
from trunkline.agents.log.fold import OpenCall, State
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.permissions import judge
from trunkline.agents.tools.builtin import cut_and_keep
from trunkline.agents.tools.tool import Tool, ToolError, ToolOutput
from trunkline.agents.turn import CallContext, Turn
from trunkline.bindings.errors import Unavailable, nearest

logger = logging.getLogger(__name__)

AT_ONCE = 16
_UNKNOWN = (
    "Work was interrupted while this call ran, so its outcome is unknown. It was not run "
    "again. Check what happened before you repeat it."
)
_COMBINERS = ("anyOf", "oneOf", "allOf")
_CONTAINERS: Mapping[type, str] = {list: "array", dict: "object"}


def ready(state: State, tools: Mapping[str, Tool]) -> list[OpenCall]:
    """Choose what to run now: one call that changes things, or the next few that only read."""

    def only_reads(call: OpenCall) -> bool:
        return call.call.name in tools and tools[call.call.name].read_only

    if late := [call for call in state.parked if not call.waiting]:
        return late[:1]
    unfinished = [call for call in state.step if not call.result]
    batch = list(takewhile(only_reads, unfinished)) or unfinished[:1]
    return [call for call in batch if not call.waiting][:AT_ONCE]


async def run(turn: Turn, batch: Sequence[OpenCall], tools: Mapping[str, Tool]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for call in batch:
                group.create_task(_run_one(turn, call, tools))
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def _run_one(turn: Turn, call: OpenCall, tools: Mapping[str, Tool]) -> None:
    session, name = turn.journal.log.id, call.call.name
    context = CallContext(
        session=session,
        conversation=session.partition("@")[0],
        person=turn.person,
        cwd=turn.assignment.cwd,
        executor=turn.assignment.executor,
        env=turn.assignment.env,
        turn=turn,
        call=call,
    )
    try:
        output = await _attempt(context, tools)
    except Suspended as suspended:
        turn.record(Asked(call=call.ref, asks=suspended.asks))
        return
    except ToolError as error:
        output = ToolOutput(str(error), is_error=True)
    except Unavailable:
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A tool that calls sys.exit, or awaits something cancelled, must not take us with it.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        logger.exception("%s: the tool %s failed", session, name)
        output = ToolOutput(f"{name} failed: {type(error).__name__}: {error}", is_error=True)
    _finish(turn, call, output)
    await turn.journal.log.flush()


async def _attempt(context: CallContext, tools: Mapping[str, Tool]) -> ToolOutput:
    turn, call = context.turn, context.call
    name, tool = call.call.name, tools.get(call.call.name)
    if call.started and not (tool and (tool.idempotent or tool.read_only)):
        turn.record(Warned(text=f"I was interrupted while {name} ran; its outcome is unknown."))
        raise ToolError(_UNKNOWN)
    if tool is None:
        raise ToolError(f"There is no tool named {name}. {nearest(name, tools)}")
    if turn.state.progress.repeats.get((name, call.call.arguments), 0) > MAX_REPEATS:
        raise ToolError("This call did not run: you have just made it several times.")
    arguments, text = read_call(call.call.arguments, tool.spec.parameters)
    if text != call.call.arguments:  # so that an approval's card shows what will run
        context = replace(context, call=replace(call, call=replace(call.call, arguments=text)))
    await _permit(context, tool, arguments)
    turn.record(ToolStarted(call=call.ref, tool=name, arguments=text))
    await turn.journal.log.flush()
    return await tool.run(arguments, context)


async def _permit(context: CallContext, tool: Tool, arguments: JsonObject) -> None:
    """Check that a call may run. Every kind of tool passes here, a subagent's too."""
    turn, schema = context.turn, tool.spec.parameters
    received = tool.convert(arguments)  # first, so that nobody is asked about what cannot run
    values = chain(values_of(arguments, schema), values_of(received, schema))
    subjects = await tool.subjects(arguments, context)
    tighter = (agent.permissions for agent in (*turn.ancestors, turn.agent))
    verdict = judge(tool, subjects, turn.toolkit.rules, *tighter, values=values)
    if verdict == "deny":
        raise ToolError(f"The permission rules deny this call to {tool.name}. Do not try again.")
    if turn.toolkit.guard:
        await turn.toolkit.guard(turn.agent.name, tool.name, arguments)
    # A decision stands even where the rules have since become more lenient.
    if (verdict == "ask" and not turn.approve_all) or own_decision(context, "approval"):
        decided = await decision(context, "approval", subjects=subjects)
        if not decided.approved:
            raise ToolError(f"This call was denied, and did not run. {decided.text}".strip())


def _finish(turn: Turn, call: OpenCall, output: ToolOutput) -> None:
    text, files, model = turn.toolkit.redact(output.text), output.files, turn.model
    if hidden := [file.name for file in files if not model.sees(file.media_type)]:
        unseen = f"{model.name} cannot see {', '.join(hidden)}."
        turn.record(Warned(text=unseen))
        text, files = f"{text}\n[{unseen}]", tuple(f for f in files if model.sees(f.media_type))
    turn.record(
        ToolFinished(
            call=call.ref,
            tool=call.call.name,
            text=cut_and_keep(turn, call.ref, text),
            is_error=output.is_error,
            media=turn.keep(files),
        )
    )


def read_call(text: str, schema: JsonObject) -> tuple[JsonObject, str]:
    """Parse the arguments that a model wrote. Their JSON is `text`, unless it was mended.

    Models often send a list or an object as a string of JSON. It is decoded wherever the schema
    takes that, and takes no string.
    """
    try:
        written = json.loads(text.strip() or "{}")
        arguments = _decoded(written, _Shape.of(schema, [schema]))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Send them again.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return arguments, text if arguments == written else json.dumps(arguments, ensure_ascii=False)


def values_of(arguments: JsonObject, schema: JsonObject) -> Iterator[str]:
    """List a call's values as text, however deep they lie, with the defaults that it uses."""
    return _values(arguments, _Shape.of(schema, [schema]))


@dataclass(frozen=True, slots=True)
class _Shape:
    """The schemas that one value may follow, with references and unions opened up."""

    root: JsonObject
    forms: list[Mapping[str, Any]]

    @classmethod
    def of(cls, root: JsonObject, schemas: list[Any]) -> "_Shape":
        forms: dict[int, Mapping[str, Any]] = {}
        while schemas:
            form = schemas.pop()
            if isinstance(form, Mapping) and id(form) not in forms:  # references can go in circles
                forms[id(form)] = form
                schemas.append(_follow(root, form.get("$ref")))
                schemas += [each for key in _COMBINERS for each in _listed(form.get(key))]
        return cls(root, list(forms.values()))

    def takes(self, kind: str) -> bool:
        return any(kind in _listed(form.get("type")) for form in self.forms)

    @property
    def names(self) -> set[str]:
        return {name for form in self.forms for name in _table(form.get("properties"))}

    def field(self, name: str) -> "_Shape":
        found = [
            _table(form.get("properties")).get(name, form.get("additionalProperties"))
            for form in self.forms
        ]
        return self.of(self.root, found)

    def item(self, index: int) -> "_Shape":
        found = []
        for form in self.forms:
            items = form.get("items")
            by_place = items if isinstance(items, list) else _listed(form.get("prefixItems"))
            found.append(by_place[index] if index < len(by_place) else items)
        return self.of(self.root, found)


def _decoded(value: object, shape: _Shape) -> object:
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") and not shape.takes("string"):
        with suppress(ValueError):  # the tool will say what it wanted instead
            inner = json.loads(value)
            value = inner if shape.takes(_CONTAINERS[type(inner)]) else value
    match value:
        case dict() if shape.forms:
            return {name: _decoded(each, shape.field(name)) for name, each in value.items()}
        case list() if shape.forms:
            return [_decoded(each, shape.item(index)) for index, each in enumerate(value)]
    return value


def _values(value: object, shape: _Shape) -> Iterator[str]:
    match value:
        case dict():
            names = shape.names
            for name, each in value.items():
                if name not in names:  # the model chose it, so it is a value too
                    yield name
                yield from _values(each, shape.field(name))
            for name in names - value.keys():
                for form in shape.field(name).forms:
                    yield from _values(form.get("default"), shape.field(name))
        case list():
            for index, each in enumerate(value):
                yield from _values(each, shape.item(index))
        case str():
            yield value
        case float() if value.is_integer():
            yield from (json.dumps(value), str(int(value)))
        case int() | float():
            yield json.dumps(value)


def _follow(root: JsonObject, reference: object) -> object:
    """Return what a reference such as `#/$defs/Host` points to."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    found: object = root
    for step in unquote(reference).split("/")[1:]:
        steps = {str(n): each for n, each in enumerate(found)} if isinstance(found, list) else found
        found = _table(steps).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
