"""An agent in a program, with no bot and no config."""

import ast
import asyncio
import inspect
import re
from contextlib import aclosing
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

import trunkline.agents
from trunkline.agents import (
    Agent,
    AssistantMessage,
    Price,
    Response,
    Result,
    Session,
    TextDelta,
    ToolOutput,
    Usage,
    tool,
)
from trunkline.bindings import ConfigError, TrunklineError
from trunkline.bot.testing import Call, Reply

MANUAL = Path(__file__).parents[2] / "docs" / "library.md"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1"


class Verdict(BaseModel):
    severity: int


async def test_the_result_has_the_new_messages_and_the_usage_of_all_steps(scripted, providers):
    todo = Reply(calls=[Call("todo", {"todos": []})], input_tokens=100, output_tokens=10)
    scripted.script("Hello.", todo, Reply("Done.", input_tokens=200, output_tokens=20))
    models = {"chat/m": {"price": {"input": 1, "output": 10}}}
    agent = Agent(model="chat/m", tools=["todo"])
    async with Session(agent, providers=providers, models=models) as session:
        await session.run("hi")
        result = await session.run("go")
    assert [message.role for message in result.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert (result.status, result.text, len(session.history)) == ("completed", "Done.", 6)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (300, 30)
    assert result.usage.cost == Decimal("0.0006")


async def test_events_come_in_order_and_the_result_last(scripted, providers):
    scripted.script(Reply(calls=[Call("todo", {"todos": []})], thinking="Hm."), "Done.")
    async with Session(Agent(model="messages/m", tools=["todo"]), providers=providers) as session:
        *events, result = [event async for event in session.stream("go")]
    assert " ".join(dict.fromkeys(event.kind for event in events)) == (
        "message thinking response tool-start tool-result text turn-end"
    )
    assert isinstance(result, Result)


async def test_leaving_a_stream_stops_the_turn_and_keeps_the_text_so_far(scripted, providers):
    hold = asyncio.Event()
    scripted.script(Reply("One two.", pieces=2, hold=hold), "Next.")
    async with Session(Agent(model="chat/m"), providers=providers) as session:
        async with aclosing(session.stream("go")) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    break
        hold.set()
        stopped = await session.run()
        assert (stopped.status, stopped.text) == ("cancelled", "One ")
        assert (await session.run("more")).text == "Next."


async def test_calls_made_at_once_each_get_their_own_events_and_output(puppet):
    async def answer(request):
        await asyncio.sleep(0)
        return '{"severity": 2}' if request.schema else "Plain."

    async def texts(session):
        return [e.text async for e in session.stream("b") if isinstance(e, TextDelta)]

    async with Session(Agent(model=puppet(answer))) as session:
        typed, *plain = await asyncio.gather(
            session.run("a", output=Verdict), texts(session), texts(session)
        )
    assert (typed.output, plain) == (Verdict(severity=2), [["Plain."], ["Plain."]])


@pytest.mark.parametrize("answer", ['{"severity": 2}', '```JSON \r\n{"severity": 2}\r\n```\n'])
async def test_an_answer_that_does_not_fit_is_sent_back_with_its_mistakes(puppet, answer):
    model = puppet('{"severity": "high"}', answer)
    result = await Agent(model=model).run("go", output=Verdict)
    assert result.output == Verdict(severity=2)
    assert "severity: Input should be a valid integer" in model.heard[1]


async def test_an_answer_that_never_fits_fails(puppet):
    model = puppet("No JSON here.")
    result = await Agent(model=model).run("go", output=Verdict)
    assert (result.status, result.output, len(model.requests)) == ("failed", None, 3)


async def test_a_resumed_run_still_gives_its_output(puppet, lines):
    agent = Agent(
        model=puppet(Call("question", {"question": "Bad?"}), '{"severity": 1}'), tools=["question"]
    )
    await agent.run("go", output=Verdict, log=(log := lines()))
    async with Session(agent, log=log) as session:
        assert (await session.run(output=Verdict)).status == "suspended"
        assert (await session.resume(approve=True, text="No.")).output == Verdict(severity=1)


@pytest.mark.parametrize(("options", "nudges"), [({}, 2), ({"nudges": 0}, 0), ({"nudges": 4}, 4)])
async def test_an_agent_that_does_not_exit_is_nudged(puppet, options, nudges):
    model = puppet("I think that is all.")
    async with Session(Agent(model=model), nudge="Well?", **options) as session:
        result = await session.run("go", until_exit=True)
    assert (result.status, result.exit) == ("completed", None)
    assert model.heard == ["go", *["Well?"] * nudges]


async def test_exit_ends_the_run_once_its_message_fits(puppet):
    model = puppet(
        Call("exit", {"status": "success", "message": "Fine."}),
        Call("exit", {"status": "success", "message": '{"severity": 3}'}),
    )
    async with Session(Agent(model=model)) as session:
        result = await session.run("go", until_exit=True, output=Verdict)
    assert (result.status, result.exit.status, result.output.severity) == ("exited", "success", 3)
    assert len(model.requests) == 2


async def test_files_and_long_output_are_kept_in_ones_own_log(puppet, lines, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    model = puppet(Call("dump"), "Seen.", Call("read_output", {"id": "3.0"}), "Read.", vision=True)
    agent, log = Agent(model=model, tools=[tool(name="dump")(lambda: "x" * 40_000)]), lines()
    async with Session(agent, log=log) as session:
        await session.run("look \ud83d\u2028", files=[tmp_path / "a.png"])
    await agent.run("again", log=log)
    assert list(model.requests[-1].blobs.values()) == [PNG]
    assert model.heard[-1].endswith("of 40000.]")
    assert all(len(line.splitlines()) == 1 for line in log.lines)


async def test_a_log_that_the_first_release_wrote_is_carried_on_from(puppet, lines):
    """Programs keep such logs, so the file must never be written anew."""
    log = lines(Path(__file__).with_name("stored_log.jsonl").read_text().splitlines())
    model = puppet("Restarted.", vision=True)
    async with Session(Agent(model=model, tools=["question"]), log=log, cwd="/") as session:
        (ask,) = (await session.run()).pending
        result = await session.resume(approve=True, text="Yes.")
    assert (ask.question, result.text) == ("Restart db2?", "Restarted.")
    (request,) = model.requests
    assert "What was said, in short." in request.messages[0].text
    assert "That is db2." in [message.text for message in request.messages]
    assert "Yes." in request.messages[-1].text
    assert list(request.blobs.values()) == [PNG]


async def test_ones_own_model_that_reports_only_tokens_is_not_taken_to_be_free(puppet):
    answer = Response(AssistantMessage("Hello."), Usage(1_000_000, 100_000))
    priced = await Agent(model=puppet(answer, price=Price(input=2, output=10))).run("hi")
    unpriced = await Agent(model=puppet(answer)).run("hi")
    assert (priced.usage.cost, unpriced.usage.cost) == (3, None)


async def test_an_agents_run_takes_the_options_of_a_turn_and_of_a_session(puppet):
    model = puppet("Hm.", [Call("exit", {"status": "success", "message": "All is well."})])
    result = await Agent(model=model).run("go", until_exit=True, nudge="Finish.")
    assert (result.status, result.answer) == ("exited", "All is well.")
    assert "Finish." in [message.text for message in result.messages]


async def test_ones_own_executor_gets_only_the_calls_that_are_permitted(puppet):
    class Elsewhere:
        async def run(self, tool, arguments, cwd, env):
            return ToolOutput(f"{tool} of {arguments['path']}")

        async def resolve(self, paths, cwd):
            return list(paths)

    model = puppet([Call("read", {"path": path}) for path in ("a", ".env")], "Done.")
    agent, rules = Agent(model=model, tools=["read"]), {"read": {".env": "deny"}}
    result = await agent.run("go", executor=Elsewhere(), permissions=rules)
    assert result.messages[2].text == "read of a"
    assert "rules deny" in result.messages[3].text


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: Agent(tools=[print]), "functions with @tool"),
        (lambda: Agent(tools="read"), "should be a list"),
        (lambda: Session(Agent(tools=["raed"])), "Did you mean read"),
        (lambda: Session(Agent(), skills="nowhere"), "there is no folder nowhere"),
        (lambda: Session(Agent(), providers={"a": {"baseurl": "x"}}), "Did you mean base_url"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, told):
    with pytest.raises(ConfigError, match=told):
        make()


async def test_a_call_that_makes_no_sense_says_what_to_do(puppet):
    session = Session(Agent(model=puppet("Hello.")))
    with pytest.raises(TrunklineError, match="async with"):
        await session.run("hi")
    async with session:
        with pytest.raises(TrunklineError, match="Give a prompt"):
            await session.run()
        with pytest.raises(TrunklineError, match="cannot see images"):
            await session.run("look", files=["a.png"])
        assert session.history == ()


def test_the_manual_names_every_export():
    text = MANUAL.read_text()
    assert [name for name in trunkline.agents.__all__ if not re.search(rf"\b{name}\b", text)] == []


async def test_the_manuals_snippets_run_as_one_program(scripted, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLM_GATEWAY_BASE_URL", scripted.settings()["base_url"])
    monkeypatch.setenv("LLM_GATEWAY_KEY", scripted.key)

    def answer(asked):
        if asked.schema:
            return '{"host": "db", "days": 12}'
        if asked.messages[-1].role == "tool":
            return asked.last
        if "exit" in asked.tools:
            return Reply(calls=[Call("exit", {"status": "success", "message": "All is up."})])
        name = next((name for name in ("restart", "uptime") if name in asked.tools), None)
        return Reply(calls=[Call(name, {"host": "db"})]) if name else "A summary."

    scripted.default = answer
    names = {"__name__": __name__}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        code = compile(snippet, MANUAL, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, names)):
            await running
        printed = capsys.readouterr().out
        assert printed, snippet
        for promised in re.findall(r"print\(.*\)  # (.*)", snippet):
            assert promised in printed


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"prompt": [{"role": "user"}]}, "A prompt is a str"),
        ({"messages": [{"role": "user"}]}, "UserMessage"),
        ({"output": list[str]}, "BaseModel"),
        ({"files": "chart.png"}, "in a list"),
        ({"log": "log.db"}, "LogStore"),
    ],
)
async def test_what_other_libraries_take_is_refused_with_the_fix(scripted, given, fix):
    options = {"prompt": "Hello.", "providers": {"acme": scripted.settings()}} | given
    with pytest.raises(ConfigError, match=fix):
        await Agent(model="acme/any").run(**options)
    assert scripted.requests == []


def test_a_lone_tool_is_asked_for_in_a_list():
    with pytest.raises(TrunklineError, match="should be a list"):
        Agent(tools=tool(name="nothing")(lambda: None))
