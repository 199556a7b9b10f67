"""Serves `/why`. A receipt names tools and sources, and quotes no message, argument or result."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from urllib.parse import urlsplit

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import calls_of, outcome_of
from trunkline.bot.config.zones import time_with_zone
from trunkline.bot.engine.redaction import read_arguments
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.feedback.answers import Answer, Answers
from trunkline.bot.services.budgets.accounts import Account
from trunkline.bot.services.budgets.money import show, to_dollars
from trunkline.bot.services.commands import CommandCall, Said
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import read_log

_MOST_LINES = 15
_LONGEST = 200
_ENDINGS = {
    "suspended": "It waits for a decision.",
    "failed": "It failed.",
    "cancelled": "It was stopped.",
}


@dataclass(slots=True)
class _Call:
    tool: str
    arguments: str
    outcome: str = "did not run"
    decision: str = ""
    """What people said, such as who approved it."""
    was_declined: bool = False
    result: e.ToolFinished | None = None


@dataclass(slots=True)
class _Work:
    """Gathers what a turn and its subagents did."""

    calls: list[tuple[str, _Call]] = field(default_factory=list)
    """Each with the subagent that made it, if one did."""
    subagents: list[str] = field(default_factory=list)
    approvers: list[str] = field(default_factory=list)
    people: set[str] = field(default_factory=set)
    costs: list[Decimal | None] = field(default_factory=list)


class Receipts:
    def __init__(self, services: Services) -> None:
        self._accounts = services.budgets.accounts
        self._answers = Answers(services)
        self._sessions = services.sessions
        self._store = services.store
        self._zone = services.config.tables.bot.timezone

    async def command(self, call: CommandCall) -> Said:
        answer, work = await self._answers.last(call), _Work()
        await self._gather(work, answer, answer.session, answer.entries)
        prompt, ended = answer.prompt, answer.ended
        summary = await self._sessions.summary(answer.session)
        where = "" if call.position.key("session") else " in this channel"
        lines = [
            f"The last answer{where}, of {time_with_zone(ended.at, self._zone)}:",
            f"Asked by: {prompt.person}",
            f"Agent: {prompt.agent}",
            f"Model: {', '.join(dict.fromkeys(answer.models)) or 'none answered'}",
            *(_listed("Subagents", work.subagents) if work.subagents else ()),
            *_listed("Sources", await self._sources(call.origin, work)),
            *_listed("Calls", [_worded(*each) for each in work.calls]),
            f"Approved by: {', '.join(dict.fromkeys(work.approvers))}" if work.approvers else "",
            f"Cost: {await self._cost(answer, work)}",
            _ENDINGS.get(ended.status, ""),
            "More is under way." if summary and summary.status == "running" else "",
        ]
        return Said("\n".join(filter(None, lines)), names={prompt.person, *work.people})

    async def _gather(
        self,
        work: _Work,
        answer: Answer,
        session: str,
        entries: Mapping[int, e.Entry],
        by: str = "",
    ) -> None:
        work.calls += [(by, each) for each in _calls(entries)]
        for entry in entries.values():
            match entry:
                case e.Responded():
                    work.costs.append(entry.usage.cost if entry.usage else None)
                case e.Compacted():
                    work.costs += [it.usage.cost if it.usage else None for it in entry.calls]
                case e.Decided():
                    work.people.update(entry.deciders)
        work.approvers += _approvers(entries.values())
        tasks = {it.child: it for it in entries.values() if isinstance(it, e.TaskStarted)}
        for number, task in tasks.items():
            log = enumerate(await read_log(self._store, child := f"{session}/{number}"), 1)
            own = {n: it for n, it in log if answer.prompt.at <= it.at <= answer.ended.at}
            models = sorted({it.model for it in own.values() if isinstance(it, e.Responded)})
            work.subagents.append(f"{task.agent} ({', '.join(models)})" if models else task.agent)
            await self._gather(work, answer, child, own, task.agent)

    async def _sources(self, origin: Origin, work: _Work) -> list[str]:
        found = []
        for _, call in work.calls:
            if call.result and not call.result.is_error:
                found += _page(call)
                for read in self._sessions.sources:
                    found += await read(origin, call.result)
        return list(dict.fromkeys(found))

    async def _cost(self, answer: Answer, work: _Work) -> str:
        """Read the turn's account, which has failed attempts too. Once it expires, sum the log."""
        (balance,) = await self._accounts.balances([Account("turn", f"turn/{answer.prompt.key}")])
        known = max(to_dollars(balance.spent), sum(filter(None, work.costs), Decimal(0)))
        if not (balance.unpriced or (None in work.costs and not balance.spent)):
            return show(known)
        unknown = "a model has no known price"
        return f"{show(known)} + unknown, as {unknown}" if known else f"unknown, as {unknown}"


