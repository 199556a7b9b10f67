"""Defines `Workflow`, the `Context` of a handler that can wait and that outlasts a restart."""

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial, wraps
from typing import Any, NoReturn, ParamSpec, TypeVar, TypeVarTuple, overload

from pydantic import BaseModel, JsonValue

from trunkline.agents.log.entries import Ask, Need, TaskFinished
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import nearest
from trunkline.bot.chat.context.calls import Call
from trunkline.bot.chat.context.context import Context
from trunkline.bot.chat.context.scene import Scene
from trunkline.bot.chat.declarations.calling import is_generator
from trunkline.bot.chat.workflows.asking import Question
from trunkline.bot.chat.workflows.calls import WorkflowCalls
from trunkline.bot.config.tables import APPROVERS
from trunkline.bot.engine.work import Task, Work
from trunkline.bot.errors import ContextError, Refused
from trunkline.bot.services.approvals.requests import without_ticket
from trunkline.bot.store.writes import Write

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
P = ParamSpec("P")
Args = TypeVarTuple("Args")

LONGEST_WAIT = 366 * 86400
_ASKED_AGAIN = "The workflow's code has changed since this was approved, so I am asking again."


@dataclass(frozen=True, slots=True)
class Approval:
    """Says how a request for approval ended. It is true only if it was approved."""

    approved: bool
    by: tuple[str, ...]
    """Those who approved it, in order, or the one who denied it. Nobody, if it expired."""

    def __bool__(self) -> bool:
        return self.approved


class _Undecided(Coroutine[Any, Any, Approval]):
    """Raises if a request for approval is tested before it is awaited.

    A bare coroutine is true, so with `await` forgotten it would pass for a yes.
    """

    def __init__(self, asking: Coroutine[Any, Any, Approval]) -> None:
        self._asking = asking

    def __bool__(self) -> NoReturn:
        self.close()
        raise ContextError("Nobody has been asked. Write `await` before `approve`.")

    def __await__(self) -> Generator[Any, None, Approval]:
        return self._asking.__await__()

    def send(self, value: Any) -> Any:
        return self._asking.send(value)

    def throw(self, *error: Any) -> Any:
        return self._asking.throw(*error)

    def close(self) -> None:
        self._asking.close()


def _must_be_awaited(
    ask: Callable[P, Coroutine[Any, Any, Approval]],
) -> Callable[P, Coroutine[Any, Any, Approval]]:
    return wraps(ask)(lambda *args, **keywords: _Undecided(ask(*args, **keywords)))


