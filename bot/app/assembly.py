"""Builds a bot from its config, its features and its plugins, and checks that they fit.

`build_bot` only constructs. `open_bot` then reads the agents' files, checks every name, and opens
the store.
"""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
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
from trunkline.agents.tools.builtin import todo
from trunkline.agents.tools.tool import Tool
from trunkline.agents.tools.web.tools import web_tools
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.agents.turn import Toolkit
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.values import value_class
from trunkline.bot.app import features
from trunkline.bot.app.records import core_records
from trunkline.bot.chat.commands.builtin import BuiltInCommands
from trunkline.bot.chat.commands.declared import DeclaredCommands
from trunkline.bot.chat.context.contexts import Contexts
from trunkline.bot.chat.context.tools import ToolContexts
from trunkline.bot.chat.declarations.decorators import Declared
from trunkline.bot.chat.declarations.plugins import Plugins, load_plugins
from trunkline.bot.chat.handlers.handlers import Handlers
from trunkline.bot.chat.handlers.running import HandlerRunner
from trunkline.bot.config.load import Config, Unset, read_config
from trunkline.bot.config.tables import Table
from trunkline.bot.config.zones import moment
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.names import Names
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.redaction import Redactor, secrets_in
from trunkline.bot.engine.shelves import StoreShelf
from trunkline.bot.engine.work import WorkKind
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals import Approvals
from trunkline.bot.services.approvals.deciders import Deciders
from trunkline.bot.services.approvals.requests import Nudge, Reach
from trunkline.bot.services.binding_editor import BindingEditor
from trunkline.bot.services.binding_reader import BindingReader
from trunkline.bot.services.budgets.meter import Budgets
from trunkline.bot.services.commands import Registry
from trunkline.bot.services.definitions import Definitions
from trunkline.bot.services.documents import Documents
from trunkline.bot.services.erasure.eraser import Eraser
from trunkline.bot.services.events import Events
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.groups import Groups
from trunkline.bot.services.handlers import EventHandler
from trunkline.bot.services.rules.rulebook import Rulebook
from trunkline.bot.services.services import Health, Services
from trunkline.bot.services.session_editor import SessionEditor
from trunkline.bot.services.sessions import Sessions
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import BackEnd

logger = logging.getLogger(__name__)


@value_class
class Extensions:
    """Holds what is added to the core: the features by name, and the plugins."""

    features: Mapping[str, Feature]
    plugins: Plugins
    handlers: Handlers
    work: Sequence[WorkKind[Any]]
    """The kinds of work of every feature, and of the handlers."""

    def check(self) -> None:
        """Let each feature check its config against the agents and tools."""
        for feature in self.features.values():
            feature.check()

    def check_to_serve(self) -> None:
        """Raise `ConfigError` for a handler or a table that could never work as it is served."""
        self.handlers.check()
        for feature in self.features.values():
            feature.check_to_serve()

    async def clear_derived(self) -> None:
        """Let each feature drop its copies of what has just been erased or deleted."""
        for feature in self.features.values():
            if feature.on_removal:
                await feature.on_removal()

    async def prepare(self) -> None:
        """Check the handlers and each feature, and let them store what `serve` needs."""
        self.check_to_serve()
        await self.handlers.prepare()
        for feature in self.features.values():
            if feature.prepare:
                await feature.prepare()


def load_config(file: str | Path | None = None, unset: Unset | None = None) -> Config:
    """Read the config, with the tables of the listed features."""
    return read_config(file, unset, feature_tables())


def feature_tables() -> tuple[Table[Any], ...]:
    """List the tables of the listed features, each once even if several share it."""
    listed = (getattr(module, "TABLES", ()) for module in _feature_modules().values())
    return tuple(dict.fromkeys(chain.from_iterable(listed)))


def _feature_modules() -> dict[str, ModuleType]:
    return {name: import_module(f"trunkline.bot.features.{name}") for name in features.FEATURES}


