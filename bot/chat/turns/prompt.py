"""A person's message, with its files and its context, becomes the entry that opens a turn."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trunkline.adapters.errors import PlatformError
from trunkline.adapters.markdown import code_block
from trunkline.adapters.messages import Attachment
from trunkline.agents import media
from trunkline.agents.log.entries import Warned
from trunkline.agents.models.protocol import ModelInfo
from trunkline.agents.tools.tool import File, ToolError
from trunkline.agents.turn import Turn
from trunkline.bot.chat.inbound.threads import rewind_cursor
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.chat.turns.quoting import Context, read_context
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import WEEK, Message
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.hooks.pending_notifications import tell_untold
from trunkline.bot.features.memory import recall
from trunkline.bot.features.titles import entitle, first_words
from trunkline.bot.services.sessions import LAST_TURNS
from trunkline.bot.store.writes import Put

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


_CALLED = "(They called you by name, and said nothing more.)"
_FORWARDED = "(They passed that message on to you, and added nothing.)"


async def open_turn(turn: Turn, host: TurnHost, message: Message) -> str:
    """Returns the session's title if this is its first message."""
    parts, origin, session = host.parts, host.origin, turn.journal.log.id
    platform, place, said = parts.platforms.get(origin.adapter), origin.place, message.text
    tables = parts.config.tables
    context = [
        await recall(host.job, origin, turn.state),
        await tell_untold(host.job, tables.hooks, origin, tables.bot.timezone),
        message.context,
    ]
    read = Context()
    if platform and place:
        await platform.until_connected()
        said = await platform.adapter.readable(place, said)
        read = await read_context(platform.adapter, place, message, turn)
        context += map(parts.kit.redact, read.sections)
        context += (f"[{warning}]" for warning in read.warnings)
    attached = await fetch(message.attachments, platform, turn.seat.models[0].info)
    text = "\n\n".join(filter(None, [said, *map(parts.kit.redact, attached.texts)]))
    if not (text or attached.files):
        if attached.warnings:
            raise BadCommand(" ".join(attached.warnings))
        forwarded = (message.replied_to or message.context) and place and place.direct
        text = _FORWARDED if forwarded else _CALLED
    shared = place and not (place.direct or origin.delivery.user)
    speaker = await parts.access.name(origin) if shared else ""
    names = ", ".join(each.name for each in message.attachments)
    topic = "" if turn.state.history else message.title or said or names
    if topic:
        host.job.add(*entitle(parts, origin, session, topic))
    turn.begin(
        "\n\n".join([text, *(f"[{warning}]" for warning in attached.warnings)]),
        media=(*message.media, *turn.keep(attached.files)),
        speaker=speaker,
        key=origin.key,
        context="\n\n".join(filter(None, context)),
    )
    for warning in (*read.warnings, *attached.warnings):
        turn.record(Warned(text=warning))
    if read.unread:
        host.job.add(*rewind_cursor(origin, message))
    host.job.add(Put(LAST_TURNS + session, origin.key.encode(), WEEK))
    return first_words(topic)
