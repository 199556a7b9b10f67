"""Waiting for a script's ending, while Ctrl+C stops it and any other signal cuts the wait short."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Callable

from trunkline.bot.app.serve_inline import attending
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import StoreError
from trunkline.bot.features.shell import scripting
from trunkline.bot.features.shell.ending import INCOMPLETE, Ending
from trunkline.bot.services.services import Services


class Left(Exception):
    """The shell is to end at once, with this status."""

    def __init__(self, status: int, note: str = "") -> None:
        self.status = status
        self.note = note


class Signals:
    """Turns signals into the two things that they mean here."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        """Ctrl+C was pressed. Whoever acts on it clears it."""
        self.leaving = asyncio.Event()
        self.number = 0
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            asyncio.get_running_loop().add_signal_handler(number, self._hear, number)

    async def leave_when_told(self) -> None:
        await self.leaving.wait()
        raise Left(128 + self.number)

    def _hear(self, number: int) -> None:
        self.number = number
        if number == signal.SIGINT and not self.stopping.is_set():
            self.stopping.set()
        else:
            self.leaving.set()


class _Withdrawn(Exception):
    """It never began, so the turn ahead of it is not waited for."""


async def wait_for(
    parts: Services, origin: Origin, session: str, signals: Signals, show: Callable[[Ending], None]
) -> Ending:
    """It is shown as soon as it has ended, though this process may have more to serve."""
    shown = None

    async def stop_when_told() -> None:
        await signals.stopping.wait()
        if shown or await scripting.stop(parts, origin):
            raise _Withdrawn

    try:
        async with alongside(stop_when_told()), attending(parts, origin.delivery):
            ending = await scripting.ending_of(parts, origin)
            show(shown := ending)
    except _Withdrawn:
        if not shown:
            show(shown := await scripting.ending_of(parts, origin))
    except (asyncio.CancelledError, StoreError) as error:
        if not shown:
            print(f"For its result: {_fetching(parts, origin, session)}", file=sys.stderr)
        if isinstance(error, StoreError):
            raise Left(shown.status if shown else INCOMPLETE, str(error)) from None
        raise
    assert shown
    return shown


def _fetching(parts: Services, origin: Origin, session: str) -> str:
    config = ["--config", str(parts.config.file)] if parts.config.file else []
    return shlex.join(["trunkline", "shell", session, "--lookup", origin.key, *config])
