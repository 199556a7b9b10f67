import asyncio
import logging
import struct
from base64 import b64encode

import pytest
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import JSONResponse

from trunkline.agents.tools.tool import ToolError
from trunkline.bot.testing.server import until

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1, 1) + bytes(2 * 2**20)
TOKEN = "made-up-token"

both_protocols = pytest.mark.parametrize("sessions", [False, True], ids=["stateless", "sessions"])


def tickets():
    server = MCPServer("tickets")
    server.ran = []

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True))
    async def close(number: int) -> str:
        """Close a ticket."""
        server.ran.append(number)
        return f"Closed {number}"

    @server.tool()
    async def archive() -> str:
        server.ran.append("archive")
        await asyncio.sleep(1)
        return "Archived"

    return server


def scripted(pages, respond=None):
    """A server whose tools are `pages` of names."""

    async def on_list(context, params):
        page = int(params.cursor or 0) if params else 0
        return types.ListToolsResult(
            tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in pages[page]],
            next_cursor=str(page + 1) if page + 1 < len(pages) else None,
        )

    async def on_call(context, params):
        return respond(params)

    return Server("scripted", on_list_tools=on_list, on_call_tool=on_call)


def text(words):
    return types.TextContent(text=words)


async def names(servers):
    return [tool.name for tool in await servers.tools()]


@both_protocols
async def test_tools_are_prefixed_and_ask_whatever_they_claim(host, connect, call, sessions):
    site = await host(tickets(), sessions=sessions)
    servers = await connect(desk={"url": site.url, "headers": {"Authorization": f"Bearer {TOKEN}"}})
    assert await names(servers) == ["desk_archive", "desk_close"]
    _, close = await servers.tools()
    assert (close.default, close.read_only, close.idempotent) == ("ask", False, False)
    assert close.spec.description == "Close a ticket."
    assert close.spec.parameters["required"] == ["number"]
    assert (await call(servers, "desk_close", number=7)).text == "Closed 7"
    assert (await call(servers, "desk_close", number="seven")).is_error
    assert servers.status() == {"desk": None}
    assert {headers["authorization"] for headers in site.requests} == {f"Bearer {TOKEN}"}


async def test_every_page_is_listed_and_each_name_leads_back_to_its_tool(host, connect, call):
    pages = [["a.b", "a_b"], [], ["x" * 100, "é"]]
    site = await host(scripted(pages, lambda p: types.CallToolResult(content=[text(p.name)])))
    servers = await connect(desk={"url": site.url})
    called = [(await call(servers, name)).text for name in await names(servers)]
    assert sorted(called) == sorted(name for page in pages for name in page)
    assert (await servers.tools())[0].spec.parameters == {"type": "object", "properties": {}}


async def test_a_list_past_the_limit_is_refused(host, connect):
    site = await host(scripted([[f"tool{number}" for number in range(1001)]]))
    servers = await connect(desk={"url": site.url})
    assert await names(servers) == []
    assert "more than 1000 tools" in servers.status()["desk"]


@both_protocols
async def test_a_changed_list_is_picked_up(host, connect, call, sessions):
    server = tickets()

    @server.tool()
    async def upgrade(context: Context) -> None:
        server.add_tool(lambda: "new", name="reopen")
        await (
            context.session.send_tool_list_changed if sessions else context.notify_tools_changed
        )()

    servers = await connect(desk={"url": (await host(server, sessions=sessions)).url})
    await servers.tools()
    await asyncio.sleep(0.3)  # past the listing that follows subscribing
    await call(servers, "desk_upgrade")
    async with asyncio.timeout(20):
        while "desk_reopen" not in await names(servers):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@both_protocols
async def test_every_kind_of_content_reaches_the_model_or_is_named(host, connect, call, sessions):
    pdf = types.BlobResourceContents(uri="desk://report", blob=b64encode(b"%PDF-1.7").decode())
    content = [
        text("Found one."),
        types.ImageContent(data=b64encode(PNG).decode(), mime_type="image/jpeg"),
        types.ImageContent(data="AAAA", mime_type="image/png"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
        types.ResourceLink(name="log", uri="desk://log"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="desk://7", text="Open")),
        types.EmbeddedResource(resource=pdf),
    ]
    result = types.CallToolResult(content=content, structured_content={"id": "é"}, is_error=True)
    site = await host(scripted([["find"]], lambda _: result), sessions=sessions)
    output = await call(await connect(desk={"url": site.url}), "desk_find")
    assert output.is_error
    assert [file.media_type for file in output.files] == ["image/png", "application/pdf"]
    assert output.files[0].data == PNG
    assert output.text.splitlines() == [
        "Found one.",
        "[The image is attached]",
        "[Left out: The image is not a PNG, JPEG, GIF, WebP or PDF file, going by its content.]",
        "[Left out: audio, audio/wav]",
        "[log](desk://log)",
        "desk://7:",
        "Open",
        "[desk://report is attached]",
        '{"id": "é"}',
    ]