def _calls(entries: Mapping[int, e.Entry]) -> list[_Call]:
    """List a turn's calls, each with how it came out."""
    calls: dict[str, _Call] = {}
    asked: dict[str, tuple[e.Ask, _Call]] = {}
    for index, entry in entries.items():
        match entry:
            case e.Responded():
                for ref, made in calls_of(index, entry):
                    calls[ref] = _Call(made.name, made.arguments)
            case e.ToolStarted() | e.TaskStarted() if call := calls.get(entry.call):
                call.outcome = "began, and has no result"
            case e.Asked() if call := calls.get(entry.call):
                call.outcome = "waits for a decision"
                asked |= {ask.id: (ask, call) for ask in entry.asks}
            case e.Decided() if entry.ask in asked:
                ask, call = asked[entry.ask]
                call.outcome = "did not run"
                if ask.tool == call.tool:  # and not its subagent's call, which has its own line
                    call.decision, call.was_declined = _decision(ask, entry), not entry.approved
            case e.ToolFinished() if (call := calls.get(entry.call)) and not call.was_declined:
                call.outcome = outcome_of(entry).replace("refused", "not allowed")
                call.result = entry
    return list(calls.values())


def _decision(ask: e.Ask, decided: e.Decided) -> str:
    who, verb = " and ".join(decided.deciders), decided.verb
    if decided.approved:
        verb = {"question": "answered", "action": "carried out"}.get(ask.type, "approved")
    return f"{verb} by {who}" if who else verb


def _approvers(entries: Collection[e.Entry]) -> Iterator[str]:
    asks = (ask for entry in entries if isinstance(entry, e.Asked) for ask in entry.asks)
    approvals = {ask.id for ask in asks if ask.type in ("approval", "budget")}
    for entry in entries:
        if isinstance(entry, e.Decided) and entry.approved and entry.ask in approvals:
            yield from entry.deciders


def _page(call: _Call) -> list[str]:
    """Name the page that a call fetched, without the parts of an address that may hold a secret."""
    arguments = read_arguments(call.arguments) if call.tool == "webfetch" else None
    if isinstance(arguments, dict) and isinstance(url := arguments.get("url"), str):
        with suppress(ValueError):
            parts = urlsplit(url)
            return [f"{parts.netloc.rpartition('@')[2]}{parts.path}"]
    return []


def _worded(subagent: str, call: _Call) -> str:
    tool = f"{call.tool} (by {subagent})" if subagent else call.tool
    return f"{tool}: {', '.join(filter(None, [call.outcome, call.decision]))}"


def _listed(heading: str, items: list[str]) -> list[str]:
    counted = Counter(each if len(each) <= _LONGEST else f"{each[:_LONGEST]}…" for each in items)
    lines = [f"• {each}" + f" ({n} times)" * (n > 1) for each, n in counted.items()]
    if (more := len(lines) - _MOST_LINES) > 0:
        lines[_MOST_LINES:] = [f"And {more} more."]
    return [f"{heading}:", *lines] if lines else [f"{heading}: none"]
