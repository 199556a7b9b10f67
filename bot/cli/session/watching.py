"""`trunkline session stream`, and printing a session's events as they come."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log import entries as e
from trunkline.bot.engine.redaction import conceal, conceal_json
from trunkline.bot.operations.following import Follower
from trunkline.bot.operations.printing import one_line, print_json
from trunkline.bot.operations.targets import find_session
from trunkline.bot.operations.views import event_view
from trunkline.bot.services.services import Services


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
