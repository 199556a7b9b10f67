"""Traces, as a collector gets them."""

import json

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bot.app.assembly import load_config, open_bot
from trunkline.bot.testing import Call, Failure, Reply, until

OPS = '''
from trunkline.agents import tool

@tool(ask=True)
def deploy(service: str) -> str:
    """Deploy."""
    return f"deployed {service}"
'''


def tree(spans, parent=None):
    below = (span for span in spans if span.get("parentSpanId") == parent)
    in_order = sorted(below, key=lambda span: int(span["startTimeUnixNano"]))
    return [(span["name"], *tree(spans, span["spanId"])) for span in in_order]


async def test_a_turn_is_a_trace_with_no_content(rig, slack, model, collector):
    headers = {"Authorization": "Basic c2VjcmV0", "x-langfuse-ingestion-version": 4}
    await rig.start(tracing={"headers": headers, "service_name": "ops-bot"})
    task = Call("task", {"agent": "explore", "prompt": "private prompt"})
    model.script(Reply(calls=[task], input_tokens=1000, output_tokens=10), "private", "the end")
    await slack.ask(slack.member, slack.channel, "private question", "the end")
    await until(lambda: collector.spans)

    chat = ("chat large",)
    subagent = ("execute_tool task", ("invoke_agent explore", chat))
    assert tree(collector.spans) == [("invoke_agent assistant", chat, subagent, chat)]
    first = collector.named("chat")[0]
    assert (first["gen_ai.provider.name"], first["gen_ai.request.model"]) == ("acme", "large")
    assert (first["gen_ai.usage.input_tokens"], first["gen_ai.usage.cost"]) == ("1000", 0.00102)
    shared = {(s["traceId"], s["user.id"], s["session.id"]) for s in collector.spans}
    assert shared == {(first["traceId"], slack.id(slack.member), first["gen_ai.conversation.id"])}
    assert "private" not in json.dumps(collector.spans)
    (request,) = collector.requests
    assert [request[name] for name in headers] == ["Basic c2VjcmV0", "4"]
    assert collector.service == "ops-bot"


async def test_what_goes_out_turn_by_turn_is_what_an_export_sends(rig, slack, model, collector):
    rig.write("ops.py", OPS)
    rig.write(
        "agents/helper.md", "---\ndescription: x\nmode: subagent\ntools: [deploy]\n---\nHelp."
    )
    rig.configure(limits={"shutdown_seconds": 20})  # or a restart may cut a turn short
    await rig.start(bot={"plugins": ["ops.py"]}, tracing={"content": True})
    thread = await slack.thread()

    def task(**how):
        return Reply(calls=[Call("task", {"agent": "helper", "prompt": "do it", **how})])

    model.script(task(), Reply(calls=[Call("deploy", {"service": "web"})]))
    card = await slack.ask(slack.member, thread, "ship it", "Approval")
    await slack.ask(slack.colleague, thread, "meanwhile", "meanwhile")
    await rig.start()
    model.script("helped", f"shipped with {model.key}")
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "shipped")
    model.script(task(background=True))
    await slack.tell(slack.member, thread, "again")
    await until(lambda: len(collector.named("invoke_agent")) == 8)
    model.script(Failure(400, "no"))
    await slack.tell(slack.member, thread, "fail")
    await until(lambda: any(span.get("error.type") == "failed" for span in collector.spans))
    await rig.stop()

    live = [span for span in collector.spans if span.get("error.type") != "model_error"]
    collector.spans = []
    (deploy,) = [span for span in live if span["name"] == "execute_tool deploy"]
    assert deploy["gen_ai.tool.call.result"] == "deployed web"
    assert "shipped with [redacted]" in json.dumps(live)
    session = deploy["session.id"]
    sent = await rig.cli("session", "export", session, "--otlp", "--json")
    assert sent.json == {"session": session, "spans": len(live)}
    assert sorted(live, key=str) == sorted(collector.spans, key=str)


async def test_a_collector_that_hangs_or_is_busy_holds_no_turn_up(rig, slack, collector, caplog):
    await rig.start(limits={"shutdown_seconds": 20})
    chat = slack.direct(slack.member)
    collector.open.clear()
    await slack.ask(slack.member, chat, "one", "one")
    await until(lambda: collector.requests)
    await slack.ask(slack.member, chat, "two", "two")
    assert (len(collector.requests), collector.spans) == (1, [])

    answers = [503, 503]
    retry_after = {"Retry-After": "60"}  # which is more than the exporter itself waits
    collector.answer = lambda: web.Response(
        status=answers.pop() if answers else 200, headers=retry_after
    )
    collector.open.set()
    await until(lambda: len(collector.named("invoke_agent")) == 2)
    assert "answered 503. Traces wait for it." in caplog.text

    answers.append(401)
    await slack.ask(slack.member, chat, "refused", "refused")
    await until(lambda: "Check tracing.headers. Those traces are dropped." in caplog.text)
    await slack.ask(slack.member, chat, "last", "last")
    await rig.stop()
    assert len(collector.named("invoke_agent")) == 3


