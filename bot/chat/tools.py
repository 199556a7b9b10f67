"""Lets a feature's tool reach the chat in which it was called."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from trunkline.agents.tools.tool import ToolError
from trunkline.agents.turn import CallContext
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.calls import Call, DirectCalls
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand, ContextError, Refused
from trunkline.bot.services.access import Access
from trunkline.bot.services.audit import audited
from trunkline.bot.store.writes import Write


@value_class
class Caller:
    """Says whose turn called a tool and where, and gives the job that commits the tool's writes."""

    job: Job
    origin: Origin
    access: Access
    calls: DirectCalls

    @classmethod
    def of(cls, context: CallContext) -> "Caller":
        host = context.turn.host
        if not isinstance(host, TurnHost):
            raise ToolError(f"{context.call.call.name} works only in a bot.")
        key = f"{host.origin.key}/{context.session}/{context.call.ref}"
        calls = DirectCalls(host.job, host.origin, context.session, key)
        return cls(host.job, host.origin, host.access, calls)

    async def commit_afresh(self, plan: Callable[[], Awaitable[Sequence[Write]]]) -> None:
        """Commit what `plan` returns, as a `Context` does: again if what it read has changed."""

        async def do(key: str) -> tuple[None, Sequence[Write]]:
            return None, await plan()

        await self.calls.make(Call("state", "change", None, None, do))


@contextmanager
def for_a_person(context: CallContext) -> Iterator[Caller]:
    """Refuse the call unless a person started the turn.

    `Refused` and `BadCommand` go to the model, so that a tool can share a command's code.
    """
    caller = Caller.of(context)
    try:
        # Nobody is watching, so a program's words could otherwise plant lasting instructions.
        if caller.origin.trigger:
            words = sorted(caller.access.triggers) or ["program"]
            whose = " or a ".join(f"{word}'s" for word in words)
            raise Refused(f"A {whose} turn may not use {context.call.call.name}.")
        yield caller
    except Refused as refusal:
        caller.job.add(audited(caller.origin, "refuse", str(refusal)))
        raise ToolError(str(refusal)) from None
    except (BadCommand, ContextError) as error:
        raise ToolError(str(error)) from None
