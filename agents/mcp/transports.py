"""Opens the SDK's HTTP or stdio transport, and notes what the SDK does not tell."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from trunkline.agents.mcp.settings import McpSettings

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

logger = logging.getLogger(__name__)

MAX_EVENT_BYTES = 16 * 2**20
"""Room for a 5 MiB file in base64, sent as content and again as structured content."""
_SESSION_IS_GONE = re.compile(rb"session|not initialized", re.IGNORECASE)


@dataclass(slots=True)
class Transport:
    """The way to one server, for one connection."""

    name: str
    settings: McpSettings
    cwd: Path
    on_exit: Callable[[], None]
    """Called when a child's stderr or the SSE stream ends: the only early sign of a dead server."""
    clue: str = ""
    """The last HTTP error or line of stderr, which often says why a connection failed."""

    def open(self) -> AbstractAsyncContextManager["TransportStreams"]:
        return self._http(self.settings.url) if self.settings.url else self._stdio()

    @asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator["TransportStreams"]:
        client = await asyncio.to_thread(  # it loads the system's certificates
            httpx2.AsyncClient,
            headers={key: value.get_secret_value() for key, value in self.settings.headers.items()},
            timeout=httpx2.Timeout(self.settings.timeout, read=None),  # streams may stay silent
            event_hooks={"response": [self._note]},
        )
        if self.settings.type == "sse":
            opening = sse_client(
                url,
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
                max_sse_event_size=MAX_EVENT_BYTES,
            )
        else:
            opening = streamable_http_client(
                url,
                http_client=client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,  # one broken call must not end the others
            )
        try:
            async with opening as streams:
                yield streams
        finally:
            with anyio.CancelScope(shield=True):
                await client.aclose()

    async def _note(self, response: httpx2.Response) -> None:
        request, status = response.request, response.status_code
        if request.method != "POST":
            if self.settings.type == "sse" and isinstance(response.stream, httpx2.AsyncByteStream):
                response.stream = _Watched(response.stream, self.on_exit)
            return
        self.clue = f"HTTP status {status}" if response.is_error else ""
        if "mcp-session-id" in request.headers:
            # The SDK knows a lost session by its 404, but many servers copy an example with 400.
            if status == 400 and _SESSION_IS_GONE.search(await response.aread()):
                response.status_code = 404
        elif status in (404, 405) and self.settings.type != "sse":
            self.clue += (
                ": either the path is wrong, or the server speaks only the older SSE transport "
                'and needs type = "sse"'
            )

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator["TransportStreams"]:
        program, *arguments = *self.settings.command, *self.settings.args
        env, cwd = self.settings.variables(), self.cwd / self.settings.cwd
        child = StdioServerParameters(command=program, args=arguments, env=env, cwd=cwd)
        ours, theirs = os.pipe()
        with os.fdopen(ours, "rb") as source, os.fdopen(theirs, "w") as sink:
            lines = asyncio.StreamReader()
            pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(lines), source
            )
            with closing(pipe):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._log_stderr, lines)
                    async with stdio_client(child, errlog=sink) as streams:
                        sink.close()  # so that the pipe ends with the child
                        yield streams
                    tasks.cancel_scope.cancel()

    async def _log_stderr(self, lines: asyncio.StreamReader) -> None:
        while not lines.at_eof():
            try:
                line = await lines.readline()
            except ValueError:
                line = b"(a line of over 64 KiB)"
            if text := self.settings.redact(line.decode(errors="replace").strip()):
                logger.info("MCP server %s: %r", self.name, text)
                self.clue = f"it last wrote {text[:200]!r}"
        self.on_exit()


@dataclass
class _Watched(httpx2.AsyncByteStream):
    """A response's body that tells when it has ended."""

    body: httpx2.AsyncByteStream
    on_end: Callable[[], None]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self.body:
                yield chunk
        finally:
            self.on_end()

    async def aclose(self) -> None:
        await self.body.aclose()
