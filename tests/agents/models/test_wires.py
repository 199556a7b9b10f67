"""The same conversations on each wire, against the scripted model."""

import asyncio
from dataclasses import replace
from decimal import Decimal
from itertools import groupby

import pytest

from trunkline.agents.messages import AssistantMessage, Media, ToolCall, ToolResult, UserMessage
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import ContextOverflow, ModelError, StaleThinking
from trunkline.agents.models.protocol import Request, ToolSpec
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.bot.testing.model import Call, Failure, Reply, ScriptedModel
from trunkline.bot.testing.server import until

APIS = ("chat", "responses", "messages")
HI = UserMessage("hi")
LOOKUP = ToolSpec("lookup", "Looks a word up.", {"type": "object", "properties": {"word": {}}})
PNG = Media("chart.png", "image/png", "png")
PDF = Media("report.pdf", "application/pdf", "pdf")
BLOBS = {"png": b"\x89PNG", "pdf": b"%PDF"}


@pytest.fixture
async def server():
    async with ScriptedModel() as server:
        yield server


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def catalog(server, api):
    providers = {name: ProviderSettings(**server.settings(name)) for name in APIS}
    providers["acme"] = ProviderSettings(**server.settings(api))
    providers["quiet"] = ProviderSettings(**server.settings(api), silence_seconds=0.1)
    providers["brief"] = ProviderSettings(**server.settings(api), total_seconds=0.2)
    providers["stranger"] = ProviderSettings(**server.settings(api) | {"api_key": "wrong-key"})
    models = {"acme/eyes": ModelSettings(vision=True), "acme/plain": ModelSettings(tools=False)}
    async with Catalog(providers, models) as catalog:
        yield catalog


@pytest.fixture
def ask(catalog):
    async def ask(*messages, model="acme/small", on_delta=lambda delta: None, **more):
        request = Request(**{"system": "Be brief.", "max_output": 100, **more}, messages=messages)
        return await catalog.get(model).respond(request, on_delta)

    return ask


async def test_an_answer_streams_with_its_thinking(server, ask):
    text = "Grüße\u2028from\x85afar 🙂\r\n"
    server.script(Reply(text, thinking="Hm, a greeting.", pieces=5))
    deltas = []
    response = await ask(HI, on_delta=deltas.append)
    assert (response.message.text, response.message.thinking) == (text, "Hm, a greeting.")
    assert response.stop == "done"
    assert [thinking for thinking, _ in groupby(each.thinking for each in deltas)] == [True, False]
    assert "".join(delta.text for delta in deltas) == "Hm, a greeting." + text
    [asked] = server.requests
    assert (asked.model, asked.system, asked.max_output) == ("small", "Be brief.", 100)


async def test_usage_includes_the_cache_and_the_exact_reported_cost(server, ask):
    server.script(Reply("a", input_tokens=90, output_tokens=500, cached_tokens=60, cost="0.000123"))
    usage = (await ask(HI)).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (90, 60, 100)
    assert usage.cost == Decimal("0.000123")


async def test_what_is_not_reported_is_unknown_and_not_zero(server, ask):
    server.script("no cost", Reply("no usage", usage=False), Reply("free", cost=0))
    assert (await ask(HI)).usage.cost is None
    assert (await ask(HI)).usage is None
    assert (await ask(HI)).usage.cost == 0


async def test_a_tool_loop_sends_back_calls_results_and_signed_thinking(server, ask):
    calls = [Call("lookup", {"word": "plum"}), Call("lookup", ""), Call("lookup", '{"word": ')]
    server.script(Reply("Looking.", calls, thinking="I should look."))
    answer = (await ask(HI, tools=[LOOKUP])).message
    assert [call.arguments for call in answer.calls] == ['{"word": "plum"}', "{}", '{"word": ']
    results = [ToolResult(call.id, "found", is_error=True) for call in answer.calls]
    await ask(HI, answer, *results, tools=[LOOKUP])
    asked = server.requests[-1]
    assert [said.role for said in asked.messages] == ["user", "assistant", "tool", "tool", "tool"]
    assert [call.arguments for call in asked.messages[1].calls] == [{"word": "plum"}, {}, {}]
    assert [said.call_id for said in asked.messages[2:]] == [call.id for call in answer.calls]
    assert "I should look." in str(asked.body)


