"""A turn's limits, and what the loop does when a provider fails."""

import asyncio
import itertools
import time

import pytest

from trunkline.agents import Agent, Result, Retrying, Session, TextDelta, ToolError, tool
from trunkline.bot.testing import Call, Failure, Reply

APIS = ("chat", "responses", "messages")


@tool
async def lookup(word: str) -> str:
    """Look a word up."""
    return f"{word} is a word"


def forever():
    numbers = itertools.count()
    return lambda request: Call("lookup", {"word": str(next(numbers))})


async def test_the_hundredth_step_is_the_last_and_is_asked_to_wrap_up(puppet):
    call = forever()
    model = puppet(lambda request: call(request) if request.may_call else "So far, so good.")
    result = await Agent(model=model, tools=[lookup]).run("go")
    assert [request.may_call for request in model.requests] == [True] * 99 + [False]
    assert "last step" in model.heard[-1]
    assert (result.status, result.text) == ("failed", "So far, so good.")
    assert "limit of 100 steps" in result.reason


@pytest.mark.parametrize("limit", [1, 2, 3])
async def test_a_model_that_will_not_wrap_up_gets_no_further_step(puppet, limit):
    model = puppet(forever())
    async with Session(Agent(model=model, tools=[lookup], max_steps=limit)) as session:
        result = await session.run("go")
        assert len(model.requests) == limit
        assert f"limit of {limit} step" in result.reason
        model.script = ["Hello."]
        assert (await session.run("hi")).status == "completed"
    assert model.requests[-1].may_call


async def test_a_call_that_is_made_again_and_again_ends_the_turn(puppet):
    runs = []

    @tool
    async def lookup(word: str):
        runs.append(word)
        raise ToolError("It is down.")

    model = puppet(Call("lookup", {"word": "x"}))
    result = await Agent(model=model, tools=[lookup]).run("go")
    assert (len(runs), len(model.requests)) == (3, 5)
    assert result.status == "failed"
    assert "repeat limit: the same call to lookup" in result.reason


async def test_a_call_may_recur_with_other_work_between(puppet):
    a, b = Call("lookup", {"word": "a"}), Call("lookup", {"word": "b"})
    result = await Agent(model=puppet(a, a, a, b, a, a, a, "Done."), tools=[lookup]).run("go")
    assert result.status == "completed"


async def test_the_time_limit_ends_a_turn_and_leaves_no_call_open(puppet):
    @tool
    async def hang():
        await asyncio.Event().wait()

    model = puppet(Call("hang"), "Hello.")
    async with Session(Agent(model=model, tools=[hang]), turn_seconds=0.05) as session:
        result = await session.run("go")
        assert result.status == "failed"
        assert "time limit of 0.05 seconds" in result.reason
        puppet.check(session.history)


@pytest.mark.parametrize("api", APIS)
async def test_an_answer_that_is_cut_off_keeps_its_text_and_runs_no_call(scripted, providers, api):
    scripted.script(Reply("It is", [Call("lookup", {"word": "x"})], cut_off=True))
    result = await Agent(model=f"{api}/m", tools=[lookup]).run("go", providers=providers)
    assert (result.status, result.text, len(result.messages)) == ("failed", "It is", 2)
    assert "output limit" in result.reason


async def test_an_empty_answer_is_pointed_out(puppet):
    assert (await Agent(model=puppet(" ")).run("hi")).reason == "The model gave an empty answer."


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("again", "text", "reason"),
    [("It is.", "It is.", ""), ("", "Let me look.", "The model gave an empty answer.")],
)
async def test_an_empty_answer_after_a_call_is_asked_for_once_more(
    scripted, providers, api, again, text, reason
):
    scripted.script(Reply("Let me look.", [Call("lookup", {"word": "x"})]), "", again)
    result = await Agent(model=f"{api}/m", tools=[lookup]).run("Is x a word?", providers=providers)
    assert (result.text, result.reason, len(scripted.requests)) == (text, reason, 3)


@pytest.mark.parametrize(
    "refusal", [Reply("No", refused=True), Failure(400, code="content_filter")]
)
async def test_a_refusal_goes_to_the_fallback(scripted, providers, refusal):
    scripted.script(refusal, "Here you are.")
    models = {"chat/first": {"fallback": "messages/second"}}
    result = await Agent(model="chat/first").run("hi", providers=providers, models=models)
    assert [message.text for message in result.messages] == ["hi", "Here you are."]
    assert [asked.model for asked in scripted.requests] == ["first", "second"]


