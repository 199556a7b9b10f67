"""Several processes on one store."""

import asyncio
import signal
import time

import pytest

from trunkline.bot import Bot
from trunkline.bot.testing import Call, Fault, Reply, until

WHO = """
    import asyncio, os
    from pathlib import Path
    from trunkline.agents import tool

    @tool
    async def who(seconds: float = 0) -> int:
        await asyncio.sleep(seconds)
        return os.getpid()
"""


@pytest.fixture(autouse=True)
def short_leases(rig):
    rig.write("who.py", WHO)
    rig.configure(store={"lease_seconds": 3}, bot={"plugins": ["who.py"]})


async def serve(rig, *flags):
    process = await rig.spawn("serve", *flags, stderr=asyncio.subprocess.PIPE)
    while b"Connected to" not in (line := await process.stderr.readline()):
        assert line
    return process


async def test_another_replica_takes_over_listening_when_the_listener_dies(
    rig, store, discord, telegram
):
    first = await serve(rig)
    await rig.connected()
    await rig.start()
    for team in (discord, telegram):
        await team.ask(team.member, team.channel, "one", "one")
    first.kill()
    await first.wait()
    for team in (discord, telegram):
        await team.tell(team.member, team.channel, "in the gap")
    for team in (discord, telegram):
        await team.server.shown("in the gap")
    assert len(discord.server.posted) == 2
    assert not any("409" in why or "onflict" in why for why in telegram.server.refusals)


async def test_a_worker_takes_turns_and_obeys_what_another_replica_hears(rig, store, slack, model):
    rig.configure(limits={"concurrent_turns": 1})
    worker = await serve(rig, "--worker")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(slack.server.connected(), 0.5)
    await rig.start()
    # With one slot each, two turns at once are on two replicas.
    model.default = lambda asked: (
        Reply(f"on {asked.last} and on and on and on", hold=asyncio.Event())
        if asked.messages[-1].role == "tool"
        else Reply(calls=[Call("who")])
    )
    people = (slack.member, slack.colleague)
    answers = [await slack.ask(each, slack.direct(each), "go", "on ") for each in people]
    assert sum(f"on {worker.pid} " in answer.text for answer in answers) == 1

    for each in people:
        await slack.tell(each, slack.direct(each), "/stop")
    await until(lambda: all("Stopped." in answer.text for answer in answers))


async def test_a_turn_keeps_its_lease_through_a_tool_that_outlasts_it(rig, store, telegram, model):
    await rig.start(store={"lease_seconds": 2})
    async with Bot(rig.configure()):
        chat = telegram.direct(telegram.member)
        model.script(Reply(calls=[Call("who", {"seconds": 3})]), "First.")
        await telegram.tell(telegram.member, chat, "one")
        await telegram.ask(telegram.member, chat, "two", "You said: two")
    assert [post.text for post in telegram.server.posted] == ["First.", "You said: two"]


async def test_replicas_share_the_pace_of_sends(rig, store, telegram):
    await rig.start(adapters={"telegram": {"rate_limit": True, "allow": ["*"]}})
    async with Bot(rig.configure()):
        started = time.monotonic()
        for number in range(61):
            person = telegram.server.person(f"person {number}")
            await telegram.tell(person, telegram.direct(person), "hi")
        await until(lambda: len(telegram.server.posted) == 61)
    assert time.monotonic() - started >= 2  # 30 a second


async def test_a_frozen_replica_writes_and_sends_nothing_when_it_wakes(rig, store, slack, model):
    frozen = await serve(rig)
    await rig.connected()
    chat = slack.direct(slack.member)
    model.script(Reply("stale start, stale end", hold=(hold := asyncio.Event())), "Fresh.")
    answer = await slack.ask(slack.member, chat, "one", "stale start")
    await freeze(frozen, store)
    await rig.start()
    await until(lambda: answer.text == "Fresh.")

    hold.set()
    frozen.send_signal(signal.SIGCONT)
    while b"tried again" not in await frozen.stderr.readline():
        pass
    await slack.ask(slack.member, chat, "two", "You said: two")
    assert [post.text for post in slack.server.posted] == ["Fresh.", "You said: two"]
    assert [m.text for m in model.requests[-1].messages] == ["one", "Fresh.", "two"]


async def freeze(process, store):
    """On SQLite, a process that is frozen in the middle of a write holds up every other."""
    await asyncio.sleep(0.3 if store == "sqlite" else 0)
    process.send_signal(signal.SIGSTOP)


async def test_a_frozen_replicas_send_that_was_on_its_way_is_deleted(rig, team, redis_server):
    rig.configure(store={"url": redis_server.url}, adapters={team.name: {"stream": False}})
    frozen = await serve(rig)
    await rig.connected()
    team.server.fail("send", Fault("held", release=(release := asyncio.Event())))
    await team.tell(team.member, team.direct(team.member), "one")
    await until(lambda: "send" in team.server.calls)
    frozen.send_signal(signal.SIGSTOP)
    await rig.start()
    answer = await team.server.shown("You said: one")

    release.set()
    if team.name != "discord":  # there the nonce keeps the second copy from being made
        await until(lambda: len(team.server.posted) == 2)
    frozen.send_signal(signal.SIGCONT)
    await until(lambda: team.server.posted == [answer])


async def test_a_frozen_replicas_late_preview_does_not_undo_the_answer(
    rig, slack, redis_server, model
):
    rig.configure(store={"url": redis_server.url})
    frozen = await serve(rig)
    await rig.connected()
    slack.server.fail("edit", Fault("held", release=(release := asyncio.Event())))
    model.script(Reply("stale " * 100, pieces=100, pause=0.1), "Fresh.")
    answer = await slack.ask(slack.member, slack.direct(slack.member), "one", "stale")
    await until(lambda: "edit" in slack.server.calls)
    frozen.send_signal(signal.SIGSTOP)
    await rig.start()
    await until(lambda: answer.text == "Fresh.")

    release.set()
    await until(lambda: "stale" in answer.text)
    frozen.send_signal(signal.SIGCONT)
    await until(lambda: answer.text == "Fresh.")


async def test_while_redis_is_down_nothing_is_acknowledged_and_then_all_is_answered(
    rig, team, redis_server, caplog
):
    await rig.start(store={"url": redis_server.url})
    chat = team.direct(team.member)
    await team.ask(team.member, chat, "one", "You said: one")
    await asyncio.to_thread(redis_server.stop)
    said = await team.tell(team.member, chat, "two")
    if team.name != "discord":  # which has no acknowledgements
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(team.server.acknowledged(said), 1)
    await until(lambda: "tried again" in caplog.text)

    await asyncio.to_thread(redis_server.start)
    await team.server.shown("You said: two", timeout=60)
