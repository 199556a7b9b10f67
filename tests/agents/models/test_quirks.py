"""Servers that bend their wire, or break it."""

import asyncio
import json
import time
from decimal import Decimal
from email.utils import formatdate

import pytest
from aiohttp import web

from trunkline.agents.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import ContextOverflow, ModelError, StaleThinking
from trunkline.agents.models.protocol import Request, ToolSpec
from trunkline.agents.models.settings import ProviderSettings
from trunkline.bot.testing.server import LoopbackServer

APIS = ("chat", "responses", "messages")
HI = UserMessage("hi")
KEY = "made-up-key"
IN_FLIGHT = "openrouter_in_flight_budget"


class Canned(LoopbackServer):
    """Answers every request through `answer`."""

    def route(self, app):
        self.requests, self.bodies, self.ports = [], [], []
        app.router.add_post("/{path:.*}", self.serve)

    async def serve(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json())
        self.ports.append(request.transport.get_extra_info("peername")[1])
        return await self.answer(request)

    def respond(self, body, status=200, kind="application/json", headers=None):
        async def answer(request):
            text = body if isinstance(body, str) else json.dumps(body)
            return web.Response(text=text, status=status, content_type=kind, headers=headers)

        self.answer = answer

    def stream(self, *events, headers=None):
        self.respond(frames(*events), kind="text/event-stream", headers=headers)


def frames(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\r\n\r\n" for e in events)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def call(name=None, arguments=None, **more):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


async def respond(model, *messages):
    tools = [ToolSpec("a", "", {})]
    request = Request(system="", messages=messages or [HI], max_output=100, tools=tools)
    return await model.respond(request, lambda delta: None)


@pytest.fixture
async def server():
    async with Canned() as server:
        yield server


@pytest.fixture
async def ask(server):
    tables = {api: ProviderSettings(base_url=server.url, api=api, api_key=KEY) for api in APIS}
    async with Catalog(tables) as catalog:
        yield lambda api="chat", *messages, model="m": respond(
            catalog.get(f"{api}/{model}"), *messages
        )


async def failure(asking):
    with pytest.raises(ModelError) as caught:
        await asking
    return caught.value


async def test_null_choices_and_deltas_are_skipped_and_usage_is_counted_once(server, ask):
    usage = {"usage": {"prompt_tokens": 7, "completion_tokens": 2, "prompt_tokens_details": None}}
    nulls = [{"choices": []}, {"choices": None}, {"choices": [{"delta": None}]}]
    body = ": PROCESSING\n\n" + frames(*nulls, chunk(content="Hi") | usage, usage, "[DONE]")
    server.respond(body, kind="text/event-stream")
    response = await ask()
    assert response.message.text == "Hi"
    assert (response.usage.input_tokens, response.usage.output_tokens) == (7, 2)


@pytest.mark.parametrize(
    "pieces",
    [
        [call("a", '{"n":', id="1"), call(None, "1}"), call("b", "", id="2")],
        [call("a", '{"n":1}', id="1", index=0), call("b", "{}", id="2", index=0)],
        [call("a", '{"n":1}', id="", index=0), call("b", "{}", id="", index=0)],
        [call("a", '{"n":', index=0), call("b", "", index=1), call("a", "1}", index=0)],
        [call("a", '{"n":', id="1"), call("a", "1}", id="1"), call("b", None, id="2")],
        [call("a", {"n": 1}), call("b", {})],
    ],
)
async def test_calls_are_put_together_however_they_are_numbered(server, ask, pieces):
    server.stream(*pieces, chunk("stop"))
    calls = (await ask()).message.calls
    assert [(call.name, call.arguments) for call in calls] == [("a", '{"n":1}'), ("b", "{}")]
    assert len({call.id for call in calls} - {""}) == 2


async def test_what_a_gateway_attaches_to_a_call_goes_back_unchanged(server, ask):
    long_id, extra = "c__thought__" + "Zm9v+/" * 30, {"google": {"thought_signature": "s"}}
    server.stream(
        chunk(reasoning_content="Let ", thinking_blocks=[{"type": "thinking", "thinking": "Let "}]),
        chunk(reasoning_content="me", thinking_blocks=[{"type": "thinking", "thinking": "me"}]),
        chunk(thinking_blocks=[{"type": "thinking", "thinking": "", "signature": "sig"}]),
        call("a", "{}", id=long_id, extra_content=extra),
        chunk("stop"),
    )
    answer = (await ask()).message
    for model in ("m", "other"):
        await ask("chat", HI, answer, ToolResult(long_id, "ok"), model=model)
    own, foreign = (body["messages"][1] for body in server.bodies[1:])
    assert own["reasoning_content"] == answer.thinking == "Let me"
    assert own["thinking_blocks"] == [
        {"type": "thinking", "thinking": "Let me", "signature": "sig"}
    ]
    assert (own["tool_calls"][0]["id"], own["tool_calls"][0]["extra_content"]) == (long_id, extra)
    assert set(foreign) == {"role", "content", "tool_calls"}
    assert "thought" not in str(foreign)


@pytest.mark.parametrize(
    ("model", "needed"), [("deepseek-chat", "reasoning_content"), ("gemini-3", "thought_signature")]
)
async def test_another_models_calls_get_the_field_that_the_server_demands(
    server, ask, model, needed
):
    server.stream(chunk("stop", content="ok"))
    answer = AssistantMessage("", (ToolCall("1", "a", "{}"),))
    await ask("chat", HI, answer, ToolResult("1", "ok"), model=model)
    assert needed in str(server.bodies[0]["messages"][1])


async def test_an_emoji_split_between_deltas_is_joined(server, ask):
    server.stream(chunk(content="\ud83d"), chunk(content="\ude42 \ud83d"), chunk("stop"))
    assert (await ask()).message.text == "🙂 \ufffd"


@pytest.mark.parametrize(
    ("cost", "header", "dollars"),
    [
        ("0.12345678901234567890123", "9", Decimal("0.12345678901234567890123")),
        ("null", "1.5e-05", Decimal("0.000015")),
        ("null", "0.0", None),
        ('{"total": 1}', "None", None),
        ("-1", "NaN", None),
        ('0.1, "is_byok": true, "cost_details": {"upstream_inference_cost": 1.9}', "", 2),
        ('2, "is_byok": false, "cost_details": {"upstream_inference_cost": 2}', "", 2),
        ('0, "is_byok": true, "cost_details": null', "", None),
    ],
)
async def test_a_reported_cost_is_exact_or_unknown(server, ask, cost, header, dollars):
    usage = f'{{"usage": {{"prompt_tokens": 1, "cost": {cost}}}}}'
    server.stream(chunk("stop", content="a"), usage, headers={"x-litellm-response-cost": header})
    assert (await ask()).usage.cost == dollars


def completed(*output, **more):
    return {"type": "response.completed", "response": {"output": output, **more}}


def message(text, **more):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **more}