@asynccontextmanager
async def open_bot(
    config: Config,
    platforms: Sequence[Platform] = (),
    *,
    sandbox: bool = False,
    store: BackEnd | None = None,
    declared: Iterable[Declared] = (),
) -> AsyncIterator[tuple[Services, Extensions]]:
    """Build a bot, check it, and keep its store and its connections open while the block runs."""
    services, extensions = build_bot(
        config, platforms, sandbox=sandbox, store=store, declared=declared
    )
    _check_names(config, services.toolkit, services.catalog, extensions)
    if services.definitions.read():  # a wrong name stops it before a store is made
        services.bindings.load()
        services.rules.check()
    for warning in config.warnings:
        logger.warning("%s", warning)
    config.make_data_dir()
    async with services.store, services.catalog, AsyncExitStack() as stack:
        await services.definitions.refresh()
        services.bindings.load()
        services.rules.check()
        extensions.check()
        idle = chain(rule_warnings(config, services.toolkit, {}), services.rules.idle())
        for rule, warning in idle:
            logger.warning("%s: %s", rule, warning)
        stack.push_async_callback(extensions.handlers.arrivals.close)
        for executor in services.executors.values():
            if isinstance(executor, AbstractAsyncContextManager):
                await stack.enter_async_context(executor)
        yield services, extensions


@asynccontextmanager
async def open_services(config: Config) -> AsyncIterator[Services]:
    """Open a bot that will run no turn. It imports plugins only if their tools are named."""
    if config.tables.bot.plugins and _is_complete(config.without_plugins()):
        config = config.without_plugins()
    async with open_bot(config) as (services, _):
        yield services


def build_checked(config: Config, platforms: Sequence[Platform], store: BackEnd) -> Services:
    """Build a bot that is only to judge, and check its names. It leaves the store untouched."""
    services, extensions = build_bot(config, platforms, store=store)
    _check_names(config, services.toolkit, services.catalog, extensions)
    services.definitions.read(strictly=True)
    services.rules.check()
    return services


def _is_complete(config: Config) -> bool:
    """Say whether the bot has every tool that its config and its agents' files name."""
    services, extensions = build_bot(config)
    try:
        _check_names(config, services.toolkit, services.catalog, extensions)
        if not services.definitions.read() or services.definitions.warnings:
            return False
        services.bindings.load()
        services.rules.check()
        extensions.check()
    except ConfigError:
        return False
    return not any(rule_warnings(config, services.toolkit, {}))


def build_bot(
    config: Config,
    platforms: Sequence[Platform] = (),
    *,
    sandbox: bool = False,
    store: BackEnd | None = None,
    declared: Iterable[Declared] = (),
) -> tuple[Services, Extensions]:
    """Construct the services, then the features from them, and plug the features in.

    `store` stands in for the one that the config names, and `declared` is a `Bot`'s own.
    """
    shared = _Shared()
    store = store or open_store(config.store_url, config.tables.store.prefix)
    for platform in platforms:
        platform.adapter.keep_on(StoreShelf(store, platform.name))
    services = _build_services(config, platforms, sandbox, store, shared)
    built: dict[str, Feature] = {
        name: module.feature(services) for name, module in _feature_modules().items()
    }

    for feature in built.values():
        for group, tools in feature.tools.items():
            shared.add_tools(group, tools)
        shared.records += feature.records
        shared.work += feature.work
        services.access.programs.update({program.id: program for program in feature.programs})
        if feature.trigger:
            services.access.triggers.append(feature.trigger)
        services.documents.readers.update(feature.readers)
        services.sessions.titles = feature.titles or services.sessions.titles
        services.sessions.finder = feature.find_sessions or services.sessions.finder
        if feature.on_result:
            services.sessions.on_result.append(feature.on_result)
        if feature.sources:
            services.sessions.sources.append(feature.sources)
    shared.add_tools("", [*WORKSPACE_TOOLS, *web_tools(config.tables.web)])
    plugins = load_plugins(config, [*KERNEL_TOOLS, *shared.tool_names], declared)
    shared.add_tools("plugins", plugins.tools)
    contexts = Contexts(services, plugins)
    supply = ToolContexts(services, contexts).supply
    for listed in shared.tools.values():
        listed[:] = map(supply, listed)

    services.commands.add(*BuiltInCommands(services, built.values()).commands)
    runner = HandlerRunner(services, contexts)
    commands = DeclaredCommands(services, runner)
    handlers = Handlers(services, plugins, runner, built.values())
    for own in plugins.handlers:
        if own.trigger.kind == "command":
            commands.add(own)
    shared.work += handlers.work
    services.approvals.has_workflows = any(each.is_workflow for each in plugins.handlers)
    return services, Extensions(built, plugins, handlers, shared.work)


