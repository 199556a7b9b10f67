"""Declares what is stored between one notification and the next."""

from trunkline.adapters.messages import Place
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.threads import FOLLOW_SECONDS
from trunkline.bot.store.record import KEEP, SWEEP, Record


@value_class
class Pending:
    at: float
    summary: str


THREADS = Record("hook-thread/", Place, erase=KEEP, ttl=FOLLOW_SECONDS)
"""Where each group of notifications is being posted."""
PENDING = Record("untold/", tuple[Pending, ...], erase=SWEEP, ttl=FOLLOW_SECONDS)
"""The latest notifications that started no turn, by hook and place."""
READ_UNTIL = Record("told/", float, erase=KEEP, ttl=FOLLOW_SECONDS)
"""The time of the last pending notification that a conversation has read."""
HOURLY = Record("rate/turns/", int, erase=KEEP, ttl=3600)
"""How many turns a hook has started in this hour, and whether it has said that it is over."""
