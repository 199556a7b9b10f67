"""Reads the binding tree: every place that has a binding, and what wins there."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trunkline.adapters.platforms import spell_id
from trunkline.bindings.delivery import GLOBAL
from trunkline.bindings.kinds import CWD, KINDS, MODEL, Kind
from trunkline.bindings.levels import LEVELS, Level, Position
from trunkline.bindings.resolver import Hit, Resolution
from trunkline.bot.engine.work import Options
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.bindings import BindingReport
from trunkline.bot.services.binding_editor import explain
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.services import Services

_PAGE = 100


@dataclass(frozen=True, slots=True)
class Cell:
    """Describes one kind of binding at one place."""

    value: str
    winner: Hit | None
    set_here: bool
    losers: list[tuple[str, Hit]]
    """What is bound at this very place, and does not hold."""
    why: str


@dataclass(frozen=True, slots=True)
class Node:
    at: str
    level: Level
    depth: int
    cells: Mapping[str, Cell]


class BindingTree:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._bindings = services.bindings
        self._workspace = services.config.workspace
        self._report = BindingReport(services)

    async def page(self, asked: Parameters) -> dict[str, object]:
        bindings, typed = self._bindings, asked.key("at")
        if typed:
            places, more = [(await self._report.in_force(typed)).position], ""
        else:
            places, more = await self._bound_places(asked.key("after"))
        paths = {_path(place) for place in places}
        branches = {(GLOBAL,), *(path[: end + 1] for path in paths for end in range(len(path)))}
        now = await bindings.at(Position(), Options())
        return {
            "typed": typed,
            "more": more,
            "nodes": [await self._node(path) for path in sorted(branches)],
            "agents": {
                name: self._cell(MODEL, bindings.for_agent(now, name).resolved[MODEL], "global")
                for name in bindings.main_agents
            },
            "parent": now.agent,
            "subagents": {
                name: await bindings.subagent_model(name, now.agent) for name in bindings.subagents
            },
        }

    async def _bound_places(self, after: str) -> tuple[list[Position], str]:
        """List the places of the next slots, and give the last slot if more follow."""
        stored = await self._store.scan(BINDINGS.prefix, after and BINDINGS.key(after), _PAGE + 1)
        slots = {key.removeprefix(BINDINGS.prefix) for key in stored}
        ahead = sorted(slots | {slot for slot in self._bindings.configured if slot > after})
        places = [Position.parse(slot.partition(" ")[0]) for slot in ahead[:_PAGE]]
        return places, ahead[_PAGE - 1] if len(ahead) > _PAGE else ""

    async def _node(self, path: tuple[str, ...]) -> Node:
        position = Position.parse(spell_id(path[-1]))
        now = await self._bindings.at(position, Options())
        level = position.finest
        cells = {name: self._cell(kind, now.resolved[kind], level) for name, kind in KINDS.items()}
        return Node(path[-1], level, len(path) - 1, cells)

    def _cell(self, kind: Kind, resolution: Resolution, level: Level) -> Cell:
        label = partial(self._label, kind)
        lost = [h for h in resolution.hits if h.level == level and h is not resolution.winner]
        return Cell(
            value=label(resolution.value),
            winner=resolution.winner,
            set_here=resolution.level == level,
            losers=[(label(hit.binding.value), hit) for hit in lost],
            why=explain(resolution, label),
        )

    def _label(self, kind: Kind, value: str) -> str:
        if kind is CWD and Path(value).is_relative_to(self._workspace):
            return str(Path(value).relative_to(self._workspace.parent))
        return value


def _path(position: Position) -> tuple[str, ...]:
    return tuple(key for level in LEVELS if (key := position.key(level)))