@pytest.mark.parametrize("second", [Reply(refused=True), Failure(401), Failure(413)])
async def test_a_refusal_that_stands_is_left_out_and_the_person_is_told(
    scripted, providers, second
):
    scripted.script(Reply(refused=True), second, "4")
    models = {"messages/first": {"fallback": "chat/second"}}
    async with Session(Agent(model="messages/first"), providers=providers, models=models) as talk:
        refused = await talk.run("something flagged")
        assert refused.status == "failed"
        assert "declined to answer. This exchange is left out" in refused.reason
        assert (await talk.run("what is 2+2?")).text == "4"
    assert [message.text for message in scripted.requests[-1].messages] == ["what is 2+2?"]


@pytest.mark.parametrize("api", APIS)
async def test_429_and_5xx_are_tried_again(scripted, providers, api):
    scripted.script(Failure(429, retry_after=0), Failure(503, retry_after=0), "Up.")
    assert (await Agent(model=f"{api}/m").run("hi", providers=providers)).text == "Up."


async def test_retry_after_is_waited_out(scripted, providers):
    times = []

    def answer(asked):
        times.append(time.monotonic())
        return "Up." if times[1:] else Failure(429, retry_after=0.8)

    scripted.default = answer
    await Agent(model="chat/m").run("hi", providers=providers)
    assert times[1] - times[0] > 0.79


@pytest.mark.parametrize(
    ("failure", "attempts", "reason"),
    [
        (Failure(500, "stack trace", retry_after=0), 3, "failed on the provider's side"),
        (Failure(429, "stack trace", retry_after=3600), 1, "too many requests"),
        (Failure(400, "stack trace"), 1, "refused the request"),
    ],
)
async def test_a_failure_is_one_sentence_and_the_next_message_works(
    scripted, providers, caplog, failure, attempts, reason
):
    scripted.script(*[failure] * attempts, "Up.")
    async with Session(Agent(model="messages/m"), providers=providers) as session:
        result = await session.run("hi")
        assert (result.status, len(scripted.requests)) == ("failed", attempts)
        assert reason in result.reason
        assert "stack trace" not in result.reason
        assert "stack trace" in caplog.text
        assert (await session.run("again")).text == "Up."


async def test_a_broken_stream_is_announced_and_its_text_is_not_kept(scripted, providers):
    scripted.script(Reply("Half an ans", broken=True), "Whole.")
    async with Session(Agent(model="chat/m"), providers=providers) as session:
        shown = ""
        async for event in session.stream("hi"):
            match event:
                case TextDelta(text):
                    shown += text
                case Retrying():
                    shown = ""
                case Result():
                    assert event.usage.cost is None
        assert shown == "Whole."
        assert [message.text for message in session.history] == ["hi", "Whole."]


@pytest.mark.parametrize(
    "failures",
    [
        [Failure(529, retry_after=0)] * 3,
        [Failure(429, retry_after=30)],
        [Failure(401)] * 2,  # this wire tries the key in each of its two headers
    ],
)
async def test_the_fallback_answers_for_one_step(scripted, providers, failures):
    scripted.script(*failures, Reply(calls=[Call("lookup", {"word": "x"})], thinking="Hm."), "Up.")
    models = {"messages/first": {"fallback": "responses/second"}}
    agent = Agent(model="messages/first", tools=[lookup])
    assert (await agent.run("hi", providers=providers, models=models)).text == "Up."
    asked = [request.model for request in scripted.requests]
    assert asked == ["first"] * len(failures) + ["second", "first"]


async def test_reasoning_that_is_refused_is_dropped_for_good(scripted, providers):
    stale = Failure(400, "Invalid `signature` in `thinking` block")
    scripted.script(Reply("One.", thinking="A secret thought."), stale, "Two.", "Three.")
    async with Session(Agent(model="messages/m"), providers=providers) as session:
        texts = [(await session.run("hi")).text for _ in range(3)]
    assert texts == ["One.", "Two.", "Three."]
    replayed = ["secret thought" in str(request.body) for request in scripted.requests]
    assert replayed == [False, True, False, False]


async def test_a_conversation_can_change_provider_at_every_turn(scripted, providers, lines):
    log, calls = lines(), [Call("lookup", {"word": word}, id="call.1") for word in "ab"]
    for api in ("chat", "messages", "responses", "messages", "chat", "responses", "chat"):
        ids = calls if api == "chat" else [Call(call.name, call.arguments) for call in calls]
        scripted.script(Reply(calls=ids, thinking="Hm."), Reply("Done.", thinking="So."))
        agent = Agent(model=f"{api}/{api}", tools=[lookup], thinking="low")
        assert (await agent.run("go", log=log, providers=providers)).status == "completed"
    assert sum(message.role == "tool" for message in scripted.requests[-1].messages) == 14
    assert (await Agent(model="messages/bare").run("hi", log=log, providers=providers)).text
