"""Deleting a session with all that is kept under its name. Its spend and audit rows stay."""

import logging
from typing import TypeVar

from pydantic import ValidationError

from trunkline.agents.log.codec import Codec
from trunkline.bindings.kinds import KINDS
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.approvals import void
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions.results import KEPT, result_key
from trunkline.bot.services.sessions.stored import LAST_TURNS, SETUPS, SUMMARIES, TITLES
from trunkline.bot.store.protocol import Records, all_records
from trunkline.bot.store.writes import Drop, DropLog, Write

logger = logging.getLogger(__name__)

T = TypeVar("T")


def readable(codec: Codec[T], stored: bytes, name: str) -> T | None:
    """The value, or None and a warning if it is damaged or a newer version wrote it."""
    try:
        return codec.decode(stored)
    except ValidationError:  # its text would quote what is stored
        logger.warning("%s cannot be read by this version, so it is not deleted.", name)
        return None


async def traces_of(records: Records, session: str) -> list[Write]:
    """The writes that remove one session, without its subagents'."""
    writes: list[Write] = [DropLog(session)]
    writes += [Drop(prefix + session) for prefix in (SUMMARIES, TITLES, SETUPS, LAST_TURNS)]
    writes += [Drop(f"{BINDINGS}{session} {kind}") for kind in KINDS]
    if "/" not in session:
        results = result_key(session.partition("@")[0])
        async for key, stored in all_records(records, results):
            kept = readable(KEPT, stored, results + key)
            if kept and kept.session == session and kept.result:
                writes.append(Drop(results + key))
    return writes


async def delete(parts: Services, job: Job, origin: Origin, session: str) -> int:
    """Add the writes that delete a session and its subagents'. Returns how many that is."""
    children = all_records(parts.store, f"{SUMMARIES}{session}/")
    sessions = [session, *[f"{session}/{path}" async for path, _ in children]]
    writes = [write for each in sessions for write in await traces_of(parts.store, each)]
    for request in await parts.approvals.waiting():
        if request.ask.session in sessions:
            writes += void(request, origin)
    job.add(*writes, audited(origin, "delete", session))
    return len(sessions)
