"""`/undo` and `/retry`."""

from dataclasses import replace
from textwrap import shorten

from trunkline.agents.log.entries import Prompted
from trunkline.bot.engine.work import Message, Work
from trunkline.bot.features.memory import without_notes
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.session_editor import (
    NOT_UNDONE,
    nth_last_message,
    people_affected,
    revert,
)
from trunkline.bot.services.sessions import read_log


async def _take_back(call: CommandCall, deed: str) -> Prompted:
    entries = await read_log(call.parts.store, call.session)
    index, message = nth_last_message(entries, 1)
    if message.person != call.origin.person:
        await call.parts.access.require(call.origin, "admin", f"{deed} someone else's turn")
    elif people_affected(entries, index - 1) - {call.origin.person}:
        loss = "someone else's work would be taken back or cancelled with it"
        await call.parts.access.require(call.origin, "admin", f"{deed} this turn, as {loss}")
    await revert(call.parts, call.job, call.origin, call.session, entries, index - 1)
    return message


async def _undo(call: CommandCall) -> str:
    taken = await _take_back(call, "undo")
    words = shorten(taken.text[:400], 60, placeholder="…")
    return await call.signed(f'Took back "{words}" and its answer. {NOT_UNDONE}')


async def _retry(call: CommandCall) -> str:
    """The message is sent again as the retrier's own, so it has their rights and their budget."""
    taken = await _take_back(call, "retry")
    place = call.origin.place and replace(call.origin.place, ticket=None)
    origin = replace(call.origin, key=f"{call.origin.key}/retry", place=place)
    context = without_notes(taken.context)
    message = Message(text=taken.text, media=taken.media, context=context, session=call.session)
    call.job.add(Work(origin, message).enqueue("turn", origin.conversation, origin.key))
    return await call.signed(f"Trying again. {NOT_UNDONE}")


COMMANDS = (
    Command(name="undo", description="Take back the last turn", run=_undo, queued=True),
    Command(name="retry", description="Answer the last message again", run=_retry, queued=True),
)
