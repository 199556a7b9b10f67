"""Works out the verdict on one use of a tool, a command or an agent that an operator describes."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from trunkline.adapters.messages import Place
from trunkline.adapters.platforms import (
    PLATFORMS,
    may_be_direct,
    parse_person,
    spell_id,
)
from trunkline.agents.arguments import read_call
from trunkline.agents.log.entries import Need
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.toolbox import KERNEL_TOOLS, named_tools
from trunkline.agents.tools.tool import Tool, Verdict
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import TrunklineError, nearest
from trunkline.bindings.levels import Position
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.threads import with_former
from trunkline.bot.config.load import TERMINAL
from trunkline.bot.config.rules import DIRECT, Kind
from trunkline.bot.engine.work import Options, Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.rules.trial import PathsOnly, Trial
from trunkline.bot.services.access import Program
from trunkline.bot.services.approvals.needs import needs_in_force
from trunkline.bot.services.rules.judging import AGENT_FILE, Ruling
from trunkline.bot.services.rules.policy import Deed
from trunkline.bot.services.rules.rulebook import command_deed
from trunkline.bot.services.services import Services


@value_class(kw_only=True)
class Explanation:
    """Holds a verdict and all that led to it. Its fields are those of `--json`."""

    verdict: Verdict
    rule: str
    """What decided: a rule, `[permissions]`, the agent's file, the default or the least role."""
    subject: str
    arguments: JsonObject
    person: str
    role: str
    """`none` for a stranger, and `unknown` if their platform was not asked or did not say."""
    groups: Sequence[str]
    unknown_groups: Sequence[str]
    at: str
    agent: str | None
    """For a tool, the agent in force there, whose file can tighten the verdict."""
    matched: dict[str, Verdict]
    approval: Sequence[Need]
    refusal: str
    notes: Sequence[str]


