"""`trunkline usage`: the ledger, summed."""

import sys
from dataclasses import asdict, astuple, fields

from trunkline.bot.operations.printing import print_csv, print_json, print_table
from trunkline.bot.operations.since import read_since
from trunkline.bot.operations.usage import Sum, sum_usage
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.services import Services

_BAR = 24


async def report(parts: Services, by: str, since: str | None, form: str) -> None:
    if not await parts.store.is_served():  # joining ends the leases of a `run` that was killed
        await parts.store.leave(await parts.store.join(1))
    rows, total = await sum_usage(parts, by, read_since(since, parts.config.tables.bot.zone))
    if form == "json":
        for name, each in rows:
            print_json({by: name, **asdict(each)})
    elif form == "csv":
        heading = [by, *(field.name for field in fields(Sum))]
        cells = [["unknown" if x is None else x for x in (n, *astuple(s))] for n, s in rows]
        print_csv([heading, *cells])
    else:
        _print_bars(by, rows, total)


def _print_bars(by: str, rows: list[tuple[str, Sum]], total: Sum) -> None:
    most = max((each.known_cost_usd for _, each in rows), default=0) or 1

    def line(name: str, each: Sum) -> list[object]:
        tokens = (f"{count:,}" for count in (each.calls, each.input_tokens, each.output_tokens))
        bar = "" if each is total else "█" * round(each.known_cost_usd / most * _BAR)
        return [name, *tokens, each.cost, bar]

    heading = [by, "calls", "input", "output", "cost", ""]
    print_table([heading, *(line(*row) for row in rows), line("total", total)], right=(1, 2, 3, 4))
    if total.estimated_calls:
        _note(f"Calls counted at a high estimate, for want of a report: {total.estimated_calls}.")
    if total.overshoot_usd:
        _note(f"Calls cost {show(total.overshoot_usd)} more than was reserved for them.")


def _note(text: str) -> None:
    print(text, file=sys.stderr)
