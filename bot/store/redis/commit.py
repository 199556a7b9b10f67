"""Encodes writes for commit.lua, and decodes its answer."""

from collections.abc import Sequence
from typing import Any

from trunkline.bot.errors import Conflict, LeaseLost
from trunkline.bot.store import writes as w
from trunkline.bot.store.protocol import Fence
from trunkline.bot.store.redis.database import Access, Argument

_LEASED = (w.Mark, w.Finish, w.Postpone)
_REMOVALS = (w.Withdraw, w.Drop, w.DropLog)
_NEED_NO_ROOM = (*_LEASED, *_REMOVALS, w.Signal, w.Hasten, w.NotStopped, w.Expect)
_LONGEST = 100 * 365 * 86400


def span(seconds: float) -> int:
    """Convert seconds to microseconds, within what Lua counts exactly and Redis takes."""
    return round(max(-_LONGEST, min(seconds, _LONGEST)) * 1e6)


def access_for(writes: Sequence[w.Write]) -> Access:
    """Choose a commit's flags. A full Redis still lets work end and sessions be deleted."""
    return Access.UPKEEP if all(isinstance(each, _NEED_NO_ROOM) for each in writes) else Access.GROW


def encode(writes: Sequence[w.Write], fence: Fence | None) -> list[Argument]:
    arguments: list[Argument] = [fence.number, fence.token, fence.step] if fence else ["", "", ""]
    for write in writes:
        if not fence and isinstance(write, _LEASED):
            raise LeaseLost(f"{type(write).__name__} needs a lease.")
        arguments += _encode(write)
    return arguments


def decode(writes: Sequence[w.Write], outcome: list[Any]) -> tuple[dict[str, int], bool]:
    """Read a commit's sums, and whether there may be something new to claim."""
    match outcome:
        case [b"done", sums, changed]:
            return {key.decode(): int(total) for key, total in sums}, bool(changed)
        case [b"conflict", position]:
            raise Conflict(writes[position])
    raise LeaseLost("The lease has ended.")


def item_fields(item: w.Item) -> tuple[Argument, ...]:
    return item.queue, item.lane, item.key, item.conversation, item.pool, item.gate, item.body


def _encode(write: w.Write) -> tuple[Argument, ...]:
    match write:
        case w.Append(log, entry, index):
            return "Append", log, entry, _optional(index)
        case w.Put(key, value, ttl):
            return "Put", key, value, _lifetime(ttl)
        case w.Add(key, amount, limit, ttl):
            return "Add", key, amount, _optional(limit), _lifetime(ttl)
        case w.Drop(key):
            return "Drop", key
        case w.Expect(key, value):
            return ("ExpectAbsent", key) if value is None else ("Expect", key, value)
        case w.Enqueue(item, cap):
            return "Enqueue", *item_fields(item), span(item.delay), _optional(cap)
        case w.Amend(queue, lane, key, body):
            return "Amend", queue, lane, key, body
        case w.Withdraw(queue, lane, key, must):
            return "Withdraw", queue, lane, key, int(must)
        case w.Signal(conversation, word, before):
            return "Signal", conversation, word, before
        case w.Hasten(conversation):
            return "Hasten", conversation
        case w.NotStopped():
            return ("NotStopped",)
        case w.Mark(text):
            return "Mark", text
        case w.Finish():
            return ("Finish",)
        case w.Postpone(seconds, attempted):
            return "Postpone", span(seconds), int(not attempted)
        case w.Rewrite(log, index, entry):
            return "Rewrite", log, index, entry
        case w.PutBlob(log, name, data):
            return ("DropBlob", log, name) if data is None else ("PutBlob", log, name, data)
        case w.DropLog(log):
            return "DropLog", log


def _optional(number: int | None) -> Argument:
    return "" if number is None else number


def _lifetime(ttl: float | None) -> Argument:
    return "" if ttl is None else span(max(ttl, 0))
