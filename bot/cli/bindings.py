"""`trunkline bindings`, `audit` and `store forget`."""

import sys
from contextlib import aclosing
from dataclasses import asdict
from datetime import datetime
from functools import partial

from trunkline.bindings.delivery import parse_person
from trunkline.bindings.errors import BindingError
from trunkline.bindings.kinds import AGENT, KINDS
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.config.tables import API_PERSON
from trunkline.bot.engine.work import Options
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.bindings import all_bindings, explained, in_force, read_position
from trunkline.bot.operations.operator import operator
from trunkline.bot.operations.printing import one_line, print_json, print_table
from trunkline.bot.operations.since import read_since
from trunkline.bot.services.audit import audit_trail
from trunkline.bot.services.binding_editor import Change, explain
from trunkline.bot.services.services import Services


async def list_bindings(parts: Services, as_json: bool) -> None:
    rows = await all_bindings(parts)
    if as_json:
        for row in rows:
            print_json(row)
        return
    columns = ["at", "kind", "for_agent", "value", "by"]
    cells = [
        [*(row[c] or "" for c in columns), " ".join(f for f in ("locked", "stale") if row[f])]
        for row in rows
    ]
    print_table([[*columns, ""], *cells])


async def explain_bindings(parts: Services, at: str, as_json: bool) -> None:
    now = await in_force(parts, at)
    if as_json:
        return print_json(explained(parts, now))
    for kind, resolution in now.resolved.items():
        words = explain(resolution, partial(parts.choices.label, kind))
        print(one_line(f"{kind.name}: {words}"))


async def set_binding(
    parts: Services,
    at: str,
    kind: str,
    value: str,
    lock: bool | None,
    for_agent: str | None,
    as_json: bool,
) -> None:
    position, origin = await read_position(parts, at), operator()
    level = position.finest
    if (for_agent or kind == "submodel") and (level != "global" or "model" not in kind):
        raise BindingError("Only `global model` and `global submodel` are kept for each agent.")
    if kind == "submodel":
        if lock is not None:
            raise BindingError("A subagent's model has no finer level, so it needs no lock.")
        planned = await parts.changes.plan_submodel(origin, for_agent or "*", value)
    else:
        now = await parts.choices.at(position, Options())
        if for_agent:
            now = parts.choices.for_agent(now, parts.choices.canonical(AGENT, for_agent))
        change = Change(kind=KINDS[kind], level=level, typed=value.strip(), lock=lock)
        planned = await parts.changes.plan(origin, now, change)
    await parts.store.commit(planned.writes)
    if as_json:
        print_json({"at": position.key(level), "kind": kind, "summary": planned.summary})
    else:
        print(one_line(planned.summary.replace(f"this {level}", position.key(level) or "")))


async def show_audit(parts: Services, since: str | None, limit: int | None, as_json: bool) -> None:
    zone, shown = parts.config.tables.bot.zone, 0
    start = read_since(since, zone)
    async with aclosing(audit_trail(parts.store)) as trail:
        async for row in trail:
            if row.at < start or shown == limit:
                break
            shown += 1
            when = datetime.fromtimestamp(row.at, zone).isoformat(timespec="seconds")
            if as_json:
                print_json({**asdict(row), "at": when})
            else:
                print(one_line(f"{when} {row.describe()}"))


async def forget_person(parts: Services, typed: str, as_json: bool) -> None:
    is_api = typed.strip().lower() == API_PERSON
    person = API_PERSON if is_api else parse_person(typed, parts.config.adapters)
    done = await parts.eraser.erase(person, operator())
    if person.startswith(f"{TERMINAL}:"):
        _remove_histories(parts.config)
    if as_json:
        print_json({"person": person, **done.as_json()})
    elif done.sessions or done.queued or any(done.removed.values()):
        counts = f"Messages: {done.messages}. Sessions: {done.sessions}. Queued: {done.queued}."
        print(f"Erased what {person} wrote. {counts}")
        print(*(f"{name.capitalize()}: {count}." for name, count in done.removed.items()))
    else:
        print(
            f"Found nothing to erase of {person}. `trunkline usage --by user` lists people's IDs."
        )
    if done.busy:
        print(f"Run this again once {', '.join(done.busy)} is idle.", file=sys.stderr)


def _remove_histories(config: Config) -> None:
    """What was typed at this machine's prompts. Its lines have no author, so all of it goes."""
    for file in (config.chat_history, *config.shell_history.glob("*")):
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            fix = "Run this as the user who owns it."
            raise BadCommand(f"{file} cannot be removed: {error.strerror}. {fix}") from None
