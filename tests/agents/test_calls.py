"""Tool calls as the loop runs them: `@tool`, their order, their output and the kernel's own."""

import asyncio
import functools
import json
import re
import subprocess
import sys
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from trunkline.agents import Agent, Session, ToolContext, ToolError, tool
from trunkline.bindings import ConfigError
from trunkline.bot import command
from trunkline.bot.testing import Call


@pytest.fixture
def results(puppet):
    """What the model is told of the calls of one step."""

    async def results(tools, *calls, **options):
        model = puppet(list(calls), "Done.")
        result = await Agent(model=model, tools=tools).run("go", **options)
        assert result.status == "completed"
        return [message for message in result.messages if message.role == "tool"]

    return results


class Host(BaseModel):
    name: str


@tool(ask=True)
def restart(host: Host, wait: Annotated[int, Field(ge=0, description="Seconds.")] = 5):
    """Restart a host."""
    return {"host": host, "wait": wait}


async def test_a_typed_function_is_described_called_and_answered_in_json(puppet):
    model = puppet(Call("restart", {"host": {"name": "db"}}), "Done.")
    await Agent(model=model, tools=[restart]).run("go", permissions={"restart": "allow"})
    spec = model.requests[0].tools[-1]
    assert (spec.description, spec.parameters["required"]) == ("Restart a host.", ["host"])
    assert spec.parameters["properties"]["wait"]["description"] == "Seconds."
    assert model.heard[-1] == '{"host":{"name":"db"},"wait":5}'


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("restart", '{"host": '), "not valid JSON"),
        (Call("restart", "[" * 100_000), "not valid JSON"),
        (Call("restart", "[1]"), "must be a JSON object"),
        (Call("restart", ""), "host: Field required"),
        (Call("restart", {"host": {"name": "db"}, "wait": -1}), "wait: Input should be greater"),
        (Call("restart", {"host": {"name": "db"}, "force": True}), "force: Extra inputs"),
        (Call("restrat"), "Did you mean restart?"),
    ],
    ids=range(7),
)
async def test_a_bad_call_goes_back_to_the_model_and_nobody_is_asked(results, call, told):
    [result] = await results([restart], call)
    assert result.is_error
    assert told in result.text


@pytest.mark.filterwarnings("error")
async def test_a_parameter_may_have_any_name(results):
    @tool
    def odd(keys: str, schema: str, json: str, _x: str, model_config: str = Field("e")):
        return keys + schema + json + _x + model_config

    [result] = await results(
        [odd], Call("odd", {"keys": "a", "schema": "b", "json": "c", "_x": "d"})
    )
    assert result.text == "abcde"


def test_a_function_that_cannot_be_a_tool_is_refused_by_name():
    def untyped(host): ...
    def starred(*hosts: str): ...

    for function, told in ((untyped, "host of"), (starred, "hosts of"), (lambda: 1, "<lambda>")):
        with pytest.raises(ConfigError, match=told):
            tool(function)


async def test_an_async_function_behind_a_plain_decorator_is_awaited(results):
    async def ping():
        return "pong"

    [result] = await results([tool(functools.wraps(ping)(lambda: ping()))], Call("ping"))
    assert result.text == "pong"


async def test_a_tool_learns_whom_and_where_it_is_for(results, tmp_path):
    @tool
    async def where(context: ToolContext):
        return f"{context.person} {context.cwd}"

    [result] = await results([where], Call("where"), cwd=tmp_path)
    assert result.text == f"program {tmp_path}"


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize(
    "error",
    [ToolError("no"), KeyError("no"), SystemExit(1), asyncio.CancelledError(), StopIteration()],
)
async def test_whatever_a_tool_raises_is_told_to_the_model(results, error, sync):
    runs = []

    def fail():
        runs.append(1)
        raise error

    async def fail_later():
        fail()

    broken = tool(name="broken", read_only=True)(fail if sync else fail_later)
    [result] = await results([broken], Call("broken"))
    assert (result.is_error, runs) == (True, [1])


