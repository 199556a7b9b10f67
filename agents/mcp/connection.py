"""One connection to one server, from its handshake until it is lost."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from trunkline.agents.mcp.settings import McpSettings
from trunkline.agents.mcp.transports import Transport
from trunkline.agents.models.protocol import JsonObject
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

CHECK_SECONDS = 60
MAX_PAGES = 100
MAX_TOOLS = 1000


class Connection:
    """`hold` opens and closes it in one task, as the SDK requires. Any task may `call`."""

    def __init__(self, name: str, settings: McpSettings, cwd: Path) -> None:
        self._settings = settings
        self._timeout = settings.timeout
        self._left_out: set[str] = set()
        self._stale = asyncio.Event()
        """Asks for the tools to be listed again, which also shows whether the server lives."""
        self._calls = 0
        self._transport = Transport(name, settings, cwd, on_exit=self._stale.set)
        self._client = Client(
            self._transport.open(),
            message_handler=self._on_message,
            cache=None,
            validate_tool_results=False,  # the tool has run by then, so its result is wanted
        )

    async def hold(
        self, on_listed: Callable[[Sequence[types.Tool]], None], on_lost: Callable[[], None]
    ) -> None:
        """Connect and report each list of tools, until raising whatever ends the connection."""
        # Unlike asyncio's, anyio's cancellation lets the SDK finish stopping a child.
        with anyio.fail_after(self._timeout) as handshake:
            async with self._client, anyio.create_task_group() as tasks:
                handshake.deadline = math.inf
                tasks.start_soon(self._subscribe)
                try:
                    await self._watch(on_listed)
                finally:
                    on_lost()  # at once, since closing can take seconds
                    await self._let_calls_end()

    async def call(self, tool: str, arguments: JsonObject) -> types.CallToolResult:
        """Each report of progress starts the timeout again, up to `max_timeout`."""
        longest = max(self._timeout, self._settings.max_timeout)
        patience = anyio.move_on_after(self._timeout)
        latest = anyio.current_time() + longest

        async def extend(progress: float, total: float | None, message: str | None) -> None:
            patience.deadline = min(anyio.current_time() + self._timeout, latest)

        self._calls += 1
        try:
            with patience:
                return await self._client.call_tool(tool, dict(arguments), progress_callback=extend)
            if patience.deadline == latest:
                raise TimeoutError(f"It reported progress, but did not end within {longest:g} s")
            raise TimeoutError
        except Exception:
            self._stale.set()
            raise
        finally:
            self._calls -= 1

    def describe(self, error: BaseException) -> str:
        """A failure in one line that a model may read."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError) and not error.args:
            return f"No answer within {self._timeout:g} s"
        if isinstance(error, httpx2.HTTPStatusError):  # its own words quote the URL
            return f"HTTP status {error.response.status_code}"
        words = self._settings.redact(str(error)).split()
        return " ".join(words)[:300] or type(error).__name__

    def explain(self, error: BaseException) -> str:
        """Why the connection ended, for the operator."""
        clue = self._transport.clue
        return f"{self.describe(error)} ({clue})" if clue else self.describe(error)

    async def _watch(self, on_listed: Callable[[Sequence[types.Tool]], None]) -> NoReturn:
        while True:
            self._stale.clear()
            with anyio.fail_after(self._timeout):
                on_listed(await self._list())
            await anyio.sleep(0.05)  # a server that never stops announcing changes cannot spin us
            while not self._stale.is_set():
                with anyio.move_on_after(CHECK_SECONDS):
                    await self._stale.wait()
                if not self._calls:  # a server that is busy with a call may answer nothing else
                    break

    async def _list(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            cursor = page.next_cursor
            if len(tools) > MAX_TOOLS:
                break
            if not cursor:
                return [tool for tool in tools if self._is_usable(tool)]
        raise ValueError(f"It lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages of them")

    def _is_usable(self, tool: types.Tool) -> bool:
        if not self._settings.offers(tool.name):
            return False
        needs_tasks = bool(tool.execution and tool.execution.task_support == "required")
        if needs_tasks and tool.name not in self._left_out and len(self._left_out) < MAX_TOOLS:
            self._left_out.add(tool.name)
            logger.warning(
                "MCP server %s: %r is left out. It runs only as a task, which is not supported.",
                self._transport.name,
                tool.name,
            )
        return not needs_tasks

    async def _let_calls_end(self) -> None:
        """Closing now would turn a refusal that is on its way into an unknown outcome."""
        with anyio.move_on_after(2):
            while self._calls:  # noqa: ASYNC110 (rare and brief)
                await anyio.sleep(0.01)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    async def _subscribe(self) -> None:
        """From protocol 2026-07-28 on, a server announces changes only to those who ask."""
        offer = self._client.server_capabilities.tools
        backoff = Backoff(CHECK_SECONDS, first=1)
        with suppress(ListenNotSupportedError):
            while offer and offer.list_changed:
                try:
                    async with self._client.listen(tools_list_changed=True) as changes:
                        self._stale.set()  # what changed before now is not replayed
                        async for _ in changes:
                            self._stale.set()
                except (MCPError, SubscriptionLost) as error:
                    logger.debug(
                        "MCP server %s ended a subscription: %s",
                        self._transport.name,
                        self.explain(error),
                    )
                self._stale.set()
                await backoff.wait()
