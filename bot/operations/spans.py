"""Makes OpenTelemetry spans of a log's entries, and of the model calls that no log has."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import JsonValue

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import calls_of
from trunkline.agents.messages import ToolCall, Usage
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.redaction import Redact, conceal, conceal_json, read_arguments
from trunkline.bot.services.events import CallSettled

Attribute = str | bool | int | float | tuple[str, ...]

_INTERNAL, _CLIENT = 1, 3
_UNSET, _ERROR = 0, 2
_FINISH_REASONS = {"done": "stop", "cut_off": "length", "refused": "content_filter"}


@dataclass(slots=True, kw_only=True)
class Span:
    session: str
    trace: str
    id: str
    parent: str | None
    name: str
    start: float
    end: float
    attributes: dict[str, Attribute] = field(default_factory=dict)
    remote: bool = False
    """Whether it is a call to another service."""
    error: str | None = None
    """If it failed, a sentence that says how."""

    def fail(self, type: str, message: str) -> None:
        self.attributes["error.type"], self.error = type, message

    def is_turn_of(self, agent: str, at: float) -> bool:
        """Say whether it is the turn that an agent was taking at that time."""
        goes_on = at <= self.end or self.attributes.get("trunkline.status") == "unfinished"
        return self.name == f"invoke_agent {agent}" and self.start <= at and goes_on

    def as_otlp(self) -> dict[str, JsonValue]:
        """Write it as OTLP/JSON, in which 64-bit numbers are strings and enums are numbers."""
        status: JsonValue = {"code": _UNSET}
        if self.error is not None:
            status = {"code": _ERROR, "message": self.error}
        return {
            "traceId": self.trace,
            "spanId": self.id,
            **({"parentSpanId": self.parent} if self.parent else {}),
            "name": self.name,
            "kind": _CLIENT if self.remote else _INTERNAL,
            "startTimeUnixNano": str(nanos(self.start)),
            "endTimeUnixNano": str(nanos(max(self.start, self.end))),  # replicas' clocks differ
            "attributes": [{"key": k, "value": _value(v)} for k, v in self.attributes.items()],
            "status": status,
        }


@dataclass(slots=True)
class _Call:
    call: ToolCall
    span: Span | None = None
    waiting: bool = False


@dataclass(slots=True)
class _Spans:
    """Makes the spans of one session, named as the GenAI conventions say. It does no I/O."""

    session: str
    life: str
    """The summary's, so that a new session under an old ID gets new span IDs."""
    redact: Redact
    content: bool
    parent: Span | None = None
    """The `task` call, for a subagent."""
    _agent: str = ""
    _person: str = ""
    _previous: float = 0

    def _span(self, operation: str, subject: str, key: str, parent: Span | None, at: float) -> Span:
        return Span(
            session=self.session,
            trace=parent.trace if parent else _stable_id(16, self.life, self.session, key),
            id=_stable_id(8, self.life, self.session, key),
            parent=parent.id if parent else None,
            name=f"{operation} {subject}".rstrip(),
            start=at,
            end=at,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.conversation.id": self.session,
                **({"gen_ai.agent.name": self._agent} if self._agent else {}),
                "session.id": str(SessionId.parse(self.session).root),
                "user.id": self._person,
            },
        )

    def chat(self, key: str, model: str, usage: Usage | None, turn: Span | None, at: float) -> Span:
        provider, _, name = model.partition("/")
        span = self._span("chat", name, key, turn, at)
        span.remote = True
        span.attributes |= {
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": name,
            **(_usage(usage) if usage else {}),
        }
        return span


