"""Runs `trunkline usage` and `trunkline audit`."""

import sys
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path

from trunkline.adapters.platforms import written_id
from trunkline.bot.cli.opening import blocking, services_of
from trunkline.bot.operations.audit import AuditFilter, AuditSearch
from trunkline.bot.operations.naming import with_id
from trunkline.bot.operations.printing import one_line, print_csv, print_json, print_table
from trunkline.bot.operations.usage import Sum, UsageReport, read_since
from trunkline.bot.services.budgets.money import show

_BAR = 24


@blocking
async def show_usage(file: Path | None, by: str, since: str | None, form: str) -> None:
    async with services_of(file) as services:
        store, zone = services.store, services.config.tables.bot.zone
        if not await store.is_served():  # joining ends the leases of a `run` that was killed
            await store.leave(await store.join(1))
        rows, total = await UsageReport(services).sums(by, read_since(since, zone))
        names = await services.names.of(id for id, _ in rows if by in ("user", "channel"))
    if form == "json":
        for id, each in rows:
            print_json({by: id, **asdict(each), "name": names.get(id)})
    elif form == "csv":
        heading = [by, *(field.name for field in fields(Sum)), "name"]
        cells = [
            [id, *("unknown" if it is None else it for it in astuple(each)), names.get(id, "")]
            for id, each in rows
        ]
        print_csv([heading, *cells])
    else:
        _print_bars(by, [(_with_name(id, names), each) for id, each in rows], total)


def _with_name(id: str, names: Mapping[str, str]) -> str:
    """Keep the ID beside the name, since flags take IDs."""
    return f"{names[id]} ({written_id(id)})" if id in names else written_id(id)


def _print_bars(by: str, rows: list[tuple[str, Sum]], total: Sum) -> None:
    most = max((each.known_cost_usd for _, each in rows), default=0) or 1

    def line(name: str, each: Sum) -> list[object]:
        tokens = (f"{count:,}" for count in (each.calls, each.input_tokens, each.output_tokens))
        bar = "" if each is total else "█" * round(each.known_cost_usd / most * _BAR)
        return [name, *tokens, each.cost, bar]

    heading = [by, "calls", "input", "output", "cost", ""]
    print_table([heading, *(line(*row) for row in rows), line("total", total)], right=(1, 2, 3, 4))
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
