"""Chooses the past turns to replay, and reads each one with the history that it had."""

import heapq
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from trunkline.adapters.platforms import may_be_direct
from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import State, standing
from trunkline.agents.log.turns import Follower
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import Origin, workflow_of
from trunkline.bot.operations.rules.past import origin_of, turn_of
from trunkline.bot.services.erasure.sweep import ERASED
from trunkline.bot.services.ratings import ratings_of
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import ERASURES, SUMMARIES, top_of
from trunkline.bot.store.protocol import all_entries

_ANY = e.Created()
"""Stands in for every entry but a revert, so that a long log's words are not held at once."""
_REMOVED = "in a session that was deleted, or may have been erased from, during the replay"


@value_class(kw_only=True)
class Choice:
    """Says which turns are wanted."""

    since: float
    session: str | None
    rated: str | None
    direct: bool
    limit: int


@dataclass(frozen=True, slots=True, order=True)
class Chosen:
    """Points at a turn."""

    at: float
    session: str
    start: int
    """The index of its prompt."""
    agent: str


@value_class(kw_only=True)
class Recording:
    """Holds one past turn."""

    session: str
    origin: Origin
    prompt: e.Prompted
    state: State
    """The session just before the prompt. It is a copy, to go on from."""
    entries: dict[int, e.Entry]
    """The turn's own, by index, from the prompt on."""


@dataclass(slots=True)
class _Span:
    """Says where a turn lies in its log. Others may have been answered while it waited."""

    at: float
    agent: str
    indexes: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """The index of each of its `TurnEnded`."""
    status: e.Status = "suspended"
    is_erased: bool = False


@dataclass(slots=True)
class _Outline:
    """Describes a session's log, without its words."""

    spans: dict[int, _Span]
    """By the index of the entry that began each."""
    standing: set[int]
    is_direct: bool
    is_readable: bool

    def obstacle(self, start: int) -> str:
        """Say why a turn cannot be replayed, or else nothing."""
        span = self.spans[start]
        reasons = {
            "erased": span.is_erased,
            "undone": not self.standing.issuperset([start, *span.ends[-1:]]),
            "in a log that this version cannot read": not self.is_readable,
            "started by a background task's result": not span.agent,
            "still running, or waiting for someone": span.status == "suspended",
            "stopped": span.status == "cancelled",
        }
        return next((reason for reason, holds in reasons.items() if holds), "")


