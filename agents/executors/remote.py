"""Sends the file tools' and the shell's calls to a toolserver."""

import asyncio
import itertools
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import aiohttp
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from trunkline.agents.executors import wire
from trunkline.agents.executors.protocol import Executed, Execution, OutcomeUnknown
from trunkline.agents.executors.settings import ToolserverSettings
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError, ToolOutput

logger = logging.getLogger(__name__)


class RemoteExecutor:
    """Runs calls on a toolserver, connecting when it has to. No call is sent twice.

    A `cwd` is relative to the toolserver's root.
    """

    def __init__(self, settings: ToolserverSettings) -> None:
        self._settings = settings
        self._ids = itertools.count(1)
        self._connection: _Connection | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._connection:
            self._connection.end("the bot is stopping")
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def run(
        self, tool: str, arguments: JsonObject, cwd: Path, env: Mapping[str, str] | None = None
    ) -> ToolOutput:
        request = wire.Run(
            id=next(self._ids),
            cwd=str(cwd),
            tool=tool,
            arguments=dict(arguments),
            env=dict(env or {}),
        )
        return (await self._ask(request)).output

    async def execute(self, execution: Execution, cwd: Path) -> Executed:
        request = wire.Execute(id=next(self._ids), cwd=str(cwd), execution=execution)
        return (await self._ask(request)).executed

    async def fetch(self, path: str, cwd: Path, limit: int) -> bytes:
        request = wire.Fetch(id=next(self._ids), cwd=str(cwd), path=path, limit=limit)
        return (await self._ask(request)).data

    async def resolve(self, paths: Sequence[str], cwd: Path) -> list[str]:
        request = wire.Resolve(id=next(self._ids), cwd=str(cwd), paths=list(paths))
        return (await self._ask(request)).paths

    async def find(self, path: str, pattern: str, cwd: Path) -> list[str]:
        request = wire.Find(id=next(self._ids), cwd=str(cwd), path=path, pattern=pattern)
        return (await self._ask(request)).paths

    async def _ask(self, request: wire.Request) -> wire.Reply:
        if self._connection is None or self._connection.ended:
            self._connection = _Connection(self._settings)
            task = asyncio.create_task(self._connection.keep())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        reply = await self._connection.ask(request)
        if reply.error is not None:
            raise (OutcomeUnknown if reply.may_have_run else ToolError)(reply.error)
        return reply


@dataclass(slots=True)
class _Pending:
    reply: asyncio.Future[wire.Reply] = field(default_factory=asyncio.Future)
    may_have_run: bool = False
    sent: bool = False


class _Connection:
    """Holds one connection and its open calls, which fail if it is lost."""

    def __init__(self, settings: ToolserverSettings) -> None:
        self.ended = False
        self._settings = settings
        self._pending: dict[int, _Pending] = {}
        self._outgoing: asyncio.Queue[tuple[_Pending | None, str]] = asyncio.Queue()

    async def ask(self, request: wire.Request) -> wire.Reply:
        try:
            message = request.model_dump_json()
        except PydanticSerializationError:
            raise ToolError("The call did not run: its arguments are not valid Unicode.") from None
        if len(message.encode()) >= wire.MAX_MESSAGE:
            raise ToolError("The call did not run: its arguments are over 32 MiB.")
        acts = isinstance(request, wire.Run | wire.Execute)
        pending = self._pending[request.id] = _Pending(may_have_run=acts)
        self._outgoing.put_nowait((pending, message))
        try:
            return await pending.reply
        except asyncio.CancelledError:
            if pending.sent:
                self._outgoing.put_nowait((None, wire.Cancel(id=request.id).model_dump_json()))
            raise
        finally:
            del self._pending[request.id]

    def end(self, why: str) -> None:
        """Fail every open call, saying what is known of each."""
        self.ended = True
        for number, pending in self._pending.items():
            if unknown := pending.sent and pending.may_have_run:
                error = (
                    f"The connection to the toolserver was lost ({why}), so the outcome is "
                    "unknown: the call may have run in whole or in part. Check before repeating it."
                )
            else:
                error = f"The call did not run: the toolserver cannot be reached ({why})."
            if not pending.reply.done():
                pending.reply.set_result(wire.Reply(id=number, error=error, may_have_run=unknown))

    async def keep(self) -> None:
        """Connect, and carry messages both ways until the connection ends."""
        try:
            async with aiohttp.ClientSession() as session:
                await self._carry(await self._connect(session))
        except (aiohttp.ClientError, OSError) as error:
            self._lose(_reason(error))
        finally:
            self.end("the connection was closed")

    async def _connect(self, session: aiohttp.ClientSession) -> aiohttp.ClientWebSocketResponse:
        async with asyncio.timeout(self._settings.timeout):
            return await session.ws_connect(
                self._settings.url,
                headers={"Authorization": f"Bearer {self._settings.token.get_secret_value()}"},
                protocols=[wire.PROTOCOL],
                heartbeat=self._settings.timeout * 2 / 3,  # a pong may take half as long again
                max_msg_size=wire.MAX_MESSAGE,
            )

    async def _carry(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        sender = asyncio.create_task(self._send(socket))
        try:
            self._lose(await self._receive(socket))
        finally:
            sender.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(1):  # a silent peer never returns the goodbye
                    await socket.close()

    async def _send(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while socket.protocol == wire.PROTOCOL:
            pending, message = await self._outgoing.get()
            if pending:
                if pending.reply.done():
                    continue
                pending.sent = True
            try:
                await socket.send_str(message)
            except (aiohttp.ClientError, OSError) as error:
                self._lose(_reason(error))
                return

    async def _receive(self, socket: aiohttp.ClientWebSocketResponse) -> str:
        """Hand out replies, and at the end say why there are no more."""
        if socket.protocol != wire.PROTOCOL:
            return "it is not a toolserver of this version of Trunkline"
        async for message in socket:
            if message.type is not aiohttp.WSMsgType.TEXT:
                break
            try:
                reply = wire.Reply.model_validate_json(message.data)
            except ValidationError:
                return "it sent something other than a reply"
            pending = self._pending.get(reply.id)
            if pending and not pending.reply.done():
                pending.reply.set_result(reply)
        error = socket.exception()
        return _reason(error) if error else "it closed the connection"

    def _lose(self, why: str) -> None:
        if not self.ended:
            logger.warning("No connection to a toolserver: %s.", why)
        self.end(why)


def _reason(error: BaseException) -> str:
    match error:
        case aiohttp.WSServerHandshakeError(status=401):
            return "it refused the token; check the token under [toolservers] in the config"
        case aiohttp.ClientResponseError(status=status):
            return f"it answered with HTTP {status}; check the url under [toolservers]"
        case TimeoutError():
            return "it did not answer in time"
        case aiohttp.ClientConnectorError():
            return str(error)
    return "the connection broke"
