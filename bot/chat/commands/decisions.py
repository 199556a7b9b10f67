"""Serves `/approve`, `/deny` and `/answer`, which a card's buttons send too."""

from functools import partial

from pydantic import ValidationError

from trunkline.bot.engine.private import privately
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.approvals.cards import SHOW, private_command
from trunkline.bot.services.approvals.closing import audit
from trunkline.bot.services.approvals.questions import Questions
from trunkline.bot.services.approvals.requests import WAITING, ApprovalRequest, split_id, typed_as
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.services import Services


class DecisionCommands:
    def __init__(self, services: Services) -> None:
        self._approvals = services.approvals
        self._platforms = services.platforms
        self._questions = Questions(services.approvals)
        self._redact = services.redact
        details = "It does what the card's button does. If several cards wait, add the ID on one."
        command = partial(Command, group="When I ask you", details=details)
        self.commands = (
            command("approve", "Approve what I asked to do", self._approve, "[ID]"),
            command("deny", "Refuse what I asked to do", self._deny, "[ID] [reason]"),
            command("answer", "Answer a question of mine", self._answer, "[ID] TEXT"),
        )

    async def _approve(self, call: CommandCall) -> str:
        request, more = await self._target(call, "approval")
        if request.ask.type == "question":
            raise BadCommand(f"That is a question. Use /answer {request.ask.id} and your answer.")
        if more.lower() == SHOW and request.private_arguments:
            return await self._show(call, request)
        if more:  # it may be a mistyped ID, or a condition that nobody would read
            raise BadCommand(f"Nothing was approved. Use exactly /approve {request.ask.id}.")
        writes = await self._approvals.decide(call.origin, request, approved=True)
        call.job.add(*writes)
        is_closed = WAITING.drop(request.ask.id) in writes
        return _receipt(
            call,
            "Approved."
            if is_closed
            else "Your approval is counted. The card says who else must approve.",
        )

    async def _show(self, call: CommandCall, request: ApprovalRequest) -> str:
        """Show a private command's arguments to someone who may decide it, and to nobody else."""
        origin, post = call.origin, private_command(request)
        await self._approvals.check_concerned(origin, request)
        call.job.add(audit(request, origin, "arguments shown"))
        if not origin.place:
            return f"{request.ask.tool} {request.private_arguments}"
        call.job.add(*privately(origin, self._platforms.get(origin.adapter), origin.key, post))
        return ""

    async def _deny(self, call: CommandCall) -> str:
        request, why = await self._target(call, "approval", or_own=True)
        call.job.add(*await self._approvals.decide(call.origin, request, approved=False, text=why))
        return _receipt(call, "Denied.")

    async def _answer(self, call: CommandCall) -> str:
        request, text = await self._target(call, "question")
        if request.ask.type != "question":
            raise BadCommand("That is an approval. Use /approve or /deny.")
        if not text:
            raise BadCommand(f"Add your answer, as in /answer {request.ask.id} yes.")
        text = conceal_json(text, self._redact) if request.sheet else text
        taken = await self._questions.take_command(call.origin, request, text)
        call.job.add(*taken.writes)
        receipt = _receipt(call, "See the next card." if taken.still_open else "Answered.")
        return self._questions.next_words(taken) or receipt

    async def _target(
        self, call: CommandCall, type: str, *, or_own: bool = False
    ) -> tuple[ApprovalRequest, str]:
        """Find the request that is meant, and the words after its ID.

        With `or_own`, a question to the sender will do where none of that type waits.
        """
        approvals, origin = self._approvals, call.origin
        id, rest = split_id(call.arguments)
        if id:
            try:
                return await approvals.get(id), rest
            except ValidationError:  # waiting for another replica would hold up the whole channel
                raise BadCommand(
                    "Another version of this bot stored that request, and I cannot read it. "
                    "Nothing was decided. Try again in a moment."
                ) from None
        asked = await approvals.asked_in(origin)
        near = [each for each in asked if typed_as(each.ask) == type]
        if not near and or_own:
            near = [each for each in asked if each.asked_in.person == origin.person]
        if not near:
            raise BadCommand(f"No {type} is waiting here.")
        # Of the questions in a channel, those that were put to the sender come first.
        if type == "question":
            near = [each for each in near if each.asked_in.person == origin.person] or near
        here = [r for r in near if r.is_asked_beside(origin)]
        # Without an ID, a late word meant for an earlier request could land on this one.
        if len(here) == 1 and not await approvals.may_mistake(origin, here[0]):
            return here[0], call.arguments
        listed = ", ".join(f"{each.ask.id} ({each.ask.tool})" for each in here or near)
        raise BadCommand(f"Say which one, by its ID: {listed}.")


def _receipt(call: CommandCall, text: str) -> str:
    """Reply only to a slash command, which would stay pending. The card shows the outcome."""
    place = call.origin.place
    return text if place and place.ticket and not place.message else ""
