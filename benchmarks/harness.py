"""Runs a subject as its own process, and reads what it uses. It needs Linux's /proc."""

import asyncio
import os
import resource
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import company
import tomli_w
import uvloop
from services import Model, Slack, Telegram

SUBJECTS = Path(__file__).with_name("subjects")
PATIENCE = 3600


@dataclass
class Process:
    pid: int
    launched: float

    @property
    def cpu(self):
        """Read its CPU seconds, over all its threads and the child that searches for patterns."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        ours = [it for it in children if "searcher" in Path(f"/proc/{it}/cmdline").read_text()]
        # The clock's ID is what clock_getcpuclockid(3) gives.
        return sum(time.clock_gettime(~int(pid) << 3 | 2) for pid in (self.pid, *ours))

    @property
    def commits(self):
        """Read how many transactions have changed Trunkline's store, from SQLite's WAL index."""
        (index,) = Path(f"/proc/{self.pid}/cwd/data").glob("*-shm")
        return int.from_bytes(index.read_bytes()[8:12], sys.byteorder)

    def mebibytes(self, field="VmHWM"):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    @property
    def descriptors(self):
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))


@asynccontextmanager
async def process(*command, files=None):
    """Run it in a new folder that holds `files`. A subject that exits early fails the run."""
    env = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files or {}).items():
            Path(folder, name).write_text(text)
        launched = time.perf_counter()
        child = await asyncio.create_subprocess_exec(*map(str, command), cwd=folder, env=env)

        async def watch():
            raise RuntimeError(f"{command} exited with {await child.wait()}.")

        try:
            async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(watch())
                yield Process(child.pid, launched)
                watching.cancel()
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()


def config(model, adapters, **tables):
    """Every guarantee is on: the durable store, roles and budgets. Pacing and limits are off."""
    price = {"input": 0.5, "output": 2}
    return {
        "providers": {"acme": {"base_url": model.url}},
        "models": {"acme/small": {"context": 1_000_000, "price": price}},
        "adapters": {name: {**each, "rate_limit": False} for name, each in adapters.items()},
        "budgets": {"user_day": 1000, "bot_day": 100_000},
        **tables,
        "bot": {"model": "acme/small", "data_dir": "data", **tables.get("bot", {})},
        "limits": {"messages_per_minute": 0, **tables.get("limits", {})},
    }


def telegram_table(telegram):
    return {"telegram": {"token": "1:a", "api_url": telegram.url, "allow": ["*"]}}


def trunkline(tables, *flags, files=None):
    quiet = 'exec "$@" 2> >(grep -v -e INFO -e \'"info"\' >&2)'
    command = (sys.executable, "-m", "trunkline.bot", "serve", *flags)
    files = {"config.toml": tomli_w.dumps(tables), **(files or {})}
    return process("bash", "-c", quiet, "-", *command, files=files)


@asynccontextmanager
async def serving(subject, model=None, files=None, **tables):
    """Run a subject between a fresh Telegram and a model."""
    async with Telegram() as telegram, model or Model() as model:
        urls = (telegram.url, model.url)
        if subject == "trunkline":
            running = trunkline(config(model, telegram_table(telegram), **tables), files=files)
        elif subject == "stack":
            running = process(sys.executable, SUBJECTS / "stack.py", *urls)
        else:
            running = process(sys.executable, SUBJECTS / "relay.py", subject, *urls)
        async with running as bot:
            yield telegram, bot


def in_company(platform):
    """Give the files and the tables that load Trunkline with 100 rules and 50 handlers."""
    return {"files": {"company.py": company.plugin(platform)}, **company.tables(platform)}


@asynccontextmanager
async def serving_slack(subject, files=None, **tables):
    """Run Bolt or Trunkline between a fresh Slack and a model."""
    async with Slack() as slack, Model() as model:
        if subject == "trunkline":
            table = {"bot_token": "xoxb-1", "app_token": "xapp-1", "api_url": slack.url}
            running = trunkline(config(model, {"slack": table}, **tables), files=files)
        else:
            running = process(sys.executable, SUBJECTS / "bolt.py", slack.url)
        async with running as bot:
            await slack.connected.wait()
            yield slack, bot


async def converse(platform, chats, turns, act="say"):
    """Each chat writes again as soon as it has its answer."""

    async def chat(number):
        for _ in range(turns):
            await getattr(platform, act)(number)

    await asyncio.gather(*map(chat, chats))


async def cpu_each(bot, messages, work):
    """Measure ms of CPU for each message, with the writes that follow the last send."""
    before = bot.cpu
    await work
    await asyncio.sleep(0.05)
    return (bot.cpu - before) / messages * 1000


def run(main):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return uvloop.run(main)
