"""Running a script in its session: once at most, and between two entries of the log."""

import asyncio
import posixpath
from dataclasses import replace

from trunkline.agents.log.entries import ShellRan
from trunkline.agents.log.journal import Journal
from trunkline.bot.chat.inbound.admission import control_lane
from trunkline.bot.engine.job import STOP, Job, Stopped
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.features.shell.ending import INCOMPLETE, STOPPED, Ending
from trunkline.bot.features.shell.hints import hint
from trunkline.bot.features.shell.place import other_tool, perform, place_of
from trunkline.bot.features.shell.script import STOPPING, Script
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED, StoredLog, keep
from trunkline.bot.store.writes import Expect, Finish, Mark, Write

_LOGGED = 10_000
"""The bytes of each stream that the log keeps."""
_POLL_SECONDS = 0.1
_UNKNOWN = "Its process ended while it ran, so its outcome is unknown. It was not run again."


async def run_script(parts: Services, job: Job, origin: Origin, what: Script) -> None:
    if what.hint:
        ending = await hint(parts, origin, what)
        return await job.finish(*keep(origin, what.session, ending.as_result()))
    if not await parts.sessions.summary(what.session):
        raise BadCommand(f"There is no session {what.session}.")
    await _ScriptJob(parts, job, origin, what).serve()


class _ScriptJob:
    """The lease's mark holds its directory once it has begun.

    In an interrupted session it is *aside*, in a lane of its own, so as to pass the paused turn.
    """

    def __init__(self, parts: Services, job: Job, origin: Origin, what: Script) -> None:
        self._parts = parts
        self._job = job
        self._origin = origin
        self._what = what
        self._cwd = job.lease.mark
        self._is_aside = job.lease.item.lane != origin.conversation

    async def serve(self) -> None:
        job, origin, what = self._job, self._origin, self._what
        job.allow_pause(False)
        try:
            async with job.until_stopped(), alongside(self._watch_for_stop()):
                ending = Ending(INCOMPLETE, _UNKNOWN) if self._cwd else await self._run()
        except Stopped:
            job.discard()
            ending = Ending(STOPPED, "Stopped.")
        if ending is None:  # the session was resumed first, so it takes its place in line
            work, gate = Work(origin, what), control_lane(origin)
            return await job.finish(
                work.enqueue("turn", origin.conversation, origin.key, gate=gate)
            )
        kept = keep(origin, what.session, await asyncio.to_thread(ending.as_result))
        entry = replace(self._entry(), status=ending.status, text=_excerpt(ending))
        if not (self._cwd and await self._log(entry, *kept, Finish())):
            await job.finish(*kept)

    async def _run(self) -> Ending | None:
        parts, what = self._parts, self._what
        place = await place_of(parts, self._origin, what.session)
        tool = await other_tool(parts, what.tool)
        self._cwd = posixpath.normpath(place.cwd / what.directory)
        if not await self._log(self._entry(), Mark(self._cwd)):
            return None
        return await perform(parts, place, what, tool)

    async def _watch_for_stop(self) -> None:
        while not await self._job.get([STOPPING + self._origin.key]):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self._job.signal(STOP)

    def _entry(self) -> ShellRan:
        command, person = self._parts.kit.redact(self._what.command), self._origin.person
        return ShellRan(person=person, command=command, cwd=self._cwd, tool=self._what.tool)

    async def _log(self, entry: ShellRan, *writes: Write) -> bool:
        """Commit all of it. From aside it commits nothing, unless the turn is still paused."""
        paused = Expect(PAUSED + self._origin.conversation, b"")
        if self._is_aside and not await self._turn_has_paused():
            return False
        log = StoredLog(self._what.session, self._parts.sessions, self._job)
        (await Journal.open(log)).add(entry)
        try:
            await self._job.commit(*([paused] if self._is_aside else []), *writes)
        except Conflict:
            if not self._is_aside:
                raise
            self._job.discard()
            return False
        log.close()
        return True

    async def _turn_has_paused(self) -> bool:
        """It waits for a running tool, which an interruption lets finish."""
        store, conversation = self._parts.store, self._origin.conversation
        while await store.get([PAUSED + conversation]):
            lane = [q for q in await store.queued(conversation) if q.item.lane == conversation]
            if not any(each.held and each.item.queue == "turn" for each in lane):
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False


def _excerpt(ending: Ending) -> str:
    def cut(data: bytes) -> str:
        if len(data) > _LOGGED:
            data = b"%b\n[...]\n%b" % (data[: _LOGGED // 2], data[-_LOGGED // 2 :])
        return data.decode(errors="replace").removesuffix("\n")

    pieces = [cut(ending.executed.stdout), cut(ending.executed.stderr), ending.note]
    return "\n".join(filter(None, pieces))
