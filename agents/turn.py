"""Holds everything that one turn works with."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from trunkline.agents.agent import Agent
from trunkline.agents.events import Event
from trunkline.agents.executors.protocol import Executor
from trunkline.agents.log.entries import Ask, Entry, Need, Prompted, Where
from trunkline.agents.log.fold import OpenCall, State
from trunkline.agents.log.journal import Journal
from trunkline.agents.media import Room
from trunkline.agents.messages import NO_USAGE, Media, Usage
from trunkline.agents.meter import Meter
from trunkline.agents.models.protocol import JsonObject, Model, ModelInfo, Thinking
from trunkline.agents.permissions import Rules
from trunkline.agents.skills import Skill
from trunkline.agents.tools.tool import File, Supplied, Tool, ToolContext, Verdict
from trunkline.bindings.values import value_class

PRUNING_NOTE = "[Older output was pruned here to save space.]"
EXIT_NUDGE = "You have not called `exit`. Finish the task, then call it with your status."
CALLS_AT_ONCE = 16
"""The model calls that a turn and all the subagents below it may have under way."""


@value_class
class CallRuling:
    verdict: Verdict
    refusal: str = ""
    """Why it is denied, if there is more to say than that the permissions deny it."""
    needs: tuple[Need, ...] = ()
    """Whose approval it needs, if more than the permissions ask for one."""


class Referee(Protocol):
    """Judges calls for a host that has rules of its own, together with the permissions."""

    def offers(self, tool: Tool) -> bool:
        """Say whether anyone could call it here. That must not depend on who is speaking."""

    def offers_agent(self, name: str) -> bool:
        """Say the same of a subagent."""

    async def bars(self, tool: Tool) -> bool:
        """Say whether the person who is speaking may not call it here with any arguments."""

    async def refuse_unoffered(self, tool: Tool) -> str:
        """Say why a tool that a model has called anyway is not offered."""

    async def rule(
        self, context: "CallContext", tool: Tool, arguments: JsonObject, subjects: Sequence[str]
    ) -> CallRuling: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Toolkit:
    """What all the agents of one bot or program share."""

    agents: Mapping[str, Agent]
    tools: Mapping[str, Sequence[Tool]]
    """By group. An agent can name a tool, or a whole group such as `plugins`."""
    skills: Mapping[str, Skill]
    rules: Rules
    pruning_note: str = PRUNING_NOTE
    turn_seconds: float | None = 3600
    max_depth: int = 3
    only: Sequence[str] | None = None
    """Patterns that narrow every agent's tools."""
    redact: Callable[[str], str] = str
    """Removes secrets from what tools return."""
    guard: Callable[[str, str, JsonObject], Awaitable[None]] | None = None
    """Sees the agent, tool and arguments of each call, and raises `ToolError` to stop it."""
    referee: Referee | None = None
    local_time: Callable[[], str] = str
    """Words the present time, which goes with each message so that the prompt can be cached."""
    room: Room = field(default_factory=Room)
    """The memory that all turns share for files."""

    @property
    def subagents(self) -> dict[str, Agent]:
        return {name: each for name, each in sorted(self.agents.items()) if each.mode != "primary"}


@dataclass(slots=True, kw_only=True)
class Goal:
    """What a turn must reach beyond an answer in words."""

    schema: JsonObject | None = None
    check: Callable[[str], str] | None = None
    """Finds what is wrong with an answer that should fit `schema`; empty if nothing is."""
    until_exit: bool = False
    nudges: int = 2
    nudge: str = EXIT_NUDGE
    may_be_empty: bool = False
    """Whether an empty answer is not worth a remark."""


@dataclass(slots=True, kw_only=True)
class Assignment:
    """An agent, with the models and the machine that it was given."""

    agent: Agent
    models: Sequence[Model]
    """Its model, then the fallbacks."""
    executor: Executor
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)


