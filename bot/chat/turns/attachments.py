"""Turning a message's files into what a model can take, or into a warning that says why not."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trunkline.adapters.errors import PlatformError
from trunkline.adapters.markdown import code_block
from trunkline.adapters.messages import Attachment
from trunkline.agents import media
from trunkline.agents.models.protocol import ModelInfo
from trunkline.agents.tools.tool import File, ToolError
from trunkline.bot.engine.platforms import Platform

MAX_BYTES = 20 * 2**20
MAX_FILES = 10
MAX_TEXT = 100_000
_ENCODINGS = ["utf-8", "cp1252"]
"""What editors and spreadsheets save with no byte-order mark, in the order in which to try them."""


@dataclass(slots=True)
class Attached:
    files: list[File] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def weigh(attachments: Sequence[Attachment]) -> int:
    """The bytes that `fetch` is likely to hold."""
    return sum(min(each.size or media.MAX_BYTES, MAX_BYTES) for each in attachments[:MAX_FILES])


async def fetch(
    attachments: Sequence[Attachment], platform: Platform | None, model: ModelInfo
) -> Attached:
    """With no platform, the attachments are files that whoever runs the CLI has named."""
    attached, room = Attached(), min(MAX_TEXT, model.context)
    for number, attachment in enumerate(attachments, 1):
        name = attachment.name
        try:
            if number > MAX_FILES:
                raise ToolError(f"A message may have up to {MAX_FILES} files.")
            visual = attachment.media_type.startswith(("image/", "application/pdf"))
            data = await _download(attachment, platform, media.MAX_BYTES if visual else MAX_BYTES)
            if visual or media.media_type(data):
                if not model.vision:
                    raise ToolError(f"{model.name} cannot see images or PDFs.")
                file = media.sniff(name, data)
                if not model.sees(file.media_type):
                    raise ToolError(f"{model.name} cannot see PDFs.")
                attached.files.append(file)
                continue
            text = await asyncio.to_thread(_text, data, room)
            room -= len(text)
            attached.texts.append(f"[Attached file: {name}]\n{code_block(text)}")
        except (ToolError, PlatformError, OSError) as error:
            attached.warnings.append(f"I could not use {name}. {error}")
    return attached


async def _download(attachment: Attachment, platform: Platform | None, limit: int) -> bytes:
    if (attachment.size or 0) > limit:
        raise ToolError(f"It is over {limit // 2**20} MiB, the limit for such a file.")
    if platform:
        return await platform.adapter.download(attachment, limit)
    return await asyncio.to_thread(Path(attachment.ref).read_bytes)


def _text(data: bytes, room: int) -> str:
    from bs4 import UnicodeDammit  # slow to import, and most runs read no file

    read = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text = read.unicode_markup or ""
    is_known = (read.original_encoding or "utf-8").startswith(("utf-", *_ENCODINGS))
    if "\0" in text or read.contains_replacement_characters or not is_known:
        raise ToolError("It is not an image, a PDF or UTF-8 text.")
    if len(text) > room:
        raise ToolError(f"It has {len(text):,} characters, and there is room for {room:,}.")
    return text
