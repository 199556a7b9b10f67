"""Stores a program's session, its subagents and their blobs as one list of JSON lines."""

import asyncio
import json
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from typing import Annotated, Protocol

from pydantic import Field, ValidationError

from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import Entry
from trunkline.agents.log.fold import State
from trunkline.agents.log.journal import MemoryLog
from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bindings.values import value_class


class LogStore(Protocol):
    """Stores one session for a program."""

    async def read(self) -> Iterable[str]:
        """Return every line so far, in order."""

    async def append(self, lines: Sequence[str]) -> None:
        """Keep these lines, in order. If it fails or is cancelled, they are given again."""


@value_class
class _EntryLine:
    session: str
    index: int
    entry: Annotated[Entry, Field(discriminator="kind")]


@value_class
class _BlobLine:
    session: str
    blob: str
    base64: str


_LINE = Codec[_EntryLine | _BlobLine](_EntryLine | _BlobLine)


def _ascii(line: _EntryLine | _BlobLine) -> str:
    """Write a line in ASCII, so that neither an encoding nor `splitlines` can change it."""
    return json.dumps(json.loads(_LINE.encode(line)))


class _Tree:
    """Stores the lines of a session and its subagents in one order."""

    def __init__(self, store: LogStore) -> None:
        self.unsaved: list[_EntryLine | _BlobLine] = []
        self._store = store
        self._logs: dict[str, _Log] = {}
        self._saving = asyncio.Lock()

    def log(self, session: str) -> "_Log":
        return self._logs.setdefault(session, _Log(session, self))

    async def save(self) -> None:
        async with self._saving:
            if lines := list(map(_ascii, self.unsaved)):
                try:
                    await self._store.append(lines)
                except Exception as error:  # or it could pass for the failure of a tool
                    raise Unavailable(f"The log could not be written: {error}") from error
                del self.unsaved[: len(lines)]


class _Log(MemoryLog):
    def __init__(self, id: str, tree: _Tree) -> None:
        super().__init__(id)
        self._tree = tree

    def add(self, entry: Entry, state: State) -> None:
        super().add(entry, state)
        self._tree.unsaved.append(_EntryLine(self.id, state.length, entry))

    def add_blob(self, name: str, data: bytes) -> None:
        super().add_blob(name, data)
        self._tree.unsaved.append(_BlobLine(self.id, name, b64encode(data).decode()))

    async def flush(self) -> None:
        await self._tree.save()

    def child(self, number: int) -> "_Log":
        return self._tree.log(f"{self.id}/{number}")


async def open_log(store: LogStore | None) -> MemoryLog:
    """Open the session that a store holds, or a new one."""
    session = f"program:{secrets.token_hex(8)}@1"  # providers key their caches by it
    if store is None:
        return MemoryLog(session)
    tree = _Tree(store)
    for number, text in enumerate(await store.read(), 1):
        try:
            line = _LINE.decode(text.encode())
        except ValidationError as error:
            raise TrunklineError(f"Line {number} of the log is not one that we wrote.") from error
        if number == 1:
            session = line.session
        log = tree.log(line.session)
        if isinstance(line, _BlobLine):
            log.blobs[line.blob] = b64decode(line.base64)
        elif line.index == len(log.entries) + 1:
            log.entries.append(line.entry)
        elif line.index > len(log.entries):  # an earlier index is a line that was given again
            raise TrunklineError(f"The log lacks entries before its line {number}.")
    return tree.log(session)
