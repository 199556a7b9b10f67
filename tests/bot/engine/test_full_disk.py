"""A bot on SQLite whose files cannot grow."""

import asyncio
import resource

import pytest

from trunkline.bot.testing import Reply, until


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="This needs Linux's prlimit.")
async def test_on_a_full_disk_nothing_is_acknowledged_and_then_all_is_answered(
    rig, slack, telegram, model
):
    process = await rig.spawn("serve", stderr=asyncio.subprocess.PIPE)
    await rig.connected()
    model.script(Reply("first half, second half", hold=(hold := asyncio.Event())))
    answer = await slack.ask(slack.owner, slack.direct(slack.owner), "go", "first half")

    room = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, room[1]))
    hold.set()
    acknowledgements = []
    for team in (slack, telegram):
        said = await team.tell(team.member, team.direct(team.member), "while full")
        acknowledgements.append(asyncio.create_task(team.server.acknowledged(said)))
    acknowledged, _ = await asyncio.wait(acknowledgements, timeout=2)
    assert not acknowledged
    assert (slack.server.posted, telegram.server.posted) == ([answer], [])

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, room)
    await asyncio.gather(*acknowledgements)
    for team in (slack, telegram):
        await team.server.shown("You said: while full")
    await until(lambda: answer.text == "first half, second half")
    assert len(model.requests) == 3
    process.terminate()
    log = (await process.communicate())[1].decode()
    assert log.count("Nothing is lost") == 1, log
    assert "disk I/O error" in log
