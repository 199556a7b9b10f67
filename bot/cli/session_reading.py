"""`trunkline session get`, `list`, `oplog` and `export`. Each page is printed as it is read."""

import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path

from trunkline.adapters.terminal.text import harmless
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.listing import Row, get_session, list_sessions
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.operator import administer
from trunkline.bot.operations.oplog import Line, read_oplog, worth_reading
from trunkline.bot.operations.printing import one_line, print_json
from trunkline.bot.operations.targets import find_session
from trunkline.bot.operations.tracing import trace
from trunkline.bot.operations.transcript import transcript
from trunkline.bot.operations.views import details_view, record_view
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.services import Services

_COLUMNS = ("id", "status", "agent", "revision", "model", "tokens", "cost", "updated", "title")
_RIGHT = ("revision", "tokens", "cost")
_ONE_WORD = re.compile(r"[\w.:/@-]{1,60}")


def read(config: Path | None, act: Callable[[Services], Awaitable[None]]) -> None:
    """A reader that has seen enough, such as `head`, is no failure."""
    try:
        administer(config, act)
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


async def show_session(parts: Services, typed: str, as_json: bool) -> None:
    details = await get_session(parts, await find_session(parts, typed, must_exist=True))
    if as_json:
        return print_json(details_view(details))
    lines = list(zip(_COLUMNS, _cells(details.row), strict=True))
    for work in details.queued:
        state = "started" if work.started else "waiting"
        lines.append(("queued", f"{work.key} ({state}) {work.person}: {work.text or work.kind}"))
    for ask in details.pending:
        lines.append(("pending", f"{ask.id} ({ask.type}) {ask.person}: {ask.tool} {ask.arguments}"))
    _print(f"{name:<9} {one_line(text)}" for name, text in lines)


async def show_sessions(parts: Services, typed: Sequence[str], as_json: bool) -> None:
    filters = [read_filter(each, parts.config.tables.bot.zone) for each in typed]
    widths: list[int] = []
    async for rows in list_sessions(parts, filters):
        if as_json:
            for row in rows:
                print_json(record_view(row))
            continue
        table = [*([] if widths else [_COLUMNS]), *map(_cells, rows)]
        # Later pages are not known yet, so a column may widen on the way down.
        needed = [max(map(len, column)) for column in zip(*table, strict=True)]
        widths = list(map(max, needed, widths or needed))
        _print(_aligned(cells, widths) for cells in table)
    if not widths and not as_json:
        print("No session matches." if filters else "There are no sessions.", file=sys.stderr)


async def show_oplog(
    parts: Services, typed: str, start: int, text: str | None, as_json: bool
) -> None:
    query = None if text is None else Query(text)
    session = await find_session(parts, typed, must_exist=True)
    async for lines in read_oplog(parts, session, start=start, query=query):
        if as_json:
            for line in lines:
                print_json(line.as_json())
        else:
            _print(row for line in lines for row in _readable(line))


async def show_transcript(parts: Services, typed: str) -> None:
    async for piece in transcript(parts, await find_session(parts, typed, must_exist=True)):
        print(piece, end="", flush=True)


async def show_trace(parts: Services, typed: str, content: bool) -> None:
    session = await find_session(parts, typed, must_exist=True)
    async for span in trace(parts, session, content=content):
        print_json(span.as_otlp())


async def send_trace(parts: Services, typed: str, content: bool, as_json: bool) -> None:
    from trunkline.bot.features.monitoring.otlp import send_session  # it imports aiohttp

    session = await find_session(parts, typed, must_exist=True)
    sent = await send_session(parts, session, content=content)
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
        for name, cell, width in zip(_COLUMNS, cells, widths, strict=True)
    )


def _readable(line: Line) -> Iterator[str]:
    """Only an entry starts at the margin, so no text can pass for one."""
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
