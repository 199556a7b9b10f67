"""Runs an operator's own commands in a session's sandbox: `trunkline shell`.

`trunkline --help` imports this for the sake of `cli.py`, so the rest is imported only when needed.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.bot.services.feature import Feature
    from trunkline.bot.services.services import Services


def feature(services: "Services") -> "Feature":
    from trunkline.bot.engine.work import WorkKind
    from trunkline.bot.features.shell.history import Histories
    from trunkline.bot.features.shell.runner import STOPPING, Script, ScriptRunner
    from trunkline.bot.services.feature import Feature

    histories = Histories(services.config, services.store)
    return Feature(
        work=[WorkKind(Script, ScriptRunner(services).serve, pauses=False)],
        records=[STOPPING],
        histories=histories.files,
        chores=[histories.prune] if services.config.tables.store.retention_days else [],
    )
