from dataclasses import replace

import pytest

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import (
    Attachment,
    Upload,
)


@pytest.mark.parametrize(
    ("name", "shown"), [("résumé 1.csv", "résumé 1.csv"), ("a\r\nb.txt", "a__b.txt")]
)
async def test_a_file_is_posted_in_its_topic(telegram, adapter, group, place, name, shown):
    topic = await telegram.thread(group)
    await adapter.upload(replace(place, thread=topic.thread), Upload(name, b"\x00\xff"))
    assert [(p.chat, p.file) for p in telegram.posted] == [(topic, Upload(shown, b"\x00\xff"))]


async def test_an_oversized_upload_is_rejected_without_a_call(telegram, adapter, place):
    with pytest.raises(Rejected, match="50 MB"):
        await adapter.upload(place, Upload("big.bin", bytes(50 * 2**20 + 1)))
    assert telegram.calls == []


@pytest.mark.parametrize(("size", "calls"), [(1000, []), (None, ["other"]), (1, ["other"])])
async def test_a_download_stops_at_the_limit_whatever_size_was_claimed(
    telegram, adapter, inbox, member, group, size, calls
):
    await telegram.say(member, group, "", files=[Upload("a.bin", bytes(1000))])
    (file,) = (await inbox.next()).attachments
    with pytest.raises(Rejected, match="larger than 999 bytes"):
        await adapter.download(replace(file, size=size), limit=999)
    assert telegram.calls == calls


async def test_files_that_telegram_will_not_carry_give_the_reason(telegram, adapter, place):
    with pytest.raises(Rejected, match="no empty file"):
        await adapter.upload(place, Upload("empty.txt", b""))
    large = Attachment(name="a.pdf", media_type="application/pdf", size=21 * 2**20, ref="a")
    with pytest.raises(Rejected, match="up to 20 MB"):
        await adapter.download(large, limit=2**30)
    assert telegram.calls == []
