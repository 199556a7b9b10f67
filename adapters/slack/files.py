"""Downloads the files that people attach, and uploads ours."""

from urllib.parse import urlsplit

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.http import check_size, read_within
from trunkline.adapters.messages import Attachment, Place, Upload
from trunkline.adapters.slack.errors import from_status, translated
from trunkline.adapters.slack.incoming import BY_ID

FILE_HOSTS = (".slack.com", ".slack-gov.com")
TRANSFER = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=30)


async def fetch(
    session: aiohttp.ClientSession, client: AsyncWebClient, file: Attachment, limit: int
) -> bytes:
    """The file's content, read with the client's token."""
    check_size(file, file.size, limit)
    url = file.ref
    if url.startswith(BY_ID):
        url = (await client.files_info(file=url.removeprefix(BY_ID)))["file"].get("url_private", "")
    if not _is_slacks(url, client.base_url):
        raise Rejected(f"Slack does not hold {file.name} itself, or does not show it to the bot.")
    headers = {"Authorization": f"Bearer {client.token}"}  # aiohttp drops it on leaving the host
    async with session.get(url, headers=headers, proxy=client.proxy, timeout=TRANSFER) as response:
        if response.status == 404:
            raise Rejected(f"Slack no longer has {file.name}.")
        if response.status != 200:
            raise from_status(response.status, response.headers)
        # The sign-in page is at the end of a redirect, even where the file is HTML too.
        if response.content_type == "text/html" and (
            response.history or file.media_type != "text/html"
        ):
            raise Rejected(
                f"Slack sent its sign-in page in place of {file.name}. "
                "Give the app the scope files:read, and install it again."
            )
        return await read_within(response, file, limit)


async def share(
    adapter: str, session: aiohttp.ClientSession, client: AsyncWebClient, place: Place, file: Upload
) -> None:
    """Post a file. The SDK's one call would hide whether a failure came before it was shown."""
    if not file.data:
        raise Rejected(f"Slack takes no empty file, and {file.name} is empty.")
    try:
        with translated(adapter):
            slot = await client.files_getUploadURLExternal(
                filename=file.name, length=len(file.data)
            )
            async with session.post(
                slot["upload_url"], data=file.data, proxy=client.proxy, timeout=TRANSFER
            ) as response:
                if response.status != 200:
                    raise from_status(response.status, response.headers)
    except OutcomeUnknown as error:
        raise TryLater(str(error)) from None
    with translated(adapter):
        await client.files_completeUploadExternal(
            files=[{"id": slot["file_id"], "title": file.name}],
            channel_id=place.channel,
            thread_ts=place.thread,
        )


def _is_slacks(url: str, api_url: str) -> bool:
    """A file that is linked from another service has that service's URL, which gets no token."""
    file, api = urlsplit(url), urlsplit(api_url)
    if (file.scheme, file.netloc) == (api.scheme, api.netloc):
        return True
    return file.scheme == "https" and (file.hostname or "").endswith(FILE_HOSTS)
