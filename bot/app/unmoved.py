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
    tables = parts.config.tables
    if "schedules" not in built:
        fire = partial(_old("schedules.serve").fire, parts)
        firing = WorkKind(_old("schedules.serve").Firing, fire)
        yield Feature(commands=_old("schedules.command").COMMANDS, work=[firing])
    if "memory" not in built:
        old = _old("memory")
        yield Feature(commands=old.COMMANDS, context=old.recall, on_retry=old.without_notes)
    if "hooks" not in built:
        serve, tell = _old("hooks.serve"), _old("hooks.pending_notifications").tell_untold
        yield Feature(
            work=[WorkKind(serve.Notification, partial(serve.notify, parts))],
            context=lambda job, origin, _: tell(job, tables.hooks, origin, tables.bot.timezone),
        )
    if "titles" not in built:
        titles = _old("titles")

        def entitle(job: Any, origin: Any, session: str, topic: str) -> str:
            job.add(*titles.entitle(parts, origin, session, topic))
            return str(titles.first_words(topic))

        title = WorkKind(titles.Title, partial(titles.write_title, parts))
        yield Feature(work=[title], on_first_message=entitle)
    if "shell" not in built:
        shell = _old("shell.serve")
        yield Feature(work=[WorkKind(shell.Script, partial(shell.run_script, parts), pauses=False)])


def unmoved(parts: Any, built: Any) -> dict[str, Feature]:
    from trunkline.bot.app.unmoved_services import unmoved_in_services

    found = [*unmoved_in_chat(parts, built), *unmoved_in_services(parts.config, built)]
    config = parts.config
    if "memory" not in built:
        found.append(Feature(tools={"chat": _old("memory").TOOLS}))
    if "schedules" not in built:
        prepare = partial(_old("schedules.configured").start_configured, parts)
        found.append(Feature(tools={"chat": _old("schedules.tool").TOOLS}, prepare=prepare))
    if "files" not in built:
        found.append(Feature(tools={"files": [_old("files").SEND_FILE]}))
    if "titles" not in built and config.tables.bot.title_model:
        found.append(Feature(models={"bot.title_model": config.tables.bot.title_model}))
    if "hooks" not in built:
        check = partial(_old("hooks.checks").check_hooks, config, parts.bindings, parts.toolkit)

        def routes(app: Any) -> None:
            app.add_routes(_old("hooks.routes").routes(parts))

        found.append(Feature(check=check, routes=routes))
    if "shell" not in built and config.tables.store.retention_days:
        prune = partial(_old("shell.history").prune_histories, config, parts.store)
        found.append(Feature(chores=[prune]))

    def tell(event: Any) -> None:
        if isinstance(event, InSession):
            parts.tell(event.session, event.event)

    return {f"old{n}": each for n, each in enumerate([*found, Feature(listener=tell)])}
