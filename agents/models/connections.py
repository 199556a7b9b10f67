"""Holds the HTTP client that all of a catalog's models share."""

import asyncio
import math
import os
from functools import lru_cache
from typing import TYPE_CHECKING

from trunkline.agents.models.errors import ModelError

if TYPE_CHECKING:
    import ssl

    import httpx


class Connections:
    """Makes the client on first use, and closes it."""

    def __init__(self) -> None:
        self.released_at = -math.inf
        """When a connection last went back to the pool, on the monotonic clock."""
        self._client: httpx.AsyncClient | None = None
        self._making = asyncio.Lock()

    async def client(self) -> "httpx.AsyncClient":
        async with self._making:
            if self._client is None:
                self._client = await asyncio.to_thread(_make)  # it reads the certificates
        return self._client

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()


@lru_cache(maxsize=1)
def _trust(*variables: str | None) -> "ssl.SSLContext":
    """Read the certificates, once: that takes longer than a short run does."""
    import httpx

    return httpx.create_ssl_context()


def _make() -> "httpx.AsyncClient":
    import httpx
    from httpx_aiohttp import HttpxAiohttpClient

    class NoCookies(httpx.Cookies):
        def extract_cookies(self, response: httpx.Response) -> None:
            """Keep none, as every model and key shares this client."""

    class Client(HttpxAiohttpClient):
        cookies = NoCookies()  # type: ignore[override]  # httpx would parse each response

    try:
        return Client(
            verify=_trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
            # Each stream holds a connection. Idle ones go before uvicorn's 5 s would drop them.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
        )
    except (ValueError, OSError, httpx.InvalidURL) as error:
        raise ModelError(
            "No model can be reached, because a proxy variable, SSL_CERT_FILE or SSL_CERT_DIR "
            "is wrong.",
            detail=type(error).__name__,  # its text may quote a proxy's password
        ) from None
