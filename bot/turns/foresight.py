"""The records that a turn will want as it starts, so that one step of the store reads them all."""

from trunkline.bindings.levels import Position
from trunkline.bot.budgets.accounts import accounts_for, balance_keys
from trunkline.bot.budgets.tariffs import tariff_keys
from trunkline.bot.job import Job
from trunkline.bot.memory.notes import notes_key
from trunkline.bot.oversight.access import GRANTS
from trunkline.bot.runtime.parts import Parts
from trunkline.bot.sessions.stored import ERASURES, PAUSED, RESTARTS, SUMMARIES
from trunkline.bot.triggers.hooks.untold import untold_keys
from trunkline.bot.work import Message, Origin, Work


async def look_ahead(parts: Parts, job: Job, work: Work) -> None:
    """Also takes in edited agent and skill files, while the store is at work."""
    keys = _opening_keys(parts, work.origin) if isinstance(work.what, Message) else []
    refreshed = parts.definitions.refresh()
    await job.read_ahead(keys)
    await refreshed


def _opening_keys(parts: Parts, origin: Origin) -> list[str]:
    """The session and the model are guesses. A wrong one only costs the reads that it spared."""
    conversation = origin.conversation
    number, model = parts.sessions.last_seen(conversation)
    session = f"{conversation}@{number}"
    untold = untold_keys(parts.config.tables.hooks, origin)
    return [
        PAUSED + conversation,
        GRANTS + origin.person,
        RESTARTS + conversation,
        SUMMARIES + session,
        ERASURES,
        notes_key(origin),
        *untold,
        *untold.values(),
        *parts.choices.keys(Position(origin.delivery, number)),
        *balance_keys(accounts_for(origin, session, parts.config.tables)),
        *tariff_keys(model or parts.choices.default_model),
    ]
