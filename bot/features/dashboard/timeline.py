"""Lays out one session's log, with its subagents, as a timeline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Literal

from trunkline.agents.events import TextDelta
from trunkline.bindings.delivery import SessionId
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.logs import Line, LogReader, worth_reading
from trunkline.bot.operations.sessions import Row, SessionReader
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.services import Services

Type = Literal["message", "answer", "call", "note"]
State = Literal["", "queued", "running", "waiting", "done", "failed", "unknown"]

_UNSAID = ("create", "reasoning-dropped", "media-dropped")
_ROWS = 50
_ENTRIES = 120
_SUBAGENTS = 6
"""How many are unfolded in their parent's page. Each has a page of its own too."""
_SUBAGENT_ENTRIES = 30


@dataclass(frozen=True, slots=True)
class Words:
    """Holds all that a person, a model or a tool wrote in a step. No other field may quote them."""

    text: str = ""
    aside: str = ""
    """A message's quoted context, an answer's reasoning, or a call's arguments."""
    files: Sequence[str] = ()
    speaker: str = ""
    unknown_tool: str = ""
    """What a model called, until the log shows that there is such a tool."""
    reason: str = ""
    """What came with a decision."""


@dataclass(slots=True, kw_only=True)
class Step:
    key: str
    index: int
    type: Type
    at: datetime
    name: str = ""
    """The person, the model, the tool, or what happened."""
    words: Words = field(default_factory=Words)
    state: State = ""
    remark: str = ""
    tokens: int | None = None
    cost: Decimal | None = None
    seconds: float | None = None
    child: int | None = None
    agent: str = ""
    undone: bool = False


@dataclass(frozen=True, slots=True)
class Timeline:
    session: str
    start: int
    steps: Sequence[Step]
    running: bool


class SessionPage:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._direct_chats = DirectChats(services.config)
        self._sessions = SessionReader(services)
        self._logs = LogReader(services)

    async def page(self, asked: Parameters) -> dict[str, object]:
        session = await self._sessions.find(asked.text("id"), must_exist=True)
        details = await self._sessions.details(session)
        row, hidden = self._shown(details.row)
        length = await self._store.length(row.id)
        end = min(asked.number("end", length), length)
        timeline = await self._timeline(session, end, _ENTRIES)
        numbers = [step.child for step in timeline.steps if step.child][-_SUBAGENTS:]
        subagents = {}
        for number in numbers:
            child = replace(session, path=(*session.path, number))
            last = await self._store.length(str(child))
            subagents[str(child)] = await self._timeline(child, last, _SUBAGENT_ENTRIES)
        running = end == length and any(each.running for each in (timeline, *subagents.values()))
        return {
            "row": row,
            "hidden": hidden,
            "parent": row.id.rpartition("/")[0],
            "conversation": session.conversation,
            "timeline": timeline,
            "subagents": subagents,
            "later": min(end + _ENTRIES, length) if end < length else None,
            "length": length,
            "running": running,
            "drafts": await self._drafts(row.id) if running and not hidden else {},
            "queued": [
                replace(work, text="") if hidden else work
                for work in details.queued[:_ROWS]
                if not work.started
            ],
        }

    def _shown(self, row: Row) -> tuple[Row, bool]:
        return self._direct_chats.without_title(row), self._direct_chats.hides(row.id)

    async def _timeline(self, session: SessionId, end: int, count: int) -> Timeline:
        start, reader = max(end - count + 1, 1), _Reader()
        async for page in self._logs.pages(session, start=start, end=end):
            for line in page:
                reader.read(line)
        hidden = self._direct_chats.hides(str(session))
        steps = [replace(step, words=Words()) if hidden else step for step in reader.steps.values()]
        return Timeline(str(session), start, steps, reader.running)

    async def _drafts(self, session: str) -> dict[str, str]:
        """Read the text that is being written, by session. It is shared once somebody looks."""
        feed = await self._logs.follow(session)
        drafts: defaultdict[str, str] = defaultdict(str)
        async for id, event in feed.events(done=lambda: True):
            if isinstance(event, TextDelta):
                drafts[id] += event.text
        return dict(drafts)


