"""Confines file operations to one directory.

A path is first resolved and checked, and then opened one part at a time without following
symlinks. So a link that is swapped in after the check makes the open fail rather than escape.
"""

import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from trunkline.agents.tools.tool import ToolError
from trunkline.agents.tools.workspace.text import MAX_FILE
from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class

# O_PATH needs no right to list a directory, but only Linux has it.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@value_class
class Content:
    data: bytes
    status: os.stat_result | None = None
    """Of the file whose mode and owner it keeps."""


@contextmanager
def open_directory(path: Path, *, create: int | None = None) -> Iterator[int]:
    """Open an absolute path that has no symlink in it. `create` is a mode for new parts."""
    descriptor = os.open("/", _PASS_THROUGH)
    try:
        for part in path.parts[1:]:
            try:
                child = os.open(part, _PASS_THROUGH, dir_fd=descriptor)
            except FileNotFoundError:
                if create is None:
                    raise
                with suppress(FileExistsError):
                    os.mkdir(part, create, dir_fd=descriptor)
                child = os.open(part, _PASS_THROUGH, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = child
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def explained(subject: object) -> Iterator[None]:
    """Turn the system's errors into ones that a model can read."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{subject}: {error.strerror or error}.") from None


def check_cwd(path: Path, *, create: bool) -> None:
    """Make sure that an absolute path is a directory that no symlink leads to."""
    with explained(f"The working directory {path} cannot be used"):
        if Path(os.path.realpath(path)) != path:
            raise OSError("its path holds a symlink or '..'; give the real path")
        with open_directory(path, create=0o700 if create else None):
            pass


class Directory:
    """Reads and writes under one root. Its methods block, and take paths from `resolve`."""

    def __init__(self, root: Path, hidden: Sequence[Path] = ()) -> None:
        self.root = root
        self._hidden = [path.relative_to(root) for path in hidden if path.is_relative_to(root)]
        # A hard link, or another letter case on macOS, is another name for the same file.
        self._identities = [(root / path).stat() for path in self._hidden if (root / path).exists()]

    def resolve(self, path: str) -> Path:
        """Say where a model's path leads, relative to the root."""
        try:
            real = Path(os.path.realpath(self.root / from_home(path)))
        except (OSError, ValueError, RecursionError):
            raise ToolError(f"{path!r} is not a path that can be followed.") from None
        if not real.is_relative_to(self.root):
            raise ToolError(
                f"{path} leads outside the working directory, which tools cannot leave."
            )
        relative = real.relative_to(self.root)
        if any(map(self._is_hidden, (relative, *relative.parents))):
            raise ToolError(f"{path} is part of the bot's config or data, which tools cannot use.")
        return relative

    def status(self, path: Path) -> os.stat_result | None:
        """Look up what is at a path, if anything."""
        with explained(path), suppress(FileNotFoundError), self._parent(path) as parent:
            return os.stat(path.name or ".", dir_fd=parent, follow_symlinks=False)
        return None

    def is_directory(self, path: Path) -> bool:
        status = self.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def entries(self, path: Path) -> list[tuple[str, str]]:
        """List a directory in order, with `/` for a directory, `` for a file, or `@` for others."""
        with (
            explained(path),
            self._open(path, os.O_DIRECTORY) as opened,
            os.scandir(opened) as scan,
        ):
            return sorted(
                (entry.name, _kind(entry))
                for entry in scan
                if not (self._hidden and self._is_hidden(path / entry.name))
            )

    def load(self, path: Path, limit: int = MAX_FILE) -> Content:
        with explained(path), self._open(path) as opened:
            status = os.fstat(opened)
            if stat.S_ISDIR(status.st_mode):
                raise ToolError(f"{path} is a directory.")
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{path} is not a regular file.")
            if limit < min(status.st_size, MAX_FILE):
                raise ToolError(f"{path} has {status.st_size:,} bytes, and the limit is {limit:,}.")
            if status.st_size > MAX_FILE:
                raise ToolError(f"{path} is over 20 MiB, the limit for file tools. Use the shell.")
            with os.fdopen(opened, "rb", closefd=False) as file:
                return Content(file.read(status.st_size), status)

    def save(self, path: Path, content: Content) -> None:
        """Replace a file in one step, so that a crash leaves either the old one or the new."""
        draft = f".trunkline-{secrets.token_hex(8)}"
        with explained(path), self._parent(path, create=0o777) as parent:
            exists = os.access(path.name, os.F_OK, dir_fd=parent)
            if exists and not os.access(path.name, os.W_OK, dir_fd=parent):
                raise ToolError(f"{path} is read-only.")
            mode = 0o600 if content.status else 0o666
            opened = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
            try:
                _fill(opened, content)
                os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                os.unlink(draft, dir_fd=parent)
                raise

    def remove(self, path: Path) -> None:
        with explained(path), self._parent(path) as parent:
            os.unlink(path.name, dir_fd=parent)

    def prune(self, path: Path) -> None:
        """Remove a directory if it is there and empty."""
        with suppress(OSError), self._parent(path) as parent:
            os.rmdir(path.name, dir_fd=parent)

    def _is_hidden(self, path: Path) -> bool:
        if path in self._hidden:
            return True
        with suppress(OSError):
            return any(os.path.samestat((self.root / path).lstat(), s) for s in self._identities)
        return False

    def _parent(self, path: Path, create: int | None = None) -> AbstractContextManager[int]:
        return open_directory(self.root / path.parent, create=create)

    @contextmanager
    def _open(self, path: Path, flags: int = 0) -> Iterator[int]:
        flags |= os.O_RDONLY | os.O_NOFOLLOW | os.O_NOCTTY | os.O_NONBLOCK  # a FIFO would block
        with self._parent(path) as parent:
            opened = os.open(path.name or ".", flags, dir_fd=parent)
        try:
            yield opened
        finally:
            os.close(opened)


def _kind(entry: os.DirEntry[str]) -> str:
    if entry.is_dir(follow_symlinks=False):
        return "/"
    return "" if entry.is_file(follow_symlinks=False) else "@"


def _fill(opened: int, content: Content) -> None:
    with os.fdopen(opened, "wb") as file:
        file.write(content.data)
        file.flush()
        if content.status:
            with suppress(OSError):  # only root may give a file away
                os.fchown(opened, content.status.st_uid, content.status.st_gid)
            os.fchmod(opened, stat.S_IMODE(content.status.st_mode))
        os.fsync(opened)
