"""Defines a call: one effect or one read of a `Context`, which a workflow can record and replay."""

import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from pydantic import JsonValue

from trunkline.bindings.backoff import Backoff
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Conflict, ContextError
from trunkline.bot.store.writes import Write

T = TypeVar("T")

_MAX_CONFLICTS = 30


@value_class
class Call(Generic[T]):
    """Describes one thing to do. A replay must match its kind, its name and its arguments."""

    kind: str
    name: str
    arguments: JsonValue
    """Redacted, since a workflow stores them."""
    result: Any
    """The type that restores its result from JSON."""
    do: Callable[[str], Awaitable[tuple[T, Sequence[Write]]]]
    """Gives the result, and the writes that make it true. It commits nothing and may run again.

    Its argument is a key that no other call has, and that is the same on every attempt. It fails
    with `ContextError` or `Refused`, or in an outage with `Unavailable`.
    """


class Calls(Protocol):
    """Makes the calls of one run of a handler, a workflow or a tool."""

    job: Job
    origin: Origin
    """Who started it, and where its posts go."""
    session: str
    """The log that owns its blobs and its child sessions."""
    secret: str
    """Seeds the tokens of mentions. It is the same on every replay."""

    async def make(self, call: Call[T]) -> T:
        """Do a call and commit its writes, waiting out any outage."""


class DirectCalls:
    """Makes each call at once, and keeps no record of it."""

    def __init__(self, job: Job, origin: Origin, session: str, key: str) -> None:
        """`key` names this run. If it runs again, its posts replace those of the first time."""
        self.job = job
        self.origin = origin
        self.session = session
        self.secret = secrets.token_hex(16)
        self._key = key
        self._made = Counter[tuple[str, str]]()

    async def make(self, call: Call[T]) -> T:
        self._made[call.kind, call.name] += 1
        key = digest(self._key, call.kind, call.name, self._made[call.kind, call.name])
        return await commit_afresh(self.job, partial(call.do, key))


async def commit_afresh(job: Job, plan: Callable[[], Awaitable[tuple[T, Sequence[Write]]]]) -> T:
    """Commit the writes that `plan` gives, and plan again if what it read has changed meanwhile."""
    backoff = Backoff(longest=0.5, first=0.01)
    while True:
        result, writes = await job.retry_while_unavailable(plan)
        try:
            if writes:
                await job.commit(*writes)
        except Conflict as conflict:
            if conflict.write not in writes:
                raise
            if backoff.failures == _MAX_CONFLICTS:
                raise ContextError(str(conflict)) from None
        else:
            if job.ended:  # it has dropped the writes
                raise ContextError("This Context cannot be used after its function has returned.")
            return result
        await backoff.wait()
