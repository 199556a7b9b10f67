"""Ranks the roles."""

from typing import Literal

Role = Literal["member", "admin", "owner"]

_LADDER: tuple[Role | None, ...] = (None, "member", "admin", "owner")


def reaches(role: Role | None, needed: Role) -> bool:
    """Say whether someone with `role` (None for a stranger) may do what `needed` may."""
    return _LADDER.index(role) >= _LADDER.index(needed)
