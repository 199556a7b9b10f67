"""Serves the part of `/status` and `/stop` that concerns a channel's workflows."""

import re

from trunkline.agents.log.entries import ENTRY, CallStarted
from trunkline.bot.chat.workflows.log import History
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.commands import CommandCall
from trunkline.bot.services.services import Services
from trunkline.bot.services.workflows import (
    WORKFLOWS,
    Unfinished,
    in_channel,
    session_of,
    stop_workflow,
)
from trunkline.bot.store.protocol import all_entries
from trunkline.bot.store.writes import Write

_LISTED = 20
_ID = re.compile(r"\W*(?:workflow\W*)?([0-9a-f]{8})(?:@1)?\W*", re.IGNORECASE)
"""An ID, with whatever copying it picks up."""
_LIKE_AN_ID = re.compile(r"\S*\d\S*")
_HOW_TO_STOP = (
    "A workflow is waiting in this channel. To stop it, find its ID with /status, and use /stop ID."
)
_WAITS = {"approve": "approval", "ask": "an answer", "agent": "an agent"}


class WorkflowCommands:
    def __init__(self, services: Services) -> None:
        self._store = services.store

    async def describe(self, origin: Origin) -> tuple[list[str], list[str]]:
        """Give a line for each unfinished workflow of the channel, and the people in them."""
        here = [workflow for _, workflow in await in_channel(self._store, origin.channel_id)]
        lines = [
            f"Workflow {each.id}: {each.title}, started by {each.origin.person}, is "
            f"{await self._doing(each)}"
            for each in here[:_LISTED]
        ]
        if more := len(here[_LISTED:]):
            lines.append(f"And {more} more. An operator sees all with: trunkline session list")
        return lines, [each.origin.person for each in here[:_LISTED]]

    async def stop_named(self, call: CommandCall) -> str:
        """Stop the workflow whose ID was given, and say so. Without an ID, this does nothing."""
        origin = call.origin
        if not (named := _ID.fullmatch(call.arguments)):
            if _LIKE_AN_ID.fullmatch(
                call.arguments
            ):  # taken for a bare /stop, it could stop others
                raise BadCommand(
                    "I stopped nothing, since that is not a workflow's ID. Copy one from /status, "
                    "or use /stop alone to stop my answer."
                )
            return ""
        stored = await WORKFLOWS.read(self._store, session_of(named[1].lower()))
        workflow = stored.value
        # An admin of one group has no say in another's.
        if not workflow or not (
            origin.operator
            or origin.person == workflow.origin.person
            or origin.channel_id == workflow.origin.channel_id
        ):
            raise BadCommand(
                f"No workflow {named[1]} is waiting here. /status lists those that are."
            )
        if origin.person != workflow.origin.person:
            await call.access.require(origin, "admin", "stop someone else's workflow")
        is_there = origin.conversation == workflow.origin.conversation
        why = "" if is_there else f"{await call.access.name(origin)} asked me to"
        call.job.add(*stop_workflow(stored, origin, why))
        return f"Stopped {workflow.label}."

    async def own(self, call: CommandCall) -> tuple[list[str], list[Write], str]:
        """Plan a bare `/stop`: its sentences, its writes, and a hint at the workflows that stay.

        It stops the sender's own in this conversation or, outside any, in this channel.
        """
        origin, lines, writes = call.origin, list[str](), list[Write]()
        here = await in_channel(self._store, origin.channel_id)
        is_outside = not call.position.key("session")
        for stored, workflow in here:
            started_in = workflow.origin.conversation
            is_near = is_outside or started_in in (origin.conversation, origin.channel_id)
            if is_near and workflow.origin.person == origin.person:
                lines.append(f"Stopped {workflow.label}.")
                writes += stop_workflow(stored, origin)
        return lines, writes, _HOW_TO_STOP if here else ""

    async def _doing(self, workflow: Unfinished) -> str:
        history = History(workflow.session)
        async for stored in all_entries(self._store, workflow.session):
            history.apply(ENTRY.decode(stored))
        doing = list(dict.fromkeys(map(_in_words, history.open.values())))
        return ", ".join([*doing[:3], *(["…"] if doing[3:] else [])]) or "running"


def _in_words(call: CallStarted) -> str:
    if call.type in ("step", "sleep"):
        return "waiting for a set time" if call.type == "sleep" else f"running the step {call.name}"
    which = "" if call.type == "agent" else f" (ID {call.key})"
    return f"waiting for {_WAITS.get(call.type, call.type)}{which}"
