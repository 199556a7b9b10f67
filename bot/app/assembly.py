"""Putting a bot's parts together from its config, and checking that they fit."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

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
from trunkline.agents.tools.web.tools import web_tools
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.agents.turn import Toolkit
from trunkline.bindings.delivery import platform_id
from trunkline.bindings.errors import ConfigError
from trunkline.bot.chat.declarations.plugins import Declared, Plugins, load_plugins
from trunkline.bot.chat.turns.drafts import Drafts
from trunkline.bot.config.load import Config
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.redaction import Redactor, secrets_in
from trunkline.bot.errors import StoreError
from trunkline.bot.features import memory
from trunkline.bot.features.files import SEND_FILE
from trunkline.bot.features.hooks.checks import check_hooks
from trunkline.bot.features.schedules import tool as schedule
from trunkline.bot.services.access import Access, program_roles
from trunkline.bot.services.approvals import Approvals
from trunkline.bot.services.binding_editor import BindingEditor
from trunkline.bot.services.binding_reader import BindingReader
from trunkline.bot.services.budgets.meter import Budgets
from trunkline.bot.services.definitions import Definitions
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions.stored import Sessions
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import BackEnd

logger = logging.getLogger(__name__)

_OURS = ("trunkline.db", "workspace", "chat-history", "shell-history", "conversations.lock")


@asynccontextmanager
async def assemble(
    config: Config,
    platforms: Sequence[Platform] = (),
    *,
    sandbox: bool = False,
    store: BackEnd | None = None,
    declared: Iterable[Declared] = (),
) -> AsyncIterator[Services]:
    """`store` stands in for the one that the config names, and `declared` is a `Bot`'s own."""
    tables, by_name = config.tables, {platform.name: platform for platform in platforms}
    catalog = read_catalog(config)
    store = store or open_store(config.store_url, tables.store.prefix)
    kit, plugins = _kit(config, redactor(config, catalog), declared)
    checks = _Checks(config, kit, catalog)
    checks.config_tables()
    tools = [tool.name for group in kit.tools.values() for tool in group]
    installed = Installed(tools, tables.mcp, catalog.canonical)
    definitions = Definitions(config, store, checks.agent, installed)
    kit = replace(kit, agents=definitions.agents, skills=definitions.skills)
    if definitions.read():
        BindingReader(
            config, definitions, catalog, store
        )  # a wrong name stops it before a store is made
    for warning in config.warnings:
        logger.warning("%s", warning)
    make_private(config)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(store)
        await stack.enter_async_context(catalog)
        await definitions.refresh()
        choices = BindingReader(config, definitions, catalog, store)
        check_hooks(config, choices, kit)
        for rule, warning in rule_warnings(config, kit, {}):
            logger.warning("%s: %s", rule, warning)
        hidden = [config.data_dir, config.store_file, *config.files]
        local = LocalExecutor(tables.shell, sandbox=sandbox, create_cwd=True, hidden=hidden)
        executors: dict[str | None, BotExecutor] = {None: local}
        for name, settings in tables.toolservers.items():
            from trunkline.agents.executors.remote import RemoteExecutor  # it imports aiohttp

            executors[name] = await stack.enter_async_context(RemoteExecutor(settings))
        several = has_several_workspaces(config, platforms)
        access = Access(
            config.owners, by_name, store, program_roles(tables), several_workspaces=several
        )
        yield Services(
            config=config,
            store=store,
            platforms=by_name,
            catalog=catalog,
            kit=kit,
            plugins=plugins,
            definitions=definitions,
            outages=(outages := OutageLog()),
            drafts=Drafts(store, outages),
            mcp=McpServers(tables.mcp, config.folder),
            executors=executors,
            sessions=Sessions(store),
            access=access,
            choices=choices,
            changes=BindingEditor(config, choices, access, store),
            budgets=Budgets(store, tables),
            approvals=Approvals(tables.approvals, access, by_name, store),
        )


def platforms_of(config: Config) -> list[Platform]:
    return [
        Platform(
            name=name,
            adapter=(adapter := settings.build(name)),
            allow=settings.allow
            and tuple(
                platform_id(settings.platform, each.removeprefix(f"{name}:"))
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


def _kit(config: Config, redact: Redactor, declared: Iterable[Declared]) -> tuple[Toolkit, Plugins]:
    tables = config.tables
    built_in = [*WORKSPACE_TOOLS, *web_tools(tables.web)]
    chat = [*memory.TOOLS, *schedule.TOOLS]
    taken = [*KERNEL_TOOLS, *(tool.name for tool in (*built_in, *chat, SEND_FILE))]
    plugins = load_plugins(config, taken, declared)
    kit = Toolkit(
        agents={},
        tools={
            "mcp": (),
            "plugins": plugins.tools,
            "chat": chat,
            "files": [SEND_FILE],
            "": built_in,
        },
        skills={},
        rules=tables.permissions,
        turn_seconds=tables.limits.turn_seconds,
        redact=redact,
    )
    return kit, plugins


@dataclass(frozen=True, slots=True)
class _Checks:
    """A misspelt name would otherwise fail much later or, in a rule, guard nothing."""

    config: Config
    kit: Toolkit
    catalog: Catalog

    def config_tables(self) -> None:
        tables, source = self.config.tables, self.config.source
        self._model(tables.bot.title_model, f"{source}: bot.title_model")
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


def make_private(config: Config) -> None:
    try:
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that has other things in it, such as a home, is not ours to close.
        if all(each.name.startswith(_OURS) for each in config.data_dir.iterdir()):
            config.data_dir.chmod(0o700)
        config.store_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        key = "bot.data_dir or store.url" if config.tables.store.url else "bot.data_dir"
        raise StoreError(
            f"{error.filename} cannot hold the bot's data: {cause}. Set {key}."
        ) from None
