"""Serves `search_docs`, `read_doc` and `search_chats`, each within the audience rule."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from trunkline.agents.log.entries import ToolFinished
from trunkline.agents.tools.tool import ToolError, tool
from trunkline.agents.turn import CallContext
from trunkline.agents.words import excerpt
from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.chat.context.reading import link_to
from trunkline.bot.chat.tools import Caller
from trunkline.bot.chat.turns.quoting import quote, signed_line
from trunkline.bot.config.zones import moment
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.search.chats import Chats, Exchange, channel_tag
from trunkline.bot.features.search.citations import SOURCE, revise, sources_in
from trunkline.bot.features.search.index import SearchError
from trunkline.bot.features.search.settings import shelves_of
from trunkline.bot.services.audience import Audience, Audiences, Chat
from trunkline.bot.services.feature import Ability, Feature
from trunkline.bot.services.rules.checks import wrong_people
from trunkline.bot.services.services import Services

if TYPE_CHECKING:
    from trunkline.bot.features.search.knowledge import Knowledge, Passage

logger = logging.getLogger(__name__)

HITS = 5
SYNC_SECONDS = 30
_CANDIDATES = 200
_MOST_PLACES = 20
"""How many other channels one search asks a platform about."""
_SHOWN = 1500
_NOTHING = "Nothing was found. Try other words."


def feature(services: Services) -> Feature:
    chats, shelves = Chats(services), shelves_of(services.config)
    reads = tool(read_only=True)
    found = Feature(
        tools={"team": [replace(reads(_Past(chats, services).search_chats), needs_chat=True)]},
        abilities=[
            Ability("search_docs", "answer from your team's documents", "How do we roll back?"),
            Ability("search_chats", "find things in our earlier conversations"),
        ],
        listener=chats.note,
        running=lambda: alongside(_keep_up(chats)),
        chores=[chats.compact],
        on_removal=chats.remove,
        find_sessions=chats.sessions_with,
    )
    if not shelves:
        return found
    from trunkline.bot.features.search.knowledge import Knowledge

    knowledge = Knowledge(services)
    library = _Library(knowledge, services)
    services.groups.include([who for each in shelves.values() for who in each.settings.who])

    def running() -> AbstractAsyncContextManager[None]:
        return alongside(_keep_up(chats), _attempt(knowledge.refresh))

    return replace(
        found,
        tools={"team": [*found.tools["team"], reads(library.search_docs), reads(library.read_doc)]},
        on_answer=partial(revise, shelves),
        sources=library.sources,
        running=running,
        check=library.check,
        check_ups={f"knowledge.{name}": partial(knowledge.check_up, name) for name in shelves},
    )


async def _keep_up(chats: Chats) -> None:
    """Follow what other replicas store, erase and delete, once there is an index."""
    while True:
        await asyncio.sleep(SYNC_SECONDS)
        if await chats.is_built():
            await _attempt(chats.sync)


async def _attempt(update: Callable[[], Awaitable[None]]) -> None:
    try:
        await update()
    except TrunklineError as error:
        logger.warning("The search index was not brought up to date. %s", error)


@contextmanager
def _told_to_the_model() -> Iterator[None]:
    try:
        yield
    except (SearchError, Unavailable) as error:
        raise ToolError(str(error)) from None


class _Library:
    def __init__(self, knowledge: "Knowledge", services: Services) -> None:
        self._knowledge = knowledge
        self._audience = Audiences(services).of
        self._config = services.config
        self._programs = services.access.programs

    def check(self) -> None:
        for name, shelf in self._knowledge.shelves.items():
            for key, fix in wrong_people(self._config, [shelf.settings], self._programs):
                raise self._config.error(f"knowledge.{name}.{key}", fix)
            if not shelf.folder.is_dir():
                fix = f"there is no folder {shelf.folder}. Paths start at the config."
                raise self._config.error(f"knowledge.{name}.path", fix)

    async def search_docs(self, call: CallContext, query: str) -> str:
        """Search the team's runbooks and documents. Cite what you use, as links."""
        with _told_to_the_model():
            found = await self._knowledge.search(
                query, await self._served(Caller.of(call).origin), HITS
            )
        shown = (_quoted(each, excerpt(each.text, query, _SHOWN)) for each in found)
        return "\n\n".join(shown) or _NOTHING

    async def read_doc(self, call: CallContext, path: str, section: str = "") -> str:
        """Read a source that search_docs found, or one section of it."""
        path, mark, anchor = path.strip().removeprefix("./").rpartition("#")
        if not path or "." in anchor:  # no anchor has a dot, so the # is part of a file's name
            path, anchor = f"{path}{mark}{anchor}", ""
        with _told_to_the_model():
            served = await self._served(Caller.of(call).origin)
            ids = [f"{name}/{path}" for name in served]
            ids = [path, *ids] if path.partition("/")[0] in served else ids
            whole = next(filter(None, [await self._knowledge.read(id) for id in ids]), [])
        if not whole:
            raise ToolError(f"There is no document {path} here. Use a source from search_docs.")
        wanted = (section or anchor).strip().casefold()
        found = [
            each for each in whole if wanted in each.section.casefold() or wanted == each.anchor
        ]
        if not found:
            names = "; ".join(dict.fromkeys(each.section for each in whole if each.section))
            raise ToolError(f"It has no such section. It has: {names[:2000] or 'none'}.")
        parts = (f"# {it.section}\n{it.text}" if it.section else it.text for it in found)
        source = replace(found[0], section="", anchor=found[0].anchor * bool(wanted))
        return await asyncio.to_thread(lambda: _quoted(source, "\n\n".join(parts)))

    async def sources(self, origin: Origin, result: ToolFinished) -> list[str]:
        served = await self._served(origin) if (ids := sources_in(result)) else []
        return [id for id in ids if id.partition("/")[0] in served]

    async def _served(self, origin: Origin) -> list[str]:
        audience, shelves = self._audience(origin), self._knowledge.shelves
        return [name for name, each in shelves.items() if await audience.allows(each.settings)]


