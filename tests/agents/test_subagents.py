"""The `task` tool in the foreground, and read-only agents."""

import asyncio
from decimal import Decimal

import pytest

from trunkline.agents import Agent, AssistantMessage, ModelError, Response, Session, Usage, tool
from trunkline.bot.testing import Call


def task(agent="worker", prompt="Count them.", **more):
    return Call("task", {"agent": agent, "prompt": prompt, **more})


def question(text):
    return Call("question", {"question": text})


@pytest.mark.parametrize("background", [False, True])
async def test_a_subagent_sees_only_its_prompt_and_reports_its_last_words(
    puppet, lines, background
):
    used = Usage(10, 2, cost=Decimal("0.5"))
    child = puppet(Response(AssistantMessage("Seven."), used))
    boss, log = puppet(task("Worker", background=background), "It is seven."), lines()
    worker = Agent(name="worker", description="Counts things.", model=child)
    result = await Agent(model=boss).run("a secret", subagents=[worker], log=log)
    assert [message.text for message in child.requests[0].messages] == ["Count them."]
    assert "- worker: Counts things." in boss.requests[0].tools[-1].description
    assert (boss.heard[-1], result.usage.input_tokens) == ("Seven.", 10)
    root, below = (entry["session"] for entry in log.entries("create"))
    assert below == f"{root}/1"


async def test_subagents_run_at_once(puppet):
    together = asyncio.Barrier(3)

    async def answer(request):
        await together.wait()
        return request.messages[0].text.upper()

    boss = puppet([task(prompt=prompt) for prompt in "abc"], "Done.")
    result = await Agent(model=boss).run(
        "go", subagents=[Agent(name="worker", model=puppet(answer))]
    )
    assert [message.text for message in result.messages[2:5]] == list("ABC")


async def test_a_tree_of_subagents_is_bounded_in_calls_at_once_and_in_size(puppet):
    under_way, most, heard = 0, 0, []

    async def answer(request):
        nonlocal under_way, most
        under_way += 1
        most = max(most, under_way)
        await asyncio.sleep(0.01)
        under_way -= 1
        heard.extend(message.text for message in request.messages)
        if request.tools and len(request.messages) == 1:
            return [task(prompt=str(n)) for n in range(16)]
        return "Done."

    model, worker = puppet(answer), Agent(name="worker", tools=["task"])
    result = await Agent(model=model).run("go", subagents=[worker])
    assert (result.text, most) == ("Done.", 16)
    assert sum(len(request.messages) == 1 for request in model.requests) == 1 + 300
    assert any("which is the limit" in text for text in heard)


async def test_delegation_stops_three_levels_down(puppet):
    model = puppet(lambda request: task() if len(request.messages) == 1 else "Done.")
    await Agent(model=model).run("go", subagents=[Agent(name="worker", tools=["task"])])
    assert [bool(request.tools) for request in model.requests[:4]] == [True, True, True, False]
    assert "There is no tool named task" in model.heard[4]


@pytest.mark.parametrize(
    ("name", "told"), [("worker", "It is down."), ("wroker", "Did you mean worker?")]
)
async def test_a_task_that_fails_is_an_error_for_the_parent(puppet, name, told):
    worker = Agent(name="worker", model=puppet(ModelError("It is down.")))
    result = await Agent(model=puppet(task(name), "Sorry.")).run("go", subagents=[worker])
    assert (result.status, result.messages[2].is_error) == ("completed", True)
    assert told in result.messages[2].text


async def test_a_read_only_agents_children_can_change_nothing(puppet, tmp_path):
    child = puppet(Call("write", {"path": "a", "content": ""}), "I cannot.")
    worker = Agent(name="worker", model=child, tools=["*", tool(name="own")(lambda: None)])
    boss = puppet(task(), "Done.")
    plan = Agent(model=boss, tools=["*"], read_only=True)
    await plan.run("go", subagents=[worker], cwd=tmp_path, permissions={"*": "allow"})
    reading = ["glob", "grep", "question", "read", "read_output", "task", "todo", "webfetch"]
    assert boss.offered == child.offered == reading
    assert list(tmp_path.iterdir()) == []


async def test_an_agent_is_told_once_that_it_is_no_longer_read_only(puppet, lines):
    model, log = puppet("Yes."), lines()
    for read_only in (True, True, False, False):
        await Agent(model=model, read_only=read_only).run("go", log=log)
    assert ["may now make changes" in text for text in model.heard] == [False, False, True, False]


@pytest.mark.parametrize("one_by_one", [False, True])
async def test_a_subagent_can_wait_for_several_things(puppet, one_by_one):
    child = puppet([question("Who?"), question("When?")], "Noted.")
    boss, worker = puppet(task(), "Done."), Agent(name="worker", model=child, tools=["question"])
    async with Session(Agent(model=boss), subagents=[worker]) as session:
        first, second = (await session.run("go")).pending
        if one_by_one:
            assert (await session.resume(approve=True, text="x", ask=second.id)).pending == (first,)
        assert (await session.resume(approve=True, text="x")).status == "completed"
    assert boss.heard == ["go", "Noted."]
    assert [message.text for message in child.requests[-1].messages[-2:]] == ["x", "x"]


async def test_a_late_answer_that_leads_to_another_question_suspends_again(puppet):
    child = puppet(question("Who?"), question("When?"), "Noted.")
    boss = puppet(task(), "Still waiting.", "Done.")
    worker = Agent(name="worker", model=child, tools=["question"])
    async with Session(Agent(model=boss), subagents=[worker]) as session:
        await session.run("go")
        await session.run("any news?")
        again = await session.resume(approve=True, text="me")
        assert (again.status, again.reason, again.pending[0].question) == ("suspended", "", "When?")
        assert (await session.resume(approve=True, text="now")).text == "Done."
    assert boss.heard[-1].endswith("Noted.")


async def test_stopping_a_parent_stops_its_subagents(puppet, lines):
    working, log = asyncio.Event(), lines()

    async def hang(request):
        working.set()
        await asyncio.Event().wait()

    worker = Agent(name="worker", model=puppet(hang))
    run = asyncio.create_task(Agent(model=puppet(task())).run("go", subagents=[worker], log=log))
    await working.wait()
    run.cancel()
    await asyncio.wait([run])
    assert [entry["status"] for entry in log.entries("turn-end")] == ["cancelled"] * 2
