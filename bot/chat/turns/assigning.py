"""Chooses who answers a turn: the agent, its models, and its place to work."""

from dataclasses import field, replace
from pathlib import Path

from trunkline.agents.agent import Agent
from trunkline.agents.models.catalog import ready
from trunkline.agents.turn import Assignment
from trunkline.bindings.errors import nearest
from trunkline.bindings.kinds import AGENT, MODEL
from trunkline.bindings.levels import Position
from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import Origin, Task
from trunkline.bot.errors import ContextError, Refused
from trunkline.bot.services.binding_editor import locked_by, noun
from trunkline.bot.services.binding_reader import InForce
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import Setup


@value_class
class Workplace:
    """Says where a session's agents work, and how an operator has set the session up."""

    cwd: Path = Path()
    """The conversation's directory on this machine."""
    setup: Setup = field(default_factory=Setup)


class Assigner:
    """Gives an agent its models and its place to work.

    It raises `Refused` unless the person may, at this moment, use what is bound there.
    """

    def __init__(self, services: Services) -> None:
        self._access = services.access
        self._agents = services.toolkit.agents
        self._bindings = services.bindings
        self._catalog = services.catalog
        self._executors = services.executors
        self._sessions = services.sessions
        self._workspace = services.config.workspace

    async def for_session(self, origin: Origin, session: str) -> tuple[Assignment, Workplace]:
        now = await self._bindings.at(Position.parse(session), origin.options)
        workplace = Workplace(now.cwd, now.setup)
        return await self._assign(origin, workplace, _agent_in(now), now.model), workplace

    async def for_errand(self, origin: Origin, task: Task) -> tuple[Assignment, Workplace]:
        """Assign what is bound at the origin, or the agent that is named, unless a lock forbids."""
        position = Position.parse(task.session)
        if position.delivery != origin.delivery:  # it is a workflow's
            position = Position(origin.delivery, await self._sessions.current(origin.conversation))
        now = await self._bindings.at(position, origin.options)
        bound, workplace = _agent_in(now), Workplace(now.cwd, now.setup)
        name = task.agent or now.agent
        if name not in self._agents:
            raise ContextError(f"There is no agent {name}. {nearest(name, self._agents)}")
        if name != now.agent and (lock := now.resolved[AGENT].lock):
            raise Refused(f"The agent is {now.agent}, {locked_by(lock)}, so {name} may not answer.")
        if self._agents[name].mode == "subagent":
            return await self.for_subagent(origin, workplace, self._agents[name], bound), workplace
        now = self._bindings.for_agent(now, name)
        return await self._assign(origin, workplace, _agent_in(now), now.model), workplace

    async def for_task(self, origin: Origin, task: Task) -> tuple[Assignment, Workplace]:
        now = await self._bindings.at(Position.parse(task.session), origin.options)
        if not {task.agent, task.parent} <= self._agents.keys():
            raise Refused(f"The agent {task.agent} or {task.parent} no longer exists.")
        workplace = Workplace(Path(task.cwd), now.setup)
        subagent, parent = self._agents[task.agent], self._agents[task.parent]
        return await self.for_subagent(origin, workplace, subagent, parent), workplace

    async def for_subagent(
        self, origin: Origin, workplace: Workplace, subagent: Agent, parent: Agent
    ) -> Assignment:
        model, _ = await self._bindings.subagent_model(subagent.name, parent.name)
        # A subagent works where its parent does, unless its own file says otherwise.
        placed = replace(subagent, toolserver=subagent.toolserver or parent.toolserver)
        return await self._assign(origin, workplace, placed, model)

    async def for_the_bot(self, agent: str, model: str) -> Assignment:
        """Assign a model that the config chose, so that no person's role has a say in it."""
        first, *fallbacks = self._catalog.chain(model)
        models, here = [await ready(first), *fallbacks], self._executors[None]
        return Assignment(agent=Agent(name=agent), models=models, executor=here, cwd=Path())

    def remote_cwd(self, origin: Origin, cwd: Path) -> Path:
        """Give a directory's path under a toolserver's root, which keeps channels apart too."""
        if origin.options.cwd:
            return Path()
        if not cwd.is_relative_to(self._workspace):
            cwd = self._bindings.home(origin.delivery)
        return cwd.relative_to(self._workspace)

    async def _assign(
        self, origin: Origin, workplace: Workplace, agent: Agent, model: str
    ) -> Assignment:
        """Check the person's role, and leave out the fallback models that it does not reach."""
        access, bindings = self._access, self._bindings
        for kind, name in ((AGENT, agent.name), (MODEL, model)):
            if (role := bindings.role(kind, name)) != "member":
                deed = f"use the {kind.name} {bindings.label(kind, name)}"
                await access.require(origin, role, deed)
        if agent.role != bindings.role(AGENT, agent.name):  # it is an earlier revision
            await access.require(origin, agent.role, f"use the agent {agent.name}")
        first, *fallbacks = self._catalog.chain(model)
        models = [await ready(first)]
        for each in fallbacks:
            role = bindings.role(MODEL, each.info.name)
            if role == "member" or await access.has(origin, role):
                models.append(each)
        return Assignment(
            agent=agent,
            models=models,
            executor=self._executors[agent.toolserver],
            cwd=self.remote_cwd(origin, workplace.cwd) if agent.toolserver else workplace.cwd,
            env=workplace.setup.env,
        )


def _agent_in(now: InForce) -> Agent:
    """Give the agent in force, or refuse if a lock names anything that no longer exists."""
    for kind, resolution in now.resolved.items():
        if (lock := resolution.lock) and lock.stale:
            raise Refused(
                f"The {noun(kind)} that is {locked_by(lock)} no longer exists. "
                f"An owner has to choose another, with /{kind.name}."
            )
    assert now.definition  # only a stale lock names an agent that does not exist
    return now.definition
