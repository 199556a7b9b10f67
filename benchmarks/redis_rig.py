"""Runs a real Redis at `appendfsync always`, behind a relay that counts round trips."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

from harness import process


class Counted:
    def __init__(self, port, running):
        self.port, self.process = port, running
        self.url = f"redis://127.0.0.1:{port}/0"
        self.round_trips = 0

    async def relay(self, from_client, to_client):
        """A round trip begins when a client speaks after Redis has."""
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self.port)
        last = None

        async def pump(reader, writer):
            nonlocal last
            with suppress(ConnectionError):
                while data := await reader.read(2**20):
                    self.round_trips += reader is from_client and last is not from_client
                    last = reader
                    writer.write(data)
            writer.close()

        with suppress(asyncio.CancelledError):
            await asyncio.gather(pump(from_client, to_redis), pump(from_redis, to_client))


@asynccontextmanager
async def counted_redis():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"--port {port} --bind 127.0.0.1 --appendonly yes --appendfsync always --logfile log"
    async with process("redis-server", *settings.split(), "--save", "") as redis:
        await asyncio.sleep(0.5)
        counted = Counted(port, redis)
        async with await asyncio.start_server(counted.relay, "127.0.0.1", 0) as relay:
            counted.counted_url = f"redis://127.0.0.1:{relay.sockets[0].getsockname()[1]}/0"
            yield counted
