"""Runs a workflow's function once, from its top, until it ends or can only wait.

The function never gets a result directly. Every outcome goes into the log first, and is handed
over from there, one at a time. So the first run and each replay see the same, in the same order.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from trunkline.agents.log import entries as e
from trunkline.bindings.errors import TrunklineError
from trunkline.bindings.values import value_class
from trunkline.bot.chat.workflows.branches import Branches
from trunkline.bot.chat.workflows.log import Outcome, WorkflowLog
from trunkline.bot.engine.job import Paused
from trunkline.bot.engine.posts import digest
from trunkline.bot.errors import ContextError

T = TypeVar("T")

MAX_CALLS = 5000
MAX_LOG_BYTES = 32_000_000

_SHOWN = 2000
"""How many characters of a call's arguments the log keeps. All of them count towards its `ref`."""
_ACTS = ("step", "agent")
"""The kinds of call that wait until every approval has been given for the present code."""


class Broken(TrunklineError):
    """A workflow cannot go on, whatever its code would catch. The text is for its starter."""


class Mismatch(Exception):
    """A replay has not made a call that the log has. The text has the arguments, for the author."""

    def __init__(self, recorded: e.CallStarted | e.CallFinished, instead: "Made | None") -> None:
        now = f"{instead.kind} {instead.name} {instead.arguments}" if instead else "no other call"
        super().__init__(
            f"The log has the call {recorded.type} {recorded.name} {recorded.arguments}, but on a "
            f"replay the code makes {now}. Put what can vary, such as a random number, in a step."
        )
        self.call = f"{recorded.type} {recorded.name}".strip()
        self.other_arguments = now.startswith(f"{recorded.type} {recorded.name} ")


class Revoked(Exception):
    """The code has changed, and an approval of the earlier code was not given again."""


@dataclass(slots=True, eq=False)
class Made:
    """Holds a call that the function has made in this run."""

    ref: str
    """A digest of its kind, name and arguments, and how many such calls came before it."""
    kind: str
    name: str
    arguments: str
    begin: "Callable[[Made], Awaitable[None]]"
    """Does it or opens its wait, and records that."""
    outcome: asyncio.Future[Outcome]

    def started(self, key: str, code: str = "") -> e.CallStarted:
        kind, name, arguments = self.kind, self.name, self.arguments
        return e.CallStarted(
            call=self.ref, type=kind, name=name, arguments=arguments, key=key, code=code
        )

    def finished(self, status: e.CallStatus, text: str = "", error: str = "") -> e.CallFinished:
        return e.CallFinished(
            call=self.ref,
            type=self.kind,
            name=self.name,
            arguments=self.arguments,
            status=status,
            text=text,
            error=error,
        )


@value_class(kw_only=True)
class Terms:
    """Holds what a run needs to know from its wake."""

    module: str
    """The one that the function is in."""
    code: str
    """The hash of the function's code."""
    timeout: float
    outdated: str
    """A call whose approval has just come, but for other code. It is to be asked again."""
    must_yield: Callable[[], bool]
    """Says whether this process is to begin no further step."""
    is_trial: bool = False
    """Whether it is only to see that the recorded calls are made again. It then has no effect."""


