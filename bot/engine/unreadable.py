"""Sets aside queued items that this version cannot decode, until a version that can is running."""

from dataclasses import dataclass, replace

from pydantic import ValidationError

from trunkline.agents.log.codec import Codec
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.logs import log_failed
from trunkline.bot.engine.posts import ADDRESSED
from trunkline.bot.engine.work import WEEK, WORK
from trunkline.bot.errors import Conflict
from trunkline.bot.store.protocol import Store, all_records
from trunkline.bot.store.writes import Drop, Enqueue, Expect, Item, Put

UNREADABLE = "unreadable/"


@dataclass(frozen=True, slots=True)
class _SetAside:
    """The line of JSON that opens the record. The item's body follows it as it was."""

    item: Item
    begun: bool


_SET_ASIDE = Codec[_SetAside](_SetAside)


def can_read(item: Item) -> bool:
    try:
        (ADDRESSED if item.queue == "outbox" else WORK).decode(item.body)
    except ValidationError:
        return False
    return True


async def set_aside(job: Job) -> None:
    """Take the job's item out of its lane, so that those behind it are served."""
    lease, item = job.lease, job.lease.item
    why = "this version cannot read a queued item. It is kept for a week, for one that can."
    log_failed(item, why, traceback=False)  # which would quote it
    heading = _SetAside(replace(item, body=b""), bool(lease.mark) and item.queue != "outbox")
    record = _SET_ASIDE.encode(heading) + b"\n" + item.body
    await job.finish(Put(f"{UNREADABLE}{lease.number:016}", record, WEEK))


async def requeue_readable(store: Store) -> None:
    """Put back in line what another version set aside and this one can read."""
    async for number, stored in all_records(store, UNREADABLE):
        key, (line, _, body) = UNREADABLE + number, stored.partition(b"\n")
        heading = _SET_ASIDE.decode(line)
        item = replace(heading.item, body=body)
        # One that had begun would start from its top, and repeat what it did.
        if not heading.begun and can_read(item):
            try:
                await store.commit([Expect(key, stored), Drop(key), Enqueue(item)])
            except Conflict:
                continue  # another replica was first
