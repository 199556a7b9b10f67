"""Decides which binding wins: the broadest lock, else the narrowest level with a value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trunkline.bindings.kinds import EVERY_AGENT, MODEL, Binding, Kind, submodel_slot
from trunkline.bindings.levels import Level, Position
from trunkline.bindings.values import value_class

Exists = Callable[[Binding], bool]


@value_class
class Hit:
    """A binding that applies, whether or not it wins."""

    level: Level
    slot: str
    binding: Binding
    stale: bool
    """Whether what it names no longer exists."""


@dataclass(slots=True)
class Resolution:
    """The value in force, and how it came to be."""

    value: str
    winner: Hit | None
    """None if the default holds. It is stale only if it is a lock, and then no turn may run."""
    hits: tuple[Hit, ...]
    """Finest first."""
    default: str

    @property
    def level(self) -> Level | None:
        return self.winner.level if self.winner else None

    @property
    def lock(self) -> Hit | None:
        return self.winner if self.winner and self.winner.binding.locked else None


@value_class
class Bindings:
    """Bindings by slot: the config's, and those set since, which override them."""

    configured: Mapping[str, Binding]
    stored: Mapping[str, Binding]

    def resolve(
        self, kind: Kind, position: Position, *, agent: str = "", default: str, exists: Exists
    ) -> Resolution:
        if not (self.stored or self.configured):
            return Resolution(default, None, (), default)
        hits = tuple(
            Hit(level, slot, binding, stale=not exists(binding))
            for level, slot in kind.stack(position, agent)
            for binding in (self.stored.get(slot), self.configured.get(slot))
            if binding
        )
        locks = (hit for hit in reversed(hits) if hit.binding.locked)
        usable = (hit for hit in hits if not hit.stale)
        winner = next(locks, None) or next(usable, None)
        return Resolution(winner.binding.value if winner else default, winner, hits, default)

    def subagent_model(
        self, subagent: str, *, declared: str | None, parent: str, default: str, exists: Exists
    ) -> tuple[str, str]:
        """Choose a subagent's model, and say by which rule. No conversation's binding counts."""
        inherited = self.resolve(MODEL, Position(), agent=parent, default="", exists=exists).winner
        rules = (
            (Binding(declared) if declared else None, "its agent file"),
            (self.stored.get(submodel_slot(subagent)), f"/submodel {subagent}"),
            (self.stored.get(submodel_slot(EVERY_AGENT)), f"/submodel {EVERY_AGENT}"),
            (inherited.binding if inherited else None, f"the global model of {parent}"),
        )
        skipped = ""
        for binding, rule in rules:
            if binding and exists(binding):
                return binding.value, rule + skipped
            if binding:
                skipped += f"; {binding.value}, from {rule}, no longer exists"
        return default, f"bot.model{skipped}"
