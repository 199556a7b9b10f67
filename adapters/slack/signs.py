"""What the bot shows beside its answers: that it is working, and a thread's title."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.messages import Place
from trunkline.adapters.slack.errors import SlackRefusal, translated
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

REACTION = "eyes"
RENEW_SECONDS = 1800  # Slack drops a status after an hour
CALL_SECONDS = 3
TITLE_LIMIT = 200
RETRIES = 6
"""For a call whose failure would last, such as the one that takes a sign down."""
HARMLESS = ("already_reacted", "no_reaction", "message_not_found", "session_not_found")


class Signs:
    """An answer never fails for want of a sign, nor waits for one.

    Only an app that is declared as an agent has sessions, which give threads a status and a title.
    """

    def __init__(self, adapter: str, client: AsyncWebClient, *, agent: bool) -> None:
        self._adapter = adapter
        self._client = client
        self._agent = agent
        self._tasks: dict[asyncio.Task[None], tuple[str, str | None]] = {}

    async def show_working(self, place: Place) -> None:
        done = asyncio.Event()
        self._in_turn(place, partial(self._work, place, done))
        try:
            await done.wait()
        finally:
            done.set()

    def show_idle(self, place: Place) -> None:
        """Take down a status that a process may have left behind when it was killed."""
        if self._agent and place.thread:
            self._in_turn(place, partial(self._set_status, place, "active"))

    def set_title(self, place: Place, title: str) -> None:
        title = " ".join(title.split())[:TITLE_LIMIT]
        if self._agent and place.thread and title:
            self._in_turn(place, partial(self._rename, place, title))

    async def close(self) -> None:
        """Give the signs that are still up a moment to be taken down."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CALL_SECONDS):
                await asyncio.gather(*self._tasks)

    def _in_turn(self, place: Place, change: Callable[[], Awaitable[object]]) -> None:
        """One at a time, or a turn's end could take down the sign of the next."""
        spot = (place.channel, place.thread or place.message)
        before = [task for task, at in self._tasks.items() if at == spot]

        async def run() -> None:
            if before:
                await asyncio.wait(before)
            await change()

        task = asyncio.create_task(run())
        self._tasks[task] = spot
        task.add_done_callback(self._tasks.pop)

    async def _work(self, place: Place, done: asyncio.Event) -> None:
        if not (self._agent and place.thread):
            return await self._react(place, done)
        while not done.is_set() and await self._set_status(place, "processing"):
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), RENEW_SECONDS)
        await self._react(place, done)  # if the workspace's plan or a limit refused the status
        await self._set_status(place, "active")

    async def _react(self, place: Place, done: asyncio.Event) -> None:
        if place.message and not done.is_set():
            reaction = {"channel": place.channel, "timestamp": place.message, "name": REACTION}
            await self._call("reactions.add", 0, **reaction)
            await done.wait()
            await self._call("reactions.remove", RETRIES, **reaction)

    async def _rename(self, place: Place, title: str) -> None:
        thread = {"channel_id": place.channel, "thread_ts": place.thread}
        if not await self._call("agents.sessions.rename", RETRIES, title=title, **thread):
            # A quick answer showed no status, so its session is yet to be made.
            await self._set_status(place, "active", title=title)

    async def _set_status(self, place: Place, status: str, **more: str) -> bool:
        thread = {"channel_id": place.channel, "thread_ts": place.thread}
        retries = 0 if status == "processing" else RETRIES
        return await self._call(
            "agents.sessions.setStatus", retries, status=status, **thread, **more
        )

    async def _call(self, method: str, retries: int, /, **arguments: str | None) -> bool:
        backoff = Backoff(longest=30)
        while True:
            try:
                with translated(self._adapter):
                    async with asyncio.timeout(CALL_SECONDS):
                        await self._client.api_call(method, json=arguments)
                return True
            except PlatformError as error:
                if isinstance(error, TryLater | OutcomeUnknown) and backoff.failures < retries:
                    await backoff.wait(error)
                    continue
                if not (isinstance(error, SlackRefusal) and error.code in HARMLESS):
                    logger.warning("%s failed. %s", method, error)
                return False
