"""Runs `trunkline bindings`: lists, explains and changes them."""

import sys
from functools import partial
from pathlib import Path

from trunkline.bindings.errors import BindingError
from trunkline.bindings.kinds import AGENT, KINDS
from trunkline.bot.cli.opening import blocking, bot_of, services_of
from trunkline.bot.engine.work import Options
from trunkline.bot.operations.bindings import BindingReport
from trunkline.bot.operations.naming import NAME_HINT
from trunkline.bot.operations.printing import one_line, print_json, print_table
from trunkline.bot.operations.submitting import operator
from trunkline.bot.services.binding_editor import Change, explain, where


@blocking
async def show_all(file: Path | None, channel: str, as_json: bool) -> None:
    async with services_of(file) as services:
        rows = await BindingReport(services).rows(channel)
    if channel and not rows:
        print(f"No binding matches. {NAME_HINT}", file=sys.stderr)
    if as_json:
        for row in rows:
            print_json(row)
        return
    columns = ["at", "kind", "for_agent", "value", "by"]
    cells = [
        [
            *(row[column] or "" for column in columns[:-1]),
            row["by_name"] or row["by"],
            str(row["set_at"] or "-")[:16].replace("T", " "),
            " ".join(flag for flag in ("locked", "stale") if row[flag]),
            row["name"] or "",
        ]
        for row in rows
    ]
    print_table([[*columns, "when", "", ""], *cells])


@blocking
async def explain_at(file: Path | None, at: str, as_json: bool) -> None:
    async with bot_of(file) as (services, _):
        report = BindingReport(services)
        now = await report.in_force(at)
        if as_json:
            return print_json(await report.explained(now))
        for kind, resolution in now.resolved.items():
            words = explain(resolution, partial(services.bindings.label, kind))
            print(one_line(f"{kind.name}: {words}"))


@blocking
async def bind(
    file: Path | None,
    at: str,
    kind: str,
    value: str,
    *,
    lock: bool | None,
    for_agent: str | None,
    as_json: bool,
) -> None:
    async with bot_of(file) as (services, _):
        bindings, editor = services.bindings, services.binding_editor
        position, origin = await BindingReport(services).position(at), operator()
        level = position.finest
        if (for_agent or kind == "submodel") and (level != "global" or "model" not in kind):
            raise BindingError("Only `global model` and `global submodel` are kept for each agent.")
        if kind == "submodel":
            if lock is not None:
                raise BindingError("A subagent's model has no finer level, so it needs no lock.")
            planned = await editor.plan_submodel(origin, for_agent or "*", value)
        else:
            now = await bindings.at(position, Options())
            if for_agent:
                now = bindings.for_agent(now, bindings.canonical(AGENT, for_agent))
            change = Change(kind=KINDS[kind], level=level, typed=value.strip(), lock=lock)
            planned = await editor.plan(origin, now, change)
        await services.store.commit(planned.writes)
    if as_json:
        print_json({"at": position.key(level), "kind": kind, "summary": planned.summary})
    else:
        there = where(level) if level == "global" else f"for {position.key(level)}"
        print(one_line(planned.summary.replace(where(level), there)))
