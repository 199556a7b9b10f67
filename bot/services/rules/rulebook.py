"""Looks up what the rules need to know about a person, and has their deed judged."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from trunkline.agents.models.protocol import JsonObject, ToolSpec
from trunkline.agents.toolbox import every_tool
from trunkline.agents.tools.find import is_finder
from trunkline.agents.tools.tool import Tool
from trunkline.agents.turn import Toolkit
from trunkline.bindings.roles import Role
from trunkline.bot.config.load import Config
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.access import Access
from trunkline.bot.services.commands import Command, Registry
from trunkline.bot.services.groups import Groups
from trunkline.bot.services.handlers import EventHandler
from trunkline.bot.services.rules.checks import NEVER_HELD, check_names, fitted, idle
from trunkline.bot.services.rules.judging import Ruling, barring, judge, refusal_by
from trunkline.bot.services.rules.policy import Asker, Deed, Name, Policy, places_of

logger = logging.getLogger(__name__)


def command_deed(command: Command, text: str | None = None) -> Deed:
    """Describe a use of a command, or any use. It raises `BadCommand` if `text` does not parse."""
    names: list[Name] = [("command", name) for name in (command.name, *command.aliases)]
    arguments: JsonObject = {} if text is None else {"text": text}
    written: JsonObject = {}
    schema: JsonObject = {"properties": {"text": {}}}
    if signature := command.signature:
        names.append(("handler", command.name))
        schema = {"properties": {name: {} for name in signature.names}}
        arguments, written = ({}, {}) if text is None else signature.read(text)
    title = f"/{command.name}"
    return Deed(
        title=title, names=tuple(names), arguments=arguments, written=written, schema=schema
    )


def judge_as(asker: Asker, deed: Deed, policy: Policy) -> Ruling:
    """Judge a deed for someone who has been looked up.

    What settles a request is never held, and nor is finding tools.
    """
    ruling = judge(policy, asker, deed)
    if ruling.verdict == "ask" and (
        is_finder(deed.tool) or any(("command", name) in deed.names for name in NEVER_HELD)
    ):
        return Ruling("allow", "the default", matched=ruling.matched)
    return ruling


class Rulebook:
    """Judges by a config's rules. It is false if there are none, so that callers can skip it."""

    def __init__(
        self,
        config: Config,
        access: Access,
        groups: Groups,
        toolkit: Toolkit,
        commands: Registry,
        handlers: Sequence[EventHandler],
    ) -> None:
        self.policy = Policy.of(config.tables)
        """As it is written. A call of an MCP server's tool needs `policy_with`."""
        self._config = config
        self._access = access
        self._groups = groups
        self._toolkit = toolkit
        self._commands = commands
        self._handlers = handlers
        self._fitted: tuple[list[ToolSpec], Policy] = [], self.policy
        self._warned: set[tuple[str, str]] = set()

    def __bool__(self) -> bool:
        return bool(self.policy.rules)

    async def judge(self, origin: Origin, deed: Deed, policy: Policy | None = None) -> Ruling:
        policy = policy or self.policy
        return judge_as(await self.asker(origin, deed, policy), deed, policy)

    async def bars(self, origin: Origin, deed: Deed) -> str:
        """Give the refusal if the person may not do this there with any arguments, or else ""."""
        asker = await self.asker(origin, deed, self.policy)
        rule = barring(self.policy, asker, deed)
        return refusal_by(rule, asker, deed) if rule else ""

    async def asker(self, origin: Origin, deed: Deed, policy: Policy) -> Asker:
        """Describe the person, looking up only the groups and the role that the rules name."""
        if not policy.covering(deed):
            return Asker(origin.person)
        return await self.asker_among(origin, policy.people_named(deed, places_of(origin)))

    async def asker_among(self, origin: Origin, whos: Collection[str]) -> Asker:
        """Describe the person, as far as these groups, roles and people need."""
        named = set(whos)
        role: Role | None = "member"  # strangers are turned away before anything is judged
        if named & {"admin", "owner"}:
            role = await self._access.role(origin, "owner" if "owner" in named else "admin")
        membership = await self._groups.of(origin.person, named)
        return Asker(origin.person, role, membership, places_of(origin), self.is_there(origin))

    def is_there(self, origin: Origin) -> bool:
        """Say whether the platform or the config vouches for the place.

        The API and the CLI can name any conversation, and a schedule that they add inherits it.
        """
        if program := self._access.programs.get(origin.person):
            return bool(program.to)
        return origin.person.startswith(f"{origin.adapter}:")

    def policy_with(self, mcp_tools: Sequence[Tool]) -> Policy:
        """Give the policy for these tools of MCP servers. A rule that misfits is logged once."""
        if (specs := [tool.spec for tool in mcp_tools]) != self._fitted[0]:
            rules, warnings = fitted(self.policy, self._deeds(), self._config.tables.mcp, mcp_tools)
            self._fitted = specs, replace(self.policy, rules=rules)
            for warning in set(warnings) - self._warned:
                logger.warning("%s: %s", *warning)
            self._warned = set(warnings)
        return self._fitted[1]

    def check(self) -> None:
        """Raise `ConfigError` if a rule names something that the bot does not have."""
        if self:
            check_names(self._config, self.policy.rules, self._deeds(), self._access.programs)

    def idle(self) -> list[tuple[str, str]]:
        """List the rules that decide nothing, each with what to do about it."""
        return list(idle(self.policy.rules, self._deeds())) if self else []

    def misfits(self, mcp_tools: Sequence[Tool]) -> list[tuple[str, str]]:
        """List the rules that fail closed with these tools of MCP servers, each with the cause."""
        return fitted(self.policy, self._deeds(), self._config.tables.mcp, mcp_tools)[1]

    def _deeds(self) -> list[Deed]:
        return [
            *map(Deed.of_tool, every_tool(self._toolkit)),
            *map(command_deed, self._commands.commands),
            *(Deed.of_handler(each.name) for each in self._handlers),
            *map(Deed.of_agent, self._toolkit.agents),
        ]
