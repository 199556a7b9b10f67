"""Wires into the chat the features that have no `feature()` yet. It goes when they all have."""

from collections.abc import Collection, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from trunkline.bot.engine.work import WorkKind
from trunkline.bot.features.feature import Feature
from trunkline.bot.services.events import InSession


def _old(name: str) -> Any:
    return import_module(f"trunkline.bot.features.{name}")


def unmoved_in_chat(parts: Any, built: Collection[str]) -> Iterator[Feature]:
    if "shell" not in built:
        shell = _old("shell.serve")
        yield Feature(work=[WorkKind(shell.Script, partial(shell.run_script, parts), pauses=False)])


def unmoved(parts: Any, built: Any) -> dict[str, Feature]:
    found = [*unmoved_in_chat(parts, built)]
    config = parts.config
    if "shell" not in built and config.tables.store.retention_days:
        prune = partial(_old("shell.history").prune_histories, config, parts.store)
        found.append(Feature(chores=[prune]))

    def tell(event: Any) -> None:
        if isinstance(event, InSession):
            parts.tell(event.session, event.event)

    return {f"old{n}": each for n, each in enumerate([*found, Feature(listener=tell)])}
