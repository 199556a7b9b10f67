"""Knows what can be bound in this bot, and finds what is in force at a position."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from trunkline.agents.agent import Agent
from trunkline.agents.models.catalog import Catalog
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import BindingError, nearest
from trunkline.bindings.kinds import (
    AGENT,
    CWD,
    EVERY_AGENT,
    KINDS,
    MODEL,
    Binding,
    Kind,
    submodel_slot,
)
from trunkline.bindings.levels import Position
from trunkline.bindings.paths import from_home
from trunkline.bindings.resolver import Bindings, Resolution
from trunkline.bindings.roles import Role
from trunkline.bot.config.load import Config
from trunkline.bot.engine.work import Options, Origin
from trunkline.bot.services.definitions import Definitions
from trunkline.bot.services.sessions import SETUPS, Setup
from trunkline.bot.store.protocol import Records, all_records
from trunkline.bot.store.record import KEEP, Record

BINDINGS = Record("binding/", Binding, erase=KEEP)
"""By slot. Decode them with `read_binding`."""


@dataclass(slots=True)
class InForce:
    """Holds what the next turn at a position will use. `/model` reports from the same value."""

    position: Position
    bindings: Bindings
    resolved: Mapping[Kind, Resolution]
    agent: str
    setup: Setup
    pinned: Agent | None
    """The revision that the session keeps to, whenever that agent is in force."""
    definition: Agent | None = None
    """The agent as it will answer."""
    records: Mapping[str, bytes] = field(default_factory=dict)
    """The bindings as they were read. Another version may encode the same one differently."""

    @property
    def model(self) -> str:
        return self.resolved[MODEL].value

    @property
    def cwd(self) -> Path:
        return Path(self.resolved[CWD].value)


class BindingReader:
    """Resolves bindings against this bot's agents, models, directories and store."""

    def __init__(
        self, config: Config, definitions: Definitions, catalog: Catalog, records: Records
    ) -> None:
        self._config = config
        self._definitions = definitions
        self._agents = definitions.agents
        self.catalog = catalog
        self._records = records

    def load(self) -> None:
        """Check and take in what the config binds. Call it once the agents' files are read."""
        table, catalog = self._config.tables.bot, self.catalog
        self.default_agent = self._checked(AGENT, table.agent, "bot.agent")
        self.models = list(catalog.entries)
        """What members choose among."""
        self.default_model = self._checked(MODEL, table.model or catalog.default(), "bot.model")
        self.models = list(dict.fromkeys([self.default_model, *self.models]))
        self.configured = self._read_configured()

    @property
    def main_agents(self) -> list[str]:
        return sorted([name for name, agent in self._agents.items() if agent.mode != "subagent"])

    @property
    def subagents(self) -> list[str]:
        return sorted(name for name, agent in self._agents.items() if agent.mode != "primary")

    async def at(self, position: Position, options: Options) -> InForce:
        await self._definitions.refresh()
        own, *_ = keys = _keys(position, tuple(self.main_agents))
        found = await self._records.get(keys)
        setup = SETUPS.decode(found.pop(own)) if own in found else Setup()
        pinned = await self._definitions.revision(*setup.pin) if setup.pin else None
        bindings = Bindings(self.configured, _decoded(found))
        now = InForce(position, bindings, {}, "", setup, pinned, records=found)
        return self.rebound(now, bindings, options)

    def rebound(self, now: InForce, bindings: Bindings, options: Options) -> InForce:
        """Work out what would be in force at the same position under these bindings."""
        position = now.position
        defaults = {
            AGENT: options.agent or self.default_agent,
            CWD: options.cwd or str(self.home(position.delivery)),
        }
        resolved = {
            kind: bindings.resolve(kind, position, default=value, exists=partial(self.exists, kind))
            for kind, value in defaults.items()
        }
        agent = resolved[AGENT].value
        return self.for_agent(replace(now, bindings=bindings, resolved=resolved), agent)

    def for_agent(self, now: InForce, agent: str) -> InForce:
        """Resolve the model for an agent, whose file and own global binding both count."""
        pinned = now.pinned and now.pinned.name == agent
        definition = now.pinned if pinned else self._agents.get(agent)
        own = self._named(definition.model) if definition else None
        model = now.bindings.resolve(
            MODEL,
            now.position,
            agent=agent,
            default=own or self.default_model,
            exists=partial(self.exists, MODEL),
        )
        resolved = {**now.resolved, MODEL: model}
        return replace(now, resolved=resolved, agent=agent, definition=definition)

    async def subagent_model(self, subagent: str, parent: str) -> tuple[str, str]:
        """Choose a subagent's model, and name the rule that chose it."""
        slots = [submodel_slot(subagent), submodel_slot(EVERY_AGENT)]
        slots += [slot for _, slot in MODEL.stack(Position(), parent)]
        found = await self._records.get([BINDINGS.key(slot) for slot in slots])
        return Bindings(self.configured, _decoded(found)).subagent_model(
            subagent,
            declared=self._named(self._agents[subagent].model),
            parent=parent,
            default=self.default_model,
            exists=partial(self.exists, MODEL),
        )

    async def everything(self) -> Bindings:
        return Bindings(self.configured, await stored_bindings(self._records))

    def binding(self, kind: Kind, value: str, by: str) -> Binding:
        return Binding(value, by=by, listed=kind is MODEL and value in self.catalog.entries)

    def exists(self, kind: Kind, binding: Binding) -> bool:
        value = binding.value
        if kind is AGENT:
            return value in self.main_agents
        if kind is MODEL:
            return value in self.models if binding.listed else bool(self.catalog.canonical(value))
        # It was a real path when it was bound. A link put there since could lead anywhere.
        return Path(value).is_dir() and str(Path(value).resolve()) == value

    def canonical(self, kind: Kind, typed: str) -> str:
        """Find the agent or model that a typed name means. The error offers the nearest."""
        if kind is AGENT:
            if typed.lower() in self.main_agents:
                return typed.lower()
            if typed.lower() in self.subagents:
                raise BindingError(f"{typed} is a subagent, which only other agents can call.")
            raise BindingError(f"There is no agent {typed}. {nearest(typed, self.main_agents)}")
        if name := self.catalog.canonical(typed):
            return next((each for each in self.models if each.lower() == name.lower()), name)
        raise BindingError(f"There is no model {typed}. {self.nearest_model(typed)}")

    def nearest_model(self, typed: str) -> str:
        names = [*self.models, *(e.alias for e in self.catalog.entries.values() if e.alias)]
        if names:
            return nearest(typed, names)
        fault = self.catalog.unknown_provider(typed)
        return f"There is {fault}" if fault else "Write it as PROVIDER/NAME."

    def role(self, kind: Kind, value: str) -> Role:
        """Return the least role that may use an agent or a model."""
        if kind is AGENT:
            return self._agents[value].role
        entry = self.catalog.entries.get(value) if kind is MODEL else None
        return entry.role if entry else "member"

    def label(self, kind: Kind, value: str) -> str:
        return self.catalog.label(value) if kind is MODEL else value

    def labeller(self, kind: Kind, origin: Origin) -> Callable[[str], str]:
        """Give the function that labels values for someone. A chat gets no path of the server's."""
        if kind is not CWD or origin.operator or not origin.place:
            return partial(self.label, kind)
        home, workspace = self.home(origin.delivery), self._config.workspace
        known = {home: "this chat's own folder", workspace: "the bot's workspace"}
        bases = [home, *(each.parent for each in self._config.shared_dirs), workspace]

        def label(value: str) -> str:
            path = Path(value)
            inside = (str(path.relative_to(base)) for base in bases if path.is_relative_to(base))
            return known.get(path) or next(inside, path.name)

        return label

    def home(self, delivery: DeliveryId | None) -> Path:
        """Return a channel's own directory."""
        if delivery is None:
            return self._config.workspace
        return _home(self._config.workspace, delivery.adapter or "local", delivery.channel)

    def _named(self, model: object) -> str | None:
        return self.catalog.canonical(model) if isinstance(model, str) else None

    def _read_configured(self) -> dict[str, Binding]:
        config = self._config
        bindings: dict[str, Binding] = {}
        for number, table in enumerate(config.tables.bindings, 1):
            position, for_agent = Position.parse(table.at), table.for_agent or self.default_agent
            agent = self._checked(AGENT, for_agent, f"bindings.{number}.for_agent")
            for kind in KINDS.values():
                key, typed = f"bindings.{number}.{kind.name}", getattr(table, kind.name)
                if not typed:
                    continue
                try:
                    slot = kind.slot(position, position.finest, agent, locked=table.lock)
                except BindingError as error:
                    raise config.error(key, str(error)) from None
                if slot in bindings:
                    raise config.error(key, f"{table.at} already has one. Remove either.")
                bindings[slot] = Binding(self._checked(kind, typed, key), locked=table.lock)
        return bindings

    def _checked(self, kind: Kind, typed: str, key: str) -> str:
        """Find what a value in the config means, or blame its key."""
        config = self._config
        if kind is CWD:
            path = (config.folder / from_home(typed)).resolve()
            if not path.is_dir():
                raise config.error(key, f"{path} is not a directory. Make it first.")
            if config.store_file.is_relative_to(path):
                raise config.error(key, f"{path} holds the store, which tools must not reach.")
            return str(path)
        try:
            return self.canonical(kind, typed)
        except BindingError as error:
            raise config.error(key, str(error)) from None


