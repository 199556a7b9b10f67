"""Shows a turn's answer while it grows.

A chat gets previews and then the final post. Followers in other processes get drafts.
"""

import asyncio
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from trunkline.adapters.errors import PlatformError
from trunkline.adapters.markdown import escape
from trunkline.adapters.messages import Place, Task
from trunkline.agents.events import Event, ThinkingDelta
from trunkline.agents.log.entries import ToolFinished, ToolStarted
from trunkline.agents.log.fold import State
from trunkline.agents.turn import Turn
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.pacing import preview_seconds, streams, until_room
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import Post, plain, reply
from trunkline.bot.engine.work import NOTHING, Origin
from trunkline.bot.errors import LeaseLost, StoreError
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.feature import Reviser
from trunkline.bot.store.protocol import Lookup, Paces, Store
from trunkline.bot.store.record import KEEP, SWEEP, Record

logger = logging.getLogger(__name__)

QUIET_SECONDS = 0.35
"""An answer that is complete by then is a single send, with no call before it."""
PREVIEW_CHARACTERS = 20_000
"""Each preview is stored and rendered whole, so past this the rest comes with the final one."""
PREVIEWS_A_SECOND = 50
"""For all of a process's chats together. Each costs a commit and a call."""
_RENEW_SECONDS = 20
_ACTIVITY_LINES = 500
_MOST_TASKS = 50
_BEHIND_SECONDS = 0.02
_MOST_PAUSES = 10

DRAFT_SECONDS = 10
FOLLOWERS = Record("followed/", bytes, ttl=DRAFT_SECONDS, erase=KEEP)
"""The conversations that somebody follows. Nothing is written for the others."""
_DRAFTS = Record("draft/", str, ttl=DRAFT_SECONDS, erase=SWEEP)
"""The length of a session's log, a space, and the text since then."""

_EVERY_SECONDS = 0.1
_DRAFT_CHARACTERS = 100_000


class Answer:
    """Follows one turn's events, and makes its posts."""

    def __init__(
        self, turn: Turn, job: Job, origin: Origin, platform: Platform, revisers: Sequence[Reviser]
    ) -> None:
        self.title = ""
        self.has_previews = False
        self._revisers = revisers
        self._turn = turn
        self._job = job
        self._origin = origin
        self._platform = platform
        self._live = platform.adapter.traits.live
        self._changed = asyncio.Event()
        self._running: dict[tuple[str, str], str] = {}
        self._activity: list[str] = []
        self._streams = bool(origin.place and streams(platform, origin.place))
        self._tasks: dict[tuple[str, str], Task] = {}
        """The calls that a preview has shown, where answers are streamed."""

    def on_event(self, session: str, event: Event) -> None:
        match event:
            case ThinkingDelta():
                return
            case ToolStarted():
                self._running[session, event.call] = event.tool
                if self._live and len(self._activity) < _ACTIVITY_LINES:
                    self._activity.append("  " * session.count("/") + _call_line(event))
            case ToolFinished():
                self._running.pop(key := (session, event.call), None)
                if task := self._tasks.get(key):
                    self._tasks[key] = replace(task, state="failed" if event.is_error else "done")
        self._changed.set()

    def final(self) -> Post:
        state, quiet = self._turn.state, self._origin.options.quiet
        said = state.progress.said
        if quiet:
            last = state.progress.last_words if state.progress.answer else ""
            is_silent = not (state.progress.answer and state.progress.answer.message.text.strip())
            said = [] if is_silent or last.strip(" \n.*_`\"'").upper() == NOTHING else [last]
        text = self._revised("\n\n".join(map(_closed, said)), is_final=True)
        text = final_text(state, text)
        if quiet and state.ended and state.ended.status == "failed":
            text = f"{escape(quiet)} has failed. {text}"
        if not self._live:
            tasks = (
                replace(task, state="failed") if task.state == "running" else task
                for task in self._tasks.values()
            )
            return Post(text=text, title=self.title, tasks=tuple(tasks))
        usage, answer = self._turn.usage, self._turn.state.progress.answer
        model = answer.model if answer else self._turn.model.name
        ended = self._turn.state.ended
        # A call that was cancelled never reported what it used.
        bound = "at most " if ended and ended.status == "cancelled" else ""
        footer = f"{model} · {bound}{usage.input_tokens:,} in, {usage.output_tokens:,} out"
        cost = "cost unknown" if usage.cost is None else show(usage.cost)
        return Post(text=text, activity=tuple(self._activity), footer=f"{footer} · {cost}")

    async def grow(self, paces: Paces, spacing: "Spacing") -> None:
        """Post previews until cancelled."""
        place = self._origin.place
        assert place
        if self._origin.options.quiet:
            return
        if not self._live:
            await _pause(QUIET_SECONDS)
            await spacing.wait()
        shown = Post(text="", final=False)
        async with asyncio.TaskGroup() as tasks:
            gives_way = not (self._live or self._platform.adapter.traits.stop_button)
            has_text = (
                gives_way and self._platform.stream and (self._running or self._preview().text)
            )
            working = None if has_text else tasks.create_task(self._show_working(place))
            while self._platform.stream:
                await until_room(paces, self._platform, place, edit=self.has_previews)
                self._changed.clear()
                preview = self._preview()
                if preview != shown and (preview.text or preview.activity or preview.tasks):
                    shown, self.has_previews = preview, True
                    writes = reply(self._origin, self._job.lease.item.key, preview)
                    with suppress(LeaseLost):  # the worker ends the turn, once its tools are done
                        await self._job.commit(*writes)
                    if working and gives_way:
                        working.cancel()
                    await _pause(preview_seconds(self._platform, place))
                elif not await self._await_change(place):
                    shown = replace(shown, final=True)  # so that the same preview goes again
                if not self._live:
                    await spacing.wait()

    async def _await_change(self, place: Place) -> bool:
        """Wait for the turn to move on. Return False if a draft would have lapsed by then."""
        lapses = self._platform.adapter.traits.drafts and place.direct
        with suppress(TimeoutError):
            async with asyncio.timeout(_RENEW_SECONDS if lapses else None):
                return await self._changed.wait()
        return False

    def _preview(self) -> Post:
        texts = [*map(_closed, self._turn.state.progress.said), "".join(self._turn.draft)]
        text = "\n\n".join(each for each in texts if each.strip())[:PREVIEW_CHARACTERS]
        text = self._revised(text, is_final=False)
        if self._streams:
            if text and not "".join(self._turn.draft).strip():
                text += "\n\n"  # its last line is complete, and need not be held back
            for key, tool in self._running.items():
                if len(self._tasks) < _MOST_TASKS:
                    self._tasks.setdefault(key, Task(str(len(self._tasks)), tool))
        elif self._running and not self._live:
            names = ", ".join(dict.fromkeys(self._running.values()))
            text = f"{_closed(text)}\n\n*Running {escape(names)}…*".lstrip()
        activity, tasks = tuple(self._activity), tuple(self._tasks.values())
        return Post(text=text, final=False, activity=activity, tasks=tasks, title=self.title)

    def _revised(self, text: str, *, is_final: bool) -> str:
        for revise in self._revisers if text else ():
            text = revise(self._turn, text, is_final)
        return text

    async def _show_working(self, place: Place) -> None:
        if self._platform.connected.is_set():
            try:
                await self._platform.adapter.show_working(place)
            except PlatformError as error:
                logger.warning("%s: %s", self._origin.conversation, error)