class Workflow(Context):
    """Makes a handler durable: it may wait for people or for time, and no step of it runs twice.

    To carry on, the function runs again from its top, and each call that it has made before
    returns what it returned then. So effects and randomness belong in a `step`.
    """

    def __init__(self, scene: Scene, calls: WorkflowCalls) -> None:
        super().__init__(scene)
        self._calls = calls

    def mention(self, id: str) -> str:
        """Give the text that shows a person or a channel in a post, a card or the reply."""
        self._calls.run.check_caller()  # a replay would not know of one that a step had made
        return super().mention(id)

    @overload
    async def step(
        self, function: Callable[[*Args], Awaitable[T]], /, *args: *Args, idempotent: bool = False
    ) -> T: ...
    @overload
    async def step(
        self, function: Callable[[*Args], T], /, *args: *Args, idempotent: bool = False
    ) -> T: ...
    async def step(
        self, function: Callable[[*Args], Any], /, *args: *Args, idempotent: bool = False
    ) -> Any:
        """Run a function once, in a thread unless it is async, and record what it returns.

        If it raises, or takes longer than the handler's `timeout`, this raises `StepFailed`. If a
        crash cuts it short, this raises `StepUnknown`, unless it is `idempotent` and runs again.
        """
        if inspect.iscoroutine(function):
            function.close()
        if not callable(function) or is_generator(function):
            raise ContextError(
                "A step is a function that returns its result. Pass it and its arguments apart, "
                "as in flow.step(roll_out, service)."
            )
        return await self._calls.step(partial(function, *args), idempotent=idempotent)

    @_must_be_awaited
    async def approve(
        self, text: str, *, by: str = "admin", approvers: int = 1, timeout: float = 3600
    ) -> Approval:
        """Post a card with this Markdown, and wait until it is decided or `timeout` seconds pass.

        `by` is a group, or `admin`, `owner`, `requester` or `second_admin`. Several `approvers` are
        different people, other than the starter. With nobody to ask, this raises `Refused`.
        """
        calls, post = self._calls, self._scene.post_of(str(text))
        if not post.text.strip():
            raise ContextError("An approval needs a text that says what is to be approved.")
        if type(approvers) is not int or approvers < 1 or (by == "requester" and approvers > 1):
            raise ContextError("approvers is a whole number from 1, and for the requester it is 1.")
        check_seconds("timeout", timeout, at_least=1)

        async def begin(key: str, is_again: bool) -> Sequence[Write]:
            origin, approver = calls.origin, self._approver(by)
            if approver == "requester" and origin.trigger and not origin.operator:
                raise Refused(f"{origin.person} cannot approve. Say whom to ask, with by=.")
            ask = Ask(
                id=key,
                type="approval",
                session=calls.session,
                call="",
                tool=calls.title,
                arguments=json.dumps({"text": post.with_ids(post.text)}, ensure_ascii=False),
                agent="",
                cwd="",
                person=self.person,
                question=f"{_ASKED_AGAIN}\n\n{post.text}" if is_again else post.text,
                needs=(Need(approver, approvers, rule=calls.title),),
            )
            return await calls.approvals.put(origin, ask, timeout, post.mentions)

        asked: JsonValue = {"text": post.with_ids(post.text), "approvers": approvers}
        decided = await calls.approve(str(by), asked, begin)
        people = decided.approvers or ((decided.person,) if decided.person else ())
        return Approval(decided.approved, people)

    @overload
    async def ask(
        self,
        text: str,
        *,
        to: str | None = None,
        choices: Iterable[str] = (),
        form: None = None,
        timeout: float = 3600,
    ) -> str | None: ...
    @overload
    async def ask(
        self, text: str, *, to: str | None = None, form: type[M], timeout: float = 3600
    ) -> M | None: ...
    async def ask(
        self,
        text: str,
        *,
        to: str | None = None,
        choices: Iterable[str] = (),
        form: type[M] | None = None,
        timeout: float = 3600,
    ) -> str | M | None:
        """Ask the person here, or `to` in their direct chat, and wait for the answer.

        That is text, one of the `choices`, or the pydantic model `form`. It is None if they decline
        or cannot be reached, or if `timeout` seconds pass.
        """
        check_seconds("timeout", timeout, at_least=1)
        question = Question(self._scene, self._calls, text, to, timeout)
        if form is None:
            return await question.for_words(choices)
        if choices:
            raise ContextError("Give either choices or a form. A form's field can be a Literal.")
        return await question.for_form(form)

    async def sleep(self, seconds: float) -> None:
        """Wait, holding no worker and no memory. A time in the past is no wait at all."""
        check_seconds("A sleep", seconds)
        await self._calls.sleep(max(seconds, 0))

    async def now(self) -> datetime:
        """Give the time in UTC. On a replay, that is the time at which this call was first made."""

        async def read(key: str) -> tuple[datetime, Sequence[Write]]:
            return datetime.fromtimestamp(self._calls.job.clock(), UTC), ()

        return (await self._calls.make(Call("now", "", {}, datetime, read))).astimezone(UTC)

    async def _send_errand(self, task: Task) -> TaskFinished:
        """Queue an errand as a turn of its own, which may wait for approvals."""
        origin, errand = without_ticket(self._calls.origin), task.errand
        assert errand

        async def begin(child: str) -> Sequence[Write]:
            if task.session:  # a correction, which carries on there
                number = SessionId.parse(child).path[-1]
                sent = replace(task, errand=replace(errand, awaited_as=number))
            else:
                await self._scene.errands.admit(origin, task.prompt)
                sent = replace(task, session=child)
            return [Work(origin, sent).enqueue("turn", sent.session, child)]

        asked: JsonValue = {"prompt": task.prompt}
        return await self._calls.wait("agent", task.agent, asked, begin, TaskFinished)

    def _approver(self, by: str) -> str:
        known, name = (*APPROVERS, *self._scene.groups.listed), str(by).strip()
        if found := next((each for each in known if each.lower() == name.lower()), None):
            return found
        raise ContextError(f"There is no group {name} to approve this. {nearest(name, known)}")


def check_seconds(what: str, seconds: object, at_least: float = -float("inf")) -> None:
    """Refuse a time that is no number, or that no wait can have."""
    if not isinstance(seconds, int | float) or not at_least <= seconds <= LONGEST_WAIT:
        least = f"from {at_least:g} " if at_least > 0 else ""
        raise ContextError(f"{what} is a number of seconds, {least}up to a year.")
