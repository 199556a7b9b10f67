"""Defines `Bot`, which takes an author's declarations, and starts and stops the whole."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Self, overload

from trunkline.adapters.platforms import any_token_variable
from trunkline.adapters.terminal.text import harmless
from trunkline.agents.tools.tool import Function, Tool, tool
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bot.app.assembly import load_config, open_bot, platforms_of
from trunkline.bot.app.restart import Port
from trunkline.bot.app.runtime import Server
from trunkline.bot.app.signals import serve_as_program
from trunkline.bot.chat.declarations.decorators import D, Declarations
from trunkline.bot.config.load import Config, adapters_from_environment


class Bot(Declarations):
    """Serves the config's platforms. Call `run`, or use `async with` in a program of your own."""

    def __init__(self, config: str | Path | None = None, *, worker: bool = False) -> None:
        """The config is read at the start. A `worker` holds no inbound connection."""
        super().__init__()
        self._file = Path(config) if config else None
        self._listen = not worker
        self._is_running = False

    @overload
    def tool(self, function: Function, /) -> Tool: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        ask: bool = False,
        read_only: bool = False,
        idempotent: bool = False,
    ) -> Callable[[Function], Tool]: ...
    def tool(
        self,
        function: Function | None = None,
        /,
        *,
        name: str | None = None,
        ask: bool = False,
        read_only: bool = False,
        idempotent: bool = False,
    ) -> Tool | Callable[[Function], Tool]:
        """Declare a tool, as `trunkline.agents.tool` does. It joins the group `plugins`."""
        declare = tool(name=name, ask=ask, read_only=read_only, idempotent=idempotent)
        return self._add(declare(function)) if function else lambda f: self._add(declare(f))

    def run(self) -> None:
        """Serve, logging to stderr, until SIGINT or SIGTERM. Then let turns finish.

        SIGHUP starts the whole program again in place, if its config and code pass a check.
        A wrong set-up ends the program with a message that names the fix.
        """
        self._as_program(lambda: serve_as_program(self._configure, self._server))

    def chat(self, *, model: str | None = None, agent: str | None = None) -> None:
        """Talk to the bot in this terminal, as `trunkline chat` does. It needs no platform."""
        from trunkline.bot.app.terminal import chat

        self._as_program(
            lambda: chat(self._file, model=model, agent=agent, declared=self._declared)
        )

    async def __aenter__(self) -> Self:
        config = self._configure()
        self._stopping, started = asyncio.Event(), asyncio.Event()

        async def serve() -> None:
            with closing(Port()) as port:
                async with self._server(config, port) as server, server.serving():
                    started.set()
                    await self._stopping.wait()

        self._serving = asyncio.create_task(serve())
        self._serving.add_done_callback(lambda _: started.set())
        try:
            await started.wait()
        except asyncio.CancelledError:
            self._serving.cancel()
            raise
        if self._serving.done():
            self._serving.result()
        self._body, self._body_cancelled = asyncio.current_task(), False
        self._serving.add_done_callback(self._cancel_body)
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Stop the bot. If it has failed, that cancelled the block, and is raised here."""
        self._stopping.set()
        if self._body and self._body_cancelled:
            self._body.uncancel()
        await self._serving

    def _cancel_body(self, _: object) -> None:
        if self._body and not self._stopping.is_set():
            self._body_cancelled = self._body.cancel()

    def _add(self, declared: D) -> D:
        if self._is_running:  # a guard that came too late would otherwise guard nothing
            raise ConfigError(f"Declare {declared.name} before the bot starts.")
        return super()._add(declared)

    def _as_program(self, main: Callable[[], None]) -> None:
        if _is_in_event_loop():
            raise ConfigError(
                'Put bot.run() and bot.chat() under `if __name__ == "__main__":`. '
                "Inside an async program, use `async with bot:`."
            )
        try:
            main()
        except TrunklineError as error:
            sys.exit(harmless(str(error)))

    def _configure(self) -> Config:
        if self._is_running:
            raise ConfigError("This bot is already running.")
        loaded = load_config(self._file)
        config = replace(loaded, adapters=loaded.adapters or adapters_from_environment())
        has_api = loaded.tables.http and loaded.tables.http.write_token
        if not (config.adapters or has_api):
            try_it = "bot.chat()" if self._declared else "`trunkline chat`"
            raise loaded.error(
                "adapters",
                f"there is no platform to serve. Set {any_token_variable()}, "
                "or add an [adapters.NAME] table to the config. "
                f"To try it in this terminal, use {try_it}.",
            )
        return config

    @asynccontextmanager
    async def _server(self, config: Config, port: Port) -> AsyncIterator[Server]:
        self._is_running, sandbox = True, config.tables.shell.sandbox
        try:
            platforms = await asyncio.to_thread(platforms_of, config)  # SDKs are slow to import
            opened = open_bot(config, platforms, sandbox=sandbox, declared=self._declared)
            async with opened as (services, extensions):
                yield Server(services, extensions, port, listen=self._listen)
        finally:
            self._is_running = False


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
