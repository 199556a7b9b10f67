"""Loads agent and skill files as they change, and stores each text as a numbered revision."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from trunkline.agents.agent import Agent
from trunkline.agents.files import (
    BUILT_IN,
    markdown_files,
    read_agent,
)
from trunkline.agents.foreign import Installed
from trunkline.agents.frontmatter import read_text
from trunkline.agents.skills import Skill, parse_skill, skill_files
from trunkline.bindings.errors import ConfigError
from trunkline.bot.config.load import Config
from trunkline.bot.engine.posts import digest
from trunkline.bot.errors import BadCommand
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import KEEP, Record, retry_conflicts
from trunkline.bot.store.writes import Write

logger = logging.getLogger(__name__)

_REVISIONS = Record("revision/", str, erase=KEEP)
"""Under `KIND/NAME/`, each number holds a text. `count`, `last` and `text-DIGEST` hold numbers."""


_Stamp = tuple[Path, int, int]
"""A file, when it changed, and its size."""


class Definitions:
    """Keeps `agents` and `skills` up to date in place, so whoever holds them sees each reload."""

    def __init__(
        self,
        config: Config,
        store: Store,
        check: Callable[[Agent, Path], None],
        installed: Installed,
    ) -> None:
        self.agents: dict[str, Agent] = {}
        self.skills: dict[str, Skill] = {}
        # Without a config, the current directory's agents/ and skills/ are some other project's.
        self._folder = config.folder if config.file else None
        self._default = config.tables.bot.agent
        self._store = store
        self._check = check
        self._installed = installed
        self._warnings: dict[str, str] = {}
        self._built_in = {("agent", path.stem): (path, 0, 0) for path in markdown_files(BUILT_IN)}
        self._loaded: dict[tuple[str, str], _Stamp] = {}
        self._scanning = asyncio.Lock()
        self._next_scan: asyncio.Task[None] | None = None
        self._scanned = False

    @property
    def warnings(self) -> list[str]:
        """Say what is passed over in files that were written for other programs."""
        return [warning for name in self.agents if (warning := self._warnings.get(name))]

    def read(self, *, strictly: bool = False) -> bool:
        """Read the agents' files without the store. False if one needs its last good revision.

        Read `strictly`, such a file raises its `ConfigError` instead.
        """
        try:
            for (kind, name), (path, *_) in self._scan().items():
                if kind == "agent":
                    self.agents[name], self._warnings[name] = self.parse(path, read_text(path))
        except ConfigError:
            if strictly:
                raise
            self.agents.clear()
        return bool(self.agents)

    def refresh(self) -> Awaitable[None]:
        """Start taking in what has changed. At first, a file with no good text is an error."""
        if not self._next_scan:  # all who ask before a scan begins can share it
            self._next_scan = asyncio.create_task(self._rescan())
        return asyncio.shield(self._next_scan)

    async def store_again(self) -> None:
        """Number and store every file again, for a store that may have lost them."""
        async with self._scanning:
            self._loaded = {key: (path, -1, -1) for key, (path, *_) in self._loaded.items()}
        await self.refresh()

    async def _rescan(self) -> None:
        async with self._scanning:
            self._next_scan = None
            found = await asyncio.to_thread(self._scan)
            for (kind, name), stamp in found.items():
                if self._loaded.get((kind, name)) != stamp:
                    await self._load(kind, name, stamp[0])
                    self._loaded[kind, name] = stamp
            for kind, name in self._loaded.keys() - found.keys():
                del self._loaded[kind, name]
                if kind == "skill":
                    self.skills.pop(name, None)
                elif name != self._default:
                    self.agents.pop(name, None)
            self._scanned = True

    async def revision(self, name: str, number: int) -> Agent:
        text = await _REVISIONS.get(self._store, f"agent/{name}/{number}")
        if text is None:
            count = await _REVISIONS.get(self._store, f"agent/{name}/count") or 0
            raise BadCommand(f"The agent {name} has revisions 1 to {count}, and no {number}.")
        agent, _ = self.parse(Path(f"revision {number}", f"{name}.md"), text)
        return replace(agent, revision=number)

    def _scan(self) -> dict[tuple[str, str], _Stamp]:
        files: dict[tuple[str, str], Path] = {}
        if self._folder:
            own = markdown_files(self._folder / "agents")
            files |= {("agent", path.stem.lower()): path for path in own}
            try:
                skills = skill_files(self._folder / "skills")
                files |= {("skill", name): path for name, path in skills.items()}
            except ConfigError:
                if not self._scanned:
                    raise
                files |= {key: s[0] for key, s in self._loaded.items() if key[0] == "skill"}
        stamps = dict(self._built_in)
        for key, path in files.items():
            try:
                status = path.stat()
                stamps[key] = (path, status.st_ctime_ns, status.st_size)
            except OSError:  # reading it will say what is wrong
                stamps[key] = (path, 0, 0)
        return stamps

    async def _load(self, kind: str, name: str, path: Path) -> None:
        try:
            await self._take(kind, name, path, await asyncio.to_thread(read_text, path))
        except ConfigError as error:
            if not self._scanned and not await self._fall_back(kind, name, path):
                raise
            known = name in (self.skills if kind == "skill" else self.agents)
            then = "Its last good revision stays in force." if known else "It is left out."
            logger.error("%s %s", error, then)

    async def _take(self, kind: str, name: str, path: Path, text: str) -> None:
        file = f"{kind}/{name}"
        if kind == "skill":
            self.skills[name] = parse_skill(name, path, text)
            await retry_conflicts(partial(self._number, file, text))
        else:
            agent, self._warnings[name] = self.parse(path, text)
            if self._warnings[name]:
                logger.warning("%s", self._warnings[name])
            revision = await retry_conflicts(partial(self._number, file, text))
            self.agents[name] = replace(agent, revision=revision)

    async def _fall_back(self, kind: str, name: str, path: Path) -> bool:
        """Take the file's last good revision instead, and say whether there is one."""
        if last := await _REVISIONS.get(self._store, f"{kind}/{name}/last"):
            text = await _REVISIONS.get(self._store, f"{kind}/{name}/{last}")
            with suppress(ConfigError):  # the config that it fitted may have changed too
                await self._take(kind, name, path, text or "")
                return True
        return False

    def parse(self, path: Path, text: str) -> tuple[Agent, str]:
        """Read and check an agent, without installing it. A warning may come with it."""
        agent, warning = read_agent(path, text, self._installed)
        self._check(agent, path)
        return agent, warning

    async def _number(self, file: str, text: str) -> int:
        """Return the number of the revision that has this text, and store it if it is new."""
        names = [f"{file}/{part}" for part in (f"text-{digest(text)}", "count", "last")]
        found = await self._store.get([_REVISIONS.key(name) for name in names])
        by_text, count, last = (_REVISIONS.find(found, name) for name in names)
        number = by_text.value or str(int(count.value or 0) + 1)
        writes: list[Write] = []
        if last.value != number:
            writes.append(_REVISIONS.put(last.name, number))
        if not by_text.value:
            writes += [*count.put(number), _REVISIONS.put(by_text.name, number)]
            writes.append(_REVISIONS.put(f"{file}/{number}", text))
        if writes:
            await self._store.commit(writes)
        return int(number)
