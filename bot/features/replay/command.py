"""Runs `trunkline replay`: checks the flags, goes through the turns, and reports."""

import asyncio
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from trunkline.agents.agent import Agent
from trunkline.agents.frontmatter import read_text
from trunkline.agents.models.catalog import ready
from trunkline.agents.models.pricing import rates_for
from trunkline.bindings.errors import shortened
from trunkline.bindings.kinds import AGENT, MODEL
from trunkline.bindings.levels import Position
from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class
from trunkline.bot.config.timing import read_since
from trunkline.bot.engine.work import Options
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.replay.answering import Answerer, Candidate
from trunkline.bot.features.replay.page import Page, open_page
from trunkline.bot.features.replay.past import Choice, Chosen, Past
from trunkline.bot.features.replay.rows import Row, Summary
from trunkline.bot.operations.console import Console
from trunkline.bot.operations.printing import one_line, print_json, until_pipe_closes
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.budgets.meter import no_price
from trunkline.bot.services.budgets.money import read_dollars, show
from trunkline.bot.services.services import Services

INTERRUPTED = 130
"""The exit code. Ctrl+C gives the same while the logs are still being read."""
_SHOWN = 160
_STOPS = (signal.SIGINT, signal.SIGTERM)

_Plan = dict[str, dict[int, Candidate]]
"""Says who answers each turn, by its session and the index of its prompt."""


@value_class(kw_only=True)
class Flags:
    max_cost: str
    since: str | None
    session: str | None
    rated: str | None
    agent: str | None
    model: str | None
    direct: bool
    limit: int
    html: Path | None
    as_json: bool


async def run(console: Console, file: Path | None, flags: Flags) -> int:
    """Replay, and return the exit code."""
    async with console.open(file, lambda services, _: _Command(services, flags)) as command:
        return await command.run()


