"""Keeps the index of the knowledge folders in step with their files, and searches it."""

import asyncio
import logging
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from trunkline.adapters.messages import Finding
from trunkline.agents.tools.tool import ToolError
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import digest
from trunkline.bot.features.search.index import FOLDER, Hit, Index, Part, Source
from trunkline.bot.features.search.sections import sections_of
from trunkline.bot.features.search.settings import Shelf, shelves_of
from trunkline.bot.services.documents import MAX_BYTES
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

MAX_FILES = 50_000
_MARKDOWN = (".md", ".markdown", ".mdx")
_PLAIN = (".txt", ".text", ".rst", ".adoc")
_PAGES = (".html", ".htm")
_KINDS = (*_MARKDOWN, *_PLAIN, *_PAGES, ".pdf", ".docx", ".doc", ".xlsx")
_BATCH = 200
_LONGEST_PAUSE = 30


@value_class
class Passage:
    """Holds one section of a document, as it was found or read."""

    shelf: Shelf
    path: str
    section: str
    anchor: str
    text: str

    @property
    def id(self) -> str:
        return f"{self.shelf.name}/{self.path}"

    @property
    def link(self) -> str:
        return self.shelf.link(self.path, self.anchor)


class Knowledge:
    def __init__(self, services: Services) -> None:
        config = services.config
        self.shelves = shelves_of(config)
        self._documents = services.documents
        self._redact = services.redact
        guarded = [it.folder for it in self.shelves.values() if it.settings.who or it.settings.at]
        # Bots that share a data folder each have their own.
        name = digest(sorted((it.name, it.folder) for it in self.shelves.values()), sorted(guarded))
        self._index = Index(config.data_dir / FOLDER / f"knowledge-1-{name}.db")
        self._hidden = (config.data_dir, config.workspace, *guarded)
        """Folders that are not for everyone, which a knowledge folder may contain."""
        self._refreshing = asyncio.Lock()
        self._fresh_until = 0.0

    async def search(self, query: str, shelves: Collection[str], limit: int) -> list[Passage]:
        await self.refresh()
        return [*map(self._passage, await self._index.search(query, shelves, limit))]

    async def read(self, id: str) -> list[Passage]:
        """Give a document's sections, by its shelf's name and its path."""
        await self.refresh()
        return [*map(self._passage, await self._index.parts_of(id))]

    async def refresh(self) -> None:
        """Take in what has changed. The longer a look at the folders takes, the longer it holds."""
        async with self._refreshing:
            is_there = await asyncio.to_thread(self._index.file.exists)
            if is_there and time.monotonic() < self._fresh_until:
                return
            began = time.monotonic()
            known, found = await self._index.sources(), await asyncio.to_thread(self._scan)
            self._fresh_until = began + min((time.monotonic() - began) * 20, _LONGEST_PAUSE)
            await self._index.update([], known.keys() - found.keys())
            batch = []
            for id, (file, stamp) in found.items():
                if id not in known or known[id].stamp != stamp:
                    batch.append(await self._source(id, file, stamp))
                if len(batch) == _BATCH or (
                    batch and file.suffix.lower() not in _MARKDOWN + _PLAIN
                ):
                    await self._index.update(batch)
                    batch = []
            await self._index.update(batch)

    async def check_up(self, name: str) -> list[Finding]:
        """Read a folder, and name each file that cannot be used."""
        await asyncio.to_thread(self._index.file.parents[1].mkdir, 0o700, True, True)
        await self.refresh()
        sources = await self._index.sources()
        own = {id.partition("/")[2]: it for id, it in sources.items() if id.startswith(f"{name}/")}
        links = await asyncio.to_thread(list, self._linked_folders(self.shelves[name].folder))
        skipped = [
            Finding(path, "warning", f"It is skipped. {each.problem}")
            for path, each in own.items()
            if each.problem
        ]
        count = len(own) - len(skipped)
        skipped += [Finding(it, "warning", "It is skipped, as a link to a folder.") for it in links]
        if count:
            return [Finding("", "ok", f"Files that are searched: {count:,}."), *skipped]
        return [Finding("", "warning", f"It has no file to search: {', '.join(_KINDS)}."), *skipped]

    def _scan(self) -> dict[str, tuple[Path, str]]:
        found: dict[str, tuple[Path, str]] = {}
        for shelf in self.shelves.values():
            for number, file in enumerate(self._files(shelf.folder)):
                if number == MAX_FILES:
                    logger.warning("knowledge.%s: only %d files are searched.", shelf.name, number)
                    break
                try:
                    status = file.stat()
                    stamp = f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"
                except OSError:  # reading it will say what is wrong
                    stamp = ""
                path = file.relative_to(shelf.folder).as_posix().encode(errors="replace").decode()
                found[f"{shelf.name}/{path}"] = file, stamp
        return found

    def _linked_folders(self, root: Path) -> Iterator[str]:
        for folder, inner, _ in self._walk(root):
            paths = (Path(folder, each) for each in inner)
            yield from (it.relative_to(root).as_posix() for it in paths if it.is_symlink())

    def _walk(self, root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
        hidden = {each.resolve() for each in self._hidden}
        for folder, inner, names in os.walk(root, onerror=_warn):
            shown = (each for each in inner if not each.startswith(".") and each != "node_modules")
            inner[:] = sorted(each for each in shown if Path(folder, each).resolve() not in hidden)
            yield folder, inner, names

    def _files(self, root: Path) -> Iterator[Path]:
        for folder, _, names in self._walk(root):
            for name in sorted(names):  # Word keeps a lock file beside each open document
                if name.lower().endswith(_KINDS) and not name.startswith((".", "~$")):
                    yield Path(folder, name)

    async def _source(self, id: str, file: Path, stamp: str) -> Source:
        name, _, path = id.partition("/")
        suffix = file.suffix.lower()
        try:
            data = await asyncio.to_thread(_read, file, self.shelves[name].folder, self._hidden)
            text = await self._documents.text_of(data, is_html=suffix in _PAGES)
        except (ToolError, OSError) as error:
            problem = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            logger.warning("knowledge.%s: %s is skipped. %s", name, path, problem)
            return Source(id, stamp, problem=problem)

        def parts() -> Iterator[Part]:
            for each in sections_of(self._redact(text), has_headings=suffix not in _PLAIN):
                anchor = each.anchor if suffix in _MARKDOWN else ""
                if suffix == ".pdf" and each.anchor.startswith("page-"):
                    anchor = each.anchor.replace("-", "=", 1)
                about = {"section": " > ".join(each.headings), "anchor": anchor}
                title = f"{PurePosixPath(path).with_suffix('')} {about['section']}"
                yield Part(each.text, about, title, tags=[name])

        return Source(id, stamp, await asyncio.to_thread(list, parts()))

    def _passage(self, hit: Hit) -> Passage:
        name, _, path = hit.source.partition("/")
        section, anchor = hit.about["section"], hit.about["anchor"]
        return Passage(self.shelves[name], path, section, anchor, hit.text)


def _read(file: Path, root: Path, hidden: Collection[Path]) -> bytes:
    size = file.stat().st_size  # first, since for a loop of links `resolve` raises no OSError
    real, root = file.resolve(), root.resolve()
    if not real.is_relative_to(root):
        raise ToolError("It is a link that leads out of the folder.")
    if file.is_symlink():
        inside = real.relative_to(root)
        above = {root / each for each in inside.parents[:-1]}
        # Kubernetes mounts each file as a link into a folder whose name starts with two dots.
        is_hidden = any(part[0] == "." and part[:2] != ".." for part in inside.parts)
        if is_hidden or any(each.resolve() in above for each in hidden):
            raise ToolError("It is a link to a file that is hidden, or not for the same people.")
    if size > MAX_BYTES or not file.is_file():
        raise ToolError(f"It is not a file of up to {MAX_BYTES // 2**20} MiB.")
    return file.read_bytes()


def _warn(error: OSError) -> None:
    logger.warning("The knowledge folder %s cannot be read: %s.", error.filename, error.strerror)
