"""Judges a deed by the rules, `[permissions]` and the agents' files together. It does no I/O.

Whatever would stop someone is matched loosely, and whatever would let them through is matched
strictly. So doubt about a value, a group or a place always counts against the person who asks.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from trunkline.agents.arguments import unknown_name, values_at, values_of
from trunkline.agents.log.entries import Need
from trunkline.agents.permissions import Part, parts, strictest, subject_argument, tidy
from trunkline.agents.tools.tool import Verdict
from trunkline.bindings.roles import reaches
from trunkline.bindings.values import value_class
from trunkline.bot.config.rules import DIRECT, Conditions, WhoAndWhere
from trunkline.bot.services.rules.policy import ROLES, Asker, Deed, Policy, Rule
from trunkline.bot.services.rules.values import all_fit, any_fits

PERMISSIONS, AGENT_FILE, DEFAULT = "[permissions]", "the agent's file", "the default"
_WHOLE = Part(None, "allow", lambda pattern, verdict: False)
"""The one part of a command, or of a message for an agent."""
_WORDS = {
    "member": "members",
    "admin": "admins",
    "owner": "owners",
    DIRECT: "a direct chat",
}


class NeedsApproval(Exception):
    """A command, a handler or a message for an agent is to be held until people approve it."""

    def __init__(self, what: str, needs: Sequence[Need], words: str = "") -> None:
        """`words` are for its card, if it is neither a command nor a message."""
        self.what, self.needs, self.words = what, tuple(needs), words


@value_class
class Ruling:
    verdict: Verdict
    source: str
    """What decided: a rule's label, `PERMISSIONS`, `AGENT_FILE` or `DEFAULT`."""
    rule: Rule | None = None
    """The rule that decided, if one did. Of several that agree, it is the first in the file."""
    matched: tuple[Rule, ...] = ()
    needs: tuple[Need, ...] = ()
    """Whose approval an ask needs. An empty `by` is `[approvals]`'s. None if no rule asks."""
    refusal: str = ""
    """What to tell the person, if a rule denies it."""


def judge(policy: Policy, asker: Asker, deed: Deed) -> Ruling:
    """Give a deed the strictest verdict of its parts, such as the commands of a script.

    For each part any deny wins. Then comes a rule's ask, a rule's allow, `[permissions]` and the
    default. An agent's file can only make the outcome stricter.
    """
    rules = policy.covering(deed)
    tests = [_Test.of(rule, asker, deed) for rule in rules]
    matched: dict[int, Rule] = {}
    others: dict[str, set[Verdict]] = {PERMISSIONS: set(), AGENT_FILE: set(), DEFAULT: set()}
    for part in _parts(policy, deed, each=any(test.looks_at_parts for test in tests)):
        hits = {test.rule.number: test.rule for test in tests if test.holds(part)}
        matched |= hits
        others[AGENT_FILE].add(part.tighter)
        if part.verdict == "deny" or (part.verdict and not hits):
            others[PERMISSIONS].add(part.verdict)
        elif not hits:
            others[DEFAULT].add(deed.tool.default if deed.tool else "allow")
    others[AGENT_FILE].discard("allow")

    found = tuple(rule for rule in rules if rule.number in matched)
    verdict = strictest(chain((rule.table.verdict for rule in found), *others.values()))
    deciding = [rule for rule in found if rule.table.verdict == verdict]
    sources = [source for source, verdicts in others.items() if verdict in verdicts]
    if not deciding:
        return Ruling(verdict, sources[0], matched=found)
    rule = deciding[0]
    needs = _needs(deciding, sources) if verdict == "ask" else ()
    refusal = refusal_by(rule, asker, deed) if verdict == "deny" else ""
    return Ruling(verdict, rule.label, rule, found, needs, refusal)


def barring(policy: Policy, asker: Asker, deed: Deed, *, anyone: bool = False) -> Rule | None:
    """Find a rule that denies the deed whatever its arguments: to the asker, or to `anyone`."""
    for rule in policy.covering(deed):
        table, unless = rule.table, rule.table.unless
        if table.verdict != "deny" or table.arguments or not is_at(table, asker, strict=False):
            continue
        if anyone:
            covers = not table.who or "member" in table.who
            exempts = unless and is_at(unless, asker, strict=True)
        else:
            covers = is_who(table, asker, strict=False)
            exempts = unless and _suits(unless, asker, strict=True)
        if covers and not exempts:
            return rule
    return None


