"""Says what each kind of a workflow's calls does the first time, and what it returns ever after."""

import asyncio
import inspect
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

from pydantic import JsonValue

from trunkline.agents.log import entries as e
from trunkline.agents.log.codec import Codec
from trunkline.bindings.delivery import SessionId
from trunkline.bot.chat.context.calls import Call
from trunkline.bot.chat.declarations.calling import CallFailed, call_within
from trunkline.bot.chat.workflows.log import Outcome, Planned, WorkflowLog
from trunkline.bot.chat.workflows.run import Broken, Made, Run, Terms
from trunkline.bot.chat.workflows.values import (
    MAX_RESULT,
    TOO_LARGE,
    Results,
    Unstorable,
    comparable,
    to_text,
)
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.redaction import Redact, conceal, conceal_all, conceal_json
from trunkline.bot.engine.work import Origin, Proceed, Work
from trunkline.bot.errors import ContextError, Refused, StepFailed, StepUnknown
from trunkline.bot.services.approvals import EXPIRY_LANE, Approvals, call_off
from trunkline.bot.services.erasure.sweep import ERASED
from trunkline.bot.services.sessions import CALLED_OFF
from trunkline.bot.services.workflows import Unfinished
from trunkline.bot.store.writes import Enqueue, NotStopped, Withdraw, Write

T = TypeVar("T")
News = TypeVar("News", e.Decided, e.TaskFinished)

_LONGEST_ERROR = 2000


