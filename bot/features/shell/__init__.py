"""Runs an operator's own commands in a session's sandbox: `trunkline shell`.

`trunkline --help` imports this for the sake of `cli.py`, so the rest is imported only when needed.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.bot.engine.job import Job
    from trunkline.bot.engine.work import Origin
    from trunkline.bot.services.feature import Feature
    from trunkline.bot.services.services import Services


def feature(services: "Services") -> "Feature":
    from trunkline.bot.engine.work import WorkKind
    from trunkline.bot.features.shell.history import Histories
    from trunkline.bot.features.shell.script import STOPPING, Script
    from trunkline.bot.services.feature import Feature

    async def serve(job: "Job", origin: "Origin", script: Script) -> None:
        from trunkline.bot.features.shell.runner import ScriptRunner

        await ScriptRunner(services).serve(job, origin, script)

    histories = Histories(services.config, services.store)
    return Feature(
        work=[WorkKind(Script, serve, pauses=False)],
        records=[STOPPING],
        histories=histories.files,
        chores=[histories.prune] if services.config.tables.store.retention_days else [],
    )
