"""Creating, pinning, pausing and crashing a session, and clearing the way for a repair."""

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
from trunkline.bot.engine.work import CommandLine, Message, Origin
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.operations.invoking import unfinished
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_editor import Change
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import (
    PAUSED,
    SETUP,
    SETUPS,
    SUMMARIES,
    SUMMARY,
    Setup,
    Summary,
    keep,
)
from trunkline.bot.store.writes import Append, Drop, Expect, Hasten, Put, Signal, Withdraw, Write

SETTINGS = (*KINDS, "thinking")

_EVERY_TURN = sys.maxsize


async def create(
    parts: Services,
    who: Origin,
    session: SessionId,
    settings: Mapping[str, str],
    env: Mapping[str, str],
) -> None:
    """All of it is set, or none."""
    id, position = str(session), _position(session)
    for name in settings.keys() - set(SETTINGS):
        raise BadCommand(f"There is no setting {name}. {nearest(name, SETTINGS)}")
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
            raise BadCommand(f"{name} cannot be a variable: use letters, digits and _.")
    thinking = settings.get("thinking", "").lower() or None
    if thinking and thinking not in get_args(Thinking):
        raise BadCommand(
            f"There is no thinking {thinking}. {nearest(thinking, get_args(Thinking))}"
        )

    now, writes = await parts.choices.at(position, who.options), list[Write]()
    for name, kind in KINDS.items():
        if name in settings:
            change = Change(kind=kind, level="session", typed=settings[name])
            planned = await parts.changes.plan(who, now, change)
            now = parts.choices.rebound(now, planned.bindings, who.options)
            writes += planned.writes
    revision = now.definition.revision if now.definition else None
    summary = Summary(agent=now.agent, revision=revision, model=now.model)
    setup = Setup(env=dict(env), thinking=cast("Thinking | None", thinking))
    first = Append(id, ENTRY.encode(Created()), 1)
    writes += [Put(SUMMARIES + id, SUMMARY.encode(summary)), Put(SETUPS + id, SETUP.encode(setup))]
    writes.append(
        audited(who, "create", f"{id} with the variables {', '.join(env)}" if env else id)
    )
    try:
        await parts.store.commit([first, *writes])
    except Conflict as conflict:
        if conflict.write == first:
            raise BadCommand(
                f"{id} already exists. Delete it first, or use another name."
            ) from None
        raise


async def pin(
    parts: Services, who: Origin, session: SessionId, revision: int | None
) -> tuple[str, int]:
    """Keep a session to one revision of its agent, or with None, let it follow the newest."""
    now, key = await parts.choices.at(_position(session), who.options), f"{SETUPS}{session}"
    if now.agent not in parts.kit.agents:
        raise BadCommand(f"The agent {now.agent} no longer exists.")
    agent = parts.kit.agents[now.agent]
    if revision is not None:
        agent = await parts.definitions.revision(now.agent, revision)
    setup = replace(now.setup, pin=None if revision is None else (now.agent, revision))
    before, after = (str(each.pin[1]) if each.pin else "latest" for each in (now.setup, setup))
    row = audited(who, "update", f"{session} revision of {now.agent}", before, after)
    await parts.store.commit([Put(key, SETUP.encode(setup)), row])
    return now.agent, agent.revision or 0


async def interrupt(parts: Services, who: Origin, session: SessionId) -> None:
    """A running tool is let finish first. What is queued, and what comes later, waits."""
    conversation = await _current(parts, session)
    paused = PAUSED + conversation
    signal = Signal(conversation, once(PAUSE), _EVERY_TURN)
    writes: list[Write] = [Expect(paused, None), Put(paused, b"")]
    try:
        await parts.store.commit([*writes, signal, audited(who, "interrupt", str(session))])
    except Conflict:
        raise BadCommand(f"{session} is already interrupted.") from None


async def resume(parts: Services, who: Origin, session: SessionId) -> bool:
    """Returns whether it had been interrupted."""
    conversation = await _current(parts, session)
    paused, row = PAUSED + conversation, audited(who, "resume", str(session))
    try:
        await parts.store.commit([Expect(paused, b""), Drop(paused), Hasten(conversation), row])
    except Conflict:
        return False
    return True


async def simulate_crash(parts: Services, who: Origin, session: SessionId) -> None:
    conversation = await _current(parts, session)
    summary = await parts.sessions.summary(str(session))
    held = any(queued.held for queued, _ in await unfinished(parts, conversation))
    if not (held and summary and summary.status == "running"):
        raise BadCommand(f"No turn is running in {session}.")
    signal = Signal(conversation, once(CRASH), _EVERY_TURN)
    await parts.store.commit([signal, audited(who, "simulate-crash", str(session))])


async def make_way(parts: Services, session: SessionId, *, drop_queue: bool) -> list[Write]:
    """The writes that end what a current session is doing, for a revert or a delete to follow."""
    conversation = str(session.delivery)
    if session.path or session.number != await parts.sessions.current(conversation):
        return []
    writes: list[Write] = [Signal(conversation, STOP, _EVERY_TURN), Drop(PAUSED + conversation)]
    for queued, work in await unfinished(parts, conversation):
        item = queued.item
        if queued.begun or item.queue != "turn" or not isinstance(work.what, Message | CommandLine):
            continue
        if not drop_queue:
            raise BadCommand(
                f"Messages are waiting in {session}, and would be answered first. Let them run, or "
                "cancel them: `trunkline session get` lists their keys."
            )
        cancelled = Result(status="cancelled", reason="Its session was deleted.")
        writes += [
            Withdraw(item.queue, item.lane, item.key),
            *keep(work.origin, str(session), cancelled),
        ]
    return writes


def _position(session: SessionId) -> Position:
    if session.path:
        raise BadCommand(f"{session} is a subagent's session. Name its parent.")
    return Position(session.delivery, session.number)


async def _current(parts: Services, session: SessionId) -> str:
    conversation = str(session.delivery)
    if _position(session).session != await parts.sessions.current(conversation):
        raise BadCommand(f"{session} is not its conversation's current session.")
    return conversation