def ending(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}


@pytest.mark.parametrize(
    ("api", "events", "stop"),
    [
        ("chat", [call("a", "{}"), chunk("length"), chunk("stop")], "cut_off"),
        ("chat", [call("a", "{}"), chunk("content_filter")], "refused"),
        ("chat", [call("a", "{}"), chunk("model_length")], "cut_off"),
        ("chat", [chunk(refusal="No."), chunk("stop")], "refused"),
        ("responses", [completed(message("a"), usage={"output_tokens": 100})], "cut_off"),
        ("responses", [completed(message("", content=[{"type": "refusal"}]))], "refused"),
        ("responses", [{"type": "error", "code": "bio_policy"}], "refused"),
        ("messages", ending("refusal"), "refused"),
        ("messages", [{"type": "news"}, *ending("model_context_window_exceeded")], "cut_off"),
    ],
)
async def test_an_answer_says_why_it_ended(server, ask, api, events, stop):
    server.stream(*events)
    response = await ask(api)
    assert (response.stop, response.message.calls) == (stop, ())


async def test_a_phase_goes_back_but_reasoning_that_is_not_encrypted_does_not(server, ask):
    reasoning = {"type": "reasoning", "id": "rs", "encrypted_content": ""}
    server.stream(completed(reasoning, message("a", id="msg", phase="final_answer")))
    await ask("responses", HI, (await ask("responses")).message, HI)
    assert server.bodies[1]["input"][1:-1] == [message("a", phase="final_answer")]


