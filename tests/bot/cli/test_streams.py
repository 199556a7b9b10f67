"""Commands whose output nobody takes, and that are interrupted before they begin."""

import asyncio
import os
import sys

import pytest

from trunkline.bot.testing import Failure

# Containers often set this to 1, which hides what is only written as the process exits.
BUFFERED = {"PYTHONUNBUFFERED": ""}


async def ending(rig, *arguments, **how):
    process = await rig.spawn(*arguments, env=BUFFERED, stderr=asyncio.subprocess.PIPE, **how)
    _, said = await process.communicate()
    return process.returncode, said.decode()


@pytest.fixture
def unread():
    """A pipe whose reader has gone, as `head` does."""
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


async def test_a_report_ends_quietly_when_its_reader_has_gone(rig, unread):
    assert await ending(rig, "bindings", "explain", "global", stdout=unread) == (0, "")


@pytest.mark.parametrize("flags", [(), ("--no-stream",), ("--json",)])
async def test_a_message_whose_answer_nobody_reads_still_counts_as_sent(rig, unread, flags):
    assert await ending(rig, "session", "invoke", "nightly", "hi", *flags, stdout=unread) == (0, "")
    assert "You said: hi" in (await rig.cli("session", "export", "nightly")).out


async def test_a_failure_that_nobody_reads_keeps_its_exit_code(rig, unread):
    rig.model.script(Failure(401))
    code, _ = await ending(rig, "session", "invoke", "nightly", "hi", "--json", stdout=unread)
    assert code == 3


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("flags", [(), ("--json",)])
async def test_a_full_disk_is_named(rig, flags):
    full = os.open("/dev/full", os.O_WRONLY)
    ended = await ending(rig, "bindings", "explain", "global", *flags, stdout=full)
    os.close(full)
    assert ended == (1, "A write failed: No space left on device.\n")


async def test_ctrl_c_while_the_command_loads(rig):
    script = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, given: event == "import" and given[0] == "typer" and signal.raise_signal(2)
)
from trunkline.bot.cli import main
main()
"""
    assert await ending(rig, "usage", program=(sys.executable, "-c", script)) == (130, "")
