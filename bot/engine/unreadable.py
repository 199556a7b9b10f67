"""Sets aside queued items that this bot cannot decode, until one that can is running."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trunkline.agents.log.codec import Codec
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.logs import log_failed
from trunkline.bot.engine.posts import ADDRESSED, Addressed
from trunkline.bot.engine.work import WEEK, FeaturePayload, Work, WorkKind
from trunkline.bot.errors import Conflict
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import Erase, Record, Stored
from trunkline.bot.store.writes import Enqueue, Item, Write


def _drop_if_named(stored: Stored[bytes], person: str) -> tuple[Sequence[Write], int]:
    return (stored.drop(), 1) if f'"{person}"'.encode() in (stored.value or b"") else ([], 0)


SET_ASIDE = Record("unreadable/", bytes, ttl=WEEK, erase=Erase(remove=_drop_if_named))
"""Each is a `_Heading` on one line, and then the item's body as it was."""


@value_class
class _Heading:
    item: Item
    begun: bool


_HEADING = Codec[_Heading](_Heading)


def read_body(item: Item, kinds: Sequence[WorkKind[Any]]) -> Addressed | Work | None:
    """Decode an item's post or work. None if a bot that serves these kinds of work cannot."""
    try:
        if item.queue == "outbox":
            return ADDRESSED.decode(item.body)
        work = Work.decode(item.body)
        served = (each.decode(item.body) for each in kinds if each.kind == work.payload.kind)
        return work if not isinstance(work.payload, FeaturePayload) or any(served) else None
    except ValueError:
        return None


async def set_aside(job: Job) -> None:
    """Take the job's item out of its lane, so that those behind it are served."""
    lease, item = job.lease, job.lease.item
    why = "this version cannot read a queued item. It is kept for a week, for one that can."
    log_failed(item, why, traceback=False)  # which would quote it
    heading = _Heading(replace(item, body=b""), bool(lease.mark) and item.queue != "outbox")
    record = _HEADING.encode(heading) + b"\n" + item.body
    await job.finish(SET_ASIDE.put(f"{lease.number:016}", record))


async def requeue_readable(store: Store, kinds: Sequence[WorkKind[Any]] = ()) -> None:
    """Put back in line what another version set aside and this one can read."""
    async for stored in SET_ASIDE.scan(store):
        line, _, body = (stored.value or b"").partition(b"\n")
        try:
            heading = _HEADING.decode(line)
        except ValueError:
            continue  # like a body that cannot be read, it waits for a version that can
        item = replace(heading.item, body=body)
        # One that had begun would start from its top, and repeat what it did.
        if not heading.begun and read_body(item, kinds):
            with suppress(Conflict):  # another replica was first
                await store.commit([*stored.drop(), Enqueue(item)])
