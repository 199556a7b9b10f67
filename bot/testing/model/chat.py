"""Plays the server's side of chat completions."""

import json
from collections.abc import Iterator, Mapping

from trunkline.bot.testing.model import rules, script
from trunkline.bot.testing.model.rules import only, require
from trunkline.bot.testing.model.script import Answer, Asked, AskedMessage, Cue, Event, Failure
from trunkline.bot.testing.server import Json

PATH = "/v1/chat/completions"

OVERFLOW = Failure(
    400, "This model's maximum context length was exceeded.", code="context_length_exceeded"
)

OPENING: Json = {
    "object": "chat.completion.chunk",
    "choices": [{"index": 0, "delta": {"role": "assistant"}}],
}

_FIELDS = (
    *("model", "messages", "tools", "tool_choice", "max_tokens", "max_completion_tokens"),
    *("stream", "stream_options", "reasoning_effort", "response_format", "prompt_cache_key"),
)
_MESSAGE_FIELDS = {
    "user": ("role", "content"),
    "tool": ("role", "content", "tool_call_id"),
    "assistant": ("role", "content", "tool_calls", "reasoning_content", "reasoning_details"),
}


def read(body: Json, headers: Mapping[str, str]) -> Asked:
    """Read a request, or raise a `Refusal`."""
    routed = ("cache_control",) if body["model"].startswith("anthropic/") else ()  # OpenRouter's
    only(body, (*_FIELDS, *routed))
    given = list(body["messages"])
    system = given.pop(0)["content"] if given and given[0]["role"] == "system" else ""
    messages = [_message(message, body["model"]) for message in given]
    functions = [tool["function"] for tool in body.get("tools", ())]
    tools = rules.read_tools(body, [(tool["name"], tool["parameters"]) for tool in functions])
    rules.check_history(messages, tools, r"(?s).{1,40}")
    output = body.get("response_format", {}).get("json_schema", {})
    rules.check_output_format(output)
    return Asked(
        api="chat",
        model=body["model"],
        system=system,
        messages=messages,
        tools=tools,
        may_call=body.get("tool_choice") != "none",
        max_output=body.get("max_completion_tokens", body.get("max_tokens")),
        thinking=body.get("reasoning_effort"),
        schema=output.get("schema"),
        body=body,
        headers=headers,
    )


def _message(message: Json, model: str) -> AskedMessage:
    role, content = message["role"], message.get("content")
    require(role in _MESSAGE_FIELDS, f"a {role} message is not allowed here")
    only(message, _MESSAGE_FIELDS[role])
    if role == "tool":
        require(isinstance(content, str), "a tool message holds text alone")
        return AskedMessage("tool", message["content"], call_id=message["tool_call_id"])
    if role == "user":
        require(content, "a user message must not be empty")
        return _from_user(message["content"])
    require(message.get("tool_calls") != [], "tool_calls: the list must not be empty")
    require(content or "tool_calls" in message, "an assistant message needs content or tool_calls")
    for block in message.get("reasoning_details", ()):
        signed = block["signature"] == rules.sign(model, block["text"])
        require(signed, "Invalid `signature` in `thinking` block")
    calls = [
        rules.read_call(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
        for c in message.get("tool_calls", ())
    ]
    return AskedMessage("assistant", content or "", calls)


def _from_user(content: str | list[Json]) -> AskedMessage:
    if isinstance(content, str):
        return AskedMessage("user", content)
    texts, media = [], []
    for part in content:
        if part["type"] == "text":
            texts.append(part["text"])
        elif part["type"] == "file":
            media.append(rules.read_data_url(part["file"]["file_data"]))
        else:
            media.append(rules.read_data_url(part["image_url"]["url"]))
    return AskedMessage("user", "\n".join(texts), media=media)


def events(answer: Answer) -> Iterator[Event]:
    """Write an answer as the events of a stream."""
    asked, reply = answer.asked, answer.reply
    head = {"id": f"chatcmpl-{answer.number}", "object": OPENING["object"], "model": asked.model}

    def chunk(finish_reason: str | None = None, **delta: object) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk(role="assistant", content=None)
    if reply.thinking:
        block = {"type": "reasoning.text", "index": 0}
        for piece in script.split(reply.thinking):
            yield chunk(reasoning=piece, reasoning_details=[{**block, "text": piece}])
        signature = rules.sign(asked.model, reply.thinking)
        yield chunk(reasoning_details=[{**block, "signature": signature}])
    for text in answer.pieces():
        yield text if isinstance(text, Cue) else chunk(content=text)
    for index, call in enumerate(answer.calls):
        function = {"name": call.name, "arguments": ""}
        start = {"id": call.id, "type": "function", "function": function}
        yield chunk(tool_calls=[{"index": index, **start}])
        for piece in script.split(call.json):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield Cue.END
    reason = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
    yield chunk("content_filter" if reply.refused else reason)
    if reply.usage and asked.body.get("stream_options", {}).get("include_usage"):
        usage = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        }
        yield {**head, "choices": [], "usage": usage | answer.cost}
    yield "[DONE]"


def error(failure: Failure) -> Json:
    """Write a failure as a body, or as an event."""
    kind = "invalid_request_error" if failure.status < 500 else "server_error"
    code = failure.code or (failure.status if failure.in_stream else None)
    return {"error": {"message": failure.message, "type": kind, "param": None, "code": code}}
