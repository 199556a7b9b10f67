"""Runs `trunkline session invoke` and `stream`, which print a session's events as they come."""

import asyncio
import shlex
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.events import Event, Retrying, TextDelta
from trunkline.agents.log import entries as e
from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.app.assembly import Extensions
from trunkline.bot.app.serve_inline import InlineServer
from trunkline.bot.cli.opening import EXIT_CODES, blocking, bot_of, services_of
from trunkline.bot.engine.redaction import Redact, conceal, conceal_json
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Message, Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.live import LiveFeed, event_json, of_message
from trunkline.bot.operations.logs import LogReader
from trunkline.bot.operations.printing import (
    one_line,
    print_json,
    safe_on_terminal,
    until_pipe_closes,
)
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.submitting import (
    Submitter,
    collect_key,
    collecting,
    operator,
    result_json,
)
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED


@value_class(kw_only=True)
class Flags:
    key: str | None
    trigger: bool
    lookup: bool
    live: bool
    post: bool
    as_json: bool


@blocking
async def invoke(file: Path | None, typed: str, text: str, flags: Flags) -> int:
    """Send a message, or look up an earlier one, and print its result. Returns the exit code."""
    async with bot_of(file) as (services, extensions):
        session = await SessionReader(services).find(typed, must_exist=False)
        sender = _Sender(services, extensions, session, flags)
        return await (sender.look_up() if flags.lookup else sender.send(text))


@until_pipe_closes()
@blocking
async def stream(file: Path | None, typed: str, as_json: bool) -> None:
    async with services_of(file) as services:
        session = str(await SessionReader(services).find(typed, must_exist=False))
        leaving = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, leaving.set)
        feed = await LogReader(services).follow(session)
        print(f"Following {session}. Ctrl+C leaves it running.", file=sys.stderr, flush=True)
        async for name, event in feed.events(leaving.is_set):
            if as_json:
                print_json(event_json(name, event, services.redact))
            else:
                _print_event(name.removeprefix(session), event, services.redact)


class _Sender:
    """Sends one message to a session, and reports what came of it."""

    def __init__(
        self, services: Services, extensions: Extensions, session: SessionId, flags: Flags
    ) -> None:
        self._store = services.store
        self._redact = services.redact
        self._submitter = Submitter(services)
        self._logs = LogReader(services)
        self._inline = InlineServer(services, extensions)
        self._session = session
        self._flags = flags
        self._origin = collecting(operator(), session, flags.key)
        self._key = collect_key(self._origin)
        self._has_streamed = False

    async def look_up(self) -> int:
        conversation, key = self._origin.conversation, self._key
        if not (stored := await self._submitter.look_up(conversation, key)):
            raise BadCommand(f"Nothing has been sent to {conversation} with the key {key}.")
        return self._report(stored.result)

    async def send(self, text: str) -> int:
        session, key, flags = self._session, self._key, self._flags
        origin = self._submitter.posting(self._origin) if flags.post else self._origin
        payload = await self._submitter.read(session, text)
        is_message = isinstance(payload, Message)
        is_live = is_message and flags.live and not (flags.trigger or flags.as_json)
        feed = await self._logs.follow(str(session)) if is_live else None
        is_new = await self._submitter.submit(origin, session, payload)
        if flags.trigger:
            with until_pipe_closes():
                print_json({"session": str(session), "key": key}) if flags.as_json else print(key)
            return 0
        if is_message and await PAUSED.get(self._store, origin.conversation) is not None:
            print(f"{session} is interrupted, so this waits for `session resume`.", file=sys.stderr)
        try:
            async with self._inline.serving(session.delivery):
                await self._wait(origin, feed if is_new else None)
        except asyncio.CancelledError:
            flag = f"--idempotency-key {shlex.quote(key)}"
            fetch = f"trunkline session invoke {session} --lookup {flag}"
            print(f"\nThe message stays queued. For its result: {fetch}", file=sys.stderr)
            raise
        stored = await self._submitter.look_up(origin.conversation, key)
        return self._report(stored.result if stored else None)

    async def _wait(self, origin: Origin, feed: LiveFeed | None) -> None:
        """Wait until all that came of the message has run, and meanwhile print from `feed`."""
        session, over = str(self._session), asyncio.Event()

        async def wait() -> None:
            await self._submitter.result(origin)
            over.set()

        async with alongside(wait()):
            if feed:
                events = of_message(origin.key, session, feed.events(over.is_set))
                self._has_streamed = await _print_answer(session, events, self._redact)
            await over.wait()

    def _report(self, result: Result | None) -> int:
        redact = self._redact
        notes = [*result.warnings, result.reason] if result else ["It has not finished yet."]
        for ask in result.pending if result and result.status == "suspended" else ():
            how = f"/answer {ask.id} …" if ask.type == "question" else f"/approve {ask.id}"
            then = ask.question if ask.type == "action" else f"To go on, invoke '{how}'."
            notes.append(f"Waiting: {ask.tool} {ask.arguments[:200]}. {then}")
        for note in filter(None, notes):
            print(harmless(redact(note)), file=sys.stderr)
        with until_pipe_closes():
            if self._flags.as_json:
                print_json(result_json(str(self._session), self._key, result, redact))
            elif result and result.text and not self._has_streamed:
                print(safe_on_terminal(redact(result.text)))
        return EXIT_CODES.get(result.status if result else "suspended", 0)


async def _print_answer(
    session: str, events: AsyncIterator[tuple[str, Event]], redact: Redact
) -> bool:
    """Print the session's words on stdout and its calls on stderr. Say whether it had words."""
    spoke = False
    async for name, event in events:
        with until_pipe_closes():  # the turn goes on, and the exit code says how it ended
            match event:
                case TextDelta(text) if name == session:
                    spoke = True
                    print(safe_on_terminal(text), end="", flush=True)
                case e.Responded(message=message) if name == session and message.text:
                    print(flush=True)
                case Retrying() if name == session:
                    print(flush=True)
                    print(event.reason, file=sys.stderr)
                case e.ToolStarted():
                    print(_call(event, redact)[:200], file=sys.stderr, flush=True)
    return spoke


def _print_event(child: str, event: Event, redact: Redact) -> None:
    tag = f"[{child[1:]}] " if child else ""
    match event:
        case TextDelta(text) if not child:
            print(safe_on_terminal(text), end="", flush=True)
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
            lines = [f"{tag}$ {_call(event, redact)}"]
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
    print(safe_on_terminal("\n".join(lines)), flush=True)


def _call(started: e.ToolStarted, redact: Redact) -> str:
    return one_line(f"{started.tool} {conceal_json(started.arguments, redact)}")
