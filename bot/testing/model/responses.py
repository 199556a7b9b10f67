"""Plays the server's side of OpenAI's Responses."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Literal

from trunkline.bot.testing.model import chat, rules, script
from trunkline.bot.testing.model.rules import Refusal, only, require
from trunkline.bot.testing.model.script import Answer, Asked, AskedMessage, Cue, Event, Failure
from trunkline.bot.testing.server import Json

PATH = "/v1/responses"

OVERFLOW = Failure(
    400,
    "Your input exceeds the context window of this model.",
    code="context_length_exceeded",
    in_stream=True,
)

OPENING: Json = {"type": "response.created", "response": {"status": "in_progress", "output": []}}

_FIELDS = (
    *("model", "instructions", "input", "tools", "tool_choice", "max_output_tokens", "reasoning"),
    *("stream", "store", "text", "include", "prompt_cache_key"),
)
_CODES = {429: "rate_limit_exceeded", 529: "server_is_overloaded"}
# The items whose text is in parts: the field that holds those, and the name of their events.
_PARTS = {
    "message": ("content", "content_part"),
    "reasoning": ("summary", "reasoning_summary_part"),
}


def read(body: Json, headers: Mapping[str, str]) -> Asked:
    """Read a request, or raise a `Refusal`."""
    only(body, _FIELDS)
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    reasons = not body["model"].startswith(("gpt-3", "gpt-4"))
    require(reasons or "reasoning" not in body, "Unsupported parameter: 'reasoning.effort'")
    _check_reasoning(body["input"], body["model"])
    items = list(body["input"])
    leads = items and items[0].get("role") == "developer"
    system = items.pop(0)["content"] if leads else body.get("instructions", "")
    messages = _messages(items)
    tools = rules.read_tools(body, [(t["name"], t["parameters"]) for t in body.get("tools", ())])
    for tool in body.get("tools", ()):
        if tool.get("strict", True):
            rules.check_output_schema(tool["parameters"], closed=True, all_required=True)
    rules.check_history(messages, tools, r"(?s).{1,64}")
    output = body.get("text", {}).get("format", {})
    rules.check_output_format(output)
    return Asked(
        api="responses",
        model=body["model"],
        system=system,
        messages=messages,
        tools=tools,
        may_call=body.get("tool_choice") != "none",
        max_output=body.get("max_output_tokens"),
        thinking=body.get("reasoning", {}).get("effort"),
        schema=output.get("schema"),
        body=body,
        headers=headers,
    )


def _check_reasoning(items: list[Json], model: str) -> None:
    """Check that items come with their reasoning, whose ID is at the end of their own."""
    seen = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        id = item.get("id", "")
        require(not id or id not in seen, f"Duplicate item found with id {id}")
        seen.add(id)
        if item.get("type") == "reasoning":
            if item.get("encrypted_content") != rules.sign(model, id):
                reason = f"The encrypted content for item {id} could not be verified."
                raise Refusal(reason, code="invalid_encrypted_content")
            require(
                following.get("id", "").endswith(f"-{id}"),
                f"Reasoning item '{id}' was provided without its required following item.",
            )
        elif reasoning := id.partition("-")[2]:
            reason = f"Item '{id}' was provided without its required 'reasoning' item."
            require(reasoning in seen, reason)


def _messages(items: list[Json]) -> list[AskedMessage]:
    messages: list[AskedMessage] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "function_call":
            if not messages or messages[-1].role != "assistant":
                messages.append(AskedMessage("assistant"))
            call = rules.read_call(item["call_id"], item["name"], json.loads(item["arguments"]))
            messages[-1].calls.append(call)
        elif kind == "function_call_output":
            messages.append(replace(_content("tool", item["output"]), call_id=item["call_id"]))
        elif kind != "reasoning":
            require(kind == "message" and item["role"] in ("user", "assistant"), "unknown item")
            require(item["content"], "a message must not be empty")
            messages.append(_content(item["role"], item["content"]))
    return messages


def _content(role: Literal["user", "assistant", "tool"], content: str | list[Json]) -> AskedMessage:
    if isinstance(content, str):
        return AskedMessage(role, content)
    texts, media = [], []
    for part in content:
        side = "output_" if role == "assistant" else "input_"
        require(part["type"].startswith(side), f"Invalid value for a {role} part: {part['type']}")
        if part["type"].endswith("_text"):
            texts.append(part["text"])
        else:
            url = part["file_data"] if part["type"] == "input_file" else part["image_url"]
            media.append(rules.read_data_url(url))
    return AskedMessage(role, "\n".join(texts), media=media)


def events(answer: Answer) -> Iterator[Event]:
    """Write an answer as the events of a stream."""
    reply, number = answer.reply, answer.number
    output: list[Json] = []
    sequence = count()
    response = {
        "id": f"resp_{number}",
        "object": "response",
        "model": answer.asked.model,
        "error": None,
        "incomplete_details": None,
    }

    def event(kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(sequence), **fields}

    def item(whole: Json, blank: Json, delta: str, pieces: list[str | Cue]) -> Iterator[Event]:
        at = {"output_index": len(output)}
        yield event("output_item.added", item=whole | blank, **at)
        within = {**at, "item_id": whole["id"]}
        holder, part_event = _PARTS.get(whole["type"], ("", ""))
        if holder:
            within[f"{holder}_index"] = 0
            yield event(f"{part_event}.added", part=whole[holder][0] | {"text": ""}, **within)
        for piece in pieces:
            yield (
                piece if isinstance(piece, Cue) else event(f"{delta}.delta", delta=piece, **within)
            )
        if holder:
            yield event(f"{delta}.done", text=whole[holder][0]["text"], **within)
            yield event(f"{part_event}.done", part=whole[holder][0], **within)
        else:
            yield event(f"{delta}.done", name=whole["name"], arguments=whole["arguments"], **within)
        yield event("output_item.done", item=whole, **at)
        output.append(whole)

    yield event("created", response={**response, "status": "in_progress", "output": []})
    led_by = ""
    if reply.thinking:
        id = f"rs_{number}"
        led_by = f"-{id}"
        whole: Json = {"type": "reasoning", "id": id}
        whole["summary"] = [{"type": "summary_text", "text": reply.thinking}]
        whole["encrypted_content"] = rules.sign(answer.asked.model, id)
        blank: Json = {"summary": [], "encrypted_content": "partial"}
        yield from item(whole, blank, "reasoning_summary_text", [*script.split(reply.thinking)])
    if reply.text:
        whole = {"type": "message", "id": f"msg_{number}{led_by}", "role": "assistant"}
        whole["content"] = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield from item(whole, {"content": []}, "output_text", answer.pieces())
    else:
        yield from answer.pieces()
    for index, call in enumerate(answer.calls):
        whole = {"type": "function_call", "id": f"fc_{number}_{index}{led_by}", "call_id": call.id}
        whole |= {"name": call.name, "arguments": call.json}
        pieces = script.split(call.json)
        yield from item(whole, {"arguments": ""}, "function_call_arguments", [*pieces])
    yield Cue.END
    status = "incomplete" if reply.cut_off or reply.refused else "completed"
    closing: Json = {**response, "status": status, "output": output, "usage": None}
    if reply.usage:
        closing["usage"] = {
            "input_tokens": answer.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            **answer.cost,
        }
    if status == "incomplete":
        reason = "content_filter" if reply.refused else "max_output_tokens"
        closing["incomplete_details"] = {"reason": reason}
    yield event(status, response=closing)


def error(failure: Failure) -> Json:
    """Write a failure as a body, or as an event."""
    if not failure.in_stream:
        return chat.error(failure)
    usual = "server_error" if failure.status >= 500 else "invalid_prompt"
    code = failure.code or _CODES.get(failure.status, usual)
    fields = {"code": code, "message": failure.message}
    response = {"status": "failed", "output": [], "error": fields}
    return {"type": "response.failed", "response": response}
