"""The binding tree: every place that has a binding, and what wins there."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trunkline.bindings.delivery import GLOBAL
from trunkline.bindings.kinds import CWD, KINDS, MODEL, Kind
from trunkline.bindings.levels import LEVELS, Level, Position
from trunkline.bindings.resolver import Hit, Resolution
from trunkline.bot.engine.work import Options
from trunkline.bot.features.dashboard.query import Query
from trunkline.bot.operations.bindings import in_force
from trunkline.bot.services.binding_editor import explain
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.services import Services

_PAGE = 100


@dataclass(frozen=True, slots=True)
class Cell:
    """One kind at one place."""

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


async def bindings_page(parts: Services, query: Query) -> dict[str, object]:
    choices, typed = parts.choices, query.key("at")
    if typed:
        places, more = [(await in_force(parts, typed)).position], ""
    else:
        places, more = await _bound_places(parts, query.key("after"))
    paths = {_path(place) for place in places}
    branches = {(GLOBAL,), *(path[: end + 1] for path in paths for end in range(len(path)))}
    now = await choices.at(Position(), Options())
    return {
        "typed": typed,
        "more": more,
        "nodes": [await _node(parts, path) for path in sorted(branches)],
        "agents": {
            name: _cell(parts, MODEL, choices.for_agent(now, name).resolved[MODEL], "global")
            for name in choices.main_agents
        },
        "parent": now.agent,
        "subagents": {
            name: await choices.subagent_model(name, now.agent) for name in choices.subagents
        },
    }


async def _bound_places(parts: Services, after: str) -> tuple[list[Position], str]:
    """The places of the next slots, and the slot after which more follow, if any do."""
    stored = await parts.store.scan(BINDINGS, after and BINDINGS + after, _PAGE + 1)
    slots = {key.removeprefix(BINDINGS) for key in stored}
    ahead = sorted(slots | {slot for slot in parts.choices.configured if slot > after})
    places = [Position.parse(slot.partition(" ")[0]) for slot in ahead[:_PAGE]]
    return places, ahead[_PAGE - 1] if len(ahead) > _PAGE else ""


def _path(position: Position) -> tuple[str, ...]:
    return tuple(key for level in LEVELS if (key := position.key(level)))


async def _node(parts: Services, path: tuple[str, ...]) -> Node:
    position = Position.parse(path[-1])
    now = await parts.choices.at(position, Options())
    level = position.finest
    cells = {name: _cell(parts, kind, now.resolved[kind], level) for name, kind in KINDS.items()}
    return Node(path[-1], level, len(path) - 1, cells)


def _cell(parts: Services, kind: Kind, resolution: Resolution, level: Level) -> Cell:
    label = partial(_label, parts, kind)
    lost = [hit for hit in resolution.hits if hit.level == level and hit is not resolution.winner]
    return Cell(
        value=label(resolution.value),
        winner=resolution.winner,
        set_here=resolution.level == level,
        losers=[(label(hit.binding.value), hit) for hit in lost],
        why=explain(resolution, label),
    )


def _label(parts: Services, kind: Kind, value: str) -> str:
    workspace = parts.config.workspace
    if kind is CWD and Path(value).is_relative_to(workspace):
        return str(Path(value).relative_to(workspace.parent))
    return value
