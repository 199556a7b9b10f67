"""Turns an MCP tool's result into ours."""

import json
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress

from mcp import types

from trunkline.agents.media import sniff
from trunkline.agents.tools.tool import File, ToolError, ToolOutput


def to_output(result: types.CallToolResult) -> ToolOutput:
    """All that a model can take of a result, and a note for each part that it cannot."""
    texts: list[str] = []
    files: list[File] = []
    for block in result.content:
        match part := _part(block):
            case File():
                files.append(part)
                texts.append(f"[{part.name} is attached]")
            case str():
                texts.append(part)
    structured = result.structured_content
    if structured is not None and not _repeats(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(texts) or ("The tool failed." if result.is_error else "Done.")
    return ToolOutput(text, is_error=result.is_error, files=tuple(files))


def _part(block: types.ContentBlock) -> str | File:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _file("The image", block.data)
        case types.AudioContent():
            return f"[Left out: audio, {block.mime_type}]"
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".strip()
        case types.EmbeddedResource(resource=resource):
            if isinstance(resource, types.TextResourceContents):
                return f"{resource.uri}:\n{resource.text}"
            return _file(resource.uri, resource.blob)


def _file(name: str, encoded: str) -> str | File:
    try:
        return sniff(name, b64decode(encoded))
    except ValueError:
        return f"[Left out: {name} is not valid base64.]"
    except ToolError as error:
        return f"[Left out: {error}]"


def _repeats(structured: object, texts: Sequence[str]) -> bool:
    """Servers usually send the same data as text too, and the model need not pay for both."""
    values: list[object] = []
    for text in texts:
        values.append(text)
        with suppress(ValueError, RecursionError):
            values[-1] = json.loads(text)
    # The Python SDK wraps what is not an object, and sends a list as one text for each item.
    wrapped = [{"result": value} for value in (*texts, *values, list(texts), values)]
    return bool(texts) and structured in (*values, *wrapped)