@lru_cache(maxsize=1024)
def _keys(position: Position, agents: Sequence[str]) -> Sequence[str]:
    """List the records that decide what is in force: the session's set-up, then the bindings."""
    slots = [slot for kind in KINDS.values() for _, slot in kind.stack(position, "")]
    slots += [MODEL.slot(position, "global", agent) for agent in agents]
    return (SETUPS.key(position.key("session") or ""), *map(BINDINGS.key, slots))


@lru_cache(maxsize=1024)
def _home(workspace: Path, *names: str) -> Path:
    return workspace.joinpath(*(quote(name, safe="").replace(".", "%2E") for name in names))


async def stored_bindings(records: Records) -> dict[str, Binding]:
    stored = all_records(records, BINDINGS.prefix)
    return {slot: read_binding(data) async for slot, data in stored}


def read_binding(stored: bytes) -> Binding:
    """Decode a binding. An unreadable one is stale: it is skipped or, as a lock, stops turns."""
    try:
        return BINDINGS.decode(stored)
    except ValidationError:
        locked = bool(re.search(rb'"locked":\s*true', stored))
        return Binding("(unreadable)", locked, by="another version", listed=True)


def _decoded(found: Mapping[str, bytes]) -> dict[str, Binding]:
    return {key.removeprefix(BINDINGS.prefix): read_binding(data) for key, data in found.items()}
