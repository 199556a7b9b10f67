"""Defines what can be bound, and the slots that bindings are kept in."""

from dataclasses import dataclass

from trunkline.bindings.delivery import GLOBAL
from trunkline.bindings.errors import BindingError
from trunkline.bindings.levels import LEVELS, Level, Position
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class

EVERY_AGENT = "*"

_LACKING: dict[Level, str] = {
    "channel": "That needs a channel, and none is named.",
    "thread": "This conversation is not a thread. Leave out --thread.",
    "user": "This conversation is shared, and not one person's. Leave out --user.",
    "session": "That needs a conversation, and this is outside them all.",
}


@value_class
class Binding:
    """A value in a slot."""

    value: str
    locked: bool = False
    by: str | None = None
    """The person who set it, or None if the config did."""
    listed: bool = False
    """Whether the config listed the value then. If so, it is stale once that entry is removed."""
    set_at: float | None = None
    """When it was last set or locked, in Unix time. None for the config's and for older ones."""


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """Something that can be bound."""

    name: str
    levels: tuple[Level, ...] = LEVELS
    per_agent: bool = False
    """Whether each agent has its own global value. A global lock still covers them all."""
    role: Role = "member"
    """The least role that may set it, even at the finest level."""

    def slot(self, position: Position, level: Level, agent: str, *, locked: bool = False) -> str:
        """Say where a binding at `level` is kept. If it cannot exist, the error says why."""
        if level not in self.levels:
            places = " or a ".join(self.levels).replace("session", "conversation")
            raise BindingError(f"That can be set only for a {places}.")
        key = position.key(level)
        if key is None:
            raise BindingError(_LACKING[level])
        if locked and level == "session":
            raise BindingError("A lock needs a wider place. Add --thread or --channel.")
        if level == "global" and self.per_agent:
            return f"{key} {self.name} {EVERY_AGENT if locked else agent}"
        return f"{key} {self.name}"

    def stack(self, position: Position, agent: str) -> list[tuple[Level, str]]:
        """Return every slot that can decide this kind at a position, finest first."""
        stack = [
            (level, f"{key} {self.name}")
            for level, key in position.keys.items()
            if level in self.levels
        ]
        if self.per_agent:
            _, slot = stack.pop()
            stack += [("global", f"{slot} {agent}"), ("global", f"{slot} {EVERY_AGENT}")]
        return stack


AGENT = Kind("agent")
MODEL = Kind("model", per_agent=True)
CWD = Kind("cwd", levels=("channel", "session"), role="admin")

KINDS = {kind.name: kind for kind in (AGENT, MODEL, CWD)}


def submodel_slot(subagent: str) -> str:
    """Say where `/submodel NAME` is kept. No stack includes it, so no main agent gets it."""
    return f"{GLOBAL} submodel {subagent}"
