"""Declares what connections keep in the store."""

from collections.abc import Sequence
from dataclasses import replace

from trunkline.bindings.values import value_class
from trunkline.bot.store.record import KEEP, Erase, Record, Stored
from trunkline.bot.store.writes import Write

BOT = "bot"
"""Stands for the bot as the holder of a grant. Any other holder is a person's ID."""
TOKENS = "tokens"
"""The SDK's key for an account's tokens, which are the grant itself."""


@value_class
class Sealed:
    """Holds an encrypted text, and in the clear only what it takes to find its key or erase it."""

    person: str
    server: str
    box: str


@value_class
class Waiter:
    """Notes that a request waits for this person's turn. The record's name ends in its ID."""

    person: str


def _drop_if_theirs(
    stored: Stored[Sealed] | Stored[Waiter], person: str
) -> tuple[Sequence[Write], int]:
    """Drop a person's record. Of an account's several, only the tokens count as a connection."""
    if not (stored.value and stored.value.person == person):
        return [], 0
    return stored.drop(), int(stored.name.endswith(f"/{TOKENS}"))


_THEIRS: Erase[Sealed] = Erase(remove=_drop_if_theirs, sweep=False)

GRANTS = Record("connection/", Sealed, erase=replace(_THEIRS, counted_as="connections"))
"""What the SDK keeps, by `HOLDER/SERVER/KEY`: tokens, its client, and unfinished sign-ins."""
LINKS = Record("connection-link/", Sealed, erase=_THEIRS, ttl=600)
"""Each link that has not been used, by a digest of its token."""
FLOWS = Record("connection-flow/", Sealed, erase=_THEIRS, ttl=1800)
"""Each sign-in that a browser has begun, by a digest of its `state`."""
CODES = Record("connection-code/", Sealed, erase=_THEIRS, ttl=600)
"""Each sign-in that waits for its code to be typed in the chat, by a digest of that."""
WAITERS = Record(
    "connection-waiter/", Waiter, erase=Erase(remove=_drop_if_theirs, sweep=False), ttl=2 * 86400
)
"""By `HOLDER/SERVER/REQUEST`."""
LISTS = Record("connection-tools/", bytes, erase=KEEP)
"""The tools that each server has listed, by its name and a digest of its URL."""

RECORDS = (GRANTS, LINKS, FLOWS, CODES, WAITERS, LISTS)
