"""Measures whether a message's cost stays flat as the work grows, and what Redis does for one.

uv run python benchmarks/scale.py [NAME]...
"""

import argparse
import asyncio
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median

from harness import config, converse, cpu_each, run, serving, telegram_table, trunkline
from redis_rig import counted_redis
from services import END, Model, Telegram

from trunkline.bot.store.copy import rows
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import StoredItem, StoredRecord
from trunkline.bot.store.writes import Append, Enqueue, Put
from trunkline.bot.testing import LoopbackDiscord, LoopbackSlack

WARM_UP = 10**7
TOOL = "from trunkline.agents import tool\n\n@tool\nasync def look() -> str:\n    return 'fine'\n"
COUNT_TASKS = """
import asyncio
from trunkline.bot import command

@command
async def tasks() -> str:
    "Count the tasks."
    return f"{len(asyncio.all_tasks())} END"
"""
WORKFLOWS = """
from trunkline.bot import Workflow, command

@command
async def wait(flow: Workflow, what: str) -> None:
    "Wait for a time, an approval or an answer."
    await flow.post("Waiting. END")
    if what == "time":
        await flow.sleep(86400)
    else:
        await (flow.approve if what == "approval" else flow.ask)("Shall I?")
"""
FIRST_CHAT = 7_000_000_000


def report(what, small, large, unit="ms"):
    print(f"| {what} | {small:.3g} {unit} | {large:.3g} {unit} | {large / small:.2f} |", flush=True)


async def burst(chats, model=None, **setup):
    """Measure the CPU for a message, and the seconds until all are answered."""
    async with serving("trunkline", model or Model(seconds=2), **setup) as (telegram, bot):
        await telegram.say(WARM_UP)
        began = time.perf_counter()
        cpu = await cpu_each(bot, chats, converse(telegram, range(2, chats + 2), 1))
        return cpu, time.perf_counter() - began


async def crowd():
    report("500 chats at once, then 5,000", (await burst(500))[0], (await burst(5000))[0])


async def session():
    """The window holds about 200 turns, so the history is compacted again and again."""
    models = {"acme/small": {"context": 32_000, "price": {"input": 0.5, "output": 2}}}
    async with serving("trunkline", models=models) as (telegram, bot):
        await converse(telegram, [WARM_UP], 10)
        first, _, last = [
            await cpu_each(bot, turns, converse(telegram, [2], turns)) for turns in (300, 2400, 300)
        ]
    report("One session: its first 300 turns, then the last of 3,000", first, last)


