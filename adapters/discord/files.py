"""Files to and from Discord."""

import io
import re

import aiohttp
import discord
from discord.http import handle_message_parameters
from discord.utils import MISSING

from trunkline.adapters.discord import threads
from trunkline.adapters.discord.errors import from_network, raise_if_passing
from trunkline.adapters.discord.sdk import Client
from trunkline.adapters.discord.sent import channel_of
from trunkline.adapters.errors import Rejected
from trunkline.adapters.http import check_size, read_within
from trunkline.adapters.messages import Attachment, Place, Upload

DOWNLOAD_SECONDS = 60


def session(proxy: str | None) -> aiohttp.ClientSession:
    """For downloads, whose links are signed and get no token."""
    timeout = aiohttp.ClientTimeout(total=DOWNLOAD_SECONDS)
    return aiohttp.ClientSession(proxy=proxy, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


async def upload(client: Client, place: Place, file: Upload) -> None:
    name = re.sub(r'[\x00-\x1f\x7f"\\/]', "_", file.name) or "file"  # it goes into a header
    forum = await threads.forum_at(client, place)
    post = threads.new_post(forum, name) if forum else MISSING
    attached = discord.File(io.BytesIO(file.data), name)
    with handle_message_parameters(file=attached, channel_payload=post) as parameters:
        if forum:
            await client.http.start_thread_in_forum(place.channel, params=parameters)
        else:
            await client.http.send_message(channel_of(place), params=parameters)


async def download(session: aiohttp.ClientSession, attachment: Attachment, limit: int) -> bytes:
    """The SDK's own download has no size limit."""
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
