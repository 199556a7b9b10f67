"""Copies one store into another, a page at a time, and checks the copy."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import BackEnd, StoredItem, StoredRecord, all_entries
from trunkline.bot.store.writes import Append, Put, PutBlob

Row = StoredItem | StoredRecord | Append | PutBlob
Progress = Callable[[Counter[str]], None]

KINDS = {StoredItem: "items", StoredRecord: "records", Append: "entries", PutBlob: "blobs"}

_BATCH_ROWS = 500
_BATCH_BYTES = 4_000_000
_DRIFT_SECONDS = 30
"""An expiry travels as the time that is left, so a slow step can move it."""


async def rows(store: BackEnd) -> AsyncIterator[Row]:
    """Read all that a store holds. Each row comes before those that it may refer to."""
    number, last_number = 0, await store.last_number()
    while items := [i for i in await store.list_items(number) if i.number <= last_number]:
        for item in items:
            yield replace(item, held=False, due=round(item.due, 6))
        number = items[-1].number
    key = ""
    while records := await store.list_records(key):
        for record in records:
            yield record
        key = records[-1].key
    log = ""
    while logs := await store.list_logs(log):
        for log in logs:
            index = 0
            async for entry in all_entries(store, log):
                index += 1
                yield Append(log, entry, index)
            for name in await store.list_blobs(log):
                yield PutBlob(log, name, await store.blob(log, name))


async def is_empty(store: BackEnd) -> bool:
    return not (
        await store.list_items(0) or await store.list_records("") or await store.list_logs("")
    )


async def transfer(source: BackEnd, target: BackEnd, progress: Progress | None = None) -> None:
    counts: Counter[str] = Counter()
    batch: list[Row] = []
    size = 0
    async for row in rows(source):
        counts[KINDS[type(row)]] += 1
        batch.append(row)
        size += _size(row)
        if len(batch) >= _BATCH_ROWS or size >= _BATCH_BYTES:
            await _write(target, batch)
            batch, size = [], 0
            if progress:
                progress(counts)
    await _write(target, batch)
    # A reservation names its lease by number, so no number may ever be given out again.
    await target.restore([], await source.last_number())


async def verify(source: BackEnd, target: BackEnd, progress: Progress) -> Counter[str]:
    """Read both stores whole, side by side, and count the rows or raise `StoreError`."""
    counts = Counter(dict.fromkeys(KINDS.values(), 0))
    originals, copies = rows(source), rows(target)
    original, copy = await anext(originals, None), await anext(copies, None)
    while row := original or copy:
        if _same(original, copy):
            counts[KINDS[type(row)]] += 1
            progress(counts)
            original, copy = await anext(originals, None), await anext(copies, None)
        elif _expired_before(original, copy):
            original = await anext(originals, None)
        elif _expired_before(copy, original):
            copy = await anext(copies, None)
        else:
            raise StoreError(f"The copy differs from the original in its {KINDS[type(row)]}.")
    if await source.last_number() != await target.last_number():
        raise StoreError("The copy differs from the original in its count of items.")
    return counts


async def _write(target: BackEnd, batch: list[Row]) -> None:
    if items := [row for row in batch if isinstance(row, StoredItem)]:
        await target.restore(items, items[-1].number)
    await target.commit(
        [
            Put(row.key, row.value, row.expires and row.expires - time.time())
            if isinstance(row, StoredRecord)
            else row
            for row in batch
            if not isinstance(row, StoredItem)
        ]
    )


def _size(row: Row) -> int:
    match row:
        case StoredItem():
            return len(row.item.body)
        case StoredRecord():
            return len(row.value)
        case Append():
            return len(row.entry)
        case PutBlob():
            return len(row.data or b"")


def _same(a: Row | None, b: Row | None) -> bool:
    if isinstance(a, StoredRecord) and isinstance(b, StoredRecord) and a.expires and b.expires:
        return (a.key, a.value) == (b.key, b.value) and abs(a.expires - b.expires) < _DRIFT_SECONDS
    return a == b


def _expired_before(row: Row | None, other: Row | None) -> bool:
    """Say whether the other store lacks this record only because its time ran out."""
    if not isinstance(row, StoredRecord) or row.expires is None:
        return False
    lacking = not isinstance(other, StoredRecord) or row.key < other.key
    return lacking and row.expires < time.time() + _DRIFT_SECONDS