async def answer():
    costs = []
    for characters in (10**5, 10**6):
        model = Model(characters=characters, deltas=characters // 22)
        async with serving("trunkline", model) as (telegram, bot):
            await telegram.say(WARM_UP)
            chats = (converse(telegram, [chat], 1) for chat in (2, 3, 4))
            costs.append(median([await cpu_each(bot, characters / 1000, each) for each in chats]))
    report("A streamed answer, for each kB: 100 kB, then 1 MB", *costs)


async def endurance():
    """Send 100,000 messages, each in a new conversation, 200 at a time."""
    plugin = {"files": {"ops.py": COUNT_TASKS}, "bot": {"plugins": ["ops.py"]}}
    async with serving("trunkline", **plugin) as (telegram, bot):
        readings = []
        for first in range(2, 100_002, 10_000):

            async def chats(first=first):
                for start in range(first, first + 10_000, 200):
                    await converse(telegram, range(start, start + 200), 1)

            cpu = await cpu_each(bot, 10_000, chats())
            await asyncio.sleep(1)
            tasks = int((await telegram.say(WARM_UP, "/tasks")).split()[0])
            readings.append((cpu, bot.mebibytes("VmRSS"), bot.descriptors, tasks))
            print(f"{first + 9998} messages: {readings[-1]}", file=sys.stderr)
        async with serving("trunkline", **plugin) as (other, fresh):
            await converse(other, range(WARM_UP, WARM_UP + 200), 1)
            empty, full = [], []
            for start in range(200_000, 201_000, 200):  # in turns, as the machine's speed drifts
                new = range(start, start + 200)
                empty.append(await cpu_each(fresh, 400, converse(other, new, 2)))
                full.append(await cpu_each(bot, 400, converse(telegram, new, 2)))
    report("An empty store, then one of 100,000 conversations", median(empty), median(full))
    report("Memory after 20,000 messages, then 100,000", readings[1][1], readings[-1][1], "MiB")
    report("File descriptors, likewise", readings[1][2], readings[-1][2], "")
    report("Tasks, likewise", readings[1][3], readings[-1][3], "")


async def idle():
    async with serving("trunkline") as (telegram, bot):
        await telegram.say(WARM_UP)
        await asyncio.sleep(2)
        print(f"Idle: {await cpu_each(bot, 20, asyncio.sleep(20)) / 10:.2f}% of a core")


async def workflows(count=100_000):
    with tempfile.TemporaryDirectory() as folder:
        await _beside_workflows(count, *(f"sqlite:///{folder}/{name}" for name in ("none", "many")))


async def redis_workflows(count=100_000):
    async with counted_redis() as none, counted_redis() as many:
        await _beside_workflows(count, none.url, many.url, [none.process, many.process])


async def _beside_workflows(count, none, many, servers=()):
    """Compare two bots. A third of the workflows each sleep, await approval, and await answers."""

    def serve(url):
        tables = {"bot": {"plugins": ["ops.py"]}, "access": {"owners": [f"telegram:{FIRST_CHAT}"]}}
        return serving("trunkline", files={"ops.py": WORKFLOWS}, store={"url": url}, **tables)

    async with serve(many) as (telegram, _):
        await _command(telegram, FIRST_CHAT, "/status")
        for what in ("time", "approval", "answer"):
            await telegram.say(FIRST_CHAT, f"/wait {what}")
        await asyncio.sleep(1)
    await _clone_workflows(many, count // 3)

    async with serve(none) as one, serve(many) as other:
        pair = (one, other)
        for telegram, _ in pair:
            await converse(telegram, range(WARM_UP, WARM_UP + 20), 1)
            await _command(telegram, WARM_UP, "/status")
        await asyncio.sleep(2)
        watched = [*(bot for _, bot in pair), *servers]
        idle = await asyncio.gather(*(cpu_each(each, 45, asyncio.sleep(45)) for each in watched))
        report(f"No workflow, then {count:,} that wait: CPU in an idle second", *idle[:2])
        if servers:
            report("Redis's own, likewise", *idle[2:])
        report("Memory, likewise", *(bot.mebibytes("VmRSS") for _, bot in pair), "MiB")
        work = {
            "a message": lambda telegram: converse(telegram, range(2, 52), 1),
            "/status and a message": lambda telegram: _commands(telegram, "/status"),
            "/stop and a message": lambda telegram: _commands(telegram, "/stop"),
        }
        for name, do in work.items():  # in turns, as the machine's speed drifts
            runs = [[await cpu_each(bot, 50, do(chat)) for chat, bot in pair] for _ in range(5)]
            report(f"CPU for {name}, likewise", *map(median, zip(*runs, strict=True)))


async def _commands(telegram, line):
    await asyncio.gather(*(_command(telegram, chat, line) for chat in range(2, 52)))


async def _command(telegram, chat, line):
    """A message waits for the commands before it, so its answer shows that they are done."""
    telegram.say(chat, line)
    await telegram.say(chat)


async def _clone_workflows(url, times):
    """Store the three real workflows so many times more, each time with a new chat and new IDs."""
    async with open_store(url) as store:
        ids = [key.removeprefix("waiting/") for key in await store.scan("waiting/")]
        ids += [key.partition(":")[2][:8] for key in await store.scan("workflow/")]
        assert len(ids) == 5, ids
        writes = []
        async for row in rows(store):
            match row:
                case StoredItem(item=item) if any(id in item.lane for id in ids):
                    writes.append(Enqueue(replace(item, delay=row.due - time.time())))
                case StoredRecord(key=key) if any(id in key for id in ids):
                    writes.append(Put(key, row.value, row.expires and row.expires - time.time()))
                case Append(log=log) if any(id in log for id in ids):
                    writes.append(row)
        original, batch = pickle.dumps(writes), []
        for number in range(1, times + 1):
            clone = original.replace(b"%d" % FIRST_CHAT, b"%d" % (FIRST_CHAT + number))
            for index, id in enumerate(ids):
                clone = clone.replace(id.encode(), b"%x%07x" % (index, number))
            batch += pickle.loads(clone)
            if number % 50 == 0 or number == times:
                await store.commit(batch)
                batch = []


async def platforms():
    """The stand-ins for Slack and Discord check every call, so only the bot's CPU is compared."""
    print("Telegram: {:.3g} ms for a message, all in {:.3g} s".format(*await burst(500)))
    tool = {"files": {"ops.py": TOOL}, "bot": {"plugins": ["ops.py"]}}
    with_tool = await burst(500, Model(seconds=2, tool="look"), **tool)
    print("With a tool call: {:.3g} ms for a message, all in {:.3g} s".format(*with_tool))
    for kind in (LoopbackSlack, LoopbackDiscord):
        async with kind() as server, Model(seconds=2) as model:
            table = {server.name: {**server.settings(), "allow": ["*"]}}
            people = [server.person(f"person{number}") for number in range(501)]
            async with trunkline(config(model, table)) as bot:
                await server.connected()
                await _ask_all(server, people[:1])
                began = time.perf_counter()
                cpu = await cpu_each(bot, 500, _ask_all(server, people[1:]))
                seconds = time.perf_counter() - began
                print(f"{server.name.title()}: {cpu:.3g} ms for a message, all in {seconds:.3g} s")


async def _ask_all(server, people):
    def answered():
        return sum(post.text.endswith(END) for post in server.posted)

    wanted = answered() + len(people)
    for person in people:
        await server.say(person, server.direct(person), "How are things?")
    while answered() < wanted:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def redis():
    for paced in (False, True):
        async with counted_redis() as store, Telegram() as telegram, Model() as model:
            tables = config(model, telegram_table(telegram), store={"url": store.counted_url})
            tables["adapters"]["telegram"]["rate_limit"] = paced
            async with trunkline(tables):
                await telegram.say(WARM_UP)
                trips = []
                for chat in range(2, 32):
                    await asyncio.sleep(0.1)
                    trips.append(store.round_trips)
                    await telegram.say(chat)
                each = median(b - a for a, b in pairwise(trips))
                print(f"Round trips for a turn, {'with' if paced else 'without'} pacing: {each}")
    for workers in (1, 2):
        async with AsyncExitStack() as stack:
            store, telegram, model = [
                await stack.enter_async_context(each)
                for each in (counted_redis(), Telegram(), Model())
            ]
            tables = config(model, telegram_table(telegram), store={"url": store.url})
            for flags in [(), ("--worker",)][:workers]:
                await stack.enter_async_context(trunkline(tables, *flags))
            await converse(telegram, range(WARM_UP, WARM_UP + 200), 3)
            began, memory = time.perf_counter(), store.process.mebibytes("VmRSS")
            cpu = await cpu_each(store.process, 2000, converse(telegram, range(2, 202), 10))
            rate = 2000 / (time.perf_counter() - began)
            grown = (store.process.mebibytes("VmRSS") - memory) * 1024 / 2000
            print(
                f"{workers} worker(s): {rate:.0f} turns a second; "
                f"Redis takes {cpu:.2f} ms and {grown:.1f} KiB for each"
            )


async def start():
    def seconds(*command):
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={})
        return time.perf_counter() - began

    script = Path(sys.executable).with_name("trunkline")
    pairs = [(seconds(sys.executable, "-c", "pass"), seconds(script, "--help")) for _ in range(11)]
    report("`python -c pass`, then `trunkline --help`", *map(median, zip(*pairs, strict=True)), "s")


MEASURES = {
    f.__name__: f
    for f in (
        *(crowd, session, answer, endurance, idle, platforms, redis, start),
        *(workflows, redis_workflows),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    for name in parser.parse_args().names or MEASURES:
        run(MEASURES[name]())