class Past:
    """Reads sessions, and never writes. It holds one session's outline and fold at a time."""

    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._config = services.config
        self._programs = services.access.programs
        self.left_out = Counter[str]()
        """How many turns are not replayed, for each reason."""

    async def choose(self, choice: Choice) -> dict[str, list[Chosen]]:
        """Find the newest turns that can be replayed. They come by session, oldest first."""
        newest: list[Chosen] = []
        async for session in self._sessions(choice):
            ratings = await ratings_of(self._store, session) if choice.rated else []
            rated = {each.turn for each in ratings if each.verdict == choice.rated}
            if choice.rated and not rated:
                continue
            outline = await self._outline(session)
            for start, span in outline.spans.items():
                if span.at < choice.since or (rated and rated.isdisjoint(span.ends)):
                    continue
                if outline.is_direct and not (choice.direct or choice.session):
                    self.left_out["in direct chats, which --direct takes in"] += 1
                elif reason := outline.obstacle(start):
                    self.left_out[reason] += 1
                else:
                    heapq.heappush(newest, Chosen(span.at, session, start, span.agent))
                if len(newest) > choice.limit:
                    heapq.heappop(newest)
                    self.left_out[f"older than the newest {choice.limit:,}, the --limit"] += 1
        by_session: dict[str, list[Chosen]] = {}
        for each in sorted(newest):
            by_session.setdefault(each.session, []).append(each)
        return by_session

    async def read(self, session: str, starts: Collection[int]) -> AsyncIterator[Recording]:
        """Yield a session's chosen turns. A bot may be at work, so each is checked again."""
        unread, stamp = set(starts), await self._stamp(session)
        outline, state = await self._outline(session), State()
        async for index, entry in self._entries(session):
            if not unread or (index in unread and await self._stamp(session) != stamp):
                break
            if index in unread and index in outline.spans:
                unread.remove(index)
                if reason := outline.obstacle(index):
                    self.left_out[reason] += 1
                elif isinstance(entry, e.Prompted):
                    state.length = index - 1
                    yield Recording(
                        session=session,
                        origin=self._origin(session, entry),
                        prompt=entry,
                        state=_copy(state),
                        entries=await self._pick(session, outline.spans[index].indexes),
                    )
            if entry and index in outline.standing:
                state.length = index - 1
                state.apply(entry)
        self.left_out[_REMOVED] += len(unread)

    async def _sessions(self, choice: Choice) -> AsyncIterator[str]:
        if choice.session:
            yield choice.session
            return
        async for stored in SUMMARIES.scan(self._store):
            if stored.value and stored.value.updated < choice.since:
                continue
            id = SessionId.parse(stored.name)
            is_errand = len(id.path) == 1 and (top_of(id) == id or workflow_of(stored.name))
            if not id.path:
                yield stored.name
            elif is_errand and not choice.rated:
                self.left_out["asked for by a handler or a workflow"] += 1

    async def _stamp(self, session: str) -> tuple[str | None, int | None]:
        """Give a value that changes when the session is deleted, or anybody is erased."""
        found = await self._store.get([SUMMARIES.key(session), ERASURES.key()])
        summary = SUMMARIES.find(found, session).value
        return summary.life if summary else None, ERASURES.find(found).value

    async def _entries(
        self, session: str, start: int = 1
    ) -> AsyncIterator[tuple[int, e.Entry | None]]:
        """Yield a log's entries with their indexes. None stands for one that cannot be read."""
        index = start
        async for data in all_entries(self._store, session, start):
            try:
                entry = e.ENTRY.decode(data)
            except ValueError:
                entry = None
            yield index, entry
            index += 1

    async def _pick(self, session: str, indexes: Sequence[int]) -> dict[int, e.Entry]:
        first = indexes[0]
        if indexes[-1] - first < len(indexes):  # nothing came between, so one read has them all
            found = await self._store.read(session, first, len(indexes))
        else:
            found = [data for at in indexes for data in await self._store.read(session, at, 1)]
        return dict(zip(indexes, map(e.ENTRY.decode, found), strict=False))

    async def _outline(self, session: str) -> _Outline:
        spans: dict[int, _Span] = {}
        reverts: list[e.Entry] = []
        places: set[bool] = set()  # whether each was a direct chat
        turns, span, is_readable = Follower(), None, True
        async for index, entry in self._entries(session):
            reverts.append(entry if isinstance(entry, e.Reverted) else _ANY)
            turns.follow(index, entry)
            match entry:
                case None:
                    is_readable = False
                case e.Prompted():
                    span = spans[index] = _Span(entry.at, entry.agent)
                    place = self._origin(session, entry).place
                    places |= {place.direct} if place else set()
                case e.TaskFinished():
                    span = spans[index] = _Span(entry.at, agent="")
                    turns.start = index  # here it is a turn of its own, which cannot be replayed
                case e.Decided():
                    span = spans.get(turns.start)
                case e.Reverted():
                    span = None
            if span and entry:
                span.indexes.append(index)
                span.is_erased |= _is_erased(entry)
                if isinstance(entry, e.TurnEnded):
                    span.ends.append(index)
                    span.status, span = entry.status, None
        if not places:  # only scripts have written to it, so its ID has to tell
            places = {may_be_direct(SessionId.parse(session).delivery, self._config.adapters)}
        return _Outline(spans, set(standing(reverts)), any(places), is_readable)

    def _origin(self, session: str, prompt: e.Prompted) -> Origin:
        return origin_of(session, turn_of(prompt), self._config, self._programs)


def _is_erased(entry: e.Entry) -> bool:
    """Say whether an erasure has taken any of a turn's own words, be it only a name."""
    match entry:
        case e.Prompted() | e.ToolFinished():
            return ERASED in entry.text
        case e.Responded(message=message):
            return ERASED in message.text or any(ERASED in c.arguments for c in message.calls)
    return False


def _copy(state: State) -> State:
    """Copy a fold. Messages never change, so they are shared."""
    return replace(deepcopy(replace(state, history=[])), history=list(state.history))
