"""Reads a stored session, or one of its turns, as OpenTelemetry spans."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import made_at
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.work import workflow_of
from trunkline.bot.operations.logs import entries_backwards, stored_pages
from trunkline.bot.operations.sessions import is_within
from trunkline.bot.operations.spans import Span, TurnSpans, WorkflowSpans, unlogged_call
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.events import CallSettled
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import top_of
from trunkline.bot.store.protocol import Logs


class TraceReader:
    """Reads spans. With `content`, they carry what was said, and tools' arguments and results."""

    def __init__(self, services: Services) -> None:
        self._logs = services.store
        self._sessions = services.sessions
        self._redact = services.redact

    def of_session(self, session: SessionId, *, content: bool) -> AsyncGenerator[Span]:
        """Yield the spans of a session and its subagents as each ends, reverted work included."""
        return self._spans(str(session), content, unfinished=True)

    async def of_turn(self, session: str, end: int, *, content: bool) -> AsyncGenerator[Span]:
        """Yield those of the same spans that ended in the turn whose last entry is at `end`.

        A background task's are left to its own turn. Only the log's last stretch is read.
        """
        _, since, until = await _bounds(self._logs, session, end)
        async for span in self._spans(session, content, *await self._stretch(session, end)):
            if since <= span.end <= until:
                yield span

    async def of_call(self, settled: CallSettled) -> Span:
        """Give the span of a call that no log has. A failed attempt is put in its turn."""
        call, turn = settled.call, None
        if call.purpose != "title":
            stretch = await self._stretch(call.session, await _last_by(self._logs, call))
            async for span in self._spans(call.session, False, *stretch, unfinished=True):
                if span.is_turn_of(call.agent, call.at):
                    turn = span
        return unlogged_call(settled, turn, self._redact)

    async def _stretch(self, session: str, end: int) -> tuple[int, int]:
        """Find the entries of the root's log that lead to the turn which goes up to `end`."""
        if (id := SessionId.parse(session)) != (top := top_of(id)):
            end = await _task_start(self._logs, str(top), id.path[0])
        start, _, _ = await _bounds(self._logs, str(top), end)
        return start, end

    async def _spans(
        self,
        wanted: str,
        content: bool,
        start: int = 1,
        end: int | None = None,
        *,
        unfinished: bool = False,
    ) -> AsyncGenerator[Span]:
        """Read the spans of `wanted` and its subagents. With `end`, they are those of one turn."""
        one_turn = end is not None

        async def walk(
            id: str, parent: Span | None, start: int = 1, end: int | None = None
        ) -> AsyncGenerator[Span]:
            if not (is_within(id, wanted) or is_within(wanted, id)):
                return
            if not (summary := await self._sessions.summary(id)):
                return
            is_workflow = workflow_of(id) == id
            kind = WorkflowSpans if is_workflow else TurnSpans
            builder = kind(id, summary.life, self._redact, content, parent)
            async for first, page in stored_pages(self._logs, id, start, end):
                for index, entry in enumerate(map(e.ENTRY.decode, page), first):
                    for span in builder.read(index, entry):
                        yield span
                    if isinstance(entry, e.TaskStarted):
                        child = f"{id}/{entry.child}"
                        is_apart = entry.background or is_workflow
                        if not (one_turn and is_apart and not is_within(wanted, child)):
                            async for span in walk(child, builder.call_span(entry.call)):
                                yield span
            if unfinished:
                for span in builder.cut_short("unfinished"):
                    yield span

        # Start from the root even for a subagent, whose spans are in its parent's trace.
        async for span in walk(str(top_of(SessionId.parse(wanted))), None, start, end):
            if is_within(span.session, wanted):
                yield span


async def _bounds(logs: Logs, log: str, end: int) -> tuple[int, float, float]:
    """Find where to read the turn that goes up to `end` from, and its first and last times.

    Reading starts at a message, and early enough to see each call that the turn takes up.
    """
    earliest_call, since, until, in_turn = end, math.inf, 0.0, True
    is_workflow = workflow_of(log) == log  # which has no message, and is read from its start
    async with aclosing(entries_backwards(logs, log, end)) as entries:
        async for index, entry in entries:
            in_turn = in_turn and (index == end or not isinstance(entry, e.TurnEnded))
            if in_turn:
                since, until = min(since, entry.at), max(until, entry.at)
                if isinstance(entry, e.Compacted) and entry.calls:
                    since = min(since, entry.calls[0].began)
                if isinstance(entry, e.ToolStarted | e.ToolFinished | e.TaskStarted | e.Asked):
                    step = 0 if is_workflow else made_at(entry.call)
                    earliest_call = min(earliest_call, step or end)
            if isinstance(entry, e.Prompted) and index <= earliest_call:
                return index, since, until
    return 1, since, until


async def _last_by(logs: Logs, call: Call) -> int:
    """Find the last entry of a call's session from before the call began."""
    log = call.session
    async with aclosing(entries_backwards(logs, log, await logs.length(log))) as entries:
        async for index, entry in entries:
            if entry.at <= call.at:
                return index
    return 0


async def _task_start(logs: Logs, log: str, child: int) -> int:
    async with aclosing(entries_backwards(logs, log, await logs.length(log))) as entries:
        async for index, entry in entries:
            if isinstance(entry, e.TaskStarted) and entry.child == child:
                return index
    return 0
