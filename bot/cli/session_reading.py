"""Runs `trunkline session get`, `list`, `oplog` and `export`, printing each page as it is read."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trunkline.adapters.terminal.text import harmless
from trunkline.bot.cli.opening import blocking, bot_of, services_of
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.logs import Line, LogReader, worth_reading
from trunkline.bot.operations.naming import NAME_HINT
from trunkline.bot.operations.printing import one_line, print_json, until_pipe_closes
from trunkline.bot.operations.session_search import Search, SessionSearch
from trunkline.bot.operations.sessions import Row, SessionReader
from trunkline.bot.operations.traces import TraceReader
from trunkline.bot.services.budgets.money import show

_COLUMNS = ("id", "status", "agent", "revision", "model", "tokens", "cost", "updated", "title")
_LISTED = (*_COLUMNS, "channel")
_RIGHT = ("revision", "tokens", "cost")
_ONE_WORD = re.compile(r"[\w.:/@-]{1,60}")


@until_pipe_closes()
@blocking
async def show_session(file: Path | None, typed: str, as_json: bool) -> None:
    async with services_of(file) as services:
        reader = SessionReader(services)
        details = await reader.details(await reader.find(typed, must_exist=True))
    if as_json:
        return print_json(details.as_json())
    lines = list(zip(_COLUMNS, _cells(details.row), strict=True))
    for work in details.queued:
        state = "started" if work.started else "waiting"
        lines.append(("queued", f"{work.key} ({state}) {work.person}: {work.text or work.kind}"))
    for ask in details.pending:
        lines.append(("pending", f"{ask.id} ({ask.type}) {ask.person}: {ask.tool} {ask.arguments}"))
    _print(f"{name:<9} {one_line(text)}" for name, text in lines)


@until_pipe_closes()
@blocking
async def show_sessions(
    file: Path | None, wanted: Search, typed: Sequence[str], as_json: bool
) -> None:
    widths: list[int] = []
    async with services_of(file) as services:
        filters = [read_filter(each, services.config.tables.bot.zone) for each in typed]
        search = SessionSearch(services)
        for caveat in search.caveats(wanted):
            print(caveat, file=sys.stderr)
        async for found, _ in search.batches(replace(wanted, filters=filters)):
            if as_json or not found:
                for each in found:
                    print_json(each.as_json())
                continue
            rows = [(*_cells(each.row), one_line(each.name or "")) for each in found]
            table = [*([] if widths else [_LISTED]), *rows]
            # Later pages are not known yet, so a column may widen on the way down.
            needed = [max(map(len, column)) for column in zip(*table, strict=True)]
            widths = list(map(max, needed, widths or needed))
            _print(_aligned(cells, widths) for cells in table)
    if not widths and not as_json:
        hint = f" {NAME_HINT}" if wanted.channel or wanted.person else ""
        narrowed = filters or hint or wanted.words
        print(
            f"No session matches.{hint}" if narrowed else "There are no sessions.", file=sys.stderr
        )


@until_pipe_closes()
@blocking
async def show_log(
    file: Path | None, typed: str, start: int, text: str | None, as_json: bool
) -> None:
    async with services_of(file) as services:
        query = None if text is None else Query(text)
        session = await SessionReader(services).find(typed, must_exist=True)
        async for lines in LogReader(services).pages(session, start=start, query=query):
            if as_json:
                for line in lines:
                    print_json(line.as_json())
            else:
                _print(row for line in lines for row in _readable(line))


@until_pipe_closes()
@blocking
async def show_transcript(file: Path | None, typed: str) -> None:
    async with services_of(file) as services:
        session = await SessionReader(services).find(typed, must_exist=True)
        async for piece in LogReader(services).markdown(session):
            print(piece, end="", flush=True)


@until_pipe_closes()
@blocking
async def show_trace(file: Path | None, typed: str, content: bool) -> None:
    async with services_of(file) as services:
        session = await SessionReader(services).find(typed, must_exist=True)
        async for span in TraceReader(services).of_session(session, content=content):
            print_json(span.as_otlp())


@until_pipe_closes()
@blocking
async def send_trace(file: Path | None, typed: str, content: bool, as_json: bool) -> None:
    async with bot_of(file) as (services, extensions):
        session = await SessionReader(services).find(typed, must_exist=True)
        senders = [each.send_trace for each in extensions.features.values() if each.send_trace]
        if not senders:
            raise BadCommand("This bot has no feature that sends traces. Use --format otel.")
        sent = await senders[0](session, content)
    if as_json:
        print_json({"session": str(session), "spans": sent})
    else:
        print(f"Sent {sent:,} spans of {session}.", file=sys.stderr)


def _print(lines: Iterable[str]) -> None:
    print("\n".join(line.rstrip() for line in lines), flush=True)


def _cells(row: Row) -> tuple[str, ...]:
    return (
        row.id,
        row.status,
        one_line(row.agent) or "-",
        str(row.revision or "-"),
        one_line(row.model) or "-",
        f"{row.tokens:,}",
        "in parent" if "/" in row.id else show(row.cost),
        f"{row.updated:%Y-%m-%d %H:%M:%S}",
        one_line(row.title),
    )


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> str:
    return "  ".join(
        cell.rjust(width) if name in _RIGHT else cell.ljust(width)
        for name, cell, width in zip(_LISTED, cells, widths, strict=True)
    )


def _readable(line: Line) -> Iterator[str]:
    """Lay out an entry. Only its heading starts at the margin, so no text can pass for one."""
    heading = f"{line.index:<6} {line.at:%Y-%m-%d %H:%M:%S}  {line.kind}"
    below = []
    for path, text in worth_reading(dict(line.fields)):
        if "." not in path and path != "text" and _ONE_WORD.fullmatch(text):
            heading += f"  {path}={text}"
        elif path.startswith("usage."):
            heading += f"  {path.removeprefix('usage.')}={text}"
        else:
            first, *rest = harmless(text).rstrip().split("\n")
            below += [f"       {one_line(path)}: {first}", *(f"         | {row}" for row in rest)]
    yield heading
    yield from below
