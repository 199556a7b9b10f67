"""What came of a message or an operation, kept for a caller who is not in a chat."""

from dataclasses import dataclass

from trunkline.agents.log.codec import Codec
from trunkline.agents.result import Result
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.schedules.book import queue_step
from trunkline.bot.features.schedules.firing import Step
from trunkline.bot.features.schedules.settings import SCHEDULE
from trunkline.bot.store.writes import Put, Write

RESULTS = "result/"


@dataclass(frozen=True, slots=True)
class Kept:
    person: str
    session: str
    result: Result | None = None
    """None while it is still to come."""
    key: str = ""
    """The origin's, which its entry in the log carries too."""


KEPT = Codec[Kept](Kept)


def result_key(conversation: str, key: str = "") -> str:
    return f"{RESULTS}{conversation} {key}"


def keep(origin: Origin, session: str, result: Result | None) -> list[Write]:
    """The writes that hand a result to whoever started the work: a caller, or a schedule."""
    if origin.trigger.startswith(SCHEDULE):
        return _tell_schedule(origin, result)
    if not origin.collect:
        return []
    key, ttl = origin.collect
    kept = KEPT.encode(Kept(origin.person, session, result, origin.key))
    return [Put(result_key(origin.conversation, key), kept, ttl)]


def _tell_schedule(origin: Origin, result: Result | None) -> list[Write]:
    """A run counts once, by its own turn, however many background tasks wake it later."""
    if origin.wakes or not result or result.status not in ("completed", "failed"):
        return []
    step: Step = "failed" if result.status == "failed" else "completed"
    id, run = origin.trigger.removeprefix(SCHEDULE), origin.key.rpartition("/")[2]
    return [queue_step(origin, id, step, run)]
