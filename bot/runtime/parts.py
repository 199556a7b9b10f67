"""The parts of a running bot, which turns and commands are served with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from trunkline.agents.events import Event
from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.result import Result
from trunkline.agents.turn import Kit
from trunkline.bot.binding.changes import Changes
from trunkline.bot.binding.choices import Choices
from trunkline.bot.budgets.meter import Budgets
from trunkline.bot.config.load import Config
from trunkline.bot.declarations.definitions import Definitions
from trunkline.bot.declarations.plugins import Plugins
from trunkline.bot.oversight.access import Access
from trunkline.bot.oversight.approvals import Approvals
from trunkline.bot.runtime.complaints import Complaints
from trunkline.bot.runtime.platforms import Platform
from trunkline.bot.sessions.stored import Sessions
from trunkline.bot.store.protocol import BackEnd
from trunkline.bot.turns.drafts import Drafts

Watcher = Callable[[str, Event | Result], None]
"""Hears each event of this process's sessions, and each turn's result once it is stored."""
TurnWatcher = Callable[[str, int, Result], None]
"""Hears of each turn once it is stored: its session, the index of its last entry, its result."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Parts:
    config: Config
    store: BackEnd
    platforms: dict[str, Platform]
    catalog: Catalog
    kit: Kit
    plugins: Plugins
    definitions: Definitions
    drafts: Drafts
    mcp: McpServers
    executors: Mapping[str | None, BotExecutor]
    """By toolserver. None is this machine."""
    sessions: Sessions
    access: Access
    choices: Choices
    changes: Changes
    budgets: Budgets
    approvals: Approvals
    outages: Complaints
    watchers: list[Watcher] = field(default_factory=list)
    turn_watchers: list[TurnWatcher] = field(default_factory=list)
    compact_watchers: list[Callable[[str, int], None]] = field(default_factory=list)
    """Likewise for `/compact`, which is no turn and has no result."""

    def tell(self, session: str, news: Event | Result) -> None:
        for watcher in self.watchers:
            watcher(session, news)