class _Shared:
    """Holds the lists that the services are given at once, and that features then add to."""

    def __init__(self) -> None:
        # Of two tools with one name, the later group's is used, so no server replaces ours.
        self.tools: dict[str, list[Tool]] = {"mcp": [], "plugins": []}
        self.tool_names: list[str] = []
        self.records = core_records()
        self.work: list[WorkKind[Any]] = []

    def add_tools(self, group: str, tools: Sequence[Tool]) -> None:
        """Add tools, each of which takes the place of any earlier one of its name."""
        names = {tool.name for tool in tools}
        for earlier in self.tools.values():
            earlier[:] = [tool for tool in earlier if tool.name not in names]
        self.tools.setdefault(group, []).extend(tools)
        self.tool_names += [tool.name for tool in tools]


def _build_services(
    config: Config, platforms: Sequence[Platform], sandbox: bool, store: BackEnd, shared: _Shared
) -> Services:
    tables, by_name = config.tables, {platform.name: platform for platform in platforms}
    catalog = read_catalog(config)
    redact = redactor(config, catalog)
    toolkit = Toolkit(
        agents={},
        tools=shared.tools,
        skills={},
        rules=tables.permissions,
        turn_seconds=tables.limits.turn_seconds,
        redact=redact,
        local_time=lambda: f"{moment(store.clock(), tables.bot.timezone)} {tables.bot.timezone}",
    )
    check_agent = partial(_check_agent, config, toolkit, catalog)
    installed = Installed(shared.tool_names, tables.mcp, catalog.canonical)
    definitions = Definitions(config, store, check_agent, installed)
    bindings = BindingReader(config, definitions, catalog, store)
    several = has_several_workspaces(config, platforms)
    access = Access(
        config.owners,
        by_name,
        store,
        several_workspaces=several,
        platform_admins=tables.access.platform_admins,
    )
    groups = Groups(tables.groups, config.adapters, by_name, tables.rules)
    sessions, events, commands = Sessions(store), Events(), Registry()
    approvals = Approvals(tables.approvals, Deciders(access, groups, by_name), sessions, store)
    shared.work += [WorkKind(Nudge, approvals.board.nudge), WorkKind(Reach, approvals.board.reach)]
    handlers: list[EventHandler] = []
    toolkit = replace(toolkit, agents=definitions.agents, skills=definitions.skills)
    return Services(
        config=config,
        store=store,
        platforms=by_name,
        catalog=catalog,
        definitions=definitions,
        documents=Documents(),
        toolkit=toolkit,
        mcp=McpServers(tables.mcp, config.folder),
        executors=_executors(config, sandbox),
        commands=commands,
        handlers=handlers,
        access=access,
        groups=groups,
        names=Names(store, by_name, config.adapters, access.name),
        rules=Rulebook(config, access, groups, toolkit, commands, handlers),
        approvals=approvals,
        bindings=bindings,
        binding_editor=BindingEditor(config, bindings, access, store),
        budgets=Budgets(store, tables, access.programs, events, groups),
        sessions=sessions,
        session_editor=SessionEditor(store, sessions, approvals, shared.records, shared.work),
        eraser=Eraser(store, shared.records, sessions, shared.work),
        redact=redact,
        events=events,
        outages=OutageLog(),
        health=Health(),
    )


