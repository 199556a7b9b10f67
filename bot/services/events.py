"""Emits what happens in this process to its listeners, as one stream of typed events."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from trunkline.agents.events import Event
from trunkline.agents.messages import Usage
from trunkline.agents.result import Result
from trunkline.bot.engine.work import Work
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.ratings import Rating


@dataclass(slots=True)
class TurnTaken:
    """A worker is about to serve an item of the queue of turns, in the task that emits this."""

    lane: str
    work: Work
    begun: bool
    """Whether an earlier attempt has put it in the log."""


@dataclass(slots=True)
class InSession:
    """Something has happened in a running turn, or its result has been stored."""

    session: str
    event: Event | Result


@dataclass(slots=True)
class LogStored:
    """A turn, a workflow's wake or `/compact` has ended, and its entries are stored."""

    session: str
    length: int
    """The index of its last entry."""
    result: Result | None
    """None unless it is a turn."""


@dataclass(slots=True)
class CallSettled:
    """A model call has been charged."""

    call: Call
    """As it was reserved."""
    usage: Usage
    failure: str = ""
    """Why the attempt failed, if it did."""
    at: float = field(default_factory=time.time)


@dataclass(slots=True)
class HandlerFailed:
    """A handler's own code has raised or run out of time, or a replay has left its log."""

    name: str
    error: Exception


@dataclass(slots=True)
class Rated:
    """Somebody has rated an answer, or changed their verdict on it."""

    rating: Rating


BotEvent = TurnTaken | InSession | LogStored | CallSettled | HandlerFailed | Rated
Listener = Callable[[BotEvent], None]
"""It is called on a turn's own path, so it must not wait."""


class Events:
    def __init__(self) -> None:
        self._listeners: list[Listener] = []

    def emit(self, event: BotEvent) -> None:
        for listener in self._listeners:
            listener(event)

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
