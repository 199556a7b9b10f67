"""Reads a session's log for display: as lines of plain JSON, as Markdown, or live.

In the Markdown, what people, models and tools wrote appears only as code.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.log.entries import ENTRY, Decided, Entry
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import UNSENT
from trunkline.bot.engine.redaction import conceal_all
from trunkline.bot.operations.live import LiveFeed
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs

_PAGE = 200
_UNSAID = ("tool-start", "reasoning-dropped", "media-dropped")


@value_class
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
        self._reader = SessionReader(services)

    async def pages(
        self,
        session: SessionId,
        *,
        start: int = 1,
        end: int | None = None,
        query: Query | None = None,
    ) -> AsyncGenerator[list[Line]]:
        """Yield the matching entries up to `end`, or to the log's end. No page is empty."""
        refusals = await self.refusals(session)

        def select(first: int, page: Sequence[bytes]) -> list[Line]:
            lines = (self._line(n, stored, refusals) for n, stored in enumerate(page, first))
            return [line for line in lines if not query or query.matches(line.as_json())]

        async for first, page in stored_pages(self._store, str(session), start, end):
            if lines := await asyncio.to_thread(select, first, page):
                yield lines

    async def refusals(self, session: SessionId) -> dict[float, str]:
        """Say why each answer that never arrived was given up, by the time of its turn's end."""
        unsent = await UNSENT.get(self._store, str(session)) or ()
        return {each.ended: each.refusal for each in unsent}

    async def markdown(self, session: SessionId) -> AsyncGenerator[str]:
        """Yield a transcript in pieces, to be joined as they are. What was reverted is left out."""
        row = (await self._reader.details(session)).row
        title = f"{_code(row.title)}: " if row.title else ""
        cost = "" if session.path else f", cost {show(row.cost)}"
        yield f"# Session {_code(row.id)}\n\n{title}{row.status}, {row.tokens:,} tokens{cost}.\n"
        for start, end in await _standing(self._store, row.id):
            async for lines in self.pages(session, start=start, end=end):
                yield "".join(f"\n{block}\n" for line in lines for block in _blocks(line, row.id))

    async def follow(self, session: str, after: int | None = None) -> LiveFeed:
        """Start a feed of what happens in a session from now on, or after the entry `after`."""
        feed = LiveFeed(self._store, self._redact, session)
        await feed.start((await self._sessions.fold(session)).state, after)
        return feed

    def _line(self, index: int, stored: bytes, refusals: Mapping[float, str]) -> Line:
        fields = from_json(stored)
        kind, at = fields.pop("kind"), fields.pop("at")
        if kind == "decision" and isinstance(entry := ENTRY.decode(stored), Decided):
            fields["outcome"] = entry.verb
        if kind == "turn-end" and at in refusals:
            fields["undelivered"] = refusals[at]
        earlier = fields.get("kept") or fields.get("history") or ()
        for message in (fields.get("message"), *earlier):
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


async def _standing(logs: Logs, log: str) -> list[tuple[int, int]]:
    """Find the first and last index of each run of entries that no standing revert has undone."""
    end = await logs.length(log)
    reverts = []
    async for first, page in stored_pages(logs, log, end=end):
        for index, stored in enumerate(page, first):
            if b'"revert"' in stored and (entry := from_json(stored))["kind"] == "revert":
                reverts.append((index, entry["to"], entry.get("outcomes", ())))
    runs = []
    for index, to, outcomes in reversed(reverts):
        if index <= end:
            runs += [(index, end), *((each, each) for each in reversed(outcomes))]
            end = to
    return [(1, end), *reversed(runs)]


def _blocks(line: Line, session: str) -> Iterator[str]:
    fields, when = line.fields, f"{line.at:%Y-%m-%d %H:%M:%S}"
    match line.kind:
        case "message":
            who = " ".join(_code(fields[key]) for key in ("speaker", "person") if fields.get(key))
            yield f"## Message from {who or 'the program'}, {when}"
            yield from _verbatim(fields["text"])
            yield from _attached(line)
        case "response":
            message = fields["message"]
            yield f"## Answer from {_code(fields['model'])}, {when}"
            yield from _verbatim(message["text"])
            for call in message["calls"]:
                yield f"**Call of {_code(call['name'])}**"
                yield from _verbatim(call["arguments"])
            if fields["stop"] != "done":
                yield f"*The answer was {fields['stop'].replace('_', ' ')}.*"
        case "tool-result":
            yield f"**{'Error' if fields['is_error'] else 'Result'} of {_code(fields['tool'])}**"
            yield from _verbatim(fields["text"])
            yield from _attached(line)
        case "task-start":
            child = f"{session}/{fields['child']}"
            yield f"*The subagent {_code(fields['agent'])} works in {_code(child)}.*"
        case "decision":
            people = fields.get("approvers") or filter(None, [fields.get("person")])
            by = " and ".join(map(_code, people))
            yield f"*{fields['outcome'].capitalize()}{by and f' by {by}'}, {when}.*"
            yield from _verbatim(fields["text"])
        case "compaction":
            yield "**Summary of the above, for the model**"
            yield from _verbatim(fields["summary"])
        case "revert":
            yield f"*Reverted to entry {fields['to']} on {when}. What came between is left out.*"
        case "shell" if fields["status"] is None:
            yield f"## Command from {_code(fields['person'])}, {when}"
            yield from _verbatim(fields["command"])
        case "shell":
            yield f"**Exit status {fields['status']}**"
            yield from _verbatim(fields["text"])
        case "turn-end":
            if fields["status"] != "completed":
                yield f"**Turn {fields['status']}**"
                yield from _verbatim(fields["reason"])
            if "undelivered" in fields:
                yield "**The reply was not delivered**"
                yield from _verbatim(fields["undelivered"])
        case kind if kind not in _UNSAID:
            if details := [f"{path}: {text}" for path, text in worth_reading(dict(fields))]:
                yield f"**{kind.replace('-', ' ').capitalize()}**"
                yield from _verbatim("\n".join(details))


def _attached(line: Line) -> Iterator[str]:
    for media in line.fields.get("media", ()):
        yield f"*With the file {_code(media['name'])}.*"


def _verbatim(text: str) -> Iterator[str]:
    """Indent it as a block, which unlike a fence or a quotation nothing inside it can end."""
    lines = harmless(text).rstrip().lstrip("\n").split("\n")
    if any(lines):
        yield "\n".join(f"    {line}" if line else "" for line in lines)


def _code(text: str) -> str:
    text = " ".join(harmless(text).split()) or " "
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