async def test_thinking_goes_back_only_to_the_model_that_wrote_it(server, ask):
    server.script(Reply("one", thinking="private"))
    history = [HI, (await ask(HI)).message, HI]
    for other in ("acme/large", *(f"{api}/small" for api in APIS)):
        history += [(await ask(*history, model=other)).message, HI]
        assert "private" not in str(server.requests[-1].body)
    await ask(*history)
    assert "private" in str(server.requests[-1].body)


@pytest.mark.parametrize("api", ["messages"])
async def test_thinking_signed_under_another_prompt_is_stale(server, ask):
    server.script(Reply("one", thinking="signed"))
    answer = (await ask(HI)).message
    with pytest.raises(StaleThinking):
        await ask(HI, answer, HI, system="Be long.")
    assert (await ask(HI, AssistantMessage(answer.text), HI, system="Be long.")).stop == "done"


async def test_a_tool_with_a_forbidden_name_is_called_by_its_own(server, ask):
    tools = [ToolSpec(name, "", {}) for name in ("a.b", "a:b", "a_b", "x" * 70)]
    server.default = lambda asked: Reply(calls=[Call(name) for name in asked.tools])
    answer = (await ask(HI, tools=tools)).message
    assert [call.name for call in answer.calls] == [tool.name for tool in tools]


async def test_words_only_keeps_the_tools_listed_and_runs_none(server, ask):
    server.script(Reply("Done.", [Call("lookup")], thinking="One more."))
    answer = (await ask(HI, tools=[LOOKUP], may_call=False)).message
    assert (server.requests[0].tools, server.requests[0].may_call) == (["lookup"], False)
    assert (answer.text, answer.calls, answer.raw) == ("Done.", (), None)


async def test_a_model_without_tools_reads_earlier_calls_as_text(server, ask):
    answer = AssistantMessage("", (ToolCall("1", "lookup", '{"word":"plum"}'),))
    await ask(HI, answer, ToolResult("1", "a fruit"), tools=[LOOKUP], model="acme/plain")
    [asked] = server.requests
    assert asked.tools == []
    assert "plum" in asked.last
    assert "a fruit" in asked.last


async def test_an_answer_that_was_cut_off_holds_no_calls(server, ask):
    server.script(Reply("Let me", [Call("lookup")], thinking="Hm.", cut_off=True))
    response = await ask(HI, tools=[LOOKUP])
    assert response.stop == "cut_off"
    assert response.message == AssistantMessage("Let me", thinking="Hm.")


async def test_media_reaches_a_model_with_vision_from_people_and_from_tools(server, ask):
    answer = AssistantMessage("", (ToolCall("1", "lookup", "{}"), ToolCall("2", "lookup", "{}")))
    results = [ToolResult("1", "", media=(PNG,)), ToolResult("2", "text")]
    first = UserMessage("", (PNG, PDF))
    await ask(first, answer, *results, tools=[LOOKUP], blobs=BLOBS, model="acme/eyes")
    seen = [kind for said in server.requests[0].messages for kind in said.media]
    assert seen == ["image/png", "application/pdf", "image/png"]


@pytest.mark.parametrize(("model", "blobs"), [("acme/small", BLOBS), ("acme/eyes", {})])
async def test_media_that_cannot_be_shown_is_named(server, ask, model, blobs):
    await ask(UserMessage("look", (PNG,)), blobs=blobs, model=model)
    assert server.requests[0].messages[0].media == []
    assert "chart.png" in server.requests[0].last


async def test_effort_is_sent_only_when_asked_and_never_one_that_is_refused(server, ask):
    await ask(HI)
    await ask(HI, thinking="high")
    assert [asked.thinking for asked in server.requests] == [None, "high"]
    for model, wanted, sent in [
        ("gpt-6.2-sol", "none", "low"),
        ("gpt-6.1-sol", "none", "low"),
        ("gpt-6-luna", "max", "max"),
        ("gpt-5.4", "max", "xhigh"),
        ("gpt-5.4-pro", "none", "medium"),
        ("gpt-5-pro", "low", "high"),
        ("gpt-4.1", "high", None),
        ("o3", "minimal", "low"),
        ("openai.gpt-oss-120b", "none", "low"),
        ("gemini-2.0-flash", "low", None),
        ("gemini-2.5-flash", "none", "none"),
        ("gemini-3-pro", "none", "low"),
        ("claude-haiku-4-5", "high", None),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "high", None),
        ("claude-opus-4-5", "max", "high"),
        ("claude-sonnet-4-6", "xhigh", "max"),
        ("claude-sonnet-5-5", "xhigh", "xhigh"),
    ]:
        await ask(HI, thinking=wanted, model=f"acme/{model}")
        assert server.requests[-1].thinking == sent, model


