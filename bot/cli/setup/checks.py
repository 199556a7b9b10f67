"""Running `doctor`'s checks side by side, so that none can hold up or hide another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected
from trunkline.adapters.messages import Finding, MenuEntry, Place
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import ModelError
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.chat.commands.declared import all_commands
from trunkline.bot.chat.declarations.plugins import Plugins, load_plugins
from trunkline.bot.cli.setup import core, models, tools
from trunkline.bot.config.load import Config
from trunkline.bot.engine.platforms import Platform

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 10
"""How long after its deadline an MCP server may take to stop."""


@dataclass(frozen=True, slots=True)
class Check:
    subject: str
    table: str
    """The part of the config that it tries."""
    run: Callable[[], Awaitable[list[Finding]]]
    grace: float = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkup:
    config: Config
    catalog: Catalog
    platforms: Sequence[Platform]
    unset: Collection[str]
    """The keys whose variables are not set. Their tables are not tried."""
    seconds: float
    spend: bool | None

    async def findings(self) -> list[Finding]:
        config, tables = self.config, self.config.tables
        named = [tables.bot.model or self.catalog.default(), *self.catalog.entries]
        named += filter(None, [tables.bot.title_model, *(b.model for b in tables.bindings)])
        use = core.InUse(named, has_budget=any(limit is not None for _, limit in tables.budgets))
        use.has_budget |= any(hook.budget is not None for hook in tables.hooks.values())
        async with self.catalog, asyncio.TaskGroup() as group:
            own = group.create_task(self._own(use))
            others = await self._all(self._others(use))
        access = core.check_access(config, self.platforms)
        ignored = [Finding("config", "warning", each) for each in config.warnings]
        return [*own.result(), *ignored, *access, *tools.check_rules(config, use), *others]

    async def _own(self, use: core.InUse) -> list[Finding]:
        """Agents' files and the store name models too, so those two come first."""
        config, tables = self.config, self.config.tables
        first = await self._all(
            [
                Check("config", "", partial(core.check_parts, config, self.platforms, use)),
                Check("store", "store.url", partial(core.check_store, config, use)),
            ]
        )
        then = self._models(use)
        if tables.http:
            port = partial(asyncio.to_thread, core.check_port, tables.http.listen, use)
            then.append(Check("http", "http.listen", port))
        return first + await self._all(then)

    def _models(self, use: core.InUse) -> list[Check]:
        catalog, checks = self.catalog, []
        known = filter(None, map(catalog.canonical, use.models))
        for info in {m.info.name: m.info for name in known for m in catalog.chain(name)}.values():
            subject, table = f"model {info.name}", f"providers.{info.name.partition('/')[0]}"
            answers = partial(
                models.check_model, self.config.tables, catalog, info.name, self.spend
            )
            checks.append(Check(subject, table, answers))
            if use.has_budget:
                price = partial(models.check_price, self.config.tables, info)
                checks.append(Check(subject, "", price))
        return checks

    def _others(self, use: core.InUse) -> list[Check]:
        config, menu = self.config, _menu(self.config)
        targets = _targets(config)
        checks = [
            Check(each.name, f"adapters.{each.name}", partial(_platform, each, menu, targets))
            for each in self.platforms
        ]
        workspace = partial(asyncio.to_thread, core.check_workspace, config.workspace)
        checks.append(Check("workspace", "bot.workspace", workspace))
        shared = partial(asyncio.to_thread, core.check_shared, config.shared_dirs)
        checks.append(Check("shared_dirs", "bot.shared_dirs", shared))
        checks.append(Check("sandbox", "shell", partial(tools.check_sandbox, config)))
        for name, settings in config.tables.toolservers.items():
            answers = partial(tools.check_toolserver, name, settings)
            checks.append(Check(f"toolserver {name}", f"toolservers.{name}", answers))
        for name in config.tables.mcp:
            answers = partial(tools.check_mcp, config, name, self.seconds, use)
            checks.append(Check(f"mcp {name}", f"mcp.{name}", answers, _CLOSING_SECONDS))
        return checks

    async def _all(self, checks: Sequence[Check]) -> list[Finding]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._one(check)) for check in checks]
        return [
            replace(finding, subject=f"{check.subject} {finding.subject}".strip())
            for check, task in zip(checks, tasks, strict=True)
            for finding in task.result()
        ]

    async def _one(self, check: Check) -> list[Finding]:
        if any(f"{key}.".lower().startswith(f"{check.table}.".lower()) for key in self.unset):
            return [Finding("", "warning", "Not checked. Export its variables first.")]
        table = check.table or "the config"
        try:
            async with asyncio.timeout(self.seconds + check.grace):
                return await check.run()
        except TimeoutError:
            fix = f"Check {table} and the network, or raise --timeout."
            return [Finding("", "failed", f"No answer in {self.seconds:g} s. {fix}")]
        except ModelError as error:
            return [Finding("", "failed", f"{error} {error.detail[:300]}".strip())]
        except TrunklineError as error:
            return [Finding("", "failed", line) for line in str(error).splitlines()]
        except Exception as error:  # whatever answers at a wrong address must not end the rest
            logger.debug("The check of %s broke.", check.subject, exc_info=True)
            fix = f"Check {table}. TRUNKLINE_LOG=debug shows more."
            return [Finding("", "failed", f"The check met a {type(error).__name__}. {fix}")]


def _menu(config: Config) -> list[MenuEntry]:
    try:
        return all_commands(load_plugins(config)).menu
    except TrunklineError:  # the check of the config reports it
        return all_commands(Plugins()).menu


def _targets(config: Config) -> dict[str, DeliveryId]:
    """The places that the config has the bot post in, by the key that names each."""
    tables = config.tables
    named = {f"schedules.{name}.to": each.to for name, each in tables.schedules.items()}
    named |= {f"hooks.{name}.to": each.to for name, each in tables.hooks.items()}
    named["approvals.to"] = tables.approvals.to or ""
    return {key: DeliveryId.parse(to) for key, to in named.items() if to}


async def _target(platform: Platform, key: str, to: DeliveryId) -> list[Finding]:
    place = Place(channel=to.channel, thread=to.thread, user=to.user, direct=bool(to.user))
    try:
        await platform.adapter.check_place(place)
    except Rejected as error:
        return [Finding(key, "warning", f"In {to}, the bot would say: {error}")]
    return []


async def _platform(
    platform: Platform, menu: Sequence[MenuEntry], targets: Mapping[str, DeliveryId]
) -> list[Finding]:
    findings = []
    try:
        async with platform.adapter.connect():
            findings.append(Finding("token", "ok", "It is accepted."))
            findings += await platform.adapter.check_up(menu)
            for key, to in targets.items():
                findings += await _target(platform, key, to) if to.adapter == platform.name else []
    except Misconfigured as error:
        findings.append(Finding("" if findings else "token", "failed", str(error)))
    except PlatformError as error:
        fix = f"Check the network, any proxy, and adapters.{platform.name}.api_url."
        findings.append(Finding("", "failed", f"{error} {fix}"))
    return findings
