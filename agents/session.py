"""Runs an agent inside a program of your own, with no bot and no config."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from trunkline.agents.agent import Agent
from trunkline.agents.compaction import compact
from trunkline.agents.events import Event
from trunkline.agents.executors.local import LocalExecutor
from trunkline.agents.executors.protocol import Executor
from trunkline.agents.log.entries import Ask, Compacted, Decided
from trunkline.agents.log.journal import Journal
from trunkline.agents.log.lines import LogStore, open_log
from trunkline.agents.loop import advance, stop
from trunkline.agents.media import sniff
from trunkline.agents.messages import Message
from trunkline.agents.meter import NoLimits
from trunkline.agents.models.catalog import Catalog, ready
from trunkline.agents.models.protocol import Model
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.agents.permissions import Rules
from trunkline.agents.result import Result, result_of
from trunkline.agents.schemas import model_check, unfenced
from trunkline.agents.skills import read_skills
from trunkline.agents.toolbox import check_tool_names
from trunkline.agents.tools.tool import Tool
from trunkline.agents.tools.web.settings import WebSettings
from trunkline.agents.tools.web.tools import web_tools
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.agents.turn import EXIT_NUDGE, PRUNING_NOTE, Assignment, Goal, Toolkit, Turn
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bindings.settings import Settings, read_settings

_Listener = Callable[[Event], None]
_Opening = Callable[[Turn], Awaitable[None]]


class Session:
    """One conversation with an agent. Open it with `async with`. Its calls run one at a time.

    `messages` start a new log off. `permissions`, `providers` and `models` are the config's
    tables, and a call that is left at "ask" suspends the run. `nudges` and `nudge` apply to
    `until_exit`, and `nudges` also to answers that do not fit `output`.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        log: LogStore | None = None,
        messages: Sequence[Message] = (),
        cwd: str | Path = ".",
        executor: Executor | None = None,
        subagents: Sequence[Agent] = (),
        skills: str | Path | None = None,
        permissions: Mapping[str, object] | None = None,
        providers: Mapping[str, object] | None = None,
        models: Mapping[str, object] | None = None,
        pruning_note: str = PRUNING_NOTE,
        nudges: int = 2,
        nudge: str = EXIT_NUDGE,
        turn_seconds: float | None = 3600,
    ) -> None:
        tables = {"permissions": permissions, "providers": providers, "models": models}
        settings = read_settings(_Tables, {k: v for k, v in tables.items() if v}, "Session")
        if skills and not Path(skills).is_dir():
            raise ConfigError(f"Session: skills: there is no folder {skills}.")
        if isinstance(log, str | Path):
            raise ConfigError("Session: log is a LogStore, with read and append, and not a path.")
        messages = tuple(messages or ())
        if not all(isinstance(each, Message) for each in messages):
            raise ConfigError("Session: messages holds UserMessage and AssistantMessage objects.")
        # These two are offered only where there are skills and subagents.
        self._agent = _checked(replace(agent, tools=[*agent.tools, "skill", "task"]))
        self._catalog = Catalog(settings.providers, settings.models)
        self._toolkit = Toolkit(
            agents={s.name.lower(): _checked(replace(s, mode="subagent")) for s in subagents},
            tools={"": [*WORKSPACE_TOOLS, *web_tools(WebSettings())]},
            skills=read_skills(Path(skills)) if skills else {},
            rules=settings.permissions,
            pruning_note=pruning_note,
            turn_seconds=turn_seconds,
        )
        _check_names(self._toolkit, (agent, *subagents))
        self._cwd = Path(cwd).resolve()
        self._executor = executor or LocalExecutor()
        self._store = log
        self._messages = messages
        self._goal = Goal(nudges=nudges, nudge=nudge)
        self._output: type[BaseModel] | None = None
        self._opened: Journal | None = None
        self._busy = asyncio.Lock()

    async def __aenter__(self) -> Self:
        if not self._opened:
            self._opened = await Journal.open(await open_log(self._store), self._messages)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._catalog.__aexit__(*exception)

    @property
    def history(self) -> Sequence[Message]:
        """What the model is sent."""
        return tuple(self._journal.state.history)

    async def run(
        self,
        prompt: str | None = None,
        *,
        files: Sequence[str | Path] = (),
        output: type[BaseModel] | None = None,
        until_exit: bool = False,
    ) -> Result:
        """Answer a prompt. With none, finish the log's last turn, or say again how it ended."""
        return await self._advance(partial(self._begin, prompt, files, output, until_exit))

    async def stream(
        self,
        prompt: str | None = None,
        *,
        files: Sequence[str | Path] = (),
        output: type[BaseModel] | None = None,
        until_exit: bool = False,
    ) -> AsyncGenerator[Event | Result, None]:
        """As `run`, but yields this session's events as they come, and last the result."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        begin = partial(self._begin, prompt, files, output, until_exit)
        running = asyncio.create_task(self._advance(begin, events.put_nowait))
        running.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield running.result()
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def resume(self, *, approve: bool, text: str = "", ask: str | None = None) -> Result:
        """Decide what a suspended run waits for, or only the one with the ID `ask`, and go on.

        `text` is the answer to a question, or the reason for a denial.
        """

        async def decide(turn: Turn) -> None:
            asks = [each for each in turn.state.asks if ask in (None, each.id)]
            if not asks:
                raise TrunklineError("Nothing like that is waiting for a decision.")
            for each in asks:
                turn.record(Decided(ask=each.id, approved=approve, text=text, person=turn.person))

        return await self._advance(decide)

    async def compact(self, keep: str = "") -> int:
        """Summarise the history now. Returns about how many tokens that freed."""
        async with self._busy:
            turn = await self._turn(_Host(self._journal, self._catalog))
            done = await compact(turn, focus=keep, thorough=True)
            await self._journal.log.flush()
        return done.freed_tokens if done else 0

    @property
    def _journal(self) -> Journal:
        if not self._opened:
            raise TrunklineError("Open the session first: `async with Session(agent) as session`.")
        return self._opened

    async def _begin(
        self,
        prompt: str | None,
        files: Sequence[str | Path],
        output: type[BaseModel] | None,
        until_exit: bool,
        turn: Turn,
    ) -> None:
        if not isinstance(prompt, str | None):
            raise ConfigError("A prompt is a str. Give earlier messages as messages=.")
        if output and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise ConfigError("`output` is a class that derives from pydantic's BaseModel.")
        if files and isinstance(files, str | Path):
            raise ConfigError("`files` is a list of paths. Put this one in a list.")
        if files and prompt is None:
            raise TrunklineError("Files go with a prompt. Give one.")
        if files and not turn.model.vision:
            raise ConfigError(f"{turn.model.name} cannot see images or PDFs.")
        if prompt is None and not (turn.state.running or turn.state.ended):
            raise TrunklineError("There is no turn to carry on. Give a prompt.")
        read = [sniff(p.name, await asyncio.to_thread(p.read_bytes)) for p in map(Path, files)]
        turn.goal = self._goal = replace(
            self._goal,
            schema=output.model_json_schema() if output else None,
            check=model_check(output) if output else None,
            until_exit=until_exit,
        )
        self._output = output
        if prompt is not None:
            turn.begin(prompt, media=turn.keep(read))

    async def _turn(self, host: "_Host") -> Turn:
        agent, executor = self._agent, self._executor
        models = await host.models(agent.model or self._catalog.default())
        return Turn(
            journal=self._journal,
            assignment=Assignment(agent=agent, models=models, executor=executor, cwd=self._cwd),
            toolkit=self._toolkit,
            host=host,
            meter=NoLimits(),
            person="program",
            goal=self._goal,
        )

    async def _advance(self, opening: _Opening, listener: _Listener | None = None) -> Result:
        async with self._busy:
            host = _Host(self._journal, self._catalog, listener)
            turn = await self._turn(host)
            await opening(turn)
            try:
                await advance(turn)
            except asyncio.CancelledError:
                stop(turn)
                raise
            finally:
                await turn.journal.log.flush()
            result = replace(result_of(turn.state, turn.usage), messages=tuple(host.added))
            answered = result.status in ("completed", "exited")
            if self._output and answered and not model_check(self._output)(result.answer):
                output = self._output.model_validate_json(unfenced(result.answer))
                return replace(result, output=output)
            return result


class _Tables(Settings):
    permissions: Rules = Field(default_factory=dict)
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    models: dict[str, ModelSettings] = Field(default_factory=dict)


def _check_names(toolkit: Toolkit, agents: Sequence[Agent]) -> None:
    """Refuse a misspelt tool in the rules or in an agent, as a config's would be refused."""
    own = [tool for each in agents for tool in each.tools if isinstance(tool, Tool)]
    with_own = replace(toolkit, tools={**toolkit.tools, "own": own})
    check_tool_names(toolkit.rules, with_own, "Session: permissions")
    for each in agents:
        check_tool_names(each.tools, toolkit, f"{each.name}: tools")
        check_tool_names(each.permissions, with_own, f"{each.name}: permissions")


def _checked(agent: Agent) -> Agent:
    rules = read_settings(_Tables, {"permissions": agent.permissions}, agent.name).permissions
    return replace(agent, permissions=rules)


class _Host:
    """Gives agents their models, and follows what one run adds to its session."""

    def __init__(
        self, journal: Journal, catalog: Catalog, listener: _Listener | None = None
    ) -> None:
        self.added: list[Message] = []
        self._journal = journal
        self._catalog = catalog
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

    async def models(self, model: str | Model) -> list[Model]:
        """List a model and its fallbacks, with the first one ready to answer."""
        models = self._catalog.chain(model) if isinstance(model, str) else [model]
        await ready(models[0])
        return models

    async def assign(self, subagent: Agent, parent: Turn) -> Assignment:
        models = await self.models(subagent.model) if subagent.model else parent.assignment.models
        return replace(parent.assignment, agent=subagent, models=models)

    async def ask(self, ask: Ask) -> None:
        """Let the call wait, since the program can always be asked."""

    async def count_task(self, limit: int) -> bool:
        self._tasks += 1
        return self._tasks <= limit

    def start_task(self, parent: Turn, child: int, subagent: Agent, prompt: str) -> bool:
        return False  # there is no inbox to wake the session through