class Host(Protocol):
    """Serves a turn for the bot or program that runs it. A `ToolError` goes to the model."""

    def emit(self, session: str, event: Event) -> None: ...

    async def assign(self, subagent: Agent, parent: "Turn") -> Assignment:
        """Choose a subagent's model, if the person may use that agent."""

    async def ask(self, ask: Ask) -> None:
        """Refuse to let a call wait for a person, if there is nobody to ask."""

    async def count_task(self, limit: int) -> bool:
        """Count one more subagent for the message being answered, unless it has had `limit`."""

    def start_task(self, parent: "Turn", child: int, subagent: Agent, prompt: str) -> bool:
        """Arrange to run a subagent in the background, with the log's next flush, if it can."""


@dataclass(slots=True, kw_only=True)
class Turn:
    """One agent at work in one session. All that must survive a crash is in the journal."""

    journal: Journal
    assignment: Assignment
    toolkit: Toolkit
    host: Host
    meter: Meter
    person: str
    platform: str = ""
    """Where people read the answer, such as `slack`."""
    conversation: str = ""
    """What its tools are told, if not the one in its session's ID."""
    goal: Goal = field(default_factory=Goal)
    thinking: Thinking | None = None
    approve_all: bool = False
    ancestors: tuple[Agent, ...] = ()
    """The agents that delegated to this one, the main agent first."""
    patience: float = 0
    """For how many more seconds the caller will wait out a provider's outage. See `Outage`."""
    model_calls: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CALLS_AT_ONCE))
    """Shared with its subagents. Only a call holds it, never a parent that waits for a child."""
    draft: list[str] = field(default_factory=list, init=False)
    """The pieces of the answer that is arriving."""
    children: list["Turn"] = field(default_factory=list, init=False)
    spent: Usage = field(default=NO_USAGE, init=False)
    at_work: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)
    """Held while it runs as a subagent."""
    compaction_failed: bool = field(default=False, init=False)

    @property
    def agent(self) -> Agent:
        return self.assignment.agent

    @property
    def model(self) -> ModelInfo:
        """The model that is asked first."""
        return self.assignment.models[0].info

    @property
    def state(self) -> State:
        return self.journal.state

    @property
    def read_only(self) -> bool:
        return any(agent.read_only for agent in (*self.ancestors, self.agent))

    @property
    def usage(self) -> Usage:
        """All that it has used, with its retries, compactions and subagents."""
        return sum((child.usage for child in self.children), self.spent)

    def emit(self, event: Event) -> None:
        self.host.emit(self.journal.log.id, event)

    def record(self, entry: Entry) -> None:
        self.journal.add(entry)
        self.emit(entry)

    @property
    def is_tiny(self) -> bool:
        """Whether its model would lose its way in anything beyond the bare question."""
        return self.model.name.startswith("local/") and not self.model.tools

    def keep(self, files: Sequence[File]) -> tuple[Media, ...]:
        """Store files for the entry that is recorded next."""
        names = [f"media-{self.state.length + 1}-{n}" for n in range(len(files))]
        for name, file in zip(names, files, strict=True):
            self.journal.log.add_blob(name, file.data)
        return tuple(Media(f.name, f.media_type, n) for n, f in zip(names, files, strict=True))

    def begin(
        self,
        text: str,
        *,
        media: Sequence[Media] = (),
        speaker: str = "",
        key: str = "",
        context: str = "",
        where: Where | None = None,
        people: Sequence[str] = (),
    ) -> None:
        """Record the message that the turn answers."""
        self.record(
            Prompted(
                text=text,
                person=self.person,
                agent=self.agent.name,
                media=tuple(media),
                revision=self.agent.revision,
                key=key,
                speaker=speaker,
                context=context,
                where=where,
                read_only=self.read_only,
                local_time="" if self.is_tiny else self.toolkit.local_time(),
                people=tuple(people),
            )
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class CallContext(ToolContext):
    """What the kernel's own tools know beyond other tools."""

    turn: Turn = field(repr=False)
    call: OpenCall = field(repr=False)
    supplied: tuple[Supplied, ...] = field(default=(), repr=False)
