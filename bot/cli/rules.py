"""Runs `trunkline rules`: explains one verdict, or replays the past under another config."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

from trunkline.agents.models.protocol import JsonObject
from trunkline.bindings.delivery import adapter_of
from trunkline.bindings.errors import shortened
from trunkline.bot.app.assembly import (
    build_checked,
    load_config,
    open_bot,
    platforms_of,
    read_catalog,
    redactor,
)
from trunkline.bot.cli.opening import blocking, configure, platforms_named
from trunkline.bot.config.load import Config, adapters_from_environment
from trunkline.bot.config.rules import Kind
from trunkline.bot.config.timing import read_since
from trunkline.bot.engine.redaction import Redact, conceal, conceal_all, read_arguments
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.printing import one_line, print_json, until_pipe_closes
from trunkline.bot.operations.rules.check import Check, Explanation
from trunkline.bot.operations.rules.replay import Change, Replay
from trunkline.bot.operations.rules.trial import Trial
from trunkline.bot.services.approvals.needs import in_words
from trunkline.bot.store.open import open_store

_SHOWN_ARGUMENTS = 200
_OUTCOMES = {"allow": "may use", "ask": "needs approval to use", "deny": "may not use"}


@blocking
async def check(
    file: Path | None, person: str, at: str, kind: Kind, name: str, arguments: str, as_json: bool
) -> None:
    if not isinstance(read_arguments(arguments := arguments.strip() or "{}"), dict):
        raise BadCommand("""--arguments takes a JSON object in straight quotes: '{"a": "b"}'.""")
    config = _as_served(configure(file))
    platforms = platforms_named(config, {adapter_of(id.strip().lower()) for id in (person, at)})
    async with open_bot(config, platforms) as (services, _), Trial(services) as trial:
        found = await Check(services, trial).explain(person, at, kind, name, arguments)
    notes = [services.redact(note) for note in found.notes]
    found = replace(found, arguments=_concealed(found.arguments, services.redact), notes=notes)
    if as_json:
        return print_json(asdict(found))
    for label, text in _in_words(found):
        print(f"{label:<10}{one_line(text)}")


def _as_served(config: Config) -> Config:
    return replace(config, adapters=config.adapters or adapters_from_environment())


def _in_words(found: Explanation) -> Iterator[tuple[str, str]]:
    where = "a direct chat" if found.at == "direct" else found.at
    yield found.verdict, f"{found.person} {_OUTCOMES[found.verdict]} {found.subject} in {where}."
    yield "because", found.refusal or f"{found.rule} says so."
    for need in found.approval:
        yield "approval", in_words(need)
    if found.arguments:
        yield "arguments", json.dumps(found.arguments, ensure_ascii=False)
    yield "role", "not looked up" if found.role == "unknown" else found.role
    groups = [*found.groups, *(f"perhaps {each}" for each in found.unknown_groups)]
    yield "groups", ", ".join(groups) or "none that matter here"
    matched = (f"{label}: {verdict}" for label, verdict in found.matched.items())
    yield "matched", "; ".join(matched) or "no rule"
    for note in found.notes:
        yield "note", note


@blocking
async def replay(file: Path | None, candidate: Path, since: str | None, as_json: bool) -> None:
    current = _as_served(configure(file))
    start = read_since(since, current.tables.bot.zone)
    config = _in_place_of(current, _as_served(load_config(candidate)))
    store = open_store(current.store_url, current.tables.store.prefix)
    services = build_checked(config, platforms_of(config), store)
    redact_current = redactor(current, read_catalog(current))

    def redact(text: str) -> str:
        return services.redact(redact_current(text))

    current.make_data_dir()
    async with store, Trial(services) as trial:
        past = Replay(services, trial, current, start)
        with until_pipe_closes():
            async for change in past:
                _print_change(change, current, redact, as_json)
            for note in (*trial.doubts, *_gaps(past)):
                print(one_line(redact(note)), file=sys.stderr)
            total = f"Read {_calls(past.read)}. {past.changed:,} would be judged differently."
            print(total, file=sys.stderr if as_json else sys.stdout, flush=True)


def _in_place_of(current: Config, new: Config) -> Config:
    """Give the new config the current one's data. A lone copy gets its plugins and agents too."""
    own = ["agents", *new.tables.bot.plugins]
    folder = new.folder if any((new.folder / each).exists() for each in own) else current.folder
    return replace(
        new,
        folder=folder,
        data_dir=current.data_dir,
        store_file=current.store_file,
        workspace=current.workspace,
    )


def _print_change(change: Change, config: Config, redact: Redact, as_json: bool) -> None:
    when = datetime.fromtimestamp(change.at, config.tables.bot.zone).isoformat(timespec="seconds")
    arguments = _concealed(change.arguments, redact)
    if as_json:
        return print_json({**asdict(change), "at": when, "arguments": arguments})
    text = shortened(json.dumps(arguments, ensure_ascii=False), _SHOWN_ARGUMENTS)
    verdicts = f"was {change.was}, now {change.now} by {change.rule}"
    print(one_line(f"{when} {change.session} {change.person} {change.tool} {text}: {verdicts}"))


def _concealed(arguments: JsonObject, redact: Redact) -> JsonObject:
    return {conceal(name, redact): conceal_all(each, redact) for name, each in arguments.items()}


def _gaps(replay: Replay) -> Iterator[str]:
    """Say what the list of changes leaves out."""
    for why, count in replay.unjudged.items():
        yield f"{_calls(count)} could not be judged: {why}."
    if count := replay.other_approvers:
        yield f"{_calls(count)} would still need approval, but from other people."
    if count := replay.past.erased:
        yield f"{_calls(count)} could not be read, having been erased."
    if count := replay.past.unreadable:
        yield f"This version cannot read {count:,} of the logs' entries."
    if replay.read:
        yield "Roles, groups and files are taken as they are today."


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count:,} calls"