async def test_reads_run_at_once_and_a_change_runs_alone_in_its_place(results):
    together, order = asyncio.Barrier(2), []

    @tool(read_only=True)
    async def look(n: int):
        await together.wait()
        order.append("look")
        return n

    @tool
    async def change(n: int):
        order.append("begin")
        await asyncio.sleep(0)
        order.append("end")
        return n

    names = ["look", "look", "change", "change", "look", "look"]
    told = await results([look, change], *(Call(name, {"n": n}) for n, name in enumerate(names)))
    assert order == ["look", "look", "begin", "end", "begin", "end", "look", "look"]
    assert [result.text for result in told] == list("012345")


async def test_slow_blocking_tools_do_not_wait_for_each_other(results):
    together = threading.Barrier(48, timeout=30)

    @tool(read_only=True)
    def block(n: int):
        together.wait()

    calls = [Call("block", {"n": n}) for n in range(16)]
    told = await asyncio.gather(*(results([block], *calls) for _ in range(3)))
    assert {result.text for each in told for result in each} == {"Done."}


def test_a_blocking_tool_that_never_returns_does_not_hold_up_exit():
    program = (
        "import asyncio, time\n"
        "from trunkline.agents import *\n"
        "class Own:\n"
        "    info = ModelInfo('own/m')\n"
        "    async def respond(self, request, on_delta):\n"
        "        return Response(AssistantMessage('', (ToolCall('1', 'hang', '{}'),)))\n"
        "hang = tool(name='hang')(lambda: time.sleep(600))\n"
        "print(asyncio.run(Agent(model=Own(), tools=[hang]).run('go', turn_seconds=2)).status)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"failed\n"


async def test_long_output_is_cut_and_the_model_can_read_all_of_it(puppet):
    whole = "".join(f"line {n} é€\n" for n in range(15_000))
    pages = []

    def read_on(request):
        text = request.messages[-1].text
        if cut := re.search(r'read_output with id "(.+?)"', text):
            assert len(text.encode()) < 8200
            assert text.startswith("line 0 ")
            assert text.endswith("line 14999 é€\n")
            read_on.id = cut[1]
            return Call("read_output", {"id": read_on.id})
        page, _, note = text.rpartition("\n")
        pages.append(page)
        if offset := re.search(r"offset (\d+)", note):
            return Call("read_output", {"id": read_on.id, "offset": int(offset[1])})
        return "Done."

    model = puppet(Call("dump"), read_on, context=8000, max_output=500)
    await Agent(model=model, tools=[tool(name="dump")(lambda: whole)]).run("go")
    assert "".join(pages) == whole


async def test_output_that_was_never_kept_cannot_be_read(results):
    [result] = await results(["todo"], Call("read_output", {"id": "9.9"}))
    assert "No output is kept" in result.text


async def test_todo_shows_the_list_back(results):
    todos = [{"content": "Look", "status": "completed"}, {"content": "Mend"}]
    [result] = await results(["todo"], Call("todo", {"todos": todos}))
    assert result.text == "[x] Look\n[ ] Mend"


async def test_a_question_suspends_until_it_is_answered(puppet):
    model = puppet(Call("question", {"question": "Which?", "options": ["red", "blue"]}), "Done.")
    async with Session(Agent(model=model, tools=["question"])) as session:
        [ask] = (await session.run("go")).pending
        assert (ask.type, ask.question, ask.options) == ("question", "Which?", ("red", "blue"))
        assert (await session.resume(approve=True, text="blue")).status == "completed"
    assert model.heard == ["go", "blue"]


async def test_only_a_skills_name_and_description_are_sent_until_it_is_loaded(puppet, tmp_path):
    (tmp_path / "deploy.md").write_text("---\ndescription: How to ship.\n---\nRun make.")
    (tmp_path / "Triage").mkdir()
    (tmp_path / "Triage" / "SKILL.md").write_text("# Sort alerts\n\nPage the owner.")
    model = puppet(*(Call("skill", {"name": n}) for n in ("deploy", " Triage", "deplyo")), "Done.")
    await Agent(model=model).run("go", skills=tmp_path)
    system = model.requests[0].system
    assert system.endswith("- deploy: How to ship.\n- triage: Sort alerts")
    assert model.heard[1:3] == ["Run make.", "# Sort alerts\n\nPage the owner."]
    assert "Did you mean deploy?" in model.heard[3]


async def test_skill_task_and_websearch_are_offered_only_where_they_can_work(puppet):
    model = puppet("Hello.")
    await Agent(model=model, tools=["*"]).run("hi")
    assert "bash" in model.offered
    assert not {"skill", "task", "websearch", "exit"} & set(model.offered)
    assert "Skills" not in model.requests[0].system


async def test_a_model_that_cannot_call_tools_is_offered_none(puppet):
    model = puppet("Hello.", tools=False)
    await Agent(model=model, tools=["*"]).run("hi")
    assert model.offered == []


class Target(BaseModel):
    stage: Annotated[str, AfterValidator(lambda stage: stage.replace("live", "production"))]
    production: bool = False


@tool
def deploy(
    targets: list[Target],
    labels: dict[str, str] | None = None,
    replicas: int = 1,
    region: str = "eu-main",
    note: str | list[str] = "",
):
    return {"targets": [each.stage for each in targets], "labels": labels, "note": note}


STAGING = {"targets": [{"stage": "staging"}]}


@pytest.mark.parametrize(
    ("pattern", "arguments", "denied"),
    [
        ("*production*", STAGING, False),
        ("*production*", {**STAGING, "note": "to\nPRODUCTION now"}, True),
        ("production", {"targets": [{"stage": "staging"}, {"stage": " Production "}]}, True),
        ("production", {"targets": [{"stage": "live"}]}, True),
        ("production", {"targets": '[{"stage": "pr\\u006fduction"}]'}, True),
        ("production", {**STAGING, "labels": {"production": "yes"}}, True),
        ("./secrets/*", {**STAGING, "note": "./secrets/a"}, True),
        ("0", {**STAGING, "replicas": 0.0}, True),
        ("0", {**STAGING, "replicas": "00"}, True),
        ("true", {"targets": [{"stage": "a", "production": "yes"}]}, True),
        ("eu-*", STAGING, True),
        ("eu-*", {**STAGING, "region": "us"}, False),
        ("region", {**STAGING, "region": "us"}, False),
    ],
)
async def test_a_deny_pattern_is_tried_on_each_value(results, pattern, arguments, denied):
    rules = {"deploy": {pattern: "deny", "*": "allow"}}
    (result,) = await results([deploy], Call("deploy", arguments), permissions=rules)
    assert ("rules deny" in result.text, result.is_error) == (denied, denied)


async def test_json_in_a_string_is_decoded_only_where_no_string_will_do(results):
    arguments = {
        "targets": json.dumps(['{"stage": "[1]"}']),
        "labels": ' {"a": "{}"}',
        "note": "[]",
    }
    good, broken, wrong = await results(
        [deploy],
        Call("deploy", arguments),
        Call("deploy", {"targets": "[{"}),
        Call("deploy", {"targets": '{"stage": "a"}'}),
    )
    assert json.loads(good.text) == {"targets": ["[1]"], "labels": {"a": "{}"}, "note": "[]"}
    assert all("targets: Input should be a valid list" in each.text for each in (broken, wrong))


async def test_a_built_in_tool_takes_its_list_as_a_string(results, tmp_path):
    (tmp_path / "a.txt").write_text("old")
    edits = json.dumps([{"old_string": "old", "new_string": "new"}])
    call = Call("multiedit", {"path": "a.txt", "edits": edits})
    await results(["multiedit"], call, cwd=tmp_path, permissions={"write": "allow"})
    assert (tmp_path / "a.txt").read_text() == "new"


async def test_a_generator_runs_in_a_thread_and_an_async_one_is_an_error(results):
    async def stream():
        yield "a"

    @tool
    def lines():
        yield threading.current_thread() is threading.main_thread()

    @tool
    def wrapped():
        return stream()

    listed, failed = await results([lines, wrapped], Call("lines"), Call("wrapped"))
    assert listed.text == "[false]"
    assert "Collect what it yields in a list" in failed.text
    with pytest.raises(ConfigError, match=r"stream is an async generator\. Collect"):
        tool(stream)


def test_what_is_no_function_is_refused_as_a_tool_with_the_fix():
    with pytest.raises(ConfigError, match="name='uptime'"):
        tool("uptime")
    with pytest.raises(ConfigError, match="Write a function that calls it"):
        tool(command(name="uptime")(lambda: "12 days"))
