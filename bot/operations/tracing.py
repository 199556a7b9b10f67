"""Reading the spans of a stored session, or of one of its turns."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from trunkline.agents.log import entries as e
from trunkline.bindings.delivery import SessionId
from trunkline.bot.operations.listing import is_within
from trunkline.bot.operations.oplog import entries_backwards, stored_pages
from trunkline.bot.operations.spans import Span
from trunkline.bot.operations.tracer import Tracer
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs


async def trace(parts: Services, session: SessionId, *, content: bool) -> AsyncGenerator[Span]:
    """The spans of a session and its subagents, each as it ends. Reverted work did happen too.

    `content` adds what was said, and tools' arguments and results.
    """
    async for span in _Walk(parts, str(session), content).spans():
        yield span


async def trace_turn(
    parts: Services, session: str, end: int, *, content: bool
) -> AsyncGenerator[Span]:
    """Those of the same spans that ended in the turn whose last entry has the index `end`.

    A background task's are left to its own turn. Only the log's last stretch is read.
    """
    logs, (root, _, child) = parts.store, session.partition("/")
    start, since, until = await _bounds(logs, session, end)
    if child:
        end = await _task_start(logs, root, int(child))
        start, _, _ = await _bounds(logs, root, end)
    async for span in _Walk(parts, session, content, one_turn=True).spans(start, end):
        if since <= span.end <= until:
            yield span


@dataclass(frozen=True, slots=True)
class _Walk:
    parts: Services
    wanted: str
    content: bool
    one_turn: bool = False

    async def spans(self, start: int = 1, end: int | None = None) -> AsyncGenerator[Span]:
        """A subagent's trace is its parent's, so even its own export starts from the root."""
        async for span in self._walk(self.wanted.partition("/")[0], None, start, end):
            if is_within(span.session, self.wanted):
                yield span

    async def _walk(
        self, id: str, parent: Span | None, start: int = 1, end: int | None = None
    ) -> AsyncGenerator[Span]:
        if not (is_within(id, self.wanted) or is_within(self.wanted, id)):
            return
        if not (summary := await self.parts.sessions.summary(id)):
            return
        tracer = Tracer(id, summary.life, self.parts.kit.redact, self.content, parent)
        async for first, page in stored_pages(self.parts.store, id, start, end):
            for index, stored in enumerate(page, first):
                entry = e.ENTRY.decode(stored)
                for span in tracer.follow(index, entry):
                    yield span
                if isinstance(entry, e.TaskStarted):
                    child = f"{id}/{entry.child}"
                    if not (self.one_turn and entry.background and child != self.wanted):
                        async for span in self._walk(child, tracer.call_span(entry.call)):
                            yield span
        if not self.one_turn:
            for span in tracer.cut_short("unfinished"):
                yield span


async def _bounds(logs: Logs, log: str, end: int) -> tuple[int, float, float]:
    """For the turn that goes up to `end`: the index to read from, and its first and last times.

    Reading starts at a message, and early enough to see each call that the turn takes up.
    """
    start, earliest_call, since, until, in_turn = 1, end, math.inf, 0.0, True
    async with aclosing(entries_backwards(logs, log, end)) as entries:
        async for index, entry in entries:
            in_turn = in_turn and (index == end or not isinstance(entry, e.TurnEnded))
            if in_turn:
                since, until = min(since, entry.at), max(until, entry.at)
                if isinstance(entry, e.Compacted) and entry.calls:
                    since = min(since, entry.calls[0].began)
                if isinstance(entry, e.ToolStarted | e.ToolFinished | e.TaskStarted | e.Asked):
                    earliest_call = min(earliest_call, int(entry.call.partition(".")[0]))
            if isinstance(entry, e.Prompted) and index <= earliest_call:
                start = index
                break
    return start, since, until


async def _task_start(logs: Logs, log: str, child: int) -> int:
    async with aclosing(entries_backwards(logs, log, await logs.length(log))) as entries:
        async for index, entry in entries:
            if isinstance(entry, e.TaskStarted) and entry.child == child:
                return index
    return 0