class WorkflowCalls:
    """Records each call with its writes in one commit, and answers it from the log."""

    def __init__(
        self,
        workflow: Unfinished,
        log: WorkflowLog,
        terms: Terms,
        approvals: Approvals,
        redact: Redact,
    ) -> None:
        self.job = log.job
        self.origin = workflow.origin
        self.session = workflow.session
        self.secret = workflow.secret
        self.title = workflow.title
        self.approvals = approvals
        self._log = log
        self._history = log.history
        self._redact = redact
        self._terms = terms
        self._steps = 0
        """How many are running."""
        self._causes: dict[str, BaseException] = {}
        """What each step that failed in this run raised, for the traceback."""
        self.run = Run(log, terms, self._drop)

    async def make(self, call: Call[T]) -> T:
        async def plan(made: Made) -> Planned:
            result, writes = await call.do(digest(self.session, made.ref))
            return [made.finished("done", self._as_text(call, result))], writes

        outcome = await self._call(call.kind, call.name, call.arguments, self._recording(plan))
        assert isinstance(outcome, e.CallFinished)
        if outcome.text == ERASED:
            raise Broken("It relies on what a person wrote, and they have since been erased.")
        if call.result is bytes:
            return cast("T", Results(None, self._redact).restore(outcome.text))
        return cast("T", _codec(call.result).decode(outcome.text.encode()))

    async def wait(
        self,
        kind: str,
        name: str,
        arguments: JsonValue,
        begin: Callable[[str], Awaitable[Sequence[Write]]],
        result: type[News],
    ) -> News:
        """Open a request or start a child, and wait for its `result` with no worker held.

        `begin` gives the writes that do so, and is not called on a replay. For a `Decided` it gets
        the ID that its `Ask` is to have, and for a `TaskFinished` the child's session.
        """

        async def request(made: Made) -> Planned:
            key = secrets.token_hex(4)
            return [made.started(key)], await begin(key)

        async def child(made: Made) -> Planned:
            number = self._history.children = self._history.children + 1
            key, link = f"{self.session}/{number}", partial(e.TaskStarted, call=made.ref)
            return [made.started(key), link(child=number, agent=name)], await begin(key)

        plan = request if result is e.Decided else child
        return cast("News", await self._call(kind, name, arguments, self._recording(plan)))

    async def approve(
        self,
        by: str,
        arguments: JsonValue,
        begin: Callable[[str, bool], Awaitable[Sequence[Write]]],
    ) -> e.Decided:
        """Wait for an approval of the present code. `begin` is told if it was given for other."""

        async def plan(made: Made) -> Planned:
            key, is_again = secrets.token_hex(4), made.ref in self._history.calls
            return [made.started(key, self._terms.code)], await begin(key, is_again)

        return cast("e.Decided", await self._call("approve", by, arguments, self._recording(plan)))

    async def sleep(self, seconds: float) -> None:
        async def plan(made: Made) -> Planned:
            return [made.started(made.ref)], [_alarm(self.origin, self.session, made.ref, seconds)]

        await self._call("sleep", "", {"seconds": float(seconds)}, self._recording(plan))

    async def step(self, work: partial[Any], *, idempotent: bool) -> Any:
        function = work.func
        name = getattr(function, "__name__", type(function).__name__)
        arguments = {str(place): each for place, each in enumerate(work.args, 1)} | work.keywords
        results = Results(inspect.unwrap(function), self._redact)
        begin = partial(self._run_step, work, results, idempotent)
        outcome = await self._call("step", name, comparable(arguments), begin)
        assert isinstance(outcome, e.CallFinished)
        try:
            return results.restore(outcome.text)
        except Unstorable as error:
            raise Broken(f"The result of its step {name} cannot be read now: {error}.") from error

    async def _call(
        self, kind: str, name: str, arguments: JsonValue, begin: Callable[[Made], Awaitable[None]]
    ) -> Outcome:
        """Give a call's outcome, or raise the error that the log has for it."""
        text = self._redact(to_text(conceal_all(arguments, self._redact), sort_keys=True))
        match outcome := await self.run.call(kind, name, text, begin):
            case e.CallFinished(status="failed", type="step"):
                cause = self._causes.get(outcome.call)
                raise StepFailed(name, outcome.error, outcome.text) from cause
            case e.CallFinished(status="unknown"):
                raise StepUnknown(name)
            case e.CallFinished(status="failed"):
                raise ContextError(outcome.text)
            case e.CallFinished(status="refused"):
                raise Refused(outcome.text)
        return outcome

    def _recording(
        self, plan: Callable[[Made], Awaitable[Planned]]
    ) -> Callable[[Made], Awaitable[None]]:
        """Make the function that begins a call: it commits the plan, or the call's failure."""

        async def unless_stopped(made: Made) -> Planned:
            entries, writes = await plan(made)
            return entries, [NotStopped(), *writes]

        async def begin(made: Made) -> None:
            try:
                await self._log.record(partial(unless_stopped, made))
            except (ContextError, Refused) as error:
                status: e.CallStatus = "refused" if isinstance(error, Refused) else "failed"
                await self._log.add(made.finished(status, self._redact(str(error))))

        return begin

    def _as_text(self, call: Call[T], result: T) -> str:
        try:
            if call.result is bytes:
                return Results(None, self._redact).store(result)
            text = conceal_json(_codec(call.result).encode(result).decode(), self._redact)
            if len(text) > MAX_RESULT:
                raise Unstorable(TOO_LARGE)
        except Unstorable as error:
            raise ContextError(f"A workflow cannot record this {call.kind}: {error}.") from None
        return text

    async def _run_step(
        self, work: partial[Any], results: Results, idempotent: bool, made: Made
    ) -> None:
        if made.ref in self._history.open and not idempotent:
            return await self._log.add(made.finished("unknown"))
        self._count_steps(1)
        await self._log.add(made.started(made.ref), NotStopped())
        subject = f"The step {made.name} of {self.title}"
        running = asyncio.ensure_future(call_within(self._terms.timeout, work, subject))
        made.outcome.add_done_callback(lambda _: running.cancel())
        try:
            await asyncio.wait([running])
        finally:
            running.cancel()
        if not running.cancelled():  # or else the run records that it was dropped
            await self._log.add(self._step_result(made, running, results))
        self._count_steps(-1)

    def _step_result(
        self, made: Made, running: asyncio.Future[object], results: Results
    ) -> e.CallFinished:
        error: BaseException
        try:
            return made.finished("done", results.store(running.result()))
        except Unstorable as unstorable:
            error, text = unstorable, f"It ran, but its result cannot be stored: {unstorable}."
        except CallFailed as failure:
            error = failure.__cause__ or failure
            text = _words_of(error) or f"It {failure}."
        except Refused as refusal:
            error, text = refusal, str(refusal)
        self._causes[made.ref] = error
        text = conceal(text, self._redact)[:_LONGEST_ERROR]
        return made.finished("failed", text, type(error).__name__)

    def _count_steps(self, change: int) -> None:
        """Keep a pause from cutting in between a step's start and its recorded result."""
        self._steps += change
        self.job.signals.allow_pause(not self._steps)

    async def _drop(self, made: Made) -> None:
        """Record that the function has cancelled a call, and take back what that waited for."""

        async def plan() -> Planned:
            writes: list[Write] = []
            if (started := self._history.open.get(made.ref)) and made.kind == "sleep":
                writes.append(withdraw_alarm(self.session, made.ref))
            elif started and made.kind != "step":
                if made.kind == "agent":
                    writes.append(CALLED_OFF.put(started.key, b""))
                for request in await self.approvals.waiting_from(self.origin.conversation):
                    if started.key in (request.ask.id, request.session):
                        writes += call_off(request, "The workflow no longer needs this.")
            return [made.finished("dropped")], writes

        await self._log.record(plan)


def withdraw_alarm(session: str, call: str) -> Withdraw:
    return Withdraw("control", _alarm_lane(session, call), call)


def _alarm(origin: Origin, session: str, call: str, seconds: float) -> Enqueue:
    """Make the item that ends a sleep. In a lane of its own, it holds up no other wake."""
    work = Work(origin, Proceed(session=session, slept=call))
    write = work.enqueue("control", _alarm_lane(session, call), call, delay=seconds)
    return Enqueue(replace(write.item, conversation=SessionId.parse(session).conversation))


def _alarm_lane(session: str, call: str) -> str:
    return f"{EXPIRY_LANE}{session}/{call}"


def _words_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # its `__str__` is the author's code too
        return ""


@lru_cache(maxsize=100)
def _codec(kind: Any) -> Codec[Any]:
    return Codec(kind)
