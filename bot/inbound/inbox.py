"""Storing a message that is for the bot: once, within the limits, and in its place in line."""

import logging
import time
from collections.abc import Sequence

from trunkline.adapters.messages import Incoming
from trunkline.bot.errors import Conflict
from trunkline.bot.inbound.albums import GATHER_SECONDS, keep_part
from trunkline.bot.store.protocol import Writer
from trunkline.bot.store.writes import Add, Drop, Enqueue, Expect, Put, Write
from trunkline.bot.work import WEEK, Message, Origin, Refusal, Work

logger = logging.getLogger(__name__)

MAX_TEXT = 100_000
MAX_QUEUE = 100
MAX_BOT_TURNS = 5
"""Turns that other bots may start in a conversation, within an hour, until a person speaks."""

TOO_LONG = f"That message is too long: the limit is {MAX_TEXT:,} characters."
TOO_FAST = (
    "The limit is {} messages a minute, so I am skipping this one and your next few. "
    "Send them again in a minute."
)
QUEUE_FULL = f"{MAX_QUEUE} messages are already waiting here. Send that one again later."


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
    store: Writer,
    message: Incoming,
    work: Work,
    *,
    queued: bool,
    per_minute: int,
    cursors: Sequence[Write],
    also: Sequence[Write],
) -> None:
    """Unless `queued`, it skips the line of turns. Past a limit, a refusal is stored instead."""
    origin, what = work.origin, work.what
    seen = f"seen/{origin.key}"
    unseen = Expect(seen, None)
    streak = f"bot-turns/{origin.conversation}"
    bots = Add(streak, 1, MAX_BOT_TURNS, ttl=3600) if message.from_bot else Drop(streak)
    rate = count_arrival(work, per_minute, message.sent_at)
    if len(message.text) > MAX_TEXT:
        arrival = _refusal(origin, TOO_LONG)
    elif isinstance(what, Message) and what.album:
        also, arrival = [*also, keep_part(origin, what)], queue_up(work, GATHER_SECONDS)
    else:
        arrival = queue_up(work) if queued else skip_line(work)
    counts = [bots, rate] if per_minute else [bots]
    writes: list[Write] = [*also, *counts, arrival]
    while True:
        try:
            await store.commit([unseen, Put(seen, b"", WEEK), *cursors, *writes])
            return
        except Conflict as conflict:
            if conflict.write == unseen:
                return
            if conflict.write == arrival:
                writes = [*counts, _refusal(origin, QUEUE_FULL)]
            elif conflict.write == rate:
                # Once a minute: an answer to each message of a flood would be a second flood.
                told = Add(f"{rate.key}/told", 1, limit=1, ttl=60)
                writes = [told, _refusal(origin, TOO_FAST.format(per_minute))]
            else:
                logger.info("%s: skipped a message past a limit.", origin.conversation)
                writes = []


def _refusal(origin: Origin, text: str) -> Enqueue:
    return skip_line(Work(origin, Refusal(text=text)))
