"""Keeps a session's log and its fold in step, and offers a log that lives in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from trunkline.agents.log.entries import Created, Entry
from trunkline.agents.log.fold import State
from trunkline.agents.messages import Message


class Log(Protocol):
    """Stores one session. What is added need not be durable before `flush`."""

    @property
    def id(self) -> str: ...

    async def load(self) -> State:
        """Fold the entries so far: call `apply` with each on a new `State`."""

    def add(self, entry: Entry, state: State) -> None:
        """Append an entry. `state` already includes it."""

    def add_blob(self, name: str, data: bytes) -> None: ...

    async def blob(self, name: str) -> bytes | None: ...

    async def flush(self) -> None:
        """Make all that was added durable. The loop calls it before anything with an effect."""

    def child(self, number: int) -> "Log":
        """Return the log of a subagent's session."""


class MemoryLog:
    """A log that lasts as long as the object."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.entries: list[Entry] = []
        self.blobs: dict[str, bytes] = {}
        self._children: dict[int, MemoryLog] = {}

    async def load(self) -> State:
        state = State()
        for entry in self.entries:
            state.apply(entry)
        return state

    def add(self, entry: Entry, state: State) -> None:
        self.entries.append(entry)

    def add_blob(self, name: str, data: bytes) -> None:
        self.blobs[name] = data

    async def blob(self, name: str) -> bytes | None:
        return self.blobs.get(name)

    async def flush(self) -> None:
        return

    def child(self, number: int) -> "MemoryLog":
        return self._children.setdefault(number, MemoryLog(f"{self.id}/{number}"))


@dataclass(frozen=True, slots=True)
class Journal:
    """An open session. Every entry goes through `add`, so the state is always the log's fold."""

    log: Log
    state: State

    @classmethod
    async def open(cls, log: Log, history: Sequence[Message] = ()) -> Self:
        journal = cls(log, await log.load())
        if not journal.state.length:
            journal.add(Created(history=tuple(history)))
        return journal

    def add(self, entry: Entry) -> None:
        self.state.apply(entry)
        self.log.add(entry, self.state)