def final_text(state: State, said: str | None = None) -> str:
    """Join the model's words, or what stands for them, with what the person should know."""
    words = map(_closed, state.progress.said) if said is None else filter(None, [said])
    notes = [*state.progress.warnings, state.ended.reason if state.ended else ""]
    return "\n\n".join([*words, *(plain(n).text for n in notes if n)])


def _closed(text: str) -> str:
    """Close a code block that was cut off, so that it does not swallow what follows."""
    fences = sum(line.lstrip().startswith("```") for line in text.splitlines())
    return f"{text}\n```" if fences % 2 else text


class Spacing:
    """Limits how many previews a process sends each second, however many chats are waiting."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._next = 0.0

    async def wait(self) -> None:
        async with self._queue:
            if (early := self._next - time.monotonic()) > 0:
                await asyncio.sleep(early)
            self._next = time.monotonic() + 1 / PREVIEWS_A_SECOND


async def _pause(seconds: float) -> None:
    """Sleep, and again while the process is behind, since previews would only hold answers up."""
    for _ in range(_MOST_PAUSES):
        due = time.monotonic() + seconds
        await asyncio.sleep(seconds)
        if time.monotonic() - due < _BEHIND_SECONDS:
            return


def _call_line(started: ToolStarted) -> str:
    shown = started.arguments
    with suppress(ValueError, AttributeError):  # a call without arguments may have none at all
        shown = " ".join(str(value) for value in json.loads(shown).values())
    line = " ".join(f"{started.tool} {shown[:400]}".split())
    return line if len(line) <= 100 else f"{line[:99]}…"


class Drafts:
    """Stores the drafts of this process's running turns, several times a second."""

    def __init__(self, store: Store, outages: OutageLog) -> None:
        self._outages = outages
        self._store = store
        self._turns: dict[str, Turn] = {}
        self._running = asyncio.Event()

    @contextmanager
    def sharing(self, turn: Turn) -> Iterator[None]:
        session = turn.journal.log.id
        self._turns[session] = turn
        self._running.set()
        try:
            yield
        finally:
            self._turns.pop(session, None)
            if not self._turns:
                self._running.clear()

    async def run(self) -> None:
        while await self._running.wait():
            await asyncio.sleep(_EVERY_SECONDS)
            try:
                await self._publish()
            except StoreError as error:
                self._outages(error)

    async def _publish(self) -> None:
        followed = {each.name async for each in FOLLOWERS.scan(self._store)}
        if not followed:
            return
        turns = [t for id, t in self._turns.items() if SessionId.parse(id).conversation in followed]
        writes = []
        for turn in turns:
            turns += turn.children
            if turn.draft:
                text = "".join(turn.draft)[:_DRAFT_CHARACTERS]
                writes.append(_DRAFTS.put(turn.journal.log.id, f"{turn.state.length} {text}"))
        if writes:
            await self._store.commit(writes)


async def read_drafts(store: Lookup, sessions: Sequence[str]) -> dict[str, tuple[int, str]]:
    """For each session that has a draft, give the length of its log and the text since then."""
    found, drafts = await store.get([_DRAFTS.key(session) for session in sessions]), {}
    for session in sessions:
        if draft := _DRAFTS.find(found, session).value:
            length, _, text = draft.partition(" ")
            drafts[session] = int(length), text
    return drafts
