"""Putting work into a conversation from outside any chat, and learning what came of it."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from trunkline.adapters.messages import Place
from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId
from trunkline.bot.chat.commands.declared import all_commands
from trunkline.bot.chat.inbound.admission import (
    MAX_TEXT,
    QUEUE_FULL,
    TOO_LONG,
    queue_up,
    skip_line,
)
from trunkline.bot.engine.work import WEEK, WORK, CommandLine, Message, Origin, What, Work
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.services.approvals import EXPIRY_LANE
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import nth_last_message
from trunkline.bot.services.sessions import KEPT, StoredResult, keep, read_log, result_key
from trunkline.bot.store.protocol import Queued
from trunkline.bot.store.writes import Expect, Withdraw, Write

MAX_KEY = 200


class QueueFull(BadCommand):
    """The same message may be taken later."""


def collecting(who: Origin, session: SessionId, key: str | None = None) -> Origin:
    """An origin whose result is kept: for a week, or under a caller's own key, with the session."""
    if key is not None and not (0 < len(key) <= MAX_KEY and key.isprintable()):
        raise BadCommand(f"A key has 1 to {MAX_KEY} printable characters.")
    collect = (key, None) if key else (uuid.uuid4().hex, float(WEEK))
    conversation = str(session.delivery)
    return replace(who, conversation=conversation, key=uuid.uuid4().hex, collect=collect)


def posting(parts: Services, origin: Origin, flag: str = "--post") -> Origin:
    """The same, with the answer going to the conversation's platform too."""
    to = origin.delivery
    if to.adapter not in parts.config.adapters:
        raise BadCommand(
            f"{flag} needs a conversation on a configured platform, which {to} is not."
        )
    place = Place(channel=to.channel, thread=to.thread, user=to.user)
    return replace(origin, adapter=to.adapter, place=place)


async def read_message(parts: Services, session: SessionId, text: str) -> Message | CommandLine:
    """As in a chat, a text that is a command is run as one."""
    if len(text) > MAX_TEXT:
        raise BadCommand(TOO_LONG)
    if not text.strip():
        raise BadCommand("The message is empty.")
    if session.path:
        raise BadCommand(f"{session} is a subagent's session. Write to its parent.")
    text = parts.kit.redact(text.strip())
    line = all_commands(parts.plugins).read(text)
    if line and session.number != await parts.sessions.current(str(session.delivery)):
        raise BadCommand(f"Commands go to a conversation's current session, and {session} is over.")
    return line or Message(text=text, session=str(session))


async def submit(
    parts: Services, origin: Origin, session: SessionId, what: What, first: Sequence[Write] = ()
) -> bool:
    """Queue it, unless its key was used before. Returns whether it was queued."""
    assert origin.collect
    key, work = origin.collect[0], Work(origin, what)
    arrival = queue_up(work)
    if not isinstance(what, Message):
        arrival = replace(arrival, cap=None)  # a full queue must not keep a repair out
    if isinstance(what, CommandLine):
        command = all_commands(parts.plugins).find(what.name)
        if not (command and command.queued):
            arrival = skip_line(work)
    unused = Expect(result_key(origin.conversation, key), None)
    row = audited(origin, "queue", f"{what.kind} {key} for {session}")
    try:
        await parts.store.commit([unused, *first, *keep(origin, str(session), None), arrival, row])
    except Conflict as conflict:
        if conflict.write == unused:
            return False
        if conflict.write == arrival:
            raise QueueFull(QUEUE_FULL) from None
        raise
    return True


async def look_up(parts: Services, conversation: str, key: str) -> StoredResult | None:
    found = await parts.store.get([result_key(conversation, key)])
    return KEPT.decode(found[result_key(conversation, key)]) if found else None


async def first_sent(parts: Services, origin: Origin) -> Origin:
    """The origin of the earlier message with the same key, while that is unfinished."""
    earlier = (work.origin for _, work in await unfinished(parts, origin.conversation))
    return next((each for each in earlier if each.collect == origin.collect), origin)


async def check_revert(
    parts: Services, session: SessionId, to: int | None, invocations: int
) -> None:
    """Refuse one that cannot be done before anything is stopped for it."""
    if to is None:
        nth_last_message(await read_log(parts.store, str(session)), invocations)
    elif to > (length := await parts.store.length(str(session))):
        raise BadCommand(f"The log of {session} has the entries 1 to {length}.")


async def unfinished(parts: Services, conversation: str) -> list[tuple[Queued, Work]]:
    """The conversation's work, without the timers of requests that wait for people."""
    return [
        (each, WORK.decode(each.item.body))
        for each in await parts.store.queued(conversation)
        if each.item.queue in ("turn", "control") and not each.item.lane.startswith(EXPIRY_LANE)
    ]


async def is_over(parts: Services, conversation: str, key: str) -> bool:
    """Whether all that came of the origin with this key has run, its background tasks too."""
    return all(work.origin.key != key for _, work in await unfinished(parts, conversation))


def key_of(queued: Queued, work: Work) -> str:
    """What an operator calls an item: the key that `invoke` printed, or the platform's."""
    collect = work.origin.collect
    return collect[0] if collect and queued.item.key == work.origin.key else queued.item.key


async def cancel_invocation(parts: Services, who: Origin, session: SessionId, key: str) -> None:
    conversation = str(session.delivery)
    waiting = await unfinished(parts, conversation)
    found = next(((q, work) for q, work in waiting if key_of(q, work) == key), None)
    if not found:
        if await look_up(parts, conversation, key):
            raise BadCommand(f"{key} has already started, or finished, so it was not cancelled.")
        raise BadCommand(f"Nothing is queued in {conversation} under the key {key}.")
    item, work = found[0].item, found[1]
    if not isinstance(work.what, Message | CommandLine) and work.origin.key != item.key:
        raise BadCommand(f"{key} carries on a turn that has started. Use revert to end that.")
    cancelled = Result(status="cancelled", reason="It was cancelled before it started.")
    try:
        await parts.store.commit(
            [
                Withdraw(item.queue, item.lane, item.key, must=True),
                *keep(work.origin, str(session), cancelled),
                audited(replace(who, conversation=conversation), "cancel", f"{key} in {session}"),
            ]
        )
    except Conflict:
        raise BadCommand(f"{key} has already started, so it was not cancelled.") from None


async def result_of(parts: Services, origin: Origin) -> Result | None:
    assert origin.collect
    kept = await look_up(parts, origin.conversation, origin.collect[0])
    return kept.result if kept else None
