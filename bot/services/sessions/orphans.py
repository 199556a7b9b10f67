"""Ending the subagents that waited for a person when their parent's call was cancelled."""

from trunkline.agents.log.entries import TurnEnded
from trunkline.agents.log.fold import State
from trunkline.agents.log.journal import Journal, Log


def awaited(state: State) -> set[int]:
    """The foreground subagents whose results a session still waits for."""
    # A parked call has a result too, which only says that it waits.
    calls = [*state.parked, *(call for call in state.step if not call.result)]
    return {call.child for call in calls if call.child} - state.background


async def cancel_subagent(log: Log) -> None:
    """End it and its own subagents. Nothing else in this job may have its log open."""
    journal = Journal(log, await log.load())
    for child in sorted(awaited(journal.state)):
        await cancel_subagent(log.child(child))
    if journal.state.running or journal.state.step:
        journal.add(TurnEnded(status="cancelled", reason="Stopped."))
