"""Reads a session's log for display: as lines of plain JSON, as Markdown, or live."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from trunkline.agents.log.entries import ENTRY, Entry
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.redaction import conceal_all
from trunkline.bot.operations.live import LiveFeed
from trunkline.bot.operations.log_query import Query
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs

_PAGE = 200


@dataclass(frozen=True, slots=True)
class Line:
    """Holds one entry as it is shown: with no secrets, and without providers' raw blocks."""

    index: int
    kind: str
    at: datetime
    fields: Mapping[str, Any]
    """The rest of its JSON."""

    def as_json(self) -> dict[str, JsonValue]:
        at = self.at.isoformat(timespec="milliseconds")
        return {"index": self.index, "kind": self.kind, "at": at, **self.fields}


class LogReader:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._sessions = services.sessions
        self._redact = services.redact
        self._zone = services.config.tables.bot.zone

    async def pages(
        self,
        session: SessionId,
        *,
        start: int = 1,
        end: int | None = None,
        query: Query | None = None,
    ) -> AsyncGenerator[list[Line]]:
        """Yield the matching entries up to `end`, or to the log's end. No page is empty."""

        def select(first: int, page: Sequence[bytes]) -> list[Line]:
            lines = (self._line(index, stored) for index, stored in enumerate(page, first))
            return [line for line in lines if not query or query.matches(line.as_json())]

        async for first, page in stored_pages(self._store, str(session), start, end):
            if lines := await asyncio.to_thread(select, first, page):
                yield lines

    async def follow(self, session: str, after: int | None = None) -> LiveFeed:
        """Start a feed of what happens in a session from now on, or after the entry `after`."""
        feed = LiveFeed(self._store, self._redact, session)
        await feed.start((await self._sessions.fold(session)).state, after)
        return feed

    def _line(self, index: int, stored: bytes) -> Line:
        fields = from_json(stored)
        kind, at = fields.pop("kind"), fields.pop("at")
        for message in (
            fields.get("message"),
            *(fields.get("kept") or fields.get("history") or ()),
        ):
            if isinstance(message, dict):
                message.pop("raw", None)
        shown = conceal_all(fields, self._redact, json_key="arguments")
        assert isinstance(shown, dict)
        return Line(index, kind, datetime.fromtimestamp(at, self._zone), shown)


async def stored_pages(
    logs: Logs, log: str, start: int = 1, end: int | None = None
) -> AsyncGenerator[tuple[int, list[bytes]]]:
    """Yield each page of a log as it is stored, with the index of its first entry."""
    if end is None:
        end = await logs.length(log)
    for first in range(max(start, 1), end + 1, _PAGE):
        yield first, await logs.read(log, first, min(_PAGE, end + 1 - first))


async def entries_backwards(logs: Logs, log: str, end: int) -> AsyncGenerator[tuple[int, Entry]]:
    """Yield entries from the index `end` down. Most searches end soon, so pages start small."""
    size = 8
    while end > 0:
        first = max(end - size + 1, 1)
        page = await logs.read(log, first, end - first + 1)
        for index, stored in reversed(list(enumerate(page, first))):
            yield index, ENTRY.decode(stored)
        end, size = first - 1, min(size * 2, _PAGE)


def worth_reading(value: JsonValue, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the values that are not empty, each with the path that a query finds it by."""
    match value:
        case dict() | list():
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from worth_reading(each, f"{path}.{key}" if path else str(key))
        case None | "":
            return
        case 0 if path.startswith("usage."):
            return
        case _ if path != "message.role":
            yield path, value if isinstance(value, str) else str(value).lower()
