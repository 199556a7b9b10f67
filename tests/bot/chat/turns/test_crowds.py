"""What a bot shows while very many chats wait for it."""

import asyncio
import time

from trunkline.bot.testing import Reply, until


async def test_a_crowd_gets_its_previews_spaced_out_and_all_its_answers(rig, telegram, model):
    server, release = telegram.server, asyncio.Event()
    people = [server.person(f"person {n}") for n in range(80)]
    model.default = lambda _: Reply("Done.", hold=release)
    await rig.start(adapters={"telegram": {"allow": ["*"]}})
    began = time.monotonic()
    for person in people:
        await telegram.tell(person, server.direct(person), "Take your time.")
    await until(lambda: server.calls.count("edit") >= len(people))
    assert time.monotonic() - began >= len(people) / 50
    release.set()
    await until(lambda: sum(post.text == "Done." for post in server.posted) == len(people))
