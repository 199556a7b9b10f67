"""What the tools share that leave something behind for later turns: notes and schedules."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from trunkline.agents.tools.tool import ToolError
from trunkline.agents.turn import CallContext
from trunkline.bindings.backoff import Backoff
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.engine.job import Job
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.store.writes import Write

_MAX_CONFLICTS = 20


@contextmanager
def for_a_person(context: CallContext) -> Iterator[TurnHost]:
    """The bot, if a person started the turn. What a command would be told, the model is."""
    host = context.turn.host
    assert isinstance(host, TurnHost)
    try:
        # Nobody is watching, so an alert's words could otherwise plant lasting instructions.
        if host.origin.trigger:
            raise Refused(f"A hook's or a schedule's turn may not use {context.call.call.name}.")
        yield host
    except Refused as refusal:
        host.job.add(audited(host.origin, "refuse", str(refusal)))
        raise ToolError(str(refusal)) from None
    except BadCommand as error:
        raise ToolError(str(error)) from None


async def commit_afresh(job: Job, plan: Callable[[], Awaitable[Sequence[Write]]]) -> None:
    """Commit what `plan` returns, and plan again if what it read has changed meanwhile."""
    backoff = Backoff(longest=0.5, first=0.01)
    while True:
        writes = await plan()
        try:
            return await job.commit(*writes)
        except Conflict as conflict:
            if conflict.write not in writes or backoff.failures == _MAX_CONFLICTS:
                raise
        await backoff.wait()
