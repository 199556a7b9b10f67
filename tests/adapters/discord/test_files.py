"""Uploads and downloads."""

import pytest

from trunkline.adapters.errors import Rejected
from trunkline.adapters.messages import Upload


async def test_a_file_is_fetched_without_the_token_and_within_the_limit(
    discord, adapter, inbox, member, channel
):
    await discord.say(member, channel, "", files=[Upload("chart.png", b"12345")])
    (file,) = (await inbox.next()).attachments
    assert (file.name, file.media_type, file.size) == ("chart.png", "image/png", 5)
    assert await adapter.download(file, 5) == b"12345"
    assert discord.refusals == []
    with pytest.raises(Rejected, match="larger than 4 bytes"):
        await adapter.download(file, 4)
    discord.world.files.update(dict.fromkeys(discord.world.files, b"more than was declared"))
    with pytest.raises(Rejected, match="larger than 5 bytes"):
        await adapter.download(file, 5)
    discord.world.files.update(dict.fromkeys(discord.world.files, b"<!DOCTYPE html>Sign in"))
    with pytest.raises(Rejected, match="A web page came in place"):
        await adapter.download(file, 500)
    discord.world.files.clear()
    with pytest.raises(Rejected, match="no longer serves"):
        await adapter.download(file, 5)


async def test_a_file_is_uploaded_under_a_safe_name_and_within_the_limit(discord, sender, place):
    await sender.upload(place, Upload('é "1"\r\n.txt', b"data"))
    assert discord.posted[0].file == Upload("é _1___.txt", b"data")
    with pytest.raises(Rejected, match="too large"):
        await sender.upload(place, Upload("big.bin", bytes(20 * 2**20 + 1)))
