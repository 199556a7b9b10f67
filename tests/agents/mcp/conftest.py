import asyncio
import socket
from contextlib import AsyncExitStack, nullcontext

import pytest
import uvicorn
from starlette.responses import Response

from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.mcp.settings import McpSettings
from trunkline.agents.tools.tool import ToolContext
from trunkline.bot.testing.server import until


class Host:
    """Serves an SDK server over HTTP. With `sessions` it speaks only the older protocol."""

    def __init__(self, server, sessions=False, stream=True, sse=False, **options):
        self.app = server.sse_app(sse_path="/mcp") if sse else server.streamable_http_app(**options)
        self.sessions = sessions
        self.stream = stream
        self.status = None
        """Answers every request with this, when set."""
        self.refusals = {}
        """The response to every request in a session, by its ID."""
        self.requests = []

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.requests.append(headers)
            if self.status:
                app = Response(status_code=self.status)
            elif refusal := self.refusals.get(headers.get("mcp-session-id")):
                app = refusal
            elif self.sessions and headers.get("mcp-protocol-version", "") >= "2026":
                app = Response(status_code=400)
            elif scope["method"] == "GET" and not self.stream:
                app = Response(status_code=405)
        await app(scope, receive, send)

    def drop_connections(self):
        for connection in list(self.uvicorn.server_state.connections):
            connection.transport.abort()

    async def __aenter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        self.uvicorn = uvicorn.Server(uvicorn.Config(self, log_config=None, ws="none"))
        self.uvicorn.capture_signals = nullcontext
        self.task = asyncio.create_task(self.uvicorn.serve([listener]))
        await until(lambda: self.uvicorn.started)
        return self

    async def __aexit__(self, *exception):
        self.drop_connections()
        self.uvicorn.should_exit = True
        await self.task


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def host(stack):
    return lambda server, **options: stack.enter_async_context(Host(server, **options))


@pytest.fixture
def connect(stack, tmp_path):
    def enter(**tables):
        settings = {name: McpSettings(**table) for name, table in tables.items()}
        return stack.enter_async_context(McpServers(settings, tmp_path))

    return enter


@pytest.fixture
def call(tmp_path):
    context = ToolContext(
        session="chat:a@1", conversation="chat:a", person="chat:member", cwd=tmp_path, executor=None
    )

    async def run(servers, name, /, **arguments):
        tools = {tool.name: tool for tool in await servers.tools()}
        return await tools[name].run(arguments, context)

    return run