class _Command:
    def __init__(self, services: Services, flags: Flags) -> None:
        self._agents = services.toolkit.agents
        self._bindings = services.bindings
        self._catalog = services.catalog
        self._definitions = services.definitions
        self._sessions = SessionReader(services)
        self._flags = flags
        self._max_cost = read_dollars(flags.max_cost)
        self._zone = services.config.tables.bot.zone
        self._past = Past(services)
        self._summary = Summary()
        self._answerer = Answerer(services)
        self._page: Page | None = None
        self._interrupted = False

    async def run(self) -> int:
        plan = await self._plan()
        with ExitStack() as stack:
            if self._flags.html:
                self._page = stack.enter_context(open_page(self._flags.html, self._zone))
            total = sum(map(len, plan.values()))
            stack.callback(self._report, total, self._past.left_out.total())  # even after an error
            if plan:
                await self._replay(plan, total)
        return INTERRUPTED if self._interrupted else 0

    async def _plan(self) -> _Plan:
        """Choose the turns, and who answers each. What is wrong is found before any is paid for."""
        flags, bindings = self._flags, self._bindings
        agent = None if flags.agent is None else self._agent(flags.agent.strip())
        model = None if flags.model is None else bindings.canonical(MODEL, flags.model.strip())
        session = None if flags.session is None else await self._session(flags.session)
        since = read_since(flags.since or ("all" if session else "7d"), self._zone)
        choice = Choice(
            since=since, session=session, rated=flags.rated, direct=flags.direct, limit=flags.limit
        )
        _note("Reading the logs.")
        plan: _Plan = {}
        for session, chosen in (await self._past.choose(choice)).items():
            one_of_each = {each.agent: each for each in chosen}.items()
            candidates = {name: await self._candidate(it, agent, model) for name, it in one_of_each}
            for each in chosen:
                if candidate := candidates[each.agent]:
                    plan.setdefault(session, {})[each.start] = candidate
                else:
                    self._past.left_out[f"the agent {each.agent} is gone, so give --agent"] += 1
        return plan

    def _agent(self, typed: str) -> Agent:
        if "/" not in typed and not typed.lower().endswith(".md"):
            return self._agents[self._bindings.canonical(AGENT, typed)]
        path = from_home(typed)
        agent, warning = self._definitions.parse(path, read_text(path))
        if agent.mode == "subagent":
            raise BadCommand(f"{path} is a subagent, which only other agents can call.")
        if warning:
            _note(warning)
        return agent

    async def _session(self, typed: str) -> str:
        session = await self._sessions.find(typed, must_exist=True)
        if session.path:
            raise BadCommand(f"{session} is a subagent's session. Replay {session.root} instead.")
        return str(session)

    async def _candidate(
        self, turn: Chosen, agent: Agent | None, model: str | None
    ) -> Candidate | None:
        """Fill in what the flags leave open from what is in force there today."""
        if not (agent := agent or self._agents.get(turn.agent)):
            return None
        now = await self._bindings.at(Position.parse(turn.session), Options())
        name = model or self._bindings.for_agent(replace(now, pinned=agent), agent.name).model
        if variable := self._catalog.missing_key(name):
            raise BadCommand(f"The model {name} needs a key. Set {variable}.")
        answers = await ready(self._catalog.get(name))
        if not await rates_for(answers.info):
            raise BadCommand(no_price(name))
        return Candidate(agent=agent, model=answers, thinking=now.setup.thinking, cwd=now.cwd)

    async def _replay(self, plan: _Plan, total: int) -> None:
        """Replay until the end or a signal. Either way, what was spent is then stored."""
        loop = asyncio.get_running_loop()
        async with self._answerer.working(self._max_cost):
            work = asyncio.create_task(self._answer_all(plan, total))
            for number in _STOPS:
                loop.add_signal_handler(number, work.cancel)
            await asyncio.wait([work])
            for number in _STOPS:
                loop.remove_signal_handler(number)
            self._interrupted = work.cancelled()
            if not self._interrupted:
                with until_pipe_closes():
                    work.result()

    async def _answer_all(self, plan: _Plan, total: int) -> None:
        answerer = self._answerer
        for session, candidates in plan.items():
            async for past in self._past.read(session, candidates):
                number = self._summary.outcomes.total() + 1
                _note(f"Turn {number:,} of {total:,}, in {session}. Spent {show(answerer.spent)}.")
                if row := await answerer.answer(past, candidates[min(past.entries)]):
                    self._summary.add(row)
                    if self._page:
                        self._page.add(row)
                    self._print_row(row)
                if answerer.out_of_money:
                    return

    def _print_row(self, row: Row) -> None:
        if self._flags.as_json:
            return print_json(row.as_json(self._zone))
        when = datetime.fromtimestamp(row.at, self._zone)
        print(one_line(f"{when:%F %R} {row.session} {row.outcome}"))
        before = row.before.text or row.before.error
        texts = {"prompt": row.prompt, "before": before, "after": row.after.text, "why": row.reason}
        for label, text in texts.items():
            if line := one_line(text):
                print(f"  {label:<7}{shortened(line, _SHOWN)}")
        print(flush=True)

    def _report(self, total: int, left_out_before: int) -> None:
        spent, stop = self._answerer.spent, self._answerer.out_of_money
        left_out = self._past.left_out
        why = "the money ran out" if stop else "the replay was interrupted"
        left_out[why] = total - self._summary.outcomes.total() - left_out.total() + left_out_before
        lines = [*self._summary.lines(spent, self._max_cost, left_out), *filter(None, [stop])]
        stream = sys.stderr if self._flags.as_json else sys.stdout
        with until_pipe_closes():
            print(*map(one_line, lines), sep="\n", file=stream, flush=True)
        if self._page:
            self._page.write(lines)
            _note(f"Wrote {self._flags.html}.")


def _note(text: str) -> None:
    print(one_line(text), file=sys.stderr)
