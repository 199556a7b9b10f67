"""Ends a wake in one commit: the log's entry, the closing of what is open, and what people read."""

from collections.abc import Sequence
from dataclasses import replace

from trunkline.agents.log import entries as e
from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import capital
from trunkline.bindings.values import value_class
from trunkline.bot.chat.workflows.calls import withdraw_alarm
from trunkline.bot.chat.workflows.log import WorkflowLog
from trunkline.bot.chat.workflows.run import Broken, Mismatch
from trunkline.bot.chat.workflows.values import Unstorable
from trunkline.bot.engine.job import STOP, Job
from trunkline.bot.engine.posts import Post, plain, reply, with_names
from trunkline.bot.engine.private import privately
from trunkline.bot.engine.work import Origin, workflow_of
from trunkline.bot.errors import BadCommand, ContextError, Refused, StepFailed, StepUnknown
from trunkline.bot.services.approvals import call_off
from trunkline.bot.services.audit import audited
from trunkline.bot.services.events import InSession, LogStored
from trunkline.bot.services.services import Services
from trunkline.bot.services.workflows import WORKFLOWS, Unfinished
from trunkline.bot.store.record import retry_conflicts
from trunkline.bot.store.writes import Finish, Signal, Write

_SEE_LOG = "The bot's log has more."


@value_class
class Wakeup:
    """Holds a workflow for the length of one job."""

    job: Job
    workflow: Unfinished
    log: WorkflowLog
    is_private: bool
    """Whether its reply is for its starter alone."""

    @property
    def owes_answer(self) -> bool:
        """Whether a native command has just started it, and is pending until it is answered."""
        place = self.workflow.origin.place
        return bool(place and place.ticket and not place.message)

    def notice(self, key: str, text: str) -> Sequence[Write]:
        """Make the write that says something of the bot's own, where the workflow was started."""
        post = replace(plain(text), private=self.is_private and self.owes_answer)
        return reply(self.workflow.origin, f"{self.workflow.session}/{key}", post, aside=True)