async def test_structured_content_that_repeats_the_text_is_not_sent_twice(host, connect, call):
    server = MCPServer("desk")

    @server.tool()
    def count() -> dict[str, int]:
        return {"open": 3}

    @server.tool()
    def numbers() -> list[int]:
        return [7, 8]

    servers = await connect(desk={"url": (await host(server)).url})
    assert (await call(servers, "desk_count")).text.count("open") == 1
    assert (await call(servers, "desk_numbers")).text == "7\n8"


async def test_a_refusal_is_passed_on_without_our_token(host, connect, call):
    def refuse(params):
        raise MCPError(types.INVALID_PARAMS, f"{TOKEN} may not see that")

    site = await host(scripted([["find"]], refuse))
    servers = await connect(desk={"url": site.url, "headers": {"Authorization": f"Bearer {TOKEN}"}})
    with pytest.raises(ToolError, match=r"refused the call: \[redacted\] may not see that"):
        await call(servers, "desk_find")


async def test_a_session_that_the_server_dropped_when_idle_is_replaced(host, connect, call):
    server = tickets()
    site = await host(server, sessions=True, stream=False, session_idle_timeout=1)
    servers = await connect(desk={"url": site.url})
    await call(servers, "desk_close", number=0)
    for numbers in ([1], [2, 3, 4]):
        await asyncio.sleep(1.4)
        outputs = await asyncio.gather(*(call(servers, "desk_close", number=n) for n in numbers))
        assert [output.text for output in outputs] == [f"Closed {n}" for n in numbers]
    assert sorted(server.ran) == [0, 1, 2, 3, 4]
    assert len({headers.get("mcp-session-id") for headers in site.requests} - {None}) >= 3


async def test_a_failing_server_costs_only_its_own_tools(host, connect, call, caplog):
    healthy, failing = await host(tickets()), await host(tickets())
    failing.status = 530
    servers = await connect(good={"url": healthy.url}, bad={"url": failing.url})
    tasks = []
    for number in range(20):
        assert await names(servers) == ["good_archive", "good_close"]
        assert (await call(servers, "good_close", number=number)).text == f"Closed {number}"
        await asyncio.sleep(0.08)
        tasks.append(len(asyncio.all_tasks()))
    assert min(tasks[-5:]) <= min(tasks[1:6])
    assert len(failing.requests) < 20  # an attempt for each message would make 40
    assert "HTTP status 530" in servers.status()["bad"]
    assert "Check mcp.bad: its url" in caplog.text
    assert sum(r.levelno == logging.WARNING and "is down" in r.message for r in caplog.records) == 1
    failing.status = None
    await until(lambda: servers.status()["bad"] is None)
    assert (await call(servers, "bad_close", number=1)).text == "Closed 1"


@both_protocols
async def test_a_call_whose_connection_dies_is_not_repeated(host, connect, call, sessions):
    server = tickets()
    site = await host(server, sessions=sessions)
    servers = await connect(desk={"url": site.url})
    archiving = asyncio.create_task(call(servers, "desk_archive"))
    await until(lambda: server.ran)
    site.drop_connections()
    with pytest.raises(ToolError, match="outcome is unknown"):
        await archiving
    await call(servers, "desk_close", number=1)
    assert server.ran == ["archive", 1]


async def test_a_call_that_takes_too_long_has_an_unknown_outcome(host, connect, call):
    server = tickets()
    server.add_tool(asyncio.Event().wait, name="hang")
    servers = await connect(desk={"url": (await host(server)).url, "timeout": 1})
    await until(lambda: servers.status()["desk"] is None)
    with pytest.raises(ToolError, match=r"No answer within 1 s.*outcome is unknown"):
        await call(servers, "desk_hang")
    assert (await call(servers, "desk_close", number=1)).text == "Closed 1"


async def test_a_server_that_goes_down_loses_its_tools_and_runs_nothing(host, connect):
    site = await host(tickets())
    servers = await connect(desk={"url": site.url})
    _, close = await servers.tools()
    site.status = 503
    site.drop_connections()
    await until(lambda: servers.status()["desk"])
    assert await names(servers) == []
    with pytest.raises(ToolError, match="is down, so nothing was run"):
        await close.run({"number": 1}, None)


