"""Answers one past turn again, through the real loop, with its tools' results from the log.

Nothing here can have an effect. The loop gets `_Playback.run` in place of the code that checks and
runs calls, its log is in memory, and its host does nothing.
"""

import json
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NoReturn

from trunkline.agents.agent import Agent
from trunkline.agents.arguments import read_call
from trunkline.agents.events import Event
from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import OpenCall, calls_of
from trunkline.agents.log.journal import Journal, MemoryLog
from trunkline.agents.loop import advance
from trunkline.agents.messages import NO_USAGE, ToolCall, Usage
from trunkline.agents.models.protocol import Model, Thinking
from trunkline.agents.tools import find
from trunkline.agents.tools.builtin import exit_tool
from trunkline.agents.tools.tool import Tool, ToolError
from trunkline.agents.turn import Assignment, Goal, Toolkit, Turn
from trunkline.bindings.values import value_class
from trunkline.bot.chat.turns.host import Hosts
from trunkline.bot.chat.turns.referee import TurnReferee
from trunkline.bot.engine.redaction import Redact, conceal, conceal_json
from trunkline.bot.engine.work import Options, Origin
from trunkline.bot.features.replay.past import Recording
from trunkline.bot.features.replay.rows import Outcome, Row, Side
from trunkline.bot.features.replay.spending import ReplayMeter, own_job
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs

_NO_ROOM = "What was left of --max-cost, or of the bot's budget, was too little for a whole answer."


@value_class(kw_only=True)
class Candidate:
    """Says who answers this time."""

    agent: Agent
    model: Model
    thinking: Thinking | None
    cwd: Path
    """For a turn whose log names no directory."""


class Answerer:
    """Replays turns one after another, until the money runs out."""

    def __init__(self, services: Services) -> None:
        self._adapters = services.config.adapters
        self._executors = services.executors
        self._hosts = Hosts(services)
        self._programs = services.access.programs
        self._redact = services.redact
        self._rules = services.rules
        self._store = services.store
        self._budgets = services.budgets
        self._lease_seconds = services.config.tables.store.lease_seconds
        self._mcp = services.mcp
        self.spent = Decimal(0)
        self.out_of_money = ""
        """Why no more turns can be paid for."""

    @asynccontextmanager
    async def working(self, max_cost: Decimal) -> AsyncIterator[None]:
        """Let turns be answered while the block runs. What they spent is stored as it ends."""
        async with self._mcp, own_job(self._store, self._lease_seconds) as job:
            self._job, self._meter = job, ReplayMeter(self._budgets, job, max_cost)
            yield

    async def answer(self, past: Recording, candidate: Candidate) -> Row | None:
        """Replay a turn. It has no row if there was no money for its first step."""
        log = _Scratch(past.session, self._store)
        turn = await self._turn(past, candidate, Journal(log, past.state))
        old = _open(turn, past)
        playback, opened, began = _Playback(past.entries), len(log.entries), time.monotonic()
        outcome: Outcome
        try:
            ended = await advance(turn, playback.run)
        except _Diverged as diverged:
            outcome, reason = "diverged", diverged.words(self._redact)
        else:
            outcome, reason = self._judge(ended, playback)
        finally:
            self.spent += turn.spent.cost or 0
        seconds, new = time.monotonic() - began, log.entries[opened:]
        await self._job.commit()  # which settles its last call

        steps = [each for each in new if isinstance(each, e.Responded)]
        if self._meter.is_low and steps and steps[-1].stop == "cut_off":
            outcome, reason = "failed", _NO_ROOM
        if outcome == "failed" and reason in (_NO_ROOM, self._meter.refusal):
            self.out_of_money = reason
            if not (steps or turn.spent.cost):
                return None
        after = _side(new, turn.agent.name, turn.spent.cost, seconds, self._redact)
        return Row(
            session=past.session,
            index=min(past.entries),
            at=past.prompt.at,
            prompt=conceal(past.prompt.text, self._redact),
            outcome=outcome,
            reason=conceal(reason, self._redact),
            before=_side(old, past.prompt.agent, _cost(old), _model_seconds(old), self._redact),
            after=replace(after, model=turn.model.name),
        )

    def _judge(self, ended: e.TurnEnded, playback: "_Playback") -> tuple[Outcome, str]:
        if ended.status not in ("completed", "exited"):
            return "failed", ended.reason
        if unmade := ", ".join(_written(call, self._redact) for call, _ in playback.left):
            return "diverged", f"It answered without calling {unmade}."
        return "same_calls", ended.reason

    async def _turn(self, past: Recording, candidate: Candidate, journal: Journal) -> Turn:
        agent, where, origin = candidate.agent, past.prompt.where, past.origin
        settings = self._adapters.get(origin.adapter)
        calls = (call.name for call, _ in _calls(past.entries))
        return Turn(
            journal=journal,
            assignment=Assignment(
                agent=agent,
                models=[candidate.model],  # a fallback's answer would say nothing of this one
                executor=self._executors[agent.toolserver],
                cwd=Path(where.cwd) if where else candidate.cwd,
            ),
            toolkit=await self._toolkit(origin, agent),
            host=_NoHost(),
            meter=self._meter,
            person=origin.person,
            platform=settings.platform if settings else origin.adapter,
            goal=Goal(until_exit=exit_tool.name in calls),
            thinking=candidate.thinking,
        )

    async def _toolkit(self, origin: Origin, agent: Agent) -> Toolkit:
        """Gather what a real turn would be offered there."""
        if program := self._programs.get(origin.person):
            origin = replace(origin, options=Options(tools=program.tools))
        toolkit = await self._hosts.toolkit_for(self._job, origin)
        policy = self._rules.policy_with(toolkit.tools["mcp"]) if self._rules else None
        referee = TurnReferee(self._rules, policy, self._job, origin) if policy else None
        return replace(toolkit, agents={**toolkit.agents, agent.name: agent}, referee=referee)


