"""Storing a message that is for the bot: once, within the limits, and in its place in line.

While it waits there, it follows what its sender does to it.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from trunkline.adapters.messages import Incoming
from trunkline.bot.chat.inbound.albums import GATHER_SECONDS, keep_part, revise_part
from trunkline.bot.chat.inbound.threads import rewind_cursor
from trunkline.bot.engine.work import WEEK, WORK, CommandLine, Message, Origin, Refusal, Work
from trunkline.bot.errors import Conflict
from trunkline.bot.store.protocol import Queues, Store
from trunkline.bot.store.writes import Add, Amend, Drop, Enqueue, Expect, Item, Put, Withdraw, Write

logger = logging.getLogger(__name__)

SEEN = "seen/"
"""The messages that have been stored, each with its conversation."""

MAX_TEXT = 100_000
MAX_QUEUE = 100
CROWDED = 50
OWN_SHARE = 10
"""Once a shared queue is `CROWDED`, the rest of it is for those with fewer than this waiting."""
MAX_BOT_TURNS = 5
"""Turns that other bots may start in a conversation, within an hour, until a person speaks."""

TOO_LONG = f"That message is too long: the limit is {MAX_TEXT:,} characters."
TOO_FAST = (
    "The limit is {} messages a minute, so I am skipping this one and your next few. "
    "Send them again in a minute."
)
QUEUE_FULL = f"{MAX_QUEUE} messages are already waiting here. Send that one again later."
SHARE_TAKEN = (
    "Many messages are waiting here, and I am keeping the last places for other people. "
    "Send that one again once I have answered your earlier ones."
)


def queue_up(work: Work, delay: float = 0) -> Enqueue:
    """A turn's place in line: behind its conversation, and its channel's earlier commands."""
    origin = work.origin
    return work.enqueue(
        "turn",
        origin.conversation,
        origin.key,
        gate=control_lane(origin),
        cap=MAX_QUEUE,
        delay=delay,
    )


def control_lane(origin: Origin) -> str:
    return origin.conversation if origin.operator else origin.channel_id


def skip_line(work: Work) -> Enqueue:
    """A place that waits for no turn."""
    return work.enqueue("control", control_lane(work.origin), work.origin.key)


def count_arrival(work: Work, per_minute: int, sent_at: float | None = None) -> Add:
    """The write that fails once the sender is past `per_minute`, unless that is 0."""
    # Commands have their own count, so that /stop still works for someone who wrote too much.
    kind = "messages" if isinstance(work.what, Message) else "commands"
    key = f"rate/{kind}/{work.origin.person}"
    if sent_at and sent_at < time.time() - 60:
        key += f"/{sent_at // 60:.0f}"  # a backlog arrives faster than it was written
    return Add(key, 1, per_minute or None, ttl=60)


async def store_arrival(
    store: Store,
    message: Incoming,
    work: Work,
    *,
    queued: bool,
    per_minute: int,
    cursors: Sequence[Write],
    also: Sequence[Write],
    refused: str = "",
) -> None:
    """Unless `queued`, it skips the line of turns. If it is `refused` with a sentence, or past a
    limit, a refusal is stored instead."""
    origin, what = work.origin, work.what
    unseen = Expect(SEEN + origin.key, None)
    seen = Put(unseen.key, origin.conversation.encode(), WEEK)

    async def attempt(*writes: Write) -> object:
        """The write that stood in the way, if one did. A repeated delivery counts as stored."""
        try:
            await store.commit([unseen, seen, *cursors, *writes])
        except Conflict as conflict:
            return None if conflict.write == unseen else conflict.write
        return None

    streak = f"bot-turns/{origin.conversation}"
    bots = Add(streak, 1, MAX_BOT_TURNS, ttl=3600) if message.from_bot else Drop(streak)
    rate = count_arrival(work, per_minute, message.sent_at)
    counts = [bots, rate] if per_minute else [bots]
    unread = [*also, *(rewind_cursor(origin, what) if isinstance(what, Message) else ())]
    obstacle = None
    if len(message.text) > MAX_TEXT:
        refused = TOO_LONG
    if not refused:
        arrival = queue_up(work) if queued else skip_line(work)
        if isinstance(what, Message) and what.album:
            also, arrival = [*also, keep_part(origin, what)], queue_up(work, GATHER_SECONDS)
        is_shared = queued and not (origin.operator or message.place.direct or origin.delivery.user)
        first = replace(arrival, cap=CROWDED) if is_shared else arrival
        obstacle = await attempt(*also, *counts, first)
        if is_shared and obstacle == first and await _waiting_of(store, origin) < OWN_SHARE:
            obstacle = await attempt(*also, *counts, arrival)
        if isinstance(obstacle, Enqueue):
            refused = QUEUE_FULL if obstacle == arrival else SHARE_TAKEN
    if refused:
        obstacle = await attempt(*unread, *counts, _refusal(origin, refused))
    if obstacle == rate:
        # Once a minute: an answer to each message of a flood would be a second flood.
        told = Add(f"{rate.key}/told", 1, limit=1, ttl=60)
        obstacle = await attempt(*unread, told, _refusal(origin, TOO_FAST.format(per_minute)))
    if obstacle:
        logger.info("%s: skipped a message past a limit.", origin.conversation)
        await attempt(*unread)


async def revise(
    store: Store, conversation: str, key: str, now: Message | CommandLine | None, addressed: bool
) -> bool:
    """Make a message that still waits read as it does `now`. If it is gone, no longer `addressed`
    to the bot, or another kind of request, it is withdrawn and forgotten: then the result is true.
    """
    for item, work in await _waiting(store, conversation):
        old = work.what
        new: Message | CommandLine | None = None
        if item.key != key or not isinstance(old, Message | CommandLine):
            continue
        if isinstance(old, Message) and isinstance(now, Message):
            if addressed or old.album:  # only one part of an album need name the bot
                new = replace(old, text=now.text, attachments=now.attachments)
        elif isinstance(old, CommandLine) and isinstance(now, CommandLine) and old.name == now.name:
            new = replace(old, arguments=now.arguments)
        where = (item.queue, item.lane, item.key)
        writes: list[Write] = [Withdraw(*where, must=True), Drop(SEEN + key)]
        if new:
            writes = [Amend(*where, WORK.encode(replace(work, payload=new)))]
        if isinstance(old, Message):
            part = new if isinstance(new, Message) else None
            writes += await revise_part(store, work.origin, old, part)
            writes += () if new else rewind_cursor(work.origin, old)
        with suppress(Conflict):  # its turn has just come
            await store.commit(writes)
            return not new
    return False


async def _waiting(store: Queues, conversation: str) -> list[tuple[Item, Work]]:
    """What is in a conversation's inbox and has not been begun, as far as it can be read."""
    found = []
    for each in await store.queued(conversation):
        if each.item.queue in ("turn", "control") and not each.begun:
            with suppress(ValueError):  # a newer release stored it, and the worker reports that
                found.append((each.item, WORK.decode(each.item.body)))
    return found


async def _waiting_of(store: Queues, origin: Origin) -> int:
    waiting = await _waiting(store, origin.conversation)
    return sum(item.queue == "turn" and w.origin.person == origin.person for item, w in waiting)


def _refusal(origin: Origin, text: str) -> Enqueue:
    """It waits in its sender's own lane, so that a flood holds up nobody else."""
    lane = f"{control_lane(origin)}/{origin.person}"
    return Work(origin, Refusal(text=text)).enqueue("control", lane, origin.key, cap=MAX_QUEUE)
