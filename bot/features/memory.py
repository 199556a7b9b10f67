"""A channel's notes, which are one record, and the writes that change them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from pydantic import Field

from trunkline.agents.log.codec import Codec
from trunkline.agents.log.fold import State
from trunkline.agents.messages import UserMessage
from trunkline.agents.tools.tool import Tool, ToolError, tool
from trunkline.agents.turn import CallContext
from trunkline.bot.chat.tools import commit_afresh, for_a_person
from trunkline.bot.chat.turns.quoting import quote
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.access import Access
from trunkline.bot.services.audit import audited
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.store.protocol import Lookup, Records
from trunkline.bot.store.writes import Drop, Expect, Put, Write

NOTES = "notes/"
MAX_NOTES = 50
MAX_CHARACTERS = 300


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    id: str
    text: str
    person: str
    """Whose turn wrote it."""
    name: str
    at: float = field(default_factory=time.time)

    @property
    def line(self) -> str:
        """People choose their own names, so the author's ID comes first."""
        return f"{self.id} by {self.person} ({self.name}): {self.text}"


NOTE_LIST = Codec[tuple[Note, ...]](tuple[Note, ...])


@dataclass(frozen=True, slots=True)
class Notebook:
    """One channel's notes, as they were read."""

    key: str
    stored: bytes | None

    @property
    def notes(self) -> tuple[Note, ...]:
        return NOTE_LIST.decode(self.stored) if self.stored else ()

    def rewrite(self, notes: Sequence[Note]) -> list[Write]:
        write = Put(self.key, NOTE_LIST.encode(tuple(notes))) if notes else Drop(self.key)
        return [Expect(self.key, self.stored), write]


def notes_key(origin: Origin) -> str:
    """A direct chat is a channel of its own on every platform."""
    return NOTES + origin.channel_id


async def notebook_of(records: Lookup, origin: Origin) -> Notebook:
    key = notes_key(origin)
    return Notebook(key, (await records.get([key])).get(key))


def new_note(text: str, person: str, name: str) -> Note:
    """The same words from the same person are the same note."""
    text = _one_line(text)
    if len(text) > MAX_CHARACTERS:
        raise BadCommand(f"A note has at most {MAX_CHARACTERS} characters. Shorten it.")
    name = _one_line(name.replace("(", " ").replace(")", " "))[:80]
    return Note(id=digest(person, text)[:6], text=text, person=person, name=name)


async def change(
    records: Records,
    access: Access,
    origin: Origin,
    *,
    add: Note | None = None,
    remove: Sequence[str] = (),
) -> list[Write]:
    book = await notebook_of(records, origin)
    notes, rows = {note.id: note for note in book.notes}, []
    for id in dict.fromkeys(each.strip().lower() for each in remove):
        if id not in notes:
            raise BadCommand(f"There is no note {id[:40]} here. /memory lists them.")
        if notes.pop(id).person != origin.person:
            await access.require(origin, "admin", "remove someone else's note")
        rows.append(audited(origin, "note", id, "kept", None))
    if add and add.id not in notes:
        if len(notes) >= MAX_NOTES:
            raise BadCommand(f"There are {MAX_NOTES} notes here, the limit. Remove one first.")
        notes[add.id] = add
        rows.append(audited(origin, "note", add.id, None, "kept"))
    return [*book.rewrite(list(notes.values())), *rows]


def _one_line(text: str) -> str:
    """So that no note can pose as two, or say more to a model than `/memory` shows."""
    visible = (c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)
    return " ".join("".join(visible).split())


_HEADING = "All the notes now kept in this chat, in place of any earlier list"
_NONE = "There are none."
_OPENING = 200
"""How far into a message the heading can be."""


async def recall(records: Lookup, origin: Origin, state: State) -> str:
    """The text to put before a new message. Empty if the history already has all that it says."""
    book = await notebook_of(records, origin)
    said = (each.text for each in reversed(state.history) if isinstance(each, UserMessage))
    last = next((text for text in said if _HEADING in text[:_OPENING]), "")
    if not (book.stored or last):
        return ""
    listed = quote(_HEADING, "\n".join(note.line for note in book.notes) or _NONE)
    return "" if f"{listed}\n\n" in last else listed


def without_notes(context: str) -> str:
    """An earlier message's quoted material, less a list of notes that may be out of date."""
    return context.partition("\n\n")[2] if context.startswith(f"[{_HEADING}") else context


@tool(idempotent=True)
async def remember(
    context: CallContext,
    note: Annotated[str, Field(max_length=MAX_CHARACTERS)] = "",
    forget: Annotated[str, Field(description="The ID of a note to remove or replace.")] = "",
) -> str:
    """Keep a lasting fact or preference for later sessions. Everyone in this chat can read it."""
    with for_a_person(context) as host:
        parts, origin = host.parts, host.origin
        new = new_note(parts.kit.redact(note), origin.person, await parts.access.name(origin))
        add, remove = new if new.text else None, forget.split()
        if not (add or remove):
            raise ToolError("Give a note to keep, or the ID of one to forget.")
        plan = partial(change, parts.store, parts.access, origin, add=add, remove=remove)
        await commit_afresh(host.job, plan)
    return f"Kept as note {add.id}." if add else "Forgotten."


TOOLS: tuple[Tool, ...] = (remember,)


async def _memory(call: CommandCall) -> str:
    parts, origin = call.parts, call.origin
    match [word.lower().strip(".,") for word in call.words]:
        case [] | ["list"]:
            notes = (await notebook_of(parts.store, origin)).notes
            lines = "\n".join(note.line for note in notes)
            return lines or "No notes are kept here. Ask me to remember something."
        case ["remove" | "delete" | "forget", *ids] if ids:
            call.job.add(*await change(parts.store, parts.access, origin, remove=ids))
            return await call.signed(f"Removed from the notes: {', '.join(ids)}.")
    raise BadCommand("Use /memory to list the notes, or /memory remove ID.")


COMMANDS = (
    Command(
        name="memory",
        description="List or remove the notes kept here",
        usage="[remove ID]",
        run=_memory,
        shows=True,
    ),
)
