"""Judges a call by the `[permissions]` rules: allow it, ask first, or deny it."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BeforeValidator

from trunkline.agents.tools.tool import Tool, Verdict
from trunkline.agents.tools.workspace.script import Command, fragments, split
from trunkline.bindings.errors import nearest
from trunkline.bindings.values import value_class

OTHERS = "<others>"
"""As a pattern: whatever no pattern beside it matches. Other programs' agent files need it."""

_BY_STRICTNESS: tuple[Verdict, ...] = ("allow", "ask", "deny")
_RUNS_ITS_ARGUMENTS = re.compile(
    r"(ba|da|k|z)?sh|builtin|busybox|chroot|command|doas|env|eval|exec|find|flock|ionice|nice"
    r"|nohup|setsid|ssh|stdbuf|su|sudo|time|timeout|trap|watch|xargs"
)


def _read_verdict(value: object, key: str) -> str:
    word = str(value).strip().lower()
    if word not in _BY_STRICTNESS:
        hint = nearest(word, _BY_STRICTNESS)
        raise ValueError(f'{key} should be "allow", "ask" or "deny". {hint}')
    return word


def _read_rules(table: object) -> object:
    if not isinstance(table, Mapping):
        raise ValueError('it should be a table of tools, such as bash = "ask"')
    rules: dict[str, object] = {}
    for written, value in table.items():
        key = str(written).strip().lower()
        if key in rules:
            raise ValueError(f"{key} is given twice")
        if isinstance(value, Mapping):
            rules[key] = {
                str(pattern).strip(): _read_verdict(verdict, f'"{pattern}" of {key}')
                for pattern, verdict in value.items()
            }
        else:
            rules[key] = _read_verdict(value, key)
    return rules


Rules = Annotated[Mapping[str, Verdict | Mapping[str, Verdict]], BeforeValidator(_read_rules)]
"""A verdict, or verdicts by pattern, for each tool name, permission group or glob of names."""


@value_class
class _Rule:
    pattern: str | None
    """None for a bare verdict, which covers every call."""
    verdict: Verdict
    closeness: tuple[bool, bool, int]
    """How closely its key names the tool."""
    unless: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[object, ...]:
        strictness = _BY_STRICTNESS.index(self.verdict)
        return self.verdict == "deny", len(self.pattern or "*"), self.closeness, strictness


_Matcher = Callable[[str, Verdict], bool]
"""Whether a pattern with a verdict applies to one thing that a call does."""


def judge(
    tool: Tool, subjects: Sequence[str], rules: Rules, *tighter: Rules, values: Iterable[str] = ()
) -> Verdict:
    """Give a call the strictest verdict of its subjects or, with none, of its `values`.

    Deny wins, then the longest pattern, then the key that names the tool most closely, then
    `tool.default`. Each of `tighter` can only make the verdict stricter.
    """
    found = parts(tool, subjects, rules, *tighter, values=values)
    return strictest(v for part in found for v in (part.verdict or tool.default, part.tighter))


@value_class
class Part:
    """One thing that a call does, which is judged alone: a path, or a command of a script."""

    verdict: Verdict | None
    """That of `[permissions]`, if any of its rules matches."""
    tighter: Verdict
    """The strictest that an agent's file gives."""
    matches: _Matcher
    """Tries a `tidy` pattern on it. For a deny or an ask, letter case is ignored."""


def parts(
    tool: Tool,
    subjects: Sequence[str],
    rules: Rules,
    *tighter: Rules,
    values: Iterable[str] = (),
    each: bool = False,
) -> Iterator[Part]:
    """Judge each part of a call. Where no pattern tells them apart they are one, unless `each`."""
    own = list(_rules_for(tool, rules))
    others = [list(_rules_for(tool, table)) for table in tighter]
    if not each and not any(r.pattern or r.unless for table in (own, *others) for r in table):
        subjects, values = (), ()  # no rule looks at them, and a search can have thousands
    for matches, in_any_case in _matchers(tool, subjects) if subjects else _by_values(values):
        tightest = strictest(_winner(table, matches) or "allow" for table in others)
        yield Part(_winner(own, matches), tightest, in_any_case)


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_BY_STRICTNESS.index, default="allow")


