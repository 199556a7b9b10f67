"""What stands in for the bot when a program runs an agent: its config, and its host."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from trunkline.agents.agent import Agent
from trunkline.agents.events import Event
from trunkline.agents.executors.protocol import Executor
from trunkline.agents.log.entries import Ask, Compacted
from trunkline.agents.log.journal import Journal
from trunkline.agents.messages import Message
from trunkline.agents.models.catalog import Catalog, ready
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.agents.permissions import Rules
from trunkline.agents.skills import read_skills
from trunkline.agents.toolbox import check_tool_names
from trunkline.agents.tools.tool import Tool
from trunkline.agents.tools.web.settings import WebSettings
from trunkline.agents.tools.web.tools import web_tools
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.agents.turn import Assignment, Toolkit, Turn
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import Settings, read_settings


class _Tables(Settings):
    permissions: Rules = Field(default_factory=dict)
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    models: dict[str, ModelSettings] = Field(default_factory=dict)


class Program:
    """A `Session`'s arguments, checked as a config would be."""

    def __init__(
        self,
        agent: Agent,
        subagents: Sequence[Agent],
        skills: str | Path | None,
        tables: Mapping[str, object],
    ) -> None:
        settings = read_settings(_Tables, {k: v for k, v in tables.items() if v}, "Session")
        if skills and not Path(skills).is_dir():
            raise ConfigError(f"Session: skills: there is no folder {skills}.")
        # These two are offered only where there are skills and subagents.
        self.agent = _checked(replace(agent, tools=[*agent.tools, "skill", "task"]))
        self.catalog = Catalog(settings.providers, settings.models)
        self.kit = Toolkit(
            agents={s.name.lower(): _checked(replace(s, mode="subagent")) for s in subagents},
            tools={"": [*WORKSPACE_TOOLS, *web_tools(WebSettings())]},
            skills=read_skills(Path(skills)) if skills else {},
            rules=settings.permissions,
        )
        agents = (agent, *subagents)
        own = [tool for each in agents for tool in each.tools if isinstance(tool, Tool)]
        with_own = replace(self.kit, tools={**self.kit.tools, "own": own})
        check_tool_names(settings.permissions, with_own, "Session: permissions")
        for each in agents:
            check_tool_names(each.tools, self.kit, f"{each.name}: tools")
            check_tool_names(each.permissions, with_own, f"{each.name}: permissions")


def _checked(agent: Agent) -> Agent:
    rules = read_settings(_Tables, {"permissions": agent.permissions}, agent.name).permissions
    return replace(agent, permissions=rules)


class ProgramHost:
    """Seats agents, and follows what one run adds to its session."""

    def __init__(
        self,
        journal: Journal,
        catalog: Catalog,
        executor: Executor,
        cwd: Path,
        listener: Callable[[Event], None] | None,
    ) -> None:
        self.added: list[Message] = []
        self._journal = journal
        self._catalog = catalog
        self._executor = executor
        self._cwd = cwd
        self._listener = listener
        self._seen = len(journal.state.history)
        self._tasks = 0

    def emit(self, session: str, event: Event) -> None:
        if session != self._journal.log.id:
            return
        history = self._journal.state.history
        if not isinstance(event, Compacted):
            self.added += history[self._seen :]
        self._seen = len(history)
        if self._listener:
            self._listener(event)

    async def seat(self, subagent: Agent, parent: Turn | None) -> Assignment:
        if parent and not subagent.model:
            return replace(parent.seat, agent=subagent)
        model = subagent.model or self._catalog.default()
        models = self._catalog.chain(model) if isinstance(model, str) else [model]
        await ready(models[0])
        return Assignment(agent=subagent, models=models, executor=self._executor, cwd=self._cwd)

    async def ask(self, ask: Ask) -> None:
        """The program is always there to ask."""

    async def count_task(self, limit: int) -> bool:
        self._tasks += 1
        return self._tasks <= limit

    def start_task(self, parent: Turn, child: int, subagent: Agent, prompt: str) -> bool:
        return False  # there is no inbox to wake the session through
