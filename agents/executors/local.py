"""Runs the file tools and the shell on this machine."""

import asyncio
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from trunkline.agents.executors import files, search
from trunkline.agents.executors.directory import Directory, check_cwd, explained
from trunkline.agents.executors.protocol import Executed, Execution
from trunkline.agents.executors.settings import ShellSettings
from trunkline.agents.executors.shell import Shell
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.agents.tools.workspace.calls import Bash, Call, Glob, Grep, Read, parse_call


class LocalExecutor:
    """Runs the file tools and the shell here.

    With `sandbox`, commands run in bubblewrap, and a cwd must be a real path: a command in a
    directory above it could otherwise swap it for a link to anywhere. With `create_cwd`, a missing
    cwd is made. Tools cannot use the `hidden` paths, except for one that the cwd lies below.
    """

    def __init__(
        self,
        shell: ShellSettings = ShellSettings(),  # noqa: B008 (it is frozen)
        *,
        sandbox: bool = False,
        create_cwd: bool = False,
        hidden: Sequence[Path] = (),
    ) -> None:
        self._shell = Shell(shell, sandbox=sandbox)
        self._timeout = shell.timeout
        self._sandbox = sandbox
        self._create_cwd = create_cwd
        self._hidden = [path.resolve() for path in hidden]
        self._writing: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()

    async def run(
        self, tool: str, arguments: JsonObject, cwd: Path, env: Mapping[str, str] | None = None
    ) -> ToolOutput:
        call = parse_call(tool, arguments)
        try:
            with explained(f"{tool} failed"):
                directory = await asyncio.to_thread(self._enter, cwd)
                output = await self._run(call, directory, env or {})
        except ToolError as error:
            raise ToolError(files.printable(str(error))) from None
        return replace(output, text=files.printable(output.text))

    async def execute(self, execution: Execution, cwd: Path) -> Executed:
        directory = await asyncio.to_thread(self._enter, cwd)
        return await self._shell.execute(execution, directory.root, self._hidden)

    async def fetch(self, path: str, cwd: Path, limit: int) -> bytes:
        def load() -> bytes:
            directory = self._enter(cwd)
            return directory.load(directory.resolve(path), limit).data

        try:
            return await asyncio.to_thread(load)
        except ToolError as error:
            raise ToolError(files.printable(str(error))) from None

    async def resolve(self, paths: Sequence[str], cwd: Path) -> list[str]:
        def resolve_all() -> list[str]:
            directory = self._enter(cwd)
            return [files.printable(str(directory.resolve(path))) for path in paths]

        return await asyncio.to_thread(resolve_all)

    async def find(self, path: str, pattern: str, cwd: Path) -> list[str]:
        def find_all() -> list[str]:
            found = search.walk(self._enter(cwd), path, pattern)
            return [files.printable(str(file)) for file in found.files]

        return await asyncio.to_thread(find_all)

    async def _run(self, call: Call, directory: Directory, env: Mapping[str, str]) -> ToolOutput:
        match call:
            case Bash():
                return await self._shell.run(call, directory.root, self._hidden, env)
            case Read():
                return await asyncio.to_thread(files.read, directory, call)
            case Glob():
                return await asyncio.to_thread(search.glob, directory, call)
            case Grep():
                return await search.grep(directory, call, self._timeout)
        lock = self._writing.setdefault(directory.root, threading.Lock())

        def change() -> ToolOutput:
            with lock:  # taken in the thread, which outlives a cancelled call
                return files.change(directory, call)

        return await asyncio.to_thread(change)

    def _enter(self, cwd: Path) -> Directory:
        with explained(f"The working directory {cwd} cannot be used"):
            root = cwd.absolute() if self._sandbox else Path(os.path.realpath(cwd))
            if root in self._hidden:
                raise OSError("it is where the bot keeps its config or data")
            check_cwd(root, create=self._create_cwd)
            return Directory(root, self._hidden)
