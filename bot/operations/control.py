"""Changes sessions for an operator: creates, pins, interrupts, reverts and deletes them."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import cast, get_args

from trunkline.agents.log.entries import ENTRY, Created
from trunkline.agents.models.protocol import Thinking
from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import nearest
from trunkline.bindings.kinds import KINDS
from trunkline.bindings.levels import Position
from trunkline.bot.engine.job import CRASH, PAUSE, STOP, once
from trunkline.bot.engine.work import CommandLine, Delete, Message, Origin, Revert, workflow_of
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.operations.submitting import Submitter, collecting, key_of, unfinished
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_editor import Change
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import nth_last_message
from trunkline.bot.services.sessions import PAUSED, SETUPS, SUMMARIES, Setup, Summary, read_log
from trunkline.bot.store.writes import Append, Hasten, Signal, Withdraw, Write

SETTINGS = (*KINDS, "thinking")

_EVERY_TURN = sys.maxsize


class SessionControl:
    """Makes each change in one commit with an audit row that names `who`."""

    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._sessions = services.sessions
        self._bindings = services.bindings
        self._editor = services.binding_editor
        self._definitions = services.definitions
        self._agents = services.toolkit.agents
        self._submitter = Submitter(services)

    async def create(
        self, who: Origin, session: SessionId, settings: Mapping[str, str], env: Mapping[str, str]
    ) -> None:
        """Create a session with all of these settings and variables, or fail and set none."""
        id, position = str(session), _position(session)
        for name in settings.keys() - set(SETTINGS):
            raise BadCommand(f"There is no setting {name}. {nearest(name, SETTINGS)}")
        for name, value in env.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
                raise BadCommand(f"{name} cannot be a variable: use letters, digits and _.")
        thinking = settings.get("thinking", "").lower() or None
        if thinking and thinking not in get_args(Thinking):
            hint = nearest(thinking, get_args(Thinking))
            raise BadCommand(f"There is no thinking {thinking}. {hint}")

        now, writes = await self._bindings.at(position, who.options), list[Write]()
        for name, kind in KINDS.items():
            if name in settings:
                change = Change(kind=kind, level="session", typed=settings[name])
                planned = await self._editor.plan(who, now, change)
                now = self._bindings.rebound(now, planned.bindings, who.options)
                writes += planned.writes
        revision = now.definition.revision if now.definition else None
        summary = Summary(agent=now.agent, revision=revision, model=now.model)
        setup = Setup(env=dict(env), thinking=cast("Thinking | None", thinking))
        first = Append(id, ENTRY.encode(Created()), 1)
        row = audited(who, "create", f"{id} with the variables {', '.join(env)}" if env else id)
        writes += [SUMMARIES.put(id, summary), SETUPS.put(id, setup), row]
        try:
            await self._store.commit([first, *writes])
        except Conflict as conflict:
            if conflict.write == first:
                raise BadCommand(
                    f"{id} already exists. Delete it first, or use another name."
                ) from None
            raise

    async def pin(self, who: Origin, session: SessionId, revision: int | None) -> tuple[str, int]:
        """Keep a session to one revision of its agent, or with None, let it follow the newest."""
        if workflow_of(str(session)):
            raise BadCommand(f"{session} is a workflow's session, which has no agent to pin.")
        now = await self._bindings.at(_position(session), who.options)
        if now.agent not in self._agents:
            raise BadCommand(f"The agent {now.agent} no longer exists.")
        agent = self._agents[now.agent]
        if revision is not None:
            agent = await self._definitions.revision(now.agent, revision)
        setup = replace(now.setup, pin=None if revision is None else (now.agent, revision))
        before, after = (str(each.pin[1]) if each.pin else "latest" for each in (now.setup, setup))
        row = audited(who, "update", f"{session} revision of {now.agent}", before, after)
        await self._store.commit([SETUPS.put(str(session), setup), row])
        return now.agent, agent.revision or 0

    async def interrupt(self, who: Origin, session: SessionId) -> None:
        """Pause a session once its running tool has finished. Queued and later work waits."""
        conversation = await self._current(session)
        signal = Signal(conversation, once(PAUSE), _EVERY_TURN)
        writes: list[Write] = [PAUSED.absent(conversation), PAUSED.put(conversation, b"")]
        try:
            await self._store.commit([*writes, signal, audited(who, "interrupt", str(session))])
        except Conflict:
            raise BadCommand(f"{session} is already interrupted.") from None

    async def resume(self, who: Origin, session: SessionId) -> bool:
        """Let an interrupted session go on. Returns whether it had been interrupted."""
        conversation = await self._current(session)
        paused = await PAUSED.read(self._store, conversation)
        if paused.value is None:
            return False
        row = audited(who, "resume", str(session))
        try:
            await self._store.commit([*paused.drop(), Hasten(conversation), row])
        except Conflict:
            return False
        return True

    async def simulate_crash(self, who: Origin, session: SessionId) -> None:
        conversation = await self._current(session)
        summary = await self._sessions.summary(str(session))
        held = any(queued.held for queued, _ in await unfinished(self._store, conversation))
        if not (held and summary and summary.status == "running"):
            raise BadCommand(f"No turn is running in {session}.")
        signal = Signal(conversation, once(CRASH), _EVERY_TURN)
        await self._store.commit([signal, audited(who, "simulate-crash", str(session))])

    async def cancel(self, who: Origin, session: SessionId, key: str) -> None:
        """Withdraw a queued message or command that has not started."""
        conversation = session.conversation
        waiting = await unfinished(self._store, conversation)
        found = next(((q, work) for q, work in waiting if key_of(q, work) == key), None)
        if not found:
            if await self._submitter.look_up(conversation, key):
                raise BadCommand(
                    f"{key} has already started, or finished, so it was not cancelled."
                )
            raise BadCommand(f"Nothing is queued in {conversation} under the key {key}.")
        item, work = found[0].item, found[1]
        if not isinstance(work.payload, Message | CommandLine) and work.origin.key != item.key:
            raise BadCommand(f"{key} carries on a turn that has started. Use revert to end that.")
        cancelled = Result(status="cancelled", reason="It was cancelled before it started.")
        withdraw = Withdraw(item.queue, item.lane, item.key, must=True)
        result = self._sessions.store_result(work.origin, str(session), cancelled)
        row = audited(replace(who, conversation=conversation), "cancel", f"{key} in {session}")
        try:
            await self._store.commit([withdraw, *result, row])
        except Conflict:
            raise BadCommand(f"{key} has already started, so it was not cancelled.") from None

    async def revert(
        self, who: Origin, session: SessionId, to: int | None, invocations: int
    ) -> Origin:
        """Stop the session and queue a revert. Returns the origin whose result says how it went.

        A revert that cannot be done is refused before anything is stopped for it.
        """
        id = str(session)
        if session.path:
            raise BadCommand(f"{id} is a subagent's session. Revert its parent.")
        if workflow_of(id):
            raise BadCommand(f"{id} is a workflow's session, which cannot go back.")
        if to is None:
            nth_last_message(await read_log(self._store, id), invocations)
        elif to > (length := await self._store.length(id)):
            raise BadCommand(f"The log of {id} has the entries 1 to {length}.")
        return await self._repair(who, session, Revert(session=id, to=to, invocations=invocations))

    async def delete(self, who: Origin, session: SessionId) -> Origin:
        """Stop the session, cancel its messages and queue its deletion, as `revert` does."""
        return await self._repair(who, session, Delete(session=str(session)))

    async def _repair(self, who: Origin, session: SessionId, payload: Revert | Delete) -> Origin:
        origin = collecting(who, session)
        first = await self._make_way(session, drop_queue=isinstance(payload, Delete))
        await self._submitter.submit(origin, session, payload, *first)
        return origin

    async def _make_way(self, session: SessionId, *, drop_queue: bool) -> list[Write]:
        """Give the writes that stop a current session, so that a revert or a delete can follow."""
        conversation = session.conversation
        if session.path or session.number != await self._sessions.current(conversation):
            return []
        writes: list[Write] = [Signal(conversation, STOP, _EVERY_TURN), PAUSED.drop(conversation)]
        for queued, work in await unfinished(self._store, conversation):
            item, is_typed = queued.item, isinstance(work.payload, Message | CommandLine)
            if queued.begun or item.queue != "turn" or not is_typed:
                continue
            if not drop_queue:
                raise BadCommand(
                    f"Messages are waiting in {session}, and would be answered first. Let them "
                    "run, or cancel them: `trunkline session get` lists their keys."
                )
            cancelled = Result(status="cancelled", reason="Its session was deleted.")
            writes.append(Withdraw(item.queue, item.lane, item.key))
            writes += self._sessions.store_result(work.origin, str(session), cancelled)
        return writes

    async def _current(self, session: SessionId) -> str:
        conversation = session.conversation
        if _position(session).session != await self._sessions.current(conversation):
            raise BadCommand(f"{session} is not its conversation's current session.")
        return conversation


def _position(session: SessionId) -> Position:
    if session.path:
        raise BadCommand(f"{session} is a subagent's session. Name its parent.")
    return Position(session.delivery, session.number)