def subject_argument(tool: Tool) -> str | None:
    """Name the argument that a tool's subjects stand for. A patch's `path` is each path in it."""
    if not tool.has_subjects:
        return None
    if _is_shell(tool):
        return "command"
    return "path" if tool.permission in ("read", "write") else "url"


def tidy(tool: Tool, pattern: str) -> str:
    """Spell a pattern as the tool's subjects are spelt."""
    return _tidy_command(pattern) if _is_shell(tool) else _tidy_path(pattern)


def idle_rules(rules: Rules, tools: Collection[Tool]) -> Iterator[tuple[str, str]]:
    """Return each rule that can decide no call of these tools, and what to do about it."""
    for key, value in rules.items():
        covered = [tool for tool in tools if _covers(key, tool)]
        if not covered:
            hint = nearest(key, (tool.name for tool in tools))
            yield key, f"It names no tool, and read and write are the only groups. {hint}"
            continue
        is_shadowed = all(is_denied(tool, rules) for tool in covered)
        for pattern, verdict in value.items() if isinstance(value, Mapping) else [(None, value)]:
            faults = [fault(tool, pattern, verdict) for tool in covered]
            name = key if pattern is None else f'"{pattern}" of {key}'
            if all(faults):
                yield name, faults[0]
            elif is_shadowed and verdict != "deny":
                yield name, "A deny of every call wins over it. Make that one an ask, or narrow it."


def is_denied(tool: Tool, rules: Rules) -> bool:
    """Say whether every call of a tool is denied."""
    whole = (rule for rule in _rules_for(tool, rules) if rule.pattern in (None, "*"))
    return any(rule.verdict == "deny" and not rule.unless for rule in whole)


def fault(tool: Tool, pattern: str | None, verdict: Verdict) -> str:
    """Say why a pattern can match no call of a tool, if it cannot."""
    if pattern is None or pattern == OTHERS or set(pattern) == {"*"}:
        return ""
    if not pattern:
        return "It is empty."
    if not tool.has_subjects:
        fix = 'Only deny and ask patterns see its arguments. Use those, with "*" = "allow".'
        return fix if verdict == "allow" else ""
    if _is_shell(tool):
        fix = "Each command of a pipeline or a list is judged alone. Give each its own pattern."
        return fix if len(split(pattern) or ()) > 1 else ""
    if tool.permission in ("read", "write"):
        fix = "Patterns see a file's path from the working directory, such as notes/a.md."
        return fix if pattern.startswith(("/", "~/", "../")) or pattern.endswith("/") else ""
    start = re.split("[*?]", pattern.lower())[0]
    is_url = any(s.startswith(start) or start.startswith(s) for s in ("http://", "https://"))
    has_path = len(start) < len(pattern) or pattern.count("/") > 2
    return "" if is_url and has_path else "Patterns see a whole URL: write https://example.com/*."


def _covers(key: str, tool: Tool) -> bool:
    return key.lower() == tool.permission or fits(tool.name.lower(), key.lower())


def _is_shell(tool: Tool) -> bool:
    return "bash" in (tool.name, tool.permission)


def _rules_for(tool: Tool, rules: Rules) -> Iterator[_Rule]:
    name = tool.name.lower()
    for written, value in rules.items():
        key = written.lower()
        if not _covers(key, tool):
            continue
        closeness = (key == name, key == tool.permission, len(key))
        if isinstance(value, str):
            yield _Rule(None, value, closeness)
            continue
        patterns = [(tidy(tool, each), value[each]) for each in value if each != OTHERS]
        yield from (_Rule(pattern, verdict, closeness) for pattern, verdict in patterns)
        if OTHERS in value:
            yield _Rule(None, value[OTHERS], closeness, tuple(each for each, _ in patterns))


