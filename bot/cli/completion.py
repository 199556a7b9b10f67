"""Completes session IDs when Tab is pressed. It reads a few keys, and loads no agent or plugin."""

import os
import re
import threading
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from trunkline.bot.config.load import Config
    from trunkline.bot.store.protocol import Records

MOST = 100
SECONDS = 2

_ASKED = "_TRUNKLINE_COMPLETE"
_HEAD = "_TRUNKLINE_COMPLETE_HEAD"
"""The start of the ID, which bash has cut off the word that it is completing."""


def complete_session(context: typer.Context, incomplete: str) -> list[str]:
    """List the IDs that start with what was typed. With no config or store, it offers nothing."""
    import asyncio

    from trunkline.bindings.errors import TrunklineError
    from trunkline.bot.store.open import SQLITE, open_store

    head = os.environ.get(_HEAD, "")

    async def look() -> list[str]:
        config = _read(context.params.get("config") or context.find_root().params["config"])
        if config.store_url.startswith(SQLITE) and not config.store_file.exists():
            return []
        async with open_store(config.store_url, config.tables.store.prefix) as store:
            return await _starting_with(store, head + incomplete)

    # The thread that waits for a locked SQLite file cannot be cancelled, and the shell waits too.
    give_up = threading.Timer(SECONDS, os._exit, [0])
    give_up.start()
    try:
        return [id.removeprefix(head) for id in asyncio.run(look())]
    except (TrunklineError, UnicodeError):
        return []  # a message would land in the middle of the command; running it will say why
    finally:
        give_up.cancel()


def _read(file: str | None) -> "Config":
    """Read the config. The features are slow to import, so first try without their tables."""
    from trunkline.bindings.errors import ConfigError
    from trunkline.bot.config.load import read_config

    try:
        return read_config(file, None, ())
    except ConfigError:
        from trunkline.bot.app.assembly import load_config

        return load_config(file)


async def _starting_with(records: "Records", typed: str) -> list[str]:
    from trunkline.bot.services.sessions import SUMMARIES

    prefix = SUMMARIES.key(typed)
    keys = list(await records.scan(prefix, limit=MOST))
    if len(keys) == MOST:
        # A shell types what all offers share, so offer the ID that parts from these the soonest.
        shared = os.path.commonprefix(keys)  # noqa: RUF071 (they are not paths)
        for length in range(len(prefix) + 1, len(shared) + 1):
            if beyond := await records.scan(prefix, f"{shared[:length]}\x7f", limit=1):
                keys += beyond
                break
    return [key.removeprefix(SUMMARIES.prefix) for key in keys]


def rejoin_bash_words() -> None:
    """Join the words that bash has split at : and @, as most IDs have. Call it before the app."""
    if os.environ.get(_ASKED) != "complete_bash":
        return
    pieces = os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
    *words, last = re.sub(r"\n([:@])(?:\n(?=.))?", r"\1", "\n".join(pieces)).split("\n")
    if pieces[-1] != last:
        # Readline replaces what follows a colon, but it replaces an @ as well.
        cut = last.rindex("@") if "@" in pieces[-2:] else last.rfind(":") + 1
        os.environ[_HEAD], last = last[:cut], last[cut:]
    os.environ["COMP_WORDS"], os.environ["COMP_CWORD"] = "\n".join([*words, last]), str(len(words))
