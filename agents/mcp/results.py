"""Turns an MCP tool's result into ours."""

import json
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress

from mcp import types

from trunkline.agents.media import sniff
from trunkline.agents.tools.tool import File, ToolError, ToolOutput

_WORTH_LEAVING_OUT = 200
"""Characters. A shorter repeated value is easier to read in its place."""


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
    if news := _what_is_new(result.structured_content, result.content):
        texts.append(news)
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


def _what_is_new(structured: object, content: Sequence[types.ContentBlock]) -> str:
    """Structured content as JSON, less what `content` holds: the model need not pay for both."""
    texts = [block.text for block in content if isinstance(block, types.TextContent)]
    values: list[object] = list(texts)
    for index, text in enumerate(texts):
        with suppress(ValueError, RecursionError):
            values[index] = json.loads(text)
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in content]
    # SDKs wrap what is not an object under one key, and Python's sends a text for each list item.
    inner = [*structured.values()] if isinstance(structured, dict) and len(structured) == 1 else []
    sent = [each for each in (texts, values, blocks) if each] + [*texts, *values, *blocks]
    if structured is None or any(each in sent for each in (structured, *inner)):
        return ""
    news = json.dumps(structured, ensure_ascii=False)
    for block in blocks:
        for part in block.get("resource", block).values():
            if isinstance(part, str) and len(part) > _WORTH_LEAVING_OUT:
                news = news.replace(json.dumps(part, ensure_ascii=False), '"[as above]"')
    return news