def _winner(rules: Sequence[_Rule], matches: _Matcher) -> Verdict | None:
    hits = [
        rule
        for rule in rules
        if rule.pattern is None or matches(rule.pattern, rule.verdict)
        if not any(matches(each, "allow") for each in rule.unless)
    ]
    return max(hits, key=lambda rule: rule.rank).verdict if hits else None


def _matchers(tool: Tool, subjects: Sequence[str]) -> Iterator[tuple[_Matcher, _Matcher]]:
    """Give each part's matcher, and one that also denies or asks in any letter case."""
    for subject in subjects:
        if not _is_shell(tool):
            yield (matches := _match_text(subject)), matches
        elif (commands := split(subject)) is None:
            pieces = fragments(subject)
            yield _or_lower(_match_anywhere(pieces), _match_anywhere(map(str.lower, pieces)))
        else:
            for command in set(commands) or [("",)]:
                lower = tuple(map(str.lower, command))
                yield _or_lower(_match_command(command), _match_command(lower))


def _or_lower(matches: _Matcher, lower: _Matcher) -> tuple[_Matcher, _Matcher]:
    def in_any_case(pattern: str, verdict: Verdict) -> bool:
        return matches(pattern, verdict) or (verdict != "allow" and lower(pattern.lower(), verdict))

    return matches, in_any_case


def _match_text(subject: str) -> _Matcher:
    def matches(pattern: str, verdict: Verdict) -> bool:
        if verdict != "allow":  # host names ignore case, and so do some file systems
            return fits(subject.lower(), pattern.lower())
        return fits(subject, pattern)

    return matches


def _by_values(values: Iterable[str]) -> list[tuple[_Matcher, _Matcher]]:
    """Match a call by its values. One is enough to deny or ask, but only `*` allows."""
    folded = {"", *(_tidy_path(each.strip()).casefold() for each in values)}

    def matches(pattern: str, verdict: Verdict) -> bool:
        if verdict == "allow":
            return fits("", pattern)
        return any(fits(each, pattern.casefold()) for each in folded)

    return [(matches, matches)]


def _match_command(command: Command) -> _Matcher:
    program = command[0].rpartition("/")[2]
    exact = _spell(command)
    loose = " ".join([program, *command[1:]])
    inner = _match_anywhere(fragments(loose)) if _RUNS_ITS_ARGUMENTS.fullmatch(program) else None

    def matches(pattern: str, verdict: Verdict) -> bool:
        if _fits_command(exact, pattern):
            return True
        if verdict == "allow":
            return False
        return _fits_command(loose, pattern) or bool(inner and inner(pattern, verdict))

    return matches


def _match_anywhere(of_script: Iterable[str]) -> _Matcher:
    pieces = [f" {piece}" for piece in of_script]

    def matches(pattern: str, verdict: Verdict) -> bool:
        unquoted = re.sub("['\"]", "", pattern)
        return verdict != "allow" and any(
            _fits_command(piece, start + unquoted) for piece in pieces for start in ("* ", "*/")
        )

    return matches


def _spell(words: Sequence[str]) -> str:
    """Spell a command in one way, in which a word with spaces cannot pass for two."""
    return " ".join(f"'{word}'" if " " in word else word for word in words)


def _tidy_path(path: str) -> str:
    return path.removeprefix("./")


def _tidy_command(pattern: str) -> str:
    with suppress(ValueError):
        return _spell(shlex.split(pattern))
    return " ".join(pattern.split())


def _fits_command(command: str, pattern: str) -> bool:
    return fits(command, pattern) or fits(command, pattern.removesuffix(" *"))


def fits(text: str, pattern: str) -> bool:
    """Match a glob in which only `*` and `?` are special."""
    return fnmatchcase(text, pattern.replace("[", "[[]"))
