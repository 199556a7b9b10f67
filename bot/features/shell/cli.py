"""Declares `trunkline shell` and its flags. It imports its code only when run."""

from typing import Annotated

import typer
from typer import Option

from trunkline.bot.operations.console import Config, Id, Json

WRONG_USAGE = 255
"""The exit code for wrong flags, since the lower ones are the script's."""


def shell(
    context: typer.Context,
    id: Id,
    script: Annotated[
        str | None, Option("-c", "--command", metavar="SCRIPT", help="Run this, and leave.")
    ] = None,
    cwd: Annotated[
        str, Option(metavar="DIR", help="Where to start, from the session's directory.")
    ] = ".",
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each command. Default: shell.timeout.")
    ] = None,
    tool: Annotated[
        str, Option(metavar="NAME", help="Another tool that takes bash's arguments.")
    ] = "bash",
    lookup: Annotated[
        str | None, Option(metavar="KEY", help="Fetch the result of a wait that was cut short.")
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Run commands in a session's own sandbox and directory.

    It exits with the last command's status, or with 124 if that ran out of time, 125 if its outcome
    or some output is lost, 130 if it was stopped, and 255 if it did not run.
    """
    from trunkline.agents.tools.workspace.calls import MAX_TIMEOUT
    from trunkline.bot.features.shell.terminal import Flags, run

    if script is not None and lookup is not None:
        raise typer.BadParameter("give only one of -c and --lookup.")
    if timeout is not None and not 0 < timeout <= MAX_TIMEOUT:
        raise typer.BadParameter(f"--timeout takes more than 0 seconds, and {MAX_TIMEOUT} at most.")
    flags = Flags(script=script, cwd=cwd, timeout=timeout, tool=tool, lookup=lookup, as_json=json)
    raise typer.Exit(run(context.obj, config, id, flags))


COMMANDS = (shell,)
