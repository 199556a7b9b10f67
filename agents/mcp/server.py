"""Keeps one server connected, and offers its tools as ours."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from trunkline.agents.mcp.connection import Connection
from trunkline.agents.mcp.names import wire_names
from trunkline.agents.mcp.results import to_output
from trunkline.agents.mcp.settings import McpSettings
from trunkline.agents.models.protocol import JsonObject, ToolSpec
from trunkline.agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from trunkline.bindings.backoff import pause_after

logger = logging.getLogger(__name__)

STEADY_SECONDS = 30


class Server:
    """One `[mcp.NAME]`. `on_change` gets its tools, and why it is down or None."""

    def __init__(
        self,
        name: str,
        settings: McpSettings,
        cwd: Path,
        all_names: Collection[str],
        on_change: Callable[[Sequence[Tool], str | None], None],
    ) -> None:
        self._name = name
        self._settings = settings
        self._cwd = cwd
        self._all_names = all_names
        self._on_change = on_change
        self._connection: Connection | None = None
        self._reason: str | None = None
        self._failures = 0
        self._up_since: float | None = None
        self._settled = asyncio.Event()
        """Set while it is up or down, and clear while its connection is in doubt."""

    async def keep_connected(self) -> None:
        """The server's owner task."""
        try:
            while True:
                await self._recover(await self._connect())
        finally:
            self._down("The bot is stopping")

    async def _connect(self) -> str:
        """Hold one connection for as long as it lasts, and say why it ended."""
        self._up_since = None
        connection = Connection(self._name, self._settings, self._cwd)
        try:
            await connection.hold(partial(self._up, connection), partial(self._lose, connection))
        except Exception as error:  # whatever one server does must cost only its own tools
            return connection.explain(error)
        return "The connection closed"

    async def _recover(self, reason: str) -> None:
        if self._up_since is not None:
            if time.monotonic() - self._up_since > STEADY_SECONDS:
                self._failures = 0
            if self._failures == 0:  # it worked until now, so its tools stay while we try again
                logger.info("Reconnecting to MCP server %s: %s", self._name, reason)
                self._failures = 1
                return
        if reason != self._reason:
            fix = self._settings.fix(self._name)
            logger.warning("MCP server %s is down: %s. %s", self._name, reason.rstrip("."), fix)
        self._down(reason)
        self._failures += 1
        await anyio.sleep(pause_after(self._failures, first=0.5, longest=60))

    def _up(self, connection: Connection, listed: Sequence[types.Tool]) -> None:
        if self._up_since is None:
            logger.info("MCP server %s is up, with %d tools", self._name, len(listed))
            self._up_since = time.monotonic()
        names = wire_names(self._name, [each.name for each in listed], self._all_names)
        self._connection, self._reason = connection, None
        self._on_change([self._tool(names[each.name], each) for each in listed], None)
        self._settled.set()

    def _lose(self, connection: Connection) -> None:
        if self._connection is connection:
            self._connection = None
            self._settled.clear()

    def _down(self, reason: str) -> None:
        self._connection, self._reason = None, reason
        self._on_change((), reason)
        self._settled.set()

    def _tool(self, name: str, listed: types.Tool) -> Tool:
        async def run(arguments: JsonObject, context: ToolContext) -> ToolOutput:
            return await asyncio.to_thread(to_output, await self._call(listed.name, arguments))

        schema = {"properties": {}, **listed.input_schema, "type": "object"}
        description = listed.description or listed.title or listed.name
        # Its annotations are only the server's word, so they grant nothing.
        return Tool(spec=ToolSpec(name, description, schema), run=run, default="ask")

    async def _call(self, tool: str, arguments: JsonObject) -> types.CallToolResult:
        for _ in range(2):
            connection = await self._connected()
            try:
                result = await connection.call(tool, arguments)
            except SessionNotFoundError:  # refused at the door, so it is safe to send again
                self._lose(connection)
                continue
            except Exception as error:
                if isinstance(error, ConnectionClosedError):
                    self._lose(connection)  # later calls wait until it is checked or replaced
                raise self._failure(error, connection.describe(error)) from None
            self._failures = 0
            return result
        raise ToolError(f"The MCP server {self._name} keeps ending its session. Nothing was run.")

    async def _connected(self) -> Connection:
        with anyio.move_on_after(self._settings.timeout):
            await self._settled.wait()
        if self._connection is None:
            raise ToolError(
                f"The MCP server {self._name} is down, so nothing was run. Try again later; "
                "the bot's log tells its operator why."
            )
        return self._connection

    def _failure(self, error: Exception, reason: str) -> ToolError:
        refusals = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
        if isinstance(error, MCPError) and error.code in refusals:
            words = self._settings.redact(error.message)
            return ToolError(f"The MCP server {self._name} refused the call: {words}")
        return ToolError(
            f"The call to the MCP server {self._name} failed: {reason}. Its outcome is unknown, "
            "so check whether it took effect before you repeat it."
        )