@pytest.mark.parametrize("api", ["messages"])
@pytest.mark.parametrize(
    ("model", "wanted", "kind", "effort"),
    [
        ("claude-opus-4-6", "max", "adaptive", "max"),
        ("claude-opus-4-7", "medium", "adaptive", "medium"),
        ("claude-opus-4-6", "low", None, "low"),
        ("claude-opus-4-8", "none", None, "low"),
        ("claude-opus-4-5", "high", None, "high"),
        ("claude-haiku-4-5", "none", None, None),
        ("claude-opus-5", "none", "disabled", None),
        ("claude-sonnet-5-20260630", "none", "disabled", None),
        ("claude-haiku-5-5", "none", "disabled", None),
        ("anthropic.claude-sonnet-5-5", "none", "between_tools", None),
        ("claude-sonnet-5-5", "minimal", "adaptive", "low"),
        ("claude-opus-5-5", "none", "adaptive", "low"),
        ("claude-fable-5", "none", "adaptive", "low"),
        ("claude-opus-5-5", None, None, None),
        ("small", "none", "disabled", None),
    ],
)
async def test_each_claude_is_told_to_think_in_its_own_way(
    server, ask, model, wanted, kind, effort
):
    await ask(HI, thinking=wanted, model=f"acme/{model}")
    body = server.requests[0].body
    shown = {"display": "summarized"} if kind == "adaptive" else {}
    assert body.get("thinking") == (kind and {"type": kind, **shown})
    assert body.get("output_config", {}).get("effort") == effort


@pytest.mark.parametrize("wanted", ["none", "low"])
@pytest.mark.parametrize(
    "words", ["Unknown parameter: reasoningEffort", '"small" does not support thinking']
)
async def test_a_model_that_refuses_to_think_little_is_asked_plainly(server, ask, wanted, words):
    server.script(Failure(400, words), "Yes.")
    assert (await ask(HI, thinking=wanted)).message.text == "Yes."
    assert [asked.thinking for asked in server.requests] == [wanted, None]


async def test_a_model_that_refuses_to_think_hard_says_so(server, ask):
    server.script(Failure(400, '"small" does not support thinking'))
    with pytest.raises(ModelError, match="cannot reason"):
        await ask(HI, thinking="high")


async def test_a_refused_schema_is_left_to_the_prompt(server, ask):
    schema = {"type": "object", "properties": {"days": {"type": "integer"}}}
    refused = Failure(400, "This response_format type is unavailable now")
    server.script(refused, "{}", refused, refused)
    assert (await ask(HI, schema=schema)).message.text == "{}"
    first, second = server.requests
    assert (bool(first.schema), second.schema) == (True, None)
    assert "days" in second.system
    with pytest.raises(ModelError, match="refused the request"):
        await ask(HI, schema=schema)
    assert len(server.requests) == 4


@pytest.mark.parametrize("api", ["responses"])
async def test_the_system_prompt_is_a_message_that_can_be_cached(server, ask):
    await ask(HI)
    body = server.requests[0].body
    assert body["input"][0] == {"role": "developer", "content": "Be brief."}
    assert "instructions" not in body


async def test_openrouter_is_asked_to_cache_for_claude_alone(server):
    request = Request(system="", messages=[HI], max_output=100)
    async with Catalog({"openrouter": ProviderSettings(**server.settings())}) as catalog:
        for name in ("anthropic/claude-sonnet-5.5", "openai/gpt-6-luna"):
            await catalog.get(f"openrouter/{name}").respond(request, lambda delta: None)
    assert ["cache_control" in asked.body for asked in server.requests] == [True, False]


