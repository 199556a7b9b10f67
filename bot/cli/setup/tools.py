"""What `doctor` checks of the places where tools run."""

import asyncio
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from trunkline.adapters.messages import Finding
from trunkline.agents.executors.local import LocalExecutor
from trunkline.agents.executors.protocol import Executor
from trunkline.agents.executors.remote import RemoteExecutor
from trunkline.agents.executors.settings import ShellSettings, ToolserverSettings
from trunkline.agents.mcp.names import wire_names
from trunkline.agents.tools.tool import ToolError
from trunkline.bot.app.assembly import rule_warnings
from trunkline.bot.cli.setup.core import InUse
from trunkline.bot.config.load import Config


async def check_sandbox(config: Config) -> list[Finding]:
    shell = config.tables.shell
    if config.tables.permissions.get("bash") in ("deny", {"*": "deny"}):
        return [Finding("", "ok", "It is not needed, since permissions.bash denies every command.")]
    if not shell.sandbox:
        fix = "It is off, so a command can read the bot's keys and data. Remove shell.sandbox."
        return [Finding("", "warning", fix), *_extras(shell)]
    try:
        with TemporaryDirectory() as folder:
            await _run_nothing(LocalExecutor(shell, sandbox=True), Path(folder).resolve())  # noqa: ASYNC240
    except ToolError as error:
        fix = f'{error} To do without a shell, set `bash = "deny"` under [permissions].'
        return [Finding("", "failed", fix), *_extras(shell)]
    return [Finding("", "ok", "A command runs in bubblewrap."), *_extras(shell)]


def _extras(shell: ShellSettings) -> Iterator[Finding]:
    for path in shell.mounts:
        if not path.exists():
            yield Finding("mounts", "warning", f"There is no {path}. Correct shell.mounts.")
    if shell.compressor and not shutil.which(shell.compressor):
        fix = f"{shell.compressor} is not on the PATH. Install it, or remove shell.compressor."
        yield Finding("compressor", "warning", fix)


async def _run_nothing(executor: Executor, cwd: Path) -> None:
    output = await executor.run("bash", {"command": "true"}, cwd)
    if output.is_error:
        raise ToolError(f"The command `true` failed: {output.text}")


async def check_toolserver(name: str, settings: ToolserverSettings) -> list[Finding]:
    async with RemoteExecutor(settings) as executor:
        try:
            await executor.resolve(["."], Path())
        except ToolError as error:
            fix = f"Run `trunkline toolserver` there, with the url and token of toolservers.{name}."
            return [Finding("", "failed", f"{error} {fix}")]
        try:
            await _run_nothing(executor, Path())
        except ToolError as error:
            return [Finding("shell", "failed", f"On the toolserver's machine: {error}")]
    return [Finding("", "ok", "It takes the token, and runs a command.")]


def check_rules(config: Config, use: InUse) -> Iterator[Finding]:
    for rule, warning in rule_warnings(config, use.kit, use.mcp_tools) if use.kit else ():
        yield Finding(rule, "warning", warning)


async def check_mcp(config: Config, name: str, seconds: float, use: InUse) -> list[Finding]:
    """It keeps its own deadline, after which it can still tell what the server last said."""
    import anyio
    from mcp import types

    from trunkline.agents.mcp.connection import Connection

    settings = config.tables.mcp[name]
    hurried = settings.model_copy(update={"timeout": min(settings.timeout, seconds)})
    connection, holding = Connection(name, hurried, config.folder), anyio.CancelScope()

    def listed(tools: Sequence[types.Tool]) -> None:
        names = wire_names(name, [each.name for each in tools], config.tables.mcp)
        use.mcp_tools[name] = list(names.values())
        holding.cancel()

    async def hold() -> None:
        with holding:
            await connection.hold(listed, lambda: None)

    task = asyncio.create_task(hold())
    try:
        await asyncio.wait([task])
    finally:  # only anyio's cancellation lets the SDK stop a child
        holding.cancel()
        await asyncio.wait([task])
    if error := task.exception():
        return [Finding("", "failed", f"{connection.explain(error)}. {settings.fix(name)}")]
    if not (offered := use.mcp_tools.get(name)):
        return [Finding("", "warning", "It answers, but has no tools. Check its own set-up.")]
    return [Finding("", "ok", f"It answers. Tools: {len(offered)}.")]