async def test_hidden_and_unknown_blocks_go_back_in_their_order(server, ask):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "\n"},
        {"type": "news", "weight": 0.5},
        {"type": "tool_use", "id": "1", "name": "a", "input": {"n": 1.5}},
    ]
    server.respond({"content": blocks, "stop_reason": "tool_use"})
    await ask("messages", HI, (await ask("messages")).message, ToolResult("1", "ok"))
    assert server.bodies[1]["messages"][1]["content"] == blocks[:2] + blocks[3:]


@pytest.mark.parametrize("blanks", [[""], ["\n", " "]])
@pytest.mark.parametrize("second", ["thinking", "redacted_thinking"])
async def test_thoughts_that_a_blank_kept_apart_stay_apart(server, ask, blanks, second):
    first, second = {"type": "thinking", "signature": "1"}, {"type": second, "data": "2"}
    use = {"type": "tool_use", "id": "1", "name": "a", "input": {}}
    gap = [{"type": "text", "text": blank} for blank in blanks]
    server.respond({"content": [*gap, first, *gap, second, *gap, use, first, *gap, second, *gap]})
    await ask("messages", HI, (await ask("messages")).message, ToolResult("1", "ok"))
    before, between, *rest = server.bodies[1]["messages"][1]["content"]
    assert [before, *rest] == [first, second, use]
    assert between["text"].strip()


async def test_thinking_that_counts_as_modified_is_stale(server, ask):
    words = "`thinking` blocks in the latest assistant message cannot be modified"
    server.respond({"error": {"message": words}}, 400)
    assert isinstance(await failure(ask("messages")), StaleThinking)


HM = [{"type": "text", "text": "Hm."}]


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", chunk("stop", content=[{"type": "thinking", "thinking": HM}])),
        ("chat", chunk("stop", reasoning_details=[{"type": "reasoning.text", "text": "Hm."}])),
        ("chat", chunk("stop", reasoning="Hm.", reasoning_content="Hm.", reasoning_details=HM)),
        ("responses", completed({"type": "reasoning", "summary": HM})),
        ("responses", completed({"type": "reasoning", "summary": [], "content": HM})),
    ],
)
async def test_reasoning_is_read_once_from_whichever_field_has_it(server, ask, api, event):
    server.stream(event)
    answer = (await ask(api)).message
    assert (answer.thinking, answer.text) == ("Hm.", "")


@pytest.mark.parametrize(
    ("counts", "wanted"),
    [
        ({"num_cached_tokens": 8}, Usage(10, 2, 8)),
        ({"prompt_cache_hit_tokens": 8}, Usage(10, 2, 8)),
        ({"total_tokens": 17, "cost_in_usd_ticks": 5 * 10**7}, Usage(10, 7, cost=Decimal("0.005"))),
        (
            {"prompt_tokens_details": {"cached_tokens": 9, "cache_write_tokens": 9}},
            Usage(10, 2, 9, 9),
        ),
        ({"prompt_tokens_details": {"cached_tokens": 30}}, Usage(30, 2, 30)),
    ],
)
async def test_usage_is_read_as_each_server_means_it(server, ask, counts, wanted):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, **counts}
    server.stream(chunk("stop", content="a") | {"usage": usage})
    assert (await ask()).usage == wanted


async def test_a_call_in_text_tells_what_it_cost(server, ask):
    server.stream(chunk("stop", content="<tool_call>{}") | {"usage": {"prompt_tokens": 7}})
    assert (await failure(ask())).usage == Usage(7)


@pytest.mark.parametrize("known", ["x-api-key", "authorization"])
async def test_the_key_goes_in_the_one_header_that_the_server_knows(server, ask, known):
    def given(request):
        return {"x-api-key", "authorization"} & {name.lower() for name in request.headers}

    async def answer(request):
        return web.json_response({"content": HM}, status=200 if given(request) == {known} else 401)

    server.answer = answer
    for _ in range(2):
        assert (await ask("messages")).message.text == "Hm."
    assert len(server.requests) == (2 if known == "x-api-key" else 3)


