"""Putting a bot's parts together from its config, and checking that they fit."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

from trunkline.adapters.platforms import platform_info
from trunkline.adapters.protocol import Adapter
from trunkline.agents.agent import Agent
from trunkline.agents.executors.local import LocalExecutor
from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.foreign import Installed
from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.permissions import Rules, idle_rules
from trunkline.agents.toolbox import KERNEL_TOOLS, check_tool_names, every_tool
from trunkline.agents.tools.todo import todo
from trunkline.agents.tools.tool import Tool
from trunkline.agents.tools.web.tools import web_tools
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.agents.turn import Toolkit
from trunkline.bindings.errors import ConfigError
from trunkline.bot.app import features
from trunkline.bot.app.unmoved import unmoved_in_chat
from trunkline.bot.app.unmoved_services import unmoved_in_services
from trunkline.bot.chat.commands.builtin import BuiltInCommands
from trunkline.bot.chat.commands.declared import DeclaredCommands
from trunkline.bot.chat.declarations.plugins import Declared, Plugins, load_plugins
from trunkline.bot.chat.records import RECORDS as CHAT_RECORDS
from trunkline.bot.config.load import Config, Unset, read_config
from trunkline.bot.config.tables import Table
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.redaction import Redactor, secrets_in
from trunkline.bot.engine.work import WorkKind
from trunkline.bot.features.feature import Feature
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals import Approvals
from trunkline.bot.services.binding_editor import BindingEditor
from trunkline.bot.services.binding_reader import BindingReader
from trunkline.bot.services.budgets.meter import Budgets
from trunkline.bot.services.commands import Registry
from trunkline.bot.services.definitions import Definitions
from trunkline.bot.services.erasure.eraser import Eraser
from trunkline.bot.services.events import Events
from trunkline.bot.services.records import RECORDS as SERVICES_RECORDS
from trunkline.bot.services.services import Health, Services
from trunkline.bot.services.session_editor import SessionEditor
from trunkline.bot.services.sessions import Sessions
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import BackEnd

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Extensions:
    """Holds what is added to the core: the features by name, and the plugins."""

    features: Mapping[str, Feature]
    plugins: Plugins

    @property
    def work(self) -> list[WorkKind[Any]]:
        return [kind for feature in self.features.values() for kind in feature.work]

    async def prepare(self) -> None:
        """Let each feature store what `serve` needs."""
        for feature in self.features.values():
            if feature.prepare:
                await feature.prepare()


def load_config(file: str | Path | None = None, unset: Unset | None = None) -> Config:
    """Read the config, with the tables of the listed features."""
    return read_config(file, unset, feature_tables())


def feature_tables() -> tuple[Table[Any], ...]:
    """Several features may list the same table."""
    listed = (getattr(module, "TABLES", ()) for module in _feature_modules().values())
    return tuple(dict.fromkeys(chain.from_iterable(listed)))


def _feature_modules() -> dict[str, ModuleType]:
    return {name: import_module(f"trunkline.bot.features.{name}") for name in features.FEATURES}


@asynccontextmanager
async def assemble(
    config: Config,
    platforms: Sequence[Platform] = (),
    *,
    sandbox: bool = False,
    store: BackEnd | None = None,
    declared: Iterable[Declared] = (),
) -> AsyncIterator[Services]:
    async with open_bot(config, platforms, sandbox=sandbox, store=store, declared=declared) as bot:
        yield bot[0]


@asynccontextmanager
async def open_services(config: Config) -> AsyncIterator[Services]:
    """Open a bot for a caller that serves nothing, and so has no use for its plugins."""
    async with open_bot(config) as (services, _):
        yield services


@asynccontextmanager
async def open_bot(
    config: Config,
    platforms: Sequence[Platform] = (),
    *,
    sandbox: bool = False,
    store: BackEnd | None = None,
    declared: Iterable[Declared] = (),
) -> AsyncIterator[tuple[Services, Extensions]]:
    """`store` stands in for the one that the config names, and `declared` is a `Bot`'s own."""
    services, extensions = build_bot(
        config, platforms, sandbox=sandbox, store=store, declared=declared
    )
    checks = _Checks(config, services.toolkit, services.catalog)
    checks.config_tables(extensions.features.values())
    if services.definitions.read():  # a wrong name stops it before a store is made
        services.bindings.load()
    for warning in config.warnings:
        logger.warning("%s", warning)
    make_private(config)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(services.store)
        await stack.enter_async_context(services.catalog)
        await services.definitions.refresh()
        services.bindings.load()
        if "hooks" not in extensions.features:
            import_module("trunkline.bot.features.hooks.checks").check_hooks(
                config, services.bindings, services.toolkit
            )
        for feature in extensions.features.values():
            if feature.check:
                feature.check()
        for rule, warning in rule_warnings(config, services.toolkit, {}):
            logger.warning("%s: %s", rule, warning)
        for executor in services.executors.values():
            if isinstance(executor, AbstractAsyncContextManager):
                await stack.enter_async_context(executor)
        yield services, extensions


