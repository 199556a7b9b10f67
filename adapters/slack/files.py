"""Downloads the files that people attach, and uploads ours, which the Web API does not carry."""

from urllib.parse import urlsplit

import aiohttp

from trunkline.adapters.errors import Rejected, repeatable
from trunkline.adapters.http import check_size, read_within
from trunkline.adapters.messages import Attachment, Place, Upload
from trunkline.adapters.slack.errors import from_status, translated
from trunkline.adapters.slack.incoming import BY_ID
from trunkline.adapters.slack.people import is_person
from trunkline.adapters.slack.sdk import Client

FILE_HOSTS = (".slack.com", ".slack-gov.com")
TRANSFER = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=30)


async def download(client: Client, file: Attachment, limit: int) -> bytes:
    check_size(file, file.size, limit)
    url = file.ref
    if url.startswith(BY_ID):
        found = await client.files_info(file=url.removeprefix(BY_ID))
        url = found["file"].get("url_private", "")
    if not _is_slacks(url, client.base_url):
        raise Rejected(f"Slack does not hold {file.name} itself, or does not show it to the bot.")
    token = {"Authorization": f"Bearer {client.token}"}  # aiohttp drops it on leaving the host
    request = client.session.get(url, headers=token, proxy=client.proxy, timeout=TRANSFER)
    with translated(client.adapter):
        async with request as response:
            if response.status == 404:
                raise Rejected(f"Slack no longer has {file.name}.")
            if response.status != 200:
                raise from_status(response.status, response.headers)
            # The sign-in page is at the end of a redirect, even where the file is HTML too.
            is_page = response.content_type == "text/html"
            if is_page and (response.history or file.media_type != "text/html"):
                raise Rejected(
                    f"Slack sent its sign-in page in place of {file.name}. "
                    "Give the app the scope files:read, and install it again."
                )
            return await read_within(response, file, limit)


async def upload(client: Client, place: Place, file: Upload) -> None:
    """Post a file. `files_upload_v2` would hide whether a failure came before it was shown."""
    if is_person(place.channel):
        raise Rejected("To send a person a file, the Slack app needs the scope im:write.")
    if not file.data:
        raise Rejected(f"Slack takes no empty file, and {file.name} is empty.")
    with repeatable():
        slot = await client.files_getUploadURLExternal(filename=file.name, length=len(file.data))
        await client.post(slot["upload_url"], data=file.data, timeout=TRANSFER)
    await client.files_completeUploadExternal(
        files=[{"id": slot["file_id"], "title": file.name}],
        channel_id=place.channel,
        thread_ts=place.thread,
    )


def _is_slacks(url: str, api_url: str) -> bool:
    """Whether a URL may be sent the token. A file linked from another service has its URL."""
    file, api = urlsplit(url), urlsplit(api_url)
    if (file.scheme, file.netloc) == (api.scheme, api.netloc):
        return True
    return file.scheme == "https" and (file.hostname or "").endswith(FILE_HOSTS)
