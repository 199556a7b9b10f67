"""Defines what the file tools and the shell ask of the machine that they work on."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Protocol

from pydantic import ConfigDict, with_config

from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.bindings.values import value_class

MAX_STREAM = 10 * 2**20
"""The bytes that are kept of stdout, and of stderr."""


@value_class(kw_only=True)
class Execution:
    command: str
    directory: str = "."
    """Where it starts: relative to the cwd, or absolute."""
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    is_followed: bool = False
    """Whether another command comes after it, for which `has_exited` and `branch` are learnt."""


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@value_class(kw_only=True)
class Executed:
    stdout: bytes = b""
    stderr: bytes = b""
    status: int | None = None
    """None if its time ran out."""
    is_cut: bool = False
    """Whether the middle of a stream is left out."""
    directory: str = ""
    """Where it ended, or if it did not say, where it began. Empty if it could not begin there."""
    has_exited: bool = False
    """Whether it ended by calling `exit`."""
    branch: str = ""
    """Git's, in that directory."""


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
        """Make each path relative to `cwd`, following symlinks. One that leads out is an error."""

    async def find(self, path: str, pattern: str, cwd: Path) -> list[str]:
        """List the files under `path` that match a glob, relative to `cwd`, as `grep` would."""


class BotExecutor(Executor, Protocol):
    """Adds what only a bot needs. It is not public, so unlike `Executor` it is free to grow."""

    async def execute(self, execution: Execution, cwd: Path) -> Executed:
        """Run an operator's script just where and how `bash` would run."""

    async def fetch(self, path: str, cwd: Path, limit: int) -> bytes:
        """Read a file, confined as `read` is. One over `limit` bytes, or 20 MiB, is an error."""