@dataclass(slots=True)
class TurnSpans(_Spans):
    """Turns the entries of an agent's log into spans."""

    _turn: Span | None = None
    _calls: dict[str, _Call] = field(default_factory=dict)

    def read(self, index: int, entry: e.Entry) -> Iterator[Span]:
        """Take the next entry, and yield the spans that it ends."""
        match entry:
            case e.Prompted():
                yield from self._end_turn("unfinished", self._previous)
                self._agent, self._person = entry.agent, entry.person
                self._add_content(self._in_turn(index, entry.at), entry.text)
            case e.TaskFinished() | e.Decided():
                self._in_turn(index, entry.at)
            case e.Responded():
                yield self._model_call(index, entry)
            case e.Compacted():
                yield from self._summary_calls(index, entry)
            case e.ToolStarted() | e.TaskStarted():
                self._tool(index, entry.call, entry.at)
            case e.Asked() if entry.call in self._calls:
                self._calls[entry.call].waiting = True
            case e.ToolFinished():
                yield from self._tool_result(index, entry)
            case e.TurnEnded():
                if self._turn and entry.status == "failed":
                    self._turn.fail("failed", conceal(entry.reason, self.redact))
                yield from self._end_turn(entry.status, entry.at)
            case e.Reverted():
                yield from self.cut_short("cancelled")
        self._previous = entry.at

    def call_span(self, ref: str) -> Span | None:
        return self._calls[ref].span if ref in self._calls else self._turn

    def cut_short(self, status: str) -> Iterator[Span]:
        """End every open span at the last entry, those that wait for a person too."""
        for call in self._calls.values():
            call.waiting = False
        yield from self._end_turn(status, self._previous)

    def _in_turn(self, index: int, at: float) -> Span:
        """Give the open turn, or begin one here. Each is a trace, unless it is a subagent's."""
        if not self._turn:
            self._turn = self._span("invoke_agent", self._agent, f"turn {index}", self.parent, at)
        return self._turn

    def _end_turn(self, status: str, at: float) -> Iterator[Span]:
        ended = [self._calls.pop(ref).span for ref, c in list(self._calls.items()) if not c.waiting]
        for span in filter(None, [*ended, self._turn]):
            span.end = at
            is_known = span is self._turn or status == "unfinished"
            span.attributes["trunkline.status"] = status if is_known else "cancelled"
            yield span
        self._turn = None

    def _model_call(self, index: int, entry: e.Responded) -> Span:
        """Make a call's span. The log does not say when it began, so the entry before does."""
        message, turn = entry.message, self._in_turn(index, self._previous)
        span = self.chat(f"step {index}", entry.model, entry.usage, turn, self._previous)
        span.end = entry.at
        reason = "tool_call" if message.calls else _FINISH_REASONS.get(entry.stop, entry.stop)
        span.attributes["gen_ai.response.finish_reasons"] = (reason,)
        turn.attributes["gen_ai.provider.name"] = span.attributes["gen_ai.provider.name"]
        for said in (span, turn):
            self._add_content(said, message.text, message.calls, reason)
        self._calls |= {ref: _Call(call) for ref, call in calls_of(index, entry)}
        return span

    def _summary_calls(self, index: int, entry: e.Compacted) -> Iterator[Span]:
        """Yield a compaction's calls. Those of `/compact` are in no turn, so each is a trace."""
        for number, call in enumerate(entry.calls):
            key = f"compaction {index}.{number}"
            span = self.chat(key, call.model, call.usage, self._turn, call.began)
            span.end = call.ended
            span.attributes |= {"trunkline.purpose": "compaction", "user.id": call.person}
            yield span

    def _tool(self, index: int, ref: str, at: float) -> Span | None:
        """Open a call's span. One that waited for approval is in the turn of the decision."""
        if not (open_call := self._calls.get(ref)):
            return None
        call, open_call.waiting = open_call.call, False
        if not open_call.span:
            name, turn = conceal(call.name, self.redact), self._in_turn(index, at)
            span = open_call.span = self._span("execute_tool", name, f"call {ref}", turn, at)
            span.attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id}
            if self.content:
                arguments = conceal_json(call.arguments, self.redact)
                span.attributes["gen_ai.tool.call.arguments"] = arguments
        return open_call.span

    def _tool_result(self, index: int, entry: e.ToolFinished) -> Iterator[Span]:
        if span := self._tool(index, entry.call, entry.at):
            del self._calls[entry.call]
            span.end = entry.at
            if self.content:
                span.attributes["gen_ai.tool.call.result"] = conceal(entry.text, self.redact)
            if entry.is_error:
                span.fail("tool_error", "The call failed, or was not allowed to run.")
            yield span

    def _add_content(
        self, span: Span, text: str, calls: tuple[ToolCall, ...] = (), reason: str = ""
    ) -> None:
        """Add what was said: by the model if it has a `reason` to finish, or else by a person."""
        if not self.content:
            return
        parts: list[JsonValue] = []
        if text:
            parts.append({"type": "text", "content": conceal(text, self.redact)})
        for call in calls:
            name = conceal(call.name, self.redact)
            arguments = read_arguments(conceal_json(call.arguments, self.redact))
            parts.append({"type": "tool_call", "id": call.id, "name": name, "arguments": arguments})
        side, role = ("output", "assistant") if reason else ("input", "user")
        message = {"role": role, "parts": parts, **({"finish_reason": reason} if reason else {})}
        span.attributes[f"gen_ai.{side}.messages"] = json.dumps([message], ensure_ascii=False)


