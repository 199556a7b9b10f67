"""Describes what is judged: the rules, who asks and where, and what they would do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from trunkline.agents.mcp.settings import SIGN_IN, wire_names
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.permissions import Rules, fits
from trunkline.agents.tools.tool import Tool
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.config.rules import DIRECT, Kind, RuleTable
from trunkline.bot.config.tables import Tables
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.groups import Membership

ROLES: tuple[Role, ...] = ("member", "admin", "owner")

Name = tuple[Kind, str]
"""One thing that a rule can call a deed, such as `("tool", "edit")` or `("tool", "write")`."""


@value_class
class Rule:
    number: int
    """Its place in the file, from 1."""
    label: str
    """Such as `rule 1 (tool kube_*)`, or `rule "production"` if it has a name."""
    table: RuleTable
    fault: str = ""
    """Why it covers more than it says, if it does not fit an MCP server's tools."""


@value_class
class Asker:
    """Says who asks, and where."""

    person: str
    role: Role | None = "member"
    membership: Membership = field(default_factory=Membership)
    places: frozenset[str] = frozenset()
    """Each way in which `at` can name where they are."""
    is_there: bool = True
    """False if they chose the place from outside it. It then counts only against them."""


def places_of(origin: Origin) -> frozenset[str]:
    """List each way in which `at` can name the place of some work, whatever the scope."""
    here, place = origin.delivery, origin.place
    if not here.adapter and not place:
        return frozenset()
    adapter = origin.adapter or here.adapter
    channels = {here.channel, *((place.channel, place.former) if place else ())}
    threads = {None, here.thread, place.thread if place else None}
    ids = {_written(adapter, each, thread) for each in channels if each for thread in threads}
    is_direct = place.direct if place else bool(here.user)
    return frozenset({adapter, str(here), *ids, *([DIRECT] if is_direct else ())})


@lru_cache(maxsize=4096)
def _written(adapter: str, channel: str, thread: str | None) -> str:
    return str(DeliveryId(adapter, channel, thread))


@value_class(kw_only=True)
class Deed:
    """Describes one use of a tool, a command or an agent."""

    title: str
    """What a refusal calls it."""
    names: tuple[Name, ...]
    arguments: JsonObject = field(default_factory=dict)
    """As the function will get them. Defaults that are missing come from `schema`."""
    written: JsonObject = field(default_factory=dict)
    """The same in another spelling, which is enough for a deny or an ask."""
    schema: JsonObject = field(default_factory=dict)
    tool: Tool | None = None
    subjects: Sequence[str] = ()
    tighter: Sequence[Rules] = ()
    """The permissions in the files of the calling agent and of those above it."""

    @classmethod
    def of_tool(
        cls,
        tool: Tool,
        arguments: JsonObject | None = None,
        subjects: Sequence[str] = (),
        tighter: Sequence[Rules] = (),
    ) -> "Deed":
        """Describe a call, or any call. It raises `ToolError` if the tool refuses `arguments`."""
        received = {} if arguments is None else tool.convert(arguments)
        names: list[Name] = [("tool", tool.name.lower())]
        title = tool.name
        if tool.permission:
            names.append(("tool", f"group:{tool.permission}"))
        if tool.name == "task" and (agent := str(received.get("agent", "")).strip().lower()):
            names.append(("agent", agent))
            title = f"a task for the agent {agent[:64]}"
        return cls(
            title=title,
            names=tuple(names),
            arguments=received,
            written=arguments or {},
            schema=tool.spec.parameters,
            tool=tool,
            subjects=subjects,
            tighter=tighter,
        )

    @classmethod
    def of_agent(cls, name: str) -> "Deed":
        return cls(title=f"the agent {name}", names=(("agent", name.lower()),))

    @classmethod
    def of_handler(cls, name: str) -> "Deed":
        """Describe a run of a handler that an event starts, which has no arguments."""
        schema: JsonObject = {"properties": {}}
        return cls(title=f"the handler {name}", names=(("handler", name),), schema=schema)


def covered(table: RuleTable, deeds: Sequence[Deed]) -> list[Deed]:
    """List the deeds that a rule names. One that it names in two ways is there twice."""
    kind, patterns = table.kind, table.patterns
    return [d for d in deeds for each, name in d.names if each == kind and is_named(name, patterns)]


@lru_cache(maxsize=8192)  # a start asks this for every rule and every name
def is_named(name: str, patterns: tuple[str, ...]) -> bool:
    if name.startswith("group:"):  # a glob covers tools, and never their groups
        return name.removeprefix("group:") in patterns
    return any(fits(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Policy:
    """Holds all that the config says about who may do what."""

    rules: Sequence[Rule] = ()
    permissions: Rules = field(default_factory=dict)
    sign_ins: frozenset[str] = frozenset()
    """The names of the tools that only have someone sign in to an MCP server."""

    @classmethod
    def of(cls, tables: Tables) -> "Policy":
        rules = [Rule(n, _label(n, table), table) for n, table in enumerate(tables.rules, 1)]
        with_oauth = (name for name, server in tables.mcp.items() if server.oauth)
        sign_ins = (wire_names(name, [SIGN_IN], tables.mcp)[SIGN_IN] for name in with_oauth)
        return cls(rules, tables.permissions, frozenset(map(str.lower, sign_ins)))

    def covering(self, deed: Deed) -> Sequence[Rule]:
        """List the rules that name what is done, whoever does it and however."""
        if (found := self._covering.get(deed.names)) is None:
            found = [rule for rule in self.rules if covered(rule.table, [deed])]
            if deed.tool and (name := deed.tool.name.lower()) in self.sign_ins:
                found = [rule for rule in found if _covers_sign_in(rule.table, name)]
            if len(self._covering) < 4096:  # a model can make subagents' names up
                self._covering[deed.names] = found
        return found

    @property
    def ids(self) -> list[str]:
        """List the people and places for which a rule makes an exception, as a refusal may."""
        exceptions = (rule.table.unless for rule in self.rules if rule.table.unless)
        return [name for each in exceptions for name in (*each.who, *each.at) if ":" in name]

    def people_named(self, deed: Deed, places: frozenset[str] | None = None) -> set[str]:
        """Gather the groups, roles and people that the rules for a deed name, there or anywhere."""
        tables = [rule.table for rule in self.covering(deed)]
        if places is not None:
            tables = [each for each in tables if not (each.at and places.isdisjoint(each.at))]
        return {who for table in tables for each in table.conditions for who in each.who}

    @cached_property
    def places_named(self) -> frozenset[str]:
        conditions = (each for rule in self.rules for each in rule.table.conditions)
        return frozenset(at for each in conditions for at in each.at)

    @cached_property
    def offered(self) -> dict[tuple[frozenset[str], str, str | None], bool]:
        """Remembers what is offered, by a turn's `places_named` and a tool's name and group."""
        return {}

    @cached_property
    def _covering(self) -> dict[tuple[Name, ...], Sequence[Rule]]:
        return {}


def _covers_sign_in(table: RuleTable, name: str) -> bool:
    """A glob that asks, or that looks at arguments, is meant for the server's own tools."""
    is_plain = table.verdict != "ask" and not any(each.arguments for each in table.conditions)
    return is_plain or name in table.tool


def _label(number: int, table: RuleTable) -> str:
    if table.name:
        return f'rule "{table.name}"'
    return f"rule {number} ({table.kind} {', '.join(table.patterns)})"
