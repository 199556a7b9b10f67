"""Applies the rules to one turn's tools, and to its subagents'."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from trunkline.agents.log.entries import Warned
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import Tool
from trunkline.agents.turn import CallContext, CallRuling, Turn
from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.chat.inbound.threads import with_former
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import digest, plain, reply, with_names
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.audit import audited
from trunkline.bot.services.rules.judging import barring, refusal_by
from trunkline.bot.services.rules.policy import Asker, Deed, Policy, places_of
from trunkline.bot.services.rules.rulebook import Rulebook
from trunkline.bot.store.protocol import Lookup

_MOST_REMEMBERED = 20_000


async def after_move(store: Lookup, platform: Platform, policy: Policy, origin: Origin) -> Origin:
    """Add the new ID of a group that has moved, if a rule has it and a schedule has the old one."""
    place = origin.place
    if not place or place.former or not platform.adapter.traits.groups_move:
        return origin
    named = {at for rule in policy.rules for each in rule.table.conditions for at in each.at}
    for there in map(DeliveryId.parse, (at for at in named if at.startswith(f"{platform.name}:"))):
        moved = await with_former(store, platform, replace(place, channel=there.channel))
        if moved.former == place.channel:
            return replace(origin, place=moved)
    return origin


@dataclass(slots=True)
class TurnReferee:
    """Rules on each call for the kernel, audits the outcome, and tells the person of a refusal."""

    _rules: Rulebook
    _policy: Policy
    _job: Job
    _origin: Origin
    answering: Turn | None = None
    """The turn whose answer the person reads. A background task has none."""
    _anyone: Asker = field(init=False)

    def __post_init__(self) -> None:
        self._anyone = Asker("", places=places_of(self._origin) & self._policy.places_named)

    def offers(self, tool: Tool) -> bool:
        known, key = self._policy.offered, (self._anyone.places, tool.name, tool.permission)
        if key not in known:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            known[key] = not barring(self._policy, self._anyone, Deed.of_tool(tool), anyone=True)
        return known[key]

    def offers_agent(self, name: str) -> bool:
        return not barring(self._policy, self._anyone, Deed.of_agent(name), anyone=True)

    async def bars(self, tool: Tool) -> bool:
        ask = partial(self._rules.asker, self._origin, deed := Deed.of_tool(tool), self._policy)
        return bool(barring(self._policy, await self._job.retry_while_unavailable(ask), deed))

    async def refuse_unoffered(self, tool: Tool) -> str:
        deed = Deed.of_tool(tool)
        rule = barring(self._policy, self._anyone, deed, anyone=True)
        assert rule
        find = partial(self._rules.asker, self._origin, deed, self._policy)
        return self._refuse(refusal_by(rule, await self._job.retry_while_unavailable(find), deed))

    async def rule(
        self, context: CallContext, tool: Tool, arguments: JsonObject, subjects: Sequence[str]
    ) -> CallRuling:
        turn = context.turn
        tighter = [agent.permissions for agent in (*turn.ancestors, turn.agent)]
        deed = Deed.of_tool(tool, arguments, subjects, tighter)
        ask = partial(self._rules.judge, self._origin, deed, self._policy)
        ruling = await self._job.retry_while_unavailable(ask)
        if ruling.rule and ruling.verdict == "allow" and not context.call.started:
            self._job.add(audited(self._origin, "allow", f"{deed.title}, by {ruling.source}"))
        refusal = ruling.refusal and self._refuse(ruling.refusal)
        return CallRuling(ruling.verdict, refusal, ruling.needs)

    def _refuse(self, refusal: str) -> str:
        """Show a refusal to the person, as the model may keep quiet about it, and audit it."""
        origin, turn = self._origin, self.answering
        self._job.add(audited(origin, "refuse", refusal))
        if not turn:
            post = with_names(plain(refusal), self._policy.ids)
            self._job.add(*reply(origin, f"{origin.key}/{digest(refusal)}", post))
        elif refusal not in turn.state.progress.warnings:
            turn.record(Warned(text=refusal))
        return refusal