class _Reader:
    """Turns lines of a log into steps, joining each call to its result."""

    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.running = False
        self._asks: dict[str, tuple[Step, str]] = {}
        self._started: dict[str, datetime] = {}
        self._reverts: list[tuple[int, set[str]]] = []
        """The index of each, and the steps that stood undone after it."""

    def read(self, line: Line) -> None:
        fields = line.fields
        if line.kind in ("message", "response", "decision", "task-finished", "tool-result"):
            self.running = True
        match line.kind:
            case "message":
                files = [media["name"] for media in fields["media"]]
                words = Words(fields["text"], fields.get("context", ""), files, fields["speaker"])
                self._add(line, "message", fields["person"], words)
            case "response":
                self._respond(line)
            case "tool-start" | "tool-result" | "task-start" | "ask":
                self._advance(line)
            case "decision":
                self._decide(line)
            case "turn-end":
                self._end(line)
            case "revert":
                self.running = False
                self._revert(line)
                self._add(line, "note", f"Reverted to entry {fields['to']}")
            case "compaction":
                name = f"Compacted, which freed {fields['freed_tokens']:,} tokens"
                self._add(line, "note", name, Words(fields["summary"]))
            case "task-finished":
                name = f"Background task of {fields['agent']}: {fields['status']}"
                self._add(line, "note", name, Words(fields["text"]))
            case "warning" | "nudge":
                self._add(line, "note", line.kind.capitalize(), Words(fields["text"]))
            case kind if kind not in _UNSAID:
                text = "\n".join(f"{path}: {text}" for path, text in worth_reading(dict(fields)))
                self._add(line, "note", kind.replace("-", " ").capitalize(), Words(text))

    def _add(
        self, line: Line, type: Type, name: str, words: Words | None = None, key: str = ""
    ) -> Step:
        key = key or str(line.index)
        step = Step(
            key=key, index=line.index, type=type, at=line.at, name=name, words=words or Words()
        )
        self.steps[key] = step
        return step

    def _revert(self, line: Line) -> None:
        to, outcomes = line.fields["to"], line.fields.get("outcomes", ())
        undone = next((keys for index, keys in reversed(self._reverts) if index <= to), set())
        for key, step in self.steps.items():
            step.undone = key in undone or (step.index > to and step.index not in outcomes)
        self._reverts.append((line.index, {key for key, s in self.steps.items() if s.undone}))

    def _respond(self, line: Line) -> None:
        message, usage = line.fields["message"], line.fields["usage"]
        words = Words(message["text"], message["thinking"])
        step = self._add(line, "answer", line.fields["model"], words)
        if line.fields["stop"] != "done":
            step.remark = line.fields["stop"].replace("_", " ")
        if usage:
            step.tokens = usage["input_tokens"] + usage["output_tokens"]
            step.cost = None if usage["cost"] is None else Decimal(usage["cost"])
        for place, call in enumerate(message["calls"]):
            words = Words(aside=call["arguments"], unknown_tool=call["name"])
            self._add(line, "call", "", words, f"{line.index}.{place}").state = "queued"

    def _advance(self, line: Line) -> None:
        """Update a call's step, or add it if its response is on an earlier page."""
        fields, ref = line.fields, line.fields["call"]
        step = self.steps.get(ref) or self._add(line, "call", "", key=ref)
        match line.kind:
            case "tool-start":
                self._started[ref] = line.at
                step.name, step.state = fields["tool"], "running"
                step.words = replace(step.words, aside=fields["arguments"])
            case "task-start":
                step.name, step.child, step.agent = "task", fields["child"], fields["agent"]
            case "ask":
                step.state = "waiting"
                for ask in fields["asks"]:
                    step.name = step.name or ask["tool"]
                    self._asks[ask["id"]] = step, ask["type"]
            case "tool-result":
                step.state = "failed" if fields["is_error"] else "done"
                files = [media["name"] for media in fields["media"]]
                step.words = replace(
                    step.words, text=fields["text"], files=files, unknown_tool=fields["tool"]
                )
                if ref in self._started:
                    step.seconds = max((line.at - self._started[ref]).total_seconds(), 0)

    def _decide(self, line: Line) -> None:
        fields = line.fields
        step, type = self._asks.get(fields["ask"]) or (self._add(line, "note", "Decision"), "")
        verb = "denied"
        if fields["approved"]:
            verb = "answered" if type == "question" else "approved"
        step.remark = f"{verb} by {fields['person']}" if fields["person"] else "expired"
        step.state = "queued" if step.state == "waiting" else step.state
        step.words = replace(step.words, reason=fields["text"])

    def _end(self, line: Line) -> None:
        self.running, status = False, line.fields["status"]
        if status == "suspended":
            return
        for step in self.steps.values():
            if step.state in ("queued", "running", "waiting"):
                step.state = "unknown"
        if status != "completed":
            step = self._add(line, "note", f"Turn {status}", Words(line.fields["reason"]))
            step.state = "failed" if status == "failed" else ""
