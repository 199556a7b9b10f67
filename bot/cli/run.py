"""Runs `trunkline run`: takes one turn through the inbox for a script, and prints its outcome."""

import asyncio
import json
import logging
import os
import re
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from trunkline.adapters.messages import Attachment
from trunkline.adapters.platforms import spell_id
from trunkline.adapters.terminal.text import harmless
from trunkline.agents.frontmatter import read_text
from trunkline.agents.log.entries import Ask, Decided, Status
from trunkline.agents.messages import NO_USAGE, Usage
from trunkline.agents.models.protocol import Thinking
from trunkline.agents.result import Result
from trunkline.agents.schemas import schema_check, unfenced
from trunkline.bindings.delivery import GLOBAL, SessionId
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bindings.levels import Position
from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class
from trunkline.bot.app.assembly import Extensions, open_bot
from trunkline.bot.app.serve_inline import InlineServer, try_lock
from trunkline.bot.app.terminal import LocalConversation
from trunkline.bot.chat.inbound.admission import MAX_TEXT, TOO_LONG, Admission
from trunkline.bot.cli.opening import EXIT_CODES, configure
from trunkline.bot.engine.job import STOP
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Message, Options, Origin, Work
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.printing import discard_stdout, print_json, safe_on_terminal
from trunkline.bot.operations.submitting import operator
from trunkline.bot.services.approvals.needs import an_owner_meets
from trunkline.bot.services.budgets.money import read_dollars
from trunkline.bot.services.events import BotEvent, InSession
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Signal

logger = logging.getLogger(__name__)

Form = Literal["json", "plain", "events"]

_IMAGE = re.compile(r"!\[[^\]\n]{0,500}\]\((?!<?(?:\w+://|data:))((?:[^()\n]|\(\w*\)){1,4096})\)")
_TITLE = re.compile(r' "[^"]*"$')


@value_class(kw_only=True)
class Flags:
    prompt: str
    model: str | None
    agent: str | None
    session: str | None
    thinking: Thinking | None
    max_cost: str | None
    schema: Path | None
    until_exit: bool
    yes: bool
    form: Form


def run(file: Path | None, flags: Flags) -> int:
    """Run a turn and print its outcome, whatever goes wrong. Returns the exit code."""
    outcome = Outcome(flags.form)

    async def take_turns() -> None:
        async with open_bot(config) as (services, extensions):
            services.budgets.run = origin
            current = await services.sessions.current(conversation)
            if position.session not in (None, current):
                raise BadCommand(f"{conversation} has only the session @{current}.")
            outcome.session = str(SessionId(origin.delivery, current))
            turns = _Turns(services, extensions, origin, outcome)
            with services.events.listening(outcome.listen):
                await turns.take(message, replace(position, session=current), flags)

    try:
        config, options, position = configure(file), _options(flags), _position(flags.session)
        message, conversation = _message(flags), str(position.delivery)
        with ExitStack() as stack:
            if flags.session and not stack.enter_context(try_lock(config, conversation)):
                raise BadCommand(f"Another run is using {conversation}. Wait for it to end.")
            origin = replace(operator(conversation), pool=conversation, options=options)
            asyncio.run(take_turns())
    except TrunklineError as error:
        outcome.end("failed", str(error))
    except KeyboardInterrupt:
        outcome.end("cancelled", "Stopped.")
    except Exception as error:  # Python's own exit code, 1, would say that the agent had failed
        logger.exception("The run broke off.")
        outcome.end("failed", f"The run broke off with {type(error).__name__}.")
    return outcome.print()


