"""`trunkline doctor`: reading a config that may be unfinished, and printing what was found."""

import asyncio
import logging
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected
from trunkline.adapters.messages import Finding, MenuEntry, Place
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import ModelError
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bot.app.assembly import load_config, platforms_of, read_catalog, redactor
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.chat.commands.declared import all_commands
from trunkline.bot.chat.declarations.plugins import Plugins, load_plugins
from trunkline.bot.cli import checks as core
from trunkline.bot.cli import checks as models
from trunkline.bot.cli import checks as tools
from trunkline.bot.cli.setup.variables import STAND_IN, export
from trunkline.bot.config.load import Config, adapters_from_environment
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.operations.printing import one_line, print_json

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
        named += filter(
            None, [vars(tables.bot).get("title_model"), *(b.model for b in tables.bindings)]
        )
        use = core.InUse(named, has_budget=any(limit is not None for _, limit in tables.budgets))
        use.has_budget |= any(hook.budget is not None for hook in vars(tables)["hooks"].values())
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
    named = {f"schedules.{name}.to": each.to for name, each in vars(tables)["schedules"].items()}
    named |= {f"hooks.{name}.to": each.to for name, each in vars(tables)["hooks"].items()}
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


_WIDEST_SUBJECT = 40
_APART = ("adapters.", "providers.", "mcp.", "toolservers.", "hooks.", "http.", "web.", "tracing.")
"""The tables that the rest can be checked without. Elsewhere a stand-in could become a path."""
_STOPPED = Finding("the rest", "warning", "Not checked. Mend the config first.")


def doctor(file: Path | None, *, seconds: float, spend: bool | None, as_json: bool) -> int:
    """Returns the exit code."""
    unset: list[tuple[str, str]] = []

    def note(key: str, variable: str) -> str:
        unset.append((key, variable))
        return STAND_IN

    try:
        config, keys = load_config(file, note), [key for key, _ in unset]
        can_go_on = all(key.lower().startswith(_APART) for key in keys)
        found = _examine(config, keys, seconds, spend) if can_go_on else [_STOPPED]
    except ConfigError as error:
        lines = str(error).splitlines()
        # What is wrong with a stand-in is no news.
        lines = [line for line in lines if not any(f": {key}: " in line for key, _ in unset)]
        found = [Finding("config", "failed", line) for line in lines]
        found.append(_STOPPED)
    missing = [
        Finding(key, "failed", f"Its variable is not set. {export(variable)}")
        for key, variable in unset
    ]
    findings = [*missing, *found]
    _print(findings, as_json)
    return int(any(finding.outcome == "failed" for finding in findings))


def _examine(config: Config, unset: list[str], seconds: float, spend: bool | None) -> list[Finding]:
    findings = []
    try:
        config = replace(config, adapters=config.adapters or adapters_from_environment())
    except ConfigError as error:
        findings += [Finding("platforms", "failed", line) for line in str(error).splitlines()]
    if not (config.adapters or findings):
        fix = (
            "There is none, so only `chat` and `run` work. Run `trunkline init`, or export "
            "TELEGRAM_BOT_TOKEN, DISCORD_BOT_TOKEN or SLACK_BOT_TOKEN."
        )
        findings.append(Finding("platforms", "failed", fix))
    catalog = read_catalog(config)
    log_to_stderr(config, service=False)
    if not os.environ.get("TRUNKLINE_LOG"):  # the findings say it all
        logging.root.handlers[0].setLevel(logging.CRITICAL)
    # The SDKs are imported first, so that no deadline is spent on that.
    if config.tables.mcp:
        import_module("trunkline.agents.mcp.connection")
    checkup = Checkup(
        config=config,
        catalog=catalog,
        platforms=platforms_of(config),
        unset=unset,
        seconds=seconds,
        spend=spend,
    )
    findings += asyncio.run(checkup.findings())
    redact = redactor(config, catalog)
    return [Finding(redact(f.subject), f.outcome, redact(f.detail)) for f in findings]


def _print(findings: list[Finding], as_json: bool) -> None:
    if as_json:
        for finding in findings:
            print_json(asdict(finding))
        return
    width = min(max(len(finding.subject) for finding in findings), _WIDEST_SUBJECT)
    for each in findings:
        outcome = each.outcome.upper() if each.outcome == "failed" else each.outcome
        print(f"{outcome:7}  {one_line(each.subject):{width}}  {one_line(each.detail)}", flush=True)
    counts = Counter(finding.outcome for finding in findings)
    summary = f"Failed: {counts['failed']}. Warnings: {counts['warning']}. OK: {counts['ok']}."
    print(f"\n{summary}", file=sys.stderr)
