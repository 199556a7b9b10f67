"""Erases what one person wrote: their turns, their records, and their words wherever quoted."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from trunkline.agents.log import entries as e
from trunkline.agents.media import media_type
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import BindingError
from trunkline.bindings.values import value_class
from trunkline.bot.engine.unreadable import read_body
from trunkline.bot.engine.work import WEEK, Origin, Resume, Task, Wake, Work, WorkKind
from trunkline.bot.errors import Conflict
from trunkline.bot.services.approvals import SETTLED, WAITING, cancel
from trunkline.bot.services.audit import audited
from trunkline.bot.services.erasure.sweep import (
    ERASED,
    Phrases,
    Sweep,
    blobs_of,
    byline,
    erase_ask,
    erase_turns,
    parsed,
)
from trunkline.bot.services.session_editor import queued_work
from trunkline.bot.services.sessions import ERASURES, Sessions
from trunkline.bot.store.copy import rows
from trunkline.bot.store.protocol import BackEnd, StoredItem, StoredRecord, all_entries, all_records
from trunkline.bot.store.record import KEEP, Record, Stored, retry_conflicts
from trunkline.bot.store.writes import (
    Amend,
    Append,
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

_UNFINISHED = Record("erasing/", Phrases, erase=KEEP, ttl=WEEK)
"""What an unfinished erasure looks for, by person. Its first run has removed the words."""

_OURS = ("It was stopped.", "(They ")
"""How the texts begin that the bot records in a person's name."""
_UNREADABLE = "This version cannot read %s, so part of it may not be erased."


@dataclass(slots=True, kw_only=True)
class ErasureReport:
    messages: int = 0
    sessions: int = 0
    removed: dict[str, int] = field(default_factory=dict)
    """How many of the features' things went, by `Erase.counted_as`, in alphabetical order."""
    queued: int = 0
    """Messages that were still to be answered, and replies that were still to be sent."""
    busy: list[str] = field(default_factory=list)
    """Conversations with work under way, which may still write from what it has read."""
    unreadable: list[str] = field(default_factory=list)
    """What this version cannot decode. It was swept, but may hold more of the person's."""

    def as_json(self) -> dict[str, object]:
        counts = {"messages": self.messages, "sessions": self.sessions, **self.removed}
        return {**counts, "queued": self.queued, "busy": self.busy, "unreadable": self.unreadable}


@value_class
class Eraser:
    store: BackEnd
    records: Sequence[Record[Any]]
    """All that this bot declares. A key that none of them claims is swept."""
    sessions: Sessions
    kinds: Sequence[WorkKind[Any]] = ()
    """The features' kinds of work. An item of any other kind is reported as unreadable."""

    async def erase(self, person: str, operator: Origin) -> ErasureReport:
        """Erase a person's turns and records, and their words and name wherever else they are.

        It may be run again at any time, and then finds only what is left.
        """
        store = self.store
        phrases, names = await _phrases_of(store, person)
        await store.commit([audited(operator, "forget", person), _UNFINISHED.put(person, phrases)])
        report = await _Erasure(self, Sweep(person, phrases), byline(person, names), operator).run()
        if not report.busy:
            await store.commit([_UNFINISHED.drop(person)])
        await store.scrub()
        return report