class _Turns:
    """Serves a run's conversation until it has only people left to wait for."""

    def __init__(
        self, services: Services, extensions: Extensions, origin: Origin, outcome: "Outcome"
    ) -> None:
        self._store = services.store
        self._approvals = services.approvals
        self._admission = Admission(services)
        self._local = LocalConversation(services, extensions, origin)
        self._inline = InlineServer(services, extensions)
        self._origin = origin
        self._outcome = outcome
        self._stopping = outcome.stopping

    async def take(self, message: Message | None, position: Position, flags: Flags) -> None:
        origin, local, outcome = self._origin, self._local, self._outcome
        outcome.options = await self._options_in_force(message)
        await local.bind(position, agent=flags.agent, model=flags.model)
        backlog = [self._inline.serve_backlog(origin.delivery)] if flags.session else []
        async with alongside(local.runtime.work(), self._stop_on_signal(), *backlog):
            await self._finish()  # what an earlier run left
            if message and not self._stopping.is_set():
                await self._admission.admit(origin, message)
                await self._finish()
        outcome.pending = [request.ask for request in await local.waiting()]
        if self._stopping.is_set():
            outcome.end("cancelled", "Stopped.")

    async def _options_in_force(self, message: Message | None) -> Options:
        """Give the turn's options. One that is carried on keeps those that it began with."""
        origin, waiting = self._origin, await self._local.waiting()
        if message and not any(request.ask.type == "question" for request in waiting):
            return origin.options
        left = await self._store.queued(origin.conversation)
        if not left:
            raise BadCommand(f"Nothing is waiting in {origin.conversation}. Give a prompt.")
        earlier = Work.decode(left[-1].item.body).origin.options
        for name in ("schema", "until_exit", "thinking"):
            if getattr(origin.options, name) not in (None, False, getattr(earlier, name)):
                flag = f"--{name.replace('_', '-')}"
                raise BadCommand(f"{flag} cannot change for a turn that has begun. Leave it out.")
        return earlier

    async def _finish(self) -> None:
        """Wait for the turn and its background tasks. With --yes, approve what they wait for."""
        while True:
            await self._local.runtime.settled()
            waiting = await self._local.waiting()
            approvals = [
                r
                for r in waiting
                if r.ask.type == "approval" and self._approvals.an_owner_may_approve(r)
            ]
            if any(request.expires < time.time() for request in waiting):
                await asyncio.sleep(0.02)  # the worker is about to deny it
            elif approvals and self._origin.options.approve_all and not self._stopping.is_set():
                await self._store.commit(
                    await self._approvals.decide(self._origin, approvals[0], approved=True)
                )
            else:
                return

    async def _stop_on_signal(self) -> None:
        loop, numbers = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)
        for number in numbers:
            loop.add_signal_handler(number, self._stopping.set)
        await self._stopping.wait()
        self._store.stop_waiting()
        for number in numbers:
            loop.remove_signal_handler(number)  # a second signal does not wait
        while True:  # a background task may be queued just after the signal
            await self._store.commit([Signal(self._origin.conversation, STOP, before=sys.maxsize)])
            await asyncio.sleep(0.1)


def _position(typed: str | None) -> Position:
    name = f"run-{secrets.token_hex(6)}" if typed is None else typed.strip()
    # An adapter's conversations belong to `serve`, and a subagent's sessions to its parent.
    plain = name.isprintable() and re.fullmatch(r"[^:@]+(@[0-9]+)?", name)
    if not plain or name.lower() == GLOBAL:
        raise BadCommand(
            "--session takes a plain name, such as nightly, or an ID that a run has printed. "
            f"{name!r} is neither."
        )
    return Position.parse(spell_id(name))


def _options(flags: Flags) -> Options:
    return Options(
        agent="build",
        cwd=str(Path.cwd().resolve()),
        thinking=flags.thinking,
        approve_all=flags.yes,
        schema=_schema(flags.schema) if flags.schema else None,
        until_exit=flags.until_exit,
        max_cost=None if flags.max_cost is None else read_dollars(flags.max_cost),
    )


def _schema(path: Path) -> dict[str, JsonValue]:
    text = read_text(path)
    try:
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise ConfigError("a schema is a JSON object")
        schema_check(schema)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: it is not JSON: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return schema


def _message(flags: Flags) -> Message | None:
    """Join the prompt and stdin. Only the prompt can attach files: stdin may be anybody's text."""
    piped = ""
    if sys.stdin and not sys.stdin.isatty():
        with open(
            sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False
        ) as stdin:
            piped = stdin.read(MAX_TEXT + 1)
    text = "\n\n".join(part for part in (flags.prompt, piped) if part.strip())
    if len(text) > MAX_TEXT:
        raise BadCommand(TOO_LONG)
    if not text:
        if flags.session:
            return None
        raise BadCommand("Give a prompt, as an argument or on stdin.")
    targets = (_TITLE.sub("", each.strip()) for each in _IMAGE.findall(flags.prompt or piped))
    paths = dict.fromkeys(target.strip("<>") for target in targets)
    return Message(text=text.strip(), attachments=tuple(map(_attachment, paths)))


