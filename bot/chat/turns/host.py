"""Sets a turn up: its tools, its rules, and what the kernel may ask of the bot."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

from trunkline.agents.agent import Agent
from trunkline.agents.events import Event
from trunkline.agents.log.entries import Ask, Asked, Responded, ToolFinished, ToolStarted
from trunkline.agents.log.journal import Journal, MemoryLog
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.schemas import schema_check
from trunkline.agents.tools.tool import ToolError
from trunkline.agents.turn import Assignment, Goal, Toolkit, Turn
from trunkline.bot.chat.declarations.guards import Guard, PendingCall, pass_guards
from trunkline.bot.chat.turns.assigning import Assigner, Workplace
from trunkline.bot.chat.turns.referee import TurnReferee, after_move
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import WEEK, CommandLine, Message, Origin, Task, Work
from trunkline.bot.errors import Conflict, Refused
from trunkline.bot.services.access import Access
from trunkline.bot.services.approvals import Approvals
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.meter import BudgetMeter
from trunkline.bot.services.events import Events, InSession
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.rules.policy import Deed
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import KEEP, Record

_SUBAGENTS = Record("tasks/", int, ttl=WEEK, erase=KEEP)
"""How many subagents each message has started, by its origin's key."""
_CANNOT_WAIT = (
    "This call was denied at once: it would have to wait for a person, and nobody can be asked "
    "during this task. Go on without it."
)


@dataclass(slots=True)
class TurnHost:
    """Does what the kernel asks of the bot, for one job's turn and its subagents."""

    access: Access
    _approvals: Approvals
    _assigner: Assigner
    _events: Events
    job: Job
    origin: Origin
    meter: BudgetMeter
    _workplace: Workplace
    on_event: Callable[[str, Event], None] | None = None
    was_answered: bool = False
    """Whether a model has answered in this job."""
    may_wait: bool = True
    """Whether the turn can be suspended until a person decides."""
    may_be_woken: bool = True
    """Whether a background task's result could reach it."""
    _running: set[tuple[str, str]] = field(default_factory=set)

    def join(self, outer: "TurnHost") -> None:
        """Make its tools count as running in another turn of the same job, and show there."""
        self._running, self.on_event = outer._running, outer.on_event

    def emit(self, session: str, event: Event) -> None:
        match event:
            case ToolStarted() if event.tool != "task":  # a subagent can be carried on later
                self._running.add((session, event.call))
                self.job.signals.allow_pause(False)
            case ToolFinished() | Asked():
                self._running.discard((session, event.call))
                self.job.signals.allow_pause(not self._running)
            case Responded():
                self.was_answered = True
        if self.on_event:
            self.on_event(session, event)
        self._events.emit(InSession(session, event))

    async def assign(self, subagent: Agent, parent: Turn) -> Assignment:
        find = partial(
            self._assigner.for_subagent, self.origin, self._workplace, subagent, parent.agent
        )
        try:
            return await self.job.retry_while_unavailable(find)
        except Refused as refusal:
            self.job.add(audited(self.origin, "refuse", str(refusal)))
            raise ToolError(str(refusal)) from None

    async def ask(self, ask: Ask) -> None:
        try:
            if not self.may_wait:
                raise ToolError(_CANNOT_WAIT)
            await self.job.retry_while_unavailable(partial(self._approvals.route, self.origin, ask))
        except ToolError:
            self.job.add(audited(self.origin, "refuse", f"{ask.tool}, with nobody to approve it"))
            raise

    async def count_task(self, limit: int) -> bool:
        count = _SUBAGENTS.add(self.origin.key, 1, limit)
        try:
            await self.job.commit(count)
        except Conflict as conflict:
            if conflict.write != count:
                raise
            return False
        return True

    def start_task(self, parent: Turn, child: int, subagent: Agent, prompt: str) -> bool:
        if not self.may_be_woken:
            return False
        session = f"{parent.journal.log.id}/{child}"
        task = Task(
            session=session,
            agent=subagent.name,
            parent=parent.agent.name,
            cwd=str(self._workplace.cwd),
            prompt=prompt,
        )
        self.job.add(Work(self.origin, task).enqueue("turn", session, session))
        return True


