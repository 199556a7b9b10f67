"""Follows a session live, from any process: its log, and the text that is still being written."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from dataclasses import asdict, dataclass

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import State
from trunkline.bindings.delivery import SessionId
from trunkline.bot.chat.turns.answer import DRAFT_SECONDS, FOLLOWERS, read_drafts
from trunkline.bot.engine.redaction import Redact, conceal_all
from trunkline.bot.store.protocol import Store

_POLL_SECONDS = 0.05
_PAGE = 200


@dataclass(slots=True)
class _Tail:
    """Records how much of one session has been passed on."""

    length: int
    text: str = ""

    def grow(self, text: str) -> Iterator[Event]:
        if not text.startswith(self.text):
            self.text = ""
            yield Retrying("The answer starts over.")
        if new := text[len(self.text) :]:
            self.text = text
            yield TextDelta(new)


class LiveFeed:
    """Passes on what happens in a session and its subagents by polling the store."""

    def __init__(self, store: Store, redact: Redact, session: str) -> None:
        self._store = store
        self._redact = redact
        self._session = session
        self._tails: dict[str, _Tail] = {}
        self._renew_at = 0.0

    @property
    def index(self) -> int:
        """The index of the last entry of the session's own that was passed on."""
        return self._tails[self._session].length

    async def start(self, state: State, after: int | None) -> None:
        """Begin where `state` ends, or else after the entry with the index `after`."""
        working = {call.child for call in (*state.step, *state.parked) if call.child}
        seen = state.length if after is None else min(after, state.length)
        self._tails[self._session] = _Tail(seen)
        for number in working | state.background:
            child = f"{self._session}/{number}"
            self._tails[child] = _Tail(await self._store.length(child))
        await self._renew()

    async def events(self, done: Callable[[], bool]) -> AsyncGenerator[tuple[str, Event], None]:
        """Yield each event with its session, until `done()` and nothing stored is left."""
        while True:
            last_round = done()
            await self._renew()
            async for news in self._poll():
                yield news
            if last_round:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _renew(self) -> None:
        if time.monotonic() > self._renew_at:
            self._renew_at = time.monotonic() + DRAFT_SECONDS / 2
            conversation = SessionId.parse(self._session).conversation
            await self._store.commit([FOLLOWERS.put(conversation, b"")])

    async def _poll(self) -> AsyncGenerator[tuple[str, Event], None]:
        drafts = await read_drafts(self._store, list(self._tails))
        async for news in self._read(self._session):
            yield news
        for session in [name for name in self._tails if name != self._session]:
            async for news in self._read(session):
                yield news
        for session, tail in self._tails.items():
            length, text = drafts.get(session, (None, ""))
            if length == tail.length:
                # The last word may be half of a secret, which could not be redacted yet.
                whole = text[: max(text.rfind(" "), text.rfind("\n")) + 1]
                for event in tail.grow(self._redact(whole)):
                    yield session, event

    async def _read(self, session: str) -> AsyncGenerator[tuple[str, Event], None]:
        store, tail = self._store, self._tails.get(session)
        if not tail:
            return
        if await store.length(session) < tail.length:
            tail.length = 0  # it was deleted
        while page := await store.read(session, tail.length + 1, _PAGE):
            for entry in map(e.ENTRY.decode, page):
                async for news in self._pass_on(session, tail, entry):
                    yield news

    async def _pass_on(
        self, session: str, tail: _Tail, entry: e.Entry
    ) -> AsyncGenerator[tuple[str, Event], None]:
        match entry:
            case e.Responded():
                for event in tail.grow(self._redact(entry.message.text)):
                    yield session, event
                tail.text = ""
            case e.TaskStarted():
                self._tails[f"{session}/{entry.child}"] = _Tail(0)
            case e.ToolFinished(tool="task") | e.TaskFinished():
                # What a subagent did comes before what its parent got from it.
                for child in [name for name in self._tails if name.startswith(f"{session}/")]:
                    async for news in self._read(child):
                        yield news
            case e.TurnEnded() if session != self._session and entry.status != "suspended":
                self._tails.pop(session, None)
        tail.length += 1
        yield session, entry


async def of_message(
    key: str, session: str, events: AsyncIterator[tuple[str, Event]]
) -> AsyncGenerator[tuple[str, Event], None]:
    """Keep only the events of the message with this key, and drop those of other turns."""
    ours = False
    async for name, event in events:
        if isinstance(event, e.Prompted) and name == session:
            ours = event.key == key
        if ours:
            yield name, event


def event_json(session: str, event: Event, redact: Redact) -> JsonValue:
    found = asdict(event)
    if isinstance(event, e.Responded):
        del found["message"]["raw"]
    line = {"kind": event.kind, "session": session, **found}
    return conceal_all(to_jsonable_python(line), redact, json_key="arguments")
