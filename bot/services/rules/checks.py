"""Checks the names in the rules, since a misspelt one would leave something unguarded."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from trunkline.adapters.platforms import PLATFORMS, platform_info
from trunkline.agents.arguments import unknown_name
from trunkline.agents.log.entries import Need
from trunkline.agents.mcp.settings import wire_names
from trunkline.agents.permissions import fault, subject_argument
from trunkline.agents.tools.tool import Tool
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import nearest
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.config.rules import DIRECT, RuleTable, WhoAndWhere
from trunkline.bot.config.tables import APPROVERS
from trunkline.bot.services.approvals.needs import needs_in_force
from trunkline.bot.services.rules.policy import ROLES, Deed, Policy, Rule, covered, is_named

NEVER_HELD = ("approve", "deny", "answer", "stop")
"""The commands that settle requests. If they waited for approval, nothing could be approved."""


def check_names(
    config: Config, rules: Sequence[Rule], deeds: Sequence[Deed], programs: Collection[str]
) -> None:
    """Raise `ConfigError` for the first wrong name. `deeds` has one for all that the bot can do."""
    labels = [rule.label for rule in rules]
    for rule in rules:
        mistakes = [
            *wrong_people(config, rule.table.conditions, programs),
            *_wrong_approver(rule.table, config.tables.groups),
            *_wrong_deeds(rule.table, deeds, config.tables.mcp),
            *_too_few(rule.table, deeds, config.tables.approvals.by),
        ]
        if labels.count(rule.label) > 1:
            mistakes.append(("name", "another rule has this name too. Rename one."))
        for key, fix in mistakes:
            raise config.error(f"rules.{rule.number}.{key}", fix)


def wrong_people(
    config: Config, tables: Sequence[WhoAndWhere], programs: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Find the keys of a table, and of its `unless`, that name nobody or no place."""
    # With no adapter in the config, each platform whose token is in the environment is one.
    adapters, groups = {*(config.adapters or PLATFORMS), TERMINAL}, config.tables.groups
    for start, conditions in zip(("", "unless."), tables, strict=False):
        for who in conditions.who:
            known = {*groups, *ROLES, *programs}
            adapter = who.partition(":")[0]
            if who in known or (":" in who and adapter == TERMINAL):
                continue
            if ":" in who and adapter in adapters:
                settings = config.adapters.get(adapter)
                info = platform_info(settings.platform if settings else adapter)
                id = DeliveryId.parse(who).channel
                if not (info.person_id.fullmatch(id) or info.group_id.fullmatch(id)):
                    fix = "Nor is it a user group's or a role's. A channel goes under at."
                    yield f"{start}who", f"{who} is not a person's ID. {fix}"
            elif ":" not in who:
                yield f"{start}who", f"there is no group or role {who}. {nearest(who, known)}"
            elif any(each.startswith(f"{adapter}:") for each in programs):
                yield f"{start}who", f"there is no {who}. {nearest(who, programs)}"
            else:
                yield f"{start}who", f"there is no adapter {adapter}. {nearest(adapter, adapters)}"
        for at in conditions.at:
            if at != DIRECT and (adapter := at.partition(":")[0]) not in adapters:
                hint = nearest(adapter, {*adapters, DIRECT})
                yield f"{start}at", f"there is no adapter {adapter}. {hint}"


def _wrong_approver(table: RuleTable, groups: Collection[str]) -> Iterator[tuple[str, str]]:
    if table.by is not None and table.by not in (known := {*groups, *APPROVERS}):
        yield "by", f"there is no group or approver {table.by}. {nearest(table.by, known)}"