class Hosts:
    """Makes the kernel's `Turn` for a job, with a host that charges it to the session."""

    def __init__(self, services: Services, guards: Sequence[Guard[PendingCall]] = ()) -> None:
        self._access = services.access
        self._adapters = services.config.adapters
        self._assigner = Assigner(services)
        self._budgets = services.budgets
        self._guards = guards
        self._platforms = services.platforms
        self._rules = services.rules
        self._sessions = services.sessions
        self._store = services.store
        # A group's approval is never waived, so its calls must become requests.
        tables = services.config.tables
        self._may_waive = tables.groups.keys().isdisjoint(tables.approvals.by.values())
        self._toolkit = services.toolkit
        self._mcp = services.mcp if services.config.tables.mcp else None
        self._new_host = partial(
            TurnHost, services.access, services.approvals, self._assigner, services.events
        )

    async def turn(
        self, job: Job, origin: Origin, journal: Journal, task: Task | None = None
    ) -> tuple[Turn, TurnHost]:
        """Set up the session's own agent, a task's or an errand's. It may raise `Refused`."""
        options, session, goal = origin.options, journal.log.id, Goal()
        errand = task and task.errand
        if task and errand:
            assignment, workplace = await self._assigner.for_errand(origin, task)
            goal = Goal(schema=errand.schema)
        elif task:
            assignment, workplace = await self._assigner.for_task(origin, task)
        else:
            assignment, workplace = await self._assigner.for_session(origin, session)
            check = None if options.schema is None else schema_check(options.schema)
            goal = Goal(schema=options.schema, check=check, until_exit=options.until_exit)
            goal.may_be_empty = options.may_be_empty
            goal.nudges = 0 if options.quiet else goal.nudges
        toolkit, referee = await self.toolkit_for(job, origin), None
        if errand:  # it posts nothing but cards
            toolkit = replace(toolkit, tools={**toolkit.tools, "files": ()})
        if self._rules:
            judged, platform = origin, self._platforms.get(origin.adapter)
            if platform and (origin.trigger or origin.person in self._access.programs):
                judged = await after_move(self._store, platform, self._rules.policy, origin)
            await self._check_agent(job, judged, assignment.agent.name, task)
            policy = self._rules.policy_with(toolkit.tools["mcp"] if self._mcp else ())
            referee = TurnReferee(self._rules, policy, job, judged)
            toolkit = replace(toolkit, referee=referee)
        host = self._host(job, origin, session, workplace)
        host.may_be_woken = not task
        settings = self._adapters.get(origin.adapter)
        turn = Turn(
            journal=journal,
            assignment=assignment,
            ancestors=(self._toolkit.agents[task.parent],) if task and not errand else (),
            toolkit=toolkit,
            host=host,
            meter=host.meter,
            person=origin.person,
            platform=settings.platform if settings else origin.adapter,
            conversation=origin.conversation if errand else "",
            goal=goal,
            thinking=None if task and not errand else options.thinking or workplace.setup.thinking,
            approve_all=options.approve_all and self._may_waive,
        )
        if referee and (errand or not task):
            referee.answering = turn
        return turn, host

    async def turn_in_place(
        self, job: Job, origin: Origin, journal: Journal, task: Task, within: Turn | None
    ) -> tuple[Turn, TurnHost]:
        """Set up an errand that runs in its caller's job. A tool's is bound as a subagent is."""
        turn, host = await self.turn(job, origin, journal, task)
        host.may_wait = False
        if within:
            assert isinstance(within.host, TurnHost)
            host.join(within.host)
            turn.ancestors, turn.model_calls = (*within.ancestors, within.agent), within.model_calls
            within.children.append(turn)
        return turn, host

    async def _check_agent(self, job: Job, origin: Origin, agent: str, task: Task | None) -> None:
        """Refuse an agent that the rules deny, or have a message for it held if they ask."""
        for name in (agent, task.parent) if task and task.parent else (agent,):
            ruling = await self._rules.judge(origin, Deed.of_agent(name))
            if ruling.refusal:
                raise Refused(ruling.refusal)
        what = f"agent {agent}"
        if not ruling.needs or origin.is_approved(what, ruling.needs):
            return
        if task:
            # A background task was asked about as its call, and an errand before it began.
            begun = await self._sessions.summary(task.session)
            if not task.errand or (begun and begun.agent == agent):
                return
            if not begun:
                raise NeedsApproval(what, ruling.needs)
            raise Refused(f"The {what}, which is now set here, needs approval.")
        payload = Work.decode(job.lease.item.body).payload
        if isinstance(payload, Message) and not job.lease.mark:
            raise NeedsApproval(what, ruling.needs)
        if not isinstance(payload, CommandLine):  # `/compact` only has the history summarised
            raise Refused(f"The {what} needs approval by {ruling.source}. Send the message again.")

    async def side_turn(
        self, job: Job, origin: Origin, session: str, *, agent: str, model: str
    ) -> Turn:
        """Set up a model call of the bot's own, which the session pays for but does not log."""
        host = self._host(job, origin, session, Workplace())
        return Turn(
            journal=await Journal.open(MemoryLog(id=session)),
            assignment=await self._assigner.for_the_bot(agent, model),
            toolkit=self._toolkit,
            host=host,
            meter=host.meter,
            person=origin.person,
        )

    def _host(self, job: Job, origin: Origin, session: str, workplace: Workplace) -> TurnHost:
        meter = BudgetMeter(self._budgets, job, origin, session)
        return self._new_host(job, origin, meter, workplace)

    async def toolkit_for(self, job: Job, origin: Origin) -> Toolkit:
        """Narrow the bot's tools to those that some work can have, before any rule is asked."""
        toolkit = self._toolkit
        if self._mcp:
            toolkit = replace(toolkit, tools={**toolkit.tools, "mcp": await self._mcp.tools()})
        if self._guards:
            toolkit = replace(toolkit, guard=partial(self._guard, job, origin))
        if origin.options.tools is not None:
            toolkit = replace(toolkit, only=origin.options.tools)
        program = self._access.programs.get(origin.person)
        if program and program.quotes_outsiders:
            named = {each.lower() for each in origin.options.tools or ()}
            team = [each for each in toolkit.tools.get("team", ()) if named & {"team", each.name}]
            toolkit = replace(toolkit, tools={**toolkit.tools, "team": team})
        if not origin.place:  # these groups need a chat
            team = [each for each in toolkit.tools.get("team", ()) if not each.needs_chat]
            tools = {**toolkit.tools, "chat": (), "files": (), "team": team}
            toolkit = replace(toolkit, tools=tools)
        return toolkit

    async def _guard(
        self, job: Job, origin: Origin, agent: str, tool: str, arguments: JsonObject
    ) -> None:
        """Show a tool call to the `before_tool` guards. A veto goes to the model."""
        role = await job.retry_while_unavailable(partial(self._access.role, origin))
        pending = PendingCall(
            tool=tool,
            arguments=deepcopy(arguments),
            agent=agent,
            person=origin.person,
            role=role or "member",
            conversation=origin.conversation,
        )
        try:
            await pass_guards(self._guards, pending)
        except Refused as refusal:
            job.add(audited(origin, "refuse", self._toolkit.redact(f"{tool}: {refusal}")))
            raise ToolError(f"This call was refused, and did not run. {refusal}") from None
