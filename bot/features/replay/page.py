"""Writes the page that puts a replay's answers side by side. It is one file, with no script."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from jinja2 import Environment, PackageLoader, StrictUndefined

from trunkline.adapters.terminal.text import harmless
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.replay.rows import Row
from trunkline.bot.services.budgets.money import show


class Page:
    """Keeps rows in a temporary file, since the summary that goes above them comes last."""

    def __init__(self, path: Path, rows: IO[str], zone: tzinfo) -> None:
        self._path = path
        self._rows = rows
        templates = Environment(
            loader=PackageLoader("trunkline.bot.features.replay", ""),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=lambda value: harmless(value) if type(value) is str else value,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["money"] = show
        templates.filters["moment"] = lambda at: f"{datetime.fromtimestamp(at, zone):%F %R %Z}"
        self._macros = vars(templates.get_template("page.html").module)

    def add(self, row: Row) -> None:
        self._rows.write(self._macros["turn"](row))

    def write(self, summary: Iterable[str]) -> None:
        self._rows.seek(0)
        with _opened(self._path, "w") as file:
            file.write(self._macros["top"](summary))
            shutil.copyfileobj(self._rows, file)
            file.write(self._macros["bottom"]())


@contextmanager
def open_page(path: Path, zone: tzinfo) -> Iterator[Page]:
    """Check that the file can be written before any money is spent, and leave it as it is."""
    with _opened(path, "a"):
        pass
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as rows:
        yield Page(path, rows, zone)


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[IO[str]]:
    def for_its_owner(name: str, flags: int) -> int:
        return os.open(name, flags, 0o600)  # it holds people's words

    try:
        with open(path, mode, encoding="utf-8", errors="replace", opener=for_its_owner) as file:
            yield file
    except OSError as error:
        raise BadCommand(f"--html cannot write {path}: {error.strerror}.") from None
