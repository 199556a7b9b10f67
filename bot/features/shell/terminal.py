"""Takes the operator's commands from a flag, a pipe or a prompt, and shows how each ended."""

import asyncio
import os
import posixpath
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from subprocess import DEVNULL, PIPE
from typing import TextIO

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.threads import detached
from trunkline.agents.tools.workspace.script import split
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import TrunklineError
from trunkline.bindings.values import value_class
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import WEEK, Origin
from trunkline.bot.errors import BadCommand, StoreError
from trunkline.bot.features.shell.client import MAX_SCRIPT, TOO_LONG, Leave, ShellClient, Signals
from trunkline.bot.features.shell.runner import NOT_RUN, STOPPED, Ending
from trunkline.bot.features.shell.script import Script
from trunkline.bot.operations.console import Console
from trunkline.bot.operations.printing import discard_stdout, print_json
from trunkline.bot.operations.submitting import operator

_EXIT = re.compile(r"\s*exit(?:\s+([0-9]{1,9}))?\s*;?\s*")
_UNFINISHED = re.compile(rb"unexpected (EOF|end of file)|delimited by end-of-file")


@value_class(kw_only=True)
class Flags:
    script: str | None
    cwd: str
    timeout: float | None
    tool: str
    lookup: str | None
    as_json: bool


def run(console: Console, file: Path | None, typed: str, flags: Flags) -> int:
    """Run the shell in the way that the flags and stdin ask for. Returns the exit status."""
    try:
        return asyncio.run(_run(console, file, typed, flags))
    except Leave as leave:
        status, note = leave.status, leave.note
    except TrunklineError as error:
        status, note = NOT_RUN, str(error)
    if note:
        print(harmless(note), file=sys.stderr)
    return status


async def _run(console: Console, file: Path | None, typed: str, flags: Flags) -> int:
    async with console.open(file, ShellClient) as client:
        session = await client.sessions.find(typed, must_exist=True)
        if session.path:
            raise BadCommand(f"{session} is a subagent's session. Name its parent.")
        is_single = flags.script is not None or flags.lookup is not None
        first = Script(
            session=str(session),
            command="",
            directory=flags.cwd or ".",
            timeout=flags.timeout,
            tool=flags.tool.strip().lower(),
            is_followed=not is_single,
        )
        signals = Signals()
        shell = Shell(client, session, signals, first, flags.as_json, is_raw=is_single)
        async with alongside(signals.leave_when_told()):
            if flags.lookup is not None:
                await shell.look_up(flags.lookup.strip())
            elif flags.script is not None:
                await shell.run(replace(first, command=flags.script))
            elif sys.stdin and sys.stdin.isatty():
                from trunkline.bot.features.shell.prompt import Prompt  # slow to import

                await Prompt(shell).run()
            elif sys.stdin:
                await _read_pipe(shell)
        return shell.status


async def _read_pipe(shell: "Shell") -> None:
    # Not sys.stdin, and never closed: either would wait for a thread that is still reading.
    pipe = open(  # noqa: ASYNC230, SIM115
        sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False
    )

    async def leave_when_stopped() -> None:
        await shell.signals.stopping.wait()
        raise Leave(STOPPED)

    async def read_command() -> str:
        text = ""
        while line := await detached(lambda: pipe.readline(MAX_SCRIPT + 1), name="stdin"):
            if len(text := text + line) > MAX_SCRIPT:
                raise BadCommand(TOO_LONG)  # where the next command starts cannot be known
            if await is_whole(text):
                break
        return text

    while not shell.is_over:
        async with alongside(leave_when_stopped()):
            command = await read_command()
        if not command:
            return
        await shell.enter(command.removesuffix("\n"))
        if shell.signals.stopping.is_set():
            raise Leave(STOPPED)