LONG = "A line of the file.\n" * 20
IMAGE = {"type": "image", "data": b64encode(PNG[:300]).decode(), "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("block", "structured", "added"),
    [
        ({"type": "text", "text": "one"}, {"content": "one"}, ""),
        ({"type": "text", "text": "[1]"}, {"rows": [1]}, ""),
        (IMAGE, {"content": [IMAGE]}, ""),
        (IMAGE, {"png": IMAGE["data"], "page": 2}, '{"png": "[as above]", "page": 2}'),
        ({"type": "text", "text": LONG}, {"a": LONG, "b": 1}, '{"a": "[as above]", "b": 1}'),
        ({"type": "text", "text": "one"}, {"content": "two"}, '{"content": "two"}'),
    ],
    ids=["text", "json", "image", "image and more", "text and more", "another text"],
)
async def test_structured_content_adds_only_what_is_new(
    host, connect, call, block, structured, added
):
    result = types.CallToolResult(content=[block], structured_content=structured)
    site = await host(scripted([["read"]], lambda _: result))
    output = await call(await connect(desk={"url": site.url}), "desk_read")
    first = block.get("text", "[The image is attached]")
    assert output.text == "\n".join(filter(None, (first, added)))


@pytest.mark.parametrize(
    ("code", "message", "is_lost"),
    [
        (-32000, "Bad Request: No valid session ID provided", True),
        (-32000, "Bad Request: Server not initialized", True),
        (types.INVALID_PARAMS, "No such ticket", False),
    ],
)
async def test_a_400_for_a_lost_session_starts_another(host, connect, call, code, message, is_lost):
    server = tickets()
    site = await host(server, sessions=True)
    servers = await connect(desk={"url": site.url})
    await call(servers, "desk_close", number=1)
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    site.refusals[site.requests[-1]["mcp-session-id"]] = JSONResponse(body, 400)
    if is_lost:
        assert (await call(servers, "desk_close", number=2)).text == "Closed 2"
    else:
        with pytest.raises(ToolError, match="refused the call: No such ticket"):
            await call(servers, "desk_close", number=2)
    assert server.ran == ([1, 2] if is_lost else [1])


@both_protocols
async def test_progress_extends_the_wait_up_to_a_bound(host, connect, call, sessions):
    server = MCPServer("desk")

    @server.tool()
    async def work(steps: int, context: Context, then_hang: bool = False) -> str:
        for step in range(steps):
            await context.report_progress(step)
            await asyncio.sleep(0.25)
        await asyncio.sleep(100 * then_hang)
        return "Built"

    site = await host(server, sessions=sessions)
    servers = await connect(desk={"url": site.url, "timeout": 1.5, "max_timeout": 4})
    await until(lambda: servers.status()["desk"] is None)
    slow, endless, stuck = await asyncio.gather(
        call(servers, "desk_work", steps=8),
        call(servers, "desk_work", steps=1000),
        call(servers, "desk_work", steps=1, then_hang=True),
        return_exceptions=True,
    )
    assert slow.text == "Built"
    assert "did not end within 4 s. Its outcome is unknown" in str(endless)
    assert "No answer within 1.5 s" in str(stuck)


async def test_a_server_of_the_older_sse_transport_works_once_it_is_named_so(host, connect, call):
    site = await host(tickets(), sse=True)
    servers = await connect(
        plain={"url": site.url},
        root={"url": site.url.removesuffix("mcp")},
        wrong={"url": f"{site.url}x?key={TOKEN}", "type": "sse"},
        desk={"url": site.url, "type": "sse", "headers": {"X-Key": TOKEN}},
    )
    assert (await call(servers, "desk_close", number=1)).text == "Closed 1"
    assert TOKEN in [headers.get("x-key") for headers in site.requests]
    for name in ("plain", "root"):
        assert 'older SSE transport and needs type = "sse"' in servers.status()[name]
    assert servers.status()["wrong"] == "HTTP status 404"


async def test_an_sse_stream_that_ends_is_replaced_before_the_next_call(host, connect, call):
    site = await host(tickets(), sse=True)
    servers = await connect(desk={"url": site.url, "type": "sse"})
    await call(servers, "desk_close", number=1)
    site.requests.clear()
    site.drop_connections()
    await until(lambda: site.requests)
    assert (await call(servers, "desk_close", number=2)).text == "Closed 2"


async def test_only_the_chosen_tools_are_offered(host, connect):
    site = await host(scripted([["get_one", "get_secret", "delete"]]))
    chosen = {"include_tools": ["get_*"], "exclude_tools": ["GET_secret"]}
    assert await names(await connect(desk={"url": site.url, **chosen})) == ["desk_get_one"]