def build_bot(
    config: Config,
    platforms: Sequence[Platform] = (),
    *,
    sandbox: bool = False,
    store: BackEnd | None = None,
    declared: Iterable[Declared] = (),
) -> tuple[Services, Extensions]:
    tables, by_name = config.tables, {platform.name: platform for platform in platforms}
    catalog = read_catalog(config)
    store = store or open_store(config.store_url, tables.store.prefix)
    redact = redactor(config, catalog)
    groups: dict[str, Sequence[Tool]] = {}
    tool_names: list[str] = []
    kit = Toolkit(
        agents={},
        tools=groups,
        skills={},
        rules=tables.permissions,
        turn_seconds=tables.limits.turn_seconds,
        redact=redact,
    )
    installed = Installed(tool_names, tables.mcp, catalog.canonical)
    definitions = Definitions(config, store, _Checks(config, kit, catalog).agent, installed)
    bindings = BindingReader(config, definitions, catalog, store)
    hidden = [config.data_dir, config.store_file, *config.files]
    local = LocalExecutor(tables.shell, sandbox=sandbox, create_cwd=True, hidden=hidden)
    executors: dict[str | None, BotExecutor] = {None: local}
    for name, settings in tables.toolservers.items():
        from trunkline.agents.executors.remote import RemoteExecutor  # it imports aiohttp

        executors[name] = RemoteExecutor(settings)
    several = has_several_workspaces(config, platforms)
    access = Access(config.owners, by_name, store, several_workspaces=several)
    approvals = Approvals(tables.approvals, access, by_name, store)
    sessions, events, records = Sessions(store), Events(), [*SERVICES_RECORDS, *CHAT_RECORDS]
    services = Services(
        config=config,
        store=store,
        platforms=by_name,
        catalog=catalog,
        toolkit=replace(kit, agents=definitions.agents, skills=definitions.skills),
        commands=Registry(()),
        redact=redact,
        definitions=definitions,
        outages=OutageLog(),
        mcp=McpServers(tables.mcp, config.folder),
        executors=executors,
        sessions=sessions,
        session_editor=SessionEditor(sessions, approvals, records),
        eraser=Eraser(store, records, sessions.labels),
        access=access,
        bindings=bindings,
        binding_editor=BindingEditor(config, bindings, access, store),
        budgets=Budgets(store, tables, access.programs, events),
        approvals=approvals,
        events=events,
        health=Health(),
    )
    modules = _feature_modules().items()
    built = {name: each.feature(services) for name, each in modules if hasattr(each, "feature")}
    for feature in (*built.values(), *unmoved_in_services(config, built)):
        access.programs.update({program.id: program for program in feature.programs})
        records += feature.records
        sessions.labels.update(feature.session_labels)
        sessions.on_result += [feature.on_result] if feature.on_result else []
    added = _tools_of([*built.values(), *_unmoved(built)])
    added[""] = [*WORKSPACE_TOOLS, *web_tools(tables.web)]
    taken = [*KERNEL_TOOLS, *(tool.name for group in added.values() for tool in group)]
    plugins = load_plugins(config, taken, declared)
    groups.update({"mcp": (), "plugins": plugins.tools, **added})
    tool_names += [tool.name for group in groups.values() for tool in group]
    listed = [*built.values(), *unmoved_in_chat(services, built)]
    built_in = BuiltInCommands(services, [each.on_retry for each in listed if each.on_retry])
    built_in.register(command for each in listed for command in each.commands)
    DeclaredCommands(services).register(plugins.commands)
    extensions = Extensions(built, plugins)
    services.extensions.append(extensions)
    return services, extensions


def _tools_of(features: Iterable[Feature]) -> dict[str, list[Tool]]:
    """Sort groups and their tools by name, since providers cache a request by its exact start."""
    groups: dict[str, list[Tool]] = {}
    for feature in features:
        for group, tools in feature.tools.items():
            groups[group] = sorted([*groups.get(group, ()), *tools], key=lambda tool: tool.name)
    return dict(sorted(groups.items()))


