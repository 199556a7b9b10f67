"""Carries out `bash`, in the sandbox or not."""

import asyncio
import fcntl
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from shlex import quote

from trunkline.agents.executors.directory import explained, open_directory
from trunkline.agents.executors.process import Finished, run_process
from trunkline.agents.executors.protocol import Executed, Execution
from trunkline.agents.executors.settings import ShellSettings
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.agents.tools.workspace.calls import Bash
from trunkline.agents.tools.workspace.script import split
from trunkline.bindings.values import value_class

logger = logging.getLogger(__name__)

PASSED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
COMPRESSED = frozenset(
    {
        ("ls",),
        ("tree",),
        ("git", "status"),
        ("git", "log"),
        ("git", "diff"),
        ("docker", "ps"),
        ("docker", "images"),
        ("docker", "logs"),
        ("kubectl", "logs"),
    }
)
"""Read-only commands that rtk takes under their own names."""
_FIRST_DESCRIPTOR = 100
"""Above those that scripts open for themselves."""
_BRANCH = "git symbolic-ref --short -q HEAD || git rev-parse --short HEAD"
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    # Not all of /etc, where configs and keys are kept.
    "/etc/alternatives",
    "/etc/group",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/etc/ca-certificates/extracted",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
)

_Mount = tuple[str, ...]
"""An option of bubblewrap and its values, the last of which is the path inside."""
_NO_SANDBOX = (
    "The shell is refused, because its sandbox cannot start: {why}. Install bubblewrap 0.10 or "
    "later (such as with `apt install bubblewrap`), allow it user namespaces, and restart. To run "
    "commands with no sandbox, set `sandbox = false` under [shell] in the config."
)


