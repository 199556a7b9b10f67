"""Runs `trunkline doctor`: reads a config that may be unfinished, checks it, and reports."""

import asyncio
import logging
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from trunkline.adapters.messages import Finding
from trunkline.adapters.platforms import any_token_variable, platform_info
from trunkline.adapters.protocol import Adapter
from trunkline.adapters.settings import UNSET
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import ModelError
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bindings.values import value_class
from trunkline.bot.app.assembly import (
    build_checked,
    load_config,
    platforms_of,
    read_catalog,
    redactor,
)
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.cli import checks
from trunkline.bot.cli.checks import InUse, export
from trunkline.bot.cli.opening import build_unopened
from trunkline.bot.config.load import Config, adapters_from_environment
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.shelves import StoreShelf
from trunkline.bot.operations.printing import one_line, print_json
from trunkline.bot.services.groups import ids_to_ask
from trunkline.bot.store.open import open_store

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 10
"""How long after its deadline an MCP server may take to stop."""
_WIDEST_SUBJECT = 40
_APART = ("adapters.", "providers.", "mcp.", "toolservers.", "http.", "web.")
"""The rest can be checked without these tables, or a feature's. Elsewhere `UNSET` may be a path."""
_STOPPED = Finding("the rest", "warning", "Not checked. Mend the config first.")


def doctor(file: Path | None, *, seconds: float, spend: bool | None, as_json: bool) -> int:
    """Print what every check finds, and return the exit code."""
    unset: list[tuple[str, str]] = []

    def note(key: str, variable: str) -> str:
        unset.append((key, variable))
        return UNSET

    try:
        config, keys = load_config(file, note), [key for key, _ in unset]
        apart = (*_APART, *(f"{table.key}." for table in config.feature_tables))
        can_go_on = all(key.lower().startswith(apart) for key in keys)
        found = _examine(config, keys, seconds, spend) if can_go_on else [_STOPPED]
    except ConfigError as error:
        lines = str(error).splitlines()
        # What is wrong with `UNSET` is no news.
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
            f"{any_token_variable()}."
        )
        findings.append(Finding("platforms", "failed", fix))
    catalog = read_catalog(config)
    log_to_stderr(config, service=False)
    if not os.environ.get("TRUNKLINE_LOG"):  # the findings say it all
        logging.root.handlers[0].setLevel(logging.CRITICAL)
    # The SDKs are imported first, so that no deadline is spent on that.
    if config.tables.mcp:
        import_module("trunkline.agents.mcp.connection")
    findings += asyncio.run(Checkup(config, catalog, unset, seconds, spend).findings())
    redact = redactor(config, catalog)
    return [Finding(redact(f.subject), f.outcome, redact(f.detail)) for f in findings]


@value_class
class Check:
    subject: str
    table: str
    """The part of the config that it tries."""
    run: Callable[[], Awaitable[list[Finding]]]
    grace: float = 0


