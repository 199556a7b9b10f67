"""Speaks Anthropic's Messages API."""

import json
from collections.abc import Mapping
from itertools import pairwise

from pydantic_core import from_json

from trunkline.agents.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from trunkline.agents.models.families import LITTLE, Family
from trunkline.agents.models.protocol import Request, Thinking
from trunkline.agents.models.wires.history import has_words
from trunkline.agents.models.wires.reader import OnDelta, Reader, Stop, as_text
from trunkline.agents.models.wires.wire import PDF, Json, Target, Wire, base64_of, replayed

_STOPS: Mapping[str, Stop] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
}
_THOUGHTS = ("thinking", "redacted_thinking")
# Each kind of delta, and the field that carries its piece.
_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def _body(request: Request, target: Target) -> Json:
    body: Json = {
        "model": target.model,
        "messages": _messages(request),
        "max_tokens": request.max_output,
        "stream": True,
    }
    if request.system:
        body["system"] = [{"type": "text", "text": request.system}]
        _mark(body["system"])
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        _mark(body["tools"])  # channels share these, though each has its own system prompt
        if not request.may_call:
            body["tool_choice"] = {"type": "none"}
    if effort := target.family.effort(request.thinking):
        body |= _thinking(effort, target.family)
    if request.schema:
        output = body.setdefault("output_config", {})
        output["format"] = {"type": "json_schema", "schema": request.schema}
    return body


def _thinking(effort: Thinking, family: Family) -> Json:
    if effort == "none" and family.off != "unasked":
        return {"thinking": {"type": family.off}}
    little = effort in LITTLE
    fields: Json = {"output_config": {"effort": "low" if little else effort}}
    # Asking for little must not start a model thinking. Its thoughts are hidden unless asked for.
    if family.adaptive and not (little and family.off == "unasked"):
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
    return fields


def _messages(request: Request) -> list[Json]:
    written: list[Json] = []
    answered = 0
    for message in request.messages:
        if isinstance(message, UserMessage):
            written.append({"role": "user", "content": _content(message, request)})
        elif isinstance(message, ToolResult):
            if written[-1]["role"] == "assistant":  # all of an answer's results share a message
                written.append({"role": "user", "content": []})
            written[-1]["content"].append(_result(message, request))
        else:
            answered = len(written)
            written.append({"role": "assistant", "content": _assistant(message)})
    # A mark finds a cached prefix only within 20 blocks, so the last request's end gets one too.
    if answered and written[answered - 1]["role"] == "user":
        _mark(written[answered - 1]["content"])
    _mark(written[-1]["content"])
    return written


def _mark(blocks: list[Json]) -> None:
    blocks[-1]["cache_control"] = {"type": "ephemeral"}


def _content(message: UserMessage | ToolResult, request: Request) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": message.text}]
    for media in message.media:
        kind = "document" if media.media_type == PDF else "image"
        data = base64_of(media, request)
        source = {"type": "base64", "media_type": media.media_type, "data": data}
        blocks.append({"type": kind, "source": source})
    return blocks


def _result(result: ToolResult, request: Request) -> Json:
    content = _content(result, request) if result.media else result.text
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    if result.is_error:
        block["is_error"] = True
    return block


def _assistant(message: AssistantMessage) -> list[Json]:
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": from_json(call.arguments)}
        for call in message.calls
    ]
    if blocks := replayed(message, calls, "tool_use"):
        return blocks
    return [{"type": "text", "text": message.text}, *calls] if message.text else calls


class _Reader(Reader):
    def __init__(self, target: Target, request: Request, on_delta: OnDelta) -> None:
        super().__init__(target, request, on_delta)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._reason = ""

    def _event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._piece(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._reason = (event.get("delta") or {}).get("stop_reason") or self._reason
                self._count(event.get("usage"))
            case "message_stop":
                self._close()

    def _whole(self, answer: Json) -> None:
        for index, block in enumerate(answer["content"]):
            self._start(index, block)
        self._reason = answer.get("stop_reason") or ""
        self._count(answer.get("usage"))
        self._close()

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self._began |= block["type"] != "text"
        if block["type"] in ("text", "thinking"):
            self._say(block.get(block["type"]), thinking=block["type"] == "thinking")

    def _piece(self, index: int, delta: Json) -> None:
        if key := _PIECES.get(delta["type"]):
            self._pieces.setdefault((index, key), []).append(delta[key])
            if key in ("text", "thinking"):
                self._say(delta[key], thinking=key == "thinking")

    def _close(self) -> None:
        if self._reason == "schema_enforcement_failed":
            raise self._failed(self._reason)
        for (index, key), pieces in self._pieces.items():
            block = self._blocks[index]
            block[key] = (block.get(key) or "") + "".join(pieces)
        self.stop = _STOPS.get(self._reason, "done")
        self.closed = True

    def _calls(self) -> list[ToolCall]:
        return [
            ToolCall(
                as_text(block.get("id")),
                block["name"],
                block.get("partial_json") or as_text(block.get("input")),
            )
            for block in self._blocks.values()
            if block["type"] == "tool_use"
        ]

    def _raw(self) -> list[Json] | None:
        given = list(self._blocks.values())
        while given and (given[-1]["type"] in _THOUGHTS or _is_blank(given[-1])):
            given.pop()  # a message may not end with a thought
        blocks: list[Json] = []
        for block, following in pairwise([*given, {}]):
            if block["type"] == "tool_use":
                blocks.append({"type": "tool_use"})  # its place; the rest is in the call
            elif not _is_blank(block):
                if arguments := block.pop("partial_json", None):
                    block["input"] = json.loads(arguments)
                blocks.append(block)
            elif blocks and blocks[-1]["type"] in _THOUGHTS and following["type"] in _THOUGHTS:
                # A blank block is refused, and so are two thoughts that it had kept apart.
                blocks.append({"type": "text", "text": "..."})
        needed = any(block["type"] not in ("text", "tool_use") for block in blocks)
        return blocks if needed else None

    def _usage(self) -> Usage | None:
        cache_read = self._tokens("cache_read_input_tokens")
        cache_write = self._tokens("cache_creation_input_tokens")
        return self._counted(
            input=self._tokens("input_tokens") + cache_read + cache_write,
            output=self._tokens("output_tokens"),
            cache_read=cache_read,
            cache_write=cache_write,
            reasoning=self._tokens("output_tokens_details", "thinking_tokens"),
        )


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not has_words(block.get("text") or "")


# The older version is the one that servers other than Anthropic's know.
WIRE = Wire("/messages", _body, _Reader, {"anthropic-version": "2023-06-01"})
