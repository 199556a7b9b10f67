"""Checks the tokens of `[http]` for the dashboard and the API, and slows down whoever guesses."""

import asyncio
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal

from aiohttp import web

from trunkline.bindings.errors import TrunklineError
from trunkline.bot.config.load import Config
from trunkline.bot.operations.web_access import is_secret

Right = Literal["read", "write"]
"""Whoever may write may also read."""

_PATIENCE_SECONDS = 3
_MOST_TRUSTED = 100


class TooManyGuesses(TrunklineError):
    """The token was not looked at, since too many wrong ones came before it."""


@dataclass(slots=True)
class _Allowance:
    """Allows a burst of wrong tokens, and then one in each interval."""

    burst: int
    interval: float
    whole_at: float = 0

    def wait(self) -> float:
        return self.whole_at - (self.burst - 1) * self.interval - time.monotonic()

    def spend(self) -> None:
        self.whole_at = max(self.whole_at, time.monotonic()) + self.interval


class Tokens:
    """Keeps an allowance for each caller, and one for all who have never had a token right.

    The second holds for a guesser with many addresses, and so bounds how many are remembered.
    """

    def __init__(self, config: Config) -> None:
        self._http = config.tables.http
        self._callers: dict[str, _Allowance] = {}
        self._strangers = _Allowance(burst=50, interval=0.2)
        self._trusted: OrderedDict[str, None] = OrderedDict()

    @staticmethod
    def of(app: web.Application, config: Config) -> "Tokens":
        """Give the one that all the routes of a port share."""
        if _SHARED not in app:
            app[_SHARED] = Tokens(config)
        return app[_SHARED]

    async def right_of(self, request: web.BaseRequest, presented: str) -> Right | None:
        """Say what a token allows. With no token in `[http]`, nobody may do anything.

        The wait comes before the comparison, or a guesser could take any delay for a no.
        """
        if not (self._http and presented):
            return None
        caller, deadline = _caller(request), time.monotonic() + _PATIENCE_SECONDS
        while (wait := self._wait(caller)) > 0:
            if time.monotonic() + wait > deadline:
                raise TooManyGuesses("Too many wrong tokens have been tried. Try again soon.")
            await asyncio.sleep(wait)
        reads = is_secret(self._http.token, presented)
        writes = is_secret(self._http.write_token, presented)
        if reads or writes:
            self._trust(caller)
            return "write" if writes else "read"
        self._count_miss(caller)
        return None

    def _wait(self, caller: str) -> float:
        own = self._callers[caller].wait() if caller in self._callers else 0
        return own if caller in self._trusted else max(own, self._strangers.wait())

    def _trust(self, caller: str) -> None:
        self._trusted[caller] = None
        self._trusted.move_to_end(caller)
        if len(self._trusted) > _MOST_TRUSTED:
            self._trusted.popitem(last=False)

    def _count_miss(self, caller: str) -> None:
        now = time.monotonic()
        self._callers = {id: each for id, each in self._callers.items() if each.whole_at > now}
        self._callers.setdefault(caller, _Allowance(burst=5, interval=1)).spend()
        if caller not in self._trusted:
            self._strangers.spend()


_SHARED = web.AppKey("tokens", Tokens)


def _caller(request: web.BaseRequest) -> str:
    """Name a caller by its address and, behind a proxy, by the one that the proxy added."""
    forwarded = request.headers.getall("X-Forwarded-For", [""])[-1].rpartition(",")[2]
    return f"{request.remote} {forwarded.strip()[:64]}"
