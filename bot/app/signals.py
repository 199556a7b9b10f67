"""Runs the bot until SIGINT or SIGTERM stops it, and restarts it on SIGHUP."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing

from trunkline.bot.app import process
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.app.restart import Port, Running, on_trial_for, pass_trial, passes_trial, restart
from trunkline.bot.app.runtime import Server
from trunkline.bot.config.load import Config
from trunkline.bot.engine.tasks import alongside

logger = logging.getLogger(__name__)

OpenServer = Callable[[Config, Port], AbstractAsyncContextManager[Server]]

_STALE_SECONDS = 5
"""After a longer wait for turns, the files may have changed again since their check."""


def serve_as_program(configure: Callable[[], Config], open_server: OpenServer) -> None:
    """Serve until stopped. In a trial for a restart, only check that this could be done."""
    hung_up = asyncio.Event()
    signal.signal(signal.SIGHUP, lambda *_: hung_up.set())  # until there is a loop
    running, config = on_trial_for(), configure()
    log_to_stderr(config, service=not running)
    with closing(Port()) as port:
        if running:
            process.run(_check(open_server, config, port, running))
            pass_trial()
        if process.run(_serve_until_signalled(open_server, config, port, hung_up)):
            restart(port)


async def _check(open_server: OpenServer, config: Config, port: Port, running: Running) -> None:
    if Running.of(config, "").store != running.store:
        fix = (
            "this is another store, so what waits in the present one would be left behind. "
            "Stop the bot, run `trunkline store copy`, and start it again."
        )
        raise config.error("store", fix)
    async with open_server(config, port) as server:
        await server.check(running)


async def _serve_until_signalled(
    open_server: OpenServer, config: Config, port: Port, hung_up: asyncio.Event
) -> bool:
    """Serve, and then say whether the program is to start again."""
    started, stopping, is_stopped = asyncio.Event(), asyncio.Event(), False

    async def reload(server: Server) -> None:
        running = Running.of(config, port.address)
        while await hung_up.wait() and not await _wind_down(server, running, hung_up):
            if not stopping.is_set():
                server.carry_on()
        stopping.set()

    async def serve() -> None:
        async with open_server(config, port) as server, server.serving():
            gc.freeze()  # the SDKs, the plugins and the config stay too
            started.set()
            async with alongside(reload(server)):
                await stopping.wait()

    def stop() -> None:
        nonlocal is_stopped
        if is_stopped or not started.is_set():  # a second signal does not wait
            serving.cancel()
        is_stopped = True
        stopping.set()

    loop, serving = asyncio.get_running_loop(), asyncio.create_task(serve())
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)
    await asyncio.wait([serving])
    loop.remove_signal_handler(signal.SIGHUP)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # and so until a restart has its handler
    if not serving.cancelled():
        serving.result()
    return not is_stopped


async def _wind_down(server: Server, running: Running, hung_up: asyncio.Event) -> bool:
    """Bring the server to rest for a restart, unless the files fail a check on the way."""

    async def are_in_order() -> bool:
        while hung_up.is_set():
            hung_up.clear()
            logger.info("Checking the config and the plugins.")
            if not await passes_trial(running):
                return False
        return True

    for note, wait in (
        ("They are in order. Waiting for the turns that run now.", server.finish_current),
        ("Restarting, once the last turns have ended.", server.wind_down),
    ):
        if not await are_in_order():
            return False
        logger.info(note)
        began = time.monotonic()
        await wait()
        if time.monotonic() - began > _STALE_SECONDS:
            hung_up.set()
    return await are_in_order()