def _too_few(
    table: RuleTable, deeds: Sequence[Deed], by: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Find a rule that wants several approvers, where `approvals.by` leaves it only one."""
    if table.approvers > 1 and not table.by:
        tools = {deed.tool.name if deed.tool else "" for deed in covered(table, deeds)}
        for tool in tools or table.tool:
            if needs_in_force(by, tool, [Need("")])[0].by == "requester":
                yield "by", 'approvals.by gives "requester", who is one person. Name the approvers.'


def _wrong_deeds(
    table: RuleTable, deeds: Sequence[Deed], servers: Collection[str]
) -> Iterator[tuple[str, str]]:
    kind = table.kind
    known = {name for deed in deeds for each, name in deed.names if each == kind}
    later = {pattern for pattern in table.tool if _servers_meant(pattern, servers)}
    for pattern in table.patterns:
        if pattern not in later and not any(is_named(name, (pattern,)) for name in known):
            hint = nearest(pattern, (name.removeprefix("group:") for name in known))
            yield kind, f"there is no {kind} {pattern}. {hint}"
        if table.verdict == "ask" and kind == "command" and pattern in NEVER_HELD:
            yield kind, f"/{pattern} settles requests, so it cannot wait for one. Use a deny."
    if not later and (fix := _wrong_argument(table, covered(table, deeds))):
        yield "arguments", fix


def _wrong_argument(table: RuleTable, deeds: Sequence[Deed]) -> str:
    """Describe an argument of the rule's that nothing which it covers has, if there is one."""
    for name in (name for each in table.conditions for name in each.arguments):
        lacks = [_lacks(deed, name) for deed in deeds]
        if lacks and all(lacks):
            choices = {choice for each in lacks if each for choice in each[1]}
            hint = nearest(name.rpartition(".")[2], choices)
            return f"{', '.join(table.patterns)} has no argument {name}. {hint}"
    return ""


def _lacks(deed: Deed, name: str) -> tuple[str, set[str]] | None:
    is_subject = deed.tool and name.lower() == subject_argument(deed.tool)
    return None if is_subject else unknown_name(deed.schema, name.split("."))


def _prefix(server: str) -> str:
    return wire_names(server, [""], [])[""].lower()


def _servers_meant(pattern: str, servers: Collection[str]) -> list[str]:
    """List the MCP servers that could have a tool of such a name."""
    start = re.split("[*?]", pattern)[0]
    is_glob = start != pattern
    return [
        server
        for server in servers
        if start.startswith(_prefix(server)) or (is_glob and _prefix(server).startswith(start))
    ]


def fitted(
    policy: Policy, own: Sequence[Deed], servers: Collection[str], tools: Sequence[Tool]
) -> tuple[list[Rule], list[tuple[str, str]]]:
    """Make the rules fail closed where they do not fit the `tools` that MCP servers offer.

    A deny or an ask that names no tool covers all of that server's. One with an argument that no
    tool of its has holds whatever the arguments. Such an allow is dropped. Each gets a warning.
    """
    tools = [tool for tool in tools if tool.name.lower() not in policy.sign_ins]
    offered = [Deed.of_tool(tool) for tool in tools]
    kept, warnings = [], []
    for rule in policy.rules:
        table, faults, theirs = rule.table, [], list[str]()
        for pattern in table.tool:
            starts = tuple(map(_prefix, _servers_meant(pattern, servers)))
            names = [tool.name.lower() for tool in tools if tool.name.lower().startswith(starts)]
            alone = table.model_copy(update={"tool": (pattern,)})
            if names and pattern not in policy.sign_ins and not covered(alone, [*own, *offered]):
                faults.append(f"There is no tool {pattern}. {nearest(pattern, names)}")
                theirs += names
        if covered(table, offered) and (
            fix := _wrong_argument(table, covered(table, [*own, *offered]))
        ):
            faults.append(f"The tool {fix}")
            table = table.model_copy(update={"arguments": {}})
        if not faults:
            kept.append(rule)
            continue
        if table.verdict == "allow":
            effect = "it allows nothing"
        else:
            verb = "denies" if table.verdict == "deny" else "asks for"
            effect = f"it {verb} {'every tool of that server' if theirs else 'every such call'}"
            why = f"It has a mistake, so until an owner mends it, {effect}."
            kept.append(replace(rule, table=table, fault=why))
            if theirs:  # its arguments were meant for another tool, and so say nothing of these
                wider = table.model_copy(update={"tool": tuple(theirs), "arguments": {}})
                kept.append(replace(rule, table=wider, fault=why))
        warnings.append((rule.label, f"{' '.join(faults)} Until that is mended, {effect}."))
    return kept, warnings


def idle(rules: Sequence[Rule], deeds: Sequence[Deed]) -> Iterator[tuple[str, str]]:
    """Find each rule, or glob in one, that can decide nothing, and say how to mend it."""
    for rule in rules:
        table = rule.table
        if table.verdict == "allow" and table.kind in ("command", "handler"):
            kinds = f"{table.kind.capitalize()}s"
            fix = f"{kinds} are allowed already. To allow only some uses, deny it with an unless."
            yield rule.label, f"This rule decides nothing. {fix}"
        tools = [deed.tool for deed in covered(table, deeds) if deed.tool]
        for conditions in table.conditions:
            yield from ((rule.label, fix) for fix in _idle_globs(conditions.arguments, tools))


def _idle_globs(arguments: Mapping[str, Sequence[str]], tools: Sequence[Tool]) -> Iterator[str]:
    for name, globs in arguments.items():
        for glob in globs if all(name.lower() == subject_argument(t) for t in tools) else ():
            if (faults := [fault(tool, glob, "deny") for tool in tools]) and all(faults):
                yield f'"{glob}" can match nothing. {faults[0]}'
