"""Stores what people thought of answers: one rating for each person and turn."""

import math
import time
from collections.abc import Sequence
from dataclasses import field
from typing import Literal

from trunkline.bindings.values import value_class
from trunkline.bot.store.protocol import Lookup, Records
from trunkline.bot.store.record import Erase, Record, Stored
from trunkline.bot.store.writes import Write

Verdict = Literal["good", "bad"]


@value_class(kw_only=True)
class Rating:
    session: str
    turn: int
    """The index of the turn's `TurnEnded` in the session's log. The first entry has index 1.

    A turn that waited for a decision or a task has several, and this is the newest that it had."""
    person: str
    """Who rated it."""
    verdict: Verdict
    text: str = ""
    """The words that came with `/feedback`."""
    agent: str
    model: str
    answered_at: float
    """When the turn ended. It decides the period, so a rating stands beside what it cost."""
    at: float = field(default_factory=time.time)


@value_class
class SessionRatings:
    ratings: tuple[Rating, ...] = ()


def keeping(stored: Stored[SessionRatings], ratings: Sequence[Rating]) -> list[Write]:
    """Make the writes that leave a session with these ratings."""
    return stored.put(SessionRatings(tuple(ratings))) if ratings else stored.drop()


def _erase(stored: Stored[SessionRatings], person: str) -> tuple[list[Write], int]:
    ratings = stored.value.ratings if stored.value else ()
    kept = [each for each in ratings if each.person != person]
    gone = len(ratings) - len(kept)
    return keeping(stored, kept) if gone else [], gone


RATINGS = Record("ratings/", SessionRatings, erase=Erase(remove=_erase), per_session=True)


async def ratings_of(store: Lookup, session: str) -> list[Rating]:
    """List a session's ratings, in the order in which they were given."""
    found = await RATINGS.get(store, session)
    return list(found.ratings) if found else []


async def ratings_between(store: Records, since: float, until: float = math.inf) -> list[Rating]:
    """List the ratings of the turns that ended from `since` on, and before `until`."""
    found = [each.value async for each in RATINGS.scan(store) if each.value]
    return [each for some in found for each in some.ratings if since <= each.answered_at < until]