@dataclass(slots=True)
class WorkflowSpans(_Spans):
    """Turns a workflow's log into one trace, with a span for each call, however long it waits."""

    _whole: Span | None = None
    _open: dict[str, Span] = field(default_factory=dict)
    _by_key: dict[str, str] = field(default_factory=dict)
    """The open calls, by the ID of the request or the child's session that each waits for."""

    def read(self, index: int, entry: e.Entry) -> Iterator[Span]:
        """Take the next entry, and yield the spans that it ends."""
        self._previous = entry.at
        match entry:
            case e.WorkflowStarted():
                self._person = entry.person
                self._whole = self._span("invoke_workflow", entry.handler, "whole", None, entry.at)
                self._whole.attributes["gen_ai.workflow.name"] = entry.handler
            case e.CallStarted():
                self._by_key[entry.key] = entry.call
                self._begin(index, entry)
            case e.CallFinished():
                self._begin(index, entry)
                yield from self._end(entry.call, entry.status, entry.text)
            case e.Decided():
                status = "done" if entry.approved else "denied" if entry.person else "expired"
                yield from self._end(self._by_key.pop(entry.ask, ""), status, entry.text)
            case e.TaskFinished():
                call = self._by_key.pop(f"{self.session}/{entry.child}", "")
                yield from self._end(call, entry.status, entry.text)
            case e.TurnEnded() if entry.status != "suspended":
                if self._whole and entry.status == "failed":
                    self._whole.fail("failed", "The workflow failed.")
                yield from self.cut_short(entry.status)

    def call_span(self, ref: str) -> Span | None:
        return self._open.get(ref, self._whole)

    def cut_short(self, status: str) -> Iterator[Span]:
        """End every open span at the last entry."""
        for call in list(self._open):
            yield from self._end(call, status if status == "unfinished" else "cancelled")
        if whole := self._whole:
            whole.end, whole.attributes["trunkline.status"] = self._previous, status
            self._whole = None
            yield whole

    def _begin(self, index: int, call: e.CallStarted | e.CallFinished) -> None:
        if call.call not in self._open:
            name = call.name if call.type in ("step", "agent") else ""  # others may be words
            span = self._span(call.type, name, f"call {index}", self._whole, call.at)
            if self.content and call.arguments:
                span.attributes["trunkline.arguments"] = conceal_json(call.arguments, self.redact)
            self._open[call.call] = span

    def _end(self, call: str, status: str, text: str = "") -> Iterator[Span]:
        if span := self._open.pop(call, None):
            span.end, span.attributes["trunkline.status"] = self._previous, status
            if self.content and text:
                span.attributes["trunkline.result"] = conceal_json(text, self.redact)
            if status in ("failed", "refused", "unknown"):
                span.fail(status, "The call failed, was refused, or was cut short.")
            yield span


def unlogged_call(settled: CallSettled, turn: Span | None, redact: Redact) -> Span:
    """Make the span of a title's call, or of a failed attempt. With no turn, it is a trace."""
    call = settled.call
    spans = _Spans(call.session, "", redact, False, _agent=call.agent, _person=call.person)
    span = spans.chat(f"call at {call.at} {settled.at}", call.model, settled.usage, turn, call.at)
    span.end = settled.at
    if call.purpose != "step":
        span.attributes["trunkline.purpose"] = call.purpose
    if settled.failure:
        span.fail("model_error", conceal(settled.failure, redact))
    return span


def _usage(usage: Usage) -> dict[str, Attribute]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        # The conventions have no name for a cost. This is the one that Langfuse reads.
        **({} if usage.cost is None else {"gen_ai.usage.cost": float(usage.cost)}),
    }


def _stable_id(size: int, *names: object) -> str:
    """Make an ID of `size` bytes in hex, which is the same whenever the names are."""
    return hashlib.blake2b(" ".join(map(str, names)).encode(), digest_size=size).hexdigest()


def nanos(seconds: float) -> int:
    return round(seconds * 10**6) * 1000


def _value(value: Attribute) -> JsonValue:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case tuple():
            return {"arrayValue": {"values": [_value(each) for each in value]}}
