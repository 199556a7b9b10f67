"""Runs `trunkline` as a real process, forked from one that has only done its imports."""

import asyncio
import multiprocessing
import os
import signal
import sys

from trunkline.bot.app.features import FEATURES

PRELOADED = [
    "pytest",  # a child imports its parent's main module
    "trunkline.adapters.discord.adapter",
    "trunkline.adapters.markdown.walk",
    "trunkline.adapters.slack.adapter",
    "trunkline.adapters.telegram.adapter",
    "trunkline.agents.models.remote",
    "trunkline.bot.app.bot",
    "trunkline.bot.cli.app",
    "trunkline.bot.cli.bindings",
    "trunkline.bot.cli.session_control",
    "trunkline.bot.cli.session_live",
    "trunkline.bot.cli.session_reading",
    *(f"trunkline.bot.features.{name}" for name in FEATURES),
    "trunkline.bot.store.redis.store",
    "trunkline.bot.store.sqlite.store",
]
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(PRELOADED)


class Forked:
    """It has the parts of an asyncio process that tests use. `files` are its standard streams."""

    def __init__(self, arguments, cwd, env, files=()):
        self._process = CONTEXT.Process(target=_be_trunkline, args=(arguments, cwd, env, files))

    async def start(self):
        await asyncio.to_thread(self._process.start)
        self.pid = self._process.pid
        return self

    @property
    def returncode(self):
        return self._process.exitcode

    async def wait(self):
        while self.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _be_trunkline(arguments, cwd, env, files):
    from trunkline.bot.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.stdin = ["trunkline", *arguments], open(0, closefd=False)  # noqa: SIM115
    main()
