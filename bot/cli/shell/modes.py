"""The ways to use the shell: one script, a pipe of commands, a prompt, or a lookup."""

import asyncio
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.threads import detached
from trunkline.bindings.errors import TrunklineError
from trunkline.bot.app.assembly import assemble
from trunkline.bot.cli.shell.commands import Commands
from trunkline.bot.cli.shell.syntax import is_whole
from trunkline.bot.cli.shell.waiting import Left, Signals
from trunkline.bot.config.load import Config
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.shell.ending import NOT_RUN, STOPPED
from trunkline.bot.features.shell.script import Script
from trunkline.bot.features.shell.scripting import MAX_SCRIPT, TOO_LONG
from trunkline.bot.operations.operator import configure
from trunkline.bot.operations.targets import find_session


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
                from trunkline.bot.cli.shell.prompt import converse  # the editor is slow to import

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
