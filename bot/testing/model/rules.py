"""Refuses what all real providers refuse, using none of the client's own code."""

import base64
import hashlib
import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from trunkline.bot.testing.model.script import AskedMessage, Call, Failure
from trunkline.bot.testing.server import Json

_MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class Refusal(Exception):
    """A real provider would not take the request."""

    def __init__(self, reason: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(reason)
        self.failure = Failure(status, reason, code=code)


def require(condition: object, reason: str) -> None:
    """Refuse the request unless the condition holds."""
    if not condition:
        raise Refusal(reason)


def only(given: Json, known: Collection[str]) -> None:
    """Refuse unknown fields."""
    if unknown := [key for key in given if key not in known]:
        raise Refusal(f"{unknown[0]}: Extra inputs are not permitted")


def sign(*parts: object) -> str:
    """Make a signature that only the same parts give."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def read_call(id: str, name: str, arguments: Any) -> Call:
    """Read a tool call in a request's history."""
    _check_name(name)
    require(isinstance(arguments, dict), f"the arguments of {name} must be a JSON object")
    return Call(name, arguments, id=id)


def read_media(media_type: str, data: str) -> str:
    """Read the type of an image or a PDF."""
    require(media_type in _MEDIA, f"unsupported media type {media_type}")
    require(base64.b64decode(data, validate=True), "the media is empty")
    require(media_type == "application/pdf" or len(data) <= 10 * 2**20, "the image is too large")
    return media_type


def read_data_url(url: str) -> str:
    """Read the type of an image or a PDF that came as a `data:` URL."""
    head, _, data = url.partition(";base64,")
    return read_media(head.removeprefix("data:"), data)


def check_history(messages: list[AskedMessage], tools: list[str], ids: str) -> None:
    """Check that each call has its own ID, which matches `ids`, and then its result."""
    require(messages, "at least one message is required")
    require(messages[-1].role != "assistant", "the conversation must end with a user message")
    seen: set[str | None] = set()
    waiting: set[str | None] = set()
    for message in messages:
        if message.role == "tool":
            require(message.call_id in waiting, f"the result {message.call_id!r} has no call")
            waiting.remove(message.call_id)
        elif waiting:
            break
        for call in message.calls:
            require(tools, "tool calls in the history need the `tools` parameter")
            require(re.fullmatch(ids, call.id or ""), f"the call id {call.id!r} must match {ids}")
            require(call.id not in seen, f"the call id {call.id!r} is not unique")
            seen.add(call.id)
            waiting.add(call.id)
    require(not waiting, f"the calls {sorted(map(str, waiting))} have no result right after them")


def read_tools(body: Json, tools: list[tuple[str, Json]]) -> list[str]:
    """Check the tools' names and schemas, and return the names."""
    require(tools or "tools" not in body, "tools: the list must not be empty")
    require(tools or "tool_choice" not in body, "tool_choice is only allowed with tools")
    names = [name for name, _ in tools]
    require(len(set(names)) == len(names), "tool names must be unique")
    for name, schema in tools:
        _check_name(name)
        _check_schema(json.dumps(schema))
    return names


def check_output_schema(schema: Json, *, closed: bool, all_required: bool = False) -> None:
    """Check a schema for the answer. One that is enforced must be closed."""
    _check_schema(json.dumps(schema))
    for node in nodes(schema) if closed else ():
        require("oneOf" not in node, "oneOf is not permitted")
        require({"type", "anyOf", "$ref"} & node.keys(), "a schema must have a 'type' key")
        if "object" in node.get("type", ""):
            require(node.get("additionalProperties") is False, "additionalProperties must be false")
            optional = set(node.get("properties", ())) - set(node.get("required", ()))
            require(not (all_required and optional), "'required' must include every property")


def check_output_format(output: Json) -> None:
    """Check OpenAI's request for an answer in JSON, which is the same on both of its wires."""
    if output:
        check_output_schema(output["schema"], closed=output.get("strict", False), all_required=True)


def nodes(schema: object) -> Iterator[Json]:
    """Yield a schema and all those inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [node for key in ("properties", "$defs") for node in schema.get(key, {}).values()]
    inner += [node for key in ("anyOf", "oneOf", "allOf") for node in schema.get(key, ())]
    for node in inner:
        yield from nodes(node)


def _check_name(name: str) -> None:
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"the tool name {name!r} is not allowed")


@lru_cache(maxsize=256)  # it takes milliseconds, and every request repeats its schemas
def _check_schema(text: str) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    schema = json.loads(text)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise Refusal(f"the JSON schema is invalid: {error.message}") from None
    require(schema.get("type") == "object", "a schema's root must have type 'object'")
    require("properties" in schema, "an object schema is missing properties")
    for key in ("oneOf", "anyOf", "allOf", "enum", "not"):
        require(key not in schema, f"a schema must not have {key} at the top level")
    for node in nodes(schema):
        require("array" not in node.get("type", "") or "items" in node, "an array is missing items")
        known = [f"#/$defs/{name}" for name in schema.get("$defs", ())]
        require(node.get("$ref", "#") in ("#", *known), "a $ref leads nowhere")