def _executors(config: Config, sandbox: bool) -> dict[str | None, BotExecutor]:
    hidden = [config.data_dir, config.store_file, *config.files]
    local = LocalExecutor(config.tables.shell, sandbox=sandbox, create_cwd=True, hidden=hidden)
    executors: dict[str | None, BotExecutor] = {None: local}
    for name, settings in config.tables.toolservers.items():
        from trunkline.agents.executors.remote import RemoteExecutor  # it imports aiohttp

        executors[name] = RemoteExecutor(settings)
    return executors


def read_catalog(config: Config) -> Catalog:
    try:
        return Catalog(config.tables.providers, config.tables.models)
    except ConfigError as error:
        raise ConfigError(f"{config.source}: {error}") from None


def redactor(config: Config, catalog: Catalog) -> Redactor:
    """Make the function that removes every configured or fetched secret from a text."""
    fixed = [*secrets_in([config.tables, config.adapters, config.secrets]), *catalog.secrets()]
    providers = config.tables.providers.values()
    fetched = [each.fetched_keys for each in providers if each.api_key_command]
    return Redactor(fixed, fetched, config.live_secrets)


def platforms_of(config: Config) -> list[Platform]:
    """Build the config's adapters, which imports their SDKs."""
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
    """Count the config's workspaces, even those to which this process has not connected."""
    names = {each.name for each in platforms if each.adapter.traits.workspace}
    kinds = {table.platform for name, table in config.adapters.items() if name in names}
    return sum(table.platform in kinds for table in config.adapters.values()) > 1


def _check_names(config: Config, toolkit: Toolkit, catalog: Catalog, added: Extensions) -> None:
    """Refuse a misspelt model or tool, which would fail much later or let a rule guard nothing."""
    tables, source = config.tables, config.source
    for feature in added.features.values():
        for key, model in feature.models.items():
            catalog.known(model, f"{source}: {key}")
    servers = [name.lower() for name in tables.mcp]
    check_tool_names(tables.permissions, toolkit, f"{source}: permissions", servers)
    check_tool_names(tables.approvals.by, toolkit, f"{source}: approvals.by", servers)


def _check_agent(
    config: Config, toolkit: Toolkit, catalog: Catalog, agent: Agent, file: Path
) -> None:
    if isinstance(agent.model, str):
        catalog.known(agent.model, f"{file}: model")
    servers = [name.lower() for name in config.tables.mcp]
    check_tool_names(agent.tools, toolkit, f"{file}: tools", servers)
    check_tool_names(agent.permissions, toolkit, f"{file}: permissions", servers)
    if agent.toolserver and agent.toolserver not in config.tables.toolservers:
        table = f"[toolservers.{agent.toolserver}]"
        raise ConfigError(f"{file}: toolserver: the config has no {table}. Add it.")


def rule_warnings(
    config: Config, toolkit: Toolkit, mcp_tools: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str]]:
    """Find each rule that can match nothing, yet looks like a guard, and say how to mend it.

    `mcp_tools` has the names of the tools of each server that has been asked.
    """
    tables = config.tables
    written: dict[str, Rules] = {
        **{
            f"agent {name} permissions": agent.permissions for name, agent in toolkit.agents.items()
        },
        "permissions": tables.permissions,
        "approvals.by": {key.lower(): "ask" for key in tables.approvals.by},
    }
    listed = [name for names in mcp_tools.values() for name in names]
    unasked = tuple(name.lower() for name in tables.mcp if name not in mcp_tools)
    for place, rules in written.items():
        # A server that has not answered may have any tool, and `websearch` only awaits a provider.
        absent = [key for key in rules if key.startswith(unasked) or key == "websearch"]
        named = [replace(todo, spec=replace(todo.spec, name=name)) for name in (*listed, *absent)]
        for rule, fix in idle_rules(rules, [*every_tool(toolkit), *named]):
            yield f"{place} {rule}", f"This rule decides nothing. {fix}"
