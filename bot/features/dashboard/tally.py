"""The ledger's last weeks, summed by day. Each call is read once, however often pages are."""

import asyncio
from collections import defaultdict
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal

from trunkline.bot.operations.usage import Sum
from trunkline.bot.services.budgets.ledger import calls_from, start_of
from trunkline.bot.store.protocol import Logs

MAX_DAYS = 30

By = Literal["channel", "person", "model"]


class Tally:
    def __init__(self) -> None:
        self._sums: defaultdict[tuple[date, By], defaultdict[str, Sum]] = defaultdict(
            lambda: defaultdict(Sum)
        )
        self._next = 1
        self._reading = asyncio.Lock()

    async def catch_up(self, logs: Logs, today: date, zone: tzinfo) -> None:
        first = today - timedelta(days=MAX_DAYS - 1)
        async with self._reading:
            start = await start_of(logs, datetime.combine(first, time(), zone).timestamp())
            self._next = max(self._next, start)
            async for call in calls_from(logs, self._next):
                self._next += 1
                day = datetime.fromtimestamp(call.at, zone).date()
                self._sums[day, "channel"][call.channel].add(call)
                self._sums[day, "person"][call.person].add(call)
                self._sums[day, "model"][call.model].add(call)
            for key in [key for key in self._sums if key[0] < first]:
                del self._sums[key]

    def on(self, day: date, by: By) -> dict[str, Sum]:
        return dict(self._sums.get((day, by), {}))
