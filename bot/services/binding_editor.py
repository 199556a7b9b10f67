"""Sets, clears and locks bindings, by one set of rules for chat and the command line."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from trunkline.bindings.errors import BindingError, nearest
from trunkline.bindings.kinds import CWD, EVERY_AGENT, MODEL, Binding, Kind, submodel_slot
from trunkline.bindings.levels import LEVELS, Level, Position
from trunkline.bindings.resolver import Bindings, Hit, Resolution
from trunkline.bindings.roles import Role, reaches
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import Config
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import Refused
from trunkline.bot.services.access import Access
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_reader import BINDINGS, BindingReader, InForce, read_binding
from trunkline.bot.store.protocol import Records
from trunkline.bot.store.record import Stored
from trunkline.bot.store.writes import Write

Label = Callable[[str], str]

RESET = "reset"

_WHERE: dict[Level, str] = {
    "global": "for the whole bot",
    "session": "for this conversation",
}
_LEVEL_ROLES: dict[Level, Role] = {"global": "owner", "channel": "admin"}


@value_class(kw_only=True)
class Change:
    """Describes what someone has asked to do to a binding."""

    kind: Kind
    level: Level
    typed: str = ""
    """A name or a path, `reset`, or nothing, to lock or unlock what is there."""
    lock: bool | None = None

    @property
    def clears(self) -> bool:
        return self.typed.lower() == RESET


@value_class
class Planned:
    """Holds a change that is allowed, and not yet committed."""

    writes: list[Write]
    summary: str
    bindings: Bindings
    """The bindings as they will be."""


@value_class
class BindingEditor:
    """Checks a change against roles and locks, and makes its writes."""

    config: Config
    reader: BindingReader
    access: Access
    records: Records

    async def plan(self, origin: Origin, now: InForce, change: Change) -> Planned:
        kind, level, resolution = change.kind, change.level, now.resolved[change.kind]
        open_slot = kind.slot(now.position, level, now.agent)
        await self._check_role(origin, change)
        await self._check_locks(origin, change, resolution)
        here = [hit for hit in resolution.hits if hit.level == level]
        held = next((hit for hit in here if hit.binding.locked), None)
        if change.clears:
            slot = held.slot if held else open_slot
            if slot not in now.bindings.stored:
                why = ", apart from the config's" if here else ""
                raise BindingError(f"No {noun(kind)} is set {where(level)}{why}.")
            summary = f"Cleared the {noun(kind)} {where(level)}."
            return _planned(origin, now.bindings, now.records, {slot: None}, summary)
        if change.lock is False and not held:
            raise BindingError(f"The {noun(kind)} is not locked {where(level)}.")
        own = held or next((hit for hit in here if not hit.stale), None)
        if own and not change.typed:
            binding = replace(own.binding, by=origin.person)
        else:
            value = await self._value(origin, now.position, kind, change.typed or resolution.value)
            binding = self.reader.binding(kind, value, origin.person)
        locked = bool(held) if change.lock is None else change.lock
        # Locking or unlocking a global model moves it between its agent's slot and everyone's.
        updates: dict[str, Binding | None] = {held.slot: None} if held else {}
        slot = kind.slot(now.position, level, now.agent, locked=locked)
        updates[slot] = replace(binding, locked=locked)
        verb = "Locked" if locked else "Unlocked" if held else "Set"
        whose = f" of {now.agent}" if kind.per_agent and level == "global" and not locked else ""
        said = self._said(kind, binding, self.reader.labeller(kind, origin))
        summary = f"{verb} the {noun(kind)}{whose} {where(level)}: {said}"
        return _planned(origin, now.bindings, now.records, updates, summary)

    async def plan_submodel(self, origin: Origin, subagent: str, typed: str) -> Planned:
        await self.access.require_owner_of(origin, None, "set a subagent's model")
        name = subagent.lower()
        slot = submodel_slot(name)
        found = await self.records.get([key := BINDINGS.key(slot)])
        before = Bindings({}, {slot: read_binding(found[key])} if found else {})
        if name not in (EVERY_AGENT, *self.reader.subagents) and not found:
            hint = nearest(name, self.reader.subagents)
            raise BindingError(f"There is no subagent {subagent}. {hint}")
        whose = "every subagent" if name == EVERY_AGENT else name
        if typed.lower() == RESET:
            if not found:
                raise BindingError(f"No model is set for {whose}.")
            return _planned(origin, before, found, {slot: None}, f"Cleared the model of {whose}.")
        binding = self.reader.binding(MODEL, self.reader.canonical(MODEL, typed), origin.person)
        said = self._said(MODEL, binding, self.reader.labeller(MODEL, origin))
        summary = f"Set the model of {whose}: {said}"
        return _planned(origin, before, found, {slot: binding}, summary)

    def _said(self, kind: Kind, binding: Binding, labeller: Label) -> str:
        """Name a new value. An owner may name any model, so a likely slip is pointed out."""
        label = labeller(binding.value)
        if kind is MODEL and binding.value not in self.reader.models:
            label += ", which the config does not list"
        if kind is MODEL and (variable := self.reader.catalog.missing_key(binding.value)):
            return f"{label}. {needs_key(variable)}"
        return f"{label}."

    async def _check_role(self, origin: Origin, change: Change) -> None:
        kind, level = change.kind, change.level
        role = _LEVEL_ROLES.get(level, "member")
        if level == "channel" and origin.place and origin.place.direct:
            role = "member"
        if not reaches(role, kind.role):
            role = kind.role
        if change.lock is not None:
            await self.access.require(origin, "owner", f"lock or unlock the {noun(kind)}")
        deed = f"set the {noun(kind)} {where(level)}"
        await self.access.require(origin, role, deed)
        if level == "global":
            await self.access.require_owner_of(origin, None, deed)

    async def _check_locks(self, origin: Origin, change: Change, resolution: Resolution) -> None:
        tidying = change.clears or change.lock is False
        for hit in reversed(resolution.hits):
            if not hit.binding.locked or LEVELS.index(hit.level) > LEVELS.index(change.level):
                continue
            same = hit.level == change.level
            may = (hit.binding.by is not None) if same else tidying
            if not (may and await self.access.has(origin, "owner")):
                label = self.reader.labeller(change.kind, origin)(hit.binding.value)
                raise Refused(f"The {noun(change.kind)} is {label}, {locked_by(hit)}.")

    async def _value(self, origin: Origin, position: Position, kind: Kind, typed: str) -> str:
        if kind is CWD:
            return await self._directory(origin, position, typed)
        value = self.reader.canonical(kind, typed)
        listed = kind is not MODEL or value in self.reader.models
        if not listed and not await self.access.has(origin, "owner"):
            hint = self.reader.nearest_model(typed)
            raise Refused(f"Only an owner may name a model that the config does not list. {hint}")
        deed = f"use the {kind.name} {self.reader.label(kind, value)}"
        await self.access.require(origin, self.reader.role(kind, value), deed)
        return value

    async def _directory(self, origin: Origin, position: Position, typed: str) -> str:
        config, home = self.config, self.reader.home(position.delivery)
        roots = [home, *config.shared_dirs]
        if await self.access.has(origin, "owner"):
            roots.append(config.workspace if self.access.counts_for(origin, None) else home.parent)
        bases = [*roots, *(shared.parent for shared in config.shared_dirs)]
        if not Path(typed).name.strip("."):  # it would be found in every base, so it means home
            bases = [home]
        label = self.reader.labeller(CWD, origin)
        return str(await asyncio.to_thread(_find_directory, typed, bases, roots, label))


def _find_directory(typed: str, bases: list[Path], roots: list[Path], label: Label) -> Path:
    try:
        paths = [(base / typed).resolve() for base in bases]
        allowed = [path for path in paths if any(map(path.is_relative_to, roots))]
        found = next((path for path in allowed if path.is_dir()), None)
    except (OSError, ValueError, RuntimeError):
        raise BindingError("That is not a usable path.") from None
    if not allowed:  # said whether or not it exists, so that nobody can probe the disk
        places = " or ".join(label(str(root)) for root in roots)
        raise Refused(f"You may choose a folder only inside {places}.")
    if not found:
        raise BindingError(f"I cannot find {label(str(allowed[0]))}. I never create a folder.")
    return found


def _planned(
    origin: Origin,
    before: Bindings,
    records: Mapping[str, bytes],
    updates: dict[str, Binding | None],
    summary: str,
) -> Planned:
    writes: list[Write] = []
    updates = {slot: new and replace(new, set_at=time.time()) for slot, new in updates.items()}
    for slot, new in updates.items():
        old = before.stored.get(slot)
        read = Stored(BINDINGS, slot, old, records.get(BINDINGS.key(slot)))
        writes += [
            *(read.put(new) if new else read.drop()),
            audited(origin, "bind", slot, _shown(old or before.configured.get(slot)), _shown(new)),
        ]
    stored = {slot: binding for slot, binding in {**before.stored, **updates}.items() if binding}
    return Planned(writes, summary, Bindings(before.configured, stored))


def _shown(binding: Binding | None) -> str | None:
    return f"{binding.value}{' (locked)' if binding.locked else ''}" if binding else None


def noun(kind: Kind) -> str:
    return "working folder" if kind is CWD else kind.name


def where(level: Level) -> str:
    return _WHERE.get(level) or f"for this {level}"


def locked_by(hit: Hit) -> str:
    return f"locked {where(hit.level)} by {hit.binding.by or 'the config'}"


def explain(resolution: Resolution, label: Label) -> str:
    """Say why a value is in force: "fast, set for this channel. Without that it would be …"."""
    winner = resolution.winner
    if winner is None:
        sentences = [f"{label(resolution.value)}, the default"]
    else:
        how = locked_by(winner) if winner.binding.locked else f"set {where(winner.level)}"
        stale = ", though it no longer exists" if winner.stale else ""
        sentences = [f"{label(resolution.value)}, {how}{stale}"]
    others = [hit for hit in resolution.hits if hit is not winner]
    hidden = [_named(hit, label) for hit in others if not hit.stale]
    if winner and not any(hit.level == "global" and not hit.stale for hit in resolution.hits):
        hidden.append(f"{label(resolution.default)}, the default")
    if hidden:
        sentences.append(f"Without that it would be {'; or else '.join(hidden)}")
    sentences += [f"I skip {_named(hit, label)}, as it is gone" for hit in others if hit.stale]
    return ". ".join(sentences)


def _named(hit: Hit, label: Label) -> str:
    return f"{label(hit.binding.value)}, set {where(hit.level)}"


def needs_key(variable: str) -> str:
    return f"It cannot answer unless the bot is started with {variable} set."
