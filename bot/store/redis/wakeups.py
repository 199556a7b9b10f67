"""ThreadCursor, by pub/sub, that another process has left something to claim."""

import asyncio
import logging
from collections.abc import Callable

from redis.asyncio.connection import Connection

from trunkline.bot.store.redis.server import FAILURES, Server

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25


async def listen(server: Server, channel: str, sender: str, wake: Callable[[], None]) -> None:
    """Run until cancelled. Meanwhile a lost wake-up costs no more than one heartbeat's wait."""
    complained = False
    while True:
        try:
            connection = await server.connect()
            try:
                await _ask(server, connection, "SUBSCRIBE", channel)
                complained = False
                wake()  # for whatever was published while nobody listened
                await _relay(server, connection, sender.encode(), wake)
            finally:
                await connection.disconnect(nowait=True)
        except FAILURES as error:
            if not complained:
                logger.warning("%s Subscribing to its wake-ups again.", server.explain(error))
            complained = True
            await asyncio.sleep(_RETRY_SECONDS)


async def _relay(
    server: Server, connection: Connection, sender: bytes, wake: Callable[[], None]
) -> None:
    while server.is_current(connection):
        heard = await connection.read_response(timeout=server.url.timeout)
        heard = heard or await _ask(server, connection, "PING")  # is it quiet, or gone?
        if heard[0] == b"message" and heard[2] != sender:
            wake()


async def _ask(server: Server, connection: Connection, *command: str) -> list[bytes]:
    async with asyncio.timeout(server.url.timeout):
        await connection.send_command(*command)
        return list(await connection.read_response())
