"""Where a session's commands run, and running one there."""

import asyncio
import logging
from dataclasses import replace
from typing import cast

from pydantic import JsonValue

from trunkline.agents.executors.protocol import BotExecutor, OutcomeUnknown
from trunkline.agents.executors.scripts import MAX_STREAM, Executed, Execution
from trunkline.agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import nearest
from trunkline.bindings.levels import Position
from trunkline.bot.chat.turns.host import remote_cwd
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.shell.ending import INCOMPLETE, NOT_RUN, TIMED_OUT, Ending
from trunkline.bot.features.shell.script import Script
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

_TOO_LONG = "Stopped after {:g} s. If it needs longer, give --timeout."
_CUT = f"The output was over {MAX_STREAM >> 20} MiB, so its middle is left out. Write it to a file."


async def place_of(parts: Services, origin: Origin, session: str) -> ToolContext:
    """What the session's `bash` tool would be given at this moment."""
    id = SessionId.parse(session)
    now = await parts.choices.at(Position(id.delivery, id.number), origin.options)
    if not now.definition or any(r.lock and r.lock.stale for r in now.resolved.values()):
        raise BadCommand(
            f"A lock on {session} names something that no longer exists. "
            f"`trunkline bindings explain {session}` shows it."
        )
    toolserver = now.definition.toolserver
    return ToolContext(
        session=session,
        conversation=origin.conversation,
        person=origin.person,
        cwd=remote_cwd(parts, origin, now.cwd) if toolserver else now.cwd,
        executor=parts.executors[toolserver],
        env=now.setup.env,
    )


async def shell_tools(parts: Services) -> dict[str, Tool]:
    """The tools that take `bash`'s arguments."""
    groups = [await parts.mcp.tools(), *parts.kit.tools.values()]
    return {tool.name: tool for group in groups for tool in group if _takes_a_command(tool)}


def _takes_a_command(tool: Tool) -> bool:
    required = _named(tool, "required")
    return "command" in _named(tool, "properties") and required <= {"command", "timeout"}


def _named(tool: Tool, key: str) -> set[str]:
    names = tool.spec.parameters.get(key)
    return set(map(str, names)) if isinstance(names, list | dict) else set()


async def other_tool(parts: Services, name: str) -> Tool | None:
    """None is `bash` itself."""
    if name.lower() == "bash":
        return None
    tools = {key.lower(): tool for key, tool in (await shell_tools(parts)).items()}
    if name.lower() not in tools:
        raise BadCommand(f"No tool named {name} takes bash's arguments. {nearest(name, tools)}")
    return tools[name.lower()]


async def perform(parts: Services, place: ToolContext, what: Script, tool: Tool | None) -> Ending:
    timeout = what.timeout or parts.config.tables.shell.timeout
    try:
        if tool:
            ending = await _call(tool, place, what, timeout)
        else:
            ending = await _execute(place, what, timeout)
    except OutcomeUnknown as error:
        ending = Ending(INCOMPLETE, str(error))
    except ToolError as error:
        ending = Ending(NOT_RUN, str(error))
    return await asyncio.to_thread(_redacted, parts, ending)


async def _execute(place: ToolContext, what: Script, timeout: float) -> Ending:
    execution = Execution(
        command=what.command,
        directory=what.directory,
        env={**place.env, "OLDPWD": what.previous} if what.previous else place.env,
        timeout=what.timeout,
        is_followed=what.is_followed,
    )
    executed = await cast(BotExecutor, place.executor).execute(execution, place.cwd)
    if executed.status is None:
        return Ending(TIMED_OUT, _TOO_LONG.format(timeout), executed)
    if not executed.directory and executed.stderr:  # the sandbox says why it did not start
        return Ending(NOT_RUN, "The command did not run.", executed)
    if not executed.directory:
        gone = f"The command did not run: {what.directory} is gone, or cannot be entered."
        return Ending(NOT_RUN, gone, is_stranded=True)
    if executed.is_cut:
        return Ending(executed.status or INCOMPLETE, _CUT, executed)
    return Ending(executed.status, "", executed)


async def _call(tool: Tool, place: ToolContext, what: Script, timeout: float) -> Ending:
    """A tool gives a text, which is an error or is not, and never a directory."""
    arguments: dict[str, JsonValue] = {"command": what.command}
    if what.timeout and "timeout" in _named(tool, "properties"):
        arguments["timeout"] = what.timeout
    if what.directory != ".":
        (inside,) = await place.executor.resolve([what.directory], place.cwd)
        place = replace(place, cwd=place.cwd / inside)
    tool.convert(arguments)  # these two refuse wrong arguments before anything runs
    await tool.subjects(arguments, place)
    try:
        async with asyncio.timeout(timeout) as deadline:
            output = await tool.run(arguments, place)
    except ToolError as error:
        output = ToolOutput(str(error), is_error=True)
    except (Exception, SystemExit) as error:
        if deadline.expired():
            return Ending(TIMED_OUT, _TOO_LONG.format(timeout))
        logger.exception("%s: the tool %s failed", what.session, tool.name)
        output = ToolOutput(f"{tool.name} failed: {type(error).__name__}: {error}", is_error=True)
    text = output.text.encode(errors="replace")
    if len(text) > MAX_STREAM:
        text = text[: MAX_STREAM // 2] + b"\n" + text[-MAX_STREAM // 2 :]
        return Ending(INCOMPLETE, _CUT, Executed(stdout=text))
    if output.is_error:
        return Ending(1, "", Executed(stderr=text))
    return Ending(0, "", Executed(stdout=text))


def _redacted(parts: Services, ending: Ending) -> Ending:
    """The output passes through the store, where the config's secrets must not be."""

    def redact(data: bytes) -> bytes:
        text = parts.kit.redact(data.decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")

    executed = ending.executed
    executed = replace(executed, stdout=redact(executed.stdout), stderr=redact(executed.stderr))
    return replace(ending, note=parts.kit.redact(ending.note), executed=executed)