@pytest.mark.parametrize("path", ["/anthropic", "/anthropic/v1/", "/anthropic/v1/messages"])
async def test_a_clouds_address_for_claude_leads_to_the_same_path(server, path):
    server.respond({"content": HM})
    table = ProviderSettings(base_url=server.url + path, api="messages")
    async with Catalog({"bedrock": table}) as catalog:
        await respond(catalog.get("bedrock/m"))
    assert server.requests[0].path == "/anthropic/v1/messages"


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", {"choices": [{"message": {"content": "whole"}}]}),
        ("responses", {"output": [message("whole")], "error": None}),
        ("messages", {"content": [{"type": "text", "text": "whole"}]}),
    ],
)
async def test_a_server_that_does_not_stream_is_understood(server, ask, api, body):
    server.respond(body)
    assert (await ask(api)).message.text == "whole"


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("chat", [chunk(content="a"), {"error": {"code": 502, "message": "upstream"}}]),
        ("chat", [chunk("error")]),
        ("chat", [call("a", "{}"), chunk("abort"), "[DONE]"]),
        ("chat", ["[DONE]"]),
        ("chat", ["{not json"]),
        ("chat", ["[" * 100_000]),
        ("chat", [chunk("stop", content=5)]),
        ("chat", [call(5, "{}"), chunk("stop")]),
        ("responses", [{"type": "error", "code": "server_error", "message": "flat"}]),
        ("responses", [{"type": "error", "error": {"code": "server_error"}}]),
        ("responses", [{"type": "response.completed"}]),
        ("messages", ending("schema_enforcement_failed")),
        ("messages", [{"type": "content_block_delta"}]),
    ],
)
async def test_a_failed_or_garbled_stream_is_an_error_to_retry(server, ask, api, events):
    server.stream(*events)
    error = await failure(ask(api))
    assert (error.retryable, error.maybe_billed) == (True, True)


@pytest.mark.parametrize(
    ("status", "body", "words", "retryable"),
    [
        (502, "<html>Bad gateway</html>", "provider's side", True),
        (422, {"error": {"type": "budget_exceeded"}}, "spending limit", False),
        (402, {"error": {"code": 402}}, "out of credit", False),
        (200, {"error": {"code": 429, "message": "slow down"}}, "too many", True),
        (500, {"error": {"message": "image input is not supported"}}, "vision = false", False),
        (402, {"error": {"metadata": {"limit_source": IN_FLIGHT}}}, "too many", True),
        (200, {"error": {"type": "billing_error"}}, "out of credit", False),
        (429, {"error": {"quotaId": "RequestsPerDayPerProject"}}, "spending limit", False),
        (200, {"error": {"code": "data_residency_mismatch"}}, "refused the request", False),
        (400, {"error": {"message": "Please use /v1/responses instead."}}, "api =", False),
        (400, {"error": {"message": '"m" does not support thinking'}}, "cannot reason", False),
        (400, {"error": {"message": "The maximum input length is 9 tokens"}}, "too long", False),
        (400, {"error": {"code": "model_not_found"}}, "chat/m was not found", False),
        (400, {"error": {"code": "tool_use_failed", "x": "pdf pages"}}, "tool call", True),
        (200, {"error": {"code": "tool_use_failed", "type": "invalid_"}}, "tool call", True),
        (404, "", "check its name", False),
        (307, "", "base_url", False),
    ],
)
async def test_an_error_is_one_sentence_of_ours(server, ask, status, body, words, retryable):
    server.respond(body, status, headers={"location": "/elsewhere"})
    error = await failure(ask())
    assert words in str(error)
    assert (error.retryable, len(server.requests)) == (retryable, 1)


async def test_a_web_page_in_place_of_an_answer_points_at_the_address(server, ask):
    server.respond("<html>Sign in</html>", kind="text/html")
    assert "base_url" in str(await failure(ask()))


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, "exceed_context_size_error"),
        (413, ""),
        (400, "The maximum prompt length is 9."),
        (400, "Input is too long."),
        (400, "It exceeded max context length by 9 tokens."),
        (400, "The prompt is greater than the context length."),
        (400, "10 tokens exceed model maximum (9)"),
        (400, "Your request exceeded model token limit: 9"),
        (500, "Context size has been exceeded."),
    ],
)
async def test_other_servers_overflows_are_recognised(server, ask, status, kind):
    server.respond({"error": {"type": kind}}, status)
    assert isinstance(await failure(ask()), ContextOverflow)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": formatdate(time.time() + 10**7, usegmt=True)}, pytest.approx(10**7, 0.01)),
        *(({"retry-after": wait}, None) for wait in ("soon", "nan", "inf", "-1")),
    ],
)
async def test_the_wait_is_read_in_each_of_its_forms(server, ask, headers, seconds):
    server.respond({}, 429, headers=headers)
    assert (await failure(ask())).retry_after == seconds