class Run:
    """Matches the function's calls with the log, and begins those that it lacks."""

    def __init__(
        self, log: WorkflowLog, terms: Terms, drop: Callable[[Made], Awaitable[None]]
    ) -> None:
        """`drop` records that the function has cancelled a call."""
        self._drop = drop
        self._log = log
        self._history = log.history
        self._terms = terms
        self._branches = Branches(terms.module)
        self._counts = Counter[str]()
        self._made: dict[str, Made] = {}
        self._unmade = dict(log.history.calls)
        """The recorded calls that the function has yet to make. Until it has, nothing begins."""
        self._delivered = 0
        self._awaited: dict[object, Made] = {}
        """By their futures, the calls that will return: now, or at a later wake."""
        self._new: list[Made] = []
        self._under_way: dict[Made, asyncio.Future[None]] = {}

    def check_caller(self) -> None:
        if not self._branches.is_inside():
            raise ContextError(
                "A Workflow cannot be used inside a step, or once its function has ended. Return "
                "what is needed from the step, and make the call after it."
            )

    async def call(
        self, kind: str, name: str, arguments: str, begin: Callable[[Made], Awaitable[None]]
    ) -> Outcome:
        """Wait for a call's outcome. Once the run is closing, this only raises `CancelledError`."""
        self.check_caller()
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        if self._branches.is_closing:
            await asyncio.sleep(0)  # or code that swallows the error in a loop would never yield
            raise asyncio.CancelledError
        alike = digest(kind, name, arguments)
        self._counts[alike] += 1
        shown = arguments if len(arguments) <= _SHOWN else f"{arguments[:_SHOWN]}…"
        made = Made(f"{alike}.{self._counts[alike]}", kind, name, shown, begin, outcome)
        self._made[made.ref] = made
        recorded = self._unmade.pop(made.ref, None)
        if made.ref not in self._history.dropped:
            self._awaited[outcome] = made
        was_cut_short = kind == "step" and made.ref in self._history.open
        if not recorded or was_cut_short or made.ref == self._terms.outdated:
            self._new.append(made)
        return await outcome

    async def drive(self, function: Coroutine[Any, Any, T]) -> asyncio.Task[T] | None:
        """Give the function's task once that is done, or None if it has to wait."""
        main = self._branches.start(asyncio.get_running_loop(), function)
        try:
            return main if await self._advance(main) else None
        finally:
            self._branches.is_closing = True
            for task in self._under_way.values():
                task.cancel()
            await self._branches.close()
            await asyncio.gather(*self._under_way.values(), return_exceptions=True)

    async def _advance(self, main: asyncio.Task[object]) -> bool:
        """Do what comes next, again and again. Say whether the function has ended."""
        branches, now = self._branches, asyncio.get_running_loop().time
        deadline = now() + self._terms.timeout
        while True:
            await branches.settle(self._awaited)
            branches.moved.clear()
            if self._terms.is_trial and not self._unmade:
                return False
            if self._collect() or await self._drop_cancelled() or self._go_on(main):
                deadline = now() + self._terms.timeout
            elif self._under_way:
                await branches.moved.wait()
            elif main.done():
                if self._unmade and not (main.cancelled() or main.exception()):
                    raise self._mismatch()
                return True
            elif (all_wait := branches.all_wait(self._awaited)) and self._unmade:
                raise self._mismatch()
            elif self._new and not self._unmade and self._terms.must_yield():
                raise Paused
            elif all_wait and self._history.open:
                return False
            else:
                await self._wait_for_branches(deadline)

    def _go_on(self, main: asyncio.Task[object]) -> bool:
        """Hand over the next outcome, or else begin the new calls. Say whether there were any."""
        if main.done():
            return False
        if self._history.is_revoked:
            raise Revoked
        if self._delivered < len(self._history.outcomes):
            return self._deliver()
        return not self._unmade and self._begin_new()

    def _deliver(self) -> bool:
        ref, outcome = self._history.outcomes[self._delivered]
        if not (made := self._made.get(ref)):
            return False
        self._delivered += 1
        if ref not in self._history.dropped and not made.outcome.cancelled():
            del self._awaited[made.outcome]
            made.outcome.set_result(outcome)
        return True

    def _begin_new(self) -> bool:
        if self._new and (len(self._made) > MAX_CALLS or self._log.size > MAX_LOG_BYTES):
            most = f"{MAX_CALLS:,} calls, or {MAX_LOG_BYTES // 10**6} MB"
            raise Broken(f"Its log is full: a workflow may record {most}.")
        stale = [ref for ref, code in self._history.approved.items() if code != self._terms.code]
        is_held = bool(stale) or self._terms.must_yield()
        ready = [made for made in self._new if not (is_held and made.kind in _ACTS)]
        self._new = [made for made in self._new if is_held and made.kind in _ACTS]
        if self._new:
            again = (self._made[ref] for ref in stale if ref not in self._history.open)
            ready += [made for made in again if made not in self._under_way]
        for made in ready:
            task = self._under_way[made] = asyncio.ensure_future(made.begin(made))
            task.add_done_callback(lambda _: self._branches.moved.set())
        return bool(ready)

    def _collect(self) -> bool:
        """Take in the calls that have been recorded. An error of the bot's own is raised here."""
        done = [made for made, task in self._under_way.items() if task.done()]
        for made in done:
            self._under_way.pop(made).result()
        return bool(done)

    async def _drop_cancelled(self) -> bool:
        """Record the calls that the function has cancelled, since a timer may not do so again."""
        cancelled = [made for made in self._awaited.values() if made.outcome.cancelled()]
        if self._unmade or not cancelled:
            return False
        for made in cancelled:
            del self._awaited[made.outcome]
            if made in self._new:
                self._new.remove(made)
            if made in self._under_way:
                await self._under_way.pop(made)
            await self._drop(made)
        return True

    async def _wait_for_branches(self, deadline: float) -> None:
        """Wait while the function awaits something else than a call, such as `asyncio.sleep`."""
        try:
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(0)
                await self._branches.moved.wait()
        except TimeoutError:
            if self._unmade:
                raise self._mismatch() from None
            raise Broken(
                f"Its code spent more than {self._terms.timeout:g} s outside any call. Slow work "
                "belongs in flow.step, and a pause in flow.sleep."
            ) from None

    def _mismatch(self) -> Mismatch:
        recorded = next(iter(self._unmade.values()))
        others = [made for made in self._new if made.ref not in self._history.calls]
        alike = (
            made for made in others if (made.kind, made.name) == (recorded.type, recorded.name)
        )
        return Mismatch(recorded, next(alike, others[0] if others else None))
