"""Summarising a history: on request, before the window fills, and when it has."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.agents import (
    Agent,
    AssistantMessage,
    ModelError,
    Response,
    Session,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    tool,
)
from trunkline.bot.testing import Call, Reply

APIS = ("chat", "responses", "messages")


@tool(read_only=True)
async def dump(size: int) -> str:
    return "data " * (size // 5)


def chatter(turns, size=1000):
    pairs = ((UserMessage(f"u{n} " + "x" * size), AssistantMessage(f"a{n}")) for n in range(turns))
    return [message for pair in pairs for message in pair]


async def test_compact_keeps_a_summary_and_the_last_exchange(puppet):
    model = puppet("Hello.")
    async with Session(Agent(model=model), messages=chatter(5)) as session:
        assert 900 < await session.compact("the host names") < 1200
        assert await session.compact() == 0
        await session.run("hi")
    [asked] = model.summarised
    assert "the host names" in asked.system
    assert asked.thinking == "none"
    assert "u3" in asked.messages[0].text
    summary, *rest = model.requests[0].messages
    assert summary.text.endswith(model.summary)
    assert [message.text[:2] for message in rest] == ["u4", "a4", "hi"]


@pytest.mark.parametrize(
    "summary",
    [
        ModelError("It is down."),
        " ",
        Response(AssistantMessage("No."), stop="refused"),
        Response(AssistantMessage("The user asked"), stop="cut_off"),
    ],
)
async def test_a_compaction_that_fails_changes_nothing(puppet, lines, summary):
    model, log = puppet("Hello.", context=1500, max_output=100), lines()
    model.summary = summary
    async with Session(Agent(model=model), messages=chatter(6), log=log) as session:
        with pytest.raises(ModelError):
            await session.compact()
        assert list(session.history) == chatter(6)
        assert (await session.run("hi")).text == "Hello."
    assert len(model.summarised) == 2
    assert log.entries("compaction") == []


async def test_a_failed_compaction_is_not_paid_for_again_at_every_step(puppet):
    steps = [Call("dump", {"size": size}) for size in (5, 10, 15)]
    model = puppet(*steps, "Done.", context=1500, max_output=100)
    model.summary = Response(AssistantMessage("The user asked"), stop="cut_off")
    result = await Agent(model=model, tools=[dump]).run("go", messages=chatter(6))
    assert (result.text, len(model.summarised)) == ("Done.", 1)


async def test_a_compaction_that_times_out_changes_nothing(puppet):
    model = puppet("Hello.")
    model.summary = lambda request: asyncio.Event().wait()
    async with Session(Agent(model=model), messages=chatter(3)) as session:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.compact(), 0.05)
        assert list(session.history) == chatter(3)


sizes = st.sampled_from([1, 100, 900, 5000])


@given(st.lists(st.tuples(sizes, st.lists(sizes, max_size=3)), max_size=8), st.booleans())
def test_wherever_the_cut_falls_calls_stay_with_their_results(puppet, steps, on_request):
    history = [UserMessage("go")]
    for size, results in steps:
        calls = tuple(ToolCall(str(n), "dump", "{}") for n in range(len(results)))
        history.append(AssistantMessage("a" * size, calls))
        history += [ToolResult(str(n), "r" * each) for n, each in enumerate(results)]
        history += [] if results else [UserMessage("u" * size)]
    model = puppet("Hello.", context=2000, max_output=100)

    async def talk():
        async with Session(Agent(model=model), messages=history) as session:
            if on_request:
                await session.compact()
            return await session.run("hi")

    assert asyncio.run(talk()).status == "completed"
    [request] = model.requests
    assert sum(len(message.text) for message in request.messages) < 2000 * 4


@pytest.mark.parametrize("api", APIS)
async def test_a_long_turn_never_fills_a_window_that_is_known(scripted, providers, lines, api):
    scripted.context, log = 8000, lines()
    steps = [[Call("dump", {"size": 200_000 + n})] * (1 + n % 5) for n in range(7)]

    def answer(asked):
        if not asked.tools:
            return "A summary."
        return Reply(calls=steps.pop(), thinking="Hm.") if steps else "Done."

    answered = []
    scripted.default = lambda asked: answered.append(asked) or answer(asked)
    agent, models = Agent(model=f"{api}/m", tools=[dump]), {f"{api}/m": {"context": 8000}}
    result = await agent.run("x" * 12_000, providers=providers, models=models, log=log)
    assert result.text == "Done."
    assert len(answered) == len(scripted.requests), "a request overflowed"
    assert len(log.entries("compaction")) > 1
    assert sum(message.role == "assistant" for message in result.messages) == 8
    assert result.usage.input_tokens > sum(
        e["usage"]["input_tokens"] for e in log.entries("response")
    )


@pytest.mark.parametrize(("api", "turns"), [*((api, 10) for api in APIS), ("chat", 100)])
async def test_a_window_that_is_smaller_than_declared_is_found(scripted, providers, api, turns):
    scripted.context = 2000
    scripted.default = lambda asked: "Hello." if asked.last == "hi" else "A summary."
    result = await Agent(model=f"{api}/m").run("hi", providers=providers, messages=chatter(turns))
    assert result.text == "Hello."
    assert scripted.requests[-1].messages[0].text.endswith("A summary.")


async def test_a_message_that_can_never_fit_fails_alone(scripted, providers):
    scripted.context = 2000
    scripted.default = lambda asked: "Hello."
    async with Session(Agent(model="chat/m"), providers=providers) as session:
        assert "too long" in (await session.run("x" * 20_000)).reason
        assert (await session.run("hi")).status == "completed"


async def test_a_model_that_counts_no_tokens_is_still_compacted_in_time(puppet):
    model = puppet(Response(AssistantMessage("Hello."), Usage()), context=2000, max_output=100)
    async with Session(Agent(model=model)) as session:
        for _ in range(10):
            await session.run("x" * 1000)
    assert model.summarised


async def test_old_output_is_pruned_only_at_compaction_and_with_ones_own_note(puppet):
    model = puppet(Call("dump", {"size": 20_000}), "Done.")
    async with Session(Agent(model=model, tools=[dump]), pruning_note="<snip>") as session:
        for _ in range(5):
            await session.run("go")
        assert len(model.requests[-1].messages[2].text) == 20_000
        await session.compact()
    read = model.summarised[0].messages[0].text
    assert "<snip>" in read
    assert len(read) < 3000


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("obeys", [True, False])
async def test_a_summary_is_asked_for_after_the_cached_request(scripted, providers, api, obeys):
    summaries = [] if obeys else [Reply(calls=[Call("dump", {"size": 5})])]
    scripted.script(Reply("One.", cached_tokens=9000), *summaries, "In short.", "Two.")
    models = {f"{api}/m": {"context": 16_000, "max_output": 2000}}
    agent = Agent(model=f"{api}/m", tools=[dump])
    async with Session(agent, providers=providers, models=models, messages=chatter(30)) as session:
        await session.run("First.")
        assert (await session.run("y" * 16_000)).text == "Two."
    step, summary, *_, last = scripted.requests
    assert (summary.system, summary.tools) == (step.system, step.tools)
    assert summary.messages[: len(step.messages)] == step.messages
    assert len(scripted.requests) == (3 if obeys else 4)
    assert last.messages[0].text.endswith("In short.")
