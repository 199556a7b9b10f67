"""Has the bot's own rulebook judge a deed that nobody is doing, with no effect on anything."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from trunkline.agents.executors import files, search
from trunkline.agents.executors.directory import Directory
from trunkline.agents.models.protocol import JsonObject, ToolSpec
from trunkline.agents.toolbox import every_tool
from trunkline.agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from trunkline.bindings.delivery import adapter_of
from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bindings.roles import Role, reaches
from trunkline.bindings.values import value_class
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.access import WITH_ARTICLE
from trunkline.bot.services.groups import Membership
from trunkline.bot.services.rules.judging import Ruling
from trunkline.bot.services.rules.policy import ROLES, Asker, Deed, Policy, places_of
from trunkline.bot.services.rules.rulebook import judge_as
from trunkline.bot.services.services import Services

CONNECT_SECONDS = 10
LEAST_ROLE = "the least role"


@value_class
class Outcome:
    asker: Asker
    rulings: Sequence[Ruling]
    """One for each role and membership that they may have, if either could not be looked up."""

    @property
    def ruling(self) -> Ruling:
        """The strictest, as doubt counts against the person."""
        return max(self.rulings, key=lambda each: ("allow", "ask", "deny").index(each.verdict))


class Trial:
    """Connects to a platform, or to the MCP servers, only once a verdict depends on it."""

    def __init__(self, services: Services) -> None:
        self._access = services.access
        self._agents = services.toolkit.agents
        self._groups = services.groups
        self._mcp = services.mcp
        self._platforms = services.platforms
        self._rules = services.rules
        self._is_there = services.rules.is_there
        self._servers = services.config.tables.mcp
        self._own_tools = {tool.name: tool for tool in every_tool(services.toolkit)}
        self._mcp_tools: Sequence[Tool] | None = None
        self._connections = AsyncExitStack()
        self._failures: dict[str, str] = {}
        """Why each adapter could not connect."""
        self._channel_groups: dict[str, str | None] = {}
        self._no_role: set[tuple[str, str]] = set()
        """Each person and channel for which a look-up has failed, and is not tried again."""
        self.doubts: dict[str, None] = {}
        """What could not be looked up, as sentences in order."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._connections.aclose()

    @property
    def tool_names(self) -> list[str]:
        return [*self._own_tools, *(tool.name for tool in self._mcp_tools or ())]

    async def tool(self, name: str, arguments: JsonObject) -> Tool | None:
        """Find a tool. One of a server that is down is taken to have just these arguments."""
        if own := self._own_tools.get(name) or self._own_tools.get(name.lower()):
            return own
        if self._mcp_tools is None:
            await self._connections.enter_async_context(self._mcp)
            self._mcp_tools = await self._mcp.tools()
        if found := [tool for tool in self._mcp_tools if tool.name.lower() == name.lower()]:
            return next((tool for tool in found if tool.name == name), found[0])
        for server, settings in self._servers.items():
            theirs = [t for t in self._mcp_tools if t.name.lower().startswith(server.lower())]
            is_unlisted = settings.oauth and len(theirs) < 2  # it has only the tool that signs in
            fault = "Nobody has connected to it." if is_unlisted else self._mcp.status().get(server)
            if fault and name.lower().startswith(server.lower()):
                self._doubt(f"the tools of the MCP server {server}, or their defaults", fault)
                schema: JsonObject = {"properties": {key: {} for key in arguments}}
                return Tool(spec=ToolSpec(name, "", schema), run=_never_runs, default="ask")
        return None

    async def call(
        self, origin: Origin, tool: Tool, arguments: JsonObject, agents: Sequence[str], cwd: Path
    ) -> Deed:
        """Describe a call by the last of `agents`. It raises `ToolError` if it could not run."""
        context = ToolContext(
            session="",
            conversation=origin.conversation,
            person=origin.person,
            cwd=cwd,
            executor=PathsOnly(),
        )
        tighter = [self._agents[name].permissions for name in agents if name in self._agents]
        return Deed.of_tool(tool, arguments, await tool.subjects(arguments, context), tighter)

    async def judge(self, origin: Origin, deed: Deed, least: Role = "member") -> Outcome:
        """Judge a deed as the bot would now. `least` is the least role that may do it."""
        policy = self._rules.policy_with(self._mcp_tools) if self._mcp_tools else self._rules.policy
        named = policy.people_named(deed) | {least}
        roles = await self._roles(origin, named)
        membership = await self._membership(origin.person, named)
        asker = Asker(
            origin.person, roles[0], membership, places_of(origin), self._is_there(origin)
        )
        sure, unknown = membership.groups, membership.unknown
        memberships = [Membership(sure), Membership(sure | unknown)] if unknown else []
        rulings = [
            _ruling(replace(asker, role=role, membership=each), deed, policy, least)
            for role in roles
            for each in (membership, *memberships)
        ]
        return Outcome(asker, rulings)

    async def groups_so_far(self, person: str) -> frozenset[str]:
        """Find the groups that name a person themselves, which takes no connection."""
        listed = self._groups.listed.keys() - self._groups.to_look_up(person)
        return (await self._groups.of(person, listed)).groups

    async def role(self, origin: Origin, enough: Role, *, connect: bool) -> Role | None:
        """Find a role as `Access` does. It raises if that needs a connection, and has none."""
        with suppress(Unavailable):
            role = await self._access.role(origin, enough)
            if reaches(role, enough) or not origin.person.startswith(f"{origin.adapter}:"):
                return role
        platform, place = self._platforms.get(origin.adapter), origin.place
        if not (platform and place):
            raise Unavailable(f"The config has no adapter {origin.adapter}.")
        # Outside a workspace, a role can come from the group that the channel is in.
        if not (place.direct or place.group or platform.adapter.traits.workspace):
            if origin.channel_id not in self._channel_groups:
                await self._connect(platform, may=connect)
                group = await platform.adapter.group_of(place.channel)
                self._channel_groups[origin.channel_id] = group
            place = replace(place, group=self._channel_groups[origin.channel_id])
        ask = partial(self._access.role, replace(origin, place=place), enough)
        if not platform.connected.is_set():
            with suppress(Unavailable):
                return await ask()
            await self._connect(platform, may=connect)
        return await ask()

    async def _roles(self, origin: Origin, named: Collection[str]) -> Sequence[Role]:
        """Give their role if it matters, or every role if it cannot be looked up."""
        if "admin" not in named and "owner" not in named:
            return ["member"]
        if (asked := (origin.person, origin.channel_id)) not in self._no_role:
            try:
                role = await self.role(
                    origin, "owner" if "owner" in named else "admin", connect=True
                )
                return [role or "member"]  # no stranger is judged, though they may be one by now
            except TrunklineError as error:
                self._doubt(f"roles on {origin.adapter}", error)
                self._no_role.add(asked)
        return ROLES

    async def _membership(self, person: str, named: Collection[str]) -> Membership:
        adapter, why = adapter_of(person), "The platform did not say."
        doubted = self._groups.to_look_up(person).intersection(named)
        try:
            if doubted and adapter in self._platforms:
                await self._connect(self._platforms[adapter])
            membership = await self._groups.of(person, named)
        except Unavailable as error:
            membership, why = Membership(await self.groups_so_far(person), doubted), str(error)
        if membership.unknown:
            self._doubt(f"who is in {' or '.join(sorted(membership.unknown))}", why)
        return membership

    async def _connect(self, platform: Platform, *, may: bool = True) -> None:
        """Connect, but receive nothing. A platform that fails once is not tried again."""
        if may and not (platform.connected.is_set() or platform.name in self._failures):
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await self._connections.enter_async_context(platform.adapter.connect())
                platform.connected.set()
            except (TrunklineError, TimeoutError) as error:
                self._failures[platform.name] = str(error) or f"{platform.name} did not answer."
        if not platform.connected.is_set():
            raise Unavailable(self._failures.get(platform.name, "It is not connected."))

    def _doubt(self, what: str, why: object) -> None:
        if len(self.doubts) < 20:
            self.doubts[f"Could not look up {what}. {why}"] = None


