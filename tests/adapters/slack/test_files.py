"""Uploads and downloads."""

from dataclasses import replace

import pytest

from trunkline.adapters.errors import (
    OutcomeUnknown,
    Rejected,
    TryLater,
)
from trunkline.adapters.messages import Upload
from trunkline.bot.testing.platform import Fault
from trunkline.bot.testing.slack import LoopbackSlack


@pytest.fixture
async def picture(slack, adapter, inbox, member):
    await slack.say(member, slack.direct(member), "", files=[Upload("a.png", b"0123456789")])
    return (await inbox.next()).attachments[0]


async def test_a_file_is_posted_in_its_thread(slack, adapter, channel, place):
    thread = await slack.thread(channel)
    file = Upload("résumé.bin", bytes(range(256)))
    await adapter.upload(replace(place, thread=thread.thread), file)
    assert [(p.file, p.chat) for p in slack.posted] == [(file, thread)]


async def test_a_download_is_held_to_its_limit_whatever_size_is_claimed(adapter, picture):
    assert (picture.name, picture.media_type) == ("a.png", "image/png")
    assert await adapter.download(picture, 10) == b"0123456789"
    for size in (10, 1, None):
        with pytest.raises(Rejected, match="larger than 9 bytes"):
            await adapter.download(replace(picture, size=size), 9)


async def test_the_sign_in_page_is_not_taken_for_the_file(slack, adapter, picture):
    slack.missing_scopes.add("files:read")
    for media_type in ("image/png", "text/html"):
        with pytest.raises(Rejected, match="files:read"):
            await adapter.download(replace(picture, media_type=media_type), 1000)


async def test_a_file_on_another_host_is_not_fetched(adapter, picture):
    async with LoopbackSlack() as elsewhere:
        for ref in (f"{elsewhere.url}/api/auth.test", ""):
            with pytest.raises(Rejected, match="does not hold"):
                await adapter.download(replace(picture, ref=ref), 1000)
        assert elsewhere.calls == []


async def test_a_file_that_slack_withholds_is_asked_for_and_a_deleted_one_is_named(
    slack, adapter, inbox, member, picture
):
    [file] = slack.workspace.files
    stubs = [{"id": file, "file_access": "check_file_info"}, {"id": "F9", "mode": "tombstone"}]
    slack.post(slack.direct(member), {"user": member.id, "text": "see", "files": stubs})
    withheld, deleted = (await inbox.next()).attachments
    assert await adapter.download(withheld, 10) == b"0123456789"
    with pytest.raises(Rejected, match="F9"):
        await adapter.download(deleted, 10)
    slack.workspace.files.clear()
    with pytest.raises(Rejected, match=r"no longer has a\.png"):
        await adapter.download(picture, 10)


async def test_an_upload_is_in_doubt_only_once_it_may_be_showing(slack, adapter, place):
    file = Upload("a.log", b"a")
    slack.fail("other", Fault("server_error"))
    with pytest.raises(TryLater):
        await adapter.upload(place, file)
    with pytest.raises(Rejected, match=r"b\.log is empty"):
        await adapter.upload(place, Upload("b.log", b""))
    assert slack.posted == []
    slack.fail("upload", Fault("cut_after"))
    with pytest.raises(OutcomeUnknown):
        await adapter.upload(place, file)
    assert [posted.file for posted in slack.posted] == [file]
