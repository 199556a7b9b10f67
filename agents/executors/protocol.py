"""What the file tools and the shell ask of the machine that they work on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from trunkline.agents.executors.scripts import Executed, Execution
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError, ToolOutput


class OutcomeUnknown(ToolError):
    """A call may have run, in whole or in part."""


class Executor(Protocol):
    """Runs calls that have already passed the permission check. Fails with `ToolError`."""

    async def run(
        self, tool: str, arguments: JsonObject, cwd: Path, env: Mapping[str, str] | None = None
    ) -> ToolOutput:
        """Run a file tool or `bash`, confined to `cwd`. Cancelling it ends what it started.

        `env` holds more variables for `bash`.
        """

    async def resolve(self, paths: Sequence[str], cwd: Path) -> list[str]:
        """Each path relative to `cwd`, with symlinks followed. One that leads out is an error."""

    async def find(self, path: str, pattern: str, cwd: Path) -> list[str]:
        """The files under `path` that match a glob, relative to `cwd`: what `grep` would read."""


class BotExecutor(Executor, Protocol):
    """What a bot asks besides. Only ours are these, so unlike `Executor` it is free to grow."""

    async def execute(self, execution: Execution, cwd: Path) -> Executed:
        """Run an operator's script just where and how `bash` would run."""

    async def fetch(self, path: str, cwd: Path, limit: int) -> bytes:
        """A file's bytes, confined as `read` is. One over `limit` bytes, or 20 MiB, is an error."""
