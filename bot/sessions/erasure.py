"""Deleting old sessions, and erasing what one person wrote."""

import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from trunkline.agents.log import entries as e
from trunkline.bot import work
from trunkline.bot.budgets.accounts import session_account
from trunkline.bot.errors import Conflict
from trunkline.bot.inbound.albums import drop_parts
from trunkline.bot.memory.notes import NOTES, Notebook
from trunkline.bot.outbound.outbox import UNDELIVERED
from trunkline.bot.outbound.posts import ADDRESSED
from trunkline.bot.outbound.sending import CONTESTED
from trunkline.bot.oversight.audit import audited
from trunkline.bot.oversight.requests import WAITING, cancel, read_request
from trunkline.bot.sessions.blanking import ERASED, blank_ask, byline, erase
from trunkline.bot.sessions.deletion import traces_of
from trunkline.bot.sessions.results import KEPT, RESULTS
from trunkline.bot.sessions.stored import ERASURES, SUMMARIES, SUMMARY, TITLES
from trunkline.bot.store.protocol import Queued, Store, all_entries, all_records
from trunkline.bot.store.writes import (
    SHARED,
    Add,
    Drop,
    Expect,
    Item,
    Withdraw,
)
from trunkline.bot.triggers.schedules.book import book_of
from trunkline.bot.work import WORK, Origin

logger = logging.getLogger(__name__)


async def delete_old_sessions(store: Store, days: float) -> None:
    """Delete each session in which nothing has happened for that long. Its spend stays."""
    cutoff = time.time() - days * 86400
    async for session, stored in all_records(store, SUMMARIES):
        if SUMMARY.decode(stored).updated > cutoff:
            continue
        queued = await _work_in(store, session.partition("@")[0])
        if any(q.held or q.item.pool == SHARED or _stored_at(q.item) > cutoff for q in queued):
            continue
        # What is left was queued by a `run` or a `chat` that never came back.
        writes = [Expect(SUMMARIES + session, stored), *await traces_of(store, session)]
        writes += map(Drop, session_account(session).records)
        for item in (each.item for each in queued):
            writes += [Withdraw(item.queue, item.lane, item.key), Drop(WAITING + item.key)]
        try:
            await store.commit(writes)
        except Conflict:
            logger.debug("%s has just been used, so it stays.", session)


@dataclass(slots=True)
class Forgotten:
    messages: int = 0
    sessions: int = 0
    notes: int = 0
    schedules: int = 0
    queued: int = 0
    """Messages that were still to be answered, and replies that were still to be sent."""
    busy: list[str] = field(default_factory=list)
    """Conversations with work under way, which may still write from what it has read."""


async def forget(store: Store, person: str, operator: Origin) -> Forgotten:
    """It may be run again at any time, and then finds only what is left."""
    done = Forgotten()
    await store.commit([audited(operator, "forget", person), *await drop_parts(store, person)])
    names = await _names_of(store, person)
    done.schedules = await _remove_schedules(store, person)
    async for channel, _ in all_records(store, NOTES):
        done.notes += await _remove_notes(store, NOTES + channel, person)
    for item in (each.item for each in await _work_in(store, None)):
        if _person(item) == person and not _is_awaited(item):
            await store.commit([Withdraw(item.queue, item.lane, item.key)])
            done.queued += 1
    touched = await _erase_logs(store, person, names, done)
    done.busy = sorted(
        {
            item.conversation
            for item in (each.item for each in await _work_in(store, None))
            if _person(item) == person or (item.queue == "turn" and item.conversation in touched)
        }
    )
    await _cancel_requests(store, person, operator)
    for prefix, codec in ((UNDELIVERED, ADDRESSED), (CONTESTED, ADDRESSED), (RESULTS, KEPT)):
        async for key, stored in all_records(store, prefix):
            if codec.decode(stored).person == person:
                await store.commit([Drop(prefix + key)])
    await store.scrub()
    return done


async def _work_in(store: Store, conversation: str | None) -> list[Queued]:
    return [each for each in await store.queued(conversation) if each.item.queue != "listen"]


def _person(item: Item) -> str:
    if item.queue == "outbox":
        return ADDRESSED.decode(item.body).person
    return WORK.decode(item.body).origin.person


def _stored_at(item: Item) -> float:
    return (ADDRESSED if item.queue == "outbox" else WORK).decode(item.body).at


def _is_awaited(item: Item) -> bool:
    """Whether a session would wait for ever if it were withdrawn."""
    return item.queue == "turn" and isinstance(
        WORK.decode(item.body).what, work.Task | work.Resume | work.Wake
    )


async def _remove_schedules(store: Store, person: str) -> int:
    while True:
        book = await book_of(store, person)
        with suppress(Conflict):  # one has just run
            await store.commit(book.rewrite([], time.time()))
            return len(book.schedules)


async def _remove_notes(store: Store, key: str, person: str) -> int:
    while True:
        book = Notebook(key, (await store.get([key])).get(key))
        others = [note for note in book.notes if note.person != person]
        with suppress(Conflict):  # someone has just added one
            if removed := len(book.notes) - len(others):
                await store.commit(book.rewrite(others))
            return removed


async def _logs(store: Store) -> AsyncIterator[tuple[str, Sequence[e.Entry]]]:
    async for session, _ in all_records(store, SUMMARIES):
        yield session, [e.ENTRY.decode(entry) async for entry in all_entries(store, session)]


async def _names_of(store: Store, person: str) -> set[str]:
    return {
        entry.speaker
        async for _, entries in _logs(store)
        for entry in entries
        if isinstance(entry, e.Prompted) and entry.person == person
    }


async def _erase_logs(store: Store, person: str, names: set[str], done: Forgotten) -> set[str]:
    """Returns the conversations that the person has spoken in."""
    words: dict[str, list[str]] = defaultdict(list)  # a subagent may be told its parent's
    touched, by = set(), byline(person, names)
    async for session, entries in _logs(store):
        writes = list(erase(session, entries, person, by, words[session.partition("/")[0]]))
        prompts = [entry for entry in entries if isinstance(entry, e.Prompted)]
        theirs = [prompt for prompt in prompts if prompt.person == person]
        done.sessions += bool(writes)
        if "/" not in session:
            done.messages += sum(prompt.text != ERASED for prompt in theirs)
        if prompts and prompts[0].person == person:
            writes.append(Drop(TITLES + session))
        if writes:
            await store.commit([*writes, Add(ERASURES, 1)])
        if writes or theirs:
            touched.add(session.partition("@")[0])
    return touched


async def _cancel_requests(store: Store, person: str, operator: Origin) -> None:
    """As `/stop` would, so that no session is left waiting. The cards are blanked too."""
    async for _, stored in all_records(store, WAITING):
        request = read_request(stored)
        if request.origin.person != person:
            continue
        task = request.task and replace(request.task, prompt=ERASED)
        request = replace(request, ask=blank_ask(request.ask), task=task)
        await store.commit(cancel(request, operator))
