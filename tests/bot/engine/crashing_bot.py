"""For each line `CONFIG WHEN` on stdin, serve until SIGKILL `before` or `after` a write.

That is the first write at which no earlier run has died. They are not told apart by their count,
since a preview or a send can come between any two.

It forks, so that a hundred crashes do not cost a hundred rounds of imports.
"""

import asyncio
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import trunkline.adapters.discord.adapter
import trunkline.adapters.slack.adapter
import trunkline.agents.models.remote
import trunkline.bot.store.redis.store  # noqa: F401
from trunkline.bot.app.assembly import load_config, open_bot, platforms_of
from trunkline.bot.app.restart import Port
from trunkline.bot.app.runtime import Server
from trunkline.bot.store.open import open_store
from trunkline.bot.store.writes import Append, Enqueue, Finish, Mark


def shape(writes):
    """What a commit has in common with the same step of another run."""
    logged = [(w.log.count("/"), w.index) for w in writes if isinstance(w, Append) and w.index]
    appended = [json.loads(w.entry) for w in writes if isinstance(w, Append) and "@" in w.log]
    logged += [(e["kind"], e["type"]) for e in appended if e["kind"].startswith("call-")]
    queued = [w.item.queue for w in writes if isinstance(w, Enqueue)]
    leased = [type(w).__name__ for w in writes if isinstance(w, Finish | Mark)]
    return str(logged or queued + leased)


class FatalStore:
    """A real store, and a file of the commits at which runs have died."""

    def __init__(self, store, deaths, when):
        self.store, self.deaths, self.when = store, deaths, when
        self.shapes, self.holder, self.dying = Counter(), None, False

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def __aenter__(self):
        await self.store.__aenter__()
        return self

    async def __aexit__(self, *exception):
        await self.store.__aexit__(*exception)

    async def join(self, seconds):
        self.holder = await self.store.join(seconds)
        return self.holder

    async def commit(self, writes, fence=None):
        if self.dying:
            await asyncio.Future()
        # Those of the start-up are no turn's.
        if not (self.holder and self.is_new(shape(writes))):
            return await self.store.commit(writes, fence)
        self.dying = True
        if self.when == "after":
            await asyncio.gather(self.store.commit(writes, fence), return_exceptions=True)
        await self.store.heartbeat(self.holder, 0.001)  # or the test would wait out the lease
        os.kill(os.getpid(), signal.SIGKILL)

    def is_new(self, shape):
        self.shapes[shape] += 1
        name, known = f"{shape} {self.shapes[shape]}\n", self.deaths.read_text()
        if new := name not in known.splitlines(keepends=True):
            self.deaths.write_text(known + name)
        return new


async def serve(file, when):
    config = load_config(file)
    deaths = Path(file).with_name("deaths")
    store = FatalStore(open_store(config.store_url, config.tables.store.prefix), deaths, when)
    async with (
        open_bot(config, platforms_of(config), store=store) as (services, extensions),
        Server(services, extensions, Port()).serving(),
    ):
        await asyncio.sleep(100)


for line in sys.stdin:
    file, when = line.split()
    if not (child := os.fork()):
        asyncio.run(serve(file, when))
        os._exit(1)
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