class Endings:
    def __init__(self, services: Services) -> None:
        self._approvals = services.approvals
        self._events = services.events
        self._platforms = services.platforms
        self._sessions = services.sessions

    async def suspend(self, wakeup: Wakeup) -> None:
        workflow, history = wakeup.workflow, wakeup.log.history
        if isinstance(history.last, e.TurnEnded):  # this wake has brought nothing new
            return await wakeup.job.finish()
        text = f"{capital(workflow.label)} is waiting. To cancel it, use /stop {workflow.id}."
        writes = wakeup.log.writes(e.TurnEnded(status="suspended"))
        if wakeup.owes_answer:
            writes += wakeup.notice("waiting", text)
        asks: list[e.Ask] = []
        if workflow.origin.collect or workflow.origin.operator:
            waiting = await self._approvals.waiting_from(workflow.origin.conversation)
            asks = [each.ask for each in waiting if workflow_of(each.session) == workflow.session]
        result = Result(status="suspended", text=text, pending=tuple(asks))
        writes += self._sessions.store_result(workflow.origin, workflow.session, result)
        await wakeup.job.finish(*writes)
        self._tell(wakeup.log, result)

    async def complete(self, wakeup: Wakeup, post: Post) -> None:
        if not post.text and wakeup.owes_answer:
            post = Post(text="Done.")
        try:
            posts = self._reply(wakeup, post) if post.text else []
        except BadCommand as error:
            return await self.fail(wakeup, f"It ran to its end. {error}")
        await self._end(wakeup, Result(status="completed", text=post.with_ids(post.text)), posts)

    async def fail(self, wakeup: Wakeup, why: str, status: e.Status = "failed") -> None:
        verb = "has failed" if status == "failed" else "was stopped"
        text = f"{capital(wakeup.workflow.label)} {verb}. {why[:1500]}{_cut_short(wakeup.log)}"
        try:
            posts = self._reply(wakeup, with_names(plain(text), [wakeup.workflow.origin.person]))
        except BadCommand:  # the reason may be as private as a reply
            posts = wakeup.notice("end", f"{capital(wakeup.workflow.label)} {verb}.")
        await self._end(wakeup, Result(status=status, reason=text), posts)

    async def stopped(self, job: Job, origin: Origin, log: WorkflowLog) -> None:
        """Tidy up after a stop. Whoever stopped the workflow has said so."""
        history = log.history
        if history.is_over or not history.start:  # the item is late, or the session was deleted
            return await job.finish()
        result, writes = Result(status="cancelled", reason="Stopped."), list[Write]()
        if cut_short := _cut_short(log):
            notice = plain(f"The workflow {history.start.handler} has stopped.{cut_short}")
            writes += reply(origin, f"{history.session}/end", notice, aside=True)
        await self._commit(job, origin, log, result, writes)

    def _reply(self, wakeup: Wakeup, post: Post) -> Sequence[Write]:
        origin, key = wakeup.workflow.origin, f"{wakeup.workflow.session}/end"
        if wakeup.is_private and origin.place:
            return privately(origin, self._platforms.get(origin.adapter), key, post)
        return reply(origin, key, post, aside=True)

    async def _end(self, wakeup: Wakeup, result: Result, posts: Sequence[Write]) -> None:
        workflow = wakeup.workflow
        row = audited(workflow.origin, "workflow", workflow.label, "running", result.status)
        writes = [WORKFLOWS.drop(workflow.session), workflow.unlist(), row, *posts]
        await self._commit(wakeup.job, workflow.origin, wakeup.log, result, writes)

    async def _commit(
        self, job: Job, origin: Origin, log: WorkflowLog, result: Result, writes: Sequence[Write]
    ) -> None:
        session, still_open = log.history.session, log.history.open.values()
        kinds = {each.type for each in still_open} | ({"agent"} if log.history.children else set())
        writes = [
            *log.writes(e.TurnEnded(status=result.status, reason=result.reason)),
            *self._sessions.store_result(origin, session, result),
            *(withdraw_alarm(session, each.call) for each in still_open if each.type == "sleep"),
            *writes,
        ]
        if "agent" in kinds:  # a child may still be at work
            writes.append(Signal(SessionId.parse(session).conversation, STOP, before=0))
        why = f"The workflow {'was stopped' if result.status == 'cancelled' else 'has ended'}."

        async def commit() -> None:  # someone may be deciding one of its requests just now
            may_ask = kinds - {"sleep", "step"}
            waiting = await self._approvals.waiting_from(origin.conversation) if may_ask else []
            own = (each for each in waiting if workflow_of(each.session) == session)
            closed = (write for request in own for write in call_off(request, why))
            await job.commit(*closed, *writes, Finish())

        await retry_conflicts(commit)
        self._tell(log, result)

    def _tell(self, log: WorkflowLog, result: Result) -> None:
        """Emit the end of a wake, whose last entry the history has not taken in."""
        self._events.emit(InSession(log.history.session, result))
        self._events.emit(LogStored(log.history.session, log.history.length + 1, None))


def explain(error: BaseException) -> str:
    """Tell a starter why their workflow has failed. An author's own error may quote anything."""
    match error:
        case Mismatch():
            how = "has other arguments now" if error.other_arguments else "is no longer made"
            return (
                f"Its code no longer matches what it has recorded: the call {error.call} {how}. "
                "Nothing more was done."
            )
        case StepFailed() if error.error in (Unstorable.__name__, "ContextError", "Refused"):
            return str(error)
        case StepFailed():
            return f"The step {error.step} failed with {error.error}. {_SEE_LOG}"
        case StepUnknown() | Broken() | ContextError() | Refused() | BadCommand():
            return str(error)
    return f"It raised {type(error).__name__}. {_SEE_LOG}"


def _cut_short(log: WorkflowLog) -> str:
    """Word a sentence for each step that has started and left no result."""
    steps = (each.name for each in log.history.open.values() if each.type == "step")
    return "".join(
        f" The step {name} was cut short, so its outcome is unknown."
        for name in dict.fromkeys(steps)
    )
