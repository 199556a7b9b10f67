"""Times each page of the dashboard over a large store: uv run benchmarks/dashboard.py [SESSIONS]

Each session has a model call in the last 30 days, a binding and an audit row. The pages are
timed in a second process, since the first has had to sum a ledger that was never summed.
"""

import asyncio
import multiprocessing
import socket
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from pathlib import Path

import httpx
import tomli_w

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, Usage
from trunkline.bindings.kinds import Binding
from trunkline.bot import Bot
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.budgets.ledger import Call, StoredReservation
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.store.writes import Append
from trunkline.bot.testing import LoopbackSlack, ScriptedModel

TOKEN = "a-token-for-the-benchmark"
LONG = "slack:C0:t:0@1"
PAGES = [
    *("/?days=30", "/sessions", "/sessions?channel=slack:C7", "/sessions?q=pool"),
    *(f"/session?id={LONG}", "/bindings", "/audit", "/audit?person=slack:U7"),
]


def session(number, count):
    channel, person = f"slack:C{number % 200}", f"slack:U{number % 1000}"
    id, usage = f"{channel}:t:{number}@1", Usage(900, 100, cost=Decimal("0.002"))
    at = time.time() - 29 * 86400 * (1 - number / count)
    names = {"person": person, "channel": channel, "session": id, "agent": "assistant"}
    call = Call(at=at, model="acme/small", purpose="step", usage=usage, **names)
    return [
        SUMMARIES.put(id, Summary(updated=at)),
        BINDINGS.put(f"{id} agent", Binding("plan", by=person)),
        audited(Origin(conversation=channel, person=person, key=""), "create", id),
        *StoredReservation(key="none", call=call, accounts=(), lease=(0, 0)).settle(
            usage, estimated=False
        ),
    ]


async def fill(path, count):
    answer = AssistantMessage("It is **the pool**.\n\n- Look at `v482`.\n- Then roll back.\n" * 5)
    turn = [
        e.Prompted(text="Why is it slow?", person="slack:U0", agent="assistant"),
        e.Responded(message=answer, model="acme/small"),
        e.TurnEnded(status="completed"),
    ]
    async with SqliteStore(path) as store:
        await store.commit([Append(LONG, e.ENTRY.encode(x)) for x in [e.Created(), *turn * 3000]])
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            await store.commit([write for n in numbers for write in session(n, count)])


async def time_pages(folder, pages):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    async with LoopbackSlack() as slack, ScriptedModel() as model:
        config = {
            "bot": {"model": "acme/small", "data_dir": "data", "workspace": "workspace"},
            "store": {"url": f"sqlite:///{folder}/store.db"},
            "providers": {"acme": model.settings()},
            "adapters": {"slack": slack.settings()},
            "http": {"listen": address, "token": TOKEN},
        }
        (folder / "config.toml").write_text(tomli_w.dumps(config))
        client = httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120)
        async with Bot(folder / "config.toml"), client:
            for page in pages:
                times = []
                for _ in range(6):
                    start = time.process_time()
                    body = (await client.get(f"http://{address}{page}")).raise_for_status().content
                    times.append((time.process_time() - start) * 1000)
                then = statistics.median(times[1:])
                print(f"{page:30} {times[0]:6.0f} ms {then:6.0f} ms {len(body) / 1000:4.0f} kB")


def run(folder, pages):
    asyncio.run(time_pages(folder, pages))


def main(folder, count):
    asyncio.run(fill(folder / "store.db", count))
    print(f"{'page':30} {'first':>9} {'then':>9} {'size':>7}   (CPU time)")
    for heading, pages in (("With no roll-up yet:", PAGES[:1]), ("After a restart:", PAGES)):
        print(heading, flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            fresh.submit(run, folder, pages).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100_000)
