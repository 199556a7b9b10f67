"""Setting a turn up: who answers, with what, and what the kernel may ask of the bot."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from trunkline.agents.agent import Agent
from trunkline.agents.events import Event
from trunkline.agents.log.entries import Ask, Asked, Responded, ToolFinished, ToolStarted
from trunkline.agents.log.journal import Journal
from trunkline.agents.models.catalog import ready
from trunkline.agents.schemas import schema_check
from trunkline.agents.tools.tool import ToolError
from trunkline.agents.turn import Assignment, Goal, Turn
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.kinds import AGENT, MODEL
from trunkline.bindings.levels import Position
from trunkline.bot.chat.turns.guarding import guard_call
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WEEK, Origin, Task, Work
from trunkline.bot.errors import Conflict, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_editor import locked_by
from trunkline.bot.services.budgets.meter import BudgetMeter
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import Setup
from trunkline.bot.store.writes import Add


def remote_cwd(parts: Services, origin: Origin, cwd: Path) -> Path:
    """A toolserver keeps channels apart under its own root, as the workspace does here."""
    workspace, home = parts.config.workspace, parts.choices.home(origin.delivery)
    if origin.options.cwd:
        return Path()
    return (cwd if cwd.is_relative_to(workspace) else home).relative_to(workspace)


@dataclass(slots=True)
class TurnHost:
    """The bot, as the turns of one job see it."""

    parts: Services
    job: Job
    origin: Origin
    meter: BudgetMeter
    on_event: Callable[[str, Event], None] | None = None
    cwd: Path = Path()
    """The conversation's directory on this machine."""
    setup: Setup = field(default_factory=Setup)
    was_answered: bool = False
    """Whether a model has answered any of them."""
    _running: set[tuple[str, str]] = field(default_factory=set)

    async def turn(self, journal: Journal, task: Task | None = None) -> Turn:
        """Raises `Refused` unless the person may, at this moment, use what is bound there."""
        parts, origin, options = self.parts, self.origin, self.origin.options
        kit, goal = parts.kit, Goal()
        ancestors: tuple[Agent, ...] = ()
        if task:
            parent = SessionId.parse(task.session)
            self.setup = (
                await parts.choices.at(Position(parent.delivery, parent.number), options)
            ).setup
            if not {task.agent, task.parent} <= kit.agents.keys():
                raise Refused(f"The agent {task.agent} or {task.parent} no longer exists.")
            self.cwd, ancestors = Path(task.cwd), (kit.agents[task.parent],)
            seat = await self._subagent_seat(kit.agents[task.agent], task.parent)
        else:
            seat = await self._bound_seat(SessionId.parse(journal.log.id))
            check = None if options.schema is None else schema_check(options.schema)
            goal = Goal(schema=options.schema, check=check, until_exit=options.until_exit)
        if parts.config.tables.mcp:
            kit = replace(kit, tools={**kit.tools, "mcp": await parts.mcp.tools()})
        if parts.plugins.before_tool:
            kit = replace(kit, guard=partial(guard_call, parts, self.job, origin))
        if options.tools is not None:
            kit = replace(kit, only=options.tools)
        if not origin.place:
            kit = replace(kit, tools={**kit.tools, "chat": (), "files": ()})
        settings = parts.config.adapters.get(origin.adapter)
        return Turn(
            journal=journal,
            seat=seat,
            kit=kit,
            host=self,
            meter=self.meter,
            person=origin.person,
            platform=settings.platform if settings else origin.adapter,
            goal=goal,
            thinking=None if task else options.thinking or self.setup.thinking,
            approve_all=options.approve_all,
            ancestors=ancestors,
        )

    def emit(self, session: str, event: Event) -> None:
        match event:
            case ToolStarted() if event.tool != "task":  # a subagent can be carried on later
                self._running.add((session, event.call))
                self.job.allow_pause(False)
            case ToolFinished() | Asked():
                self._running.discard((session, event.call))
                self.job.allow_pause(not self._running)
            case Responded():
                self.was_answered = True
        if self.on_event:
            self.on_event(session, event)
        self.parts.tell(session, event)

    async def seat(self, subagent: Agent, parent: Turn) -> Assignment:
        find = partial(self._subagent_seat, subagent, parent.agent.name, parent.seat)
        try:
            return await self.job.retry_while_unavailable(find)
        except Refused as refusal:
            self.job.add(audited(self.origin, "refuse", str(refusal)))
            raise ToolError(str(refusal)) from None

    async def ask(self, ask: Ask) -> None:
        try:
            await self.job.retry_while_unavailable(
                partial(self.parts.approvals.route, self.origin, ask)
            )
        except ToolError:
            self.job.add(audited(self.origin, "refuse", f"{ask.tool}, with nobody to approve it"))
            raise

    async def count_task(self, limit: int) -> bool:
        count = Add(f"tasks/{self.origin.key}", 1, limit, WEEK)
        try:
            await self.job.commit(count)
        except Conflict as conflict:
            if conflict.write != count:
                raise
            return False
        return True

    def start_task(self, parent: Turn, child: int, subagent: Agent, prompt: str) -> bool:
        session = f"{parent.journal.log.id}/{child}"
        task = Task(
            session=session,
            agent=subagent.name,
            parent=parent.agent.name,
            cwd=str(self.cwd),
            prompt=prompt,
        )
        self.job.add(Work(self.origin, task).enqueue("turn", session, session))
        return True

    async def _seat_for(self, agent: Agent, model: str) -> Assignment:
        """A model's role is checked for its fallbacks too: those out of reach are left out."""
        parts, origin, choices = self.parts, self.origin, self.parts.choices
        for kind, name in ((AGENT, agent.name), (MODEL, model)):
            if (role := choices.role(kind, name)) != "member":
                deed = f"use the {kind.name} {choices.label(kind, name)}"
                await parts.access.require(origin, role, deed)
        if agent.role != choices.role(AGENT, agent.name):  # it is an earlier revision
            await parts.access.require(origin, agent.role, f"use the agent {agent.name}")
        first, *fallbacks = parts.catalog.chain(model)
        models = [await ready(first)]
        for each in fallbacks:
            role = choices.role(MODEL, each.info.name)
            if role == "member" or await parts.access.has(origin, role):
                models.append(each)
        cwd = remote_cwd(parts, origin, self.cwd) if agent.toolserver else self.cwd
        return Assignment(
            agent=agent,
            models=models,
            executor=parts.executors[agent.toolserver],
            cwd=cwd,
            env=self.setup.env,
        )

    async def _bound_seat(self, session: SessionId) -> Assignment:
        position = Position(session.delivery, session.number)
        now = await self.parts.choices.at(position, self.origin.options)
        for kind, resolution in now.resolved.items():
            if (lock := resolution.lock) and lock.stale:
                raise Refused(
                    f"The {kind.name} is {locked_by(lock)}, to {lock.binding.value}, which no "
                    "longer exists. An owner has to change that."
                )
        self.cwd, self.setup = now.cwd, now.setup
        assert now.definition  # only a stale lock names an agent that does not exist
        return await self._seat_for(now.definition, now.model)

    async def _subagent_seat(
        self, subagent: Agent, parent: str, beside: Assignment | None = None
    ) -> Assignment:
        model, _ = await self.parts.choices.subagent_model(subagent.name, parent)
        # A subagent works where its parent does, unless its own file says otherwise.
        above = beside.agent if beside else self.parts.kit.agents[parent]
        placed = replace(subagent, toolserver=subagent.toolserver or above.toolserver)
        return await self._seat_for(placed, model)