class Check:
    def __init__(self, services: Services, trial: Trial) -> None:
        self._adapters = services.config.adapters
        self._agents = services.toolkit.agents
        self._approvers = services.config.tables.approvals.by
        self._bindings = services.bindings
        self._commands = services.commands
        self._handlers = services.handlers
        self._platforms = services.platforms
        self._programs = services.access.programs
        self._sessions = services.sessions
        self._store = services.store
        self._toolkit = services.toolkit
        self._trial = trial
        self._notes: list[str] = []

    async def explain(self, person: str, at: str, kind: Kind, name: str, typed: str) -> Explanation:
        """`typed` is the arguments, as JSON."""
        origin, arguments = await self._origin(person, at), read_call(typed, {})[0]
        least: Role = "member"
        agent = None
        if kind == "tool":
            deed, agent = await self._tool_deed(origin, name.strip(), typed)
        elif kind == "agent":
            name = _one_of(self._agents, name.strip().lower(), kind)
            _check_names(arguments, (), "An agent")
            deed, least = Deed.of_agent(name), self._agents[name].role
        else:
            deed, least = self._command_deed(kind, name, arguments)

        outcome = await self._trial.judge(origin, deed, least)
        asker, ruling = outcome.asker, outcome.ruling
        try:
            role: str = await self._trial.role(origin, "owner", connect=False) or "none"
        except TrunklineError:
            role = "unknown"
        if role == "none":
            self._notes.append("They have no access there. This is the verdict if they are let in.")
        if asker.places and not asker.is_there:
            self._notes.append("They are not in that chat, so the place counts only against them.")
        if ruling.source == AGENT_FILE:
            self._notes.append(f"That is the file of {agent}, the agent in force there.")
        if doubts := list(self._trial.doubts):
            self._notes += [*doubts, "What could not be looked up is counted against them."]
        return Explanation(
            verdict=ruling.verdict,
            rule=ruling.source,
            subject=deed.title,
            arguments=deed.arguments,
            person=origin.person,
            role=role,
            groups=sorted(asker.membership.groups | await self._trial.groups_so_far(origin.person)),
            unknown_groups=sorted(asker.membership.unknown),
            at=DIRECT if at.strip().lower() == DIRECT else origin.conversation,
            agent=agent,
            matched={rule.label: rule.table.verdict for rule in ruling.matched},
            approval=self._needs(deed, ruling) if ruling.verdict == "ask" else (),
            refusal=ruling.refusal,
            notes=self._notes,
        )

    def _needs(self, deed: Deed, ruling: Ruling) -> Sequence[Need]:
        return needs_in_force(self._approvers, deed.tool.name if deed.tool else "", ruling.needs)

    async def _tool_deed(self, origin: Origin, name: str, typed: str) -> tuple[Deed, str]:
        """Describe a call by the agent that is in force there, and name that agent."""
        trial = self._trial
        if not (tool := await trial.tool(name, read_call(typed, {})[0])):
            raise BadCommand(f"There is no tool {name}. {nearest(name, trial.tool_names)}")
        schema, session = tool.spec.parameters, await self._sessions.current(origin.conversation)
        arguments, _ = read_call(typed, schema)
        if not schema.get("additionalProperties"):
            _check_names(arguments, _listed(schema.get("properties")), tool.name)
        program = self._programs.get(origin.person)
        options = Options(agent=program.agent if program else None)
        now = await self._bindings.at(Position(origin.delivery, session), options)
        if why := self._lacks(tool, now.agent, program):
            self._notes.append(f"{now.agent} is never offered {tool.name}, because of {why}.")
        if not (missing := self._left_out(_listed(schema.get("required")), arguments)):
            return await trial.call(origin, tool, arguments, [now.agent], now.cwd), now.agent
        # The tool itself would refuse such a call, so what is given is judged as it stands.
        bare = Tool(spec=tool.spec, run=tool.run, default=tool.default, permission=tool.permission)
        deed = replace(await trial.call(origin, bare, arguments, [now.agent], now.cwd), tool=tool)
        if tool.has_subjects and "path" not in missing and (path := arguments.get("path")):
            deed = replace(deed, subjects=await PathsOnly().resolve([str(path)], now.cwd))
        return deed, now.agent

    def _lacks(self, tool: Tool, agent_name: str, program: Program | None) -> str:
        """Name the list of tools that leaves this one out, if one does."""
        if not (agent := self._agents.get(agent_name)) or tool.name in KERNEL_TOOLS:
            return ""
        groups = self._toolkit.tools
        group = next((name for name, tools in groups.items() if tool in tools), "mcp")
        alone, is_team = replace(self._toolkit, tools={group: [tool]}), group == "team"
        if tool not in agent.tools and not named_tools(agent, alone):
            return "its file"
        if not program or (program.tools is None and not (program.quotes_outsiders and is_team)):
            return ""
        is_named = named_tools(replace(agent, tools=program.tools or ()), alone)
        return "" if is_named else f"{program.table}.tools"

    def _command_deed(self, kind: Kind, name: str, arguments: JsonObject) -> tuple[Deed, Role]:
        commands = [each for each in self._commands.commands if each.signature or kind != "handler"]
        by_name = {called: each for each in commands for called in (each.name, *each.aliases)}
        # Of one function's handlers, the first is the one that most people may start.
        roles = {each.name: each.role for each in reversed(self._handlers) if kind == "handler"}
        name = _one_of([*by_name, *roles], name.strip().lower().lstrip("/!"), kind)
        if not (command := by_name.get(name)):
            _check_names(arguments, (), "A handler")
            return Deed.of_handler(name), roles[name] or "member"
        deed = command_deed(command)
        _check_names(arguments, _listed(deed.schema["properties"]), deed.title)
        if not (signature := command.signature):
            return command_deed(command, str(arguments.get("text", ""))), command.role
        typed, values = signature.fill(arguments)
        self._left_out(signature.names, typed)
        return replace(deed, arguments=typed, written=values), command.role

    def _left_out(self, required: Sequence[str], arguments: JsonObject) -> list[str]:
        if missing := [name for name in required if name not in arguments]:
            self._notes.append(f"A real use would also need {', '.join(missing)}.")
        return missing

    async def _origin(self, typed_person: str, typed_at: str) -> Origin:
        adapters, at = [*(self._adapters or PLATFORMS), TERMINAL], typed_at.strip()
        person = self._person(typed_person.strip(), adapters)
        adapter, _, user = person.partition(":")
        operator = adapter == TERMINAL
        if at.lower() == TERMINAL:
            at = f"{TERMINAL}:chat"
        elif at.lower() == DIRECT:
            if adapter not in adapters:
                raise BadCommand(f"{person} has no direct chat. Give --at a conversation's ID.")
            at = f"{person}:u:{user}"
        here = DeliveryId.parse(spell_id(at, self._adapters))
        if not here.adapter:
            if adapter in adapters and not operator:
                hint = nearest(at, [DIRECT, f"{adapter}:CHANNEL"])
                raise BadCommand(f"--at takes a channel's or a thread's ID, or direct. {hint}")
            return Origin(conversation=str(here), person=person, key="", operator=operator)
        _one_of(adapters, here.adapter, "adapter")
        channel = replace(here, thread=None)
        direct = here.adapter == TERMINAL or may_be_direct(channel, self._adapters)
        place = Place(channel=here.channel, thread=here.thread, user=here.user, direct=direct)
        if platform := self._platforms.get(here.adapter):
            place = await with_former(self._store, platform, place)
        return Origin(
            conversation=str(replace(here, channel=place.former or here.channel)),
            person=person,
            key="",
            adapter=here.adapter,
            place=place,
            operator=operator,
        )

    def _person(self, typed: str, adapters: Sequence[str]) -> str:
        for known in (typed, typed.lower()):
            if known in self._programs:
                return known
        start = typed.lower().partition(":")[0]
        if any(each.startswith(f"{start}:") for each in self._programs):
            raise BadCommand(f"There is no {typed}. {nearest(typed, self._programs)}")
        person = parse_person(typed, self._adapters)
        _one_of(adapters, start, "adapter")
        return person


def _one_of(names: Collection[str], name: str, kind: str) -> str:
    if name not in names:
        raise BadCommand(f"There is no {kind} {name}. {nearest(name, names)}")
    return name


def _check_names(arguments: JsonObject, names: Sequence[str], whose: str) -> None:
    for name in arguments:
        if name not in names:
            hint = nearest(name, names) if names else "Leave --arguments out."
            raise BadCommand(f"{whose} has no argument {name}. {hint}")


def _listed(names: object) -> list[str]:
    return [str(each) for each in names] if isinstance(names, dict | list) else []
