"""Gives the shell a prompt at a terminal, with history, completion and a spinner."""

import asyncio
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from pathlib import PurePath

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import (
    CompleteEvent,
    Completer,
    Completion,
    get_common_complete_suffix,
)
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.shortcuts import CompleteStyle

from trunkline.adapters.terminal.prompt import PrivateHistory
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.shell.terminal import Shell, is_whole
from trunkline.bot.operations.printing import one_line

HELP = """\
Each command runs in a fresh bash, where this session's agent would run it, and is logged.
The directory carries over. Variables do not, and a command has no terminal and no input.

  cd            go back to the session's own directory
  tools         list the tools that --tool takes
  exit [N]      leave, as Ctrl+D does
  Tab           complete a command or a path
  Up, Ctrl+R    recall or search earlier commands; one that starts with a space is not kept
  Ctrl+C        stop the command; twice, leave without waiting for that"""

_COLOURS = {"idle": "ansigreen", "failed": "ansired"}
_OWN_COMMANDS = ("help", "tools")

_PIECE = re.compile(r"""\\(.)|'([^']*)'?|"([^"]*)"?|([^\s;&|<>()`=\\'"])""", re.DOTALL)
_WORD = re.compile(f"(?:{_PIECE.pattern})+", re.DOTALL)
_SPECIAL = re.compile(r"[^\w./+@:,%-]")
_BEFORE_A_COMMAND = re.compile(r"(^|[;&|(`\n]|\b(do|then|else|if|while|time|sudo)\s)\s*$")

_AFTER_SECONDS = 0.5
_FRAME_SECONDS = 0.15


class Prompt:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._is_plain = bool(os.environ.get("NO_COLOR"))
        self._root = PurePath()
        self._history = _History(shell.client.histories.file(str(shell.session)))
        tab = Tab(shell)
        self._editor: PromptSession[str] = PromptSession(
            history=self._history,
            completer=tab,
            key_bindings=tab.keys,
            complete_while_typing=False,
            complete_style=CompleteStyle.MULTI_COLUMN,
            reserve_space_for_menu=4,
            prompt_continuation="> ",
            output=create_output(always_prefer_tty=True),
        )

    async def run(self) -> None:
        shell, spinner = self._shell, Spinner()
        shell.before_showing = spinner.clear
        await self._arrive()
        print(f"In {shell.session}. Type help for help, and exit to leave.", file=sys.stderr)
        while not shell.is_over:
            try:
                command = await self._read()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            self._history.keep(shell.client.redact(command))
            shell.signals.stopping.clear()
            match command.strip():
                case "help":
                    print(HELP)
                case "tools":
                    await self._list_tools()
                case _:
                    async with alongside(spinner.spin(self._doing)):
                        await shell.enter(command)

    async def _arrive(self) -> None:
        """Find the starting directory, so that a shell that cannot work says so at once."""
        shell = self._shell
        for directory in dict.fromkeys([".", shell.next.directory]):
            ending = await shell.hint(replace(shell.next, hint="place", directory=directory))
            if ending.status and shell.next.tool == "bash":
                raise BadCommand(ending.note)
            if directory == ".":
                self._root = PurePath(ending.executed.directory)
        shell.next = replace(shell.next, directory=ending.executed.directory or directory)
        shell.branch = ending.executed.branch

    async def _read(self) -> str:
        text = await self._line(await self._heading())
        while not await is_whole(text):
            try:
                text += "\n" + await self._line([("", "> ")])
            except EOFError:
                raise KeyboardInterrupt from None
        return text

    async def _line(self, heading: StyleAndTextTuples) -> str:
        return await self._editor.prompt_async(
            heading, handle_sigint=False, set_exception_handler=False
        )

    async def _heading(self) -> StyleAndTextTuples:
        shell = self._shell
        state = (await shell.client.sessions.details(shell.session)).row.status
        directory = PurePath(shell.next.directory)
        if directory.is_relative_to(self._root):
            directory = directory.relative_to(self._root.parent)
        pieces = [
            ("bold", str(shell.session)),
            (_COLOURS.get(state, "ansiyellow"), state),
            ("ansiblue", str(directory)),
            ("ansimagenta", shell.branch and f"({shell.branch[:60]})"),
            ("ansired", f"[{shell.status}]" if shell.status else ""),
            ("bold", "$" if shell.next.tool == "bash" else f"{shell.next.tool}>"),
        ]
        return [("" if self._is_plain else s, f"{one_line(text)} ") for s, text in pieces if text]

    async def _doing(self) -> str:
        shell = self._shell
        if shell.signals.stopping.is_set():
            return "stopping"
        is_waiting = shell.origin and await shell.client.is_waiting(shell.origin)
        return "waiting for its turn" if is_waiting else "running"

    async def _list_tools(self) -> None:
        ending = await self._shell.hint(replace(self._shell.next, hint="tools"))
        for row in filter(None, ending.executed.stdout.decode().split("\0")):
            name, _, description = one_line(row).partition(" ")
            print(f"{name:<15} {description.partition('. ')[0]}")
        if ending.note:
            print(one_line(ending.note), file=sys.stderr)