@pytest.mark.parametrize("quoted", [False, True])
async def test_the_wait_is_read_from_the_body_as_gemini_gives_it(server, ask, quoted):
    said = [{"error": {"code": 429, "details": [{"retryDelay": "34.5s"}]}}]
    server.respond({"error": {"message": json.dumps(said)}} if quoted else said, 429)
    error = await failure(ask())
    assert (error.retry_after, error.outage) == (34.5, True)


@pytest.mark.parametrize(("code", "outage"), [("server_error", True), ("unheard_of", False)])
async def test_an_error_after_some_output_says_so(server, ask, code, outage):
    server.stream(call("a", "{"), {"error": {"code": code}})
    error = await failure(ask())
    assert (error.retryable, error.no_output, error.outage) == (True, False, outage)


async def test_a_gateway_that_gave_up_may_have_been_billed_for_output(server, ask):
    server.respond({}, 504)
    error = await failure(ask())
    assert (error.outage, error.maybe_billed, error.no_output) == (True, True, False)


async def test_the_provider_may_overrule_the_status(server, ask):
    server.respond({}, 500, headers={"x-should-retry": "false"})
    error = await failure(ask())
    assert (error.retryable, error.outage) == (False, False)


async def test_the_detail_is_one_short_line_without_the_key(server, ask):
    server.respond(f"Wrong key {KEY}\n\x1b[2J" + "x" * 10**6, 401, headers={"request-id": "r-1"})
    detail = (await failure(ask())).detail
    assert "r-1" in detail
    assert KEY not in detail
    assert detail.isprintable()
    assert len(detail) <= 2000


async def test_a_line_that_never_ends_is_given_up(server, ask):
    async def endless(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(b"x" * 2**20)

    server.answer = endless
    assert "more than any answer" in str(await failure(ask()))


async def test_a_stream_left_open_after_its_end_is_not_waited_for(server, ask):
    async def lingering(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(frames(completed(message("a"))).encode())
        await asyncio.Event().wait()

    server.answer = lingering
    assert (await ask("responses")).message.text == "a"


async def test_a_connection_is_used_again_and_cookies_are_not(server, ask):
    server.stream(chunk("stop", content="a"), "[DONE]", headers={"set-cookie": "seen=1"})
    await ask()
    await ask()
    assert server.ports[0] == server.ports[1]
    assert "cookie" not in server.requests[1].headers


async def raw_server(reply):
    async def serve(reader, writer):
        await reader.readuntil(b'"tools"')
        writer.write(reply)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    table = ProviderSettings(base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    return server, Catalog({"acme": table})


async def test_a_server_that_closes_each_connection_unannounced_answers_every_call():
    body = frames(chunk("stop", content="a"), "[DONE]").encode()
    head = b"HTTP/1.1 200 OK\r\nKeep-Alive: timeout=5\r\nContent-Length: %d\r\n\r\n" % len(body)
    server, catalog = await raw_server(head + body)
    async with server, catalog:
        for _ in range(5):
            assert (await respond(catalog.get("acme/m"))).message.text == "a"


@pytest.mark.parametrize(
    "reply",
    [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\na"],
)
async def test_broken_http_is_an_error_to_retry(reply):
    server, catalog = await raw_server(reply)
    async with server, catalog:
        assert (await failure(respond(catalog.get("acme/m")))).retryable


async def test_a_server_that_is_down_cost_nothing():
    server, catalog = await raw_server(b"")
    server.close()
    async with catalog:
        error = await failure(respond(catalog.get("acme/m")))
    assert "could not be reached" in str(error)
    assert (error.retryable, error.maybe_billed, error.outage) == (True, False, True)


@pytest.mark.parametrize("exempt", [False, True])
async def test_the_environment_chooses_a_proxy(server, ask, monkeypatch, exempt):
    async with Canned() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if exempt else "")
        server.stream(chunk("stop", content="direct"))
        proxy.stream(chunk("stop", content="proxied"))
        assert (await ask()).message.text == ("direct" if exempt else "proxied")


async def test_a_wrong_proxy_variable_is_named(ask, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "gopher://127.0.0.1")
    assert "proxy variable" in str(await failure(ask()))
