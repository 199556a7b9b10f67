"""From log entries to OpenTelemetry spans, under the GenAI conventions' names. Pure."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import JsonValue

from trunkline.agents.log import entries as e
from trunkline.agents.messages import ToolCall, Usage
from trunkline.bot.engine.redaction import Redact, conceal, conceal_json, read_arguments
from trunkline.bot.operations.spans import Attribute, Span, stable_id

_FINISH_REASONS = {"done": "stop", "cut_off": "length", "refused": "content_filter"}


@dataclass(slots=True)
class _Call:
    call: ToolCall
    span: Span | None = None
    waiting: bool = False


@dataclass(slots=True)
class Tracer:
    """Follows one log, and keeps only the spans that are open."""

    session: str
    life: str
    """The summary's, so that a new session under an old ID gets new span IDs."""
    redact: Redact
    content: bool
    parent: Span | None = None
    """The `task` call, for a subagent."""
    _agent: str = ""
    _person: str = ""
    _turn: Span | None = None
    _calls: dict[str, _Call] = field(default_factory=dict)
    _previous: float = 0

    def follow(self, index: int, entry: e.Entry) -> Iterator[Span]:
        """The spans that this entry ends."""
        match entry:
            case e.Prompted():
                yield from self._end_turn("unfinished", self._previous)
                self._agent, self._person = entry.agent, entry.person
                self._say(self._in_turn(index, entry.at), "input", "user", entry.text)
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
            case _ if str(entry.kind) == "revert":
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
        """The open turn, or one that begins here. Each is a trace, unless it is a subagent's."""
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
        """The log has no entry for a call's start, which follows the entry before it at once."""
        message, turn = entry.message, self._in_turn(index, self._previous)
        span = self._chat(f"step {index}", entry, self._previous, entry.at)
        reason = "tool_call" if message.calls else _FINISH_REASONS.get(entry.stop, entry.stop)
        span.attributes["gen_ai.response.finish_reasons"] = (reason,)
        turn.attributes["gen_ai.provider.name"] = span.attributes["gen_ai.provider.name"]
        for said in (span, turn):
            self._say(said, "output", "assistant", message.text, message.calls, reason)
        self._calls |= {f"{index}.{n}": _Call(call) for n, call in enumerate(message.calls)}
        return span

    def _summary_calls(self, index: int, entry: e.Compacted) -> Iterator[Span]:
        """Those of `/compact` belong to no turn, so each is a trace."""
        for number, call in enumerate(entry.calls):
            span = self._chat(f"compaction {index}.{number}", call, call.began, call.ended)
            span.attributes |= {"trunkline.purpose": "compaction", "user.id": call.person}
            yield span

    def _chat(self, key: str, call: e.Responded | e.SummaryCall, start: float, end: float) -> Span:
        provider, _, model = call.model.partition("/")
        span = self._span("chat", model, key, self._turn, start)
        span.end, span.remote = end, True
        span.attributes |= {
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            **(_usage(call.usage) if call.usage else {}),
        }
        return span

    def _tool(self, index: int, ref: str, at: float) -> Span | None:
        """A call that waited for approval starts in the turn that the decision began."""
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

    def _span(self, operation: str, subject: str, key: str, parent: Span | None, at: float) -> Span:
        root = self.session.partition("/")[0]
        return Span(
            session=self.session,
            trace=parent.trace if parent else stable_id(16, self.life, self.session, key),
            id=stable_id(8, self.life, self.session, key),
            parent=parent.id if parent else None,
            name=f"{operation} {subject}".rstrip(),
            start=at,
            end=at,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.conversation.id": self.session,
                "gen_ai.agent.name": self._agent,
                "session.id": root,
                "user.id": self._person,
            },
        )

    def _say(
        self,
        span: Span,
        side: str,
        role: str,
        text: str,
        calls: tuple[ToolCall, ...] = (),
        reason: str = "",
    ) -> None:
        if not self.content:
            return
        parts: list[JsonValue] = []
        if text:
            parts.append({"type": "text", "content": conceal(text, self.redact)})
        for call in calls:
            name = conceal(call.name, self.redact)
            arguments = read_arguments(conceal_json(call.arguments, self.redact))
            parts.append({"type": "tool_call", "id": call.id, "name": name, "arguments": arguments})
        message = {"role": role, "parts": parts, **({"finish_reason": reason} if reason else {})}
        span.attributes[f"gen_ai.{side}.messages"] = json.dumps([message], ensure_ascii=False)


def _usage(usage: Usage) -> dict[str, Attribute]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        # The conventions have no name for a cost. This is the one that Langfuse reads.
        **({} if usage.cost is None else {"gen_ai.usage.cost": float(usage.cost)}),
    }