async def test_each_wire_asks_for_caching_in_its_own_way(server, ask, api):
    await ask(HI, AssistantMessage("hello"), HI, cache_key="slack:C01@2")
    await ask(HI, cache_key="slack:" + "C" * 100)
    body = server.requests[0].body
    assert str(body).count("cache_control") == (3 if api == "messages" else 0)
    assert body.get("prompt_cache_key") == ("slack:C01@2" if api == "responses" else None)
    assert body.get("store") is (False if api == "responses" else None)


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        (400, None, False),
        (429, None, True),
        (429, "insufficient_quota", False),
        (500, None, True),
        (529, None, True),
    ],
)
async def test_a_failure_says_whether_to_try_again(server, ask, status, code, retryable, in_stream):
    server.script(Failure(status, "their words", code=code, in_stream=in_stream))
    with pytest.raises(ModelError, match="acme/small") as caught:
        await ask(HI)
    assert caught.value.retryable is caught.value.outage is retryable
    assert caught.value.no_output
    assert "their words" in caught.value.detail
    assert "their words" not in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(calls=[Call("lookup")], refused=True),
        Failure(400, "The prompt was filtered.", code="content_filter"),
        Failure(400, "The prompt was filtered.", code="content_filter", in_stream=True),
        Failure(403, "small requires moderation. Your input was flagged."),
    ],
)
async def test_a_refusal_is_an_answer_however_it_is_told(server, ask, reply):
    server.script(reply)
    response = await ask(HI, tools=[LOOKUP])
    assert (response.stop, response.message) == ("refused", AssistantMessage(""))
    if isinstance(reply, Failure):
        assert response.usage.cost == 0


@pytest.mark.parametrize(
    "reply", [Reply("a"), Reply(thinking="a"), Reply(calls=[Call("lookup")]), Reply()]
)
async def test_a_stream_that_stops_says_whether_it_had_begun(server, ask, reply):
    server.script(replace(reply, broken=True))
    with pytest.raises(ModelError) as caught:
        await ask(HI, tools=[LOOKUP])
    assert (caught.value.no_output, caught.value.outage) == (reply == Reply(), False)


async def test_a_wrong_key_is_named_as_the_cause(server, ask, api):
    with pytest.raises(ModelError, match="API key") as caught:
        await ask(HI, model="stranger/small")
    assert not caught.value.retryable
    assert len(server.refusals) == (2 if api == "messages" else 1)  # once for each header


async def test_a_request_past_the_window_is_an_overflow(server, ask):
    server.context = 100
    with pytest.raises(ContextOverflow) as caught:
        await ask(UserMessage("word " * 100))
    assert (caught.value.retryable, caught.value.maybe_billed) == (False, False)
    assert (await ask(HI)).message.text == "You said: hi"


@pytest.mark.parametrize(
    ("model", "reply", "words"),
    [
        ("acme/small", Reply("half", [Call("lookup")], broken=True), "broke off"),
        ("quiet/small", Reply("late", delay=30), "in time"),
        ("quiet/small", Reply("stalls", pause=30), "in time"),
        ("brief/small", Reply("drip" * 500, pieces=2000, pause=0.02), "in time"),
    ],
)
async def test_an_unfinished_answer_may_be_billed_and_tried_again(server, ask, model, reply, words):
    server.script(reply)
    with pytest.raises(ModelError, match=words) as caught:
        await ask(HI, model=model)
    assert (caught.value.retryable, caught.value.maybe_billed) == (True, True)


async def test_a_cancelled_call_has_shown_its_text_and_the_next_one_works(server, ask):
    server.script(Reply("firstlater", hold=asyncio.Event()))
    deltas = []
    call = asyncio.create_task(ask(HI, on_delta=deltas.append))
    await until(lambda: "".join(delta.text for delta in deltas) == "first")
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert (await ask(HI)).message.text == "You said: hi"


@pytest.mark.parametrize("api", ["chat"])
async def test_streams_are_not_held_back_by_a_connection_limit(server, ask):
    release = asyncio.Event()
    server.default = lambda asked: Reply(asked.last, hold=release)
    async with asyncio.TaskGroup() as group:
        calls = [group.create_task(ask(UserMessage(str(n)))) for n in range(150)]
        await until(lambda: len(server.requests) == 150)
        release.set()
    assert [call.result().message.text for call in calls] == [str(n) for n in range(150)]
