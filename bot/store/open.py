"""Chooses a back end by its URL, and imports only that one."""

from trunkline.bindings.paths import from_home
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import BackEnd

SQLITE = "sqlite:///"
REDIS = ("redis://", "rediss://", "redis+sentinel://")


def open_store(url: str, prefix: str = "trunkline:") -> BackEnd:
    """Make the back end for a URL, to enter with `async with`. `prefix` is for Redis's keys."""
    if url.lower().startswith(SQLITE) and url[len(SQLITE) :]:
        from trunkline.bot.store.sqlite.store import SqliteStore

        return SqliteStore(from_home(url[len(SQLITE) :]))
    if url.lower().startswith(REDIS):
        from trunkline.bot.store.redis.store import RedisStore

        return RedisStore(url, prefix)
    raise StoreError(f"A store's URL starts with one of {', '.join((SQLITE, *REDIS))}.")
