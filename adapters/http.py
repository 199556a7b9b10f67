"""Finds the proxy for an adapter's HTTP client, and keeps its downloads within a limit."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Attachment


def proxy_for(url: str) -> str | None:
    """Finds the environment's proxy. aiohttp's `trust_env` would use a thread on every request."""
    server = urlsplit(url)
    return None if proxy_bypass(server.netloc) else getproxies().get(server.scheme)


def check_size(file: Attachment, size: int | None, limit: int) -> None:
    if (size or 0) > limit:
        raise Rejected(f"The file {file.name!r} is larger than {limit:,} bytes.")


async def read_within(response: aiohttp.ClientResponse, file: Attachment, limit: int) -> bytes:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        check_size(file, len(data), limit)
    return bytes(data)
