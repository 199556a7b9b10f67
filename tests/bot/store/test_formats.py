"""Stores that were written earlier, by formats/make.py, open whole and are carried on from."""

import json
import re
import shutil
import time
import tomllib
from pathlib import Path

import httpx
import pytest
from dashboard import TOKEN, Reader
from specimens import fields, stored_kinds, stored_specimens

from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import ENTRY
from trunkline.bot.services.approvals import WAITING
from trunkline.bot.services.budgets.ledger import calls_since
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.sessions import SUMMARIES
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import all_entries, all_records
from trunkline.bot.testing import until

FORMATS = Path(__file__).with_name("formats")
VERSION = tomllib.loads((FORMATS.parents[3] / "pyproject.toml").read_text())["project"]["version"]


def samples_of(*versions):
    files = [f"{version}.{suffix}" for version in versions for suffix in ("sqlite", "rdb")]
    return pytest.mark.parametrize("old_store", files, indirect=True)


@pytest.fixture(params=["1.sqlite", "1.rdb"])
def old_store(request, tmp_path):
    file = FORMATS / request.param
    if file.suffix == ".sqlite":
        return f"sqlite:///{shutil.copy(file, tmp_path)}"
    server = request.getfixturevalue("start_redis")("appendonly no")
    server.kill()
    shutil.copy(file, server.folder / "dump.rdb")
    server.start()
    return server.url


async def test_a_bot_carries_on_from_a_committed_store(rig, slack, model, ops_bot, old_store):
    async def ask(person, text, expect):
        return (await slack.ask(person, slack.direct(person), text, expect)).text

    member, owner, server = slack.member, slack.owner, slack.server
    await rig.start(store={"url": old_store})

    await server.shown("The unsent reply.", slack.direct(slack.colleague))
    await server.shown("You said: queued")
    waited = [post.text for post in server.posted if post.chat == slack.direct(slack.admin)]
    assert waited == ["You said: under way", "You said: queued"]
    assert len(model.requests) == 2

    cost = await ask(member, "/cost", "You today")
    assert float(re.search(r"conversation: \$(\S+)", cost)[1]) > 0.016
    await ask(member, "/memory", "We deploy on Tuesdays.")
    await ask(member, "/schedule", "Renew the certificate.")
    await ask(owner, "/budget", "$20.00")
    await ask(owner, "/audit", "acme/small")

    model.script("Still here.")
    await ask(member, "Go on.", "Still here.")
    asked = model.requests[-1]
    assert asked.model == "small"
    assert "The summary of db1." in asked.messages[0].text
    assert "db2 is in rack 4" in [message.text for message in asked.messages]
    assert [kind for message in asked.messages for kind in message.media] == ["image/png"]

    model.script("Shipped.")
    await ask(owner, "/approve", "Shipped.")
    # An approval holds for one directory, and this bot has another than the store's maker had.
    assert "directory or target has changed" in model.requests[-1].last
    await until(lambda: any("Approved by" in post.text for post in server.posted))

    async with open_store(old_store) as store:
        sessions = {
            id: [ENTRY.decode(entry) async for entry in all_entries(store, id)]
            async for id, _ in all_records(store, SUMMARIES.prefix)
        }
    (subagent,) = [entries for id, entries in sessions.items() if "/" in id]
    assert len(sessions) == 5
    assert "db1 is in rack 4" in str(subagent)


async def test_a_new_monthly_limit_counts_the_calls_in_a_committed_store(
    rig, slack, model, ops_bot, old_store, monkeypatch
):
    async with open_store(old_store) as store:
        calls = [call async for call in calls_since(store, 0)]
    real, shift = time.time, calls[-1].at + 3600 - time.time()
    monkeypatch.setattr(time, "time", lambda: real() + shift)  # the month in which it was made
    member = slack.id(slack.member)
    budgets = {"user_month": 0.02, "group_month": {"sre": 5}}
    await rig.start(store={"url": old_store}, groups={"sre": [member]}, budgets=budgets)

    direct = slack.direct(slack.member)
    await slack.ask(slack.member, direct, "Go on.", "Your monthly budget stopped me")
    spent = show(sum(call.usage.cost for call in calls if call.person == member))
    cost = await slack.ask(slack.member, direct, "/cost", f"You this month: {spent}")
    assert f"The group sre this month: {spent}" in cost.text