class _Erasure:
    """Runs one erasure, once it is known what to look for."""

    def __init__(self, eraser: Eraser, sweep: Sweep, by: re.Pattern[str], operator: Origin) -> None:
        self.store, self.records, self.kinds = eraser.store, eraser.records, eraser.kinds
        self.titles = eraser.sessions.titles
        self.person, self.sweep, self.by, self.operator = sweep.person, sweep, by, operator
        counted = sorted({record.erase.counted_as for record in self.records} - {""})
        self.report = ErasureReport(removed=dict.fromkeys(counted, 0))
        self.touched: set[str] = set()
        """The conversations whose models have read the person's words."""

    async def run(self) -> ErasureReport:
        store, report = self.store, self.report
        await self._remove_records()  # first, since a record may withdraw items of its own
        for each in await queued_work(store, None):
            await self._withdraw(each.item)
        await self._sweep_items()
        running = [each for each in await queued_work(store, None) if each.held]
        log = ""
        while logs := await store.list_logs(log):
            for log in logs:
                await self._erase_log(log)
        report.busy += [
            item.conversation
            for item in (each.item for each in (*running, *await queued_work(store, None)))
            if self._is_theirs(item.body)
            or (item.queue == "turn" and item.conversation in self.touched)
        ]
        async for id, _ in all_records(store, WAITING.prefix):
            await retry_conflicts(partial(self._cancel, id))  # people may be voting on it
        await self._remove_records()  # again, as are the items below, for what came meanwhile
        key = ""
        while page := await store.list_records(key):
            for row in page:
                await self._sweep_record(row)
            key = page[-1].key
        await self._sweep_items()
        report.busy = sorted(set(report.busy))
        return report

    async def _remove_records(self) -> None:
        """Let each kind of record remove what is the person's. The bot may be changing it too."""
        for record in (each for each in self.records if each.erase.remove):
            async for name, _ in all_records(self.store, record.prefix):
                await retry_conflicts(partial(self._remove, record, name))

    async def _remove(self, record: Record[Any], name: str) -> None:
        erase, key = record.erase, record.key(name)
        assert erase.remove
        if not (data := (await self.store.get([key])).get(key)):
            return
        try:
            value = record.decode(data)
        except ValueError:
            if name == self.person or self._is_theirs(data):
                await self.store.commit([record.drop(name), *_drop_file(data)])
            elif erase.counted_as and key not in self.report.unreadable:
                self._note_unreadable(key)  # the count may be too low
            return
        writes, count = erase.remove(Stored(record, name, value, data), self.person)
        if writes:
            await self.store.commit(writes)
        if erase.counted_as:
            self.report.removed[erase.counted_as] += count

    async def _withdraw(self, item: Item) -> None:
        if not (body := read_body(item, self.kinds)):
            self._note_unreadable(f"an item queued in {item.conversation}")
        # A session would wait for ever for these.
        is_awaited = isinstance(body, Work) and isinstance(body.payload, Task | Resume | Wake)
        if self._is_theirs(item.body) and not is_awaited:
            withdraw = Withdraw(item.queue, item.lane, item.key)
            await self.store.commit([withdraw, *_drop_file(item.body)])
            self.report.queued += 1

    async def _sweep_items(self) -> None:
        for each in await queued_work(self.store, None):
            item = each.item
            if (body := self.sweep.stored(item.body)) != item.body:
                await self.store.commit([Amend(item.queue, item.lane, item.key, body)])
                left = [queued.item for queued in await self.store.queued(item.conversation)]
                if replace(item, body=body) not in left:  # a worker has it, or has had it
                    self.report.busy.append(item.conversation)

    async def _erase_log(self, log: str) -> None:
        """Erase the person's turns from a session's log, and sweep what is left of any log."""
        stored = [entry async for entry in all_entries(self.store, log)]
        entries: list[e.Entry | None] = [None] * len(stored)
        session = None
        with suppress(BindingError):
            session = SessionId.parse(log)
        if session:
            numbered = enumerate(stored, 1)
            entries = [self._read(e.ENTRY.decode, it, f"entry {n} of {log}") for n, it in numbered]
        writes: list[Write] = []
        gone: set[str] = set()
        changes = zip(stored, entries, erase_turns(entries, self.person, self.by), strict=True)
        for index, (before, entry, left) in enumerate(changes, 1):
            if writes and isinstance(left, e.Responded):  # sealed reasoning may hold anything
                left = replace(left, message=replace(left.message, raw=None))
            after = self.sweep.stored(e.ENTRY.encode(left) if left and left != entry else before)
            if after != before:
                writes.append(Rewrite(log, index, after))
            gone |= blobs_of(entry) - blobs_of(left)
        for name in await self.store.list_blobs(log):
            if name in gone:
                writes.append(PutBlob(log, name, None))
            else:
                await self._sweep_blob(log, name)

        prompts = [entry for entry in entries if isinstance(entry, e.Prompted)]
        theirs = [prompt for prompt in prompts if prompt.person == self.person]
        if session and not session.path:
            self.report.messages += sum(prompt.text != ERASED for prompt in theirs)
        if session and (writes or theirs):
            self.report.sessions += bool(writes)
            self.touched.add(session.conversation)
        if self.titles and theirs and theirs[0] is prompts[0]:  # it comes of the first message
            writes.append(self.titles.drop(log))
        if writes:
            await self.store.commit([*writes, ERASURES.add("", 1)])

    async def _sweep_blob(self, log: str, name: str) -> None:
        data = await self.store.blob(log, name) or b""
        if not name.startswith("output-") and (media_type(data) or b"\0" in data):
            return  # a chance match would ruin a file that is not text
        text = data.decode(errors="surrogateescape")
        if name.startswith("output-") and self.by.search(text):
            await self.store.commit([PutBlob(log, name, None)])
        elif (swept := self.sweep.phrases.remove(text)) != text:
            await self.store.commit([PutBlob(log, name, swept.encode(errors="surrogateescape"))])

    async def _cancel(self, id: str) -> None:
        """Stop a request that is theirs or has lost its arguments, and erase its card."""
        if not (data := (await self.store.get([WAITING.key(id)])).get(WAITING.key(id))):
            return
        request, theirs = self._read(WAITING.decode, data, WAITING.key(id)), self._is_theirs(data)
        if not request:
            if theirs:
                await self.store.commit([WAITING.drop(id)])
            return
        swept = replace(WAITING.decode(self.sweep.stored(data)), stored=data)
        if theirs := theirs or request.asked_in.person == self.person:
            task = swept.task and replace(swept.task, prompt=ERASED)
            swept = replace(swept, ask=erase_ask(swept.ask), task=task, filling=None)
        if theirs or (swept.ask, swept.held) != (request.ask, request.held):
            await self.store.commit(cancel(swept, self.operator))

    async def _sweep_record(self, row: StoredRecord) -> None:
        claims = (each for each in self.records if row.key.startswith(each.prefix))
        record = max(claims, key=lambda each: len(each.prefix), default=None)
        if record and not record.erase.sweep:
            return
        swept = self.sweep.stored(row.value, "title" if record and record is self.titles else "")
        if swept != row.value:
            ttl = row.expires and max(row.expires - time.time(), 1)
            try:
                await self.store.commit([Expect(row.key, row.value), Put(row.key, swept, ttl)])
            except Conflict:
                self.report.busy.append(row.key)

    def _is_theirs(self, data: bytes) -> bool:
        match parsed(data):
            case {"person": who} | {"origin": {"person": who}}:
                return who == self.person
        return False

    def _read(self, decode: Callable[[bytes], T], data: bytes, name: str) -> T | None:
        try:
            return decode(data)
        except ValueError:
            self._note_unreadable(name)
            return None

    def _note_unreadable(self, name: str) -> None:
        self.report.unreadable.append(name)
        logger.warning(_UNREADABLE, name)


