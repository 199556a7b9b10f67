"""The parts of a running bot, which turns and commands are served with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.turn import Toolkit
from trunkline.bot.chat.declarations.plugins import Plugins
from trunkline.bot.config.load import Config
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals import Approvals
from trunkline.bot.services.binding_editor import BindingEditor
from trunkline.bot.services.binding_reader import BindingReader
from trunkline.bot.services.budgets.meter import Budgets
from trunkline.bot.services.definitions import Definitions
from trunkline.bot.services.erasure.eraser import Eraser
from trunkline.bot.services.events import Events
from trunkline.bot.services.session_editor import SessionEditor
from trunkline.bot.services.sessions import Sessions
from trunkline.bot.store.protocol import BackEnd

if TYPE_CHECKING:
    from trunkline.bot.services.commands import Registry


@dataclass(slots=True)
class Health:
    """Says how this process is doing. Whatever runs the bot keeps it up to date."""

    is_serving: bool = False
    can_write: Callable[[], bool] = lambda: False
    """Whether the store took this replica's last routine write."""
    listens: Callable[[str], bool] = lambda adapter: False
    """Whether this replica should be receiving the messages of the adapter of that name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    config: Config
    store: BackEnd
    platforms: dict[str, Platform]
    catalog: Catalog
    toolkit: Toolkit
    commands: "Registry"
    redact: Redact
    definitions: Definitions
    mcp: McpServers
    executors: Mapping[str | None, BotExecutor]
    """By toolserver. None is this machine."""
    sessions: Sessions
    session_editor: SessionEditor
    eraser: Eraser
    access: Access
    bindings: BindingReader
    binding_editor: BindingEditor
    budgets: Budgets
    approvals: Approvals
    outages: OutageLog
    events: Events
    health: Health

    # All that follows is on its way out.
    extensions: list[Any] = field(default_factory=list)

    @property
    def plugins(self) -> Plugins:
        plugins: Plugins = self.extensions[0].plugins
        return plugins

    @property
    def kit(self) -> Toolkit:
        return self.toolkit

    @property
    def choices(self) -> BindingReader:
        return self.bindings

    @property
    def changes(self) -> BindingEditor:
        return self.binding_editor
