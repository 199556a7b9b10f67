"""Finds the past calls that another config would have judged differently."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from trunkline.agents.arguments import read_call
from trunkline.agents.log.entries import Need
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError, Verdict
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import Config
from trunkline.bot.engine.redaction import read_arguments
from trunkline.bot.engine.work import Origin
from trunkline.bot.operations.rules.past import PastCall, PastCalls, origin_of
from trunkline.bot.operations.rules.trial import Outcome, Trial
from trunkline.bot.services.approvals.needs import needs_in_force
from trunkline.bot.services.rules.judging import judge
from trunkline.bot.services.rules.policy import Asker, Deed, Policy
from trunkline.bot.services.services import Services


@value_class(kw_only=True)
class Change:
    at: float
    session: str
    person: str
    tool: str
    arguments: JsonObject
    was: Verdict
    now: Verdict
    rule: str
    """What decides it now."""


class Replay:
    """Judges past calls by the config that `services` were built from. `current` is in force."""

    def __init__(self, services: Services, trial: Trial, current: Config, since: float) -> None:
        self._agents = services.toolkit.agents
        self._bindings = services.bindings
        self._programs = services.access.programs
        self._trial = trial
        self._current, self._new = current, services.config
        self._before_rules = Policy(permissions=current.tables.permissions)
        self.past = PastCalls(services.store, since)
        self.read = 0
        self.changed = 0
        self.other_approvers = 0
        """How many calls would still ask, but for other people's approval."""
        self.unjudged = Counter[str]()
        """How many calls got no new verdict, for each reason."""

    async def __aiter__(self) -> AsyncIterator[Change]:
        async for call in self.past:
            self.read += 1
            if change := await self._change(call):
                self.changed += 1
                yield change

    async def _change(self, call: PastCall) -> Change | None:
        trial, turn = self._trial, call.turn
        origin = origin_of(call.session, turn, self._current, self._programs)
        written = read_arguments(call.arguments)
        tool = await trial.tool(call.tool, written if isinstance(written, dict) else {})
        if not tool:
            self.unjudged[f"the config has no tool {call.tool}"] += 1
            return None
        cwd = Path(turn.where.cwd) if turn.where else self._bindings.home(origin.delivery)
        try:
            arguments, _ = read_call(call.arguments, tool.spec.parameters)
            deed = await trial.call(origin, tool, arguments, turn.agents, cwd)
        except ToolError:
            self.unjudged[f"{call.tool} would not take their arguments today"] += 1
            return None
        was, outcome = self._was(call, origin, deed), await self._now(call, origin, deed)
        verdicts, ruling = {each.verdict for each in outcome.rulings}, outcome.ruling
        if was not in verdicts:
            return Change(
                at=call.at,
                session=call.session,
                person=turn.person,
                tool=call.tool,
                arguments=arguments,
                was=was,
                now=ruling.verdict,
                rule=ruling.source,
            )
        if len(verdicts) > 1:
            self.unjudged["a role or a group could not be looked up"] += 1
        elif was == "ask" and call.needs is not None:
            before = _approvers(self._current, call.tool, call.needs)
            self.other_approvers += before != _approvers(self._new, call.tool, ruling.needs)
        return None

    def _was(self, call: PastCall, origin: Origin, deed: Deed) -> Verdict:
        """Give the logged verdict. Where an old log hides `--yes`, go by `[permissions]`."""
        if call.verdict:
            return call.verdict
        asked = origin.operator and judge(self._before_rules, Asker(""), deed).verdict == "ask"
        return "ask" if asked else "allow"

    async def _now(self, call: PastCall, origin: Origin, deed: Deed) -> Outcome:
        """Judge the call, unless an agent that it came through would itself have been denied."""
        for agent in call.turn.agents:
            least = self._agents[agent].role if agent in self._agents else "member"
            outcome = await self._trial.judge(origin, Deed.of_agent(agent), least)
            if all(each.verdict == "deny" for each in outcome.rulings):
                return outcome
        return await self._trial.judge(origin, deed)


def _approvers(config: Config, tool: str, of_rules: Sequence[Need]) -> set[tuple[str, int]]:
    needs = needs_in_force(config.tables.approvals.by, tool, of_rules)
    return {(need.by, need.count) for need in needs}
