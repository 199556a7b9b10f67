"""Restarts the program in place on SIGHUP, once a trial run of it has passed.

The trial is the same command line in a child process, which stops short of serving. So a program
that calls `Bot.run` takes up its own changed code too, and broken code cannot harm the running bot.
"""

import asyncio
import logging
import os
import socket
import sys
from contextlib import suppress
from typing import NoReturn, Self

from trunkline.agents.log.codec import Codec
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import split_address
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.redaction import secrets_in

logger = logging.getLogger(__name__)

_TRIAL = "_TRUNKLINE_TRIAL"
_SOCKETS = "_TRUNKLINE_SOCKETS"
_PASSED = "The trial has passed."
"""A program that ends without calling `Bot.run` also exits with 0, so a trial has to say this."""
_TRIAL_SECONDS = 120
_LONGEST_REASON = 4000


@value_class
class Running:
    """Tells a trial what the running bot uses, with a digest for whatever may hold a secret."""

    store: str
    adapters: dict[str, str]
    address: str

    @classmethod
    def of(cls, config: Config, address: str) -> Self:
        adapters = {
            name: digest(repr(settings), *secrets_in([settings]))
            for name, settings in config.adapters.items()
        }
        return cls(digest(config.store_url, config.tables.store.prefix), adapters, address)


_RUNNING = Codec[Running](Running)


def on_trial_for() -> Running | None:
    """Describe the bot that started this process as a trial, if one did."""
    told = os.environ.pop(_TRIAL, None)
    return _RUNNING.decode(told.encode()) if told else None


def pass_trial() -> NoReturn:
    print(_PASSED)
    sys.exit(0)


async def passes_trial(running: Running) -> bool:
    """Run the program as it is now on disk, as a trial. If that fails, log why."""
    told = {_TRIAL: _RUNNING.encode(running).decode(), "TRUNKLINE_LOG": "error"}
    try:
        output = await _output_of_program({**os.environ, **told})
    except TimeoutError:
        output = f"The check did not end in {_TRIAL_SECONDS} s."
    except OSError as error:
        output = f"{sys.executable} cannot be started: {error.strerror}."
    if _PASSED in output:
        return True
    reason = output.strip()[-_LONGEST_REASON:] or "The program ended before it ran a bot."
    logger.error("Not reloaded, so the bot carries on as it was. %s", reason)
    return False


async def _output_of_program(variables: dict[str, str]) -> str:
    child = await asyncio.create_subprocess_exec(
        *_command_line(),
        env=variables,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        async with asyncio.timeout(_TRIAL_SECONDS):
            output, _ = await child.communicate()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    return output.decode(errors="replace")


class Port:
    """Holds the listening sockets. They outlast a restart, so callers wait and are not refused."""

    def __init__(self) -> None:
        """Take over those that the program had before its restart."""
        self.address, *inherited = os.environ.pop(_SOCKETS, "").split("\n")
        self.sockets = [socket.socket(fileno=int(number)) for number in inherited]
        for each in self.sockets:
            each.set_inheritable(False)

    async def move_to(self, address: str) -> None:
        """Listen at this address alone, or at none if it is empty."""
        if address == self.address:
            return
        self.close()
        if address:
            look_up = asyncio.get_running_loop().getaddrinfo
            found = await look_up(*split_address(address), type=socket.SOCK_STREAM)
            for family, where in dict.fromkeys((each[0], each[4]) for each in found):
                self.sockets.append(socket.create_server(where, family=family))
        self.address = address

    def close(self) -> None:
        for each in self.sockets:
            each.close()
        self.address, self.sockets = "", []


def restart(port: Port) -> NoReturn:
    """Become the program anew, with the same process ID and the same port."""
    for each in port.sockets:
        each.set_inheritable(True)
    kept = "\n".join([port.address, *(str(each.fileno()) for each in port.sockets)])
    sys.stdout.flush()
    os.execve(sys.executable, _command_line(), {**os.environ, _SOCKETS: kept})


def _command_line() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]