def _attachment(written: str) -> Attachment:
    path = from_home(written)
    if not os.path.isfile(path):  # noqa: PTH113 (and on a name that is too long)
        raise BadCommand(f"The prompt shows ![]({written}), and there is no such file.")
    size = path.stat().st_size
    return Attachment(name=path.name, media_type="image/*", size=size, ref=str(path.absolute()))


@dataclass(slots=True)
class Outcome:
    """Gathers what a run prints. If background tasks wake it for more turns, the last decides."""

    form: Form
    options: Options = field(default_factory=Options)
    """The options of the turn that decides."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    session: str | None = None
    pending: list[Ask] = field(default_factory=list)
    _result: Result = field(default_factory=lambda: Result(status="completed"))
    _usage: Usage = NO_USAGE
    _warnings: list[str] = field(default_factory=list)

    def listen(self, emitted: BotEvent) -> None:
        if not isinstance(emitted, InSession):
            return
        session, event = emitted.session, emitted.event
        if isinstance(event, Result):
            self._usage += event.usage
            self._warnings += event.warnings
            if "/" not in session:
                self._result = event
            return
        if isinstance(event, Decided) and not event.approved:
            was = "expired" if event.verb == "expired" else f"was {event.verb}"
            self._warnings.append(f"A waiting call {was}. {event.text}".strip())
        if self.form == "events":
            with self._stopping_if_unread():
                print_json({"kind": event.kind, "session": session, **asdict(event)})

    def end(self, status: Status, reason: str) -> None:
        self._result = replace(self._result, status=status, reason=reason)

    def print(self) -> int:
        """Print the result, and return the exit code."""
        result = self._result
        if self.pending and result.status in ("completed", "suspended"):
            result = replace(result, status="suspended", reason=self._how_to_go_on())
        elif self.options.until_exit and result.status == "completed":
            result = replace(result, reason="The agent never called `exit`.")
        last_word = result.exit.message if result.exit and self.form == "plain" else ""
        for note in filter(None, (*self._warnings, result.reason, last_word)):
            print(harmless(note), file=sys.stderr)
        with self._stopping_if_unread():
            if self.form != "plain":
                kind = {"kind": "result"} if self.form == "events" else {}
                print_json({**kind, **self._fields(result)})
            elif result.text:
                print(safe_on_terminal(result.text), flush=True)
        if result.status in EXIT_CODES:
            return EXIT_CODES[result.status]
        if result.exit:
            return 0 if result.exit.status == "success" else 1
        return 2 if self.options.until_exit else 0

    @contextmanager
    def _stopping_if_unread(self) -> Iterator[None]:
        """Stop the run once nobody reads its output, as in `run --events | head`."""
        try:
            yield
        except BrokenPipeError:
            discard_stdout()
            self.stopping.set()

    def _fields(self, result: Result) -> dict[str, object]:
        usage, left = asdict(self._usage), result.exit
        checked = left.status == "success" if left else not self.options.until_exit
        structured = self.options.schema is not None
        has_output = structured and checked and result.status in ("completed", "exited")
        return {
            "status": result.status,
            "text": result.text,
            "output": _json(unfenced(result.answer)) if has_output else None,
            "exit": left and {"status": left.status, "message": left.message},
            "session": self.session,
            "cost_usd": usage.pop("cost"),
            "usage": usage,
            "error": result.reason if result.status == "failed" else None,
            "warnings": self._warnings,
            "pending": [
                {"id": a.id, "type": a.type, "tool": a.tool, "arguments": _json(a.arguments)}
                for a in self.pending
            ],
        }

    def _how_to_go_on(self) -> str:
        waits = "; ".join(f"{ask.tool} {ask.arguments[:200]}" for ask in self.pending)
        ask, again = self.pending[0], f"trunkline run --session {self.session}"
        if ask.type == "question":
            how = f"Go on with: {again} ANSWER"
        elif ask.type == "budget":
            invoke = f"trunkline session invoke {self.session} '/approve {ask.id}'"
            how = f"{ask.question}\nAllow it with: {invoke}"
        elif ask.type == "approval" and an_owner_meets(ask.needs):
            how = f"Go on with: {again} --yes"
        else:
            how = f"Once that is settled, go on with: {again}"
        return f"Waiting for: {waits}\n{how}"


def _json(text: str) -> object:
    try:
        return json.loads(text.strip() or "{}")
    except ValueError:
        return None
