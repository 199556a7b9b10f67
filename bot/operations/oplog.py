"""A session's log as it is shown: entries of any kind as plain JSON, a page at a time."""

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
from trunkline.bot.operations.log_query import Query
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs

_PAGE = 200


@dataclass(frozen=True, slots=True)
class Line:
    """One entry, with no secrets and without providers' raw blocks."""

    index: int
    kind: str
    at: datetime
    fields: Mapping[str, Any]
    """The rest of its JSON."""

    def as_json(self) -> dict[str, JsonValue]:
        at = self.at.isoformat(timespec="milliseconds")
        return {"index": self.index, "kind": self.kind, "at": at, **self.fields}


async def read_oplog(
    parts: Services,
    session: SessionId,
    *,
    start: int = 1,
    end: int | None = None,
    query: Query | None = None,
) -> AsyncGenerator[list[Line]]:
    """Pages of the matching entries up to `end`, or to where the log ends now. None is empty."""

    def select(first: int, page: Sequence[bytes]) -> list[Line]:
        lines = (_line(parts, index, stored) for index, stored in enumerate(page, first))
        return [line for line in lines if not query or query.matches(line.as_json())]

    async for first, page in stored_pages(parts.store, str(session), start, end):
        if lines := await asyncio.to_thread(select, first, page):
            yield lines


async def stored_pages(
    logs: Logs, log: str, start: int = 1, end: int | None = None
) -> AsyncGenerator[tuple[int, list[bytes]]]:
    """Each page of a log, after the index of its first entry."""
    if end is None:
        end = await logs.length(log)
    for first in range(max(start, 1), end + 1, _PAGE):
        yield first, await logs.read(log, first, min(_PAGE, end + 1 - first))


async def entries_backwards(logs: Logs, log: str, end: int) -> AsyncGenerator[tuple[int, Entry]]:
    """From the index `end` down. Most searches end soon, so the first pages are small."""
    size = 8
    while end > 0:
        first = max(end - size + 1, 1)
        page = await logs.read(log, first, end - first + 1)
        for index, stored in reversed(list(enumerate(page, first))):
            yield index, ENTRY.decode(stored)
        end, size = first - 1, min(size * 2, _PAGE)


def _line(parts: Services, index: int, stored: bytes) -> Line:
    fields = from_json(stored)
    kind, at = fields.pop("kind"), fields.pop("at")
    for message in (fields.get("message"), *(fields.get("kept") or fields.get("history") or ())):
        if isinstance(message, dict):
            message.pop("raw", None)
    shown = conceal_all(fields, parts.kit.redact, json_key="arguments")
    assert isinstance(shown, dict)
    return Line(index, kind, datetime.fromtimestamp(at, parts.config.tables.bot.zone), shown)


def worth_reading(value: JsonValue, path: str = "") -> Iterator[tuple[str, str]]:
    """The values that say something, each under the path that a query finds it by."""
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
