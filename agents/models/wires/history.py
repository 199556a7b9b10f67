"""Makes any request into one that every wire can send as it stands.

Each message is rewritten from itself and those before it alone. So a longer history gives a
request that extends the earlier one, which caches and thinking signatures depend on.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from pydantic_core import from_json

from trunkline.agents.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage
from trunkline.agents.models.protocol import Request, ToolSpec
from trunkline.agents.models.wires.schemas import output_schema, wire_name
from trunkline.agents.models.wires.wire import Target, encode

PLAIN_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
"""A call ID that every provider takes: Anthropic's characters, and OpenAI's length."""

Told = TypeVar("Told", UserMessage, ToolResult)


def tidy(request: Request, tools: Sequence[ToolSpec], target: Target) -> Request:
    """Remove from a request whatever is blank, unpaired, foreign or unreadable to the target."""
    system = request.system if has_words(request.system) else ""
    schema = None
    if request.schema is not None:
        # In words too: the wires enforce only part of the standard, and llama.cpp at times none.
        schema = output_schema(request.schema)
        wanted = encode(dict(request.schema)).decode()
        # The instruction comes last, or a small model answers with the schema.
        system = (
            f"{system}\n\nThis is a JSON schema:\n<schema>\n{wanted}\n</schema>\n"
            "Your final answer is JSON alone: a value that fits the schema, not the schema itself."
        ).lstrip()
    messages = list(_History(request, target, with_tools=bool(tools)).messages())
    if not messages or not isinstance(messages[0], UserMessage):
        messages.insert(0, UserMessage("(The conversation begins.)"))
    return replace(request, system=system, messages=messages, tools=tools, schema=schema)


def has_words(text: str) -> bool:
    """Say whether it is more than white space, which Anthropic refuses as a block."""
    return bool(text) and not text.isspace()


class _History:
    def __init__(self, request: Request, target: Target, *, with_tools: bool) -> None:
        self._request = request
        self._target = target
        self._with_tools = with_tools
        self._ids: set[str] = set()

    def messages(self) -> Iterator[Message]:
        waiting: list[ToolCall] = []
        for message in self._request.messages:
            if isinstance(message, ToolResult):
                if waiting:  # paired by position, since IDs may repeat or be empty
                    yield self._result(waiting.pop(0), message)
                continue
            if waiting:
                yield from self._unanswered(waiting)
                waiting = []
            if isinstance(message, UserMessage):
                yield self._readable(message)
            elif message.calls:
                answer = self._with_calls(message)
                waiting = list(answer.calls)
                if self._with_tools:
                    yield answer
                elif answer.text:
                    yield AssistantMessage(answer.text)
            elif has_words(message.text):
                yield message if self._is_own(message) else AssistantMessage(message.text)
        yield from self._unanswered(waiting)

    def _is_own(self, message: AssistantMessage) -> bool:
        """Say whether it holds nothing that another model wrote for itself."""
        raw, target = message.raw, self._target
        return raw is None or (raw.model == target.name and raw.api == target.settings.api)

    def _with_calls(self, message: AssistantMessage) -> AssistantMessage:
        raw = message.raw if self._is_own(message) else None
        calls = tuple(
            ToolCall(self._id(call.id, own=raw is not None), wire_name(call.name), _object(call))
            for call in message.calls
        )
        return AssistantMessage(message.text if has_words(message.text) else "", calls, raw=raw)

    def _id(self, given: str, *, own: bool) -> str:
        # A model gets its own odd IDs back, since a signature may ride inside one.
        is_chat = self._target.settings.api == "chat"
        usable = PLAIN_ID.fullmatch(given) or (own and given and is_chat)
        chosen, number = given, len(self._ids)
        while not usable or chosen in self._ids:
            number += 1
            chosen, usable = f"call{number:05}", True
        self._ids.add(chosen)
        return chosen

    def _unanswered(self, calls: list[ToolCall]) -> Iterator[Message]:
        for call in calls:
            yield self._result(call, ToolResult("", "The outcome is unknown.", is_error=True))

    def _result(self, call: ToolCall, result: ToolResult) -> Message:
        result = self._readable(result)
        if self._with_tools:
            return result if result.call_id == call.id else replace(result, call_id=call.id)
        # Gateways refuse calls in a request without tools, so they are told in words. Told in
        # the model's own voice, a small model would imitate them.
        outcome = "failed" if result.is_error else "returned"
        heading = f"[Your call of the tool {call.name} with {call.arguments} {outcome}:]"
        return UserMessage(f"{heading}\n{result.text}", result.media)

    def _readable(self, message: Told) -> Told:
        if not message.media:
            return message if has_words(message.text) else replace(message, text="(empty)")
        lines = [message.text] if has_words(message.text) else []
        shown = []
        for media in message.media:
            if media.media_type in self._target.media_types and self._request.blobs.get(media.blob):
                shown.append(media)
            else:
                lines.append(f"[{media.name} ({media.media_type}) is attached; you cannot see it.]")
        text = "\n".join(lines) or f"[Attached: {', '.join(media.name for media in shown)}]"
        return replace(message, text=text, media=tuple(shown))


def _object(call: ToolCall) -> str:
    """Return the arguments if they are a JSON object. Ollama and Anthropic refuse anything else."""
    try:
        parsed = from_json(call.arguments.encode(), allow_inf_nan=False)
    except ValueError:
        return "{}"
    return call.arguments if isinstance(parsed, dict) else "{}"
