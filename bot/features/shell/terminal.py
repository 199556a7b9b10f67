"""The ways to use the shell: one script, a pipe of commands, a prompt, or a lookup."""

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
from trunkline.bot.app.assembly import assemble
from trunkline.bot.cli.shell.waiting import Left, Signals, wait_for
from trunkline.bot.config.load import Config
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand, StoreError
from trunkline.bot.features.shell import scripting
from trunkline.bot.features.shell.ending import NOT_RUN, STOPPED, Ending
from trunkline.bot.features.shell.script import Script
from trunkline.bot.features.shell.scripting import MAX_SCRIPT, TOO_LONG
from trunkline.bot.operations.operator import configure, operator
from trunkline.bot.operations.printing import print_json
from trunkline.bot.operations.targets import find_session
from trunkline.bot.services.services import Services

_UNFINISHED = re.compile(rb"unexpected (EOF|end of file)|delimited by end-of-file")


async def is_whole(text: str) -> bool:
    """Whether no further line belongs to it. A mistake is whole: running it will say what it is."""
    text = text.removesuffix("\n")
    if (len(text) - len(text.rstrip("\\"))) % 2 and not await _complaint(f"{text}\n | :"):
        return False  # the backslash joins two lines, so it is in no comment
    first, _, _ = (await _complaint(text)).partition(b"\n")
    return not _UNFINISHED.search(first)


async def _complaint(text: str) -> bytes:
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
    _, complaint = await bash.communicate(f"{text}\n".encode(errors="replace"))
    return complaint


_EXIT = re.compile(r"\s*exit(?:\s+([0-9]{1,9}))?\s*;?\s*")


@dataclass(slots=True)
class Commands:
    parts: Services
    session: SessionId
    signals: Signals
    next: Script
    """All of the next script but its command."""
    as_json: bool
    is_raw: bool
    """Whether control characters may reach even a terminal."""
    status: int = 0
    branch: str = ""
    is_over: bool = False
    origin: Origin | None = None
    """Of the script that is being waited for."""
    before_showing: Callable[[], None] = lambda: None

    def who(self) -> Origin:
        return operator(str(self.session.delivery))

    async def enter(self, command: str) -> None:
        """Run one of several."""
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
        origin = self.origin = scripting.collecting(self.who())
        try:
            await scripting.submit(self.parts, origin, script)
        except BadCommand as error:
            self.show(refusal := Ending(NOT_RUN, str(error)))
            return refusal
        ending = await wait_for(self.parts, origin, script.session, self.signals, self.show)
        with suppress(StoreError):  # it has run, and its result expires by itself
            await scripting.forget(self.parts, origin)
        return ending

    async def look_up(self, key: str) -> None:
        origin = scripting.collecting(replace(self.who(), key=key))
        await wait_for(self.parts, origin, str(self.session), self.signals, self.show)

    async def hint(self, script: Script) -> Ending:
        return await scripting.ask(self.parts, self.who(), script)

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
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes it again
            raise Left(ending.status) from None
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Flags:
    script: str | None
    cwd: str
    timeout: float | None
    tool: str
    lookup: str | None
    as_json: bool


def run(file: Path | None, typed: str, flags: Flags) -> int:
    """Returns the exit status."""
    try:
        return asyncio.run(_run(configure(file), typed, flags))
    except Left as left:
        status, note = left.status, left.note
    except TrunklineError as error:
        status, note = NOT_RUN, str(error)
    if note:
        print(harmless(note), file=sys.stderr)
    return status


async def _run(config: Config, typed: str, flags: Flags) -> int:
    async with assemble(config, sandbox=config.tables.shell.sandbox) as parts:
        session = await find_session(parts, typed, must_exist=True)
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
        commands = Commands(parts, session, signals, first, flags.as_json, is_raw=is_single)
        async with alongside(signals.leave_when_told()):
            if flags.lookup is not None:
                await commands.look_up(flags.lookup.strip())
            elif flags.script is not None:
                await commands.run(replace(first, command=flags.script))
            elif sys.stdin and sys.stdin.isatty():
                from trunkline.bot.features.shell.prompt import (
                    converse,
                )  # the editor is slow to import

                await converse(commands)
            elif sys.stdin:
                await _read_pipe(commands)
        return commands.status


async def _read_pipe(commands: Commands) -> None:
    # Not sys.stdin, and never closed: either would wait for a thread that is still reading.
    pipe = open(  # noqa: ASYNC230, SIM115
        sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False
    )

    async def leave_when_stopped() -> None:
        await commands.signals.stopping.wait()
        raise Left(STOPPED)

    async def read_command() -> str:
        text = ""
        while line := await detached(lambda: pipe.readline(MAX_SCRIPT + 1), name="stdin"):
            if len(text := text + line) > MAX_SCRIPT:
                raise BadCommand(TOO_LONG)  # where the next command starts cannot be known
            if await is_whole(text):
                break
        return text

    while not commands.is_over:
        async with alongside(leave_when_stopped()):
            command = await read_command()
        if not command:
            return
        await commands.enter(command.removesuffix("\n"))
        if commands.signals.stopping.is_set():
            raise Left(STOPPED)
