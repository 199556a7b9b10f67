"""Reads what was posted in a channel or a thread."""

import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.messages import Place
from trunkline.adapters.slack.incoming import is_spoken
from trunkline.adapters.slack.text import Payload

logger = logging.getLogger(__name__)

CLOCK_SKEW_SECONDS = 300
MOST_HELD = 10_000

T = TypeVar("T")


def read_each(messages: Iterable[Payload], read: Callable[[Payload], T]) -> Iterator[T]:
    """Read messages one by one, so that one of an unforeseen shape does not hide the rest."""
    for posted in messages:
        try:
            yield read(posted)
        except Exception:
            logger.exception("Skipped the Slack message %s as unreadable", posted["ts"])


async def posted_since(
    client: AsyncWebClient, place: Place, oldest: str, latest: str | None = None
) -> AsyncIterator[Payload]:
    """A thread from its root on, or a channel from its newest message back."""
    query: dict[str, Any] = {
        "channel": place.channel,
        "oldest": oldest,
        # Given `oldest` alone, Slack starts a channel's pages from that end.
        "latest": latest or f"{time.time() + CLOCK_SKEW_SECONDS:.6f}",
        "include_all_metadata": True,
        "limit": 200,
    }
    if place.thread:
        pages = await client.conversations_replies(ts=place.thread, **query)
    else:
        pages = await client.conversations_history(**query)
    async for page in pages:
        for posted in page["messages"] or ():
            yield posted


async def oldest_first(client: AsyncWebClient, place: Place, after: str) -> list[Payload]:
    """The messages that follow one. A channel's pages run backwards, so all are read first."""
    found: list[Payload] = []
    async for posted in posted_since(client, place, after):
        if len(found) == MOST_HELD:
            logger.warning("Only %d missed messages are read in %s", MOST_HELD, place.channel)
            break
        found.append(posted)
    return sorted(found, key=lambda posted: Decimal(posted["ts"]))


async def last_before(
    client: AsyncWebClient, place: Place, after: str | None, limit: int
) -> list[Payload]:
    """The end of a thread before `place.message`, and its root unless that was seen."""
    root: list[Payload] = []
    last: deque[Payload] = deque(maxlen=limit)
    async for posted in posted_since(client, place, after or "0", place.message):
        if not is_spoken(posted):
            continue
        if posted["ts"] != place.thread:
            last.append(posted)
        elif not after:  # Slack gives the root whatever the range, and on every page
            root = [posted]
    return [*root, *last]
