"""Defines a tool, and `@tool`, which makes one of a typed function."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints, overload

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json, to_jsonable_python

from trunkline.agents.models.protocol import JsonObject, ToolSpec
from trunkline.agents.threads import detached
from trunkline.bindings.errors import ConfigError, TrunklineError

if TYPE_CHECKING:
    from trunkline.agents.executors.protocol import Executor

Verdict = Literal["allow", "ask", "deny"]

_PREFIX = "argument_"
_RETURN_IT = "Collect what it yields in a list, and return that."


class ToolError(TrunklineError):
    """A call failed. The model reads the text, so it should say what to do differently."""


@dataclass(frozen=True, slots=True)
class File:
    """An image or a PDF for a model to look at."""

    name: str
    media_type: str
    data: bytes


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """What a tool returns when text alone is not enough."""

    text: str
    _: KW_ONLY
    is_error: bool = False
    files: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """Whom and where a call is for. A tool gets it through a parameter of this type."""

    session: str
    """The session's ID, such as `slack:C01@2`."""
    conversation: str
    """The delivery ID, such as `slack:C01`."""
    person: str
    """Whose turn it is, such as `slack:U01`."""
    cwd: Path
    executor: "Executor" = field(repr=False)
    """Where file tools and the shell run."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The session's own variables."""
    approved_by: tuple[str, ...] = ()
    """The people who approved this call, in order. It is empty if the call needed nobody's."""


class Supplied:
    """The base of a type whose parameters a bot fills in, and which no model sees."""


async def _no_subjects(arguments: JsonObject, context: ToolContext) -> Sequence[str]:
    return ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    """Something that a model can call."""

    spec: ToolSpec
    run: Callable[[JsonObject, ToolContext], Awaitable[ToolOutput]]
    """Checks the arguments, and raises `ToolError` if they are wrong."""
    read_only: bool = False
    """It changes nothing, so it may run beside others, and a read-only agent may have it."""
    idempotent: bool = False
    """It may run again when a crash left its outcome unknown. A read-only tool always may."""
    default: Verdict = "allow"
    """What holds when no permission rule matches."""
    needs_chat: bool = False
    """Whether it is offered only where people read the answer in a chat."""
    approver: str = ""
    """Who is asked when no rule asks, as a `Need` names them. By default, the bot's choice."""
    permission: str | None = None
    """A `[permissions]` key that covers it beside its own name, such as `write`."""
    subjects: Callable[[JsonObject, ToolContext], Awaitable[Sequence[str]]] = _no_subjects
    """What permission patterns are matched against: resolved paths, a command or a URL."""
    convert: Callable[[JsonObject], JsonObject] = dict
    """The arguments as its function will get them, defaults included. It raises as `run` does."""
    supplied: tuple[type[Supplied], ...] = ()
    """The types that its function takes from a bot."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def has_subjects(self) -> bool:
        """Whether it names what rules match. If not, they are tried on each of a call's values."""
        return self.subjects is not _no_subjects


Function = Callable[..., Any]


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, ask: bool = False, read_only: bool = False, idempotent: bool = False
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    ask: bool = False,
    read_only: bool = False,
    idempotent: bool = False,
) -> Tool | Callable[[Function], Tool]:
    """Make a tool of a typed function. Its docstring tells the model what it is for.

    Describe a parameter with `Annotated[str, Field(description=...)]`. A function that is not
    async runs in a thread. What it returns reaches the model as text, or else as JSON.
    """

    def declare(function: Function) -> Tool:
        if isinstance(function, str):
            raise ConfigError(f"Give a tool's name as name={function!r}.")
        if not (name or hasattr(function, "__name__")):
            kind = type(function).__name__
            raise ConfigError(f"A {kind} cannot be a tool. Write a function that calls it.")
        made = _wrap(function, name or function.__name__)
        default: Verdict = "ask" if ask else "allow"
        return replace(made, read_only=read_only, idempotent=idempotent, default=default)

    return declare(function) if function else declare