def _quoted(passage: "Passage", text: str) -> str:
    heading = SOURCE.format(id=passage.id, cite=passage.link or passage.id)
    body = f"# {passage.section}\n{text}" if passage.section else text
    return f"{' '.join(heading.splitlines())}\n{quote('Its text', body)}"


class _Past:
    def __init__(self, chats: Chats, services: Services) -> None:
        self._chats = chats
        self._audience = Audiences(services).of
        self._platforms = services.platforms
        self._zone = services.config.tables.bot.timezone

    async def search_chats(self, call: CallContext, query: str) -> str:
        """Search earlier conversations with you, by keywords."""
        origin = Caller.of(call).origin
        audience = self._audience(origin)
        tags = [channel_tag(origin.adapter, origin.delivery.channel)]
        tags += [origin.adapter] if audience.reaches_far else []
        with _told_to_the_model():
            found = await self._chats.search(query, tags, _CANDIDATES)
            allowed = await _allowed(audience, [each for each in found if each.key != origin.key])
        lines = [await self._lines(origin.adapter, each, query) for each in allowed]
        what = f"Earlier conversations, best first, with times in {self._zone}"
        return quote(what, "\n\n".join(lines)) if lines else _NOTHING

    async def _lines(self, adapter: str, found: Exchange, query: str) -> str:
        platform, place = self._platforms[adapter], found.place
        link = place.message and await link_to(platform, place, place.message)
        # The answer stands inside the person's line, so that it is erased with them.
        said = f"{excerpt(found.question, query, _SHOWN // 2)}\nYou answered: "
        said += excerpt(found.answer, query, _SHOWN) or "(nothing yet)"
        return signed_line(found.name, found.person, [moment(found.at, self._zone), link], said)


async def _allowed(audience: Audience, found: list[Exchange]) -> list[Exchange]:
    """Take the first few that may be shown, asking about each place once."""
    verdicts: dict[Chat, bool] = {}
    allowed, channels = list[Exchange](), set[str]()
    for each in found:
        source = Chat(audience.origin.adapter, replace(each.place, message=None))
        if len(channels) < _MOST_PLACES:
            channels.add(source.place.channel)
        if source not in verdicts and source.place.channel in channels:
            verdicts[source] = await audience.allows(source)
        if verdicts.get(source) and len(allowed := [*allowed, each]) == HITS:
            break
    return allowed
