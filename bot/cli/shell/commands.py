"""A run of commands in one session: each in a fresh shell, with the directory carried over."""

import os
import posixpath
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TextIO

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.tools.workspace.script import split
from trunkline.bindings.delivery import SessionId
from trunkline.bot.cli.shell.waiting import Left, Signals, wait_for
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand, StoreError
from trunkline.bot.features.shell import scripting
from trunkline.bot.features.shell.ending import NOT_RUN, Ending
from trunkline.bot.features.shell.script import Script
from trunkline.bot.operations.operator import operator
from trunkline.bot.operations.printing import print_json
from trunkline.bot.services.services import Services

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