def _wrap(function: Function, name: str) -> Tool:
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise ConfigError(f"The tool name {name!r} must be 1 to 64 letters, digits, _ or -.")
    if inspect.isasyncgenfunction(function):
        raise ConfigError(f"The tool {name} is an async generator. {_RETURN_IT}")
    hints = hints_of(function, f"The tool {name}")
    wants_context: list[str] = []
    supplied: dict[str, type[Supplied]] = {}
    fields: dict[str, Any] = {}
    for parameter in inspect.signature(function).parameters.values():
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if parameter.name not in hints or not by_name:
            raise ConfigError(
                f"The parameter {parameter.name} of the tool {name} must be a named one "
                "with a type annotation."
            )
        if ToolContext in getattr(hints[parameter.name], "__mro__", ()):
            wants_context.append(parameter.name)
        elif Supplied in getattr(hints[parameter.name], "__mro__", ()):
            supplied[parameter.name] = hints[parameter.name]
        else:
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under its own name, a parameter such as `schema` would collide with pydantic's.
            hint: Any = hints[parameter.name]
            aliased = Annotated[hint, Field(alias=parameter.name)]
            fields[f"{_PREFIX}{parameter.name}"] = (aliased, default)
    try:
        signature = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        parameters = signature.model_json_schema()
    except PydanticUserError as error:
        unfit = (key for key, (hint, _) in fields.items() if not _has_schema(hint))
        raise ConfigError(
            f"No model can give the parameter {next(unfit, '').removeprefix(_PREFIX)} of the tool "
            f"{name}. Give it a type that JSON can hold, such as str, int or a pydantic model."
        ) from error

    def read(arguments: JsonObject) -> dict[str, object]:
        try:
            valid = signature.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(f"Wrong arguments for {name}: {describe(error)}") from None
        return {key.removeprefix(_PREFIX): value for key, value in valid}

    def convert(arguments: JsonObject) -> JsonObject:
        plain: JsonObject = to_jsonable_python(read(arguments), bytes_mode="hex", fallback=str)
        return plain

    async def run(arguments: JsonObject, context: ToolContext) -> ToolOutput:
        if any(hints[each] is ToolContext for each in wants_context):
            await _make_cwd(context)
        given = {key: _supply(kind, name, context) for key, kind in supplied.items()}
        call = partial(
            function, **read(arguments), **given, **dict.fromkeys(wants_context, context)
        )
        value = call() if inspect.iscoroutinefunction(function) else await detached(call, name=name)
        value = await value if inspect.isawaitable(value) else value
        if inspect.isasyncgen(value):
            raise TypeError(f"it returned an async generator. {_RETURN_IT}")
        if inspect.isgenerator(value):  # its body has yet to run, and may block
            value = await detached(partial(list, value), name=name)
        return _output(value)

    for schema in (parameters, *parameters["properties"].values()):
        schema.pop("title", None)  # titles repeat the names, and every request pays for them
    spec = ToolSpec(name, inspect.getdoc(function) or name, parameters)
    return Tool(spec=spec, run=run, convert=convert, supplied=tuple(supplied.values()))


def hints_of(function: Function, subject: str) -> dict[str, Any]:
    """Read an author's annotations, or raise `ConfigError` if it is no function to declare."""
    if not (inspect.isroutine(function) or hasattr(function, "__annotations__")):
        kind = type(function).__name__
        raise ConfigError(f"{subject} cannot be a {kind}. Write a function that calls it.")
    hints = get_type_hints(function, include_extras=True)
    if "self" in inspect.signature(function).parameters and "self" not in hints:
        fix = "Declare the method of an instance, below the class, or make it a function."
        raise ConfigError(f"{subject} takes self, which nothing fills. {fix}")
    return hints


def _has_schema(hint: Any) -> bool:
    try:
        create_model("probe", value=(hint, ...)).model_json_schema()
    except PydanticUserError:
        return False
    return True


def _supply(kind: type[Supplied], name: str, context: ToolContext) -> Supplied:
    """Find a parameter's value among those that a bot has put in the `CallContext`."""
    for each in getattr(context, "supplied", ()):
        if isinstance(each, kind):
            return each
    raise ToolError(f"{name} takes a {kind.__name__}, so it works only in a bot.")


async def _make_cwd(context: ToolContext) -> None:
    """Have the executor make a new channel's directory. A relative one is on another machine."""
    if context.cwd.is_absolute() and not await asyncio.to_thread(context.cwd.is_dir):
        with suppress(ToolError):  # the function may not need it, and fails by itself if it does
            await context.executor.resolve(["."], context.cwd)


def describe(error: ValidationError) -> str:
    """Describe a validation error in one line that a model can act on."""
    return "; ".join(
        f"{'.'.join(map(str, mistake['loc'])) or 'the value'}: {mistake['msg']}"
        for mistake in error.errors()
    )


def _output(value: object) -> ToolOutput:
    match value:
        case ToolOutput():
            return value
        case str():
            return ToolOutput(value)
        case None:
            return ToolOutput("Done.")
        case _:
            return ToolOutput(to_json(value, fallback=str).decode())
