"""Downloads the files that people attach, and uploads ours."""

import io
import re

import aiohttp
import discord

from trunkline.adapters.discord.errors import from_network, raise_if_passing
from trunkline.adapters.discord.outgoing import channel_of, forum_at, new_post
from trunkline.adapters.discord.sdk import Rest
from trunkline.adapters.errors import Rejected
from trunkline.adapters.http import check_size, read_within
from trunkline.adapters.messages import Attachment, Place, Upload

DOWNLOAD_SECONDS = 60


def session(proxy: str | None) -> aiohttp.ClientSession:
    """Open an HTTP session for downloads, whose links are signed and get no token."""
    timeout = aiohttp.ClientTimeout(total=DOWNLOAD_SECONDS)
    return aiohttp.ClientSession(proxy=proxy, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


async def download(session: aiohttp.ClientSession, attachment: Attachment, limit: int) -> bytes:
    """Fetch a file within a size limit, which the SDK's own download lacks."""
    check_size(attachment, attachment.size, limit)
    try:
        async with session.get(attachment.ref) as response:
            await raise_if_passing(response)
            if response.status != 200:
                raise Rejected(f"Discord no longer serves the file {attachment.name!r}.")
            if response.content_type == "text/html" and "html" not in attachment.media_type:
                raise Rejected(f"A web page came in place of the file {attachment.name!r}.")
            return await read_within(response, attachment, limit)
    except (aiohttp.ClientError, OSError) as error:
        raise from_network(error) from None


async def upload(rest: Rest, place: Place, file: Upload) -> None:
    name = re.sub(r'[\x00-\x1f\x7f"\\/]', "_", file.name) or "file"  # it goes into a header
    forum = await forum_at(rest, place)
    attached = discord.File(io.BytesIO(file.data), name)
    await rest.send_file(channel_of(place), attached, new_post(forum, name) if forum else None)