def _open(turn: Turn, past: Recording) -> list[e.Entry]:
    """Begin the turn as it began then, with any summary that was made before its first step.

    Returns the past turn's entries from the last of these on.
    """
    local_time = "" if turn.is_tiny else past.prompt.local_time
    turn.record(replace(past.prompt, read_only=turn.read_only, local_time=local_time))
    old, last = list(past.entries.values()), 0
    for at, entry in enumerate(takewhile(lambda each: not isinstance(each, e.Responded), old)):
        if isinstance(entry, e.Compacted):
            turn.record(entry)
            last = at
    return old[last:]


@dataclass
class _Diverged(Exception):
    """Ends a turn at a call that cannot be answered from the log."""

    call: ToolCall
    why: str

    def words(self, redact: Redact) -> str:
        return f"It called {_written(self.call, redact)}, {self.why}."


class _Playback:
    """Gives each call the result that the same call had. A result is used once.

    Tools are found afresh, since that has no effect and its words are no part of what a turn did.
    """

    def __init__(self, entries: Mapping[int, e.Entry]) -> None:
        self.left = [
            (call, result)
            for call, result in _calls(entries)
            if not (result and find.is_report(call, result.text))
        ]
        self._exits = [each for each in entries.values() if isinstance(each, e.Exited)]

    async def run(self, turn: Turn, batch: Sequence[OpenCall], tools: Mapping[str, Tool]) -> None:
        for each in batch:
            result = await _found(turn, each.call, tools)
            result = result or self._take(each.call, tools.get(each.call.name))
            if result.tool == exit_tool.name and self._exits and not result.is_error:
                turn.record(self._exits.pop(0))
            turn.record(replace(result, call=each.ref, text=turn.toolkit.redact(result.text)))

    def _take(self, call: ToolCall, tool: Tool | None) -> e.ToolFinished:
        wanted = _value_of(call, tool)
        for at, (made, result) in enumerate(self.left):
            if result and made.name == call.name and _value_of(made, tool) == wanted:
                if not (tool or result.is_error):
                    raise _Diverged(call, "a tool that it does not have")
                del self.left[at]
                return result
        raise _Diverged(call, "for which the log has no result")


