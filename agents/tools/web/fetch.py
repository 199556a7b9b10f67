"""Fetches a URL through the address guard, and turns the answer into what a model can read."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address
from pathlib import Path

import aiohttp
from yarl import URL

from trunkline.agents.executors.process import python
from trunkline.agents.media import media_type, sniff
from trunkline.agents.tools.tool import ToolError, ToolOutput
from trunkline.agents.tools.web.guard import normalise, permits
from trunkline.agents.tools.web.settings import WebSettings
from trunkline.bindings.values import value_class

MAX_BYTES = 5 * 2**20
MAX_REDIRECTS = 10
_CONVERTER = Path(__file__).with_name("convert.py")
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; Trunkline)",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
}


@value_class
class _Page:
    url: URL
    content_type: str
    charset: str | None
    body: bytes


async def fetch(url: URL, settings: WebSettings, converters: asyncio.Semaphore) -> ToolOutput:
    """Get what is at a normalised URL. `converters` bounds the HTML conversions at once."""
    try:
        async with asyncio.timeout(settings.timeout):
            page = await _download(url, settings)
            output = await _present(page, converters)
    except TimeoutError:
        raise ToolError(f"Fetching {url} took over {settings.timeout:g} s, the limit.") from None
    if page.url == url:
        return output
    return ToolOutput(f"[Redirected to {page.url}]\n\n{output.text}", files=output.files)


async def _download(start: URL, settings: WebSettings) -> _Page:
    url = start
    for _ in range(MAX_REDIRECTS + 1):
        async with _get(url, settings) as response:
            if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                url = normalise(response.headers["Location"], base=url)
            elif response.status >= 300:
                raise ToolError(f"{url} answered with HTTP status {response.status}.")
            else:
                body = await read_body(response)
                return _Page(url, response.content_type, response.charset, body)
        if not settings.follow_redirects:
            raise ToolError(f"{start} redirects to {url}. Fetch that URL to go on.")
    raise ToolError(f"{start} redirects more than {MAX_REDIRECTS} times.")


@asynccontextmanager
async def _get(url: URL, settings: WebSettings) -> AsyncIterator[aiohttp.ClientResponse]:
    refused: list[str] = []

    def guarded_socket(target: aiohttp.AddrInfoType) -> socket.socket:
        # This sees the very address that is dialled, so no second DNS answer can differ from it.
        family, kind, protocol, _, (address, *_) = target
        if not permits(url.host or "", ip_address(address), settings.allow_private):
            refused.append(str(address))
            raise PermissionError("not a public address")
        return socket.socket(family, kind, protocol)

    connector = aiohttp.TCPConnector(socket_factory=guarded_socket)
    try:
        async with (
            # A proxy from the environment would dial for us, out of the guard's sight.
            aiohttp.ClientSession(connector=connector, trust_env=False) as session,
            session.get(
                url,
                headers=_HEADERS,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(),
                max_field_size=2**16,  # some sites' security policies exceed the default
            ) as response,
        ):
            yield response
    except (aiohttp.ClientError, UnicodeError) as error:
        if refused and isinstance(error, aiohttp.ClientConnectorError):
            raise ToolError(
                f"{url.host} is not a public address, so it is not fetched. "
                "The bot's operator can list it in web.allow_private."
            ) from None
        raise ToolError(f"{url} could not be fetched: {error}") from None


async def _present(page: _Page, converters: asyncio.Semaphore) -> ToolOutput:
    if media_type(page.body):
        file = sniff(page.url.name or str(page.url.host), page.body)
        return ToolOutput(f"{file.name} is attached ({file.media_type}).", files=(file,))
    if page.content_type in ("text/html", "application/xhtml+xml"):
        async with converters:
            text = await _markdown(page)
    else:
        try:
            text = page.body.decode(page.charset or "utf-8", "replace").removeprefix("\ufeff")
        except (LookupError, ValueError):
            raise ToolError(f"{page.url} is in an unknown encoding, {page.charset!r}.") from None
        if "\0" in text:
            raise ToolError(
                f"{page.url} is {page.content_type}, not text, a PDF, or a PNG, JPEG, GIF or WebP."
            )
    return ToolOutput(text if text.strip() else "The page has no text.")


async def _markdown(page: _Page) -> str:
    # A process, not a thread: some markup takes the parser minutes, and a thread cannot be ended.
    argv = ("-P", _CONVERTER, str(page.url), page.charset or "")
    async with python(*argv, stderr=asyncio.subprocess.PIPE, start_new_session=True) as process:
        text, errors = await process.communicate(page.body)
    if process.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise ToolError(f"The HTML of {page.url} could not be converted. {cause}".strip())
    return text.decode()


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Return the decompressed body. aiohttp inflates only as far as we read, so the limit holds."""
    too_large = ToolError(f"The answer from {response.url.host} is over 5 MiB, the limit.")
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)
