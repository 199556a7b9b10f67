"""Speaks the chat completions API, as OpenAI and its many imitators do."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trunkline.agents.messages import (
    AssistantMessage,
    Media,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from trunkline.agents.models.protocol import Request
from trunkline.agents.models.wires.history import PLAIN_ID
from trunkline.agents.models.wires.reader import OnDelta, Reader, Stop, as_text
from trunkline.agents.models.wires.schemas import is_strict
from trunkline.agents.models.wires.wire import (
    PDF,
    Json,
    Target,
    Wire,
    as_function,
    data_url,
    short_key,
)

_STOPS: Mapping[str, Stop] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "refused",
    "refusal": "refused",
    "sensitive": "refused",
}

# Signed reasoning, which LiteLLM (the first two) and OpenRouter need back.
_SIGNED = ("thinking_blocks", "reasoning_items", "reasoning_details")
# The kinds of it that come in pieces, and the field that holds each piece.
_PIECED = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


def _body(request: Request, target: Target) -> Json:
    body: Json = {
        "model": target.model,
        "messages": list(_messages(request, target)),
        target.settings.max_tokens_field: request.max_output,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        functions = map(as_function, request.tools)
        body["tools"] = [{"type": "function", "function": each} for each in functions]
        if not request.may_call:
            body["tool_choice"] = "none"
    if effort := target.family.effort(request.thinking):
        body["reasoning_effort"] = effort
    if request.schema:
        schema = {"name": "answer", "schema": request.schema, "strict": is_strict(request.schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.cache_key and target.settings.cache_key:
        body["prompt_cache_key"] = short_key(request.cache_key)
    if target.name.startswith("openrouter/anthropic/"):  # Claude caches only on request
        body["cache_control"] = {"type": "ephemeral"}
    return body


def _messages(request: Request, target: Target) -> Iterator[Json]:
    if request.system:
        yield {"role": "system", "content": request.system}
    returned: list[Media] = []  # a result is text alone, and nothing may come between results
    for message in request.messages:
        if isinstance(message, ToolResult):
            yield {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
            returned += message.media
            continue
        if returned:
            yield _returned(returned, request)
            returned = []
        if isinstance(message, UserMessage):
            yield _user(message, request)
        else:
            yield _assistant(message, target)
    if returned:
        yield _returned(returned, request)


def _returned(media: list[Media], request: Request) -> Json:
    text = f"[The tools returned: {', '.join(item.name for item in media)}]"
    return _user(UserMessage(text, tuple(media)), request)


def _user(message: UserMessage, request: Request) -> Json:
    if not message.media:
        return {"role": "user", "content": message.text}
    parts: list[Json] = [{"type": "text", "text": message.text}]
    for media in message.media:
        url = data_url(media, request)
        if media.media_type == PDF:
            parts.append({"type": "file", "file": {"filename": media.name, "file_data": url}})
        else:
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return {"role": "user", "content": parts}


def _assistant(message: AssistantMessage, target: Target) -> Json:
    written: Json = {"role": "assistant", "content": message.text or None}
    raw = json.loads(message.raw.json) if message.raw else {}
    written |= raw.get("message", {})
    if not message.calls:
        return written
    written["tool_calls"] = calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.calls
    ]
    for call, extra in zip(calls, raw.get("calls", ()), strict=False):
        call |= extra
    # These two refuse calls that come without reasoning, as another model's do.
    if target.model.startswith("deepseek-"):
        written.setdefault("reasoning_content", "")
    elif target.model.startswith("gemini-") and not raw:
        signature = {"thought_signature": "skip_thought_signature_validator"}
        calls[0]["extra_content"] = {"google": signature}
    return written


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class _Reader(Reader):
    def __init__(self, target: Target, request: Request, on_delta: OnDelta) -> None:
        super().__init__(target, request, on_delta)
        self._started: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._signed: dict[str, list[Json]] = {}
        self._refused = False
        self._wants_reasoning = False

    def _event(self, event: Json) -> None:
        self._count(event.get("usage") or (event.get("x_groq") or {}).get("usage"))
        if not (choices := event.get("choices")):
            return
        choice = choices[0]
        if delta := choice.get("delta"):
            self._delta(delta)
        if reason := choice.get("finish_reason"):
            if reason in ("error", "abort", "insufficient_system_resource"):
                raise self._failed(choice.get("error") or reason)
            if self.stop in (None, "done"):  # a gateway may add a `stop` of its own after `length`
                self.stop = "refused" if self._refused else _STOPS.get(reason, "done")

    def _whole(self, answer: Json) -> None:
        choice = answer["choices"][0]
        for index, call in enumerate(choice["message"].get("tool_calls") or ()):
            call["index"] = index
        self._event({**answer, "choices": [{**choice, "delta": choice["message"]}]})
        self._done()

    def _done(self) -> None:
        self.closed = True
        if self.stop is None and (self._spoke or self._started):  # some servers give no reason
            self.stop = "refused" if self._refused else "done"

    def _delta(self, delta: Json) -> None:
        content = delta.get("content")
        if len(delta) > 1 or content is None:
            self._beside_text(delta)
        self._parts(content)

    def _parts(self, content: str | list[Json] | None, *, thinking: bool = False) -> None:
        if not isinstance(content, list):
            return self._say(content, thinking=thinking)
        for part in content:
            if part.get("type") == "text":
                self._say(part["text"], thinking=thinking)
            elif part.get("type") == "thinking":  # Mistral
                self._parts(part["thinking"], thinking=True)

    def _beside_text(self, delta: Json) -> None:
        if delta.get("reasoning_content"):
            self._wants_reasoning = True
        # Gateways send the same words in two fields, and some servers only in the signed one.
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        self._say(thought or _readable(delta.get("reasoning_details") or []), thinking=True)
        if refusal := delta.get("refusal"):
            self._refused = True
            self._say(refusal)
        for piece in delta.get("tool_calls") or ():
            self._call(piece)
        for key in _SIGNED:
            if pieces := delta.get(key):
                self._signed.setdefault(key, []).extend(pieces)
        self._began |= bool(self._started or self._signed)

    def _call(self, piece: Json) -> None:
        index, given = piece.get("index"), as_text(piece.get("id"))
        function = piece.get("function") or {}
        name = function.get("name") or ""
        call = self._open.get(index)
        # Some servers give no index, or the same one to every call.
        if call and call.name and name:
            same = given == call.id if given else index is not None and name == call.name
            call = call if same else None
        if call is None:
            call = self._open[index] = _Call()
            self._started.append(call)
        call.id = call.id or given
        call.name = call.name or name
        call.arguments.append(as_text(function.get("arguments")))
        if extra := piece.get("extra_content"):  # Gemini's signature
            call.extra["extra_content"] = extra

    def _calls(self) -> list[ToolCall]:
        return [ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._started]

    def _raw(self) -> Json | None:
        message: Json = {key: _joined(pieces) for key, pieces in self._signed.items()}
        if self._wants_reasoning and self._started:
            message["reasoning_content"] = "".join(self._thinking)
        odd = any(
            call.extra or (call.id and not PLAIN_ID.fullmatch(call.id)) for call in self._started
        )
        if not message and not odd:
            return None
        return {"message": message, "calls": [call.extra for call in self._started]}

    def _usage(self) -> Usage | None:
        return self._counted(
            input=self._tokens("prompt_tokens"),
            output=self._tokens("completion_tokens"),
            cache_read=self._tokens("prompt_tokens_details", "cached_tokens")
            or self._tokens("prompt_cache_hit_tokens")  # DeepSeek
            or self._tokens("num_cached_tokens"),  # Mistral
            cache_write=self._tokens("prompt_tokens_details", "cache_write_tokens"),
            reasoning=self._tokens("completion_tokens_details", "reasoning_tokens"),
        )


def _readable(pieces: list[Json]) -> str:
    return "".join(piece.get("text") or piece.get("summary") or "" for piece in pieces)


def _joined(pieces: list[Json]) -> list[Json]:
    """Join streamed pieces of reasoning into whole blocks. A signature ends a block."""
    runs: list[list[Json]] = []
    for piece in pieces:
        last = runs[-1][-1] if runs else {}
        same = all(piece.get(key) == last.get(key) for key in ("type", "index"))
        if same and piece.get("type") in _PIECED and not last.get("signature"):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    blocks = []
    for *earlier, last in runs:
        block = {key: value for piece in (*earlier, last) for key, value in piece.items() if value}
        if key := _PIECED.get(last.get("type", "")):
            text, tail = "".join(piece.get(key) or "" for piece in earlier), last.get(key) or ""
            # The signed piece may repeat the whole text.
            block[key] = text if last.get("signature") and tail == text else text + tail
        blocks.append(last | block)
    return blocks


WIRE = Wire("/chat/completions", _body, _Reader)
