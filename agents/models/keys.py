"""An API key that a command prints, and that is fetched again when it grows old."""

import asyncio
import math
import os
import re
import time
from pathlib import Path

from trunkline.agents.executors.process import run_process
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.settings import ProviderSettings

_MOST_READ = 2**14
_ONE_KEY = re.compile(rf"[!-~]{{1,{_MOST_READ}}}")


class KeyCommand:
    """Runs a provider's `api_key_command`. Callers that ask during a run share its outcome."""

    def __init__(self, provider: str, settings: ProviderSettings) -> None:
        self.fetched = settings.fetched_keys
        self._provider = provider
        self._settings = settings
        self._key = ""
        self._renew_at = -math.inf
        self._failure: tuple[str, str] | None = None
        self._runs = 0
        self._running = asyncio.Lock()

    async def key(self, *, refused: str | None = None) -> str:
        """The current key. A new one is fetched if that is too old, or is the one `refused`."""
        runs = self._runs
        async with self._running:
            # The wall clock, since a key also ages while the machine sleeps.
            if runs == self._runs and (self._key == refused or time.time() >= self._renew_at):
                self._renew_at = -math.inf
                self._failure = await self._run()
                self._runs += 1
            if self._failure:
                what, detail = self._failure
                message = f"The api_key_command of {self._provider} {what}."
                raise ModelError(message, detail=detail, retryable=True)
            return self._key

    async def _run(self) -> tuple[str, str] | None:
        """Fetch a key, or say what went wrong: for the chat, and for the log."""
        settings = self._settings
        try:
            finished = await run_process(
                settings.api_key_command,
                cwd=Path(),
                env=os.environ,
                timeout=settings.connect_seconds,
                apart=True,
            )
        except (OSError, ValueError) as error:
            return "could not be started", str(error)
        printed = finished.output.strip()
        if finished.status == 0 and _ONE_KEY.fullmatch(printed):
            self._key, self._renew_at = printed, time.time() + settings.api_key_seconds
            if printed not in self.fetched:
                self.fetched.append(printed)
            return None
        # Whatever it printed may be a key, and `set -x` would repeat that on stderr.
        detail = bytes(finished.stderr)[:_MOST_READ].decode(errors="replace")
        for word in re.findall(r"[\w.~+/=-]{8,}", printed[:_MOST_READ]):
            detail = detail.replace(word, "[secret]")
        if finished.status is None:
            return "did not finish within connect_seconds", detail
        if finished.status:
            return f"failed with status {finished.status}", detail
        return "should print the key and nothing else", detail
