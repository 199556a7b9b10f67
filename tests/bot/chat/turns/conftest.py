"""A plugin whose calls can be counted, and what the shell's tests need."""

import fcntl
import os
import shutil
import subprocess

import pytest

from trunkline.bot.testing import Call, Reply, until

OPS = '''
import asyncio
from pathlib import Path

from trunkline.agents import ToolContext, tool

HERE = Path(__file__).parent


@tool(ask=True)
async def deploy(service: str) -> str:
    """Deploy a service."""
    with (HERE / "deployed").open("a") as file:
        file.write(f"{service}\\n")
    if service == "slow":
        await asyncio.Event().wait()
    return f"deployed {service}"


@tool
def whereabouts(context: ToolContext) -> str:
    """Say whom this call is for."""
    return f"{context.person} in {context.conversation}"
'''


class Ops:
    """The model calls `deploy` when told to, and otherwise repeats the last thing that it read."""

    def __init__(self, rig):
        self._rig = rig
        rig.write("ops.py", OPS)
        rig.configure(bot={"plugins": ["ops.py"]})
        rig.model.default = lambda asked: f"Heard: {asked.last}"

    @property
    def deployed(self):
        path = self._rig.folder / "deployed"
        return path.read_text().splitlines() if path.exists() else []

    async def request(self, team, person, chat, service="web", expect="Approval"):
        self._rig.model.script(Reply(calls=[Call("deploy", {"service": service})]))
        return await team.ask(person, chat, "deploy it", expect)

    def id(self, card):
        return next(iter(card.buttons.values())).split()[1]


@pytest.fixture
def ops(rig):
    return Ops(rig)


def need(present, how):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(how)


@pytest.fixture(scope="session")
def bubblewrap():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    works = shutil.which("bwrap") and subprocess.run(trial, capture_output=True).returncode == 0
    need(works, "needs bubblewrap and user namespaces: apt install bubblewrap")


class Lingerer:
    """A command whose background child holds a file lock for as long as it lives."""

    call = Call("bash", {"command": "flock lock sh -c 'touch started; sleep 60' & wait"})

    async def started(self, root):
        started = await until(lambda: next(root.glob("*/*/started"), None))
        self._lock = started.with_name("lock")
        assert not self.is_gone()

    def is_gone(self):
        with self._lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True


@pytest.fixture
def lingerer():
    need(shutil.which("flock"), "needs flock: apt install util-linux")
    return Lingerer()
