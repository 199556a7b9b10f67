"""Gathers what the layers above are built from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.turn import Toolkit
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import Config
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.names import Names
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.redaction import Redactor
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals import Approvals
from trunkline.bot.services.binding_editor import BindingEditor
from trunkline.bot.services.binding_reader import BindingReader
from trunkline.bot.services.budgets.meter import Budgets
from trunkline.bot.services.commands import Registry
from trunkline.bot.services.definitions import Definitions
from trunkline.bot.services.documents import Documents
from trunkline.bot.services.erasure.eraser import Eraser
from trunkline.bot.services.events import Events
from trunkline.bot.services.groups import Groups
from trunkline.bot.services.handlers import EventHandler
from trunkline.bot.services.rules.rulebook import Rulebook
from trunkline.bot.services.session_editor import SessionEditor
from trunkline.bot.services.sessions import Sessions
from trunkline.bot.store.protocol import BackEnd, Clock


@dataclass(slots=True)
class Health:
    """Says how this process is doing. Whatever runs the bot keeps it up to date."""

    is_serving: bool = False
    is_stopping: bool = False
    """Whether it is shutting down, and only lets what is under way finish."""
    can_write: Callable[[], bool] = lambda: False
    """Whether the store took this replica's last routine write."""
    listens: Callable[[str], bool] = lambda adapter: False
    """Whether this replica should be receiving the messages of the adapter of that name."""


@value_class(kw_only=True)
class Services:
    """Offers every service of one bot to a constructor, or to a feature's `feature`.

    Take the pieces that you need, and keep those, never this. Do not use them there yet: the store
    is not open, and the agents, tools, commands and handlers are filled in afterwards.
    """

    config: Config
    store: BackEnd
    platforms: dict[str, Platform]
    """By adapter. A command of the CLI adds one only when it has something to post there."""

    catalog: Catalog
    definitions: Definitions
    documents: Documents
    toolkit: Toolkit
    mcp: McpServers
    executors: Mapping[str | None, BotExecutor]
    """By toolserver. None is this machine."""
    commands: Registry
    handlers: list[EventHandler]

    access: Access
    groups: Groups
    names: Names
    rules: Rulebook
    approvals: Approvals
    bindings: BindingReader
    binding_editor: BindingEditor
    budgets: Budgets
    sessions: Sessions
    session_editor: SessionEditor
    eraser: Eraser

    redact: Redactor
    events: Events
    outages: OutageLog
    health: Health

    @property
    def clock(self) -> Clock:
        """Give the store's clock. Use it for any time that a test could want to move."""
        return self.store.clock