class Shell:
    """Runs commands for a model or an operator, and tries the sandbox before the first."""

    def __init__(self, settings: ShellSettings, *, sandbox: bool) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self._bwrap = shutil.which("bwrap") if sandbox else None
        self._trying = asyncio.Lock()
        self._fault: str | None = None
        """Why the sandbox cannot start: empty if it can, and None until it has been tried."""
        self._compressor = _locate(settings.compressor) if settings.compressor else None

    async def run(
        self, call: Bash, cwd: Path, hidden: Sequence[Path], env: Mapping[str, str]
    ) -> ToolOutput:
        await self._check_sandbox(cwd)
        timeout = call.timeout or self._settings.timeout
        command = self._compressed(call.command)
        with _prelude(env) if env else nullcontext() as first:
            finished = await self._start(command, cwd, hidden, timeout, first)
        if finished.status == 0:
            return ToolOutput(finished.output or "(no output)")
        if finished.status is None:
            note = f"[Stopped after {timeout:g} s. If it needs longer, set timeout.]"
        else:
            note = f"[Exit status {finished.status}.]"
        lines = [finished.output.removesuffix("\n"), note]
        return ToolOutput("\n".join(filter(None, lines)), is_error=True)

    async def execute(self, execution: Execution, cwd: Path, hidden: Sequence[Path]) -> Executed:
        await self._check_sandbox(cwd)
        timeout = execution.timeout or self._settings.timeout
        with explained("The shell could not start"), _prelude(execution.env, execution) as first:
            finished = await self._start(execution.command, cwd, hidden, timeout, first, apart=True)
            directory, branch, has_exited = first.report()
        return Executed(
            stdout=bytes(finished.stdout),
            stderr=bytes(finished.stderr),
            status=finished.status,
            is_cut=bool(finished.stdout.dropped or finished.stderr.dropped),
            directory=directory,
            has_exited=has_exited,
            branch=branch,
        )

    async def _check_sandbox(self, cwd: Path) -> None:
        if not self._sandbox:
            return
        async with self._trying:
            if self._fault is None:
                self._fault = await self._try_sandbox(cwd)
                if self._fault:
                    logger.error(_NO_SANDBOX.format(why=self._fault))
        if self._fault:
            raise ToolError(_NO_SANDBOX.format(why=self._fault))

    async def _try_sandbox(self, cwd: Path) -> str:
        if not self._bwrap:
            return "bwrap is not on the PATH"
        trial = await self._start("true", cwd, (), timeout=30)
        return "" if trial.status == 0 else trial.output.strip(".\n") or "bwrap failed"

    async def _start(
        self,
        command: str,
        cwd: Path,
        hidden: Sequence[Path],
        timeout: float,
        first: "_Prelude | None" = None,
        *,
        apart: bool = False,
    ) -> Finished:
        argv = ["bash", "--noprofile", "--norc", "-c", "--", command]
        env = {"TERM": "dumb", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
        env |= {key: os.environ[key] for key in (*PASSED, *self._settings.env) if key in os.environ}
        passed = []
        if first:
            passed.append(first.descriptor)
            env["BASH_ENV"] = f"/dev/fd/{first.descriptor}"
        with explained("The shell could not start"), open_directory(cwd) as descriptor:
            if not self._sandbox:
                return await run_process(
                    argv, cwd=cwd, env=env, timeout=timeout, pass_fds=passed, apart=apart
                )
            walls = await asyncio.to_thread(self._walls, cwd, descriptor, hidden)
            return await run_process(
                [str(self._bwrap), *walls, *argv],
                cwd=Path("/"),
                env=env | {"HOME": "/tmp", "TMPDIR": "/tmp"},
                timeout=timeout,
                pass_fds=[descriptor, *passed],
                apart=apart,
            )

    def _walls(self, cwd: Path, descriptor: int, hidden: Sequence[Path]) -> list[str]:
        """Build the sandbox's arguments. `descriptor` is the open `cwd`. It blocks."""
        mounts = [*self._settings.mounts, *filter(None, [self._compressor])]
        shown = [path for path in (*map(Path, _SYSTEM), *mounts) if path.exists()]
        layers: list[_Mount] = [("--proc", "/proc"), ("--dev", "/dev"), ("--tmpfs", "/tmp")]
        outside = [path for path in shown if not path.is_relative_to(cwd)]
        layers += [("--ro-bind", str(path), str(path)) for path in outside]
        layers.append(("--bind-fd", str(descriptor), str(cwd)))  # by name, it could be swapped
        masked = set(_masked(cwd, shown, hidden))
        for path in masked:
            blank = ("--tmpfs",) if path.is_dir() else ("--ro-bind", "/dev/null")
            layers.append((*blank, str(path)))
            # A mount point cannot be renamed, so the path stays the one that the next call masks.
            pinned = [parent for parent in path.parents if cwd in parent.parents]
            layers += [("--bind", str(parent), str(parent)) for parent in pinned]
        # A mount covers whatever was mounted below it before.
        layers = sorted(dict.fromkeys(layers), key=lambda layer: len(Path(layer[-1]).parts))
        layers += [("--remount-ro", str(path)) for path in masked if path.is_dir()]
        return [
            *_ISOLATION,
            *(["--share-net"] if self._settings.network else []),
            *(word for layer in layers for word in layer),
            *("--remount-ro", "/", "--chdir", str(cwd), "--"),
        ]

    def _compressed(self, command: str) -> str:
        """Shorten a lone command's output. In a pipeline, the next command expects all of it."""
        if self._compressor and "\n" not in command.strip():
            match split(command):
                case [words] if words[:1] in COMPRESSED or words[:2] in COMPRESSED:
                    return f"{quote(str(self._compressor))} {command.lstrip()}"
        return command


def _locate(compressor: str) -> Path | None:
    if found := shutil.which(compressor):
        return Path(found).resolve()
    logger.warning("shell.compressor: %s is not on the PATH, so output stays as it is.", compressor)
    return None


def _masked(cwd: Path, shown: Sequence[Path], hidden: Sequence[Path]) -> Iterator[Path]:
    """List each place inside the sandbox where a hidden path would show."""
    for view in (cwd, *shown):
        real = view.resolve()
        inside = [path for path in hidden if path.is_relative_to(real) and path.exists()]
        for path in inside:
            if not any(other in path.parents for other in inside):
                yield view / path.relative_to(real)


@value_class
class _Prelude:
    """A file that bash runs first. A tracked command appends to it where it ended."""

    descriptor: int

    def write(self, env: Mapping[str, str], tracked: Execution | None) -> None:
        lines = ["unset BASH_ENV", *(self._tracking(tracked) if tracked else ())]
        lines += [f"export {quote(f'{name}={value}')}" for name, value in env.items()]
        if not tracked:
            lines.append(f"exec {self.descriptor}<&-")
        os.pwrite(self.descriptor, "\n".join(lines).encode(errors="replace") + b"\n", 0)

    def report(self) -> tuple[str, str, bool]:
        """Read a tracked command's last directory and branch, and whether it called `exit`."""
        size = os.fstat(self.descriptor).st_size
        tail = os.pread(self.descriptor, 16384, max(size - 16384, 0)).decode(errors="replace")
        if tail.count("\0") < 3:
            return "", "", False
        *_, directory, function, branch = tail.split("\0")
        return directory, branch.strip(), function == "exit"

    def _tracking(self, execution: Execution) -> list[str]:
        where = r"""builtin printf '\0%s\0%s\0' "${PWD-}" "${FUNCNAME-}" """
        branch = f"{_BRANCH} || :" if execution.is_followed else ":"
        # The redirection also keeps `set -x` from showing any of this.
        at_exit = f"{{ {where}; {branch}; }} 2>/dev/null >&{self.descriptor}"
        directory = os.path.join(".", execution.directory)  # noqa: PTH118 (a lone - needs the ./)
        return [
            f"cd -- {quote(directory)} 2>/dev/null || exit",
            f"{where} >&{self.descriptor}",
            f"trap -- {quote(at_exit)} EXIT",
            'exit() { builtin exit "$@"; }' if execution.is_followed else "",
        ]


@contextmanager
def _prelude(env: Mapping[str, str], tracked: Execution | None = None) -> Iterator[_Prelude]:
    """Write what bash runs first. With `tracked`, it enters the directory and reports its last."""
    with tempfile.TemporaryFile("a+b") as file:
        made = _Prelude(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR))
    try:
        fcntl.fcntl(made.descriptor, fcntl.F_SETFL, os.O_APPEND)
        made.write(env, tracked)
        yield made
    finally:
        os.close(made.descriptor)
