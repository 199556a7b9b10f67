"""Remembers the message that opened an alert, and changes its heading when the alert resolves."""

from collections.abc import Iterator, Sequence

from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import RECEIPTS, Post, Receipt, reply
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.hooks.notification import Notification
from trunkline.bot.store.record import SWEEP, Record
from trunkline.bot.store.writes import Write

MAX_OPENINGS = 5
_KEPT_SECONDS = 90 * 86400


@value_class
class Opening:
    """A summary that is in the channel itself, and the IDs of its messages."""

    summary: str
    messages: tuple[str, ...]


OPENINGS = Record("hook-opening/", tuple[Opening, ...], erase=SWEEP, ttl=_KEPT_SECONDS)
"""Those of each alert that still fires. It has several if its thread was lost."""


def mark_resolved(
    origin: Origin, openings: Sequence[Opening], resolution: Notification
) -> Iterator[Write]:
    """Yield the writes that give each opening the resolution's heading, and keep the rest of it."""
    heading = resolution.summary.partition("\n")[0]
    for number, opening in enumerate(openings):
        text = "\n".join([heading, *opening.summary.split("\n")[1:]])
        (write,) = reply(origin, f"{origin.key}/opening/{number}", Post(text=text))
        # The summary's own receipt lasts a week, and an alert can fire for longer.
        yield RECEIPTS.put(write.item.key, Receipt(parts=[(id, "") for id in opening.messages]))
        yield write
