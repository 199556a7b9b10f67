"""Runs `trunkline toolserver`, which serves file tools and bash to a bot on another machine."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from trunkline.agents.executors.local import LocalExecutor
from trunkline.agents.executors.server import serve_tools
from trunkline.bindings.errors import ConfigError
from trunkline.bot.cli.opening import configure
from trunkline.bot.config.tables import split_address

TOKEN = "TRUNKLINE_TOOLSERVER_TOKEN"


def toolserver(root: Path, listen: str, file: Path | None) -> None:
    config, token = configure(file), os.environ.get(TOKEN, "").strip()
    if not token:
        raise ConfigError(f"Set {TOKEN} to a long random word, and give the bot the same one.")
    try:
        host, port = split_address(listen)
    except ValueError as error:
        raise ConfigError(f"--listen: {error}.") from None
    shell = config.tables.shell
    hidden = [config.data_dir, *config.files]
    executor = LocalExecutor(shell, sandbox=shell.sandbox, create_cwd=True, hidden=hidden)

    def ready(url: str) -> None:
        print(f"Serving tools in {root} at {url}", file=sys.stderr, flush=True)

    async def serve() -> None:
        serving = asyncio.create_task(
            serve_tools(executor, root=root, host=host, port=port, token=token, ready=ready)
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    root = root.resolve()
    asyncio.run(serve())
