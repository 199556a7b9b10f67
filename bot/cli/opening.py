"""Opens the bot for a command: as little of it as that command needs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from trunkline.agents.log.entries import Status
from trunkline.bindings.delivery import SessionId
from trunkline.bot.app.assembly import (
    Extensions,
    build_bot,
    load_config,
    open_bot,
    open_services,
    platforms_of,
)
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.config.load import Config
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.operations.console import ServeInline
from trunkline.bot.services.services import Services
from trunkline.bot.store.open import SQLITE, open_store

P = ParamSpec("P")
T = TypeVar("T")

EXIT_CODES: dict[Status, int] = {"failed": 3, "cancelled": 4, "suspended": 5}
"""What `run` and `session invoke` exit with, for a turn that gave no answer."""


def blocking(command: Callable[P, Coroutine[object, None, T]]) -> Callable[P, T]:
    """Make an async command run on an event loop of its own when it is called."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return asyncio.run(command(*args, **kwargs))

    return run


def configure(file: Path | None) -> Config:
    """Read the config, and start logging to stderr."""
    config = load_config(file)
    log_to_stderr(config, service=False)
    return config


def services_of(file: Path | None) -> AbstractAsyncContextManager[Services]:
    """Open the services alone, for a command that needs no plugin and serves nothing.

    What is in force in a session needs `bot_of`: a pinned revision may name a plugin's tool.
    """
    return open_services(configure(file))


def bot_of(file: Path | None) -> AbstractAsyncContextManager[tuple[Services, Extensions]]:
    """Open the whole bot. A turn that is served here is confined as it would be under `serve`."""
    config = configure(file)
    return open_bot(config, sandbox=config.tables.shell.sandbox)


def platforms_named(config: Config, names: Collection[str]) -> list[Platform]:
    """Build only these adapters, since their SDKs are slow to import."""
    adapters = {name: each for name, each in config.adapters.items() if name in names}
    return platforms_of(replace(config, adapters=adapters))


def build_unopened(config: Config) -> tuple[Services, Extensions]:
    """Build a bot only to see what it has. Its store's address need not be right, or set."""
    return build_bot(config, store=open_store(f"{SQLITE}never-opened.db"))


@asynccontextmanager
async def open_for_feature(
    file: Path | None, build: Callable[[Services, ServeInline], T]
) -> AsyncIterator[T]:
    from trunkline.bot.app.serve_inline import InlineServer  # commands that only read do without

    async with bot_of(file) as (services, extensions):
        yield build(services, InlineServer(services, extensions).serving)


def history_files(extensions: Extensions, session: SessionId | None = None) -> Iterator[Path]:
    """List the features' files that keep what was typed in a session, or in any."""
    for feature in extensions.features.values():
        yield from feature.histories(session) if feature.histories else ()