@dataclass(slots=True)
class Shell:
    """Runs commands in one session: each in a fresh bash, with the directory carried over."""

    client: ShellClient
    session: SessionId
    signals: Signals
    next: Script
    """The next script, without its command."""
    as_json: bool
    is_raw: bool
    """Whether control characters may reach even a terminal."""
    status: int = 0
    branch: str = ""
    is_over: bool = False
    origin: Origin | None = None
    """The origin of the script that is being waited for."""
    before_showing: Callable[[], None] = lambda: None

    def _new_origin(self, key: str | None = None) -> Origin:
        """Make a script's origin. One key names its item, its result and a request to stop it."""
        who = operator(str(self.session.delivery))
        key = who.key if key is None else key
        return replace(who, key=key, collect=(key, WEEK))

    async def enter(self, command: str) -> None:
        """Run a command from a prompt or a pipe, and keep track of the directory."""
        if leave := _EXIT.fullmatch(command):
            self.status, self.is_over = int(leave[1] or self.status) % 256, True
            return
        is_bash = self.next.tool == "bash"
        match split(command):
            case []:  # blank lines and comments leave the status as it is
                return
            case [("cd",)] if is_bash:  # HOME is not the session's own directory
                ending = await self._go(".")
            case [("cd", path)] if is_bash and await self._is_stranded():
                ending = await self._go(posixpath.normpath(PurePath(self.next.directory, path)))
            case _:
                ending = await self.run(replace(self.next, command=command))
        executed = ending.executed
        if executed.directory:
            if executed.directory != self.next.directory:
                self.next = replace(
                    self.next, directory=executed.directory, previous=self.next.directory
                )
            self.branch, self.is_over = executed.branch, executed.has_exited

    async def run(self, script: Script) -> Ending:
        origin = self.origin = self._new_origin()
        try:
            await self.client.submit(origin, script)
        except BadCommand as error:
            self.show(refusal := Ending(NOT_RUN, str(error)))
            return refusal
        ending = await self.client.wait_for(origin, script.session, self.signals, self.show)
        with suppress(StoreError):  # it has run, and its result expires by itself
            await self.client.drop_result(origin)
        return ending

    async def look_up(self, key: str) -> None:
        origin = self._new_origin(key)
        await self.client.wait_for(origin, str(self.session), self.signals, self.show)

    async def hint(self, script: Script) -> Ending:
        return await self.client.hint(self._new_origin(), script)

    def show(self, ending: Ending) -> None:
        self.before_showing()
        self.status, executed = ending.status, ending.executed
        note = ending.note
        if ending.is_stranded and self.next.is_followed:
            note += " Use cd to go elsewhere."
        try:
            if self.as_json:
                return print_json(_json(self.session, ending))
            self._write(sys.stdout, executed.stdout)
            self._write(sys.stderr, executed.stderr)
        except BrokenPipeError:
            discard_stdout()
            raise Leave(ending.status) from None
        if note:
            gap = "\n" if self.is_raw and executed.stderr[-1:] not in b"\n" else ""
            print(f"{gap}{harmless(note)}", file=sys.stderr, flush=True)

    def _write(self, stream: TextIO, data: bytes) -> None:
        if data and not self.is_raw and stream.isatty():
            data = harmless(data.decode(errors="replace")).removesuffix("\n").encode() + b"\n"
        stream.buffer.write(data)
        stream.buffer.flush()

    async def _is_stranded(self) -> bool:
        return (await self.hint(replace(self.next, hint="place"))).is_stranded

    async def _go(self, directory: str) -> Ending:
        """Change directory without starting from the present one."""
        return await self.run(replace(self.next, command="cd .", directory=directory))


def _json(session: SessionId, ending: Ending) -> dict[str, object]:
    executed = ending.executed
    return {
        "session": str(session),
        "status": ending.status,
        "stdout": executed.stdout.decode(errors="replace"),
        "stderr": executed.stderr.decode(errors="replace"),
        "cwd": executed.directory or None,
        "error": ending.note or None,
    }


async def is_whole(text: str) -> bool:
    """Ask bash whether a command is complete. A wrong one is: running it will show the mistake."""
    text = text.removesuffix("\n")
    if (len(text) - len(text.rstrip("\\"))) % 2 and not await _syntax_errors(f"{text}\n | :"):
        return False  # the backslash joins two lines, so it is in no comment
    first, _, _ = (await _syntax_errors(text)).partition(b"\n")
    return not _UNFINISHED.search(first)


async def _syntax_errors(text: str) -> bytes:
    try:
        bash = await asyncio.create_subprocess_exec(
            *("bash", "--noprofile", "--norc", "-O", "extglob", "-n"),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=PIPE,
            env={"PATH": os.environ.get("PATH", os.defpath)},  # so its messages are in English
            start_new_session=True,
        )
    except OSError as error:
        fix = "Install it, or give the script with -c."
        raise BadCommand(f"Reading commands needs bash here too: {error.strerror}. {fix}") from None
    _, errors = await bash.communicate(f"{text}\n".encode(errors="replace"))
    return errors
