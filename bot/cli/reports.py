"""Runs `trunkline usage` and `trunkline audit`."""

import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import astuple, fields, replace
from pathlib import Path

from trunkline.bot.app.assembly import open_bot
from trunkline.bot.cli.opening import blocking, configure, platforms_named, services_of
from trunkline.bot.config.timing import read_since, read_until
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.operations.audit import AuditFilter, AuditSearch
from trunkline.bot.operations.naming import with_id
from trunkline.bot.operations.printing import one_line, print_csv, print_json, print_table
from trunkline.bot.operations.usage import RATED, UNKNOWN_GROUP, Row, Sum, UsageReport
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.groups import ids_to_ask
from trunkline.bot.services.services import Services

_BAR = 24


@blocking
async def show_usage(
    file: Path | None, by: str, since: str | None, form: str, until: str | None = None
) -> None:
    async with _asking_platforms(file) if by == "group" else services_of(file) as services:
        store, zone = services.store, services.config.tables.bot.zone
        if not await store.is_served():  # joining ends the leases of a `run` that was killed
            await store.leave(await store.join(1))
        period = read_since(since, zone), read_until(until, zone)
        rows, total = await UsageReport(services).rows(by, *period)
    if form == "json":
        for row in rows:
            print_json(row.as_json(by))
    elif form == "csv":
        heading = [by, *(field.name for field in fields(Sum)), "name"]
        heading += ["rated_good", "rated_bad"] if by in RATED else []
        print_csv([heading, *map(_cells, rows)])
    else:
        _print_bars(by, rows, total)
    if by == "group" and any(row.id == UNKNOWN_GROUP for row in rows):
        note = f"{UNKNOWN_GROUP} has those whose platform could not say which groups they are in."
        print(note, file=sys.stderr)


@asynccontextmanager
async def _asking_platforms(file: Path | None) -> AsyncIterator[Services]:
    """Open the bot, and connect to the platforms whose own groups the config's groups list."""
    config = configure(file)
    asked = ids_to_ask(config.tables.groups, (), config.adapters)
    platforms = platforms_named(config, asked)
    async with (
        open_bot(config, platforms) as (services, _),
        alongside(*(each.stay_connected() for each in platforms)),
    ):
        yield services


def _cells(row: Row) -> list[object]:
    sums = ("unknown" if each is None else each for each in astuple(row.sum))
    return [row.id, *sums, row.name or "", *row.rated.values()]


def _print_bars(by: str, rows: list[Row], total: Sum) -> None:
    most = max((row.sum.known_cost_usd for row in rows), default=0) or 1
    rated = ["good", "bad"] if by in RATED else []

    def line(row: Row) -> list[object]:
        each, name = row.sum, with_id(row.id, row.name)
        tokens = (f"{count:,}" for count in (each.calls, each.input_tokens, each.output_tokens))
        bar = "" if each is total else "█" * round(each.known_cost_usd / most * _BAR)
        return [name, *tokens, each.cost, *row.rated.values(), bar]

    counts = {each: sum(row.rated[f"rated_{each}"] for row in rows) for each in rated}
    heading = [by, "calls", "input", "output", "cost", *rated, ""]
    lines = map(line, [*rows, Row("total", None, total, counts)])
    print_table([heading, *lines], right=range(1, len(heading) - 1))
    if by == "group" and sum(row.sum.calls for row in rows) > total.calls:
        print("Some calls are in several groups, and count once in the total.", file=sys.stderr)
    if total.estimated_calls:
        note = f"Calls counted at a high estimate, for want of a report: {total.estimated_calls}."
        print(note, file=sys.stderr)
    if total.overshoot_usd:
        note = f"Calls cost {show(total.overshoot_usd)} more than was reserved for them."
        print(note, file=sys.stderr)


@blocking
async def show_audit(
    file: Path | None, wanted: AuditFilter, limit: int | None, as_json: bool
) -> None:
    each = None
    async with services_of(file) as services:
        zone = services.config.tables.bot.zone
        read_since(wanted.since, zone)  # so that the error names the flag
        read_since(wanted.until, zone, "--until")
        async with aclosing(AuditSearch(services).all(wanted, limit)) as rows:
            async for each in rows:
                if as_json:
                    print_json(each.as_json())
                    continue
                row, when = each.row, each.at.isoformat(timespec="seconds")
                who, where = with_id(row.who, each.who_name), with_id(row.where, each.where_name)
                print(one_line(f"{when} {replace(row, who=who, where=where).describe()}"))
    if not each and wanted != AuditFilter(since=wanted.since):
        print(one_line(wanted.why_none()), file=sys.stderr)
