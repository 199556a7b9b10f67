"""Measures whether a message's cost stays flat as the work grows, and what Redis does for one.

uv run python benchmarks/scale.py [NAME]...
"""

import argparse
import asyncio
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from harness import config, converse, cpu_each, run, serving, telegram_table, trunkline
from redis_rig import counted_redis
from services import END, Model, Telegram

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
    f.__name__: f for f in (crowd, session, answer, endurance, idle, platforms, redis, start)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    for name in parser.parse_args().names or MEASURES:
        run(MEASURES[name]())
