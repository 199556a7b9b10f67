"""Deleting old sessions, and erasing what one person wrote."""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from trunkline.agents.log import entries as e
from trunkline.agents.log.codec import Codec
from trunkline.agents.media import media_type
from trunkline.agents.messages import AssistantMessage, Message
from trunkline.bindings.backoff import Backoff
from trunkline.bot.chat.inbound.albums import drop_parts
from trunkline.bot.engine import work
from trunkline.bot.engine.outbox import UNDELIVERED
from trunkline.bot.engine.posts import ADDRESSED
from trunkline.bot.engine.sending import CONTESTED
from trunkline.bot.engine.unreadable import UNREADABLE
from trunkline.bot.engine.work import WEEK, WORK, Origin
from trunkline.bot.errors import Conflict
from trunkline.bot.features.memory import NOTE_LIST, NOTES, Notebook
from trunkline.bot.features.schedules.book import book_of
from trunkline.bot.services.approvals import REQUEST, SETTLED, WAITING, cancel
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.accounts import session_account
from trunkline.bot.services.session_editor import readable, traces_of
from trunkline.bot.services.sessions import ERASURES, RESULTS, SUMMARIES, SUMMARY, TITLES
from trunkline.bot.services.sweep import ERASED, Phrases, Sweep, parsed
from trunkline.bot.store.copy import rows
from trunkline.bot.store.protocol import (
    BackEnd,
    Queued,
    Store,
    StoredItem,
    StoredRecord,
    all_entries,
    all_records,
)
from trunkline.bot.store.writes import (
    SHARED,
    Add,
    Amend,
    Append,
    Drop,
    Expect,
    Item,
    Put,
    PutBlob,
    Rewrite,
    Withdraw,
    Write,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")


def byline(person: str, names: Iterable[str]) -> re.Pattern[str]:
    """Matches quoted material that is theirs: a note by ID, a chat message by name."""
    named = (re.escape(f'"{" ".join(name.split())[:80]}"') for name in names)
    authors = "|".join([rf"\w+ by {re.escape(person)} \(.*?\)", *named])
    return re.compile(rf"^> (?:{authors}): (.*(?:\n>  .*)*)", re.MULTILINE)


def blank_turns(
    entries: Sequence[e.Entry | None], person: str, by: re.Pattern[str]
) -> Iterator[e.Entry | None]:
    """Each entry as it is to stay. None stands for one that cannot be read.

    Once the model has read the person's words, its summaries and reasoning may hold them too.
    """
    theirs = heard = False
    waiting: set[str | int] = set()
    for entry in entries:
        match entry:
            case e.Prompted():
                theirs = entry.person == person
            case e.Asked() if theirs:
                waiting |= {ask.id for ask in entry.asks}
            case e.Decided():
                theirs = entry.ask in waiting or (entry.person == person and bool(entry.text))
            case e.TaskStarted() if theirs:
                waiting.add(entry.child)
            case e.TaskFinished():
                theirs = entry.child in waiting
        heard |= theirs
        match entry:
            case e.Decided() | e.ShellRan():
                yield _blank(entry) if entry.person == person else entry
            case e.Compacted() | e.Reverted() if heard:
                yield _blank(entry)
            case _ if entry and theirs:
                yield _blank(entry)
            case e.Prompted() if by.search(entry.context):
                heard = True
                yield replace(entry, context="")
            case e.Responded() if heard:
                yield replace(entry, message=replace(entry.message, thinking="", raw=None))
            case _:
                yield entry


def _blank(entry: e.Entry) -> e.Entry:
    match entry:
        case e.Prompted():
            return replace(entry, text=ERASED, speaker="", media=(), context="")
        case e.Responded():
            return replace(entry, message=_blank_answer(entry.message))
        case e.ToolStarted():
            return replace(entry, arguments="{}")
        case e.ToolFinished():
            return replace(entry, text=ERASED, media=())
        case e.Asked():
            return replace(entry, asks=tuple(map(blank_ask, entry.asks)))
        case e.Decided() | e.TaskFinished() | e.Nudged() | e.Warned():
            return replace(entry, text=entry.text and ERASED)
        case e.Exited():
            return replace(entry, message=ERASED)
        case e.Compacted():  # the kept messages no longer say whose they are
            return replace(entry, summary=ERASED, kept=tuple(map(_blank_message, entry.kept)))
        case e.Reverted() if entry.kept:
            return replace(entry, kept=tuple(map(_blank_message, entry.kept)))
        case e.ShellRan():
            return replace(entry, command=ERASED, text="")
    return entry


def _blank_message(message: Message) -> Message:
    if isinstance(message, AssistantMessage):
        return _blank_answer(message)
    return replace(message, text=ERASED, media=())


def _blank_answer(answer: AssistantMessage) -> AssistantMessage:
    """The calls stay, emptied, so that each result still follows its call."""
    return AssistantMessage(ERASED, tuple(replace(call, arguments="{}") for call in answer.calls))


def blank_ask(ask: e.Ask) -> e.Ask:
    return replace(ask, arguments="{}", question=ask.question and ERASED, options=())


ERASING = "erasing/"
"""What an unfinished erasure looks for. Its first run has removed the words themselves."""
_PHRASES = Codec[Phrases](Phrases)
_OPERATORS_FILES = "revision/"
_OURS = ("It was stopped.", "(They ")
"""How the texts begin that the bot records in a person's name."""
_ATTEMPTS = 8


async def delete_old_sessions(store: Store, days: float) -> None:
    """Delete each session in which nothing has happened for that long. Its spend stays."""
    cutoff = time.time() - days * 86400
    async for session, stored in all_records(store, SUMMARIES):
        summary = readable(SUMMARY, stored, SUMMARIES + session)
        if not summary or summary.updated > cutoff:
            continue
        queued = await _work_in(store, session.partition("@")[0])
        if any(q.held or q.item.pool == SHARED or _is_newer(q.item, cutoff) for q in queued):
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
    unreadable: list[str] = field(default_factory=list)
    """What this version cannot decode. It was swept, but may hold more of the person's."""


async def forget(store: BackEnd, person: str, operator: Origin) -> Forgotten:
    """Erase a person's turns and records, and their words and name wherever else they are.

    It may be run again at any time, and then finds only what is left.
    """
    phrases, names = await _phrases_of(store, person)
    first: list[Write] = [audited(operator, "forget", person), *await drop_parts(store, person)]
    await store.commit([*first, Put(ERASING + person, _PHRASES.encode(phrases), WEEK)])
    done = await _Erasure(store, Sweep(person, phrases), byline(person, names), operator).run()
    if not done.busy:
        await store.commit([Drop(ERASING + person)])
    await store.scrub()
    return done


async def _phrases_of(store: BackEnd, person: str) -> tuple[Phrases, set[str]]:
    """The person's messages and names, from every row that says whose it is."""
    phrases, names = Phrases(), set[str]()
    for stored in (await store.get([ERASING + person])).values():
        phrases = readable(_PHRASES, stored, ERASING + person) or phrases
    decider = re.compile(rf"by (.+) \({re.escape(person)}\)")
    async for row in rows(store):
        if isinstance(row, StoredRecord) and row.key.startswith(SETTLED):
            names.update(decider.findall(row.value.decode(errors="replace")))
        for table in _tables(row):
            match table:
                case {"person": who} if who == person:
                    names.update(table.get(key) or "" for key in ("name", "speaker"))
    names -= {"", person}
    for name in names:
        phrases.add_name(name, person)
    by = byline(person, names)  # quoted messages give only a name, hence the second pass
    async for row in rows(store):
        for table in _tables(row):
            for text in _written(table, person, names, by):
                # Attached files follow the words, and either may be repeated alone.
                for part in {text, *re.split(r"\n\n\[.*\](?:\n|$)", text)}:
                    if not part.startswith(_OURS):
                        phrases.add_message(part)
    return phrases, names


def _tables(row: object) -> Iterator[dict[str, Any]]:
    """Every JSON object in a row. What a subagent is told was written by a model, so not those."""
    found = []
    match row:
        case Append(log, stored) if "/" not in log:
            found.append(parsed(stored))
        case StoredRecord(value=stored) | StoredItem(item=Item(body=stored)):
            found.append(parsed(stored))
    for value in found:
        if isinstance(value, dict):
            yield value
        if isinstance(value, dict | list):
            found += value.values() if isinstance(value, dict) else value


def _written(
    table: dict[str, Any], person: str, names: set[str], by: re.Pattern[str]
) -> Iterator[str]:
    match table:
        case {"person": who, "text": str(text)} if who == person and "command" not in table:
            yield text  # a message, an answer or a note
        case {"origin": {"person": who}, "what": {"text": str(text)}} | {
            "origin": {"person": who},
            "prompt": str(text),
        } if who == person:
            yield text  # a queued message or a schedule
        case {"author": str(name), "text": str(text)} if name in names:
            yield text
    if isinstance(context := table.get("context"), str):
        yield from by.findall(context)


@dataclass(slots=True)
class _Erasure:
    """One run of `forget`."""

    store: BackEnd
    sweep: Sweep
    by: re.Pattern[str]
    operator: Origin
    done: Forgotten = field(default_factory=Forgotten)
    touched: set[str] = field(default_factory=set)
    """The conversations whose models have read the person's words."""

    @property
    def person(self) -> str:
        return self.sweep.person

    async def run(self) -> Forgotten:
        store, done = self.store, self.done
        await _retrying(self._remove_schedules)
        async for channel, _ in all_records(store, NOTES):
            await _retrying(partial(self._remove_notes, NOTES + channel))
        for each in await _work_in(store, None):
            await self._withdraw(each.item)
        await self._sweep_items()
        running = [each for each in await _work_in(store, None) if each.held]
        log = ""
        while logs := await store.list_logs(log):
            for log in logs:
                await self._erase_log(log)
        done.busy += [
            item.conversation
            for item in (each.item for each in (*running, *await _work_in(store, None)))
            if self._is_theirs(item.body)
            or (item.queue == "turn" and item.conversation in self.touched)
        ]
        async for id, stored in all_records(store, WAITING):
            await self._cancel(WAITING + id, stored)
        key = ""
        while records := await store.list_records(key):
            for record in records:
                await self._sweep_record(record)
            key = records[-1].key
        await self._sweep_items()  # again, for those that were queued meanwhile
        done.busy = sorted(set(done.busy))
        return done

    def _read(self, codec: Codec[T], stored: bytes, name: str) -> T | None:
        try:
            return codec.decode(stored)
        except ValidationError:
            self.done.unreadable.append(name)
            logger.warning("This version cannot read %s, so part of it may not be erased.", name)
            return None

    def _is_theirs(self, stored: bytes) -> bool:
        match parsed(stored):
            case {"person": who} | {"origin": {"person": who}}:
                return who == self.person
        return False

    async def _remove_schedules(self) -> None:
        book = await book_of(self.store, self.person)
        await self.store.commit(book.rewrite([], time.time()))
        self.done.schedules = len(book.schedules)

    async def _remove_notes(self, key: str) -> None:
        book = Notebook(key, (await self.store.get([key])).get(key))
        notes = self._read(NOTE_LIST, book.stored or b"[]", key) or ()
        others = [note for note in notes if note.person != self.person]
        if len(others) < len(notes):
            await self.store.commit(book.rewrite(others))
            self.done.notes += len(notes) - len(others)

    async def _withdraw(self, item: Item) -> None:
        name = f"an item queued in {item.conversation}"
        queued = self._read(_codec(item), item.body, name)
        # A session would wait for ever for these.
        awaited = isinstance(getattr(queued, "what", None), work.Task | work.Resume | work.Wake)
        if self._is_theirs(item.body) and not awaited:
            await self.store.commit([Withdraw(item.queue, item.lane, item.key), *_file(item.body)])
            self.done.queued += 1

    async def _erase_log(self, log: str) -> None:
        """Blank the person's turns if it is a session's, and sweep all that is left of it."""
        stored = [entry async for entry in all_entries(self.store, log)]
        entries: list[e.Entry | None] = [None] * len(stored)
        if is_session := "@" in log:
            numbered = enumerate(stored, 1)
            entries = [self._read(e.ENTRY, it, f"entry {n} of {log}") for n, it in numbered]
        writes: list[Write] = []
        gone: set[str] = set()
        blanks = zip(stored, entries, blank_turns(entries, self.person, self.by), strict=True)
        for index, (before, entry, blank) in enumerate(blanks, 1):
            if writes and isinstance(blank, e.Responded):  # sealed reasoning may hold anything
                blank = replace(blank, message=replace(blank.message, raw=None))
            after = self.sweep.stored(e.ENTRY.encode(blank) if blank and blank != entry else before)
            if after != before:
                writes.append(Rewrite(log, index, after))
            if isinstance(entry, e.Prompted | e.ToolFinished) and _is_blank(blank):
                gone |= {media.blob for media in entry.media}
                gone |= {f"output-{entry.call}"} if isinstance(entry, e.ToolFinished) else set()
        for name in await self.store.list_blobs(log):
            if name in gone:
                writes.append(PutBlob(log, name, None))
            else:
                await self._sweep_blob(log, name)

        prompts = [entry for entry in entries if isinstance(entry, e.Prompted)]
        theirs = [prompt for prompt in prompts if prompt.person == self.person]
        self.done.sessions += is_session and bool(writes)
        if "/" not in log:
            self.done.messages += sum(prompt.text != ERASED for prompt in theirs)
        if theirs and theirs[0] is prompts[0]:
            writes.append(Drop(TITLES + log))
        if writes:
            await self.store.commit([*writes, Add(ERASURES, 1)])
        if writes or theirs:
            self.touched.add(log.partition("@")[0])

    async def _sweep_blob(self, log: str, name: str) -> None:
        data = await self.store.blob(log, name) or b""
        if not name.startswith("output-") and (media_type(data) or b"\0" in data):
            return  # a chance match would ruin a file that is not text
        text = data.decode(errors="surrogateescape")
        if (swept := self.sweep.phrases.remove(text)) != text:
            await self.store.commit([PutBlob(log, name, swept.encode(errors="surrogateescape"))])

    async def _cancel(self, key: str, stored: bytes) -> None:
        """Stop a request that is theirs or has lost its arguments, and blank its card."""
        request, theirs = self._read(REQUEST, stored, key), self._is_theirs(stored)
        if not request:
            if theirs:
                await self.store.commit([Drop(key)])
            return
        swept = replace(REQUEST.decode(self.sweep.stored(stored)), stored=stored)
        if theirs:
            task = swept.task and replace(swept.task, prompt=ERASED)
            swept = replace(swept, ask=blank_ask(swept.ask), task=task)
        if theirs or swept.ask != request.ask:
            with suppress(Conflict):  # it has just been decided
                await self.store.commit(cancel(swept, self.operator))

    async def _sweep_record(self, record: StoredRecord) -> None:
        key, stored = record.key, record.value
        if key.startswith((UNDELIVERED, CONTESTED, RESULTS)) and self._is_theirs(stored):
            await self.store.commit([Drop(key), *_file(stored)])
        elif key.startswith(UNREADABLE) and f'"{self.person}"'.encode() in stored:
            await self.store.commit([Drop(key)])
        elif not key.startswith(_OPERATORS_FILES):
            swept = self.sweep.stored(stored, "title" if key.startswith(TITLES) else "")
            if swept != stored:
                ttl = record.expires and max(record.expires - time.time(), 1)
                try:
                    await self.store.commit([Expect(key, stored), Put(key, swept, ttl)])
                except Conflict:
                    self.done.busy.append(key)

    async def _sweep_items(self) -> None:
        for each in await _work_in(self.store, None):
            item = each.item
            if (body := self.sweep.stored(item.body)) != item.body:
                await self.store.commit([Amend(item.queue, item.lane, item.key, body)])
                left = [queued.item for queued in await self.store.queued(item.conversation)]
                if replace(item, body=body) not in left:  # a worker has it, or has had it
                    self.done.busy.append(item.conversation)


async def _retrying(change: Callable[[], Awaitable[None]]) -> None:
    """Make a change to a record that the bot may be changing too."""
    backoff = Backoff(1, first=0.02)
    for _ in range(_ATTEMPTS):
        with suppress(Conflict):
            return await change()
        await backoff.wait()
    await change()


async def _work_in(store: Store, conversation: str | None) -> list[Queued]:
    return [each for each in await store.queued(conversation) if each.item.queue != "listen"]


def _codec(item: Item) -> Codec[Any]:
    return ADDRESSED if item.queue == "outbox" else WORK


def _is_newer(item: Item, cutoff: float) -> bool:
    """One that cannot be read may be."""
    queued = readable(_codec(item), item.body, f"An item queued in {item.conversation}")
    return not queued or queued.at > cutoff


def _is_blank(entry: e.Entry | None) -> bool:
    return isinstance(entry, e.Prompted | e.ToolFinished) and entry.text == ERASED


def _file(reply: bytes) -> list[Write]:
    """The write that removes the file that was to go with a reply."""
    match parsed(reply):
        case {"post": {"blob": [_, str(log), str(name)]}}:
            return [PutBlob(log, name, None)]
    return []
