"""`trunkline session invoke`."""

import asyncio
import shlex
import signal
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

import typer

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log import entries as e
from trunkline.agents.log.entries import Status
from trunkline.bindings.delivery import SessionId
from trunkline.bot.app.serve_inline import attending, finished
from trunkline.bot.engine.redaction import conceal, conceal_json
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Message, Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations import invoking
from trunkline.bot.operations.following import Follower, of_message
from trunkline.bot.operations.operator import operator
from trunkline.bot.operations.printing import one_line, print_json
from trunkline.bot.operations.targets import find_session
from trunkline.bot.operations.views import event_view, result_view
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED


async def stream(parts: Services, typed: str, as_json: bool) -> None:
    session = str(await find_session(parts, typed, must_exist=False))
    follower, leaving = Follower(parts, session), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, leaving.set)
    await follower.start()
    print(f"Following {session}. Ctrl+C leaves it running.", file=sys.stderr, flush=True)
    async for name, event in follower.events(leaving.is_set):
        if as_json:
            print_json(event_view(name, event, parts.kit.redact))
        else:
            _print_readable(parts, name.removeprefix(session), event)


async def print_answer(
    parts: Services, session: str, events: AsyncIterator[tuple[str, Event]]
) -> bool:
    """The session's own words on stdout and its calls on stderr. Returns whether it had words."""
    spoke = False
    async for name, event in events:
        match event:
            case TextDelta(text) if name == session:
                spoke = True
                print(shown(text), end="", flush=True)
            case e.Responded(message=message) if name == session and message.text:
                print(flush=True)
            case Retrying() if name == session:
                print(flush=True)
                print(event.reason, file=sys.stderr)
            case e.ToolStarted():
                print(_call(parts, event)[:200], file=sys.stderr, flush=True)
    return spoke


def shown(text: str) -> str:
    """Piped output is raw. On a terminal, no control character of a session's may act."""
    return harmless(text) if sys.stdout.isatty() else text.encode(errors="replace").decode()


def _print_readable(parts: Services, child: str, event: Event) -> None:
    tag, redact = f"[{child[1:]}] " if child else "", parts.kit.redact
    match event:
        case TextDelta(text) if not child:
            print(shown(text), end="", flush=True)
            return
        case e.Responded(message=message) if message.text:
            lines = (
                [f"{tag}{line}" for line in conceal(message.text, redact).split("\n")]
                if child
                else [""]
            )
        case e.Prompted():
            lines = [f"{tag}> {event.person}: {one_line(conceal(event.text, redact))}"]
        case e.ToolStarted():
            lines = [f"{tag}$ {_call(parts, event)}"]
        case e.ShellRan(status=int()):
            lines = [f"  | {line}" for line in conceal(event.text, redact).split("\n")]
            lines.append(f"[exit status {event.status}]")
        case e.ShellRan():
            lines = [f"$ {one_line(conceal(event.command, redact))}"]
        case e.ToolFinished():
            lines = [f"{tag}  | {line}" for line in conceal(event.text, redact).split("\n")]
        case e.Asked():
            lines = [f"{tag}[{ask.type} {ask.id} is waiting: {ask.tool}]" for ask in event.asks]
        case e.Reverted():
            lines = [f"[reverted to entry {event.to}]"]
        case e.TurnEnded():
            lines = [f"{tag}[{' '.join(filter(None, [event.status, event.reason]))}]"]
        case Retrying():
            lines = ["", f"{tag}[{event.reason}]"]
        case _:
            return
    print(shown("\n".join(lines)), flush=True)


def _call(parts: Services, started: e.ToolStarted) -> str:
    return one_line(f"{started.tool} {conceal_json(started.arguments, parts.kit.redact)}")


_CODES: dict[Status | None, int] = {"failed": 3, "cancelled": 4, "suspended": 5}


@dataclass(frozen=True, slots=True, kw_only=True)
class Flags:
    key: str | None
    trigger: bool
    lookup: bool
    live: bool
    post: bool
    as_json: bool


async def invoke(parts: Services, typed: str, text: str, flags: Flags) -> None:
    if code := await _invoke(parts, typed, text, flags):
        raise typer.Exit(code)


async def _invoke(parts: Services, typed: str, text: str, flags: Flags) -> int:
    as_json = flags.as_json
    session = await find_session(parts, typed, must_exist=False)
    origin = invoking.collecting(operator(), session, flags.key)
    assert origin.collect
    key, spoke = origin.collect[0], False
    if flags.lookup:
        if not await invoking.look_up(parts, origin.conversation, key):
            raise BadCommand(f"Nothing has been sent to {origin.conversation} with the key {key}.")
        return await _report(parts, origin, session, as_json, spoke=False)
    origin = invoking.posting(parts, origin) if flags.post else origin
    what = await invoking.read_message(parts, session, text)
    follower = Follower(parts, str(session))
    live = flags.live and not (flags.trigger or as_json) and isinstance(what, Message)
    if live:
        await follower.start()
    is_new = await invoking.submit(parts, origin, session, what)
    if flags.trigger:
        print_json({"session": str(session), "key": key}) if as_json else print(key)
        return 0
    if not is_new:
        origin = await invoking.first_sent(parts, origin)
    if await parts.store.get([PAUSED + origin.conversation]) and isinstance(what, Message):
        print(f"{session} is interrupted, so this waits for `session resume`.", file=sys.stderr)
    try:
        async with attending(parts, session.delivery):
            over = asyncio.Event()
            async with alongside(_set_when_finished(parts, origin, over)):
                if live and is_new:
                    events = of_message(origin.key, str(session), follower.events(over.is_set))
                    spoke = await print_answer(parts, str(session), events)
                await over.wait()
    except asyncio.CancelledError:
        fetch = f"trunkline session invoke {session} --lookup --idempotency-key {shlex.quote(key)}"
        print(f"\nThe message stays queued. For its result: {fetch}", file=sys.stderr)
        raise
    return await _report(parts, origin, session, as_json, spoke=spoke)


async def _set_when_finished(parts: Services, origin: Origin, over: asyncio.Event) -> None:
    await finished(parts, origin)
    over.set()


async def _report(
    parts: Services, origin: Origin, session: SessionId, as_json: bool, *, spoke: bool
) -> int:
    assert origin.collect
    result, redact = await invoking.result_of(parts, origin), parts.kit.redact
    notes = [*result.warnings, result.reason] if result else ["It has not finished yet."]
    for ask in result.pending if result and result.status == "suspended" else ():
        how = f"/approve {ask.id}" if ask.type == "approval" else f"/answer {ask.id} …"
        notes.append(f"Waiting: {ask.tool} {ask.arguments[:200]}. To go on, invoke '{how}'.")
    for note in filter(None, notes):
        print(harmless(redact(note)), file=sys.stderr)
    if as_json:
        print_json(result_view(str(session), origin.collect[0], result, redact))
    elif result and result.text and not spoke:
        print(shown(redact(result.text)))
    return _CODES.get(result.status if result else "suspended", 0)
