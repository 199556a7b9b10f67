"""Compares Trunkline with four bots that people write by hand. It exits 1 on a missed target.

uv run --group bench python benchmarks/compare.py [--runs 5] [--chart FILE.svg]
"""

import argparse
import asyncio
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from chart import bars
from harness import converse, cpu_each, run, serving
from services import Model

SUBJECTS = ("floor", "synced", "plain", "stack", "trunkline")
WARM_UP = 10**6
"""The chat whose first messages load what a subject imports late."""

ROWS = {
    # measure: its words, its unit, and the most that Trunkline may take, given the others'
    "cpu": (
        "200 chats of 5 turns: CPU for a message",
        "ms",
        lambda floor, plain: min(2 * floor, plain / 3),
    ),
    "latency": ("One at a time: from update to reply", "ms", lambda floor, plain: plain),
    "burst": ("500 chats, 2 s model: until all are answered", "s", lambda floor, _: 1.5 * floor),
    "memory": ("The same: peak memory", "MiB", lambda floor, _: 2 * floor),
    "growth": ("300 turns: CPU of the last 30 over the first 30", "x", lambda *_: 1.5),
    "launch": ("From launch to the first reply", "s", lambda floor, _: 2 * floor),
}


async def light(subject):
    async with serving(subject) as (telegram, bot):
        await telegram.say(WARM_UP)
        launch = time.perf_counter() - bot.launched
        await converse(telegram, [WARM_UP], 10)
        seconds = []
        for chat in range(1001, 1101):
            await asyncio.sleep(0.01)
            began = time.perf_counter()
            await telegram.say(chat)
            seconds.append(time.perf_counter() - began)
        first, _, last = [
            await cpu_each(bot, turns, converse(telegram, [2000], turns)) for turns in (30, 240, 30)
        ]
        cpu = await cpu_each(bot, 1000, converse(telegram, range(2, 202), 5))
    return {"launch": launch, "latency": median(seconds) * 1000, "growth": last / first, "cpu": cpu}


async def burst(subject):
    async with serving(subject, Model(seconds=2)) as (telegram, bot):
        await telegram.say(WARM_UP)
        began = time.perf_counter()
        await converse(telegram, range(2, 502), 1)
        return {"burst": time.perf_counter() - began, "memory": bot.mebibytes()}


async def measure(subjects, runs):
    samples = defaultdict(list)
    for number in range(runs):
        for subject in subjects:
            figures = await light(subject) | await burst(subject)
            for name, figure in figures.items():
                samples[name, subject].append(figure)
            shown = ", ".join(f"{name} {figure:.3g}" for name, figure in figures.items())
            print(f"run {number + 1}, {subject}: {shown}", file=sys.stderr)
    return {name: {each: median(samples[name, each]) for each in subjects} for name in ROWS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--without", nargs="*", choices=SUBJECTS[:-1], default=[])
    parser.add_argument("--chart", type=Path)
    flags = parser.parse_args()
    subjects = [each for each in SUBJECTS if each not in flags.without]
    results, missed = run(measure(subjects, flags.runs)), False
    print(f"| Work | {' | '.join(subjects)} | Target |\n|{'---|' * (len(subjects) + 2)}")
    for name, (words, unit, target) in ROWS.items():
        row, verdict = results[name], ""
        if {"floor", "plain"} <= row.keys():
            most = target(row["floor"], row["plain"])
            missed |= row["trunkline"] > most
            verdict = f"{most:.3g} {unit}: {'missed' if row['trunkline'] > most else 'met'}"
        print(f"| {words} | {' | '.join(f'{row[s]:.3g} {unit}' for s in subjects)} | {verdict} |")
    if flags.chart:
        panels = [(*ROWS[name][:2], results[name]) for name in ("cpu", "latency", "burst")]
        flags.chart.write_text(bars(panels))
    return missed


if __name__ == "__main__":
    sys.exit(main())
