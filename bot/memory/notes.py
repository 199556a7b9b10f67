"""A channel's notes, which are one record, and the writes that change them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from trunkline.agents.log.codec import Codec
from trunkline.bot.errors import BadCommand
from trunkline.bot.outbound.posts import digest
from trunkline.bot.oversight.access import Access
from trunkline.bot.oversight.audit import audited
from trunkline.bot.store.protocol import Lookup, Records
from trunkline.bot.store.writes import Drop, Expect, Put, Write
from trunkline.bot.work import Origin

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
