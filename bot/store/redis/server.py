"""Finding the primary, connecting to it, and judging whether it can be trusted with the data."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection
from redis.asyncio.sentinel import Sentinel

from trunkline.bot.errors import StoreError
from trunkline.bot.store.redis.url import RedisUrl

logger = logging.getLogger(__name__)

FAILURES = (exceptions.RedisError, OSError)
"""All that talking to Redis can raise. `TimeoutError` is an `OSError`."""

_FOLLOW_SECONDS = 0.5


class Server:
    """The one Redis that takes writes, wherever it is at present."""

    def __init__(self, url: RedisUrl) -> None:
        self.url = url
        self._primary = url.hosts[0]
        self._sentinels = Sentinel(
            url.hosts if url.service else (),
            sentinel_kwargs={
                "password": url.sentinel_password,
                "socket_timeout": url.timeout / len(url.hosts),
                "socket_connect_timeout": url.timeout / len(url.hosts),
                "protocol": 2,
            },
        )

    async def connect(self) -> Connection:
        url = self.url
        await self._ask_sentinels()
        settings: dict[str, Any] = {
            "host": self._primary[0],
            "port": self._primary[1],
            "db": url.db,
            "username": url.username,
            "password": url.password,
            "protocol": 2,
            "socket_timeout": None,  # the callers set one deadline for a whole exchange
            "socket_connect_timeout": None,
            "driver_info": None,
        }
        if url.tls is None:
            connection = Connection(**settings)
        else:
            connection = SSLConnection(**{**settings, **url.tls})
        async with asyncio.timeout(url.timeout):
            await connection.connect()  # type: ignore[no-untyped-call]
        return connection

    def is_current(self, connection: Connection) -> bool:
        return connection.is_connected and (connection.host, connection.port) == self._primary

    async def follow(self) -> None:
        """After a failover the old primary may take writes for many seconds, and lose them all."""
        while self.url.service:
            await asyncio.sleep(_FOLLOW_SECONDS)
            try:
                await self._ask_sentinels()
            except FAILURES as error:  # if it matters, the next connection reports it
                logger.debug("%s", self.explain(error))

    async def close(self) -> None:
        await self._sentinels.aclose()

    def explain(self, error: Exception) -> StoreError:
        match error:
            case StoreError():
                return error
            case exceptions.AuthenticationError():
                cause = "it refused the user or the password, or needs one. Check the URL"
            case exceptions.OutOfMemoryError():
                cause = "it is out of memory. Raise its maxmemory"
            case TimeoutError() | exceptions.TimeoutError():
                cause = f"it was silent for {self.url.timeout:g} s"
            case _:
                cause = str(error).rstrip(".")
                if self.url.password:  # Redis quotes the arguments of a command that it lacks
                    cause = cause.replace(self.url.password, "[password]")
                if isinstance(error, exceptions.ConnectionError):
                    cause += ". Check the URL, and that Redis is running"
        return StoreError(f"The store {self.url.name} failed: {cause}.")

    def vet(self, info: Mapping[str, str]) -> None:
        """It goes by INFO, since hosted servers often disable CONFIG."""
        store = f"The store {self.url.name}"
        version, policy = info.get("redis_version", "0"), info.get("maxmemory_policy")
        if int(version.partition(".")[0]) < 7:  # Valkey says 7.2 here, whatever its own version
            raise StoreError(f"{store} is Redis {version}, and Trunkline needs 7.0 or later.")
        if info.get("redis_mode", info.get("server_mode")) == "sentinel":  # Valkey has the latter
            raise StoreError(f"{store} is a Sentinel. Write redis+sentinel://HOST:PORT/SERVICE.")
        if info.get("cluster_enabled") == "1":
            raise StoreError(f"{store} is a Redis Cluster, which Trunkline cannot use.")
        if not policy:
            raise StoreError(
                f"{store} does not give its maxmemory_policy in INFO, so it may delete messages "
                "and spend. Trunkline needs a server that says noeviction there."
            )
        if policy != "noeviction":
            raise StoreError(
                f"{store} has maxmemory-policy {policy}, which lets Redis delete messages and "
                "spend. Set maxmemory-policy to noeviction."
            )
        if info.get("role") != "master":
            raise exceptions.ReadOnlyError("it is a read-only replica")

    async def _ask_sentinels(self) -> None:
        if not (service := self.url.service):
            return
        try:
            self._primary = await self._sentinels.discover_master(service)
        except exceptions.RedisError:  # its text describes the clients, with their settings
            raise exceptions.ConnectionError(
                f"no Sentinel named a working primary for {service}. They may be choosing one, "
                "be out of reach, or need ?sentinel_password="
            ) from None


def read_info(reply: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in reply.decode(errors="replace").splitlines())
    return {name: value for name, _, value in lines}
