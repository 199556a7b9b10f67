"""Keeps notes that last from one session to the next, for each channel and direct chat.

The agent writes them with the tool `remember`, and reads them before each new message. People list
and remove them with `/memory`.
"""

import time
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated

from pydantic import Field

from trunkline.agents.log.fold import State
from trunkline.agents.messages import UserMessage
from trunkline.agents.tools.tool import ToolError, tool
from trunkline.agents.turn import CallContext
from trunkline.bindings.values import value_class
from trunkline.bot.chat.tools import for_a_person
from trunkline.bot.chat.turns.quoting import quote
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.audit import audited
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.feature import Ability, Feature
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import Erase, Record, Stored
from trunkline.bot.store.writes import Write

MAX_NOTES = 50
MAX_CHARACTERS = 300


def feature(services: Services) -> Feature:
    memory = Memory(services)
    command = Command(
        name="memory",
        description="List or remove the notes kept here",
        usage="[remove ID]",
        run=memory.command,
        shows=True,
        group="Notes and schedules",
        details="Ask me to remember something, and I keep a note that everyone here can read.",
    )
    return Feature(
        commands=[command],
        tools={"chat": [tool(idempotent=True)(memory.remember)]},
        abilities=[Ability("remember", "remember things for this chat")],
        records=[NOTES],
        context=_recall,
        on_retry=_without_notes,
    )


# What is stored


@value_class(kw_only=True)
class Note:
    id: str
    text: str
    person: str
    """Whose turn wrote it."""
    name: str
    at: float = field(default_factory=time.time)

    @property
    def line(self) -> str:
        """Show it with its author's ID first, since people choose their own names."""
        return f"{self.id} by {self.person} ({self.name}): {self.text}"


Notes = tuple[Note, ...]


def _rewrite(stored: Stored[Notes], notes: Notes) -> list[Write]:
    """Replace a channel's notes. The commit conflicts if they have changed since they were read."""
    return stored.put(notes) if notes else stored.drop()


def _erase(stored: Stored[Notes], person: str) -> tuple[list[Write], int]:
    """Remove a person's notes from one channel, and count them."""
    notes = stored.value or ()
    others = tuple(note for note in notes if note.person != person)
    count = len(notes) - len(others)
    return (_rewrite(stored, others) if count else []), count


NOTES = Record("notes/", Notes, erase=Erase(remove=_erase, counted_as="notes"))
"""By channel. A direct chat is a channel of its own on every platform."""


# How notes are written and removed


class Memory:
    """Serves the tool and the command, which change notes by the same rules."""

    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._access = services.access
        self._redact = services.redact

    async def remember(
        self,
        context: CallContext,
        note: Annotated[str, Field(max_length=MAX_CHARACTERS)] = "",
        forget: Annotated[str, Field(description="The ID of a note to remove or replace.")] = "",
    ) -> str:
        """
        Keep a lasting fact or preference for later sessions. Everyone in this chat can read it.
        """
        with for_a_person(context) as caller:
            origin = caller.origin
            new = _new_note(self._redact(note), origin.person, await self._access.name(origin))
            add, remove = new if new.text else None, forget.split()
            if not (add or remove):
                raise ToolError("Give a note to keep, or the ID of one to forget.")
            await caller.commit_afresh(lambda: self._change(origin, add=add, remove=remove))
        return f"Kept as note {add.id}." if add else "Forgotten."

    async def command(self, call: CommandCall) -> str:
        match [word.lower().strip(".,") for word in call.words]:
            case [] | ["list"]:
                notes = await NOTES.get(self._store, call.origin.channel_id)
                listed = "\n".join(f"{it.id} by {it.name}: {it.text}" for it in notes or ())
                return listed or "No notes are kept here. Ask me to remember something."
            case ["remove" | "delete" | "forget", *ids] if ids:
                call.job.add(*await self._change(call.origin, remove=ids))
                return await call.signed(f"Removed from the notes: {', '.join(ids)}.")
        raise BadCommand("Use /memory to list the notes, or /memory remove ID.")

    async def _change(
        self, origin: Origin, *, add: Note | None = None, remove: Sequence[str] = ()
    ) -> list[Write]:
        """Check a change, and return the writes that make it and put it in the audit trail."""
        stored = await NOTES.read(self._store, origin.channel_id)
        notes, rows = {note.id: note for note in stored.value or ()}, []
        for id in dict.fromkeys(each.strip().lower() for each in remove):
            if id not in notes:
                raise BadCommand(f"There is no note {id[:40]} here. /memory lists them.")
            if notes.pop(id).person != origin.person:
                await self._access.require(origin, "admin", "remove someone else's note")
            rows.append(audited(origin, "note", id, "kept", None))
        if add and add.id not in notes:
            if len(notes) >= MAX_NOTES:
                raise BadCommand(f"There are {MAX_NOTES} notes here, the limit. Remove one first.")
            notes[add.id] = add
            rows.append(audited(origin, "note", add.id, None, "kept"))
        return [*_rewrite(stored, tuple(notes.values())), *rows]


def _new_note(text: str, person: str, name: str) -> Note:
    """Make a note. The same words from the same person get the same ID, so a repeat adds none."""
    text = _one_line(text)
    if len(text) > MAX_CHARACTERS:
        raise BadCommand(f"A note has at most {MAX_CHARACTERS} characters. Shorten it.")
    name = _one_line(name.replace("(", " ").replace(")", " "))[:80]
    return Note(id=digest(person, text)[:6], text=text, person=person, name=name)


def _one_line(text: str) -> str:
    """Remove line breaks and hidden characters, so that no note can pose as two, or say more to a
    model than `/memory` shows."""
    visible = (c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)
    return " ".join("".join(visible).split())


def _lines(notes: Notes | None) -> str:
    return "\n".join(note.line for note in notes or ())


# How the model reads them

_HEADING = "All the notes now kept in this chat, in place of any earlier list"
_HEADING_WITHIN = 200
"""How many characters into a message the heading can be."""


async def _recall(job: Job, origin: Origin, state: State) -> str:
    """List the notes for the model, unless the last list in its history is still right."""
    notes = await NOTES.get(job, origin.channel_id)
    said = (each.text for each in reversed(state.history) if isinstance(each, UserMessage))
    last = next((text for text in said if _HEADING in text[:_HEADING_WITHIN]), "")
    if not (notes or last):
        return ""
    listed = quote(_HEADING, _lines(notes) or "There are none.")
    return "" if f"{listed}\n\n" in last else listed


def _without_notes(context: str) -> str:
    """Take the list out of an earlier message's context, since it may be out of date."""
    return context.partition("\n\n")[2] if context.startswith(f"[{_HEADING}") else context
