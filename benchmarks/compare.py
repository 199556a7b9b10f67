"""Compares Trunkline with bots that people write by hand. It exits 1 on a missed target.

uv run --group bench python benchmarks/compare.py [--runs 5] [--quick] [--chart FILE.svg]

Trunkline has 100 rules and 50 handlers loaded throughout.
"""

import argparse
import asyncio
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from chart import bars
from harness import converse, cpu_each, in_company, run, serving, serving_slack
from services import Model

SUBJECTS = ("floor", "synced", "plain", "stack", "bolt", "trunkline")
SLOW = ("plain", "stack")
"""No target depends on these."""
WARM_UP = 10**6
"""The chat whose first messages load what a subject imports late."""
CHATS = range(2, 202)

ROWS = {
    # measure: its words, its unit, and the most that Trunkline may take: so many times whose figure
    "cpu": ("200 chats of 5 turns: CPU for a message", "ms", 1.75, "floor"),
    "burst": ("500 chats, 2 s model: until all are answered", "s", 1.25, "floor"),
    "memory": ("The same: peak memory", "MiB", 1.6, "floor"),
    "launch": ("From launch to the first reply", "s", 1.75, "floor"),
    "latency": ("One at a time: from update to reply", "ms", 1.25, "synced"),
    "group": ("Not for the bot, in a Telegram group: CPU, of one that is", "%", 10, None),
    "thread": ("Not for the bot, in a Slack thread: CPU, of one that is", "%", 10, None),
    "writes": ("200 of either: writes to the store", "commits", 0, None),
    "command": ("A Slack command with no model: CPU", "ms", 2, "bolt"),
}


async def light(subject):
    async with serving(subject, **in_company("telegram")) as (telegram, bot):
        await telegram.say(WARM_UP)
        launch = time.perf_counter() - bot.launched
        await converse(telegram, [WARM_UP], 10)
        seconds = []
        for chat in range(1001, 1101):
            await asyncio.sleep(0.01)
            began = time.perf_counter()
            await telegram.say(chat)
            seconds.append(time.perf_counter() - began)
        cpu = await cpu_each(bot, 1000, converse(telegram, CHATS, 5))
        figures = {"launch": launch, "latency": median(seconds) * 1000, "cpu": cpu}
        if subject == "trunkline":
            idle, figures["writes"] = await chatter(telegram, bot)
            figures["group"] = 100 * idle / cpu
    return figures


async def burst(subject):
    async with serving(subject, Model(seconds=2), **in_company("telegram")) as (telegram, bot):
        await telegram.say(WARM_UP)
        began = time.perf_counter()
        await converse(telegram, range(2, 502), 1)
        return {"burst": time.perf_counter() - began, "memory": bot.mebibytes()}


async def on_slack(subject):
    async with serving_slack(subject, **in_company("slack")) as (slack, bot):
        await converse(slack, CHATS, 1, "command")  # Trunkline looks each person up once
        if subject == "trunkline":
            await settled(bot)
        figures = {"command": await cpu_each(bot, 1000, converse(slack, CHATS, 5, "command"))}
        if subject == "trunkline":
            await slack.say(WARM_UP)
            cpu = await cpu_each(bot, 400, converse(slack, CHATS, 2))
            idle, figures["writes"] = await chatter(slack, bot)
            figures["thread"] = 100 * idle / cpu
    return figures


async def chatter(platform, bot):
    """Measure the CPU for a message that is not for the bot, and the commits for 200 of them.

    Each is the median of five rounds, since a heartbeat may fall into one.
    """
    await settled(bot)
    cpu, commits = [], []
    for _ in range(5):
        before = bot.commits
        cpu.append(await cpu_each(bot, len(CHATS), converse(platform, CHATS, 1, "chatter")))
        commits.append(bot.commits - before)
    return median(cpu), median(commits)


async def settled(bot):
    """Wait for the end of what earlier messages have set going, such as the look-up of names."""
    before = None
    while before != (before := bot.commits):  # noqa: ASYNC110
        await asyncio.sleep(0.3)


async def figures_of(subject):
    if subject == "bolt":
        return await on_slack(subject)
    figures = await light(subject) | await burst(subject)
    if subject == "trunkline":
        more = await on_slack(subject)
        figures |= more | {"writes": max(figures["writes"], more["writes"])}
    return figures


async def measure(subjects, runs):
    samples = {name: defaultdict(list) for name in ROWS}
    for number in range(runs):
        for subject in subjects:
            figures = await figures_of(subject)
            for name, figure in figures.items():
                samples[name][subject].append(figure)
            shown = ", ".join(f"{name} {figure:.3g}" for name, figure in figures.items())
            print(f"run {number + 1}, {subject}: {shown}", file=sys.stderr)
    return {name: {each: median(row[each]) for each in row} for name, row in samples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help=f"leave out {' and '.join(SLOW)}")
    parser.add_argument("--chart", type=Path)
    flags = parser.parse_args()
    subjects = [each for each in SUBJECTS if not (flags.quick and each in SLOW)]
    results, missed = run(measure(subjects, flags.runs)), False
    print(f"| Work | {' | '.join(subjects)} | Target |\n|{'---|' * (len(subjects) + 2)}")
    for name, (words, unit, most, other) in ROWS.items():
        row = results[name]
        ours = row["trunkline"] / row[other] if other else row["trunkline"]
        target = f"{most} times {other}, and is {ours:.2f}" if other else f"{most} {unit}"
        cells = (f"{row[each]:.3g} {unit}" if each in row else "" for each in subjects)
        print(f"| {words} | {' | '.join(cells)} | {target}: {'missed' if ours > most else 'met'} |")
        missed |= ours > most
    if flags.chart:
        panels = [(*ROWS[name][:2], results[name]) for name in ("cpu", "latency", "burst")]
        flags.chart.write_text(bars(panels))
    return missed


if __name__ == "__main__":
    sys.exit(main())
