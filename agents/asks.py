"""Lets a call wait for a person: it suspends, and runs again once they have decided."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from trunkline.agents.log.entries import Ask, Decided
from trunkline.agents.tools.tool import ToolError
from trunkline.agents.turn import CallContext


class Suspended(Exception):
    """A call cannot go on until one of these is decided."""

    def __init__(self, asks: Sequence[Ask]) -> None:
        self.asks = tuple(asks)


def own_decision(
    context: CallContext, type: Literal["approval", "question"]
) -> tuple[Ask, Decided] | None:
    """Return what was decided about this call itself, as against those of its subagent."""
    own = (context.session, context.call.ref, type)
    decisions = context.call.decisions
    return next(((a, d) for a, d in decisions if (a.session, a.call, a.type) == own), None)


async def decision(
    context: CallContext,
    type: Literal["approval", "question"],
    *,
    subjects: Sequence[str] = (),
    question: str = "",
    options: Sequence[str] = (),
) -> Decided:
    """Return what a person decided about this call. The first time, it asks them and suspends."""
    turn, call = context.turn, context.call
    ask = Ask(
        id=secrets.token_hex(4),
        type=type,
        session=context.session,
        call=call.ref,
        tool=call.call.name,
        arguments=call.call.arguments,
        agent=turn.agent.name,
        cwd=str(context.cwd),
        person=turn.person,
        target=hashlib.sha256(repr(sorted(subjects)).encode()).hexdigest()[:32],
        question=question,
        options=tuple(options),
    )
    if earlier := own_decision(context, type):
        asked, decided = earlier
        same = replace(asked, id=ask.id, person=ask.person) == ask
        if type == "approval" and decided.approved and not same:
            raise ToolError(
                "This call did not run: its agent, directory or target has changed since approval "
                "was asked for."
            )
        return decided
    await turn.host.ask(ask)
    raise Suspended([ask])