def refusal_by(rule: Rule, asker: Asker, deed: Deed) -> str:
    """Say which rule denies a deed, and who may do it, or where."""
    table, unless = rule.table, rule.table.unless or Conditions()
    how = f" with that {' and '.join(table.arguments)}" if table.arguments else ""
    where = " here" if table.at else ""
    sentences = [f"{rule.label.replace('r', 'R', 1)} denies {deed.title}{how}{where}.", rule.fault]
    given = " and ".join(f"{name} {_either(globs)}" for name, globs in unless.arguments.items())
    ways = (("for", _either(unless.who)), ("in", _either(unless.at)), ("with", given))
    if only := ", ".join(f"{word} {text}" for word, text in ways if text):
        sentences.append(f"It works only {only}.")
    if doubted := sorted(asker.membership.unknown & {*table.who, *unless.who}):
        sentences.append(f"I could not look up who is in {_either(doubted)}, so try again soon.")
    if not is_who(unless, asker, strict=True):
        sentences.append("Ask them to do it.")
    elif not is_at(unless, asker, strict=True) and asker.is_there:
        sentences.append("Ask me there.")
    else:
        sentences.append("Ask an owner if you need it.")
    return " ".join(filter(None, sentences))


def _either(names: Sequence[str]) -> str:
    return " or ".join(_WORDS.get(name, name) for name in names)


def _needs(asks: Sequence[Rule], sources: Sequence[str]) -> tuple[Need, ...]:
    """List whose approval each ask needs. No rule can stand in for an ask from elsewhere."""
    needs = [Need(rule.table.by or "", rule.table.approvers, rule.label) for rule in asks]
    return (*needs, Need("")) if sources else tuple(needs)


def _parts(policy: Policy, deed: Deed, *, each: bool) -> Iterator[Part]:
    if not deed.tool:
        return iter([_WHOLE])
    values = chain(values_of(deed.written, deed.schema), values_of(deed.arguments, deed.schema))
    tables = (policy.permissions, *deed.tighter)
    return parts(deed.tool, deed.subjects, *tables, values=values, each=each)


@value_class
class _Side:
    """A rule's conditions, or its `unless`, with all decided but the path, command or URL."""

    so_far: bool
    strict: bool = False
    globs: Sequence[str] = ()

    @classmethod
    def of(cls, conditions: Conditions, asker: Asker, deed: Deed, *, strict: bool) -> "_Side":
        if not _suits(conditions, asker, strict=strict):
            return cls(False)
        subjects: list[str] = []
        for name, globs in conditions.arguments.items():
            if deed.tool and deed.subjects and name.lower() == subject_argument(deed.tool):
                subjects = [tidy(deed.tool, glob) for glob in globs]
            elif not _has_value(deed, name.split("."), globs, strict=strict):
                return cls(False)
        return cls(True, strict, subjects)

    def holds(self, part: Part) -> bool:
        as_for: Verdict = "allow" if self.strict else "deny"
        return self.so_far and (not self.globs or any(part.matches(g, as_for) for g in self.globs))


@value_class
class _Test:
    """Says whether a rule matches each part of one deed."""

    rule: Rule
    own: _Side
    unless: _Side

    @classmethod
    def of(cls, rule: Rule, asker: Asker, deed: Deed) -> "_Test":
        table, allows = rule.table, rule.table.verdict == "allow"
        own = _Side.of(table, asker, deed, strict=allows)
        if not (own.so_far and table.unless):
            return cls(rule, own, _Side(False))
        return cls(rule, own, _Side.of(table.unless, asker, deed, strict=not allows))

    @property
    def looks_at_parts(self) -> bool:
        return bool(self.own.globs or self.unless.globs)

    def holds(self, part: Part) -> bool:
        return self.own.holds(part) and not self.unless.holds(part)


def _has_value(deed: Deed, path: Sequence[str], globs: Sequence[str], *, strict: bool) -> bool:
    values = list(values_at(deed.arguments, deed.schema, path))
    if strict:  # a server may ignore an argument that it does not have, so that earns nothing
        return not unknown_name(deed.schema, path) and all_fit(values, globs)
    written = values_at(deed.written, deed.schema, path) if deed.written else ()
    return any_fits(chain(values, written), globs)


def _suits(conditions: Conditions, asker: Asker, *, strict: bool) -> bool:
    return is_at(conditions, asker, strict=strict) and is_who(conditions, asker, strict=strict)


def is_at(conditions: WhoAndWhere, asker: Asker, *, strict: bool) -> bool:
    counts = asker.is_there or not strict
    return not conditions.at or (counts and not asker.places.isdisjoint(conditions.at))


def is_who(conditions: WhoAndWhere, asker: Asker, *, strict: bool) -> bool:
    membership = asker.membership
    roles = (role for role in ROLES if reaches(asker.role, role))
    names = {asker.person, *roles, *membership.groups, *(() if strict else membership.unknown)}
    return not conditions.who or not names.isdisjoint(conditions.who)
