"""Serves an executor over a WebSocket that a token protects. This is the toolserver."""

import asyncio
import hashlib
import hmac
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import WSMsgType, web
from pydantic import ValidationError

from trunkline.agents.executors import wire
from trunkline.agents.executors.directory import check_cwd
from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.tools.tool import ToolError
from trunkline.bindings.errors import ConfigError

logger = logging.getLogger(__name__)

MAX_CALLS = 1000
"""At once, on one connection."""
_HEARTBEAT_SECONDS = 20


async def serve_tools(
    executor: BotExecutor,
    *,
    root: Path,
    host: str,
    port: int,
    token: str,
    ready: Callable[[str], None],
) -> None:
    """Serve until cancelled, which ends the running calls. `ready` gets the URL once it listens."""
    if not token.strip():
        raise ConfigError("A toolserver needs a token. Set TRUNKLINE_TOOLSERVER_TOKEN.")
    root = await asyncio.to_thread(root.resolve)
    if not await asyncio.to_thread(root.is_dir):
        raise ConfigError(f"The toolserver's root, {root}, is not a directory.")
    expected = _digest(f"Bearer {token.strip()}")

    async def accept(request: web.Request) -> web.StreamResponse:
        if not hmac.compare_digest(_digest(request.headers.get("Authorization", "")), expected):
            logger.warning("Refused %s: its token is wrong or missing.", request.remote)
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        socket = web.WebSocketResponse(
            protocols=[wire.PROTOCOL],
            heartbeat=_HEARTBEAT_SECONDS,
            max_msg_size=wire.MAX_MESSAGE,
            compress=False,
        )
        await socket.prepare(request)
        await _Client(socket, executor, root).serve()
        return socket

    app = web.Application()
    app.router.add_get("/{path:.*}", accept)  # a proxy may leave its prefix on
    # Sockets stay open for good, so there is nothing to wait for at the end.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"The toolserver cannot listen on {host}:{port}: {error}. Choose another --listen."
            ) from None
        name = f"[{host}]" if ":" in host else host
        ready(f"ws://{name}:{runner.addresses[0][1]}")
        await asyncio.Future()
    finally:
        await runner.cleanup()


def _digest(text: str) -> bytes:
    """Hash a token, so that comparing two does not reveal its length."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()


class _Client:
    """Serves one bot's connection, and ends its calls when that closes."""

    def __init__(self, socket: web.WebSocketResponse, executor: BotExecutor, root: Path) -> None:
        self._socket = socket
        self._executor = executor
        self._root = root
        self._calls: dict[int, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            async for message in self._socket:
                if message.type is not WSMsgType.TEXT:
                    break
                try:
                    request = wire.INCOMING.validate_json(message.data)
                except ValidationError:
                    logger.warning("Closing a connection that sent something other than a request.")
                    break
                await self._take(request, group)
            for task in self._calls.values():
                task.cancel()

    async def _take(self, request: wire.Request | wire.Cancel, group: asyncio.TaskGroup) -> None:
        if isinstance(request, wire.Cancel):
            if request.id in self._calls:
                self._calls[request.id].cancel()
        elif len(self._calls) >= MAX_CALLS or request.id in self._calls:
            busy = "The call did not run: the toolserver is busy. Try again later."
            await self._send(wire.Reply(id=request.id, error=busy))
        else:
            task = self._calls[request.id] = group.create_task(self._answer(request))
            task.add_done_callback(lambda _: self._calls.pop(request.id))

    async def _answer(self, request: wire.Request) -> None:
        try:
            await self._send(await self._perform(request))
        except ToolError as error:
            await self._send(wire.Reply(id=request.id, error=str(error)))
        except Exception:
            logger.exception("A %s request failed.", request.kind)
            failed = "The toolserver failed, so the outcome is unknown. Its log says why."
            await self._send(wire.Reply(id=request.id, error=failed, may_have_run=True))

    async def _perform(self, request: wire.Request) -> wire.Reply:
        relative = Path(request.cwd)
        if relative.is_absolute() or ".." in relative.parts or "\0" in request.cwd:
            raise ToolError(
                f"The working directory {request.cwd} must be a relative path inside the "
                "toolserver's root."
            )
        cwd = self._root / relative
        await asyncio.to_thread(check_cwd, cwd, create=True)
        match request:
            case wire.Run():
                output = await self._executor.run(request.tool, request.arguments, cwd, request.env)
                return wire.Reply(id=request.id, output=output)
            case wire.Execute():
                executed = await self._executor.execute(request.execution, cwd)
                return wire.Reply(id=request.id, executed=executed)
            case wire.Fetch():
                data = await self._executor.fetch(request.path, cwd, request.limit)
                return wire.Reply(id=request.id, data=data)
            case wire.Resolve():
                paths = await self._executor.resolve(request.paths, cwd)
            case wire.Find():
                paths = await self._executor.find(request.path, request.pattern, cwd)
        return wire.Reply(id=request.id, paths=paths)

    async def _send(self, reply: wire.Reply) -> None:
        with suppress(ConnectionError):  # the bot has gone, and reports the loss itself
            await self._socket.send_str(reply.model_dump_json())
