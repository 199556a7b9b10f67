"""Reads an answer, in the ways that all wires share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Literal

from trunkline.agents.messages import AssistantMessage, Raw, ToolCall, Usage
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.failures import interruption
from trunkline.agents.models.opening import Opening, unparsed_call
from trunkline.agents.models.protocol import Delta, Request, Response
from trunkline.agents.models.wires.schemas import wire_name
from trunkline.agents.models.wires.wire import Json, Target, mend

Stop = Literal["done", "cut_off", "refused"]
OnDelta = Callable[[Delta], None]

_DECODER = json.JSONDecoder(parse_float=Decimal)  # a reported cost is never a float
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
_MOST_TOKENS = 10**9
_MOST_DOLLARS = 10**6


class Reader(ABC):
    """Takes the events of one answer, and builds the response."""

    def __init__(self, target: Target, request: Request, on_delta: OnDelta) -> None:
        self.stop: Stop | None = None
        """Why the answer ended. Until this is set, it is not whole."""
        self.closed = False
        """Whether the stream has nothing more to tell."""
        self.header_cost: str | None = None
        self._target = target
        self._request = request
        self._on_delta = on_delta
        self._began = False
        """Whether any text, thought or call has come, even one that is not shown."""
        self._spoke = False
        """Whether any text has come, even if it is held back."""
        self._streamed = True
        self._opening = Opening([] if request.schema else [tool.name for tool in request.tools])
        self._counts: Json = {}
        """The usage, in the provider's own keys."""
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._unshown: list[tuple[bool, list[str]]] = []

    @abstractmethod
    def _event(self, event: Json) -> None:
        """Take in one event of a stream."""

    @abstractmethod
    def _whole(self, answer: Json) -> None:
        """Take in an answer that was not streamed."""

    @abstractmethod
    def _calls(self) -> list[ToolCall]:
        """Return the calls, under the names that the model used."""

    @abstractmethod
    def _raw(self) -> object:
        """Return what the model needs back beyond its text and calls, or something false."""

    @abstractmethod
    def _usage(self) -> Usage | None:
        """Return what the provider counted."""

    def feed_events(self, events: list[str]) -> None:
        """Take in events that arrived together, and show their pieces joined."""
        try:
            for data in events:
                if not self.closed:
                    self.feed(data)
        finally:
            self._show()

    def feed(self, data: str, *, whole: bool = False) -> None:
        """Take in an event's data or a whole body."""
        if data.startswith("[DONE]"):
            return self._done()
        try:
            event = _DECODER.decode(data) if whole else _DECODER.raw_decode(data.lstrip())[0]
            if event.get("error"):
                raise self._failed(event["error"])
            if whole:
                self._streamed = False
                self._whole(event)
            else:
                self._event(event)
        except _MALFORMED as error:
            raise self._malformed(f"{error!r} in {data}") from None

    def response(self) -> Response:
        """Return the answer, once nothing more will be fed, and show what was held back."""
        if self.stop is None:
            raise ModelError(
                f"The model {self._target.name} broke off its answer.",
                detail="the stream ended before its closing event",
                retryable=True,
                maybe_billed=True,
                no_output=not self._began,
            )
        self._keep(self._opening.end())
        try:
            message, usage = self._message(), self._usage()
        except _MALFORMED as error:
            raise self._malformed(repr(error)) from None
        if self._opening.wrote_call and self.stop == "done" and not message.calls:
            raise unparsed_call(self._target.name, usage)
        self._show()
        return Response(message, usage, self.stop)

    def _message(self) -> AssistantMessage:
        text, thinking = mend("".join(self._text)), mend("".join(self._thinking))
        calls = self._calls() if self.stop == "done" else []
        # Some servers ignore `tool_choice`. Reasoning is refused without the calls that it led to.
        if self.stop != "done" or (calls and not self._request.may_call):
            return AssistantMessage(text, thinking=thinking)
        names = {wire_name(tool.name): tool.name for tool in self._request.tools} if calls else {}
        named = tuple(
            ToolCall(
                mend(call.id) or f"call{number:05}",
                names.get(call.name) or mend(call.name),
                mend(call.arguments) if call.arguments.strip() else "{}",
            )
            for number, call in enumerate(calls, 1)
        )
        kept = self._raw()
        raw = Raw(self._target.settings.api, self._target.name, as_text(kept)) if kept else None
        return AssistantMessage(text, named, thinking, raw=raw)

    def _done(self) -> None:
        self.closed = True

    def _say(self, text: str | None, *, thinking: bool = False) -> None:
        if text:
            if not isinstance(text, str):
                raise TypeError("the text is not a string")
            self._began = True
            if thinking:
                self._keep([Delta(text, thinking=True)])
            else:
                self._spoke = True
                self._keep(self._opening.feed(text, whole=not self._streamed))

    def _keep(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if not self._unshown or self._unshown[-1][0] != delta.thinking:
                self._unshown.append((delta.thinking, []))
            self._unshown[-1][1].append(delta.text)
            (self._thinking if delta.thinking else self._text).append(delta.text)

    def _show(self) -> None:
        runs, self._unshown = self._unshown, []
        for thinking, pieces in runs:
            self._on_delta(Delta(mend("".join(pieces)), thinking))

    def _count(self, usage: Json | None) -> None:
        """Update the token counts. Later ones are totals so far, and may leave fields out."""
        self._counts |= {key: value for key, value in (usage or {}).items() if value is not None}

    def _tokens(self, *path: str) -> int:
        """Read one of the counts. Any part of the path may be absent or null."""
        found: object = self._counts
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return int(found) if isinstance(found, int | Decimal) and 0 < found < _MOST_TOKENS else 0

    def _counted(
        self, *, input: int, output: int, cache_read: int, cache_write: int, reasoning: int
    ) -> Usage | None:
        dollars = _reported_cost(self._counts)
        if dollars is None:  # the header says 0 on a stream, since it leaves before the answer
            dollars = _dollars(self.header_cost) or None
        if not input and not output and dollars is None:
            return None  # servers that do not count send zeros
        if input:  # xAI and Gemini leave reasoning out of the output, though it is in the total
            output = max(output, self._tokens("total_tokens") - input)
        # Gemini reads in one call the very tokens that it writes, so the two may overlap.
        if input < max(cache_read, cache_write):
            input = cache_read + cache_write
        return Usage(input, max(output, reasoning), cache_read, cache_write, reasoning, dollars)

    def _failed(self, said: object) -> ModelError:
        error = interruption(self._target.name, said)
        error.maybe_billed |= self._began
        error.no_output = not self._began
        return error

    def _malformed(self, detail: str) -> ModelError:
        message = f"The model {self._target.name} sent an answer that cannot be read."
        return ModelError(message, detail=detail, retryable=True, maybe_billed=True)


def as_text(value: object) -> str:
    """Write a parsed value as JSON, unless it is text already."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, default=float, separators=(",", ":"))


def _reported_cost(counts: Json) -> Decimal | None:
    if isinstance(ticks := counts.get("cost_in_usd_ticks"), int):  # xAI
        return _dollars(Decimal(ticks) / 10**10)
    billed = _dollars(counts.get("cost"))
    if not counts.get("is_byok"):
        return billed
    # With one's own key for the provider behind it, OpenRouter's `cost` is its fee alone.
    upstream = _dollars((counts.get("cost_details") or {}).get("upstream_inference_cost"))
    return None if upstream is None else upstream + (billed or 0)


def _dollars(cost: object) -> Decimal | None:
    if isinstance(cost, bool) or not isinstance(cost, Decimal | int | str):
        return None
    try:
        dollars = Decimal(cost)
        return dollars if 0 <= dollars < _MOST_DOLLARS else None
    except InvalidOperation:
        return None
