"""Plays the server's side of Anthropic's Messages."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from trunkline.bot.testing.model import rules, script
from trunkline.bot.testing.model.rules import only, require
from trunkline.bot.testing.model.script import Answer, Asked, AskedMessage, Cue, Event, Failure
from trunkline.bot.testing.server import Json

PATH = "/v1/messages"

OVERFLOW = Failure(400, "prompt is too long: more tokens than the maximum")

OPENING: Json = {"type": "message_start", "message": {"role": "assistant", "content": []}}

_FIELDS = (
    *("model", "max_tokens", "system", "messages", "tools", "tool_choice", "thinking"),
    *("output_config", "cache_control", "stream", "metadata"),
)
_EFFORTS = (None, "low", "medium", "high", "xhigh", "max")
_UNENFORCED = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems"}
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def read(body: Json, headers: Mapping[str, str]) -> Asked:
    """Read a request, or raise a `Refusal`."""
    require("anthropic-version" in headers, "anthropic-version: header is required")
    only(body, _FIELDS)
    system = _blocks(body.get("system") or [])
    messages = [said for message in body["messages"] for said in _message(message)]
    require(messages and messages[0].role == "user", "the first message must be the user's")
    listed = body.get("tools", ())
    tools = rules.read_tools(body, [(tool["name"], tool["input_schema"]) for tool in listed])
    for name in (name for tool in listed for name in tool["input_schema"]["properties"]):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), f"bad property key {name!r}")
    rules.check_history(messages, tools, r"[a-zA-Z0-9_-]+")
    blocks = [block for message in body["messages"] for block in _blocks(message["content"])]
    marks = sum("cache_control" in holder for holder in (body, *listed, *system, *blocks))
    require(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    if any(block["type"] == "thinking" for block in blocks):
        _check_thinking(body)
    config = body.get("output_config", {})
    require(config.get("effort") in _EFFORTS, "output_config.effort: no such effort")
    takes_effort = not re.search(r"claude-(3|(haiku|sonnet)-4-5)", body["model"])
    require(
        takes_effort or "effort" not in config, "This model does not support the effort parameter."
    )
    thinking = body.get("thinking", {}).get("type")
    always_thinks = re.search(r"claude-(fable|mythos|(opus|sonnet)-5-5)", body["model"])
    require(not (always_thinks and thinking == "disabled"), "thinking cannot be disabled")
    if schema := config.get("format", {}).get("schema"):
        rules.check_output_schema(schema, closed=True)
        for node in rules.nodes(schema):
            require(not _UNENFORCED & node.keys(), "bounds are not supported in an output schema")
    return Asked(
        api="messages",
        model=body["model"],
        system=_content("user", system).text,
        messages=messages,
        tools=tools,
        may_call=body.get("tool_choice", {}).get("type") != "none",
        max_output=body["max_tokens"],
        thinking="none" if thinking in ("disabled", "between_tools") else config.get("effort"),
        schema=schema,
        body=body,
        headers=headers,
    )


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _message(message: Json) -> Iterator[AskedMessage]:
    only(message, ("role", "content"))
    blocks = _blocks(message["content"])
    require(blocks, "all messages must have non-empty content")
    if message["role"] == "assistant":
        require(blocks[-1]["type"] != "thinking", "the final block cannot be `thinking`")
        uses = [block for block in blocks if block["type"] == "tool_use"]
        for use in uses:
            only(use, ("type", "id", "name", "input", "cache_control"))
        calls = [rules.read_call(use["id"], use["name"], use["input"]) for use in uses]
        rest = [block for block in blocks if block["type"] not in ("tool_use", "thinking")]
        yield replace(_content("assistant", rest), calls=calls)
        return
    require(message["role"] == "user", f"unexpected role {message['role']}")
    results = [block for block in blocks if block["type"] == "tool_result"]
    require(blocks[: len(results)] == results, "tool_result blocks must come first in a message")
    for result in results:
        content = result.get("content") or []
        require(
            content or not result.get("is_error"), "content cannot be empty if is_error is true"
        )
        yield replace(_content("tool", _blocks(content)), call_id=result["tool_use_id"])
    if rest := blocks[len(results) :]:
        yield _content("user", rest)


def _content(role: Literal["user", "assistant", "tool"], blocks: list[Json]) -> AskedMessage:
    texts, media = [], []
    for block in blocks:
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
            texts.append(block["text"])
        else:
            media_type = rules.read_media(block["source"]["media_type"], block["source"]["data"])
            kind = "document" if media_type == "application/pdf" else "image"
            require(block["type"] == kind, f"{media_type} belongs in a block of type {kind}")
            media.append(media_type)
    return AskedMessage(role, "\n".join(texts), media=media)


def _prefixes(body: Json) -> list[str]:
    """Hash all that comes before each message, and all up to the end of the last."""

    def unmarked(blocks: list[Json]) -> list[Json]:
        return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]

    system = unmarked(_blocks(body.get("system", [])))
    digests = [rules.sign(body["model"], system, unmarked(body.get("tools", [])))]
    for message in body["messages"]:
        digests.append(rules.sign(digests[-1], unmarked(_blocks(message["content"]))))
    return digests


def _check_thinking(body: Json) -> None:
    for message, prefix in zip(body["messages"], _prefixes(body), strict=False):
        for block in _blocks(message["content"]):
            if block["type"] == "thinking":
                only(block, ("type", "thinking", "signature"))
                require(
                    block["signature"] == rules.sign(prefix, block["thinking"]),
                    "Invalid `signature` in `thinking` block: bound to a different conversation",
                )


def events(answer: Answer) -> Iterator[Event]:
    """Write an answer as the events of a stream."""
    reply = answer.reply
    start: Json = {"id": f"msg_{answer.number}", "role": "assistant", "model": answer.asked.model}
    if reply.usage:
        start["usage"] = {
            "input_tokens": answer.input_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": 1,
        }
    yield {"type": "message_start", "message": {"type": "message", "content": [], **start}}
    yield {"type": "ping"}
    for index, (block, deltas) in enumerate(_written(answer)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            event = {"type": "content_block_delta", "index": index, "delta": delta}
            yield delta if isinstance(delta, Cue) else event
        yield {"type": "content_block_stop", "index": index}
    yield Cue.END
    reason = "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"
    stop = {"stop_reason": "refusal" if reply.refused else reason}
    closing: Json = {"type": "message_delta", "delta": stop}
    if reply.usage:
        closing["usage"] = {"output_tokens": answer.output_tokens, **answer.cost}
    yield closing
    yield {"type": "message_stop"}


def _written(answer: Answer) -> Iterator[tuple[Json, list[Json | Cue]]]:
    """Give each block of the answer, with its deltas."""
    deltas: list[Json | Cue]
    if thinking := answer.reply.thinking:
        signature = rules.sign(_prefixes(answer.asked.body)[-1], thinking)
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in script.split(thinking)]
        deltas.append({"type": "signature_delta", "signature": signature})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if pieces := answer.pieces():
        deltas = [p if isinstance(p, Cue) else {"type": "text_delta", "text": p} for p in pieces]
        yield {"type": "text", "text": ""}, deltas
    for call in answer.calls:
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in script.split(call.json)]
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas


def error(failure: Failure) -> Json:
    """Write a failure as a body, or as an event."""
    usual = "invalid_request_error" if failure.status < 500 else "api_error"
    fields: Json = {"type": _ERRORS.get(failure.status, usual), "message": failure.message}
    if failure.code:
        fields["details"] = {"error_code": failure.code}
    return {"type": "error", "error": fields}
