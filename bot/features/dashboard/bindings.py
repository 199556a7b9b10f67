"""Reads the binding tree: every place that has a binding, and what wins there."""

import time
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from pathlib import Path

from trunkline.adapters.platforms import spell_id
from trunkline.bindings.delivery import GLOBAL
from trunkline.bindings.kinds import CWD, KINDS, MODEL, Kind
from trunkline.bindings.levels import LEVELS, Level, Position
from trunkline.bindings.resolver import Hit, Resolution
from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import Options
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.viewer import Viewer
from trunkline.bot.operations.bindings import BindingReport
from trunkline.bot.operations.naming import NAME_HINT, Directory
from trunkline.bot.operations.sessions import NoSuchSession
from trunkline.bot.services.services import Services

_PAGE = 50
_SECONDS = 5
"""How long a page goes on looking for places that its viewer may see."""


@value_class
class Cell:
    """Describes one kind of binding at one place."""

    value: str
    winner: Hit | None
    set_here: bool
    losers: list[tuple[str, Hit]]
    """What is bound at this very place, and does not hold."""


@value_class
class Node:
    at: str
    level: Level
    depth: int
    cells: Mapping[str, Cell]


class BindingTree:
    def __init__(self, services: Services) -> None:
        self._directory = Directory(services)
        self._bindings = services.bindings
        self._workspace = services.config.workspace
        self._report = BindingReport(services)

    async def page(self, asked: Parameters) -> dict[str, object]:
        bindings, viewer, typed = self._bindings, asked.viewer, asked.key("at")
        named = [id for id in await self._report.named(typed) if await _may_see(viewer, id)]
        if typed and not named:
            places, more, skip = [await self._typed_place(typed, viewer)], "", 0
        else:
            places, more, skip = await self._bound_places(asked, named)
            places += map(Position.parse, named)
        paths = {_path(place) for place in places}
        branches = {(GLOBAL,), *(path[: end + 1] for path in paths for end in range(len(path)))}
        now = await bindings.at(Position(), Options())
        return {
            "typed": typed,
            "more": more,
            "skip": skip,
            "nodes": [await self._node(path, viewer) for path in sorted(branches)],
            "agents": {
                name: self._cell(MODEL, bindings.for_agent(now, name).resolved[MODEL], "global")
                for name in bindings.main_agents
            },
            "parent": now.agent,
            "subagents": {
                name: await bindings.subagent_model(name, now.agent) for name in bindings.subagents
            },
        }

    async def _typed_place(self, typed: str, viewer: Viewer) -> Position:
        """Answer alike for a place that does not exist and for one that they may not see."""
        id = self._directory.as_id(typed)
        Position.parse(id)
        if not (viewer.oversees or (":" in id and await _may_see(viewer, id)) or id == GLOBAL):
            raise NoSuchSession(f"There is no place {typed} that you may see. {NAME_HINT}")
        return (await self._report.in_force(id)).position

    async def _bound_places(
        self, asked: Parameters, among: list[str]
    ) -> tuple[list[Position], str, int]:
        """List the places of the next slots, and say where to go on if more may follow.

        That is after the last slot shown. If time ran out, it is also past so many others, which
        are counted because the viewer may not learn their names.
        """
        last, skip, passed = asked.key("after"), asked.number("skip", 0), 0
        places: list[Position] = []
        deadline = time.monotonic() + _SECONDS
        async with aclosing(self._report.slots(last, among)) as slots:
            async for slot in slots:
                at, passed = slot.partition(" ")[0], passed + 1
                if passed <= skip:
                    continue
                if await _may_see(asked.viewer, at):
                    if len(places) == _PAGE:
                        return places, last, 0
                    places.append(Position.parse(at))
                    last, skip, passed = slot, 0, 0
                elif time.monotonic() > deadline:
                    return places, last, passed
        return places, "", 0

    async def _node(self, path: tuple[str, ...], viewer: Viewer) -> Node:
        position = Position.parse(spell_id(path[-1]))
        now = await self._bindings.at(position, Options())
        level = position.finest
        cell = partial(self._cell, level=level, whole_paths=viewer.oversees)
        cells = {name: cell(kind, now.resolved[kind]) for name, kind in KINDS.items()}
        return Node(path[-1], level, len(path) - 1, cells)

    def _cell(
        self, kind: Kind, resolution: Resolution, level: Level, whole_paths: bool = False
    ) -> Cell:
        label = partial(self._label, kind, whole_paths)
        lost = [h for h in resolution.hits if h.level == level and h is not resolution.winner]
        return Cell(
            value=label(resolution.value),
            winner=resolution.winner,
            set_here=resolution.level == level,
            losers=[(label(hit.binding.value), hit) for hit in lost],
        )

    def _label(self, kind: Kind, whole_paths: bool, value: str) -> str:
        if kind is CWD and Path(value).is_relative_to(self._workspace):
            return str(Path(value).relative_to(self._workspace.parent))
        return Path(value).name if kind is CWD and not whole_paths else value


async def _may_see(viewer: Viewer, at: str) -> bool:
    return viewer.oversees or at == GLOBAL or await viewer.sight(at) != "nothing"


def _path(position: Position) -> tuple[str, ...]:
    return tuple(key for level in LEVELS if (key := position.key(level)))
