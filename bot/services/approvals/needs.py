"""Works out whose approval a request needs, and what its votes leave open, with no I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from trunkline.agents.log.entries import Need
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.bindings.delivery import adapter_of
from trunkline.bot.services.approvals.requests import ApprovalRequest, Vote

_ONE = {
    "admin": "an admin",
    "owner": "an owner",
    "requester": "the person who asked",
    "second_admin": "an admin other than the person who asked",
}
_SEVERAL = {"admin": "admins", "owner": "owners", "second_admin": "admins"}


def needs_in_force(by: Mapping[str, str], tool: str, of_rules: Sequence[Need]) -> tuple[Need, ...]:
    """Join what the rules ask for with `approvals.by`. A command or an agent has no `tool`.

    One word for all tools, which is the key `*`, is only the default: it names no tool.
    """
    own = _approver_of(by, tool.lower()) if tool else None
    default = own or by.get("*", "admin")
    needs = [replace(need, by=need.by or default) for need in of_rules]
    if own or not needs:
        needs.append(Need(default))
    most: dict[str, Need] = {}
    for need in needs:
        if need.by not in most or need.count > most[need.by].count:
            most[need.by] = need
    return tuple(most.values())


def _approver_of(table: Mapping[str, str], name: str) -> str | None:
    """Look a tool up by its name, then its group, then the longest glob."""
    by = {key.lower(): who for key, who in table.items() if key != "*"}
    groups = [tool.permission for tool in WORKSPACE_TOOLS if tool.name == name]
    globs = sorted((key for key in by if fnmatchcase(name, key)), key=len, reverse=True)
    return next((by[key] for key in (name, *groups, *globs) if key and key in by), None)


def needs_of(request: ApprovalRequest, by: Mapping[str, str]) -> tuple[Need, ...]:
    """Say who decides a request of any type, by today's `approvals.by`."""
    ask = request.ask
    if ask.type == "approval":
        is_for_tool = not (request.held or request.is_by_code)
        return needs_in_force(by, ask.tool if is_for_tool else "", ask.needs)
    return (Need("owner" if ask.type == "budget" else "requester"),)


def is_group(need: Need) -> bool:
    return need.by not in ("", *_ONE)


def an_owner_meets(needs: Iterable[Need]) -> bool:
    """Say whether one owner could meet them all, without being in any group.

    The operator has always been able to decide for `approvals.by = "second_admin"`. A rule that
    asks for a second person gets one.
    """
    return not any(
        is_group(need) or need.count > 1 or (need.by == "second_admin" and need.rule)
        for need in needs
    )


def may_count(need: Need, person: str, requester: str, adapters: Collection[str]) -> bool:
    """Say whether a person's approval can count towards a need, their role and groups aside.

    One human can have an account on each adapter, so where several must agree, all of them are on
    the requester's. A program is on none.
    """
    if need.by == "requester":
        return person == requester
    if need.count == 1:
        return need.by != "second_admin" or person != requester
    home = adapter_of(requester)
    return person != requester and (home not in adapters or adapter_of(person) == home)


def adapter_to_use(
    needs: Iterable[Need], requester: str, here: str, adapters: Collection[str]
) -> str:
    """Name the adapter on which several must agree, if that is another than `here`."""
    home = adapter_of(requester)
    is_bound = home in adapters and any(need.count > 1 for need in needs)
    return home if is_bound and home != here else ""


def missing(needs: Iterable[Need], votes: Sequence[Vote]) -> dict[Need, int]:
    """Count the approvals that each unmet need still lacks. Votes add up on one adapter only."""
    lacking = {}
    for need in needs:
        agreed = Counter(adapter_of(v.voter.person) for v in votes if need.by in v.counts_as)
        if (left := need.count - max(agreed.values(), default=0)) > 0:
            lacking[need] = left
    return lacking


def in_words(need: Need, left: int | None = None) -> str:
    """Name who meets a need, or the `left` of them who have yet to agree."""
    if need.count == 1:
        return _ONE.get(need.by, f"someone in the group {need.by}")
    several = _SEVERAL.get(need.by, f"people in the group {need.by}")
    whole = f"{need.count} {several} other than the person who asked"
    return whole if left in (None, need.count) else f"{left} more of the {whole}"


def all_in_words(lacking: Mapping[Need, int]) -> str:
    return ", and ".join(in_words(need, left) for need, left in lacking.items())
