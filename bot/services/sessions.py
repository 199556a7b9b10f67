"""Sessions in the store, and what is done to them outside a turn."""

import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Literal

from trunkline.agents.log import entries as e
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.fold import State
from trunkline.agents.models.protocol import Thinking
from trunkline.agents.result import Result
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.schedules.book import queue_step
from trunkline.bot.features.schedules.firing import Step
from trunkline.bot.features.schedules.settings import SCHEDULE
from trunkline.bot.store.protocol import Logs, Store, all_entries
from trunkline.bot.store.writes import Append, Put, PutBlob, Write

RESULTS = "result/"


@dataclass(frozen=True, slots=True)
class StoredResult:
    person: str
    session: str
    result: Result | None = None
    """None while it is still to come."""
    key: str = ""
    """The origin's, which its entry in the log carries too."""


KEPT = Codec[StoredResult](StoredResult)


def result_key(conversation: str, key: str = "") -> str:
    return f"{RESULTS}{conversation} {key}"


def keep(origin: Origin, session: str, result: Result | None) -> list[Write]:
    """The writes that hand a result to whoever started the work: a caller, or a schedule."""
    if origin.trigger.startswith(SCHEDULE):
        return _tell_schedule(origin, result)
    if not origin.collect:
        return []
    key, ttl = origin.collect
    kept = KEPT.encode(StoredResult(origin.person, session, result, origin.key))
    return [Put(result_key(origin.conversation, key), kept, ttl)]


def _tell_schedule(origin: Origin, result: Result | None) -> list[Write]:
    """A run counts once, by its own turn, however many background tasks wake it later."""
    if origin.wakes or not result or result.status not in ("completed", "failed"):
        return []
    step: Step = "failed" if result.status == "failed" else "completed"
    id, run = origin.trigger.removeprefix(SCHEDULE), origin.key.rpartition("/")[2]
    return [queue_step(origin, id, step, run)]


SETUPS = "setup/"


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    env: dict[str, str] = field(default_factory=dict)
    """Variables for its tools, and its subagents'."""
    thinking: Thinking | None = None
    pin: tuple[str, int] | None = None
    """An agent, and the revision of it that this session keeps to."""


SETUP = Codec[Setup](Setup)


SUMMARIES = "session/"
TITLES = "title/"
LAST_TURNS = "last-turn/"
RESTARTS = "restarts/"
"""How many times each conversation has had `/new`."""
PAUSED = "paused/"
"""The conversations that an operator has interrupted."""
ERASURES = "erasures"
"""A count that tells every process that what it has folded may have been erased since."""

_CACHE_BYTES = 32 * 2**20
_STATE_BYTES = 2000

SessionStatus = Literal["idle", "running", "suspended", "interrupted", "failed"]


@dataclass(slots=True, kw_only=True)
class Summary:
    """Enough to list a session without folding its log."""

    life: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells it from an earlier, deleted session with the same ID."""
    status: SessionStatus = "idle"
    agent: str = ""
    revision: int | None = None
    """Of the agent's file, in the newest turn."""
    model: str = ""
    tokens: int = 0
    """Input and output, summed over its own steps."""
    start: int = 1
    """Where a fold may begin."""
    length: int | None = None
    """Of the log, if that is known. It lags while a turn is running."""
    updated: float = field(default_factory=time.time)


SUMMARY = Codec[Summary](Summary)


async def read_log(logs: Logs, session: str, start: int = 1) -> list[e.Entry]:
    return [e.ENTRY.decode(entry) async for entry in all_entries(logs, session, start)]


def status_of(state: State) -> SessionStatus:
    if state.running:
        return "running"
    if state.asks:
        return "suspended"
    return "failed" if state.ended and state.ended.status == "failed" else "idle"


@dataclass(slots=True)
class Fold:
    """A session as it was read."""

    session: str
    summary: Summary
    erasures: bytes | None
    state: State


class Sessions:
    """Keeps each recent conversation's last fold, so that a turn reads only what is new."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._folds: OrderedDict[str, Fold] = OrderedDict()
        self._cached_bytes = 0

    async def current(self, conversation: str) -> int:
        """The number of a conversation's current session."""
        key = RESTARTS + conversation
        return int((await self.store.get([key])).get(key, 0)) + 1

    async def summary(self, session: str) -> Summary | None:
        key = SUMMARIES + session
        found = await self.store.get([key])
        return SUMMARY.decode(found[key]) if found else None

    async def fold(self, session: str) -> Fold:
        key = SUMMARIES + session
        found = await self.store.get([key, ERASURES])
        summary = SUMMARY.decode(found[key]) if key in found else Summary()
        kept, erasures = self._take(_slot(session)), found.get(ERASURES)
        state = State(length=summary.start - 1, start=summary.start)
        if kept and (kept.summary.life, kept.erasures) == (summary.life, erasures):
            state = kept.state
        if key in found and (summary.status == "running" or summary.length != state.length):
            # A revert may reach back to before what has been folded.
            for base in (state, State(length=summary.start - 1, start=summary.start), State()):
                if (state := base).catch_up(await read_log(self.store, session, base.length + 1)):
                    break
        return Fold(session, summary, erasures, state)

    def remember(self, fold: Fold) -> None:
        """Keep a fold, all of whose entries have been committed."""
        self._take(_slot(fold.session))
        self._folds[_slot(fold.session)] = fold
        self._cached_bytes += fold.state.weight + _STATE_BYTES
        while self._cached_bytes > _CACHE_BYTES:
            self._take(next(iter(self._folds)))

    def _take(self, slot: str) -> Fold | None:
        if fold := self._folds.pop(slot, None):
            self._cached_bytes -= fold.state.weight + _STATE_BYTES
        return fold


def _slot(session: str) -> str:
    return session if "/" in session else session.partition("@")[0]


class StoredLog:
    """A session's log, written under a job's lease and committed with the job's other writes."""

    def __init__(self, id: str, sessions: Sessions, job: Job) -> None:
        self.id = id
        self._sessions = sessions
        self._job = job
        self._blobs: dict[str, bytes] = {}

    async def load(self) -> State:
        self._fold = await self._sessions.fold(self.id)
        return self._fold.state

    def add(self, entry: e.Entry, state: State) -> None:
        self._job.add(Append(self.id, e.ENTRY.encode(entry), state.length))
        summary = self._fold.summary
        match entry:
            case e.Prompted():
                summary.agent, summary.revision = entry.agent, entry.revision
            case e.Responded():
                summary.model = entry.model
                if entry.usage:
                    summary.tokens += entry.usage.input_tokens + entry.usage.output_tokens
                if state.running and not entry.message.calls:
                    return  # the entry that ends the turn, or nudges it on, comes next
            case e.ToolStarted() | e.ToolFinished() if state.running:
                return
        summary.status, summary.updated = status_of(state), entry.at
        summary.start, summary.length = state.start, state.length
        self._job.add(Put(SUMMARIES + self.id, SUMMARY.encode(summary)))

    def add_blob(self, name: str, data: bytes) -> None:
        self._blobs[name] = data
        self._job.add(PutBlob(self.id, name, data))

    async def blob(self, name: str) -> bytes | None:
        return self._blobs.get(name) or await self._sessions.store.blob(self.id, name)

    async def flush(self) -> None:
        flushed = list(self._blobs)
        await self._job.commit()
        for name in flushed:
            self._blobs.pop(name, None)

    def child(self, number: int) -> "StoredLog":
        return StoredLog(f"{self.id}/{number}", self._sessions, self._job)

    def close(self) -> None:
        """Call it once the job's last commit has succeeded."""
        self._sessions.remember(self._fold)