class _History(PrivateHistory):
    """Keeps whole commands, where the editor would keep each line."""

    def append_string(self, string: str) -> None:
        return

    def keep(self, command: str) -> None:
        if command.strip() and command[0] != " " and self.get_strings()[-1:] != [command]:
            super().append_string(command)


class Tab(Completer):
    """Completes commands and paths as the session's own bash sees them.

    Keys that are typed meanwhile wait, or Enter would run half a word.
    """

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._found: list[Completion] = []
        self._held: list[KeyPress] | None = None
        self.keys = KeyBindings()
        self.keys.add("tab", filter=has_focus(DEFAULT_BUFFER) & ~has_completions)(self._start)
        is_holding = Condition(lambda: self._held is not None)
        self.keys.add("<any>", filter=is_holding, eager=True)(self._hold)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        return self._found

    def _start(self, event: KeyPressEvent) -> None:
        self._held = []
        event.app.create_background_task(self._complete(event))

    def _hold(self, event: KeyPressEvent) -> None:
        assert self._held is not None
        self._held += event.key_sequence

    async def _complete(self, event: KeyPressEvent) -> None:
        buffer, self._found = event.current_buffer, []
        try:
            with suppress(TrunklineError):  # running the command will say what is wrong
                self._found = await self._look(buffer.document.text_before_cursor)
            if len(self._found) == 1:
                buffer.apply_completion(self._found[0])
            elif shared := get_common_complete_suffix(buffer.document, self._found):
                buffer.insert_text(shared)
            else:
                buffer.start_completion()
        finally:
            held, self._held = self._held, None
        event.app.key_processor.feed_multiple(held or [], first=True)
        event.app.key_processor.process_keys()

    async def _look(self, line: str) -> list[Completion]:
        typed = next((word[0] for word in _WORD.finditer(line) if word.end() == len(line)), "")
        word = _PIECE.sub(lambda piece: "".join(piece.groups("")), typed)
        is_command = "/" not in word and _BEFORE_A_COMMAND.search(line.removesuffix(typed))
        asked = replace(self._shell.next, command=word, hint="commands" if is_command else "paths")
        answer = (await self._shell.hint(asked)).executed.stdout
        names = set(answer.decode(errors="surrogateescape").split("\0"))
        names |= {name for name in _OWN_COMMANDS if is_command and name.startswith(word)}
        # A name with a control character in it cannot be typed safely, so it is not offered.
        offered = sorted(name for name in names if name and name.isprintable())
        end = " " if len(offered) == 1 and not offered[0].endswith("/") else ""
        return [
            Completion(
                _SPECIAL.sub(r"\\\g<0>", name) + end, -len(typed), name[word.rfind("/") + 1 :]
            )
            for name in offered
        ]


class Spinner:
    """Shows that a long command is still waited for. It uses no escape sequence."""

    def __init__(self) -> None:
        self._width = 0
        self._is_wanted = False

    async def spin(self, doing: Callable[[], Awaitable[str]]) -> None:
        """Keep the line up to date until it is cleared or cancelled."""
        started, self._is_wanted = time.monotonic(), sys.stderr.isatty()
        try:
            await asyncio.sleep(_AFTER_SECONDS)
            for frame in cycle("|/-\\"):
                words = await doing()
                if not self._is_wanted:
                    return
                line = f"{frame} {words}, {time.monotonic() - started:.0f} s"
                self._width = max(self._width, len(line))
                print(f"\r{line:<{self._width}}", end="", file=sys.stderr, flush=True)
                await asyncio.sleep(_FRAME_SECONDS)
        finally:
            self.clear()

    def clear(self) -> None:
        if self._width:  # the terminal may have echoed ^C after it
            print(f"\r{' ' * (self._width + 4)}\r", end="", file=sys.stderr, flush=True)
        self._width, self._is_wanted = 0, False
