"""Decides which tools an agent gets."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from trunkline.agents.agent import Agent
from trunkline.agents.files import DEFAULT_TOOLS
from trunkline.agents.permissions import is_denied
from trunkline.agents.tools.builtin import exit_tool, question, read_output, skill, todo
from trunkline.agents.tools.find import find_tools, with_finder
from trunkline.agents.tools.task import task, task_tool
from trunkline.agents.tools.tool import Tool
from trunkline.agents.turn import Toolkit, Turn
from trunkline.bindings.errors import ConfigError, nearest

_KERNEL = (exit_tool, find_tools, question, read_output, skill, task, todo)
KERNEL_TOOLS = tuple(tool.name for tool in _KERNEL)


def tools_for(turn: Turn) -> dict[str, Tool]:
    """List an agent's tools by name, the same for every speaker so that requests cache."""
    tools, referee, rules = own_tools(turn), turn.toolkit.referee, turn.toolkit.rules
    if not (referee or rules):
        return with_finder(turn, tools)
    offered = {
        name: tool
        for name, tool in tools.items()
        if not (rules and is_denied(tool, rules)) and (not referee or referee.offers(tool))
    }
    return {} if offered.keys() == {read_output.name} else with_finder(turn, offered)


def own_tools(turn: Turn) -> dict[str, Tool]:
    """List the tools that an agent would have in a place that denied it none."""
    if not turn.model.tools:
        return {}
    named = tuple(each for each in turn.agent.tools if isinstance(each, str))
    only = None if turn.toolkit.only is None else tuple(turn.toolkit.only)
    tools = [
        tool
        for group, tool in _available(turn)
        if _covers(named, group, tool.name) and (only is None or _covers(only, group, tool.name))
    ]
    tools += [each for each in turn.agent.tools if isinstance(each, Tool)]
    if turn.read_only:
        tools = [tool for tool in tools if tool.read_only]
    if tools:
        tools.append(read_output)
    if turn.goal.until_exit:
        tools.append(exit_tool)
    return {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}


def named_tools(agent: Agent, toolkit: Toolkit) -> list[tuple[str, Tool]]:
    """List the toolkit's tools that an agent's file gives it, each with its group."""
    named = tuple(each for each in agent.tools if isinstance(each, str))
    return [
        (group, tool)
        for group, tools in toolkit.tools.items()
        for tool in tools
        if _covers(named, group, tool.name) and (tool.read_only or not agent.read_only)
    ]


@lru_cache(maxsize=4096)
def _covers(patterns: tuple[str, ...], group: str, name: str) -> bool:
    if group == "team":  # a `read*` or a `search_*` that was written for other tools gains none
        return not {"*", group, name}.isdisjoint(map(str.lower, patterns))
    return any(p == group or fnmatchcase(name.lower(), p) for p in map(str.lower, patterns))


def _available(turn: Turn) -> Iterator[tuple[str, Tool]]:
    """Gather all tools by name. Ours come last, so that no server can stand in for one."""
    for group, tools in turn.toolkit.tools.items():
        yield from ((group, tool) for tool in tools)
    yield from (("", question), ("", todo))
    if turn.toolkit.skills:
        yield "", skill
    if len(turn.ancestors) < turn.toolkit.max_depth and (agents := turn.toolkit.subagents):
        if referee := turn.toolkit.referee:
            agents = {name: each for name, each in agents.items() if referee.offers_agent(name)}
        yield "", task_tool(agents)


def every_tool(toolkit: Toolkit) -> list[Tool]:
    return [*_KERNEL, *(tool for group in toolkit.tools.values() for tool in group)]


def check_tool_names(
    names: Iterable[object], toolkit: Toolkit, place: str, later: Sequence[str] = ()
) -> None:
    """Refuse a misspelt tool, which would be missing or unguarded. `later` are MCP prefixes."""
    known = {*(tool.name.lower() for tool in every_tool(toolkit)), *DEFAULT_TOOLS}
    for name in (each.lower() for each in names if isinstance(each, str)):
        if not any(fnmatchcase(each, name) for each in known) and not name.startswith(tuple(later)):
            raise ConfigError(f"{place}: there is no tool {name}. {nearest(name, known)}")
