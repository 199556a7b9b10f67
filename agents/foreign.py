"""Translates the front matter of agent files written for Claude Code or opencode.

What has a meaning here is put in our own keys, and the rest is passed over with a note. An agent
never comes out with more rights than its file gave it: what cannot be enforced is an error.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, get_args

from trunkline.agents.mcp.settings import wire_names
from trunkline.agents.models.protocol import Thinking
from trunkline.agents.permissions import OTHERS
from trunkline.bindings.values import value_class

_KEYS = {
    "maxturns": "max_steps",
    "maxsteps": "max_steps",
    "steps": "max_steps",
    "readonly": "read_only",
    "allowedtools": "tools",
}
_TOOLS = {
    "agent": "task",
    "askuserquestion": "question",
    "list": "glob",
    "ls": "glob",
    "notebookread": "read",
    "patch": "apply_patch",
    "todoread": "todo",
    "todowrite": "todo",
}
_ALWAYS = {
    "doom_loop": "a repeated call always ends the turn",
    "external_directory": "file tools never leave the working directory",
}
_EDITS = ("edit", "multiedit", "apply_patch")
_FILE_TOOLS = ("read", "glob", "grep", "write", *_EDITS, "bash")
_THEIR_MODEL = re.compile(
    r"(haiku|sonnet|opus|fable|claude-)[^/]*|(opencode|github-copilot)[^/]*/.+", re.IGNORECASE
)
_RESTRICTS = re.compile(
    "allow|approv|block|budget|deny|denied|disable|enable|exclude|forbid|guard|invocable|isolat"
    "|only|permi|restrict|sandbox|tool"
)
"""What the name of an unknown key may hold, if the key is there to hold the agent back."""
_HARMLESS = {
    "disable": "false",
    "disabled": "false",
    "enabled": "true",
    "userinvocable": "true",
    "permissionmode": "default",
    "disablemodelinvocation": "false",
}
_LISTED = re.compile(r"[^\s,(]+(?:\([^)]*\)?)?")
_EVERYTHING = ("*", "**", "**/*")


@value_class
class Installed:
    """The things in a bot that its agent files may name."""

    tools: Collection[str] = _FILE_TOOLS
    servers: Collection[str] = ()
    find_model: Callable[[str], object] = lambda name: "/" in name


class Translation:
    """Puts one file's front matter in our keys. What it cannot enforce is a `ValueError`.

    A name that looks like a slip of one of ours is left in, for the usual checks to report.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        keys: Collection[str],
        tools: Collection[str],
        has: Installed,
    ) -> None:
        """Take our own `keys`, and the `tools` of an agent that names none."""
        self.table: dict[str, Any] = {}
        self.notes: list[str] = []
        self._keys, self._default, self._has = keys, list(tools), has
        self._known = {*map(str.lower, has.tools), *tools, "files", "exit", "read_output"}
        self._is_foreign = False
        self._passed: list[str] = []
        self._missing: list[str] = []
        self._rules: dict[str, Any] = {}
        self._theirs: dict[str, Any] = {}
        for written, value in given.items():
            self._key(written, value)
        self._tools()
        self._model()
        if self._passed:
            self.notes.append(f"These mean nothing here: {', '.join(self._passed)}.")
        if self._missing:
            self.notes.append(f"There are no such tools here: {', '.join(self._missing)}.")

    def _key(self, written: str, value: Any) -> None:
        ours = written.strip().lower().replace("-", "_")
        key, word = ours.replace("_", ""), str(value).strip().lower()
        if ours in self._keys and not (key == "thinking" and isinstance(value, dict)):
            return _put(self.table, ours, value)
        self._is_foreign = True
        match key:
            case _ if key in _KEYS:
                _put(self.table, _KEYS[key], value)
            case "permission" | "disallowedtools":
                _put(self._theirs, key, value)
            case "effort" | "reasoningeffort" if word in get_args(Thinking):
                _put(self.table, "thinking", word)
            case "userinvocable" if word == "false":
                _put(self.table, "mode", "subagent")
            case "disablemodelinvocation" if word == "true":
                _put(self.table, "mode", "primary")
            case "permissionmode" if word == "plan":
                _put(self.table, "read_only", "true")
            case "permissionmode" if word in ("acceptedits", "auto", "bypasspermissions"):
                self._passed.append(f"{written} (only the config can allow calls)")
            case _ if word == _HARMLESS.get(key):
                pass
            case "variant" | "thinking" if key == "thinking" or isinstance(value, str):
                self._passed.append(written)
            case _ if _is_slip(ours, set(self._keys) - {"name"}):
                self.table[written] = value
            case _ if _RESTRICTS.search(key) or (
                key == "hooks" and re.search("pretooluse|permission", word)
            ):
                raise ValueError(
                    f"{written}: it would restrict the agent, and cannot be enforced here. Remove "
                    "it, and say what the agent may do with tools, permissions or read_only."
                )
            case _:
                self._passed.append(written)

    def _model(self) -> None:
        name = self.table.get("model")
        if not isinstance(name, str) or self._has.find_model(name):
            return
        if name.strip().lower() == "inherit":
            del self.table["model"]
        elif self._is_foreign or _THEIR_MODEL.fullmatch(name.strip()):
            del self.table["model"]
            self.notes.append(
                f"There is no model {name} here, so the agent uses the default. To choose one, "
                "give it that alias under [models]."
            )

    def _tools(self) -> None:
        given = self.table.get("tools")
        denied = _listed(self._theirs.get("disallowedtools", []), "disallowedTools")
        if isinstance(given, dict):
            self._is_foreign = True
            tools, off = self._switched(given)
            denied += off
        else:
            tools = self._default if given is None else self._granted(_listed(given, "tools"))
        if "permission" in self._theirs:
            tools = self._permit(self._theirs["permission"], tools)
        for name in denied:
            tools = self._deny(name, tools, denied)
        self.table["tools"] = list(dict.fromkeys(tools))
        if self._is_foreign and not isinstance(given, str | list) and tools and "read" not in tools:
            self.notes.append("It has no file tools or shell but those that `tools` names.")
        own = self.table.get("permissions", {})
        if self._rules and isinstance(own, dict):
            for key, verdicts in own.items():
                self._rule(_word(key), verdicts if isinstance(verdicts, dict) else _word(verdicts))
            self.table["permissions"] = self._rules

    def _name(self, written: str) -> str:
        """Translate their name for a tool. It is empty if there is no such tool here."""
        name = written.strip().lower()
        self._is_foreign |= written[:1].isupper()
        if found := re.fullmatch(r"mcp__(.+?)(?:__(.+))?", written.strip()):
            server, tool = found[1], found[2] or "*"
            if server.lower() in map(str.lower, self._has.servers):
                return f"{server}_{tool}" if "*" in tool else wire_names(server, [tool], [])[tool]
            if server == "*":
                return "mcp"
        elif any(fnmatchcase(each, name) for each in self._known) or name.startswith(
            tuple(map(str.lower, self._has.servers))
        ):
            return name
        elif name in _TOOLS:
            return _TOOLS[name]
        elif _is_slip(name, self._known) or not self._is_foreign:
            return name
        self._missing.append(written)
        return ""

    def _granted(self, listed: list[str]) -> list[str]:
        self._is_foreign |= any(each[:1].isupper() for each in listed)
        tools = [self._name(each) for each in listed if "(" not in each]
        commands = {}
        for each in (each for each in listed if "(" in each):
            name, pattern = _specified(each)
            if name.lower() == "bash":
                commands[pattern] = "allow"
            else:
                self.notes.append(f"{each} cannot be narrowed like that here, so it is left out.")
        if commands and "bash" not in tools:
            self._rule("bash", self._patterns("bash", {"*": "deny", **commands}))
            tools.append("bash")
        return list(filter(None, tools))

    def _switched(self, switches: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Return the tools that a map of switches leaves on, and those that it turns off."""
        words = {name: str(value).strip().lower() for name, value in switches.items()}
        for name, word in words.items():
            if word not in ("true", "false"):
                raise ValueError(f"tools.{name}: it should be true or false")
        base = [] if words.get("*") == "false" else self._default
        on = self._granted([name for name, word in words.items() if word == "true"])
        return [*base, *on], [n for n, word in words.items() if word == "false" and n != "*"]

    def _deny(self, written: str, tools: list[str], denied: list[str]) -> list[str]:
        """Take a tool away, with a rule that also binds subagents and what a pattern lets in."""
        tool, pattern = _specified(written)
        name = self._name(tool)
        if name == "bash" and pattern != "*":
            self._rule(name, {pattern: "deny"})
            return tools
        if pattern != "*":
            self.notes.append(f"{written} cannot be narrowed like that here, so all is denied.")
        names = {"edit": _EDITS, "write": ("write", "apply_patch")}.get(name, (name,))
        # As a key, `write` stands for editing too, which only a glob keeps out of it.
        may_edit = "edit" in tools and "edit" not in map(str.lower, denied)
        if name in ("plugins", "chat", "files", "team"):  # no rule can name these
            if any("*" in each for each in tools):
                raise ValueError(f"{written} cannot be taken out of a pattern. Name the tools.")
        else:
            keys = [f"{server}_*" for server in self._has.servers] if name == "mcp" else names
            for key in filter(None, keys):
                self._rule("writ?" if key == "write" and may_edit else key, "deny")
        return [each for each in tools if each not in names]

    def _permit(self, permission: Any, tools: list[str]) -> list[str]:
        """Translate opencode's `permission`, where a later entry overrides an earlier one."""
        table = permission if isinstance(permission, dict) else {"*": permission}
        closed, kept = _word(table.get("*")) == "deny", list[str]()
        for written, given in table.items():
            if _word(written) in _ALWAYS:
                self._passed.append(f"{written} ({_ALWAYS[_word(written)]})")
                continue
            if not (name := self._name(written)) or (closed and name == "*"):
                continue
            key = "write" if name in _EDITS else name
            verdicts = self._patterns(key, given) if isinstance(given, dict) else _word(given)
            self._rule(key, verdicts)
            if verdicts != "deny":
                kept += ("write", *_EDITS) if key == "write" else (key,)
        if closed:
            named = isinstance(self.table.get("tools"), str | list)
            return [each for each in kept if each in tools or not named]
        return [each for each in tools if self._rules.get(each) != "deny"]

    def _patterns(self, key: str, given: dict[str, Any]) -> str | dict[str, str]:
        verdicts = {("*" if p in _EVERYTHING else p): _word(v) for p, v in given.items()}
        if wrong := set(verdicts.values()) - {"allow", "ask", "deny"}:
            raise ValueError(f'permission.{key}: {min(wrong)} should be "allow", "ask" or "deny".')
        has_subjects = key in ("bash", "read", "write")
        # The others' patterns are about things that ours do not see, or cannot make exceptions.
        if not (has_subjects or (key in ("task", "skill") and verdicts.get("*") != "deny")):
            strictest = max(verdicts.values(), key=("allow", "ask", "deny").index, default="allow")
            if len(set(verdicts.values())) > 1:
                self.notes.append(f"The patterns for {key} cannot apply here, so all {strictest}.")
            return strictest
        rules: dict[str, str] = {}
        for pattern, verdict in verdicts.items():
            denials = (p for p, v in rules.items() if v == "deny" and p != OTHERS)
            if verdict != "deny" and any(fnmatchcase(pattern, each) for each in denials):
                self.notes.append(f'A deny always wins here, so "{pattern}" stays denied.')
            if verdict == "ask" and pattern != "*" and pattern.startswith("*"):
                # It is meant to win over those before it, and a longer allow would win here.
                rules = {p: "ask" if v == "allow" and p != "*" else v for p, v in rules.items()}
            rules[OTHERS if (pattern, verdict) == ("*", "deny") else pattern] = verdict
            if key != "bash" and verdict != "allow" and pattern.startswith(("**/", "*/")):
                rules[pattern.partition("/")[2]] = verdict  # our paths are relative
        return "deny" if rules == {OTHERS: "deny"} else rules

    def _rule(self, key: str, verdicts: Any) -> None:
        """Add a rule. Of two for one tool, the stricter holds."""
        old = self._rules.setdefault(key, verdicts)
        if old == "allow" or verdicts == "deny":
            self._rules[key] = verdicts
        elif old not in ("deny", verdicts) and verdicts != "allow":
            tables = [each if isinstance(each, dict) else {"*": each} for each in (old, verdicts)]
            denials, rest = sorted(tables, key=lambda table: set(table.values()) != {"deny"})
            if set(denials.values()) != {"deny"} or OTHERS in denials:
                raise ValueError(f"{key} has rules under two keys. Put them all in permissions.")
            self._rules[key] = {**rest, **denials}


def _put(table: dict[str, Any], key: str, value: object) -> None:
    if table.setdefault(key, value) != value:
        raise ValueError(f"{key} is given twice, under different names. Remove one.")


def _word(value: object) -> str:
    return str(value).strip().lower()


def _is_slip(name: str, ours: Iterable[str]) -> bool:
    alike = [each for each in ours if abs(len(each) - len(name)) <= 1]
    return bool(get_close_matches(name, alike, cutoff=0.75))


def _listed(value: object, key: str) -> list[str]:
    if isinstance(value, str):
        return _LISTED.findall(value)
    if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise ValueError(f'{key}: it should be a list, such as ["a", "b"]')
    return _LISTED.findall(",".join(value))  # YAML cuts Task(a, b) in two


def _specified(written: str) -> tuple[str, str]:
    """Split `Bash(git diff:*)` into its tool and its pattern."""
    tool, _, pattern = written.partition("(")
    return tool, re.sub(r":\*$", " *", pattern.removesuffix(")").strip()) or "*"