@samples_of("1-workflows")
async def test_waiting_workflows_of_a_committed_store_are_resumed(
    rig, slack, model, workflow_bot, old_store
):
    await rig.start(store={"url": old_store})
    await slack.server.shown("Woke up.", slack.direct(slack.admin))
    await slack.ask(slack.member, slack.direct(slack.member), "/status", "/survey, started by")
    plan = "Plan(hosts=('db2',), due=datetime.date(2031, 5, 7))"
    await slack.ask(slack.member, slack.direct(slack.member), "7 May 2031", f"Surveyed {plan}")
    plan = "Plan(hosts=('db1',), due=datetime.date(2031, 5, 6))"
    report = f"Release 1 of 2026, {plan}, Hardly risky."
    await slack.ask(slack.owner, slack.direct(slack.owner), "/approve", report)
    assert model.requests == []
    assert not any("plans v7" in post.text for post in slack.server.posted)


@samples_of("0.2.0")
async def test_a_team_carries_on_from_a_committed_store(rig, slack, model, team_bot, old_store):
    member, owner, channel, server = slack.member, slack.owner, slack.channel, slack.server

    async def ask(person, text, expect):
        return (await slack.ask(person, slack.direct(person), text, expect)).text

    await rig.start(store={"url": old_store})
    for text in ("The unsent reply.", "You said: under way", "You said: queued", "Woke up."):
        await server.shown(text)
    await ask(member, "/memory", "We deploy on Tuesdays.")
    await ask(member, "/schedule", "Renew the certificate.")
    await ask(owner, "/budget", "$20.00")
    await ask(owner, "/undelivered", "restricted_action")
    await ask(member, "Go on.", "You said: Go on.")
    assert model.requests[-1].model == "small"
    assert "The summary of db1." in model.requests[-1].messages[0].text
    await slack.ask(member, channel, "thanks", "Thanks number 2.", mention=False)
    await ask(slack.visitor, "7 May 2031", "Surveyed Plan(hosts=('db2',)")  # a guest, by a grant

    async with open_store(old_store) as store:
        waiting = {each.value.ask.tool: each.name async for each in WAITING.scan(store)}
    await slack.ask(slack.colleague, channel, f"!approve {waiting['/restart']}", "Restarted db1.")
    approval = f"!approve {waiting['/release']}"
    await slack.ask(slack.admin, slack.other_channel, approval, "Hardly risky.")
    assert not any("plans v7" in post.text for post in server.posted)

    url, token = rig.config["http"]["public_url"], {"Authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(base_url=url, headers=token) as client:
        pages = await Reader(rig, client).everything()
    assert "Too curt." in pages
    assert "The backup failed" in pages


async def specimens_in(url):
    async with open_store(url) as store:
        return {name: json.loads(data) async for name, data in all_records(store, "specimen/")}


def holds(whole, part):
    """Say whether some JSON has all that other JSON has. It may have more fields."""
    match whole, part:
        case dict(), dict():
            return all(key in whole and holds(whole[key], each) for key, each in part.items())
        case list(), list():
            return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@samples_of(*sorted(each.stem for each in FORMATS.glob("*.*.*.sqlite")))
async def test_each_kind_of_thing_that_a_version_stored_opens_whole(old_store):
    kinds, stored = stored_kinds(), await specimens_in(old_store)
    assert stored
    for name, values in stored.items():
        codec = Codec(kinds[name])
        opened = [json.loads(codec.encode(codec.decode(json.dumps(each)))) for each in values]
        assert holds(opened, values), name


@samples_of(VERSION)
async def test_this_versions_sample_has_every_kind_and_field_that_is_declared(old_store):
    missing = set(fields(stored_specimens())) - set(fields(await specimens_in(old_store)))
    assert not missing, "Run formats/make.py."
