"""The store or a token fails, and the process lives on."""

import asyncio
import signal
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing

import pytest

from trunkline.adapters import Misconfigured
from trunkline.bot import Bot
from trunkline.bot.testing import Call, Reply, until

LEASE_SECONDS = 2

WORK = """
    import asyncio
    from pathlib import Path
    from trunkline.agents import tool

    HERE = Path(__file__).parent

    @tool
    async def migrate() -> str:
        with (HERE / "began").open("a") as file:
            file.write("x")
        while not (HERE / "go on").exists():
            await asyncio.sleep(0.02)
        (HERE / "ended").touch()
        return "migrated"
"""


@pytest.fixture(autouse=True)
def short_leases(rig, model):
    rig.write("work.py", WORK)
    rig.configure(store={"lease_seconds": LEASE_SECONDS}, bot={"plugins": ["work.py"]})
    model.default = lambda asked: f"Heard: {asked.last}"


@pytest.fixture(params=["locked", "down", "frozen"])
def outage(request, rig):
    """A block during which the store is away: SQLite is locked, or Redis is down or frozen."""
    if request.param != "locked":
        redis = request.getfixturevalue("redis_server")
        rig.configure(store={"url": f"{redis.url}?timeout=1"})

    @asynccontextmanager
    async def away():
        if request.param == "locked":
            with closing(sqlite3.connect(rig.folder / "data/trunkline.db")) as db:
                db.execute("BEGIN IMMEDIATE")
                yield
        else:
            redis.kill() if request.param == "down" else redis.freeze()
            yield
            await asyncio.to_thread(redis.start if request.param == "down" else redis.thaw)

    return away


async def begin_migration(rig, team):
    rig.model.script(Reply(calls=[Call("migrate")]))
    await team.tell(team.member, team.direct(team.member), "go")
    await until((rig.folder / "began").exists)


async def test_a_tool_runs_through_an_outage_and_held_messages_are_answered(
    rig, discord, outage, model
):
    await rig.start()
    await begin_migration(rig, discord)
    async with outage():
        for number in range(6):
            await discord.tell(discord.colleague, discord.direct(discord.colleague), f"m{number}")
        await asyncio.sleep(LEASE_SECONDS * 1.5)
        (rig.folder / "go on").touch()
        await until((rig.folder / "ended").exists)
    for text in ("migrated", "m5"):
        await discord.server.shown(f"Heard: {text}")
    answers = [post.text for post in discord.server.posted if "migrated" not in post.text]
    assert answers == [f"Heard: m{number}" for number in range(6)]
    assert (len(model.requests), (rig.folder / "began").read_text()) == (8, "x")


async def test_replicas_take_nothing_from_each_other_after_an_outage(rig, telegram, outage):
    await rig.start()
    await begin_migration(rig, telegram)
    async with Bot(rig.configure()), Bot(rig.configure()):
        await telegram.ask(telegram.colleague, telegram.channel, "before", "Heard")
        async with outage():
            await asyncio.sleep(LEASE_SECONDS * 1.5)
        await telegram.ask(telegram.colleague, telegram.channel, "after", "Heard")
        await asyncio.sleep(LEASE_SECONDS)
        (rig.folder / "go on").touch()
        await telegram.server.shown("Heard: migrated")


@pytest.mark.parametrize("how", ["restart", "flush"])
async def test_when_redis_comes_back_empty_what_the_start_stored_is_put_back(
    rig, discord, telegram, start_redis, how
):
    redis = start_redis("appendonly no")
    standup = {"to": f"telegram:{telegram.channel.channel}", "cron": "0 9 1 1 *", "prompt": "Hi."}
    await rig.start(store={"url": redis.url}, schedules={"standup": standup})
    await begin_migration(rig, telegram)
    if how == "restart":
        redis.kill()
        await asyncio.to_thread(redis.start)
    else:
        await asyncio.to_thread(subprocess.run, ["redis-cli", "-u", redis.url, "flushall"])
    await asyncio.sleep(LEASE_SECONDS)

    for team in (discord, telegram):
        await team.ask(team.colleague, team.channel, "still there?", "still there?")
    await telegram.ask(telegram.owner, telegram.channel, "/schedule", "standup")
    (rig.folder / "go on").touch()
    await until((rig.folder / "ended").exists)
    scan = ["redis-cli", "-u", redis.url, "keys", "*revision/agent/assistant/1"]
    assert (await asyncio.to_thread(subprocess.check_output, scan)).strip()


