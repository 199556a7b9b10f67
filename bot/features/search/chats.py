"""Keeps the index of past questions and answers in step with the store, and searches it.

Nothing is indexed until someone first searches, and never on a message's path. Each hit is checked
against the store, so none is given that another replica has erased, deleted or taken back.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from trunkline.adapters.messages import Place
from trunkline.agents.log import entries as e
from trunkline.agents.log.turns import by_message
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import place_of, workflow_of
from trunkline.bot.features.search.index import FOLDER, Hit, Index, Part, Source
from trunkline.bot.services.erasure.sweep import ERASED
from trunkline.bot.services.events import BotEvent, LogStored
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import ERASURES, SUMMARIES, read_log
from trunkline.bot.store.protocol import all_records

logger = logging.getLogger(__name__)

LONGEST = 20_000
"""How much of a question, and of an answer, is indexed."""
_QUICK_SECONDS = 0.02
"""A search first looks at every session, unless that took longer than this the last time."""
_BATCH = 500
_MOST_NOTED = 1000
_ATTEMPTS = 3


@value_class
class Exchange:
    """Holds one message to the bot, and what the bot answered."""

    session: str
    at: float
    person: str
    name: str
    key: str
    place: Place
    question: str
    answer: str


def channel_tag(adapter: str, channel: str) -> str:
    return f"{adapter}:{channel}"


class Chats:
    """An exchange has its channel for a tag and, outside direct chats, its adapter too."""

    def __init__(self, services: Services) -> None:
        config = services.config
        self._store = services.store
        name = digest(services.store.name, config.tables.store.prefix)
        self._index = Index(config.data_dir / FOLDER / f"chats-1-{name}.db")
        self._syncing = asyncio.Lock()
        self._scan_seconds = 0.0
        self._is_whole = False
        self._noted: set[str] = set()
        """The sessions that this process has changed since it last looked."""

    def note(self, event: BotEvent) -> None:
        if isinstance(event, LogStored) and len(self._noted) < _MOST_NOTED:
            self._noted.add(event.session)

    async def search(self, query: str, tags: Collection[str] | None, limit: int) -> list[Exchange]:
        await self._catch_up()
        for _ in range(_ATTEMPTS):
            hits = await self._index.search(query, tags, limit)
            now = await self._stamps({hit.source for hit in hits})
            stale = {hit.source: now[hit.source] for hit in hits if hit.stamp != now[hit.source]}
            if not stale:
                break
            await self._take_in(stale)
        return [_exchange(hit) for hit in hits if hit.source not in stale]

    async def sessions_with(self, words: str, people: Collection[str]) -> set[str]:
        """Find every session with an exchange that has all the words, and is of these people."""
        await self._catch_up()
        found = await self._index.sources_with(words, "person", people)
        current = f"{await ERASURES.get(self._store) or 0} "
        if not all(stamp.startswith(current) for stamp in found.values()):
            await self.sync()
            found = await self._index.sources_with(words, "person", people)
        return set(found)

    async def _catch_up(self) -> None:
        # A sync that is under way may be the first, which has made the file and not yet filled it.
        if self._scan_seconds < _QUICK_SECONDS or not (self._is_whole and await self.is_built()):
            await self.sync()
        noted, self._noted = self._noted, set()
        await self._take_in(await self._stamps(noted))

    async def is_built(self) -> bool:
        return await asyncio.to_thread(self._index.file.exists)

    async def sync(self) -> None:
        """Compare every session with the index. After an erasure, build that anew."""
        async with self._syncing:
            began = time.monotonic()
            erasures = await ERASURES.get(self._store) or 0
            known = {id: each.stamp for id, each in (await self._index.sources()).items()}
            if not all(stamp.startswith(f"{erasures} ") for stamp in known.values()):
                await self.remove()
                known = {}
            found = {
                session: _stamp(erasures, summary)
                async for session, summary in all_records(self._store, SUMMARIES.prefix)
                if _is_a_chat(session)
            }
            self._scan_seconds = time.monotonic() - began
            changed = {id: stamp for id, stamp in found.items() if known.get(id) != stamp}
            await self._take_in(changed | dict.fromkeys(known.keys() - found.keys(), ""))
            self._is_whole = True

    async def compact(self) -> None:
        if await self.is_built():
            await self._index.compact()

    async def remove(self) -> None:
        self._is_whole = False
        await self._index.remove()

    async def _stamps(self, sessions: Collection[str]) -> dict[str, str]:
        """Say how sessions stand in the store. A deleted one has an empty stamp."""
        if not (chats := [each for each in sessions if _is_a_chat(each)]):
            return {}
        found = await self._store.get([ERASURES.key(), *map(SUMMARIES.key, chats)])
        erasures = ERASURES.find(found).value or 0
        return {each: _stamp(erasures, found.get(SUMMARIES.key(each))) for each in chats}

    async def _take_in(self, stamps: dict[str, str]) -> None:
        """Index sessions again. A log is read after its stamp, so it is never older than that."""
        await self._index.update([], [session for session, stamp in stamps.items() if not stamp])
        live = [(session, stamp) for session, stamp in stamps.items() if stamp]
        for start in range(0, len(live), _BATCH):
            await self._index.update([await self._source(*it) for it in live[start:][:_BATCH]])

    async def _source(self, session: str, stamp: str) -> Source:
        with suppress(ValueError):
            return Source(session, stamp, [*_parts(session, await read_log(self._store, session))])
        logger.warning("This version cannot read the session %s, so it is not searched.", session)
        return Source(session, stamp)


def _is_a_chat(session: str) -> bool:
    return "/" not in session.rpartition("@")[2] and not workflow_of(session)


def _stamp(erasures: int, summary: bytes | None) -> str:
    return f"{erasures} {digest(summary)}" if summary else ""


def _parts(session: str, entries: Sequence[e.Entry]) -> Iterator[Part]:
    """Pair each message with the model's answer to it. No tool's call or result is among them."""
    for prompt, own in by_message(entries):
        texts = (each.message.text for each in own.values() if isinstance(each, e.Responded))
        said = [text for text in texts if text.strip() not in ("", ERASED)]
        if prompt.text != ERASED:
            yield _part(SessionId.parse(session), prompt, "\n\n".join(said))


def _part(session: SessionId, asked: e.Prompted, answer: str) -> Part:
    adapter, where, place = session.delivery.adapter, asked.where, place_of(session.delivery)
    if where:
        place = Place(channel=where.channel, thread=where.thread, direct=where.direct)
    # The first release did not say whether a turn was in the chat, as an operator's or a script's
    # need not be. So of its turns, only those of the platform's own people count.
    was_shown = bool(where.channel) if where else asked.person.startswith(f"{adapter}:")
    tags = [channel_tag(adapter, session.delivery.channel), *([] if place.direct else [adapter])]
    question = asked.text[:LONGEST]
    about = {
        "at": repr(asked.at),
        "person": asked.person,
        "name": asked.speaker,
        "key": asked.key,
        "channel": place.channel,
        "thread": place.thread or "",
        "message": (where and where.message) or "",
        "answer_at": str(len(question) + 1),
    }
    return Part(f"{question}\n{answer[:LONGEST]}", about, tags=tags if was_shown else ())


def _exchange(hit: Hit) -> Exchange:
    about, answer_at = hit.about, int(hit.about["answer_at"])
    return Exchange(
        session=hit.source,
        at=float(about["at"]),
        person=about["person"],
        name=about["name"],
        key=about["key"],
        place=Place(
            channel=about["channel"],
            thread=about["thread"] or None,
            message=about["message"] or None,
        ),
        question=hit.text[: answer_at - 1],
        answer=hit.text[answer_at:],
    )
