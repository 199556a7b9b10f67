"""Stores sessions: which one is current, its log, its summary, and the results of its turns."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import State
from trunkline.agents.models.protocol import Thinking
from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.store.protocol import Logs, Store, all_entries
from trunkline.bot.store.record import KEEP, Erase, Record, drop_if_theirs
from trunkline.bot.store.writes import Append, PutBlob, Write

_CACHE_BYTES = 32 * 2**20
_STATE_BYTES = 2000

SessionStatus = Literal["idle", "running", "suspended", "interrupted", "failed"]
SourceReader = Callable[[Origin, e.ToolFinished], Awaitable[list[str]]]

Finder = Callable[[str, Collection[str]], Awaitable[set[str]]]
"""Finds the sessions with a message that has all these words, and is by one of these people.

The words may be in its answer. No words, or no people, is no condition.
"""


@dataclass(slots=True, kw_only=True)
class Summary:
    """Holds enough to list a session without folding its log."""

    life: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells it from an earlier, deleted session with the same ID."""
    status: SessionStatus = "idle"
    agent: str = ""
    revision: int | None = None
    """The revision of the agent's file that the newest turn used."""
    model: str = ""
    tokens: int = 0
    """Input and output, summed over its own steps."""
    start: int = 1
    """The index at which a fold may begin."""
    length: int | None = None
    """The length of the log, if that is known. It lags while a turn is running."""
    updated: float = field(default_factory=time.time)


@value_class(kw_only=True)
class Setup:
    """Holds what an operator has chosen for one session."""

    env: dict[str, str] = field(default_factory=dict)
    """Variables for its tools, and its subagents'."""
    thinking: Thinking | None = None
    pin: tuple[str, int] | None = None
    """An agent, and the revision of it that this session keeps to."""


@value_class
class StoredResult:
    """Holds what came of a message or an operation, for a caller who is not in a chat."""

    person: str
    session: str
    result: Result | None = None
    """None while it is still to come."""
    key: str = ""
    """The origin's key, which its entry in the log carries too."""


SUMMARIES = Record("session/", Summary, erase=KEEP, per_session=True)
SETUPS = Record("setup/", Setup, erase=KEEP, per_session=True)
LAST_TURNS = Record("last-turn/", str, erase=KEEP, per_session=True, ttl=WEEK)
"""The origin's key of each session's newest turn, which names that turn's account."""
RESULTS = Record("result/", StoredResult, erase=Erase(remove=drop_if_theirs))
"""See `result_name`."""
RESTARTS = Record("restarts/", int, erase=KEEP)
"""How many times each conversation has had `/new`."""
PAUSED = Record("paused/", bytes, erase=KEEP)
"""Marks each conversation that an operator has interrupted."""
ERASURES = Record("erasures", int, erase=KEEP)
"""A count that tells every process that what it has folded may have been erased since."""
ERRANDS = Record("errands", int, erase=KEEP)
"""How many errands plain handlers have sent. See `errand_number`."""
CALLED_OFF = Record("called-off/", bytes, erase=KEEP, ttl=WEEK)
"""Marks each child session that a workflow has stopped waiting for."""

_BEFORE_ERRANDS = 10**6


def errand_number(count: int) -> int:
    """Number the child session of a plain handler's errand, clear of its parent's subagents.

    The handler runs beside that session's turns, so it cannot take a number from their log.
    """
    return _BEFORE_ERRANDS + 1 + (count - 1) % (900 * _BEFORE_ERRANDS)


def top_of(session: SessionId) -> SessionId:
    """Find the session whose log leads to this one: its root, or a plain handler's errand."""
    is_errand = session.path and session.path[0] > _BEFORE_ERRANDS
    return replace(session, path=session.path[:1]) if is_errand else session.root


def is_lane_of(conversation: str, lane: str) -> bool:
    """Say whether a lane is the conversation's or a session's, and not a feature's own."""
    return lane == conversation or lane.startswith(f"{conversation}@")


def result_name(conversation: str, key: str = "") -> str:
    return f"{conversation} {key}"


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
    """Holds a session as it was read."""

    session: str
    summary: Summary
    erasures: int | None
    state: State


class Sessions:
    """Reads sessions. It caches each recent one's fold, so that a turn reads only what is new."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.titles: Record[str] | None = None
        """Set by the feature that titles sessions, if there is one."""
        self.finder: Finder | None = None
        """Set by the feature that indexes what was said, if there is one."""
        self.on_result: list[Callable[[Origin, Result], Sequence[Write]]] = []
        """Each gives a feature's writes to commit with a result."""
        self.sources: list[SourceReader] = []
        """Each names the documents in a result of a feature's tools."""
        self._folds: OrderedDict[str, Fold] = OrderedDict()
        self._cached_bytes = 0

    async def current(self, conversation: str) -> int:
        """Return the number of a conversation's current session."""
        return (await RESTARTS.get(self.store, conversation) or 0) + 1

    async def summary(self, session: str) -> Summary | None:
        return await SUMMARIES.get(self.store, session)

    async def title(self, session: str) -> str | None:
        return await self.titles.get(self.store, session) if self.titles else None

    def store_result(self, origin: Origin, session: str, result: Result | None) -> list[Write]:
        """Make the writes that hand a result to whoever started the work. None means "to come"."""
        writes = [write for each in self.on_result if result for write in each(origin, result)]
        if origin.collect:
            key, ttl = origin.collect
            stored = StoredResult(origin.person, session, result, origin.key)
            writes.append(RESULTS.put(result_name(origin.conversation, key), stored, ttl))
        return writes

    async def result(self, conversation: str, key: str) -> StoredResult | None:
        return await RESULTS.get(self.store, result_name(conversation, key))

    async def fold(self, session: str) -> Fold:
        """Bring a session's state up to date with its log."""
        found = await self.store.get([SUMMARIES.key(session), ERASURES.key()])
        stored, erasures = SUMMARIES.find(found, session).value, ERASURES.find(found).value
        summary, cached = stored or Summary(), self._take(_slot(session))
        state = State(length=summary.start - 1, start=summary.start)
        if cached and (cached.summary.life, cached.erasures) == (summary.life, erasures):
            state = cached.state
        if stored and (summary.status == "running" or summary.length != state.length):
            # A revert may reach back to before what has been folded.
            for base in (state, State(length=summary.start - 1, start=summary.start), State()):
                if (state := base).catch_up(await read_log(self.store, session, base.length + 1)):
                    break
        return Fold(session, summary, erasures, state)

    def cache(self, fold: Fold) -> None:
        """Keep a fold for the next turn. All of its entries must have been committed."""
        self._take(slot := _slot(fold.session))
        self._folds[slot] = fold
        self._cached_bytes += fold.state.weight + _STATE_BYTES
        while self._cached_bytes > _CACHE_BYTES:
            self._take(next(iter(self._folds)))

    def _take(self, slot: str) -> Fold | None:
        if fold := self._folds.pop(slot, None):
            self._cached_bytes -= fold.state.weight + _STATE_BYTES
        return fold


def _slot(session: str) -> str:
    """Name a session's place in the cache. A conversation has one, for its newest session."""
    id = SessionId.parse(session)
    return session if id.path else id.conversation


class StoredLog:
    """Writes a session's log under a job's lease, to be committed with the job's other writes."""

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
        self._job.add(SUMMARIES.put(self.id, summary))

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
        """Cache the session's fold. Call it once the job's last commit has succeeded."""
        self._sessions.cache(self._fold)
