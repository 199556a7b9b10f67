"""Speaks OpenAI's Responses API."""

from collections.abc import Iterator

from trunkline.agents.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from trunkline.agents.models.protocol import Request
from trunkline.agents.models.wires.reader import OnDelta, Reader, as_text
from trunkline.agents.models.wires.schemas import is_strict
from trunkline.agents.models.wires.wire import (
    PDF,
    Json,
    Target,
    Wire,
    as_function,
    data_url,
    replayed,
    short_key,
)

_LEAST_OUTPUT = 16  # OpenAI refuses a lower cap


def _body(request: Request, target: Target) -> Json:
    body: Json = {
        "model": target.model,
        "input": list(_items(request)),
        "max_output_tokens": max(request.max_output, _LEAST_OUTPUT),
        "stream": True,
        "store": False,  # or OpenAI keeps the conversation
    }
    if request.tools:
        functions = map(as_function, request.tools)
        body["tools"] = [{"type": "function", **each, "strict": False} for each in functions]
        if not request.may_call:
            body["tool_choice"] = "none"
    effort = target.family.effort(request.thinking)
    if effort == "none":
        body["reasoning"] = {"effort": "none"}
    elif effort:
        body["reasoning"] = {"effort": effort, "summary": "auto"}
    if request.schema:
        schema = {"name": "answer", "schema": request.schema, "strict": is_strict(request.schema)}
        body["text"] = {"format": {"type": "json_schema", **schema}}
    if request.cache_key:
        body["prompt_cache_key"] = short_key(request.cache_key)
    return body


def _items(request: Request) -> Iterator[Json]:
    if request.system:  # in `instructions`, OpenAI would not cache it
        yield {"role": "developer", "content": request.system}
    for message in request.messages:
        if isinstance(message, UserMessage):
            yield {"role": "user", "content": _content(message, request)}
        elif isinstance(message, ToolResult):
            output = _content(message, request)
            yield {"type": "function_call_output", "call_id": message.call_id, "output": output}
        else:
            yield from _assistant(message)


def _content(message: UserMessage | ToolResult, request: Request) -> str | list[Json]:
    if not message.media:
        return message.text
    parts: list[Json] = [{"type": "input_text", "text": message.text}]
    for media in message.media:
        url = data_url(media, request)
        if media.media_type == PDF:
            parts.append({"type": "input_file", "filename": media.name, "file_data": url})
        else:
            parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
    return parts


def _assistant(message: AssistantMessage) -> list[Json]:
    calls = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in message.calls
    ]
    if items := replayed(message, calls, "function_call"):
        return items
    if not message.text:
        return calls
    content = [{"type": "output_text", "text": message.text}]
    return [{"type": "message", "role": "assistant", "content": content}, *calls]


class _Reader(Reader):
    """Shows the deltas, and takes everything else from whole items."""

    def __init__(self, target: Target, request: Request, on_delta: OnDelta) -> None:
        super().__init__(target, request, on_delta)
        self._output: list[Json] = []

    def _event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._say(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._say(event["delta"], thinking=True)
            case "response.output_item.added" if event["item"]["type"] != "message":
                self._began = True
            case "response.output_item.added" if self._spoke:
                self._say("\n\n")
            case "response.reasoning_summary_part.added" if self._thinking:
                self._say("\n\n", thinking=True)
            case "response.output_item.done":
                self._output.append(event["item"])
            case "response.completed":
                self._whole(event["response"])
            case "response.incomplete":
                self._whole({**event["response"], "status": "incomplete"})
            case "response.failed":
                raise self._failed(event["response"].get("error"))
            case "error":
                raise self._failed(event)

    def _whole(self, answer: Json) -> None:
        self._output = self._output or answer.get("output") or []
        self._counts = answer.get("usage") or {}
        messages = [item for item in self._output if item["type"] == "message"]
        parts = [part for message in messages for part in message.get("content") or ()]
        if not self._thinking:
            thoughts = [
                part.get("text") or ""
                for item in self._output
                if item["type"] == "reasoning"
                for part in item.get("summary") or item.get("content") or ()
            ]
            self._say("\n\n".join(thoughts), thinking=True)
        if not self._spoke:
            self._say("".join(part.get("text") or part.get("refusal") or "" for part in parts))
        reason = (answer.get("incomplete_details") or {}).get("reason")
        # llama.cpp says `completed` of an answer that reached the cap.
        at_cap = self._tokens("output_tokens") >= max(self._request.max_output, _LEAST_OUTPUT)
        ran_out = at_cap and "incomplete_details" not in answer
        if reason == "content_filter" or any(part.get("type") == "refusal" for part in parts):
            self.stop = "refused"
        elif answer.get("status") == "incomplete" or ran_out:
            self.stop = "cut_off"
        else:
            self.stop = "done"
        self.closed = True

    def _calls(self) -> list[ToolCall]:
        return [
            ToolCall(as_text(item.get("call_id")), item["name"], as_text(item.get("arguments")))
            for item in self._output
            if item["type"] == "function_call"
        ]

    def _raw(self) -> list[Json] | None:
        items = list(self._output)
        while items and items[-1]["type"] == "reasoning":  # refused without an item after it
            items.pop()
        # Nothing is stored, so reasoning that is not encrypted cannot be referred to. Nor can the
        # items after it: their IDs would ask for it.
        if any(item["type"] == "reasoning" and not item.get("encrypted_content") for item in items):
            items = [
                {key: value for key, value in item.items() if key != "id"}
                for item in items
                if item["type"] != "reasoning"
            ]
        needed = any(item["type"] == "reasoning" or item.get("phase") for item in items)
        return items if needed else None

    def _usage(self) -> Usage | None:
        return self._counted(
            input=self._tokens("input_tokens"),
            output=self._tokens("output_tokens"),
            cache_read=self._tokens("input_tokens_details", "cached_tokens"),
            cache_write=self._tokens("input_tokens_details", "cache_write_tokens"),
            reasoning=self._tokens("output_tokens_details", "reasoning_tokens"),
        )


WIRE = Wire("/responses", _body, _Reader)
