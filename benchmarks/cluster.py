"""Runs Redis and three replicas as child processes, and inflicts faults on them."""

import asyncio
import json
import signal
import socket
import sys
import time
from decimal import Decimal

REPLICAS = 3
LEASE_SECONDS = 2
FAULT_SECONDS = {
    "kill": 0,
    "freeze": LEASE_SECONDS * 2,
    "redis restart": 0.5,
    "redis outage": LEASE_SECONDS * 2.5,
}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self._reserved = socket.socket()  # so that nothing takes the port while Redis is down
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.replicas = [None] * REPLICAS
        self.redis = None

    async def start(self):
        await self._start_redis()
        for number in range(REPLICAS):
            await self._start_replica(number)

    async def inflict(self, fault, number):
        replica = self.replicas[number]
        if fault.startswith("redis"):
            await _end(self.redis)
            await asyncio.sleep(FAULT_SECONDS[fault])
            await self._start_redis()
        elif fault == "freeze" and replica.returncode is None:
            replica.send_signal(signal.SIGSTOP)
            await asyncio.sleep(FAULT_SECONDS[fault])
            replica.send_signal(signal.SIGCONT)
        else:
            await _end(replica)
        for each, process in enumerate(self.replicas):
            if process.returncode is not None:  # as a supervisor would
                await self._start_replica(each)

    def note(self, *words):
        with (self.folder / "replicas.log").open("a") as log:
            print(time.strftime("%F %T"), *words, file=log)

    async def charged(self):
        """Read the dollars spent by each person, as `trunkline usage` has them."""
        command = ("-m", "trunkline.bot", "usage", "--by", "user", "--json")
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command, cwd=self.folder, stdout=asyncio.subprocess.PIPE
        )
        rows = map(json.loads, (await process.communicate())[0].splitlines())
        return {row["user"]: Decimal(str(row["cost_usd"])) for row in rows}

    async def close(self):
        for process in filter(None, [*self.replicas, self.redis]):
            await _end(process)
        self._reserved.close()

    async def _spawn(self, *command, log):
        with (self.folder / log).open("a") as file:
            return await asyncio.create_subprocess_exec(
                *command, cwd=self.folder, stdout=file, stderr=file
            )

    async def _start_redis(self):
        settings = f"--port {self.port} --bind 127.0.0.1 --appendonly yes --appendfsync always"
        self.redis = await self._spawn("redis-server", *settings.split(), log="redis.log")

    async def _start_replica(self, number):
        command = (sys.executable, "-m", "trunkline.bot", "serve", "--config", "config.toml")
        self.replicas[number] = await self._spawn(*command, log="replicas.log")


async def _end(process):
    if process.returncode is None:
        process.kill()
    await process.wait()
