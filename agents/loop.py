"""Runs the agent loop: it looks at the log's fold, and does what comes next.

An ordinary step, carrying on after a crash and resuming after an approval are all `advance`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from trunkline.agents import calls, endings, steps
from trunkline.agents.events import Idle
from trunkline.agents.log.entries import Responded, Status, TurnEnded
from trunkline.agents.log.fold import OpenCall
from trunkline.agents.messages import AssistantMessage
from trunkline.agents.meter import LimitReached
from trunkline.agents.models.errors import ModelError
from trunkline.agents.toolbox import tools_for
from trunkline.agents.tools.tool import Tool
from trunkline.agents.turn import Turn

RunCalls = Callable[[Turn, Sequence[OpenCall], Mapping[str, Tool]], Awaitable[None]]
"""Records what comes of some calls. It is the loop's only way to a tool, a guard or a person."""


async def advance(turn: Turn, run_calls: RunCalls = calls.run) -> TurnEnded:
    """Work until the turn ends or suspends. The caller flushes the log, with its own writes.

    A turn that has `patience` may raise `Outage` instead.
    """
    seconds = turn.toolkit.turn_seconds
    try:
        async with asyncio.timeout(seconds) as deadline:
            await _work(turn, run_calls)
    except (ModelError, LimitReached) as error:
        stop(turn, "failed", str(error))
    except TimeoutError:
        if not deadline.expired():
            raise
        stop(turn, "failed", f"I reached the time limit of {seconds:g} seconds for one answer.")
    if turn.state.background:
        turn.emit(Idle(tuple(sorted(turn.state.background))))
    assert turn.state.ended
    return turn.state.ended


async def _work(turn: Turn, run_calls: RunCalls) -> None:
    tools, state = tools_for(turn), turn.state
    while state.running:
        if ready := calls.ready(state, tools):
            await run_calls(turn, ready, tools)
        elif state.midway:
            turn.record(TurnEnded(status="suspended"))
        elif ending := endings.next_entry(state, turn.goal, turn.agent.max_steps):
            turn.record(ending)
        else:
            await steps.take(turn, tools)


def stop(turn: Turn, status: Status = "cancelled", reason: str = "Stopped.") -> None:
    """End a turn whose work was cut short, and its subagents'. The text so far is kept."""
    for child in turn.children:
        if child.state.running or child.state.midway:
            stop(child, status, reason)
    if text := "".join(turn.draft):
        message = AssistantMessage(text)
        turn.record(Responded(message=message, model=turn.model.name, stop="stopped"))
        turn.draft.clear()
    turn.record(TurnEnded(status=status, reason=reason))
