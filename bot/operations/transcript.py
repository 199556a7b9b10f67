"""Writes a session as Markdown. What people, models and tools wrote appears only as code."""

import re
from collections.abc import AsyncGenerator, Iterator

from pydantic_core import from_json

from trunkline.adapters.terminal.text import harmless
from trunkline.bindings.delivery import SessionId
from trunkline.bot.operations.logs import Line, LogReader, stored_pages, worth_reading
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs

_UNSAID = ("tool-start", "reasoning-dropped", "media-dropped")


class Transcripts:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._sessions = SessionReader(services)
        self._logs = LogReader(services)

    async def markdown(self, session: SessionId) -> AsyncGenerator[str]:
        """Yield pieces to be joined as they are. What was reverted is left out."""
        row = (await self._sessions.details(session)).row
        title = f"{_code(row.title)}: " if row.title else ""
        cost = "" if session.path else f", cost {show(row.cost)}"
        yield f"# Session {_code(row.id)}\n\n{title}{row.status}, {row.tokens:,} tokens{cost}.\n"
        for start, end in await _standing(self._store, row.id):
            async for lines in self._logs.pages(session, start=start, end=end):
                yield "".join(f"\n{block}\n" for line in lines for block in _blocks(line, row.id))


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