class Checkup:
    """Runs the checks side by side, so that none can hold up or hide another."""

    def __init__(
        self, config: Config, catalog: Catalog, unset: list[str], seconds: float, spend: bool | None
    ) -> None:
        """`unset` has the keys whose variables are not set. Their tables are not tried."""
        try:
            services, extensions = build_unopened(config)
        except TrunklineError:  # a plugin is broken, which the check of the config reports
            services, extensions = build_unopened(config.without_plugins())
        self.config = config
        self.catalog = catalog
        self.platforms = platforms_of(config)
        for platform in self.platforms:
            platform.adapter.expect(extensions.handlers.wants([platform.name]))
        self.menu = services.commands.menu
        self.programs = services.access.programs.values()
        self.features = extensions.features.values()
        self.unset = unset
        self.seconds = seconds
        self.spend = spend

    async def findings(self) -> list[Finding]:
        config, tables = self.config, self.config.tables
        named = [tables.bot.model or self.catalog.default(), *self.catalog.entries]
        named += [model for each in self.features for model in each.models.values()]
        named += [binding.model for binding in tables.bindings if binding.model]
        use = InUse(named, has_budget=tables.budgets.has_limit)
        use.has_budget |= any(program.budget is not None for program in self.programs)
        async with self.catalog, asyncio.TaskGroup() as group:
            own = group.create_task(self._own(use))
            others = await self._all([*self._others(use)])
        access = checks.check_access(config, self.platforms)
        ignored = [Finding("config", "warning", each) for each in config.warnings]
        return [*own.result(), *ignored, *access, *checks.check_rules(config, use), *others]

    async def _own(self, use: InUse) -> list[Finding]:
        """Check the agents' files and the store, and then every model that anything names."""
        config, tables = self.config, self.config.tables
        apart = platforms_of(config)  # these are given the scratch store
        assembly = Check("config", "", partial(checks.check_assembly, config, apart, use))
        store = Check("store", "store.url", partial(checks.check_store, config, use))
        first = await self._all([assembly, store])
        then = [*self._models(use)]
        if use.rules and use.rules.policy.sign_ins:
            then.append(Check("rules", "store.url", partial(self._read_oauth_tools, use)))
        if tables.http:
            port = partial(asyncio.to_thread, checks.check_port, tables.http.listen, use)
            then.append(Check("http", "http.listen", port))
        return first + await self._all(then)

    async def _read_oauth_tools(self, use: InUse) -> list[Finding]:
        """Read the tools that servers with `oauth` have listed so far, for the rules' check."""
        store = open_store(self.config.store_url, self.config.tables.store.prefix)
        services = build_checked(self.config, [], store)
        async with store:
            use.mcp_specs += [tool.spec for tool in await services.mcp.tools()]
        return []

    def _models(self, use: InUse) -> Iterator[Check]:
        catalog, tables = self.catalog, self.config.tables
        known = filter(None, map(catalog.canonical, use.models))
        for info in {m.info.name: m.info for name in known for m in catalog.chain(name)}.values():
            subject, table = f"model {info.name}", f"providers.{info.name.partition('/')[0]}"
            answers = partial(checks.check_model, tables, catalog, info.name, self.spend)
            yield Check(subject, table, answers)
            if use.has_budget:
                yield Check(subject, "", partial(checks.check_price, tables, info))

    def _others(self, use: InUse) -> Iterator[Check]:
        config, targets = self.config, self._targets()
        in_groups = ids_to_ask(config.tables.groups, config.tables.rules, config.adapters)
        for platform in self.platforms:
            groups = in_groups.get(platform.name, {})
            key = platform_info(config.adapters[platform.name].platform).address_key
            answers = partial(checks.check_platform, platform, self.menu, targets, groups, key)
            if type(platform.adapter).keep_on is not Adapter.keep_on:
                answers = partial(self._with_shelf, platform, answers)
            yield Check(platform.name, f"adapters.{platform.name}", answers)
        workspace = partial(asyncio.to_thread, checks.check_workspace, config.workspace)
        yield Check("workspace", "bot.workspace", workspace)
        shared = partial(asyncio.to_thread, checks.check_shared, config.shared_dirs)
        yield Check("shared_dirs", "bot.shared_dirs", shared)
        yield Check("sandbox", "shell", partial(checks.check_sandbox, config))
        for name, settings in config.tables.toolservers.items():
            answers = partial(checks.check_toolserver, name, settings)
            yield Check(f"toolserver {name}", f"toolservers.{name}", answers)
        own = {table: run for each in self.features for table, run in each.check_ups.items()}
        yield from (Check(table.replace(".", " ", 1), table, run) for table, run in own.items())
        for name in (name for name in config.tables.mcp if f"mcp.{name}" not in own):
            answers = partial(checks.check_mcp, config, name, self.seconds, use)
            yield Check(f"mcp {name}", f"mcp.{name}", answers, _CLOSING_SECONDS)

    async def _with_shelf(
        self, platform: Platform, check: Callable[[], Awaitable[list[Finding]]]
    ) -> list[Finding]:
        """Run a check with the store open, for an adapter that keeps something there."""
        self.config.make_data_dir()
        async with open_store(self.config.store_url, self.config.tables.store.prefix) as store:
            platform.adapter.keep_on(StoreShelf(store, platform.name))
            return await check()

    def _targets(self) -> dict[str, DeliveryId]:
        """Give the places that the config has the bot post in, by the key that names each."""
        named = {f"{program.table or program.id}.to": program.to for program in self.programs}
        named |= self.config.tables.approvals.places
        return {key: DeliveryId.parse(to) for key, to in named.items() if to}

    async def _all(self, planned: Sequence[Check]) -> list[Finding]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._one(check)) for check in planned]
        return [
            replace(finding, subject=f"{check.subject} {finding.subject}".strip())
            for check, task in zip(planned, tasks, strict=True)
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
