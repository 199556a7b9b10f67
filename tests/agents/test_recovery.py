"""Any prefix of a log can be carried on, and a fold may begin where the state says."""

import asyncio
import json
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trunkline.agents import Agent, Session, UserMessage, tool
from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import State
from trunkline.bindings import TrunklineError
from trunkline.bot.testing import Call

TOOLS = ["look", "change", "guarded", "question", "task", "missing"]
steps = st.lists(st.lists(st.sampled_from(TOOLS), min_size=1, max_size=3), max_size=2)
acts = st.lists(steps | st.sampled_from(["approve", "deny", "first", "compact"]), max_size=6)


class World:
    """A conversation in which each call has a number of its own, so that repeats show."""

    def __init__(self, puppet, log, first_number=0):
        self.effects = Counter()
        self.steps = []
        self._number = first_number

        async def work(n: int):
            return "x" * 3000 * (n % 3)

        async def effect(n: int):
            self.effects[n] += 1
            return await work(n)

        tools = [
            tool(name="look", read_only=True)(work),
            tool(name="change")(effect),
            tool(name="guarded", ask=True)(effect),
            "question",
        ]
        self.model = puppet(self._answer, context=2000, max_output=100)
        self.child = puppet(self._answer_as_child)
        worker = Agent(name="worker", model=self.child, tools=tools)
        self.session = Session(Agent(model=self.model, tools=tools), subagents=[worker], log=log)

    def _call(self, name):
        self._number += 1
        special = {"question": {"question": "Why?"}, "task": {"agent": "worker", "prompt": "Go."}}
        return Call(name, special.get(name, {"n": self._number}), id=f"c{self._number}")

    def _answer(self, request):
        return [self._call(name) for name in self.steps.pop(0)] if self.steps else "Done."

    def _answer_as_child(self, request):
        names = ("change", "question", "question", "guarded")
        return "Did it." if request.messages[1:] else [self._call(name) for name in names]

    async def play(self, acts):
        async with self.session as session:
            result = await session.run("hi")
            for act in acts:
                if isinstance(act, list):
                    self.steps += act
                    result = await session.run("go")
                elif act == "compact":
                    await session.compact()
                elif result.pending:
                    ask = result.pending[0].id if act == "first" else None
                    result = await session.resume(approve=act != "deny", ask=ask)

    async def carry_on(self):
        async with self.session as session:
            try:
                result = await session.run()
            except TrunklineError:  # the crash came before the first message
                result = await session.run("hi")
            while result.pending:
                result = await session.resume(approve=True)
            return result


def started(log):
    """The numbers of the calls with an effect that a log shows as begun."""
    begun = [each for each in log.entries("tool-start") if each["tool"] in ("change", "guarded")]
    return [json.loads(each["arguments"])["n"] for each in begun]


@settings(max_examples=20)
@given(acts)
@example([[["task", "task", "change"]], "first", [], "first", "compact", "approve"])
def test_any_prefix_of_a_log_is_carried_on_with_nothing_repeated(puppet, lines, acts):
    async def check():
        whole = lines()
        world = World(puppet, whole)
        await world.play(acts)
        assert world.effects == Counter(set(started(whole)))
        for length in range(len(whole.lines) + 1):
            before, log = lines(whole.lines[:length]), lines(whole.lines[:length])
            world = World(puppet, log, first_number=1000)
            result = await world.carry_on()
            assert (result.status, result.text) == ("completed", "Done.")
            assert world.effects == Counter(set(started(log)) - set(started(before)))
            for kind in ("tool-result", "task-start"):
                made = Counter((each["session"], each["call"]) for each in log.entries(kind))
                assert set(made.values()) <= {1}
            # A step that was asked for again would follow its own answer, which a puppet refuses.
            puppet.check([*world.session.history, UserMessage("next")])

    asyncio.run(check())


def fold(entries, start=1):
    state = State(length=start - 1, start=start)
    for entry in entries[start - 1 :]:
        state.apply(entry)
    return state


def assert_folds_alike(entries):
    state = State()
    for length, entry in enumerate(entries, 1):
        state.apply(entry)
        assert fold(entries[:length], state.start) == state


@settings(max_examples=60)
@given(acts)
@example([[["look", "guarded"]], [], "approve", [["look", "look", "look"]], "compact"])
@example([[["guarded"]], [["look"], ["look", "look"]], "compact", "approve", [], "compact"])
def test_folding_from_the_states_start_equals_folding_from_the_first_entry(puppet, lines, acts):
    log = lines()
    asyncio.run(World(puppet, log).play(acts))
    own = [entry for entry in log.entries() if "/" not in entry["session"]]
    assert_folds_alike([e.ENTRY.decode(json.dumps(entry).encode()) for entry in own])


async def test_a_fold_that_starts_at_a_background_result_knows_the_agent_was_read_only(
    puppet, lines
):
    log, plan = lines(), Agent(model=puppet("A plan."), read_only=True)
    await plan.run("go", log=log)
    last = json.loads(log.lines[-1])
    woken = e.TaskFinished(child=1, agent="explore", status="completed", text="Found.")
    entry = json.loads(e.ENTRY.encode(woken))
    log.lines.append(json.dumps({**last, "index": last["index"] + 1, "entry": entry}))
    async with Session(plan, log=log) as session:
        await session.run()
        await session.compact()
    entries = [e.ENTRY.decode(json.dumps(entry).encode()) for entry in log.entries()]
    assert fold(entries).start > 2
    assert_folds_alike(entries)


@pytest.mark.parametrize(
    ("declared", "runs"), [({}, 1), ({"idempotent": True}, 2), ({"read_only": True}, 2)]
)
async def test_a_call_with_no_result_runs_again_only_if_that_is_safe(puppet, lines, declared, runs):
    log, stored = lines(), []

    @tool(**declared)
    async def restart():
        stored.append(list(log.lines))

    model = puppet(Call("restart"), "Done.")
    await Agent(model=model, tools=[restart]).run("go", log=log)
    async with Session(Agent(model=model, tools=[restart]), log=lines(stored[0])) as session:
        result = await session.run()
    assert len(stored) == runs
    assert ("outcome is unknown" in model.heard[-1]) == bool(result.warnings) == (runs == 1)


@pytest.mark.parametrize("failing", range(1, 12))
async def test_a_log_that_fails_stops_the_work_and_may_be_given_lines_twice(puppet, lines, failing):
    class Flaky(lines):
        appends = 0

        async def append(self, lines):
            self.appends += 1
            await super().append(lines)
            if self.appends == failing:
                raise OSError("The disk is full.")

    log = Flaky()
    world = World(puppet, log)
    world.steps = [["change", "task"]]
    with pytest.raises(TrunklineError, match="The log could not be written: The disk is full"):  # noqa: PT012
        async with world.session as session:
            await session.run("go")
        await world.carry_on()
    assert (await world.carry_on()).text == "Done."
    assert set(world.effects.values()) == {1}
    async with World(puppet, log).session as reopened:
        assert reopened.history == world.session.history


async def test_a_damaged_log_is_refused(puppet, lines):
    log, agent = lines(), Agent(model=puppet("Hello."))
    await agent.run("hi", log=log)
    first, _, *rest = log.lines
    for damaged, told in (([first, *rest], "lacks entries"), ([first, "{"], "Line 2 of the log")):
        with pytest.raises(TrunklineError, match=told):
            await agent.run("hi", log=lines(damaged))