async def test_sigterm_does_not_wait_for_a_store_that_is_away(rig, telegram, outage):
    if url := rig.config["store"].get("url"):
        rig.configure(store={"url": url.replace("timeout=1", "timeout=600")})
    rig.configure(limits={"shutdown_seconds": 1})
    process = await rig.spawn("serve")
    await rig.connected()
    await begin_migration(rig, telegram)
    async with outage():
        await telegram.tell(telegram.colleague, telegram.channel, "held")
        process.terminate()
        assert await asyncio.wait_for(process.wait(), 20) == 0  # the store's own waits are longer
    await rig.start()
    await telegram.server.shown("held")


async def test_sigterm_does_not_wait_for_a_lock_that_came_during_the_start(rig, telegram):
    await rig.start()
    await rig.stop()
    with closing(sqlite3.connect(rig.folder / "data/trunkline.db")) as db:
        db.executescript("DELETE FROM items")
        process = await rig.spawn("serve")
        while not db.execute("SELECT 1 FROM items").fetchone():  # noqa: ASYNC110 (its first write)
            await asyncio.sleep(0)
        db.execute("BEGIN IMMEDIATE")
        await asyncio.sleep(0.5)
        process.terminate()
        assert await asyncio.wait_for(process.wait(), 20) == 0


@pytest.mark.parametrize("command", [("run", "go"), ("chat",)])
async def test_ctrl_c_does_not_wait_for_a_store_that_is_away(rig, outage, model, command):
    if url := rig.config["store"].get("url"):
        rig.configure(store={"url": url.replace("timeout=1", "timeout=600")})
    model.script(Reply("slow", delay=3600))
    files = [rig.write(name, "go\n") for name in ("in", "out", "err")]
    process = await rig.spawn(*command, files=files)
    await until(lambda: model.requests)
    async with outage():
        for _ in range(2 if command == ("chat",) else 1):  # there the first only stops the turn
            process.send_signal(signal.SIGINT)
            await asyncio.sleep(0.3)
        await asyncio.wait_for(process.wait(), 20)  # the store's own waits are longer
    assert "Traceback" not in files[2].read_text()


async def test_an_operators_script_runs_through_an_outage(rig, telegram, redis_server):
    await rig.start(store={"url": f"{redis_server.url}?timeout=1"}, shell={"sandbox": False})
    chat = telegram.direct(telegram.owner)
    await telegram.ask(telegram.owner, chat, "hello", "Heard: hello")
    home = rig.folder / "workspace/telegram" / str(chat.channel)
    script = "touch began; until [ -e go ]; do sleep 0.02; done; touch ended"
    await rig.spawn("shell", f"telegram:{chat.channel}:u:{telegram.owner.id}", "-c", script)
    await until((home / "began").exists)
    redis_server.kill()
    await asyncio.sleep(LEASE_SECONDS * 1.5)
    (home / "go").touch()
    await until((home / "ended").exists)


async def test_a_revoked_token_cancels_the_block_that_embeds_the_bot(rig, telegram):
    async def program():
        async with Bot(rig.configure()):
            await rig.connected()
            telegram.server.token = "900:replaced"
            await telegram.tell(telegram.member, telegram.channel, "this ends the poll")
            await asyncio.Future()

    with pytest.raises(Misconfigured, match="token"):
        await asyncio.wait_for(program(), 20)
