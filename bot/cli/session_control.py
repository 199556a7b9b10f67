"""The session commands that change something."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from trunkline.bindings.delivery import SessionId
from trunkline.bot.app.assembly import assemble
from trunkline.bot.app.serve_inline import attending, finished
from trunkline.bot.config.load import Config
from trunkline.bot.engine.work import Delete, Origin, Revert
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.shell.history import history_file
from trunkline.bot.operations import invoking, session_control
from trunkline.bot.operations.operator import configure, operator
from trunkline.bot.operations.printing import one_line, print_json
from trunkline.bot.operations.targets import find_session
from trunkline.bot.services.binding_editor import needs_key
from trunkline.bot.services.services import Services


def drive(file: Path | None, act: Callable[[Services], Awaitable[None]]) -> None:
    """A turn that is served here is confined as it would be under `serve`."""

    async def with_parts(config: Config) -> None:
        async with assemble(config, sandbox=config.tables.shell.sandbox) as parts:
            await act(parts)

    asyncio.run(with_parts(configure(file)))


def _say(as_json: bool, session: SessionId, text: str, **fields: object) -> None:
    if as_json:
        print_json({"session": str(session), **fields, "message": text})
    else:
        print(one_line(text))


def _pairs(flag: str, typed: Sequence[str]) -> dict[str, str]:
    pairs = [each.partition("=") for each in typed]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise BadCommand(f"{flag} takes NAME=VALUE.")
    return {name.strip(): value for name, _, value in pairs}


async def new(
    parts: Services,
    typed: str,
    agent: str | None,
    env: Sequence[str],
    sets: Sequence[str],
    as_json: bool,
) -> None:
    session = await find_session(parts, typed, must_exist=False)
    settings = {name.lower(): value.strip() for name, value in _pairs("--set", sets).items()}
    if agent and settings.setdefault("agent", agent) != agent:
        raise BadCommand("Give the agent once: with --agent, or with --set.")
    if empty := [name for name, value in settings.items() if not value]:
        raise BadCommand(f"--set {empty[0]} needs a value.")
    await session_control.create(parts, _who(session), session, settings, _pairs("--env", env))
    _say(as_json, session, f"Created {session}.")
    if variable := parts.catalog.missing_key(settings.get("model", "")):
        print(needs_key(variable), file=sys.stderr)


async def update(parts: Services, typed: str, revision: str, as_json: bool) -> None:
    session, word = await find_session(parts, typed, must_exist=True), revision.strip().lower()
    if word != "latest" and not (word.isascii() and word.isdigit() and len(word) < 10):
        raise BadCommand(f"REVISION is a number or `latest`, and {revision} is neither.")
    pinned = word != "latest"
    agent, number = await session_control.pin(
        parts, _who(session), session, int(word) if pinned else None
    )
    how = "is pinned to" if pinned else "follows the newest, now"
    text = f"{session} {how} revision {number} of {agent}."
    _say(as_json, session, text, agent=agent, revision=number, pinned=pinned)


async def interrupt(parts: Services, typed: str, as_json: bool) -> None:
    session = await find_session(parts, typed, must_exist=True)
    await session_control.interrupt(parts, _who(session), session)
    _say(as_json, session, f"Interrupted {session}. A tool that is running finishes first.")


async def resume(parts: Services, typed: str, as_json: bool) -> None:
    """With no `serve` alive, it also carries on a turn whose process has died."""
    session = await find_session(parts, typed, must_exist=True)
    was_paused = await session_control.resume(parts, _who(session), session)
    if not was_paused and not await invoking.unfinished(parts, str(session.delivery)):
        raise BadCommand(f"{session} is not interrupted, and has nothing to carry on.")
    async with attending(parts, session.delivery):
        pass
    _say(as_json, session, f"Resumed {session}.")


async def simulate_crash(parts: Services, typed: str, as_json: bool) -> None:
    session = await find_session(parts, typed, must_exist=True)
    await session_control.simulate_crash(parts, _who(session), session)
    _say(as_json, session, f"Dropped the running turn of {session}. Recovery will take it.")


async def cancel_invocation(parts: Services, typed: str, key: str, as_json: bool) -> None:
    session = await find_session(parts, typed, must_exist=True)
    await invoking.cancel_invocation(parts, _who(session), session, key.strip())
    _say(as_json, session, f"Cancelled {key}.", key=key)


async def revert(
    parts: Services, typed: str, to: int | None, invocations: int, as_json: bool
) -> None:
    session = await find_session(parts, typed, must_exist=True)
    if session.path:
        raise BadCommand(f"{session} is a subagent's session. Revert its parent.")
    await invoking.check_revert(parts, session, to, invocations)
    await _repair(
        parts, session, Revert(session=str(session), to=to, invocations=invocations), as_json
    )


async def delete(parts: Services, typed: str, as_json: bool) -> None:
    session = await find_session(parts, typed, must_exist=True)
    await _repair(parts, session, Delete(session=str(session)), as_json)
    history_file(parts.config, str(session)).unlink(missing_ok=True)


async def _repair(
    parts: Services, session: SessionId, what: Revert | Delete, as_json: bool
) -> None:
    origin = invoking.collecting(_who(session), session)
    first = await session_control.make_way(parts, session, drop_queue=isinstance(what, Delete))
    await invoking.submit(parts, origin, session, what, first)
    async with attending(parts, session.delivery):
        await finished(parts, origin)
    result = await invoking.result_of(parts, origin)
    if not result or result.status != "completed":
        raise BadCommand(result.reason if result else "It was cancelled.")
    _say(as_json, session, result.text)


def _who(session: SessionId) -> Origin:
    return operator(str(session.delivery))
