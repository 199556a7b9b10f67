"""Following a session live, from any process: its log, and the text that is still being written."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from dataclasses import dataclass

from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log import entries as e
from trunkline.bot.chat.turns.answer import DRAFT_SECONDS, DRAFTS, FOLLOWED
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Put

_POLL_SECONDS = 0.05
_PAGE = 200


@dataclass(slots=True)
class _Tail:
    """How much of one session has been passed on."""

    length: int
    text: str = ""

    def grow(self, text: str) -> Iterator[Event]:
        if not text.startswith(self.text):
            self.text = ""
            yield Retrying("The answer starts over.")
        if new := text[len(self.text) :]:
            self.text = text
            yield TextDelta(new)


class Follower:
    """Passes on what happens in a session and its subagents after the moment of `start`."""

    def __init__(self, parts: Services, session: str) -> None:
        self._parts = parts
        self._session = session
        self._tails: dict[str, _Tail] = {}
        self._renew_at = 0.0

    @property
    def index(self) -> int:
        """That of the session's own entry which was passed on last."""
        return self._tails[self._session].length

    async def start(self, after: int | None = None) -> None:
        """With `after`, the entries that follow that index are passed on first."""
        store = self._parts.store
        state = (await self._parts.sessions.fold(self._session)).state
        working = {call.child for call in (*state.step, *state.parked) if call.child}
        self._tails[self._session] = _Tail(
            state.length if after is None else min(after, state.length)
        )
        for number in working | state.background:
            child = f"{self._session}/{number}"
            self._tails[child] = _Tail(await store.length(child))
        await self._renew()

    async def events(self, done: Callable[[], bool]) -> AsyncGenerator[tuple[str, Event], None]:
        """Each with its session, until `done()` is true and nothing stored is left to tell."""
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
            conversation = self._session.partition("@")[0]
            await self._parts.store.commit([Put(FOLLOWED + conversation, b"", DRAFT_SECONDS)])

    async def _poll(self) -> AsyncGenerator[tuple[str, Event], None]:
        store = self._parts.store
        drafts = await store.get([DRAFTS + session for session in self._tails])
        async for news in self._read(self._session):
            yield news
        for session in [name for name in self._tails if name != self._session]:
            async for news in self._read(session):
                yield news
        for session, tail in self._tails.items():
            length, _, text = drafts.get(DRAFTS + session, b"").decode().partition(" ")
            if length == str(tail.length):
                # The last word may be half of a secret, which could not be redacted yet.
                whole = text[: max(text.rfind(" "), text.rfind("\n")) + 1]
                for event in tail.grow(self._parts.kit.redact(whole)):
                    yield session, event

    async def _read(self, session: str) -> AsyncGenerator[tuple[str, Event], None]:
        store, tail = self._parts.store, self._tails.get(session)
        if not tail:
            return
        if await store.length(session) < tail.length:
            tail.length = 0  # it was deleted
        while page := await store.read(session, tail.length + 1, _PAGE):
            for entry in map(e.ENTRY.decode, page):
                async for news in self._tell(session, tail, entry):
                    yield news

    async def _tell(
        self, session: str, tail: _Tail, entry: e.Entry
    ) -> AsyncGenerator[tuple[str, Event], None]:
        match entry:
            case e.Responded():
                for event in tail.grow(self._parts.kit.redact(entry.message.text)):
                    yield session, event
                tail.text = ""
            case e.TaskStarted():
                self._tails[f"{session}/{entry.child}"] = _Tail(0)
            case e.ToolFinished(tool="task") | e.TaskFinished():
                # What a subagent did comes before what its parent heard of it.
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
    """Without the turns of other messages that run before or after the one with this key."""
    ours = False
    async for name, event in events:
        if isinstance(event, e.Prompted) and name == session:
            ours = event.key == key
        if ours:
            yield name, event