async def _found(turn: Turn, call: ToolCall, tools: Mapping[str, Tool]) -> e.ToolFinished | None:
    """Answer a well-formed call of `find_tools`."""
    if find.is_finder(tools.get(call.name)):
        with suppress(ToolError):
            arguments, _ = read_call(call.arguments, find.find_tools.spec.parameters)
            query = str(find.find_tools.convert(arguments)["query"])
            text = find.report(await find.matches(turn, tools, query))
            return e.ToolFinished(call="", tool=call.name, text=text)
    return None


def _calls(entries: Mapping[int, e.Entry]) -> list[tuple[ToolCall, e.ToolFinished | None]]:
    """List a turn's calls, each with its result if it got one."""
    results = {each.call: each for each in entries.values() if isinstance(each, e.ToolFinished)}
    return [
        (call, results.get(ref))
        for index, entry in entries.items()
        if isinstance(entry, e.Responded)
        for ref, call in calls_of(index, entry)
    ]


def _value_of(call: ToolCall, tool: Tool | None) -> str:
    """Write a call's arguments so that the order of keys, spacing, and 1.0 for 1 do not show."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    try:
        _, text = read_call(call.arguments, tool.spec.parameters if tool else {})
        return json.dumps(json.loads(text.strip() or "{}", parse_float=number), sort_keys=True)
    except (ToolError, RecursionError):
        return call.arguments


def _written(call: ToolCall, redact: Redact) -> str:
    return f"{conceal(call.name, redact)} {conceal_json(call.arguments, redact)}".strip()


def _side(
    entries: Iterable[e.Entry], agent: str, cost: Decimal | None, seconds: float, redact: Redact
) -> Side:
    text, model, calls, continues, ended = "", "", list[str](), False, None
    for entry in entries:
        match entry:
            case e.Responded(message=message):
                if continues or message.text.strip():
                    text = (text if continues else "") + message.text
                model, continues = entry.model, False
                calls += [_written(call, redact) for call in message.calls]
            case e.Nudged():
                continues = entry.continues
            case e.Exited():
                text = entry.message or text
            case e.TurnEnded():
                ended = entry
    return Side(
        agent=agent,
        model=model,
        text=conceal(text, redact),
        calls=calls,
        cost=cost,
        seconds=seconds,
        is_whole=bool(ended and ended.status in ("completed", "exited")),
        error=conceal(ended.reason, redact) if ended and ended.status == "failed" else "",
    )


def _cost(entries: Sequence[e.Entry]) -> Decimal | None:
    """Sum a past turn's own model calls. Its subagents are left out, as a replay runs none."""
    usages = [each.usage for each in entries if isinstance(each, e.Responded)]
    usages += [c.usage for each in entries[1:] if isinstance(each, e.Compacted) for c in each.calls]
    return sum((each or Usage() for each in usages), NO_USAGE).cost


def _model_seconds(entries: Sequence[e.Entry]) -> float:
    """Sum a past turn's waits for its model. A replay waits for no tool and no person."""
    answers = (pair for pair in pairwise(entries) if isinstance(pair[1], e.Responded | e.Compacted))
    return sum(max(answer.at - asked.at, 0) for asked, answer in answers)


class _Scratch(MemoryLog):
    """Keeps a replayed turn in memory, and reads the session's files from the store."""

    def __init__(self, id: str, logs: Logs) -> None:
        super().__init__(id)
        self._read_blob = logs.blob

    async def blob(self, name: str) -> bytes | None:
        return await self._read_blob(self.id, name)


class _NoHost:
    """Shows nothing to anybody. Only a tool would ask more of a host, and none runs."""

    def emit(self, session: str, event: Event) -> None:
        return

    def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise AssertionError("A replay runs no tool.")

    assign = ask = count_task = start_task = _refuse