async def test_run_sends_its_trace_and_an_export_says_what_failed(rig, collector):
    session = (await rig.cli("run", "--agent", "assistant", "hi")).json["session"]
    assert tree(collector.spans) == [("invoke_agent assistant", ("chat large",))]
    partly = ExportTraceServiceResponse(partial_success={"rejected_spans": 2})
    collector.answer = lambda: web.Response(body=partly.SerializeToString())
    async with open_bot(load_config(rig.configure())) as (_, extensions):
        with pytest.raises(TrunklineError, match="rejected 2 spans"):
            await extensions.features["monitoring"].send_trace(SessionId.parse(session), True)
    assert "gen_ai.input.messages" not in json.dumps(collector.spans)


@pytest.mark.parametrize(
    ("url", "hint"),
    [
        ("localhost:4318", "such as http://"),
        ("http://host:port", "tracing.url"),
        ("https://pk:sk-lf-secret@host", "go in headers"),
    ],
)
def test_an_address_that_cannot_work_is_refused(rig, url, hint):
    with pytest.raises(ConfigError, match=hint) as caught:
        load_config(rig.configure(tracing={"url": url}))
    assert "sk-lf" not in str(caught.value)


async def test_each_call_of_a_compaction_is_a_span(rig, slack, model, collector):
    await rig.start(limits={"shutdown_seconds": 20})
    chat = slack.direct(slack.member)
    model.default = lambda _: "Noted."
    for _ in range(2):
        await slack.ask(slack.member, chat, "word " * 4000, "Noted.")
    await slack.ask(slack.member, chat, "/compact", "Compacted")
    await rig.start(models={"acme/large": {"context": 5000}})
    await slack.ask(slack.member, chat, "and now?", "Noted.")
    await rig.stop()

    assert len(collector.named("chat")) == len(model.requests)
    asked, *needed = (span for span in collector.spans if "trunkline.purpose" in span)
    assert "parentSpanId" not in asked
    assert asked["gen_ai.usage.cost"] > 0
    last = collector.named("invoke_agent")[-1]["spanId"]
    assert [span["parentSpanId"] for span in needed] == [last] * 3


async def test_a_failed_attempt_is_in_its_turn_and_a_title_has_a_span(rig, slack, model, collector):
    await rig.start(limits={"shutdown_seconds": 20})
    task = Reply(calls=[Call("task", {"agent": "explore", "prompt": "Look."})])
    model.script(Failure(500, "down"), task, Failure(500, "down"), "Seen.", "The end.")
    await slack.ask(slack.member, slack.channel, "Go.", "The end.")
    await rig.stop()
    chat = ("chat large",)
    subagent = ("execute_tool task", ("invoke_agent explore", chat, chat))
    assert tree(collector.spans) == [("invoke_agent assistant", chat, chat, subagent, chat)]
    failed = [span for span in collector.spans if span.get("error.type") == "model_error"]
    assert [span["gen_ai.agent.name"] for span in failed] == ["assistant", "explore"]
    assert len({span["traceId"] for span in collector.spans}) == 1

    await rig.start(bot={"title_model": "fast"})
    await slack.ask(slack.member, slack.direct(slack.member), "Hello.", "Hello.")
    (title,) = await until(lambda: collector.named("chat small"))
    assert title["trunkline.purpose"] == "title"
    assert title["gen_ai.usage.cost"] > 0


WORKFLOW = '''
from trunkline.bot import Workflow, command

def plan(service):
    return "private plan"

def roll_out(service):
    raise OSError("private error")

@command
async def ship(flow: Workflow, service: str) -> str:
    """Ship."""
    await flow.step(plan, service)
    await flow.approve("private question")
    await flow.agent("private errand")
    await flow.step(roll_out, service)
'''


async def test_a_workflow_is_one_trace_across_its_waits(rig, slack, collector):
    rig.write("ops.py", WORKFLOW)
    await rig.start(bot={"plugins": ["ops.py"]}, limits={"shutdown_seconds": 20})
    card = await slack.ask(slack.member, slack.channel, "!ship web", "private question")
    await until(lambda: collector.named("step plan"))
    await rig.start()
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "has failed")
    await rig.stop()

    errand = ("agent", ("invoke_agent assistant", ("chat large",)))
    calls = ("step plan",), ("approve",), errand, ("step roll_out",)
    assert tree(collector.spans) == [("invoke_workflow ship", *calls)]
    assert [span["error.type"] for span in collector.spans if "error.type" in span] == [
        "failed"
    ] * 2
    assert "private" not in json.dumps(collector.spans)
    live, collector.spans = collector.spans, []
    await rig.cli("session", "export", live[-1]["gen_ai.conversation.id"], "--otlp")
    assert sorted(live, key=str) == sorted(collector.spans, key=str)


@pytest.mark.parametrize(
    ("status", "outcome", "detail"),
    [(200, "ok", "took a span"), (401, "failed", "tracing.headers"), (302, "failed", "302")],
)
async def test_doctor_tries_the_collector(rig, collector, status, outcome, detail):
    collector.answer = lambda: web.Response(status=status)
    findings = (await rig.cli("doctor", "--json")).lines
    (found,) = [each for each in findings if each["subject"] == "tracing"]
    assert found["outcome"] == outcome
    assert detail in found["detail"]


async def test_doctor_says_that_no_collector_is_there(rig, address):
    rig.configure(tracing={"url": f"http://{address}"})
    assert "cannot be reached" in (await rig.cli("doctor")).out
