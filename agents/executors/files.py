"""Carries out the tools that read and change files. Everything here blocks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from trunkline.agents.executors.directory import Content, Directory
from trunkline.agents.media import media_type, sniff
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.agents.tools.workspace.calls import ApplyPatch, Edit, MultiEdit, Read, Write
from trunkline.agents.tools.workspace.patch import Change, apply_hunks, parse_patch
from trunkline.agents.tools.workspace.text import Text, is_binary, rewrite, substitute

PAGE = 28_000
"""The characters in a page."""
Files = dict[Path, Content | None]
"""What is at each path. None is no file."""


def read(directory: Directory, call: Read) -> ToolOutput:
    path = directory.resolve(call.path)
    if directory.is_directory(path):
        text = "\n".join(name + kind for name, kind in directory.entries(path))
    else:
        data = directory.load(path).data
        if media_type(data):
            file = sniff(printable(path.name), data)
            return ToolOutput(f"{call.path} is attached ({file.media_type}).", files=(file,))
        _require_text(path, data)
        text = data.decode("utf-8-sig", errors="replace")
    return ToolOutput(number_lines(text, call.offset, call.limit, call.column))


def change(directory: Directory, call: Write | Edit | MultiEdit | ApplyPatch) -> ToolOutput:
    """Apply a call that changes files. All new content is worked out before the disk is touched."""
    if isinstance(call, ApplyPatch):
        return ToolOutput(_patch(directory, parse_patch(call.patch)))
    path = directory.resolve(call.path)
    if isinstance(call, Write):
        old = _existing(directory, path)
        new = _written(old, call.content)
    else:
        old = directory.load(path)
        new = _edited(path, old, call)
    _commit(directory, {path: old}, {path: new})
    return ToolOutput(f"{'Updated' if old else 'Created'} {path}.")


def printable(text: str) -> str:
    """Make text safe to store and send, even if it holds a file name that is not UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _require_text(path: Path, data: bytes) -> None:
    if is_binary(data):
        raise ToolError(f"{path} is not UTF-8 text: it is binary, or UTF-16.")


def _existing(directory: Directory, path: Path) -> Content | None:
    return directory.load(path) if directory.status(path) else None


def _written(old: Content | None, content: str) -> Content:
    model = b"" if old is None or is_binary(old.data) else old.data
    return Content(rewrite(Text.decode(model), content).encode(), old.status if old else None)


def _edited(path: Path, old: Content, call: Edit | MultiEdit) -> Content:
    _require_text(path, old.data)
    text = Text.decode(old.data)
    for number, edit in enumerate([call] if isinstance(call, Edit) else call.edits, 1):
        try:
            text = substitute(text, edit)
        except ToolError as error:
            which = "" if isinstance(call, Edit) else f" In edit {number},"
            raise ToolError(f"{path} was not changed.{which} {error}") from None
    return Content(text.encode(), old.status)


def _patch(directory: Directory, changes: Sequence[Change]) -> str:
    resolved = {name: directory.resolve(name) for change in changes for name in change.paths}
    before = {path: _existing(directory, path) for path in resolved.values()}
    after = dict(before)
    report = []
    for change in changes:
        try:
            removes = change.action == "delete" or change.move_to
            if removes and (directory.root / change.path).is_symlink():
                raise ToolError("it is a symlink. Use the shell to move or delete one.")
            report.append(_plan(change, resolved, after))
        except ToolError as error:
            raise ToolError(f"Nothing was changed. {change.path}: {error}") from None
    _commit(directory, before, after)
    return "\n".join(report)


def _plan(change: Change, resolved: Mapping[str, Path], files: Files) -> str:
    path = resolved[change.path]
    old = files[path]
    if change.action == "add":
        if old:
            raise ToolError('it exists already. Use "*** Update File".')
        files[path] = Content(apply_hunks(Text.decode(b""), change.hunks).encode())
        return f"Created {path}."
    if old is None:
        raise ToolError("there is no such file.")
    files[path] = None
    if change.action == "delete":
        return f"Deleted {path}."
    target = resolved[change.move_to or change.path]
    if files[target]:
        raise ToolError(f"it cannot move to {target}, which exists already.")
    files[target] = old
    if change.hunks:
        _require_text(path, old.data)
        text = apply_hunks(Text.decode(old.data), change.hunks)
        files[target] = Content(text.encode(), old.status)
    return f"Updated {path}." if target == path else f"Moved {path} to {target}."


def _commit(directory: Directory, before: Files, after: Files) -> None:
    def put(path: Path, content: Content | None) -> None:
        if content:
            directory.save(path, content)
        else:
            directory.remove(path)

    with ExitStack() as undo:
        # Deletions go last, so that a crash in the middle of a move loses nothing.
        for path in sorted(after, key=lambda path: after[path] is None):
            if after[path] is before[path]:
                continue
            for parent in reversed(path.parents):
                if not directory.status(parent):
                    undo.callback(directory.prune, parent)
            put(path, after[path])
            undo.callback(put, path, before[path])
        undo.pop_all()


def number_lines(
    text: str, offset: int = 1, limit: int = 2000, column: int = 1, *, room: int = PAGE
) -> str:
    """Show up to `limit` lines from `offset`, in about `room` characters, and how to go on.

    A line that no page can hold is shown in parts, each starting at a `column`.
    """
    if not text:
        return "(empty)"
    total = text.count("\n") + (not text.endswith("\n"))
    if offset > total:
        raise ToolError(f"There is no line {offset}: the last is line {total}.")
    last = min(total, offset + min(limit, room) - 1)
    # Only \n ends a line, so the numbers agree with grep's and an editor's.
    lines = text.split("\n", last)[offset - 1 : last]
    lines[0] = lines[0][column - 1 :]
    rows: list[str] = []
    left = room
    for number, line in enumerate(lines, offset):
        row = f"{number}\t" + line.removesuffix("\r")
        if not rows and len(line) > room + 1:
            return (
                f"{number}\t{line[:room]}\n"
                f"[Line {number} goes on. Continue with offset={number}, column={column + room}.]"
            )
        if rows and len(row) > left:
            break
        rows.append(row)
        left -= len(row) + 1
    following = offset + len(rows)
    if following <= total:
        rows.append(f"[There are {total} lines. Continue with offset={following}.]")
    return "\n".join(rows)
