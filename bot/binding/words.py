"""Bindings in plain sentences."""

from collections.abc import Callable

from trunkline.bindings.levels import Level
from trunkline.bindings.resolver import Hit, Resolution

Label = Callable[[str], str]


def where(level: Level) -> str:
    return "globally" if level == "global" else f"for this {level}"


def locked_by(hit: Hit) -> str:
    return f"locked {where(hit.level)} by {hit.binding.by or 'the config'}"


def explain(resolution: Resolution, label: Label) -> str:
    """Such as "fast (acme/small), set for this channel; hides the global acme/large"."""
    winner = resolution.winner
    if winner is None:
        clauses = [f"{label(resolution.value)}, the default"]
    else:
        how = locked_by(winner) if winner.binding.locked else f"set {where(winner.level)}"
        stale = ", and stale: it no longer exists" if winner.stale else ""
        clauses = [f"{label(resolution.value)}, {how}{stale}"]
    others = [hit for hit in resolution.hits if hit is not winner]
    hidden = [_named(hit, label) for hit in others if not hit.stale]
    if winner and not any(hit.level == "global" and not hit.stale for hit in resolution.hits):
        hidden.append(f"the default {label(resolution.default)}")
    if hidden:
        clauses.append(f"hides {', '.join(hidden)}")
    clauses += [f"skips {_named(hit, label)}, which is stale" for hit in others if hit.stale]
    return "; ".join(clauses)


def _named(hit: Hit, label: Label) -> str:
    whose = "the global" if hit.level == "global" else f"this {hit.level}'s"
    return f"{whose} {label(hit.binding.value)}"


def needs_key(variable: str) -> str:
    return f"It cannot answer unless the bot is started with {variable} set."
