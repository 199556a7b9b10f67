"""An operator's revert or delete, done in its conversation's lane as any change to a log is."""

from trunkline.agents.result import Result
from trunkline.bot.job import Job
from trunkline.bot.runtime.parts import Parts
from trunkline.bot.sessions.deletion import delete
from trunkline.bot.sessions.results import keep
from trunkline.bot.sessions.reverting import NOT_UNDONE, invocation, revert
from trunkline.bot.sessions.stored import read_log
from trunkline.bot.work import Delete, Origin, Revert


async def repair(parts: Parts, job: Job, origin: Origin, what: Revert | Delete) -> None:
    session = what.session
    if isinstance(what, Revert):
        entries, to = await read_log(parts.store, session), what.to
        if to is None:
            to = invocation(entries, what.invocations)[0] - 1
        await revert(parts, job, origin, session, entries, to)
        text = f"{session} is back at entry {to}. {NOT_UNDONE}"
    else:
        lanes = (each.item.lane for each in await parts.store.queued(origin.conversation))
        if any(f"{session}/" in f"{lane}/" and lane != job.lease.item.lane for lane in lanes):
            return await job.postpone(0.1, attempted=False)  # its tasks have been told to stop
        children = await delete(parts, job, origin, session) - 1
        text = f"Deleted {session}{f' and its {children} child sessions' if children else ''}."
    await job.finish(*keep(origin, "", Result(status="completed", text=text)))
