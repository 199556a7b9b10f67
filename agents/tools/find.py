"""Leaves tools out of a request when there are many, and declares `find_tools`, which loads them.

Only the request changes: a tool that is left out can still be called. What is loaded is read from
the history, so it lasts exactly as long as the result that says so.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from trunkline.agents.messages import AssistantMessage, Message, ToolCall, ToolResult
from trunkline.agents.permissions import is_denied
from trunkline.agents.tools.tool import Tool, tool
from trunkline.agents.turn import CallContext, Turn

FEW = 40
MANY = 100
MANY_BYTES = 40_000
"""Tools are left out past `MANY`, or past `FEW` that weigh this. Each load forfeits the cached
history, which costs more than sending fewer would."""
MOST_LOADED = 30
LOADED_AT_ONCE = 5
MOST_NAMED = 15
_OVERVIEW_BYTES = 1500
_LOADED = "Loaded, best match first: "
_OTHERS = "These match less well. To load some, give their names as the query: "
_NOTHING = "No tool that you may use matches. Try other words, such as those in my description."
_NAME_WORD = re.compile(r"[A-Z][A-Z\d]*(?![a-z])|[A-Z]?[a-z][a-z\d]*|\d+")
_SAYS_NOTHING = frozenset(
    "a add all and by create delete for from get list of read remove set to update".split()  # noqa: SIM905
)


@tool(read_only=True)
async def find_tools(
    context: CallContext,
    query: Annotated[str, Field(description="An action and its object, or tools' names.")],
) -> str:
    """Load tools that are not listed here. Search before you say that you cannot do something."""
    from trunkline.agents.toolbox import tools_for  # it offers this tool, which searches the rest

    turn, found = context.turn, list[Tool]()
    for each in await matches(turn, tools_for(turn), query):
        if not (turn.toolkit.referee and await turn.toolkit.referee.bars(each)):
            found.append(each)
        if len(found) == MOST_NAMED:
            break
    return report(found)


def is_finder(tool: Tool | None) -> bool:
    """Say whether it is our `find_tools`, and not a plugin's."""
    return tool is not None and tool.run is find_tools.run


def with_finder(turn: Turn, tools: dict[str, Tool]) -> dict[str, Tool]:
    """Add `find_tools` if there are many tools, unless it is denied or its name is taken."""
    if len(tools) <= FEW or find_tools.name in tools:
        return tools
    referee, left_out = turn.toolkit.referee, _left_out(turn, tools)
    if not left_out or _is_denied(turn, find_tools) or (referee and not referee.offers(find_tools)):
        return tools
    names = tuple(name for name, each in left_out.items() if not _is_denied(turn, each))
    return {**tools, find_tools.name: _describing(names)}


def in_request(turn: Turn, tools: Mapping[str, Tool]) -> list[Tool]:
    """List the tools to send. Loaded ones come last, so that those before them stay cached."""
    if not is_finder(tools.get(find_tools.name)):
        return list(tools.values())
    left_out = _left_out(turn, tools)
    loaded = [left_out[name] for name in _loaded(turn.state.history) if name in left_out]
    return [*(each for name, each in tools.items() if name not in left_out), *loaded]


async def matches(turn: Turn, tools: Mapping[str, Tool], query: str) -> list[Tool]:
    """Rank the tools that are left out, but for those that an agent's file denies."""

    def search() -> list[Tool]:
        from trunkline.agents.tools.ranking import rank  # few bots need what it imports

        allowed = [each for each in _left_out(turn, tools).values() if not _is_denied(turn, each)]
        return [tools[name] for name in rank([each.spec for each in allowed], query)]

    return await asyncio.to_thread(search)


def report(found: Sequence[Tool]) -> str:
    """Write a search's result. Logs keep it and `_loaded` reads it, so its first line is fixed."""
    names = [each.name for each in found[:MOST_NAMED]]
    first, others = ", ".join(names[:LOADED_AT_ONCE]), ", ".join(names[LOADED_AT_ONCE:])
    if not first:
        return _NOTHING
    return f"{_LOADED}{first}\n{_OTHERS}{others}" if others else f"{_LOADED}{first}"


def is_report(call: ToolCall, text: str) -> bool:
    return call.name == find_tools.name and text.startswith((_LOADED, _NOTHING))


def words_of(name: str) -> list[str]:
    """Cut a name such as `github_createPullRequest` into its words."""
    return [word.lower() for word in _NAME_WORD.findall(name)]


def _left_out(turn: Turn, tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """Choose the tools that have to be found: none that is built in, or named in full."""
    groups, given = turn.toolkit.tools, turn.agent.tools
    added = [*groups.get("mcp", ()), *groups.get("plugins", ()), *given]
    many = {it.name: it for it in added if isinstance(it, Tool) and tools.get(it.name) is it}
    is_heavy = len(many) > FEW and sum(each.spec.weight for each in many.values()) > MANY_BYTES
    if not (is_heavy or len(many) > MANY):
        return {}
    named = {each.lower() for each in given if isinstance(each, str)}
    rest = {name: each for name, each in many.items() if name.lower() not in named}
    return rest if len(many) - len(rest) <= FEW else many


def _is_denied(turn: Turn, tool: Tool) -> bool:
    tighter = (agent.permissions for agent in (*turn.ancestors, turn.agent))
    return any(is_denied(tool, rules) for rules in (turn.toolkit.rules, *tighter) if rules)


def _loaded(history: Sequence[Message]) -> list[str]:
    """List what is loaded. Past the limit, what was longest neither found nor called goes."""
    last_used: dict[str, int] = {}
    for at, (call, result) in enumerate(_answered(history)):
        if call.name in last_used:
            last_used[call.name] = at
        elif call.name == find_tools.name and result.text.startswith(_LOADED):
            names = result.text.removeprefix(_LOADED).partition("\n")[0].split(", ")
            last_used |= dict.fromkeys(names, at)
            for name in sorted(last_used, key=last_used.__getitem__)[:-MOST_LOADED]:
                del last_used[name]
    return list(last_used)


def _answered(history: Sequence[Message]) -> Iterator[tuple[ToolCall, ToolResult]]:
    calls: Iterator[ToolCall] = iter(())
    for message in history:
        if isinstance(message, AssistantMessage):
            calls = iter(message.calls)
        elif isinstance(message, ToolResult) and (call := next(calls, None)):
            yield call, message


@lru_cache(maxsize=16)
def _describing(names: tuple[str, ...]) -> Tool:
    """Say what there is to find, by the words of the names. A first word is often a server's."""
    split = [
        [word for word in words_of(name) if word not in _SAYS_NOTHING and not word.isdigit()]
        for name in names
    ]
    counts = Counter(word for words in split for word in words)
    first = Counter(words[0] for words in split if words)
    words = ", ".join(sorted(counts, key=lambda word: (-first[word], -counts[word], word)))
    if len(words) > _OVERVIEW_BYTES:
        words = f"{words[:_OVERVIEW_BYTES].rpartition(', ')[0]} and more"
    description = f"{find_tools.spec.description} There are {len(names)}, about: {words}."
    return replace(find_tools, spec=replace(find_tools.spec, description=description))