def _ruling(asker: Asker, deed: Deed, policy: Policy, least: Role) -> Ruling:
    ruling = judge_as(asker, deed, policy)
    if reaches(asker.role, least):
        return ruling
    refusal = f"Only {WITH_ARTICLE[least]} may use {deed.title}, whatever the rules say."
    return Ruling("deny", LEAST_ROLE, matched=ruling.matched, refusal=refusal)


async def _never_runs(*given: object) -> ToolOutput:
    raise ToolError("A trial runs no tool.")


class PathsOnly:
    """An executor that only follows paths. Unlike the bot's own, it makes no missing directory.

    A relative `cwd` is on a toolserver, which is not asked, so paths are taken as written.
    """

    async def run(
        self, tool: str, arguments: JsonObject, cwd: Path, env: Mapping[str, str] | None = None
    ) -> ToolOutput:
        return await _never_runs()

    async def resolve(self, paths: Sequence[str], cwd: Path) -> list[str]:
        def resolve_all() -> list[str]:
            return [files.printable(str(_directory(cwd).resolve(path))) for path in paths]

        return await asyncio.to_thread(resolve_all)

    async def find(self, path: str, pattern: str, cwd: Path) -> list[str]:
        try:
            found = await asyncio.to_thread(lambda: search.walk(_directory(cwd), path, pattern))
        except (ToolError, OSError):  # it has gone since, so its own name is all there is to judge
            return []
        return [files.printable(str(file)) for file in found.files]


def _directory(cwd: Path) -> Directory:
    return Directory(Path("/nonexistent", cwd).resolve())
