"""Puts together what starts and serves the handlers of events."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from trunkline.adapters.events import Wants
from trunkline.bot.chat.declarations.plugins import Plugins
from trunkline.bot.chat.declarations.triggers import OnHook
from trunkline.bot.chat.handlers.arrivals import Arrivals
from trunkline.bot.chat.handlers.roster import Roster
from trunkline.bot.chat.handlers.running import HandlerRunner
from trunkline.bot.chat.handlers.runs import Run, Runs, queue_for_hook
from trunkline.bot.chat.handlers.timers import Tick, Timers
from trunkline.bot.config.load import TIMER
from trunkline.bot.engine.work import WorkKind
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.handlers import EventHandler
from trunkline.bot.services.services import Services


class Handlers:
    """Plugs the handlers of events into a bot, and tells its services and adapters of them."""

    def __init__(
        self,
        services: Services,
        plugins: Plugins,
        runner: HandlerRunner,
        features: Collection[Feature],
    ) -> None:
        self._roster = roster = Roster.of(plugins.handlers, services.config)
        self.arrivals = Arrivals(services, roster, features)
        self._timers = Timers(services, roster)
        self._platforms = services.platforms
        self._programs = services.access.programs
        self._reacts = any(each.wants_context or each.is_workflow for each in plugins.handlers)
        self._reacts |= any(tool.supplied for tool in plugins.tools)
        self.work: list[WorkKind[Any]] = [
            WorkKind(Run, Runs(services, roster, runner).serve),
            WorkKind(Tick, self._timers.serve),
        ]

        if timers := {each.id: each for each in roster.programs()}:
            services.access.programs.update(timers)
            services.access.triggers.append(TIMER)
        for each in roster.handlers:
            hook = each.trigger.hook if isinstance(each.trigger, OnHook) else ""
            start = partial(queue_for_hook, each)
            services.handlers.append(
                EventHandler(name=each.name, role=each.role, hook=hook, start=start)
            )
        for name, platform in services.platforms.items():
            platform.adapter.expect(self.wants([name]))

    def wants(self, adapters: Collection[str]) -> Wants:
        """Say what the author's code and the features need of these adapters."""
        thumbs = bool(self.arrivals.on_thumb)
        return replace(self._roster.wants(adapters), reacts=self._reacts, thumbs=thumbs)

    def check(self) -> None:
        """Raise `ConfigError` for a handler that could never run in a bot with these adapters."""
        self._roster.check(self._platforms, self._programs.values())

    async def prepare(self) -> None:
        """Set the timers of a bot that is about to serve, and note since when it listens."""
        await self.arrivals.prepare()
        await self._timers.prepare()
