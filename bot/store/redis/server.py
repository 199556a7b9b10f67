"""Reads a Redis URL, finds and checks the primary, and listens for its wake-ups."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any
from urllib.parse import parse_qsl, unquote

from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection
from redis.asyncio.sentinel import Sentinel

from trunkline.bindings.values import value_class
from trunkline.bot.errors import StoreError

logger = logging.getLogger(__name__)

_URL = re.compile(
    r"(?P<scheme>[^:]+)://((?P<user>[^:/?#]*)(:(?P<password>[^/?#]*))?@)?(?P<hosts>[^/?#@]+)"
    r"(?P<path>/[^?#@]*)?(\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"(?:([\w.-]+)|\[([0-9a-fA-F:.]+)\])(?::([0-9]{1,5}))?")
_SENTINEL = "redis+sentinel"
_FORMS = {
    "redis": "redis://[[user]:password@]host[:port][/db]",
    "rediss": "rediss://[[user]:password@]host[:port][/db]",
    _SENTINEL: "redis+sentinel://[[user]:password@]host:port,host:port/service[/db]",
}
_OPTIONS = {
    "redis": ("timeout",),
    "rediss": ("timeout", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"),
    _SENTINEL: ("timeout", "sentinel_password"),
}
FAILURES = (exceptions.RedisError, OSError)
"""All that talking to Redis can raise. `TimeoutError` is an `OSError`."""
_FOLLOW_SECONDS = 0.5
_RETRY_SECONDS = 0.25


@value_class(kw_only=True)
class RedisUrl:
    name: str
    """The URL without its user, password and options."""
    hosts: tuple[tuple[str, int], ...]
    service: str | None
    """With a service, the hosts are Sentinels."""
    db: int
    tls: Mapping[str, str] | None
    timeout: float
    """Seconds of silence after which a connection is given up."""
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    sentinel_password: str | None = field(repr=False)


def read_url(url: str) -> RedisUrl:
    scheme = url.partition(":")[0].lower()
    malformed = StoreError(
        f"The store's URL should read {_FORMS[scheme]}. In a password, write / ? # % as "
        "%2F %3F %23 %25."
    )
    if not (parts := _URL.fullmatch(url)):
        raise malformed
    sentinel = scheme == _SENTINEL
    service = "/(?P<service>[^/]+)" if sentinel else "(?P<service>)"
    path = re.fullmatch(service + "(/(?P<db>[0-9]{1,5}))?/?", parts["path"] or "")
    hosts = [_host(each, 26379 if sentinel else 6379) for each in parts["hosts"].split(",")]
    if not path or not all(hosts) or (len(hosts) > 1 and not sentinel):
        raise malformed
    options = dict(parse_qsl((parts["query"] or "").replace("+", "%2B"), keep_blank_values=True))
    if not set(options) <= set(_OPTIONS[scheme]):
        raise StoreError(f"A {scheme} URL takes only these options: {', '.join(_OPTIONS[scheme])}.")
    timeout = options.pop("timeout", "3")
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", timeout) or not float(timeout):
        raise StoreError("The timeout in the store's URL should be a number of seconds, such as 3.")
    return RedisUrl(
        name=f"{scheme}://{parts['hosts']}{path[0]}",
        hosts=tuple(filter(None, hosts)),
        service=unquote(path["service"]) or None,
        db=int(path["db"] or 0),
        tls=options if scheme == "rediss" else None,
        timeout=float(timeout),
        username=unquote(parts["user"] or "") or None,
        password=unquote(parts["password"] or "") or None,
        sentinel_password=options.get("sentinel_password"),
    )


def _host(text: str, default_port: int) -> tuple[str, int] | None:
    if not (host := _HOST.fullmatch(text)):
        return None
    port = int(host[3] or default_port)
    return (host[1] or host[2], port) if 0 < port < 65536 else None


class Server:
    """Connects to the one Redis that takes writes, wherever it is at present."""

    def __init__(self, url: RedisUrl) -> None:
        self.url = url
        self.is_durable = True
        """Whether each write also went to a file or a replica, when it was last vetted."""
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
        """Keep asking the Sentinels where the primary is.

        After a failover the old primary may take writes for many seconds, and lose them all.
        """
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
        """Refuse a server that could lose data. It goes by INFO, as hosts often disable CONFIG."""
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
        self.is_durable = (info.get("aof_enabled"), info.get("connected_slaves")) != ("0", "0")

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


async def listen(server: Server, channel: str, sender: str, wake: Callable[[], None]) -> None:
    """Call `wake` whenever another process leaves work. A lost call costs one heartbeat's wait."""
    reported = False
    while True:
        try:
            connection = await server.connect()
            try:
                await _ask(server, connection, "SUBSCRIBE", channel)
                reported = False
                wake()  # for whatever was published while nobody listened
                await _relay(server, connection, sender.encode(), wake)
            finally:
                await connection.disconnect(nowait=True)
        except FAILURES as error:
            if not reported:
                logger.warning("%s Subscribing to its wake-ups again.", server.explain(error))
            reported = True
            await asyncio.sleep(_RETRY_SECONDS)


async def _relay(
    server: Server, connection: Connection, sender: bytes, wake: Callable[[], None]
) -> None:
    while server.is_current(connection):
        heard = await connection.read_response(timeout=server.url.timeout)
        heard = heard or await _ask(server, connection, "PING")  # is it quiet, or gone?
        if heard[0] == b"message" and heard[2] != sender:
            wake()


async def _ask(server: Server, connection: Connection, *command: str) -> list[bytes]:
    async with asyncio.timeout(server.url.timeout):
        await connection.send_command(*command)
        return list(await connection.read_response())