def _unmoved(built: Mapping[str, Feature]) -> Iterator[Feature]:
    if "memory" not in built:
        yield Feature(tools={"chat": import_module("trunkline.bot.features.memory").TOOLS})
    if "schedules" not in built:
        yield Feature(tools={"chat": import_module("trunkline.bot.features.schedules.tool").TOOLS})
    if "files" not in built:
        yield Feature(tools={"files": [import_module("trunkline.bot.features.files").SEND_FILE]})


def platforms_of(config: Config) -> list[Platform]:
    return [
        Platform(
            name=name,
            adapter=(adapter := settings.build(name)),
            allow=settings.allow
            and tuple(
                platform_info(settings.platform).spell(each.removeprefix(f"{name}:"))
                for each in settings.allow
            ),
            scope=settings.scope,
            follow_threads=settings.follow_threads,
            stream=settings.stream and type(adapter).edit is not Adapter.edit,
            rate_limit=settings.rate_limit,
        )
        for name, settings in config.adapters.items()
    ]


def has_several_workspaces(config: Config, platforms: Iterable[Platform]) -> bool:
    """Those of the config count even in a process that has connected to only one of them."""
    names = {each.name for each in platforms if each.adapter.traits.workspace}
    kinds = {table.platform for name, table in config.adapters.items() if name in names}
    return sum(table.platform in kinds for table in config.adapters.values()) > 1


def rule_warnings(
    config: Config, kit: Toolkit, mcp_tools: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str]]:
    """Each rule that can match nothing, and so would pass for a guard, with what to do about it.

    `mcp_tools` has the names of the tools of each server that has been asked.
    """
    tables = config.tables
    written: dict[str, Rules] = {
        **{f"agent {name} permissions": agent.permissions for name, agent in kit.agents.items()},
        "permissions": tables.permissions,
        "approvals.by": {key.lower(): "ask" for key in tables.approvals.by},
    }
    heard = [name for names in mcp_tools.values() for name in names]
    unheard = tuple(name.lower() for name in tables.mcp if name not in mcp_tools)
    for place, rules in written.items():
        # A server that has not answered may have any tool, and `websearch` only awaits a provider.
        absent = [key for key in rules if key.startswith(unheard) or key == "websearch"]
        named = [replace(todo, spec=replace(todo.spec, name=name)) for name in (*heard, *absent)]
        for rule, fix in idle_rules(rules, [*every_tool(kit), *named]):
            yield f"{place} {rule}", f"This rule decides nothing. {fix}"


def read_catalog(config: Config) -> Catalog:
    try:
        return Catalog(config.tables.providers, config.tables.models)
    except ConfigError as error:
        raise ConfigError(f"{config.source}: {error}") from None


def redactor(config: Config, catalog: Catalog) -> Redactor:
    fixed = [*secrets_in([config.tables, config.adapters, config.secrets]), *catalog.secrets()]
    providers = config.tables.providers.values()
    return Redactor(fixed, [each.fetched_keys for each in providers if each.api_key_command])


@dataclass(frozen=True, slots=True)
class _Checks:
    """A misspelt name would otherwise fail much later or, in a rule, guard nothing."""

    config: Config
    kit: Toolkit
    catalog: Catalog

    def config_tables(self, features: Iterable[Feature]) -> None:
        tables, source = self.config.tables, self.config.source
        self._model(tables.bot.title_model, f"{source}: bot.title_model")
        for feature in features:
            for key, model in feature.models.items():
                self._model(model, f"{source}: {key}")
        self._tools(tables.permissions, f"{source}: permissions")
        self._tools(tables.approvals.by, f"{source}: approvals.by")

    def agent(self, agent: Agent, file: Path) -> None:
        self._model(agent.model, f"{file}: model")
        self._tools(agent.tools, f"{file}: tools")
        self._tools(agent.permissions, f"{file}: permissions")
        if agent.toolserver and agent.toolserver not in self.config.tables.toolservers:
            table = f"[toolservers.{agent.toolserver}]"
            raise ConfigError(f"{file}: toolserver: the config has no {table}. Add it.")

    def _tools(self, names: Iterable[object], place: str) -> None:
        check_tool_names(names, self.kit, place, [name.lower() for name in self.config.tables.mcp])

    def _model(self, name: object, place: str) -> None:
        if isinstance(name, str):
            self.catalog.known(name, place)


def make_private(config: Config) -> None:  # transitional
    config.make_data_dir()