def _drop_file(reply: bytes) -> list[Write]:
    """Make the writes that remove the files that were to go with a reply."""
    match parsed(reply):
        case {"post": {"blobs": [_, *_] as blobs}}:
            named = (each for each in blobs if isinstance(each, list) and len(each) == 3)
            return [PutBlob(str(log), str(name), None) for _, log, name in named]
        case {"post": {"blob": [_, str(log), str(name)]}}:
            return [PutBlob(log, name, None)]
    return []


async def _phrases_of(store: BackEnd, person: str) -> tuple[Phrases, set[str]]:
    """Collect the person's messages and names from every row that says whose it is."""
    phrases, names = Phrases(), set[str]()
    try:
        phrases = await _UNFINISHED.get(store, person) or phrases
    except ValueError:
        logger.warning(_UNREADABLE, _UNFINISHED.key(person))
    # Earlier releases wrote a name into a request's outcome.
    decider = re.compile(rf"by ((?:(?! and by ).)+) \({re.escape(person)}\)")
    user = re.escape(unquote(person.partition(":")[2]))
    quoted = re.compile(rf'^> "(.*)" is <@{user}>$', re.MULTILINE)
    async for row in rows(store):
        if isinstance(row, StoredRecord) and row.key.startswith(SETTLED.prefix):
            names.update(decider.findall(row.value.decode(errors="replace")))
        for table in _objects(row):
            match table:
                case {"person": who} if who == person:
                    names.update(table.get(key) or "" for key in ("name", "speaker"))
                case {"kind": "message", "context": str(context)}:
                    names.update(quoted.findall(context))
    names -= {"", person}
    for name in names:
        phrases.add_name(name, person)
    by = byline(person, names)  # quoted messages give only a name, hence the second pass
    async for row in rows(store):
        if isinstance(row, PutBlob) and row.name.startswith("output-"):  # a result that was cut
            for text in by.findall((row.data or b"").decode(errors="replace")):
                for part in {text, *text.split("\n>   ")}:  # a search of it gives single lines
                    phrases.add_message(part)
        for table in _objects(row):
            for text in _written(table, person, names, by):
                # Attached files follow the words, and either may be repeated alone.
                for part in {text, *re.split(r"\n\n\[.*\](?:\n|$)", text)}:
                    if not part.startswith(_OURS):
                        phrases.add_message(part)
    return phrases, names


def _objects(row: object) -> Iterator[dict[str, Any]]:
    """Yield every JSON object in a row. Subagents' logs are skipped: a model wrote those."""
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
            yield text  # a message, an answer, or a feature's record like them
            if table.get("kind") == "decision" and isinstance(form := parsed(text.encode()), dict):
                yield from (value for value in form.values() if isinstance(value, str))
        case {"origin": {"person": who}, "what": {"text": str(text)}} | {
            "origin": {"person": who},
            "prompt": str(text),
        } if who == person:
            yield text  # a queued message, or a prompt that is stored for later
        case {"author": str(name), "text": str(text)} if name in names:
            yield text
    if isinstance(context := table.get("context"), str):
        yield from by.findall(context)
    if table.get("kind") == "tool-result":
        yield from by.findall(table["text"])
