"""Works out which people or channels a typed name or ID means."""

import unicodedata
from collections.abc import Callable, Collection

from trunkline.adapters.platforms import spell_id, written_id
from trunkline.bot.engine.names import NAMES, Name
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.services import Services

MAX_TYPED = 500
NAME_HINT = "A name is known once that person or channel has used the bot. An ID always works."
_QUOTES = "\"'\u201c\u201d\u2018\u2019"


class Directory:
    """Gives all namesakes. A name that nobody has is no error, so none can be probed for."""

    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._adapters = services.config.adapters

    async def people(self, typed: str) -> set[str]:
        """List the IDs that it may mean: itself, and those of the people called so."""
        return await self._meant(typed, lambda id, name: name.person == id)

    async def places(self, typed: str) -> set[str]:
        """List the IDs that it may mean: itself, a channel's, or a person's direct chat's."""
        if tidy(typed).startswith("#"):
            return await self._meant(typed, lambda _, name: not name.person)
        # On Telegram, a direct chat has its person's ID.
        return await self._meant(typed, lambda id, name: True)

    def as_id(self, typed: str) -> str:
        return spell_id(tidy(typed), self._adapters)

    async def _meant(self, typed: str, counts: Callable[[str, Name], bool]) -> set[str]:
        """Prefer whole names. Failing those, `Ann` is `Ann Lee` too."""
        if not tidy(typed):
            return set()
        wanted, whole, partly = _bare(tidy(typed)), set(), set()
        async for stored in NAMES.scan(self._store):
            id, name = stored.name, stored.value
            if name and counts(id, name):
                called = _bare(name.name)
                if wanted in (called, id.casefold(), id.partition(":")[2].casefold()):
                    whole.add(id)
                elif f" {wanted} " in f" {called} ":
                    partly.add(id)
        return {self.as_id(typed), *(whole or partly)}


def tidy(typed: str) -> str:
    """Take the spaces and quotes off what was typed in a search."""
    text = " ".join(typed.split()).strip(_QUOTES).strip()
    if len(text) > MAX_TYPED or any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise BadCommand(f"A search has up to {MAX_TYPED} printable characters.")
    return text


def folded(text: str) -> str:
    """Give a text as a search compares it: without case, accents or curly apostrophes."""
    if text.isascii():
        return text.lower()
    apart = unicodedata.normalize("NFKD", text.casefold().replace("\u2019", "'"))
    return "".join(c for c in apart if not unicodedata.combining(c))


def within(places: Collection[str]) -> Callable[[str], bool]:
    """Make the test of whether an ID is one of these places, or a thread or a session in one."""
    starts = tuple(place + mark for place in places for mark in (":", "@", "/"))
    return lambda id: id in places or id.startswith(starts)


def with_id(id: str, name: str | None) -> str:
    """Keep the ID beside a name, since people choose their own names."""
    return f"{name} ({written_id(id)})" if name else written_id(id)


def _bare(name: str) -> str:
    return folded(name).lstrip("#@")
