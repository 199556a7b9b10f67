"""Makes this version's sample stores, which test_formats.py opens, by talking to a real bot.

    uv run pytest -n0 tests/bot/store/formats/make.py

Run it with Redis 7.0, whose files every later Redis reads. It replaces the samples of the version
in pyproject.toml, and refuses once that has been released. No conversation leaves every kind of
thing behind, so a sample also holds a specimen of each kind, under the prefix `specimen/`.
"""

import asyncio
import json
import shutil
import struct
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import httpx
import redis
from specimens import stored_specimens

from trunkline.adapters.messages import Upload
from trunkline.bot.services.approvals import EXPIRY_LANE, WAITING
from trunkline.bot.store.copy import transfer
from trunkline.bot.store.open import open_store
from trunkline.bot.store.writes import Put
from trunkline.bot.testing import Call, Fault, Reply, until

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 8, 8)
FIFTY_YEARS = 50 * 365 * 86400


class Lasting:
    """A store whose records and approvals expire fifty years later than they would."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def list_items(self, after):
        return [
            replace(each, due=each.due + FIFTY_YEARS * is_expiry(each.item.lane))
            for each in await self.store.list_items(after)
        ]

    async def list_records(self, after):
        return [lasting(record) for record in await self.store.list_records(after)]


def is_expiry(lane):
    return lane.startswith(EXPIRY_LANE) and "workflow:" not in lane  # that is a sleep


def lasting(record):
    if record.key.startswith(WAITING.prefix):
        request = WAITING.decode(record.value)
        request = replace(request, expires=time.time() + FIFTY_YEARS)
        record = replace(record, value=WAITING.encode(request))
    return replace(record, expires=record.expires and record.expires + FIFTY_YEARS)


async def converse(slack, model):
    async def ask(person, text, expect, **how):
        await slack.ask(person, slack.direct(person), text, expect, **how)

    member, owner = slack.member, slack.owner
    await ask(owner, "/budget bot 20", "$20")
    await ask(member, "/model fast", "acme/small")
    await ask(member, '/schedule add "2076-01-31 09:00" Renew the certificate.', "2076")
    model.script(
        Reply(calls=[Call("remember", {"note": "We deploy on Tuesdays."})]),
        Reply(calls=[Call("task", {"agent": "scout", "prompt": "Find db1."})]),
        Reply(calls=[Call("look_up", {"host": "db1"})]),
        "The scout found db1.",
        Reply("A long story. " * 100, output_tokens=8000),
        Reply(calls=[Call("look_up", {"host": "db2"})]),
        "That is db2.",
        "The summary of db1.",
    )
    await ask(member, "Where is db1?", "A long story.")
    await ask(member, "And this one?", "That is db2.", files=[Upload("rack.png", PNG)])
    await ask(member, "/compact", "freed")

    model.script(Reply(calls=[Call("deploy", {"version": "v7"})]))
    await ask(owner, "Ship it.", "Approval")

    model.script(Reply("never", delay=3600))
    asked = len(model.requests)
    for text in ("under way", "queued"):
        said = await slack.tell(slack.admin, slack.direct(slack.admin), text)
        await slack.server.acknowledged(said)
    await until(lambda: len(model.requests) > asked)

    slack.server.fail("send", refusal := Fault("server_error"), *[Fault("server_error")] * 20)
    model.script("The unsent reply.")
    await slack.tell(slack.colleague, slack.direct(slack.colleague), "Anyone there?")
    await refusal.reached.wait()


async def work_as_a_team(rig, slack, model):
    member, admin, channel, server = slack.member, slack.admin, slack.channel, slack.server
    await slack.ask(member, channel, "thanks", "Thanks number 1.", mention=False)
    grant = f"!access grant {server.mention(slack.visitor)} member"
    await slack.ask(slack.owner, channel, grant, "now a member")
    answer = await slack.ask(member, channel, "Is it up?", "You said")
    await slack.ask(member, answer.chat, "!feedback bad Too curt.", "")
    await slack.ask(member, slack.direct(member), "/dashboard", "Open the dashboard")
    async with httpx.AsyncClient() as client:
        hook = client.post(
            f"http://{rig.config['http']['listen']}/hooks/jobs?group=backup",
            json={"title": "The backup failed"},
            headers={"Authorization": f"Bearer {rig.config['hooks']['jobs']['secret']}"},
        )
        await slack.after(hook, "You said")

    card = await slack.ask(member, channel, "!restart db1", "Approval")
    await server.click(admin, card, "Approve")
    await until(lambda: card.earlier)
    model.script("Hardly risky.")
    await slack.ask(member, slack.other_channel, "!release v7", "Release v7?")
    card = await slack.ask(slack.visitor, slack.direct(slack.visitor), "/survey", "Your plan?")
    answer = f"/answer {card.buttons['Fill in'].split()[1]} db2"
    await slack.ask(slack.visitor, slack.direct(slack.visitor), answer, "Due (2 of 2)")

    server.fail("send", refusal := Fault("forbidden"))
    await slack.tell(member, channel, "The refused reply.")
    await refusal.reached.wait()


async def test_make_the_samples(rig, slack, model, team_bot, start_redis, tmp_path):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert not (ROOT / "tests" / "released" / f"{version}.txt").exists(), "Raise the version."
    await rig.start(store={"url": (url := f"sqlite:///{tmp_path}/live.db")})
    await work_as_a_team(rig, slack, model)
    await converse(slack, model)
    await slack.tell(slack.admin, slack.channel, "!nap")
    await asyncio.sleep(2)
    await rig.stop()

    server, file = start_redis("appendonly no"), HERE / f"{version}.sqlite"
    file.unlink(missing_ok=True)
    async with (
        open_store(url) as live,
        open_store(f"sqlite:///{tmp_path}/lasting.db") as on_sqlite,
        open_store(server.url) as on_redis,
    ):
        specimens = stored_specimens().items()
        await live.commit([Put(f"specimen/{k}", json.dumps(v).encode()) for k, v in specimens])
        await transfer(Lasting(live), on_sqlite)
        await transfer(Lasting(live), on_redis)
        await on_sqlite.back_up(file)
    with redis.Redis(port=server.port, host="127.0.0.1") as client:
        client.save()
    shutil.copy(server.folder / "dump.rdb", file.with_suffix(".rdb"))
