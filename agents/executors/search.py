"""Carries out `glob` and `grep`, and walks the directories for both."""

import asyncio
import json
import marshal
import re
from asyncio.subprocess import Process
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from subprocess import DEVNULL

from trunkline.agents.executors import matcher
from trunkline.agents.executors.directory import Directory
from trunkline.agents.executors.process import MAX_OUTPUT, python
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.agents.tools.workspace.calls import Glob, Grep
from trunkline.agents.tools.workspace.text import is_binary

MAX_FILES = 20_000
MAX_ENTRIES = 500_000
MAX_ALTERNATIVES = 64
MAX_SECONDS = 30
SKIPPED = frozenset(
    {".git", "node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
"""Directories that only their own name matches, and no wildcard."""

_BATCH_BYTES = 1024 * 1024
_TOO_MUCH = "There are more results than can be shown. Narrow the search."
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")

_Pattern = tuple[str, ...]
"""The parts of a pattern that are still to be matched."""


def glob(directory: Directory, call: Glob) -> ToolOutput:
    found = walk(directory, call.path, call.pattern)
    return _report(list(map(str, found.files)), found.notes, "No files match.")


async def grep(directory: Directory, call: Grep, timeout: float) -> ToolOutput:
    timeout = min(timeout, MAX_SECONDS)
    found = await asyncio.to_thread(walk, directory, call.path, call.files)
    batches = _batches(directory, found.files, found.notes)
    rows: list[str] = []
    argv = ("-I", "-S", matcher.__file__, str(int(timeout) + 5))
    program = python(*argv, stderr=DEVNULL, limit=128 * MAX_OUTPUT)
    try:
        async with program as process, asyncio.timeout(timeout):
            while (batch := await asyncio.to_thread(next, batches, None)) is not None:
                rows += await _match(process, call, batch)
                if len(rows) >= matcher.MAX_ROWS:
                    found.notes.insert(0, _TOO_MUCH)
                    break
    except TimeoutError:
        late = f"The search was stopped after {timeout:g} s. Use a simpler pattern or fewer files."
        return ToolOutput(_report(rows, [late], "No matches so far.").text, is_error=True)
    return _report(rows, found.notes, "No matches.")


def _batches(
    directory: Directory, files: Sequence[Path], notes: list[str]
) -> Iterator[list[tuple[str, bytes]]]:
    batch: list[tuple[str, bytes]] = []
    size = 0
    for path in files:
        try:
            data = directory.load(path).data
        except ToolError as error:
            notes.append(f"Skipped {error}")
            continue
        size += len(data)
        if not is_binary(data):
            batch.append((str(path), data))
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


async def _match(process: Process, call: Grep, batch: list[tuple[str, bytes]]) -> list[str]:
    assert process.stdin
    assert process.stdout
    process.stdin.write(marshal.dumps((call.pattern, call.ignore_case, call.context, batch)))
    line = await process.stdout.readline()
    if not line.endswith(b"\n"):
        raise ToolError("The search ended early. Use a simpler pattern or fewer files.")
    answer: list[str] | str = json.loads(line)
    if isinstance(answer, str):
        raise ToolError(f"The pattern is not a regular expression: {answer}.")
    return answer


def _report(rows: Sequence[str], notes: Sequence[str], nothing: str) -> ToolOutput:
    text = "\n".join(rows) or nothing
    if len(text) > MAX_OUTPUT:
        text = text[:MAX_OUTPUT].rpartition("\n")[0]
        notes = list(dict.fromkeys([_TOO_MUCH, *notes]))
    if len(notes) > 10:
        notes = [*notes[:10], f"And {len(notes) - 10} more were skipped."]
    return ToolOutput("\n".join([text, *(f"[{note}]" for note in notes)]))


@dataclass(slots=True)
class Found:
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the search left out, for the model to know."""


def walk(directory: Directory, path: str, pattern: str) -> Found:
    """Find the files under `path` that match `pattern`, in order, or `path` if it is a file."""
    start = directory.resolve(path)
    if not directory.status(start):
        raise ToolError(f"{path}: No such file or directory.")
    if not directory.is_directory(start):
        return Found([start])
    if pattern.startswith("/"):
        start, pattern = Path(), _relative(directory, pattern)
    globs = [Path(alternative).parts for alternative in _expand(pattern)]
    if any(".." in glob for glob in globs):
        raise ToolError("A pattern cannot hold '..'. Give the directory to start from as path.")
    found = Found()
    seen = 0
    stack = [(start, _with_empty_matches(globs))]
    while stack and seen < MAX_ENTRIES and len(found.files) <= MAX_FILES:
        folder, wanted = stack.pop()
        try:
            entries = directory.entries(folder)
        except ToolError as error:
            found.notes.append(f"Skipped {error}")
            continue
        seen += len(entries)
        folders = []
        for name, kind in entries:
            rest = _step(wanted, name)
            if kind == "/" and any(rest):
                folders.append((folder / name, rest))
            elif kind == "" and () in rest:
                found.files.append(folder / name)
        stack += reversed(folders)
    if stack or len(found.files) > MAX_FILES:
        found.notes.insert(0, "There are too many files to go through. Narrow the search.")
    found.files = sorted(found.files[:MAX_FILES])
    return found


def _relative(directory: Directory, pattern: str) -> str:
    if not Path(pattern).is_relative_to(directory.root):
        raise ToolError(f"{pattern} leads outside the working directory, which tools cannot leave.")
    return str(Path(pattern).relative_to(directory.root))


def _expand(pattern: str) -> list[str]:
    pending, done = [pattern], []
    while pending:
        text = pending.pop()
        if braces := _BRACES.search(text):
            head, tail = text[: braces.start()], text[braces.end() :]
            pending += [head + choice + tail for choice in braces[1].split(",")]
        else:
            done.append(text)
        if len(pending) + len(done) > MAX_ALTERNATIVES or text.count("/") > 32:
            raise ToolError("The pattern has too many parts or alternatives. Use a simpler one.")
    return done


def _step(globs: Iterable[_Pattern], name: str) -> set[_Pattern]:
    """Return what remains of each glob after one more part of a path."""
    matching = (
        glob
        for glob in globs
        if glob and (name == glob[0] or (name not in SKIPPED and fnmatchcase(name, glob[0])))
    )
    return _with_empty_matches([glob if glob[0] == "**" else glob[1:] for glob in matching])


def _with_empty_matches(globs: Sequence[_Pattern]) -> set[_Pattern]:
    """Add what each glob becomes when a leading `**` stands for no directory at all."""
    result = set(globs)
    for glob in globs:
        while glob[:1] == ("**",):
            glob = glob[1:] or ("*",)
            result.add(glob)
    return result
