"""Runs a program with bounded output and time, and leaves nothing of it running."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from trunkline.agents.executors.protocol import MAX_STREAM
from trunkline.bindings.values import value_class

MAX_OUTPUT = 1_000_000
_DRAIN_SECONDS = 0.5


class Stream:
    """Keeps what a program wrote to one pipe: if that is too much, its start and its end."""

    def __init__(self, limit: int) -> None:
        self.dropped = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._limit // 2) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def __bytes__(self) -> bytes:
        gap = f"\n[{self.dropped} bytes of output are left out here.]\n" if self.dropped else ""
        return b"".join([self._head, gap.encode(), self._tail])


@value_class
class Finished:
    stdout: Stream
    """With stderr in it as it came, unless they were kept apart."""
    stderr: Stream
    status: int | None
    """As a shell gives it, so 128 + N after signal N. None if its time ran out."""

    @property
    def output(self) -> str:
        return bytes(self.stdout).decode(errors="replace")


class _Capture(asyncio.SubprocessProtocol):
    """Collects output, and tells an exit from the end of output, unlike `Process.wait`."""

    def __init__(self, limit: int, pipes: int) -> None:
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self.streams = Stream(limit), Stream(limit)
        self._open = pipes

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd - 1].add(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open -= 1
        if not self._open:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    pass_fds: Sequence[int] = (),
    apart: bool = False,
) -> Finished:
    """Run a program in a session of its own, with no terminal and no input.

    With `apart`, stdout and stderr each have a pipe, and more of them is kept.
    """
    capture = _Capture(MAX_STREAM, pipes=2) if apart else _Capture(MAX_OUTPUT, pipes=1)
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            lambda: capture,
            *argv,
            cwd=cwd,
            env=env,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE if apart else STDOUT,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    )
    try:
        await asyncio.shield(starting)  # cancelled half-way, asyncio would kill only the leader
        in_time = await _within(timeout, capture.exited)
    finally:
        transport, _ = await starting
        try:
            _kill_session(transport.get_pid())
            await _within(_DRAIN_SECONDS, capture.drained)  # a daemon may still hold the pipe
            await _within(_DRAIN_SECONDS, capture.exited)
        finally:
            transport.close()
    status = transport.get_returncode()
    if not in_time or status is None:
        return Finished(*capture.streams, None)
    return Finished(*capture.streams, status if status >= 0 else 128 - status)


@asynccontextmanager
async def python(*arguments: str | Path, **options: Any) -> AsyncIterator[Process]:
    """Start a Python program of our own, with pipes to and from it, and kill it afterwards."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdin=PIPE, stdout=PIPE, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _kill_session(leader: int) -> None:
    """Kill the leader's group and, on Linux, the groups that `timeout` and `set -m` start."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(entry.name)) == leader:
                os.killpg(os.getpgid(int(entry.name)), signal.SIGKILL)
