"""Queues an operator's script and waits for its ending, while Ctrl+C can stop it."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from trunkline.bot.chat.inbound.admission import queue_up
from trunkline.bot.engine.heartbeat import is_served
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Conflict, StoreError
from trunkline.bot.features.shell.history import Histories
from trunkline.bot.features.shell.runner import (
    INCOMPLETE,
    NOT_RUN,
    STOPPED,
    Ending,
    Sandbox,
)
from trunkline.bot.features.shell.script import STOPPING, Script
from trunkline.bot.operations.console import ServeInline
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.submitting import Submitter
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED, RESULTS, result_name
from trunkline.bot.store.writes import Withdraw

MAX_SCRIPT = 100_000
TOO_LONG = f"The command did not run: it has more than {MAX_SCRIPT:,} characters."

_HINT_SECONDS = 15
_HINT_KEPT_SECONDS = 60


class Leave(Exception):
    """Ends the shell at once, with this status."""

    def __init__(self, status: int, note: str = "") -> None:
        self.status = status
        self.note = note


class Signals:
    """Turns a first Ctrl+C into stopping the script, and any other signal into leaving."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        """Ctrl+C was pressed. Whoever acts on it clears it."""
        self.leaving = asyncio.Event()
        self.number = 0
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    async def leave_when_told(self) -> None:
        await self.leaving.wait()
        raise Leave(128 + self.number)

    def _on_signal(self, number: int) -> None:
        self.number = number
        if number == signal.SIGINT and not self.stopping.is_set():
            self.stopping.set()
        else:
            self.leaving.set()


class _Withdrawn(Exception):
    """Ends the wait for a script that never began, so the turn ahead is not waited for."""


class ShellClient:
    """Connects the shell's terminal to the bot, whichever process runs the scripts."""

    def __init__(self, services: Services, serve_inline: ServeInline) -> None:
        self.sessions = SessionReader(services)
        self.histories = Histories(services.config, services.store)
        self.redact = services.redact
        self._serve_inline = serve_inline
        self._submitter = Submitter(services)
        self._sandbox = Sandbox(services)
        self._store = services.store
        self._store_result = services.sessions.store_result
        self._mcp = services.mcp
        self._config_file = services.config.file

    async def submit(self, origin: Origin, script: Script) -> None:
        _check(script)
        work = Work(origin, script)
        arrival = replace(queue_up(work), cap=None)  # a full queue must not keep a repair out
        if await PAUSED.get(self._store, origin.conversation) is not None:
            arrival = work.enqueue("turn", f"{script.session}/shell", origin.key)
        row = audited(origin, "shell", f"{script.tool} {origin.key} in {script.session}")
        await self._store.commit([*self._store_result(origin, script.session, None), arrival, row])

    async def wait_for(
        self, origin: Origin, session: str, signals: Signals, show: Callable[[Ending], None]
    ) -> Ending:
        """Wait for a script, and show its ending before any other work is served."""
        shown = None

        async def stop_when_told() -> None:
            await signals.stopping.wait()
            if shown or await self._stop(origin):
                raise _Withdrawn

        try:
            async with alongside(stop_when_told()), self._serve_inline(origin.delivery):
                ending = await self._ending(origin)
                show(shown := ending)
        except _Withdrawn:
            if not shown:
                show(shown := await self._ending(origin))
        except (asyncio.CancelledError, StoreError) as error:
            if not shown:
                print(f"For its result: {self._lookup_command(origin, session)}", file=sys.stderr)
            if isinstance(error, StoreError):
                raise Leave(shown.status if shown else INCOMPLETE, str(error)) from None
            raise
        assert shown
        return shown

    async def drop_result(self, origin: Origin) -> None:
        """Drop output that has been shown. The log keeps its start and its end."""
        result = RESULTS.drop(result_name(origin.conversation, origin.key))
        await self._store.commit([result, STOPPING.drop(origin.key)])

    async def hint(self, who: Origin, script: Script) -> Ending:
        """Get a hint at once: from `serve` if one is alive, since that has the files."""
        origin = replace(who, collect=(who.key, _HINT_KEPT_SECONDS))
        try:
            async with asyncio.timeout(_HINT_SECONDS):
                if not await is_served(self._store):
                    async with self._mcp if script.hint == "tools" else nullcontext():
                        return await self._sandbox.hint(origin, script)
                arrival = Work(origin, script).enqueue("control", f"hint/{origin.key}", origin.key)
                await self._store.commit(
                    [*self._store_result(origin, script.session, None), arrival]
                )
                return await self._ending(origin)
        except TimeoutError:
            return Ending(NOT_RUN, "There was no answer in time.")

    async def is_waiting(self, origin: Origin) -> bool:
        queued = await self._store.queued(origin.conversation)
        return any(each.item.key == origin.key and not each.begun for each in queued)

    async def _stop(self, origin: Origin) -> bool:
        """Stop a script. Returns whether it had not begun, and so never will."""
        stopped = Ending(STOPPED, "Stopped before it ran.").as_result()
        for each in await self._store.queued(origin.conversation):
            if (item := each.item).key == origin.key:
                with suppress(Conflict):
                    withdraw = Withdraw(item.queue, item.lane, item.key, must=True)
                    await self._store.commit([withdraw, *self._store_result(origin, "", stopped)])
                    return True
        await self._store.commit([STOPPING.put(origin.key, b"")])
        return False

    async def _ending(self, origin: Origin) -> Ending:
        if result := await self._submitter.result(origin):
            return Ending.of(result)
        raise BadCommand(
            f"{origin.conversation} has no result under the key {origin.key}. "
            "One is kept for a week, unless it was shown when its command ended."
        )

    def _lookup_command(self, origin: Origin, session: str) -> str:
        config = ["--config", str(self._config_file)] if self._config_file else []
        return shlex.join(["trunkline", "shell", session, "--lookup", origin.key, *config])


def _check(script: Script) -> None:
    if len(script.command) > MAX_SCRIPT:
        raise BadCommand(TOO_LONG)
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in script.command + script.directory):
        raise BadCommand("The command did not run: it holds a NUL, or bytes that are not UTF-8.")
